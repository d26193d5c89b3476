/*
 * Keeps RocksDB open for meta.c: for writing if possible, otherwise for reading only, as on a full
 * filesystem, and otherwise not at all. Every call blocks. Reads may run on any threads at once, and the
 * other calls on one thread at a time.
 */
#pragma once

#include <pthread.h>
#include <rocksdb/c.h>

#include "base/err.h"
#include "base/wire.h"

enum database_state {
	DATABASE_WRITABLE,
	DATABASE_FAILED, /* a write failed, after which RocksDB takes no more until it is opened again */
	DATABASE_READ_ONLY,
	DATABASE_CLOSED,
};

struct database {
	char *path;
	rocksdb_options_t *options;
	rocksdb_readoptions_t *reading;
	rocksdb_writeoptions_t *writing;
	pthread_rwlock_t lock; /* keeps readers from a handle that is being replaced */
	rocksdb_t *handle;
	enum database_state state;
	struct err failure; /* why it is not writable */
};

/* Replaces a corrupt database by an empty one. Fails, leaving it closed, only for lack of permission. */
int database_open(struct database *database, const char *path, struct err *err);
/* Tries to make the database writable again. */
void database_reopen(struct database *database);
void database_close(struct database *database);

/* Does nothing unless the database is writable. */
void database_write(struct database *database, rocksdb_writebatch_t *batch);
/*
 * Reads count keys of key_len bytes each, and leaves a value empty if its key is absent. After a failure it
 * goes on with the other keys. With may_scan, keys that follow one another are read much faster, but damage
 * to one may hide the rest.
 */
int database_read(struct database *database, const void *keys, size_t key_len, struct buf *values,
		  size_t count, bool may_scan, struct err *err);
