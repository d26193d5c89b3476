/*
 * A first pass over all volumes finds what is shared, and a second adds up what each has to itself. Neither
 * goes below a page that is already known to be shared.
 */
#include "blkd/gc/usage_scan.h"
#include "blkd/schema/head_scan.h"

enum {
	WORDS = PACK_ITEMS_MAX / 64
};

/* Each set has a bit for each item of the pack. */
struct scanned_pack {
	struct table_link by_id;
	struct pack_id id;
	const struct scanned_volume *visited_by;
	uint64_t visited[WORDS]; /* by that volume */
	uint64_t seen[WORDS], shared[WORDS];
};

static struct scanned_pack *pack_find(const struct usage_scan *scan, struct pack_id id)
{
	uint64_t hash = pack_hash(id);

	table_each(pack, &scan->packs, hash, struct scanned_pack, by_id) {
		if (pack_equal(pack->id, id))
			return pack;
	}
	return NULL;
}

static bool bit_test(const uint64_t *bits, struct block_addr addr)
{
	return bits[addr_index(addr) / 64] >> addr_index(addr) % 64 & 1;
}

/* Returns whether the bit was clear before. */
static bool bit_set(uint64_t *bits, struct block_addr addr)
{
	bool was_set = bit_test(bits, addr);

	bits[addr_index(addr) / 64] |= UINT64_C(1) << addr_index(addr) % 64;
	return !was_set;
}

/*
 * Returns the item's pack; or NULL if the item is known to be shared, or this volume has reached it before.
 */
static struct scanned_pack *visit(struct usage_scan *scan, struct block_addr addr)
{
	struct scanned_pack *pack = pack_find(scan, pack_of(addr));

	if (!pack) {
		pack = NEW(struct scanned_pack);
		pack->id = pack_of(addr);
		table_add(&scan->packs, &pack->by_id, pack_hash(pack->id));
		vec_push(&scan->all, pack);
	}
	for (size_t i = 0; pack->visited_by != scan->current && i < WORDS; i++)
		pack->visited[i] = 0;
	pack->visited_by = scan->current;
	return !bit_test(pack->shared, addr) && bit_set(pack->visited, addr) ? pack : NULL;
}

/* An item counts for an equal part of its frame. */
static uint64_t stored_bytes(const struct block_ptr *ptr)
{
	return ptr->len / (ptr->others + 1U);
}

static bool find_shared(struct marks *marks, const struct block_ptr *ptr)
{
	struct usage_scan *scan = container_of(marks, struct usage_scan, marks);
	struct scanned_pack *pack = visit(scan, ptr->addr);

	if (pack && !bit_set(pack->seen, ptr->addr)) {
		bit_set(pack->shared, ptr->addr);
		scan->shared_bytes += stored_bytes(ptr);
	} else if (pack && scan->found) {
		scan->found(scan, ptr, scan->current->name);
	}
	return pack;
}

static bool add_own(struct marks *marks, const struct block_ptr *ptr)
{
	struct usage_scan *scan = container_of(marks, struct usage_scan, marks);
	bool is_own = visit(scan, ptr->addr);

	scan->current->own_bytes += is_own ? stored_bytes(ptr) : 0;
	return is_own;
}

static int pass(struct usage_scan *scan, bool (*mark)(struct marks *, const struct block_ptr *),
		struct err *err)
{
	int rc = 0;

	scan->marks.mark = mark;
	for (size_t i = 0; i < scan->all.len; i++)
		scan->all.items[i]->visited_by = NULL;
	for (size_t i = 0; i < scan->volumes.len && rc == 0; i++, scan->progress->done++) {
		scan->current = &scan->volumes.items[i];
		marks_add_head(&scan->marks, &scan->current->head);
		if (marks_follow(&scan->marks, err) < 0)
			rc = err_prefix(err, "cannot read the maps of %s", scan->current->name);
		fiber_yield();
	}
	return rc;
}

struct head_reader {
	struct head_scan heads;
	struct usage_scan *scan;
};

static int add_head(struct head_scan *heads, const char *name, const struct head *head, struct err *err)
{
	struct usage_scan *scan = container_of(heads, struct head_reader, heads)->scan;

	(void)err;
	scan->progress->done++;
	if (head->state != HEAD_LIVE)
		return 0;
	vec_push(&scan->volumes, (struct scanned_volume){ .head = *head });
	STR_SET(vec_last(&scan->volumes)->name, name);
	return 0;
}

int usage_scan_run(struct usage_scan *scan, struct err *err)
{
	struct head_reader reader = { { scan->marks.gc->bucket, scan->marks.gc->objects, add_head }, scan };
	int rc;

	*scan->progress = (struct progress){ .phase = "reading heads" };
	rc = head_scan_run_for(&reader.heads, scan->tenant, err);
	*scan->progress = (struct progress){ .phase = "reading maps", .total = 2 * scan->volumes.len };
	if (rc == 0)
		rc = pass(scan, find_shared, err);
	return rc < 0 ? rc : pass(scan, add_own, err);
}

bool usage_scan_is_shared(const struct usage_scan *scan, struct block_addr addr)
{
	const struct scanned_pack *pack = pack_find(scan, pack_of(addr));

	return pack && bit_test(pack->shared, addr);
}

void usage_scan_free(struct usage_scan *scan)
{
	for (size_t i = 0; i < scan->all.len; i++)
		free(scan->all.items[i]);
	free(scan->all.items);
	free(scan->volumes.items);
	table_free(&scan->packs);
	marks_free(&scan->marks);
}
