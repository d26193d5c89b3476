/*
 * The other stores that a node is copying to. Commands that name the same URL share a destination, and with
 * it one node record. Everything here belongs to the owner thread, and every call with an err may wait.
 */
#pragma once

#include "blkd/copy/record.h"

struct destination {
	struct link link;
	unsigned refcount;
	char *url;
	struct store *store;
	struct bucket *bucket;
	struct store_traits traits;
	struct packs packs; /* the pattern for the record's */
	char record_name[NAME_SIZE];
	struct copy_record *record; /* NULL until it has been read */
	struct lock opening;
	struct list rounds; /* the copies of volumes that are under way */
	struct waitq round_ended;
};

/*
 * Opens the store unless `all` has it, and tests it as a node's first start does. Fails with -EINVAL if it is
 * the store of `own`, which also gives the keyring and the sizes of packs.
 */
int destination_open(struct list *all, const struct store_config *config, const struct packs *own,
		     const char *record_name, struct destination **out, struct err *err);
/* May wait. It accepts NULL. */
void destination_close(struct destination *destination);
/* Yields the record, read anew if it was lost, with a reference that the caller releases. */
int destination_record(struct destination *destination, struct copy_record **out, struct err *err);
/* Lets go of all that no copy needs any more. */
int destination_settle(struct destination *destination, struct err *err);
