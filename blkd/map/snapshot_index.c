/* A change rewrites the whole of each shard that it touches. blkd/schema/snapshot.h has the records' form. */
#include "blkd/map/snapshot_index.h"

#include <string.h>

enum {
	SHARDS = 1 << LEAF_BITS,
	LOADS_AT_ONCE = 64 /* even a full index is then read in four round trips to the store */
};

static size_t shard_of(const char *name)
{
	return hash_str(name) % SHARDS;
}

/* Yields the shard with a reference that the caller releases, or NULL if the shard is empty. */
static int shard_get(struct pages *pages, const struct map_root *index, size_t shard, struct page **out,
		     struct err *err)
{
	struct page *leaf;
	int rc = map_get_page(pages, index, 0, 0, &leaf, err);
	struct block_ptr ptr = page_entry(leaf, shard);

	page_decref(leaf);
	*out = NULL;
	return rc < 0 || !ptr_is_stored(&ptr) ? rc : pages_get(pages, &ptr, PAGE_BLOB, out, err);
}

int index_find(struct pages *pages, const struct map_root *index, const char *name, struct snapshot *out,
	       struct err *err)
{
	struct page *page;
	struct reader blob, record;
	int rc = shard_get(pages, index, shard_of(name), &page, err);

	if (!page)
		return rc < 0 ? rc : -ENOENT;
	page_decref(page);
	for (blob = page_blob(page); index_record_next(&blob, &record, out->name);) {
		if (strcmp(out->name, name) != 0)
			continue;
		snapshot_decode(&record, out);
		return record.bad ? index_malformed(err) : 0;
	}
	return blob.bad ? index_malformed(err) : -ENOENT;
}

struct listing {
	struct pages *pages;
	void (*visit)(void *arg, const struct snapshot *snapshot);
	void *arg;
	struct block_ptr shards[SHARDS];
};

static int list_shard(void *arg, size_t shard, struct err *err)
{
	struct listing *listing = arg;
	struct page *page;
	int rc = pages_get(listing->pages, &listing->shards[shard], PAGE_BLOB, &page, err);

	if (page)
		rc = index_shard_each(page, listing->visit, listing->arg, err);
	page_decref(page);
	return rc;
}

int index_each(struct pages *pages, const struct map_root *index,
	       void (*visit)(void *arg, const struct snapshot *snapshot), void *arg, struct err *err)
{
	struct listing listing = { pages, visit, arg };
	struct page *leaf;
	int rc = map_get_page(pages, index, 0, 0, &leaf, err);
	size_t used = 0;

	for (size_t i = 0; i < SHARDS; i++) {
		struct block_ptr shard = page_entry(leaf, i);

		if (ptr_is_stored(&shard))
			listing.shards[used++] = shard;
	}
	page_decref(leaf);
	return rc < 0 ? rc : fiber_each(used, LOADS_AT_ONCE, list_shard, &listing, err);
}

struct update {
	struct pages *pages;
	const struct map_root *index;
	uint64_t *count;
	VEC(const struct index_change *) index_changes[SHARDS];
	size_t touched[SHARDS], touched_count;
	struct buf blobs[SHARDS];
};

static bool is_changed(const struct index_change *const *index_changes, size_t count, const char *name)
{
	for (size_t i = 0; i < count; i++) {
		if (strcmp(index_changes[i]->snapshot->name, name) == 0)
			return true;
	}
	return false;
}

static int rewrite_shard(void *arg, size_t index, struct err *err)
{
	struct update *update = arg;
	size_t shard = update->touched[index], count = update->index_changes[shard].len;
	const struct index_change *const *index_changes = update->index_changes[shard].items;
	struct reader blob = { 0 }, record;
	char name[NAME_SIZE];
	struct page *page;
	int rc = shard_get(update->pages, update->index, shard, &page, err);

	if (page)
		blob = page_blob(page);
	while (index_record_next(&blob, &record, name)) {
		if (is_changed(index_changes, count, name))
			(*update->count)--;
		else
			index_record_put(&update->blobs[shard], record.at, record.left);
	}
	page_decref(page);
	for (size_t i = 0; i < count; i++) {
		AUTO_BUF struct buf fresh = { 0 };

		if (index_changes[i]->remove ||
		    is_changed(index_changes + i + 1, count - i - 1, index_changes[i]->snapshot->name))
			continue;
		snapshot_encode(&fresh, index_changes[i]->snapshot);
		index_record_put(&update->blobs[shard], fresh.data, fresh.len);
		(*update->count)++;
	}
	/* Leave room for the page's header. */
	if (update->blobs[shard].len > BLOB_BYTES_MAX - KIB)
		return err_set(err, -ENOSPC, "the index of snapshots is full; remove some");
	return blob.bad ? index_malformed(err) : rc;
}

static int write_shards(struct update *update, struct map_writer *writer, struct map_root *index,
			struct err *err)
{
	struct map_change changes[SHARDS];
	struct block_ptr ptrs[SHARDS] = { 0 };
	struct page *pages[SHARDS];
	size_t count = 0;
	int rc;

	for (size_t i = 0; i < update->touched_count; i++) {
		const struct buf *blob = &update->blobs[update->touched[i]];

		if (blob->len)
			pages[count++] = page_new(PAGE_BLOB, blob->data, blob->len);
	}
	rc = map_writer_add(writer, pages, count, ptrs, err);
	count = 0;
	for (size_t i = 0; i < update->touched_count; i++)
		changes[i] = (struct map_change){ update->touched[i], 1,
						  update->blobs[update->touched[i]].len ? ptrs[count++]
											: PTR_HOLE };
	return rc < 0 ? rc : map_update(writer, index, changes, update->touched_count, err);
}

int index_update(struct map_writer *writer, struct map_root *index, uint64_t *count,
		 const struct index_change *index_changes, size_t change_count, struct err *err)
{
	AUTO_FREE struct update *update = NEW(struct update);
	int rc;

	update->pages = writer->pages;
	update->index = index;
	update->count = count;
	for (size_t i = 0; i < change_count; i++) {
		size_t shard = shard_of(index_changes[i].snapshot->name);

		vec_push(&update->index_changes[shard], &index_changes[i]);
	}
	for (size_t shard = 0; shard < SHARDS; shard++) {
		if (update->index_changes[shard].len)
			update->touched[update->touched_count++] = shard;
	}
	rc = fiber_each(update->touched_count, LOADS_AT_ONCE, rewrite_shard, update, err);
	if (rc == 0)
		rc = write_shards(update, writer, index, err);
	for (size_t shard = 0; shard < SHARDS; shard++) {
		free(update->index_changes[shard].items);
		buf_free(&update->blobs[shard]);
	}
	return rc;
}
