/*
 * Saves guest memory to a blkd volume. An image tracks what that volume holds, and makes the writes that
 * bring it up to date. It does not use KVM. Calls block, and only one thread may use an image at a time.
 *
 * Dirty logs list more pages than have changed, so the image keeps a checksum of each page and skips those
 * that still match. A page of zeroes is stored as a hole. After a failure, call image_close, which makes the
 * pages that may not have been written dirty again.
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
	struct pageset stored; /* pages where the volume may hold something other than zeroes */
	struct pageset dirty;  /* pages where memory may differ from the volume; the owner adds to this */
	uint64_t *sums;	       /* the checksum of each stored page, or 0 if it is not known */
	uint64_t seed;
	uint64_t written_bytes; /* bytes of pages written since image_open */

	struct vhost_driver *driver; /* NULL while the image is closed */
	struct vhost_request *batch;
	size_t batch_count, batch_bytes;
};

/* The image starts out assuming that both the volume and the memory are empty. */
void image_init(struct image *image, const struct ram *ram, struct image_source source, uint64_t seed);
void image_destroy(struct image *image);
/* Switches to a new, empty volume, so that every page is dirty. */
void image_start_over(struct image *image);
/* Records that the volume holds `data` for this page. */
void image_record_page(struct image *image, uint64_t page, const void *data);

int image_open(struct image *image, struct err *err);
void image_close(struct image *image);
/*
 * Copies the dirty pages. The last few MiB stay in a buffer, so a paused guest need not wait for the daemon.
 */
int image_copy(struct image *image, struct err *err);
/* Writes that buffer to the volume. */
int image_drain(struct image *image, struct err *err);
/* Drains the buffer, and has the daemon sync the volume. */
int image_flush(struct image *image, struct err *err);
/* Drains the buffer, and writes the machine's state with the image's own list of stored pages. */
int image_write_state(struct image *image, const struct saved_machine *saved, struct err *err);

/* Connects to a memory volume, reads the saved state from it, and disconnects. */
int image_read_state(const char *socket_path, struct saved_machine **out, struct err *err);
