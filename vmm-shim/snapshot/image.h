/*
 * A guest's memory as a blkd volume: what we know that volume to hold, and the writes that bring it up to
 * date. It needs no KVM. Calls block, and one thread uses an image at a time.
 *
 * Logs of dirty pages overstate, so each page's sum is kept, and one that has not changed is not written
 * again. A page of zeroes is a hole. After a failure, close it: what may not have arrived is dirty again.
 */
#pragma once

#include "vhost/driver.h"
#include "vmm-shim/snapshot/saved.h"

struct image_source {
	void *owner;
	/* Returns a socket connected to the volume, or a negative errno. */
	int (*dial)(void *owner);
};

struct image {
	const struct ram *ram;
	struct image_source source;
	uint64_t pages_offset;
	struct pageset stored; /* where the volume may hold other than zeroes */
	struct pageset dirty;  /* where memory may differ from it; the owner adds to this */
	uint64_t *sums;	       /* of each stored page, or 0 if it is not known */
	uint64_t seed;
	uint64_t written_bytes; /* of pages, since it was opened */

	struct vhost_driver *driver; /* NULL while it is closed */
	struct vhost_request *batch;
	size_t batch_count, batch_bytes;
};

/* It begins as for an empty volume and empty memory. */
void image_init(struct image *image, const struct ram *ram, struct image_source source, uint64_t seed);
void image_destroy(struct image *image);
/* The volume is a new, empty one, and any page may be in use. */
void image_start_over(struct image *image);
/* The volume's page has these bytes. */
void image_record_page(struct image *image, uint64_t page, const void *data);

int image_open(struct image *image, struct err *err);
void image_close(struct image *image);
/* Copies the dirty pages. The last few MiB stay in a buffer, so that a paused guest need not wait for them.
 */
int image_copy(struct image *image, struct err *err);
/* Writes that buffer out. */
int image_drain(struct image *image, struct err *err);
/* Drains, and has the daemon sync. */
int image_flush(struct image *image, struct err *err);
/* Drains, and writes the state with the image's own list of stored pages. */
int image_write_state(struct image *image, const struct saved_machine *saved, struct err *err);

/* Connects to the volume, reads its state, and hangs up. */
int image_read_state(const char *socket_path, struct saved_machine **out, struct err *err);
