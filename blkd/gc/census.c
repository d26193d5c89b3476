/* A first pass finds what is shared, and a second adds up the rest. Neither goes below a shared page again.
 */
#include "blkd/gc/census.h"

enum {
	GETS_AT_ONCE = 32,
	WORDS = PACK_ITEMS_MAX / 64
};

/* A bit for each item. */
struct census_pack {
	struct table_link by_id;
	struct pack_id id;
	const struct census_volume *visitor;
	uint64_t visited[WORDS]; /* by that volume */
	uint64_t seen[WORDS], shared[WORDS];
};

static struct census_pack *pack_find(const struct census *census, struct pack_id id)
{
	uint64_t hash = pack_hash(id);

	table_each(pack, &census->packs, hash, struct census_pack, by_id) {
		if (pack_equal(pack->id, id))
			return pack;
	}
	return NULL;
}

static bool bit_test(const uint64_t *bits, struct block_addr addr)
{
	return bits[addr_index(addr) / 64] >> addr_index(addr) % 64 & 1;
}

/* Returns whether it was clear. */
static bool bit_set(uint64_t *bits, struct block_addr addr)
{
	bool was_set = bit_test(bits, addr);

	bits[addr_index(addr) / 64] |= UINT64_C(1) << addr_index(addr) % 64;
	return !was_set;
}

/* NULL if the item is known to be shared, or the current volume has come by already. */
static struct census_pack *visit(struct census *census, struct block_addr addr)
{
	struct census_pack *pack = pack_find(census, pack_of(addr));

	if (!pack) {
		pack = NEW(struct census_pack);
		pack->id = pack_of(addr);
		table_add(&census->packs, &pack->by_id, pack_hash(pack->id));
		vec_push(&census->all, pack);
	}
	for (size_t i = 0; pack->visitor != census->current && i < WORDS; i++)
		pack->visited[i] = 0;
	pack->visitor = census->current;
	return !bit_test(pack->shared, addr) && bit_set(pack->visited, addr) ? pack : NULL;
}

static uint64_t stored_bytes(const struct block_ptr *ptr)
{
	return ptr->len / (ptr->others + 1U);
}

static bool find_shared(struct marks *marks, const struct block_ptr *ptr)
{
	struct census *census = container_of(marks, struct census, marks);
	struct census_pack *pack = visit(census, ptr->addr);

	if (pack && !bit_set(pack->seen, ptr->addr)) {
		bit_set(pack->shared, ptr->addr);
		census->shared_bytes += stored_bytes(ptr);
	} else if (pack && census->found) {
		census->found(census, ptr, census->current->name);
	}
	return pack;
}

static bool add_own(struct marks *marks, const struct block_ptr *ptr)
{
	struct census *census = container_of(marks, struct census, marks);
	bool is_own = visit(census, ptr->addr);

	census->current->own_bytes += is_own ? stored_bytes(ptr) : 0;
	return is_own;
}

static int pass(struct census *census, bool (*mark)(struct marks *, const struct block_ptr *),
		struct err *err)
{
	int rc = 0;

	census->marks.mark = mark;
	for (size_t i = 0; i < census->all.len; i++)
		census->all.items[i]->visitor = NULL;
	for (size_t i = 0; i < census->volumes.len && rc == 0; i++, census->progress->done++) {
		census->current = &census->volumes.items[i];
		marks_add_head(&census->marks, &census->current->head);
		if (marks_follow(&census->marks, err) < 0)
			rc = err_prefix(err, "cannot read the maps of %s", census->current->name);
		fiber_yield();
	}
	return rc;
}

static int read_head(void *arg, size_t index, struct err *err)
{
	struct census *census = arg;
	struct census_volume *volume = &census->volumes.items[index];

	census->progress->done++;
	return head_get(census->marks.node->bucket, volume->name, &volume->head, NULL, err);
}

int census_take(struct census *census, struct err *err)
{
	AUTO_REPLY struct store_reply heads = { 0 };
	int rc = heads_list(census->marks.node->bucket, "", &heads, err);
	size_t kept = 0;

	for (size_t i = 0; i < heads.objects.len; i++) {
		vec_push(&census->volumes, (struct census_volume){ "" });
		STR_SET(census->volumes.items[i].name, heads.objects.items[i].key);
	}
	*census->progress = (struct progress){ .phase = "reading heads", .total = census->volumes.len };
	if (rc == 0)
		rc = fiber_each(census->volumes.len, GETS_AT_ONCE, read_head, census, err);
	for (size_t i = 0; i < census->volumes.len && rc == 0; i++) {
		if (census->volumes.items[i].head.state == HEAD_LIVE)
			census->volumes.items[kept++] = census->volumes.items[i];
	}
	census->volumes.len = kept;
	*census->progress = (struct progress){ .phase = "reading maps", .total = 2 * kept };
	if (rc == 0)
		rc = pass(census, find_shared, err);
	return rc < 0 ? rc : pass(census, add_own, err);
}

bool census_is_shared(const struct census *census, struct block_addr addr)
{
	const struct census_pack *pack = pack_find(census, pack_of(addr));

	return pack && bit_test(pack->shared, addr);
}

void census_free(struct census *census)
{
	for (size_t i = 0; i < census->all.len; i++)
		free(census->all.items[i]);
	free(census->all.items);
	free(census->volumes.items);
	table_free(&census->packs);
	marks_free(&census->marks);
}
