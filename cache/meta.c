/*
 * The loop's thread only gathers changes in a buffer. The serial worker writes them to RocksDB, and blocking
 * workers do the reads. Nothing is synced, since every value can be rebuilt. For the same reason, changes are
 * dropped while RocksDB cannot write, or has stalled with the buffer full.
 */
#include "cache/meta.h"

#include "base/check.h"
#include "base/diag.h"
#include "base/fiber.h"
#include "base/mem.h"
#include "cache/database.h"

/* The size of two of RocksDB's write buffers. A burst may exceed it, since only a stall drops changes. */
#define QUEUE_BYTES_MAX (16 * MIB)
/*
 * Writing a batch of that size takes some tens of milliseconds, so a second means that RocksDB has stalled.
 */
#define STALLED_NS NS_PER_S
#define STALL_PROBLEM \
	"RocksDB has stalled, so changes to it are dropped; check the device of the data directory"
/* Opening replays RocksDB's own log, which is costly, so the pause doubles with each attempt. */
#define REOPEN_MIN_NS (250 * NS_PER_MS)
#define REOPEN_MAX_NS (30 * NS_PER_S)

enum change_kind {
	CHANGE_PUT,
	CHANGE_DELETE,
	CHANGE_DELETE_RANGE
};
enum {
	KEY_BYTES = sizeof(struct meta_key)
};

struct meta {
	struct loop *loop;
	struct database database; /* while `writing`, only the worker may use it, except to read keys */
	struct buf gathered, in_flight;
	uint64_t changes_made, changes_sent, changes_written;
	struct task sender;
	struct work writer;
	bool writing, dropping;
	uint64_t sent_ns;
	struct waitq written;

	struct timer reopen_timer;
	uint64_t reopen_pause_ns;
	bool wants_reopen, reopening;
	struct err write_problem, read_problem;
};

/* Reports whether RocksDB can write, and plans the next attempt if it cannot. */
static void review_database(struct meta *meta)
{
	bool was_writable = !meta->write_problem.code;

	if (meta->database.state == DATABASE_WRITABLE) {
		if (!was_writable)
			diag_info("RocksDB can write again");
		meta->write_problem = (struct err){ 0 };
		return;
	}
	err_format(&meta->write_problem, -EIO, "RocksDB cannot write: %s", meta->database.failure.text);
	if (was_writable)
		diag_error("%s; until it can, blkd relies on the log and the store",
			   meta->write_problem.text);
	if (!timer_is_running(&meta->reopen_timer) && !meta->wants_reopen) {
		timer_start(meta->loop, &meta->reopen_timer, meta->reopen_pause_ns);
		meta->reopen_pause_ns = MIN(2 * meta->reopen_pause_ns, REOPEN_MAX_NS);
	}
}

static void reopen_fire(struct timer *timer)
{
	struct meta *meta = container_of(timer, struct meta, reopen_timer);

	meta->wants_reopen = true;
	loop_defer(meta->loop, &meta->sender);
}

static void writer_run(struct work *work)
{
	struct meta *meta = container_of(work, struct meta, writer);
	struct reader in = reader_of(meta->in_flight.data, meta->in_flight.len);
	rocksdb_writebatch_t *batch = rocksdb_writebatch_create();

	if (meta->reopening)
		database_reopen(&meta->database);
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
	database_write(&meta->database, batch);
	rocksdb_writebatch_destroy(batch);
}

static void writer_done(struct work *work)
{
	struct meta *meta = container_of(work, struct meta, writer);

	meta->writing = meta->dropping = false;
	review_database(meta);
	buf_free(&meta->in_flight);
	meta->changes_written = meta->changes_sent;
	waitq_wake(&meta->written);
	loop_defer(meta->loop, &meta->sender);
}

static void sender_run(struct task *task)
{
	struct meta *meta = container_of(task, struct meta, sender);

	if (meta->writing || (!meta->gathered.len && !meta->wants_reopen))
		return;
	meta->in_flight = meta->gathered;
	meta->gathered = (struct buf){ 0 };
	meta->changes_sent = meta->changes_made;
	meta->reopening = meta->wants_reopen;
	meta->wants_reopen = false;
	meta->writing = true;
	meta->sent_ns = loop_now_ns(meta->loop);
	loop_offload(meta->loop, &meta->writer, WORK_SERIAL);
}

static bool is_stalled(const struct meta *meta)
{
	return meta->gathered.len >= QUEUE_BYTES_MAX && meta->writing &&
	       loop_now_ns(meta->loop) - meta->sent_ns >= STALLED_NS;
}

/*
 * Changes that are kept even in a stall: they are few and small, and no later change would make up for them.
 */
static bool is_essential(enum change_kind kind, struct meta_key key)
{
	return kind == CHANGE_DELETE_RANGE || key.bytes[0] == META_CACHE_PINS || key.bytes[0] == META_OWNER;
}

static void gather(struct meta *meta, enum change_kind kind, struct meta_key key, const void *value,
		   size_t len)
{
	ASSERT_ON_LOOP(meta->loop);
	if (is_stalled(meta) && !is_essential(kind, key)) {
		if (!meta->dropping)
			diag_warn("%s", STALL_PROBLEM);
		meta->dropping = true;
		return;
	}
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
	ASSERT_ON_FIBER();
	for (uint64_t wanted = meta->changes_made; meta->changes_written < wanted;)
		fiber_wait(&meta->written);
}

struct lookup {
	struct meta *meta;
	const struct meta_key *keys;
	struct buf *values;
	size_t count;
	bool is_background;
	struct err failure;
};

static void lookup_run(void *arg)
{
	struct lookup *lookup = arg;

	database_read(&lookup->meta->database, lookup->keys, KEY_BYTES, lookup->values, lookup->count,
		      lookup->is_background, &lookup->failure);
}

void meta_get(struct meta *meta, const struct meta_key *keys, struct buf *values, size_t count)
{
	struct lookup lookup = { .meta = meta,
				 .keys = keys,
				 .values = values,
				 .count = count,
				 .is_background = fiber_is_background() };

	fiber_offload(lookup.is_background ? WORK_MAINTENANCE : WORK_BLOCKING, lookup_run, &lookup);
	if (!lookup.failure.code || meta->read_problem.code)
		return;
	err_format(&meta->read_problem, -EIO, "RocksDB failed while reading: %s", lookup.failure.text);
	diag_error("%s; blkd relies on the log and the store instead", meta->read_problem.text);
}

const char *meta_problem(const struct meta *meta)
{
	if (meta->write_problem.code)
		return meta->write_problem.text;
	return meta->dropping ? STALL_PROBLEM : meta->read_problem.text;
}

int meta_open(struct loop *loop, const char *path, struct meta **out, struct err *err)
{
	struct meta *meta = NEW(struct meta);
	int rc;

	*meta = (struct meta){
		.loop = loop,
		.sender.run = sender_run,
		.writer = { .run = writer_run, .done = writer_done },
		.reopen_timer.fire = reopen_fire,
		.reopen_pause_ns = REOPEN_MIN_NS,
	};
	rc = database_open(&meta->database, path, err);
	if (rc < 0) {
		free(meta);
		return rc;
	}
	review_database(meta);
	*out = meta;
	return 0;
}

void meta_close(struct meta *meta)
{
	if (!meta)
		return;
	ASSERT(!meta->writing);
	task_cancel(&meta->sender);
	timer_stop(meta->loop, &meta->reopen_timer);
	database_close(&meta->database);
	buf_free(&meta->gathered);
	free(meta);
}
