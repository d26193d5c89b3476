#include "blkd/schema/snapshot_index.h"

#include <string.h>

enum {
	BUCKETS = 1 << LEAF_BITS,
	LOADS_AT_ONCE = 64,
	FLAG_AUTOMATIC = 1,
	FLAG_STORE_DURABILITY = 2
};

void snapshot_encode(struct buf *out, const struct snapshot *snapshot)
{
	buf_put_str(out, snapshot->name);
	buf_put(out, &snapshot->id, sizeof(struct id));
	buf_put(out, &snapshot->parent_id, sizeof(struct id));
	buf_put_str(out, snapshot->parent);
	buf_put_varint(out, snapshot->size_bytes);
	buf_put_varint(out, snapshot->created_unix_ns);
	buf_put_varint(out, snapshot->key_id);
	buf_put_u8(out, (snapshot->automatic ? FLAG_AUTOMATIC : 0) |
				(snapshot->store_durability ? FLAG_STORE_DURABILITY : 0));
	root_encode(out, &snapshot->root);
	root_encode(out, &snapshot->hot);
	buf_put_str(out, snapshot->labels);
	buf_put_u8(out, snapshot->part_count);
	buf_put(out, snapshot->parts, snapshot->part_count * sizeof(struct id));
}

void snapshot_decode(struct reader *in, struct snapshot *out)
{
	uint8_t flags;

	read_str(in, out->name, sizeof(out->name));
	read_bytes(in, &out->id, sizeof(struct id));
	read_bytes(in, &out->parent_id, sizeof(struct id));
	read_str(in, out->parent, sizeof(out->parent));
	out->size_bytes = read_varint(in);
	out->created_unix_ns = read_varint(in);
	out->key_id = read_varint(in);
	flags = read_u8(in);
	out->automatic = flags & FLAG_AUTOMATIC;
	out->store_durability = flags & FLAG_STORE_DURABILITY;
	out->root = root_decode(in);
	out->hot = root_decode(in);
	read_str(in, out->labels, sizeof(out->labels));
	out->part_count = read_u8(in);
	in->bad |= out->part_count > SANDBOX_PARTS_MAX;
	if (!in->bad)
		read_bytes(in, out->parts, out->part_count * sizeof(struct id));
	in->bad |= out->size_bytes > VOLUME_BYTES_MAX || out->size_bytes % SECTOR_BYTES;
}

static size_t bucket_of(const char *name)
{
	return hash_str(name) % BUCKETS;
}

/* *out is held, or NULL for an empty bucket. */
static int bucket_get(struct pages *pages, const struct map_root *index, size_t bucket, struct page **out,
		      struct err *err)
{
	struct page *leaf;
	int rc = map_get_page(pages, index, 0, 0, &leaf, err);
	struct block_ptr ptr = *page_entry(leaf, bucket);

	page_decref(leaf);
	*out = NULL;
	return rc < 0 || !ptr_is_stored(&ptr) ? rc : pages_get(pages, &ptr, PAGE_BLOB, out, err);
}

/* Each record follows its length, so a search reads only names and a later version may add fields. */
static bool record_of(struct reader *blob, struct reader *record, char name[NAME_SIZE])
{
	size_t len = blob->left ? read_varint(blob) : 0;
	struct reader start;

	if (len == 0)
		return false;
	start = *record = reader_of(read_span(blob, len), len);
	read_str(&start, name, NAME_SIZE);
	blob->bad |= start.bad;
	return !blob->bad;
}

static int malformed(struct err *err)
{
	return err_set(err, -EBADMSG, "the index of snapshots is malformed");
}

int index_find(struct pages *pages, const struct map_root *index, const char *name, struct snapshot *out,
	       struct err *err)
{
	struct page *page;
	struct reader blob, record;
	int rc = bucket_get(pages, index, bucket_of(name), &page, err);

	if (!page)
		return rc < 0 ? rc : -ENOENT;
	page_decref(page);
	for (blob = page_blob(page); record_of(&blob, &record, out->name);) {
		if (strcmp(out->name, name) != 0)
			continue;
		snapshot_decode(&record, out);
		return record.bad ? malformed(err) : 0;
	}
	return blob.bad ? malformed(err) : -ENOENT;
}

struct tour {
	struct pages *pages;
	void (*visit)(void *arg, const struct snapshot *snapshot);
	void *arg;
	struct block_ptr buckets[BUCKETS];
};

int index_bucket_each(const struct page *page, void (*visit)(void *arg, const struct snapshot *snapshot),
		      void *arg, struct err *err)
{
	struct reader blob = page_blob(page), record;
	struct snapshot snapshot;

	while (record_of(&blob, &record, snapshot.name)) {
		snapshot_decode(&record, &snapshot);
		if (record.bad)
			return malformed(err);
		visit(arg, &snapshot);
	}
	return blob.bad ? malformed(err) : 0;
}

static int tour_bucket(void *arg, size_t bucket, struct err *err)
{
	struct tour *tour = arg;
	struct page *page;
	int rc = pages_get(tour->pages, &tour->buckets[bucket], PAGE_BLOB, &page, err);

	if (page)
		rc = index_bucket_each(page, tour->visit, tour->arg, err);
	page_decref(page);
	return rc;
}

int index_each(struct pages *pages, const struct map_root *index,
	       void (*visit)(void *arg, const struct snapshot *snapshot), void *arg, struct err *err)
{
	struct tour tour = { pages, visit, arg };
	struct page *leaf;
	int rc = map_get_page(pages, index, 0, 0, &leaf, err);
	size_t used = 0;

	for (size_t i = 0; i < BUCKETS; i++) {
		if (ptr_is_stored(page_entry(leaf, i)))
			tour.buckets[used++] = *page_entry(leaf, i);
	}
	page_decref(leaf);
	return rc < 0 ? rc : fiber_each(used, LOADS_AT_ONCE, tour_bucket, &tour, err);
}

struct update {
	struct pages *pages;
	const struct map_root *index;
	uint64_t *count;
	VEC(const struct index_change *) index_changes[BUCKETS];
	size_t touched[BUCKETS], touched_count;
	struct buf blobs[BUCKETS];
};

static void put_record(struct buf *out, const void *record, size_t len)
{
	buf_put_varint(out, len);
	buf_put(out, record, len);
}

static bool is_changed(const struct index_change *const *index_changes, size_t count, const char *name)
{
	for (size_t i = 0; i < count; i++) {
		if (strcmp(index_changes[i]->snapshot->name, name) == 0)
			return true;
	}
	return false;
}

static int rewrite_bucket(void *arg, size_t index, struct err *err)
{
	struct update *update = arg;
	size_t bucket = update->touched[index], count = update->index_changes[bucket].len;
	const struct index_change *const *index_changes = update->index_changes[bucket].items;
	struct reader blob = { 0 }, record;
	char name[NAME_SIZE];
	struct page *page;
	int rc = bucket_get(update->pages, update->index, bucket, &page, err);

	if (page)
		blob = page_blob(page);
	while (record_of(&blob, &record, name)) {
		if (is_changed(index_changes, count, name))
			(*update->count)--;
		else
			put_record(&update->blobs[bucket], record.at, record.left);
	}
	page_decref(page);
	for (size_t i = 0; i < count; i++) {
		AUTO_BUF struct buf fresh = { 0 };

		if (index_changes[i]->remove ||
		    is_changed(index_changes + i + 1, count - i - 1, index_changes[i]->snapshot->name))
			continue;
		snapshot_encode(&fresh, index_changes[i]->snapshot);
		put_record(&update->blobs[bucket], fresh.data, fresh.len);
		(*update->count)++;
	}
	if (update->blobs[bucket].len > BLOB_BYTES_MAX - KIB)
		return err_set(err, -ENOSPC, "the index of snapshots is full; remove some");
	return blob.bad ? malformed(err) : rc;
}

static int write_buckets(struct update *update, struct map_writer *writer, struct map_root *index,
			 struct err *err)
{
	struct map_change changes[BUCKETS];
	struct block_ptr ptrs[BUCKETS] = { 0 };
	struct page *pages[BUCKETS];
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
		size_t bucket = bucket_of(index_changes[i].snapshot->name);

		vec_push(&update->index_changes[bucket], &index_changes[i]);
	}
	for (size_t bucket = 0; bucket < BUCKETS; bucket++) {
		if (update->index_changes[bucket].len)
			update->touched[update->touched_count++] = bucket;
	}
	rc = fiber_each(update->touched_count, LOADS_AT_ONCE, rewrite_bucket, update, err);
	if (rc == 0)
		rc = write_buckets(update, writer, index, err);
	for (size_t bucket = 0; bucket < BUCKETS; bucket++) {
		free(update->index_changes[bucket].items);
		buf_free(&update->blobs[bucket]);
	}
	return rc;
}
