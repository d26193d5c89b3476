/*
 * Reads the catalogue back at a start, and hands each record to the caller after those that it depends on. A
 * crash can leave records whose layer or volume is gone; they are left out. It runs between cache_open and
 * cache_start, when the log can be read but not written.
 */
#pragma once

#include "blkd/catalogue/records.h"

struct layer;
struct volume;

/* What was made of the records that layer_key and volume_key name; NULL where the key is 0. */
struct dependencies {
	struct layer *layer;
	struct volume *volume;
};

struct recovery {
	/* Returns the object that it made of the record, or NULL if the record is of no use. */
	void *(*restore)(struct recovery *recovery, const struct saved *record, struct dependencies found);
	struct buf *refused; /* collects the keys for catalogue_erase_refused */
	struct err failure;  /* restore sets it to end the recovery */
};

int catalogue_recover(struct log *log, struct recovery *recovery, struct err *err);
/*
 * After cache_start, erases the volumes, attachments and templates that were of no use. Otherwise a later
 * start might accept one in place of a newer one with the same name. May wait for room in the log.
 */
void catalogue_erase_refused(struct log *log, const struct buf *refused);
