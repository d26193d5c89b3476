/*
 * Copies volumes to another store; docs/copying.md has the protocol. A copier serves one command, on fibers
 * of the owner thread. It only reads the source's store, and knows nothing of the volumes that the node
 * holds.
 */
#pragma once

#include "blkd/copy/copied_pages.h"
#include "blkd/copy/copy_hints.h"
#include "blkd/copy/destination.h"
#include "blkd/pack/fetch.h"
#include "blkd/schema/head.h"

struct copy_report {
	uint64_t copied_volumes, unchanged_volumes;
	uint64_t pending_volumes; /* left out, since they have had no checkpoint */
	uint64_t data_bytes;	  /* of the blocks that were sent */
	uint64_t sent_bytes;	  /* of the packs that hold those blocks, the maps and the hot sets */
};

struct copier {
	struct bucket *bucket; /* the source's */
	struct fetcher *fetcher;
	struct destination *destination;
	uint64_t key_id; /* encrypts all that is sent; with 0, each frame keeps its own key or stays plain */
	/* An eighth each is for `pages` and for a batch's lists, and the rest for packs. */
	uint64_t memory_bytes;
	struct copy_hints hints;
	struct copy_report *report;
	struct progress *progress;
	struct copied_pages pages; /* copier_begin sets it up */
};

void copier_begin(struct copier *copier);
void copier_end(struct copier *copier);

/*
 * Makes the replica of a volume or a sandbox snapshot equal to the source's head, at one instant. May wait.
 * Besides the stores' own failures and those of ops.h, it fails with -EBUSY if others keep changing the
 * replica.
 */
int copier_copy(struct copier *copier, const char *name, struct err *err);
