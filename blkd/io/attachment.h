/* A disk that is served on a socket: a volume, for writing, or a frozen layer. It has a note in the log. */
#pragma once

#include "blkd/io/io.h"
#include "vhost/server.h"

struct attachment {
	struct io *io;
	struct volume *volume; /* NULL if it is read-only */
	struct layer *layer;   /* held, if it is read-only */
	struct list requests, throttled;
	struct timer throttle;
	uint64_t throttle_ns; /* when the volume's limits will have paid for what has been let through */
	uint64_t reads, writes, flushes, read_bytes, written_bytes;

	/* A run of sequential reads. */
	uint64_t next_offset, run_bytes, ahead_offset;
	unsigned reads_ahead; /* in flight, of this run and of abandoned ones */
	bool run_missed;
	struct prefetch *prefetch; /* of its hot set; or NULL */

	struct ref_name name;
	uint64_t key, size_bytes;
	struct table_link by_name;
	struct link link;
	char path[SOCKET_PATH_SIZE];
	mode_t mode;
	gid_t group;
	struct vhost_server *server; /* NULL if it could not be resumed */
	struct err failure;
	bool closing, server_stopped;
	struct waitq changed;
};

struct attachment *attachment_find(const struct io *io, const struct ref_name *name);
/* One attachment of the volume that has this name now, or of a snapshot of it; or NULL. */
struct attachment *attachment_find_read_only(const struct io *io, const char *volume_name);
/* The caller fills in the disk and the socket, and then serves or frees it. */
struct attachment *attachment_new(struct io *io, const struct ref_name *name);
int attachment_serve(struct attachment *attachment, struct err *err);
/* Serves it afresh, with the volume's present size. No front end may be connected. */
int attachment_restart(struct attachment *attachment, struct err *err);
void attachment_save(struct attachment *attachment);
void attachment_free(struct attachment *attachment);
/* Drops them all if the node has not started yet, so that no guest starts on a disk that is out of date. */
void attachments_drop_all(struct io *io);
/*
 * Erases its note, for which the log must have room, waits while it stops and drains, and frees it.
 * Requests that still wait for the store after a moment are failed.
 */
void attachment_close(struct attachment *attachment);
struct vhost_server_status attachment_status(const struct attachment *attachment);

/* Makes it from its record, with the volume or else the layer. Returns NULL if those cannot be served. */
struct attachment *attachment_restore(struct io *io, const struct saved *record, struct volume *volume,
				      struct layer *layer);
