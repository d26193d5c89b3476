/*
 * The metadata seam over RocksDB. The loop's thread only gathers changes in a buffer; the serial worker
 * writes them, and blocking workers read. Nothing is synced, since every value can be rebuilt.
 */
#include "cache/meta.h"

#include <rocksdb/c.h>
#include <string.h>
#include <unistd.h>

#include "base/diag.h"
#include "base/fiber.h"
#include "base/mem.h"

enum change_kind {
	CHANGE_PUT,
	CHANGE_DELETE,
	CHANGE_DELETE_RANGE
};
enum {
	KEY_BYTES = sizeof(struct meta_key),
	CHECKSUM_XXH3 = 4 /* the C API has no name for it */
};

struct meta {
	struct loop *loop;
	rocksdb_t *db;
	rocksdb_readoptions_t *reading;
	rocksdb_writeoptions_t *writing;
	struct buf gathered, in_flight;
	uint64_t changes_made, changes_sent, changes_written;
	struct task sender;
	struct work writer;
	char *write_failure;
	struct waitq written;
	char problem[256];
};

static void report(struct meta *meta, const char *doing, char *failure)
{
	if (!*meta->problem)
		diag_error("RocksDB failed while %s: %s; going on from the log and the store", doing,
			   failure);
	STR_SET(meta->problem, failure);
	rocksdb_free(failure);
}

static void writer_run(struct work *work)
{
	struct meta *meta = container_of(work, struct meta, writer);
	struct reader in = reader_of(meta->in_flight.data, meta->in_flight.len);
	rocksdb_writebatch_t *batch = rocksdb_writebatch_create();

	while (in.left) {
		enum change_kind kind = read_u8(&in);
		const char *key = (const char *)read_span(&in, KEY_BYTES);
		size_t len = read_u64(&in);
		const char *value = (const char *)read_span(&in, len);

		if (kind == CHANGE_PUT)
			rocksdb_writebatch_put(batch, key, KEY_BYTES, value, len);
		else if (kind == CHANGE_DELETE)
			rocksdb_writebatch_delete(batch, key, KEY_BYTES);
		else
			rocksdb_writebatch_delete_range(batch, key, KEY_BYTES, value, len);
	}
	rocksdb_write(meta->db, meta->writing, batch, &meta->write_failure);
	rocksdb_writebatch_destroy(batch);
}

static void writer_done(struct work *work)
{
	struct meta *meta = container_of(work, struct meta, writer);

	if (meta->write_failure)
		report(meta, "writing", meta->write_failure);
	meta->write_failure = NULL;
	buf_free(&meta->in_flight);
	meta->changes_written = meta->changes_sent;
	waitq_wake(&meta->written);
	if (meta->gathered.len)
		loop_defer(meta->loop, &meta->sender);
}

static void sender_run(struct task *task)
{
	struct meta *meta = container_of(task, struct meta, sender);

	if (meta->in_flight.len || !meta->gathered.len)
		return;
	meta->in_flight = meta->gathered;
	meta->gathered = (struct buf){ 0 };
	meta->changes_sent = meta->changes_made;
	loop_offload(meta->loop, &meta->writer, WORK_SERIAL);
}

static void gather(struct meta *meta, enum change_kind kind, struct meta_key key, const void *value,
		   size_t len)
{
	buf_put_u8(&meta->gathered, (uint8_t)kind);
	buf_put(&meta->gathered, &key, KEY_BYTES);
	buf_put_u64(&meta->gathered, len);
	buf_put(&meta->gathered, value, len);
	meta->changes_made++;
	loop_defer(meta->loop, &meta->sender);
}

void meta_put(struct meta *meta, struct meta_key key, const void *value, size_t len)
{
	gather(meta, CHANGE_PUT, key, value, len);
}

void meta_delete(struct meta *meta, struct meta_key key)
{
	gather(meta, CHANGE_DELETE, key, NULL, 0);
}

void meta_delete_range(struct meta *meta, struct meta_key first, struct meta_key end)
{
	gather(meta, CHANGE_DELETE_RANGE, first, &end, KEY_BYTES);
}

void meta_drain(struct meta *meta)
{
	for (uint64_t wanted = meta->changes_made; meta->changes_written < wanted;)
		fiber_wait(&meta->written);
}

struct lookup {
	struct meta *meta;
	const struct meta_key *keys;
	struct buf *values;
	size_t count;
	char *failure;
};

static void lookup_run(void *arg)
{
	struct lookup *lookup = arg;

	for (size_t i = 0; i < lookup->count; i++) {
		size_t len = 0;
		char *value = rocksdb_get(lookup->meta->db, lookup->meta->reading,
					  (const char *)&lookup->keys[i], KEY_BYTES, &len, &lookup->failure);

		lookup->values[i].len = 0;
		buf_put(&lookup->values[i], value, value ? len : 0);
		rocksdb_free(value);
	}
}

void meta_get(struct meta *meta, const struct meta_key *keys, struct buf *values, size_t count)
{
	struct lookup lookup = { .meta = meta, .keys = keys, .values = values, .count = count };

	fiber_offload(WORK_BLOCKING, lookup_run, &lookup);
	if (lookup.failure)
		report(meta, "reading", lookup.failure);
}

const char *meta_problem(const struct meta *meta)
{
	return meta->problem;
}

/* Small buffers and no block cache: the map has its own, and the kernel caches the files. */
static rocksdb_options_t *options_new(void)
{
	rocksdb_options_t *options = rocksdb_options_create();
	rocksdb_block_based_table_options_t *table = rocksdb_block_based_options_create();

	rocksdb_block_based_options_set_no_block_cache(table, 1);
	/* Debian's build computes the default, CRC32C, without the processor's help. */
	rocksdb_block_based_options_set_checksum(table, CHECKSUM_XXH3);
	rocksdb_options_set_block_based_table_factory(options, table);
	rocksdb_block_based_options_destroy(table);
	rocksdb_options_set_create_if_missing(options, 1);
	rocksdb_options_set_write_buffer_size(options, 8 * MIB);
	rocksdb_options_set_compression(options, rocksdb_no_compression);
	rocksdb_options_set_max_file_opening_threads(options, 1);
	rocksdb_options_set_stats_dump_period_sec(options, 0);
	rocksdb_options_set_stats_persist_period_sec(options, 0);
	rocksdb_options_set_info_log_level(options, 2);
	rocksdb_options_set_keep_log_file_num(options, 2);
	return options;
}

static void discard(const char *path, const rocksdb_options_t *options)
{
	char *failure = NULL;

	rocksdb_destroy_db(options, path, &failure);
	rocksdb_free(failure);
}

int meta_open(struct loop *loop, const char *path, struct meta **out, struct err *err)
{
	rocksdb_options_t *options = options_new();
	char *failure = NULL;
	rocksdb_t *db = rocksdb_open(options, path, &failure);
	struct meta *meta;

	if (!db && !strstr(failure, "No space left") && !strstr(failure, "Permission denied")) {
		diag_error("RocksDB in %s is corrupt (%s); rebuilding it from the log and the store", path,
			   failure);
		discard(path, options);
		db = rocksdb_open(options, path, &failure);
	}
	rocksdb_options_destroy(options);
	if (!db)
		err_format(err, -EIO, "cannot open RocksDB in %s: %s", path, failure);
	rocksdb_free(failure);
	if (!db)
		return -EIO;
	meta = NEW(struct meta);
	*meta = (struct meta){
		.loop = loop,
		.db = db,
		.reading = rocksdb_readoptions_create(),
		.writing = rocksdb_writeoptions_create(),
		.sender.run = sender_run,
		.writer = { .run = writer_run, .done = writer_done },
	};
	*out = meta;
	return 0;
}

void meta_close(struct meta *meta)
{
	if (!meta)
		return;
	task_cancel(&meta->sender);
	rocksdb_close(meta->db);
	rocksdb_readoptions_destroy(meta->reading);
	rocksdb_writeoptions_destroy(meta->writing);
	buf_free(&meta->gathered);
	free(meta);
}
