/*
 * Copies a hot set. Its list and its bundles name blocks and pages by their addresses, so both are made anew
 * for the copied map. A bundle is kept if a base's hot set has a copy of it. That copy may have been made for
 * another map, but a bundle is never wrong.
 */
#include <string.h>

#include "blkd/copy/round.h"
#include "blkd/schema/hot_set.h"

/* As when a hot set is saved. The pages that are left out, leaves first, are fetched from their own packs. */
#define PAGES_BYTES_MAX (2 * MIB)
/* A bundle of the usual size as it was read, as it is rebuilt, and while it is encoded. */
#define BUNDLE_MEMORY_BYTES (12 * MIB)

enum {
	ENTRIES_PER_STEP = 256, /* looked up in a row, which mostly share their leaves */
	STEPS_AT_ONCE = 32
};

struct hot_task {
	struct round *round;
	struct map_root map; /* the copy */
	struct page *leaf;   /* the source's */
	struct block_ptr copies[1 + HOT_BUNDLES_MAX];
	struct hot_set set;
	struct block_addr *sources; /* the source's address for each entry of the set */
};

/* Gives entries the addresses that their blocks have in the copied map. */
static int translate(void *arg, size_t step, struct err *err)
{
	struct hot_task *task = arg;
	size_t end = MIN((step + 1) * ENTRIES_PER_STEP, task->set.entries.len);
	int rc = 0;

	for (size_t i = step * ENTRIES_PER_STEP; i < end && rc == 0; i++) {
		struct hot_entry *entry = &task->set.entries.items[i];
		size_t index = entry->block % level_entries(0);
		const struct copied_page *leaf;

		rc = copied_pages_find(&task->round->copier->pages, task->map, 0, entry->block, &leaf, err);
		task->sources[i] = entry->addr;
		if (!copied_entry(leaf, index, entry->addr).addr.node)
			entry->bundle = 0;
		entry->addr = page_entry(leaf ? leaf->page : NULL, index).addr;
	}
	fiber_yield();
	return rc;
}

struct bundling {
	struct hot_task *task;
	size_t number;
	struct buf source, bytes;
	size_t count;
	uint64_t blocks[BUNDLE_BLOCKS_MAX];
	struct block_ptr ptrs[BUNDLE_BLOCKS_MAX];
	const uint8_t *data[BUNDLE_BLOCKS_MAX];
	struct read_cache_block stored[BUNDLE_BLOCKS_MAX];
};

/* Runs on a worker. Takes the blocks that the set still lists. A malformed bundle has none. */
static void put_blocks(void *arg)
{
	struct bundling *bundling = arg;
	const struct hot_set *set = &bundling->task->set;
	struct reader in = reader_of(bundling->source.data, bundling->source.len);
	size_t stored_count;
	const uint8_t *data = bundle_read_blocks(&in, bundling->stored, &stored_count);
	uint8_t *out;

	for (size_t i = 0; data && i < set->entries.len && bundling->count < BUNDLE_BLOCKS_MAX; i++) {
		size_t at = 0;

		if (set->entries.items[i].bundle != bundling->number)
			continue;
		while (at < stored_count &&
		       !addr_equal(bundling->stored[at].addr, bundling->task->sources[i]))
			at++;
		if (at == stored_count)
			continue;
		bundling->blocks[bundling->count] = set->entries.items[i].block;
		bundling->ptrs[bundling->count].addr = set->entries.items[i].addr;
		bundling->data[bundling->count++] = data + at * BLOCK_BYTES;
	}
	out = bundle_put_blocks(&bundling->bytes, bundling->ptrs, bundling->count);
	for (size_t i = 0; i < bundling->count; i++)
		memcpy(out + i * BLOCK_BYTES, bundling->data[i], BLOCK_BYTES);
	buf_free(&bundling->source);
}

/* Appends the copied map's pages above the blocks, from the root down. */
static int put_pages(struct bundling *bundling, bool is_sealed, struct err *err)
{
	struct hot_task *task = bundling->task;
	size_t limit = bundling->bytes.len + PAGES_BYTES_MAX;
	int rc = 0;

	for (unsigned level = task->map.height; level-- > 0;) {
		for (size_t i = 0; i < bundling->count && rc == 0 && bundling->bytes.len < limit; i++) {
			unsigned shift = level_shift(level + 1);
			const struct copied_page *copied;

			if (i && bundling->blocks[i] >> shift == bundling->blocks[i - 1] >> shift)
				continue;
			rc = copied_pages_find(&task->round->copier->pages, task->map, level,
					       bundling->blocks[i], &copied, err);
			if (copied && (is_sealed || !copied->ptr.sealed))
				bundle_put_page(&bundling->bytes, copied->page);
			fiber_yield();
		}
	}
	return rc;
}

/* A bundle that is unreadable, or of no use to this map, gets no copy. */
static int copy_bundle(void *arg, size_t index, struct err *err)
{
	struct hot_task *task = arg;
	struct block_ptr from = page_entry(task->leaf, 1 + index), *to = &task->copies[1 + index];
	struct packer packer = packer_of(&task->round->record->packs, 0);
	AUTO_FREE struct bundling *bundling = NEW(struct bundling);
	uint64_t key_id;
	int rc;

	if (ptr_is_stored(to) || !ptr_is_stored(&from))
		return 0;
	bundling->task = task;
	bundling->number = 1 + index;
	rc = round_fetch_blob(task->round, &from, &bundling->source, &key_id, err);
	if (rc == 0)
		fiber_offload(WORK_BACKGROUND, put_blocks, bundling);
	if (bundling->count) {
		task->set.bundles.items[index].blocks = (uint32_t)bundling->count;
		rc = put_pages(bundling, key_id != 0, err);
		if (rc == 0)
			rc = round_add_blob(&packer, &bundling->bytes, bundling->bytes.len, key_id, to, err);
	}
	buf_free(&bundling->source);
	buf_free(&bundling->bytes);
	if (rc == 0)
		rc = round_upload(task->round, &packer, err);
	packer_free(&packer);
	return rc == -EBADMSG ? 0 : rc;
}

/* Takes the bases' copies of bundles, which may have other numbers there. */
static int take_bundles(struct hot_task *task, const struct bases *bases, struct err *err)
{
	int rc = 0;

	for (size_t base = 0; base < bases->count && rc == 0; base++) {
		const struct copied_page *leaf;

		rc = copied_pages_find(&task->round->copier->pages, bases->list[base].hot, 0, 0, &leaf, err);
		for (size_t i = 1; leaf && i < task->leaf->len; i++) {
			for (size_t at = 1; at < leaf->page->len && !ptr_is_stored(&task->copies[i]); at++)
				task->copies[i] = copied_entry(leaf, at, page_entry(task->leaf, i).addr);
		}
	}
	return rc;
}

/* Writes the list and the leaf, with the bundles that have copies numbered anew. */
static int write_set(struct hot_task *task, uint64_t key_id, struct block_ptr *out, struct err *err)
{
	struct block_ptr sources[1 + HOT_BUNDLES_MAX] = { 0 };
	uint8_t numbers[1 + HOT_BUNDLES_MAX] = { 0 };
	struct hot_set *set = &task->set;
	AUTO_BUF struct buf list = { 0 };
	struct page *source;
	size_t kept = 0;
	int rc;

	for (size_t i = 1; i <= set->bundles.len; i++) {
		if (!ptr_is_stored(&task->copies[i]))
			continue;
		set->bundles.items[kept++] = set->bundles.items[i - 1];
		task->copies[kept] = task->copies[i];
		sources[kept] = page_entry(task->leaf, i);
		numbers[i] = (uint8_t)kept;
	}
	set->bundles.len = kept;
	for (size_t i = 0; i < set->entries.len; i++)
		set->entries.items[i].bundle = numbers[set->entries.items[i].bundle];
	hot_list_encode(&list, set);
	rc = round_add_page(task->round, page_new(PAGE_BLOB, list.data, list.len), NULL, key_id, task->copies,
			    err);
	if (rc < 0)
		return rc;
	source = page_new(0, sources, 1 + kept);
	source->addr = task->leaf->addr;
	return round_add_page(task->round, page_new(0, task->copies, 1 + kept), source, key_id, out, err);
}

static int read_set(struct hot_task *task, const struct map_root *root, uint64_t *key_id, struct err *err)
{
	AUTO_FREE struct page *list = NULL;
	int rc = round_fetch_page(task->round, &root->ptr, 0, &task->leaf, key_id, err);
	struct block_ptr list_ptr = page_entry(task->leaf, 0);

	if (ptr_is_stored(&list_ptr))
		rc = round_fetch_page(task->round, &list_ptr, PAGE_BLOB, &list, key_id, err);
	for (size_t i = 1; list && i < task->leaf->len; i++)
		vec_push(&task->set.bundles, (struct hot_bundle){ 0 });
	if (rc == 0 && (!list || !hot_list_decode(page_blob(list), &task->set)))
		rc = err_set(err, -EBADMSG, "a hot set is malformed");
	return rc;
}

static int rebuild(struct hot_task *task, const struct bases *bases, uint64_t key_id, struct block_ptr *out,
		   struct err *err)
{
	size_t count = task->set.entries.len;
	AUTO_FREE struct block_addr *sources = task->sources = mem_zalloc(count + 1, sizeof(*sources));
	size_t width = MAX(task->round->copier->memory_bytes / 4 * 3 / BUNDLE_MEMORY_BYTES, 1);
	int rc = fiber_each(div_round_up(count, ENTRIES_PER_STEP), STEPS_AT_ONCE, translate, task, err);

	COVER("a hot set was copied");
	if (rc == 0)
		rc = take_bundles(task, bases, err);
	if (rc == 0)
		rc = fiber_each(task->set.bundles.len, width, copy_bundle, task, err);
	return rc < 0 ? rc : write_set(task, key_id, out, err);
}

int hot_copy(struct round *round, struct version *version, const struct bases *bases, struct err *err)
{
	struct map_root source = version->hot, copy = { PTR_HOLE, 1 };
	AUTO_FREE struct hot_task *task = NULL;
	uint64_t key_id;
	int rc;

	if (!source.height || find_unfinished(round, &source, &version->hot))
		return 0;
	for (size_t i = 0; i < bases->count; i++) {
		const struct copied_page *leaf;

		version->hot = bases->list[i].hot;
		rc = copied_pages_find(&round->copier->pages, version->hot, 0, 0, &leaf, err);
		if (rc < 0 || copied_is(leaf, source.ptr.addr))
			return rc;
	}
	task = NEW(struct hot_task);
	task->round = round;
	task->map = version->root;
	rc = read_set(task, &source, &key_id, err);
	if (rc == 0)
		rc = rebuild(task, bases, key_id, &copy.ptr, err);
	if (rc == 0)
		rc = round_keep(round, &copy, source.ptr.addr, err);
	version->hot = rc == 0 ? copy : (struct map_root){ 0 };
	hot_set_free(&task->set);
	free(task->leaf);
	return rc == -EBADMSG ? 0 : rc;
}
