/* Opens RocksDB through its C API, and replaces the handle when the database fails or recovers. */
#include "cache/database.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/diag.h"
#include "base/mem.h"

/*
 * A RocksDB that is built with assertions, as Debian's is, aborts the process when it adds to its text log
 * after a failed write. So that log gets only the header that opening writes, and the database is opened for
 * writing only if the filesystem has this much room, which is ample for the header.
 */
#define ROOM_TO_OPEN_BYTES MIB

enum {
	CLOSE_KEYS_MIN = 4, /* making an iterator and seeking cost about as much as a few Gets */
	STEPS_PER_SEEK = 16 /* and a seek about as much as this many steps */
};

/* The C API has no names for these. */
enum {
	CHECKSUM_XXH3 = 4,
	LOG_LEVEL_HEADER = 5,
};

/* Weak, so that they are NULL in a RocksDB as old as 6.11, whose defaults then apply. */
/* NOLINTBEGIN(readability-redundant-declaration) */
__attribute__((weak)) void rocksdb_block_based_options_set_checksum(rocksdb_block_based_table_options_t *,
								    char);
__attribute__((weak)) void rocksdb_options_set_stats_persist_period_sec(rocksdb_options_t *, unsigned);
/* NOLINTEND(readability-redundant-declaration) */

/*
 * Small write buffers and no block cache, because map pages have their own cache and the kernel has the
 * files.
 */
static rocksdb_options_t *options_new(void)
{
	rocksdb_options_t *options = rocksdb_options_create();
	rocksdb_block_based_table_options_t *table = rocksdb_block_based_options_create();

	rocksdb_block_based_options_set_no_block_cache(table, 1);
	/* Debian's build computes the default, CRC32C, without the processor's help. */
	if (rocksdb_block_based_options_set_checksum)
		rocksdb_block_based_options_set_checksum(table, CHECKSUM_XXH3);
	rocksdb_options_set_block_based_table_factory(options, table);
	rocksdb_block_based_options_destroy(table);
	rocksdb_options_set_create_if_missing(options, 1);
	rocksdb_options_set_write_buffer_size(options, 8 * MIB);
	rocksdb_options_set_compression(options, rocksdb_no_compression);
	rocksdb_options_set_max_file_opening_threads(options, 1);
	rocksdb_options_set_stats_dump_period_sec(options, 0);
	if (rocksdb_options_set_stats_persist_period_sec)
		rocksdb_options_set_stats_persist_period_sec(options, 0);
	rocksdb_options_set_info_log_level(options, LOG_LEVEL_HEADER);
	rocksdb_options_set_keep_log_file_num(options, 2);
	return options;
}

/* Moves RocksDB's message, if there is one, into err. */
static int take_failure(char *failure, struct err *err)
{
	if (!failure)
		return 0;
	err_format(err, -EIO, "%s", failure);
	rocksdb_free(failure);
	return -EIO;
}

static void replace_handle(struct database *database, rocksdb_t *handle, enum database_state state)
{
	rocksdb_t *old = database->handle;

	pthread_rwlock_wrlock(&database->lock);
	database->handle = handle;
	pthread_rwlock_unlock(&database->lock);
	database->state = state;
	if (old)
		rocksdb_close(old);
}

/*
 * Tests for room by allocating a file, since the count of free blocks ignores quotas. Errors other than a
 * lack of room are left for RocksDB to report.
 */
static int check_room(const char *dir, struct err *err)
{
	AUTO_FREE char *path = str_format("%s/room", dir);
	AUTO_CLOSE int fd = -1;
	int error;

	if (mkdir(dir, 0700) == 0 || errno == EEXIST)
		fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	error = fd < 0 ? errno : posix_fallocate(fd, 0, ROOM_TO_OPEN_BYTES);
	unlink(path);
	if (error != ENOSPC && error != EDQUOT)
		return 0;
	return err_set(err, -error, "%s: %s; free some space there", dir, strerror(error));
}

static bool open_for_writing(struct database *database)
{
	char *failure = NULL;
	rocksdb_t *handle;

	if (check_room(database->path, &database->failure) < 0)
		return false;
	handle = rocksdb_open(database->options, database->path, &failure);
	take_failure(failure, &database->failure);
	if (handle)
		replace_handle(database, handle, DATABASE_WRITABLE);
	return handle;
}

static void open_for_reading(struct database *database)
{
	char *failure = NULL;
	rocksdb_t *handle = rocksdb_open_for_read_only(database->options, database->path, 0, &failure);

	rocksdb_free(failure);
	if (handle)
		replace_handle(database, handle, DATABASE_READ_ONLY);
}

/* The C API reports errors only as text. A missing file that the database lists also counts as corruption. */
static bool is_corrupt(const struct database *database)
{
	const char *failure = database->failure.text;

	return str_starts(failure, "Corruption") || strstr(failure, "No such file or directory");
}

static void start_afresh(struct database *database)
{
	char *failure = NULL;

	diag_error("RocksDB in %s is corrupt (%s); rebuilding it from the log and the store", database->path,
		   database->failure.text);
	rocksdb_destroy_db(database->options, database->path, &failure);
	rocksdb_free(failure);
	open_for_writing(database);
}

int database_open(struct database *database, const char *path, struct err *err)
{
	*database = (struct database){
		.path = str_dup(path),
		.options = options_new(),
		.reading = rocksdb_readoptions_create(),
		.writing = rocksdb_writeoptions_create(),
		.lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP,
		.state = DATABASE_CLOSED,
	};
	if (!open_for_writing(database) && is_corrupt(database))
		start_afresh(database);
	if (database->state == DATABASE_WRITABLE)
		return 0;
	if (strstr(database->failure.text, "Permission denied")) {
		err_format(err, -EACCES, "cannot open RocksDB in %s: %s", path, database->failure.text);
		database_close(database);
		return -EACCES;
	}
	open_for_reading(database);
	return 0;
}

void database_reopen(struct database *database)
{
	/*
	 * The failed handle holds RocksDB's file lock, so it must go first. A read-only one serves meanwhile.
	 */
	if (database->state == DATABASE_FAILED) {
		open_for_reading(database);
		if (database->state == DATABASE_FAILED)
			replace_handle(database, NULL, DATABASE_CLOSED);
	}
	open_for_writing(database);
}

void database_close(struct database *database)
{
	replace_handle(database, NULL, DATABASE_CLOSED);
	rocksdb_options_destroy(database->options);
	rocksdb_readoptions_destroy(database->reading);
	rocksdb_writeoptions_destroy(database->writing);
	free(database->path);
}

void database_write(struct database *database, rocksdb_writebatch_t *batch)
{
	char *failure = NULL;

	if (database->state != DATABASE_WRITABLE)
		return;
	rocksdb_write(database->handle, database->writing, batch, &failure);
	if (take_failure(failure, &database->failure) < 0)
		database->state = DATABASE_FAILED;
}

static int read_one(struct database *database, const char *key, size_t key_len, struct buf *value,
		    struct err *err)
{
	char *failure = NULL;
	size_t len = 0;
	char *found = rocksdb_get(database->handle, database->reading, key, key_len, &len, &failure);

	buf_put(value, found, found ? len : 0);
	rocksdb_free(found);
	return take_failure(failure, err);
}

/* How many keys from the first on are in order, and differ only in their last two bytes. */
static size_t count_close_keys(const char *keys, size_t key_len, size_t count)
{
	size_t close = 1;

	while (close < count && memcmp(keys, keys + close * key_len, key_len - 2) == 0 &&
	       memcmp(keys + (close - 1) * key_len, keys + close * key_len, key_len) < 0)
		close++;
	return close;
}

/* Whether the iterator's key is before (below 0), at or after this one. Its end is after every key. */
static int compare_position(const rocksdb_iterator_t *iterator, const char *key, size_t key_len)
{
	size_t len = 0;
	const char *at = rocksdb_iter_valid(iterator) ? rocksdb_iter_key(iterator, &len) : NULL;

	return at && len == key_len ? memcmp(at, key, key_len) : 1;
}

/* There is no block cache, so a Get reads a block of a file for each key. An iterator keeps its block. */
static int read_in_order(struct database *database, const char *keys, size_t key_len, struct buf *values,
			 size_t count, struct err *err)
{
	rocksdb_readoptions_t *options = rocksdb_readoptions_create();
	rocksdb_iterator_t *iterator;
	AUTO_BUF struct buf end = { 0 };
	char *failure = NULL;

	/* Without a bound, the iterator would step over any number of deleted keys beyond the last. */
	buf_put(&end, keys + (count - 1) * key_len, key_len);
	buf_put_u8(&end, 0);
	rocksdb_readoptions_set_iterate_upper_bound(options, (const char *)end.data, end.len);
	iterator = rocksdb_create_iterator(database->handle, options);
	rocksdb_iter_seek(iterator, keys, key_len);
	for (size_t i = 0; i < count; i++) {
		const char *key = keys + i * key_len, *value;
		size_t len;

		for (int steps = 0; steps < STEPS_PER_SEEK && compare_position(iterator, key, key_len) < 0;
		     steps++)
			rocksdb_iter_next(iterator);
		if (compare_position(iterator, key, key_len) < 0)
			rocksdb_iter_seek(iterator, key, key_len);
		if (compare_position(iterator, key, key_len) != 0)
			continue;
		value = rocksdb_iter_value(iterator, &len);
		buf_put(&values[i], value, len);
	}
	rocksdb_iter_get_error(iterator, &failure);
	rocksdb_iter_destroy(iterator);
	rocksdb_readoptions_destroy(options);
	return take_failure(failure, err);
}

int database_read(struct database *database, const void *keys, size_t key_len, struct buf *values,
		  size_t count, bool may_scan, struct err *err)
{
	int rc = 0;

	for (size_t i = 0; i < count; i++)
		values[i].len = 0;
	pthread_rwlock_rdlock(&database->lock);
	for (size_t i = 0, close; database->handle && i < count; i += close) {
		const char *key = (const char *)keys + i * key_len;

		close = may_scan ? count_close_keys(key, key_len, count - i) : 1;
		close = close < CLOSE_KEYS_MIN ? 1 : close;
		if ((close == 1 ? read_one(database, key, key_len, &values[i], err)
				: read_in_order(database, key, key_len, &values[i], close, err)) < 0)
			rc = -EIO;
	}
	pthread_rwlock_unlock(&database->lock);
	return rc;
}
