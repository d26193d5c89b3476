/*
 * A set-associative cache, in which the entry that was used longest ago makes way. The pages of a checkpoint
 * have consecutive addresses, so an entry has a bit for each of 64.
 */
#include "blkd/gc/visited.h"

#include <string.h>

#include "base/mem.h"
#include "base/table.h"

enum {
	WAYS = 8 /* with fewer, pages would be forgotten long before the cache is full */
};

struct entry {
	struct block_addr first;
	uint64_t bits;
};

struct visited_set {
	struct entry entries[WAYS]; /* the latest first */
};

bool visited_add(struct visited *visited, struct block_addr addr)
{
	struct entry entry = { { addr.node, addr.number / 64 * 64 } }, *entries;
	uint64_t bit = UINT64_C(1) << addr.number % 64;
	size_t way = 0;

	if (!visited->sets) {
		visited->set_count = MAX(visited->budget_bytes / sizeof(*visited->sets), 1);
		visited->sets = mem_zalloc(visited->set_count, sizeof(*visited->sets));
	}
	entries = visited->sets[hash_u64(addr.node ^ entry.first.number) % visited->set_count].entries;
	while (way < WAYS - 1 && !addr_equal(entries[way].first, entry.first))
		way++;
	if (addr_equal(entries[way].first, entry.first))
		entry = entries[way];
	memmove(entries + 1, entries, way * sizeof(*entries));
	entries[0] = (struct entry){ entry.first, entry.bits | bit };
	return !(entry.bits & bit);
}

void visited_free(struct visited *visited)
{
	free(visited->sets);
	visited->sets = NULL;
}
