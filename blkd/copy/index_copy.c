/*
 * Copies a volume's snapshots and their index. A shard of the index that has not changed keeps its copy, with
 * all its snapshots. The snapshots of the other shards are copied oldest first, so that each can build on the
 * one before.
 */
#include "base/bulk.h"
#include "blkd/copy/round.h"

enum {
	SHARDS = 1 << LEAF_BITS,
	SHARDS_AT_ONCE = 32
};

struct shard {
	struct page *source; /* NULL if the shard is empty, or has a copy */
	uint64_t key_id;
	struct buf records; /* of the snapshots that have been copied */
};

struct pending_snapshot {
	uint64_t created_unix_ns;
	size_t shard;
	struct reader record;
};

struct index_task {
	struct round *round;
	struct page *leaf; /* the source's */
	uint64_t key_id;
	struct block_ptr copies[SHARDS];
	struct shard shards[SHARDS];
	VEC(struct pending_snapshot) pending;
};

static int read_shard(void *arg, size_t index, struct err *err)
{
	struct index_task *task = arg;
	struct shard *shard = &task->shards[index];
	struct block_ptr ptr = page_entry(task->leaf, index);
	struct snapshot snapshot;
	struct reader blob, record;
	int rc;

	if (!ptr_is_stored(&ptr) || ptr_is_stored(&task->copies[index]))
		return 0;
	rc = round_fetch_page(task->round, &ptr, PAGE_BLOB, &shard->source, &shard->key_id, err);
	if (rc < 0)
		return rc;
	for (blob = page_blob(shard->source); index_record_next(&blob, &record, snapshot.name);) {
		struct reader in = record;

		snapshot_decode(&in, &snapshot);
		blob.bad |= in.bad;
		vec_push(&task->pending,
			 (struct pending_snapshot){ snapshot.created_unix_ns, index, record });
	}
	return blob.bad ? index_malformed(err) : 0;
}

static int compare_pending(const void *a, const void *b)
{
	const struct pending_snapshot *x = a, *y = b;

	return x->created_unix_ns != y->created_unix_ns ? compare_u64(x->created_unix_ns, y->created_unix_ns)
							: compare_u64(x->shard, y->shard);
}

static void sort_pending(void *arg)
{
	vec_sort(&((struct index_task *)arg)->pending, compare_pending);
}

static int copy_snapshot(struct index_task *task, struct pending_snapshot pending, struct err *err)
{
	struct round *round = task->round;
	AUTO_BUF struct buf record = { 0 };
	struct snapshot snapshot;
	struct version version;
	int rc;

	snapshot_decode(&pending.record, &snapshot);
	version = version_of(&snapshot, round->source.attrs.is_sandbox);
	rc = version_copy(round, &snapshot, &version, err);
	snapshot.root = version.root;
	snapshot.hot = version.hot;
	if (round->copier->key_id)
		snapshot.key_id = round->copier->key_id;
	snapshot_encode(&record, &snapshot);
	index_record_put(&task->shards[pending.shard].records, record.data, record.len);
	fiber_yield();
	return rc;
}

static int write_index(struct index_task *task, struct block_ptr *out, struct err *err)
{
	struct page *source = task->leaf;

	for (size_t i = 0; i < SHARDS; i++) {
		const struct shard *shard = &task->shards[i];
		int rc = 0;

		if (shard->records.len > BLOB_BYTES_MAX - KIB)
			rc = err_set(err, -ENOSPC, "the index of snapshots is full; remove some");
		else if (shard->records.len)
			rc = round_add_page(task->round,
					    page_new(PAGE_BLOB, shard->records.data, shard->records.len),
					    NULL, shard->key_id, &task->copies[i], err);
		if (rc < 0)
			return rc;
	}
	task->leaf = NULL;
	return round_add_page(task->round, page_new(0, task->copies, source->len), source, task->key_id, out,
			      err);
}

static int copy_changes(struct index_task *task, struct block_ptr *ptr, struct err *err)
{
	struct round *round = task->round;
	const struct copied_page *old = NULL;
	int rc = round_fetch_page(round, ptr, 0, &task->leaf, &task->key_id, err);

	if (rc == 0)
		rc = copied_pages_find(&round->copier->pages, round->replica.head.snapshots, 0, 0, &old, err);
	if (rc < 0)
		return rc;
	for (size_t i = 0; i < SHARDS; i++) {
		struct block_ptr source = page_entry(task->leaf, i);

		task->copies[i] = ptr_is_stored(&source) ? copied_entry(old, i, source.addr) : PTR_HOLE;
	}
	rc = fiber_each(SHARDS, SHARDS_AT_ONCE, read_shard, task, err);
	bulk_run(task->pending.len, sort_pending, task);
	for (size_t i = 0; i < task->pending.len && rc == 0; i++)
		rc = copy_snapshot(task, task->pending.items[i], err);
	return rc < 0 ? rc : write_index(task, ptr, err);
}

int index_copy(struct round *round, struct map_root *index, struct err *err)
{
	AUTO_FREE struct index_task *task = NULL;
	const struct copied_page *old;
	int rc;

	if (!index->height)
		return 0;
	rc = copied_pages_find(&round->copier->pages, round->replica.head.snapshots, 0, 0, &old, err);
	if (rc < 0 || copied_is(old, index->ptr.addr)) {
		*index = round->replica.head.snapshots;
		return rc;
	}
	task = NEW(struct index_task);
	task->round = round;
	rc = copy_changes(task, &index->ptr, err);
	for (size_t i = 0; i < SHARDS; i++) {
		free(task->shards[i].source);
		buf_free(&task->shards[i].records);
	}
	free(task->pending.items);
	free(task->leaf);
	return rc;
}
