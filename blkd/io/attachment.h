/*
 * An attachment is a disk that is served on a vhost-user socket: a volume, for writing, or a frozen layer,
 * read-only. During a handover it has neither, and is on standby: it listens, and parks any requests. It has
 * a catalogue record, so that a restart serves it again. It belongs to the owner thread, except for the
 * members that say otherwise.
 */
#pragma once

#include "blkd/io/ahead.h"
#include "blkd/io/stats.h"
#include "blkd/layer/read.h"
#include "vhost/server.h"

/* Holds a disk's requests to its volume's limits. It belongs to the disk's thread. */
struct throttle {
	/* The owner thread sets these three. A limit of 0 is none. */
	uint64_t iops, bytes_per_s;
	bool is_aborted;

	struct list held;
	struct timer timer;
	uint64_t used_until_ns; /* the admitted requests have used up the limits until then */
	uint64_t held_ns;	/* when the time of holding was last counted; 0 while nothing is held */
};

static inline bool throttle_has_limits(const struct throttle *throttle)
{
	return SHARED_LOAD(throttle->iops) || SHARED_LOAD(throttle->bytes_per_s);
}

struct attachment {
	/* The disk's thread reads these too. */
	struct io *io;
	struct viewer viewer;
	bool has_no_trace;
	atomic_uint trace_reports; /* on their way to the owner thread */

	/* These belong to the disk's thread. The owner thread may read the first three. */
	struct io_thread *thread; /* that of its latest request, or NULL */
	uint64_t load;		  /* as in struct io_thread */
	struct disk_stats stats;
	struct run run;
	struct throttle throttle;

	struct volume *volume; /* NULL if it is read-only or on standby */
	struct layer *layer;   /* with a reference, if it is read-only */
	struct list requests;  /* that the owner thread is carrying out */
	enum standby standby;
	struct list parked; /* requests that came during the standby */
	struct wait_clock log_wait;
	uint64_t sampled_load, rests_until_ns; /* these are balance.c's */
	struct ahead ahead;
	struct prefetch *prefetch; /* the fetching of its hot set, or NULL */
	bool skips_hot_set;

	struct ref_name name;
	uint64_t key, size_bytes;
	uint64_t made_ns; /* by an attach, or by the restart that resumed it */
	struct table_link by_name;
	struct link link;
	char path[SOCKET_PATH_SIZE];
	mode_t mode;
	gid_t group;
	struct vhost_server *server; /* NULL if it could not be resumed */
	struct err failure;
	unsigned
		announced_connections; /* how many front ends are connected, as far as the events have said */
	bool closing, server_stopped;
	struct waitq changed;
};

static inline uint64_t attachment_size_bytes(const struct attachment *attachment)
{
	return attachment->volume ? attachment->volume->head.attrs.size_bytes : attachment->size_bytes;
}

static inline bool attachment_is_read_only(const struct attachment *attachment)
{
	return attachment->layer;
}

/* Points to the disk's layer, which is NULL on standby, or if its volume has gone. */
static inline struct layer *const *attachment_layer(const struct attachment *attachment)
{
	return attachment->volume ? &attachment->volume->active : &attachment->layer;
}

/* Describes a read of the disk by the owner thread. */
static inline struct read attachment_read_of(struct attachment *attachment, uint64_t offset, uint64_t len)
{
	return (struct read){ .context = &attachment->io->layers->reads,
			      .layer = attachment_layer(attachment),
			      .offset = offset,
			      .len = len,
			      .owner = attachment };
}

struct attachment *attachment_find(const struct io *io, const struct ref_name *name);
/* Any read-only or standby attachment of the volume with this name, or of one of its snapshots; or NULL. */
struct attachment *attachment_find_unowned(const struct io *io, const char *volume_name);
/* The caller fills in the disk and the socket, and then serves the attachment or frees it. */
struct attachment *attachment_new(struct io *io, const struct ref_name *name);
/* Listens on the socket. If that fails, the attachment remembers why, and the call can be repeated. */
int attachment_serve(struct attachment *attachment, struct err *err);
/* Serves it anew, with the volume's present size. No front end may be connected. */
int attachment_restart(struct attachment *attachment, struct err *err);
/* Adds an event with its name and its socket. */
void attachment_announce(const struct attachment *attachment, enum event_type type);
/* Puts its catalogue record. The fiber needs a log reservation. */
void attachment_save(struct attachment *attachment);
void attachment_free(struct attachment *attachment);
/* Erases and frees every attachment, before any is served. May wait for room in the log. */
void attachments_drop_all(struct io *io);
/*
 * Erases its record, for which the fiber needs a log reservation. Then waits until the socket is closed and
 * the requests have ended, and frees it. Requests that still wait for the store after two seconds are failed.
 */
void attachment_close(struct attachment *attachment);
/* Whether a front end has started a ring, or a request of one is unfinished. The attachment may be NULL. */
bool attachment_is_running(const struct attachment *attachment);
/*
 * Takes the volume from an attachment that is not running and has no reads ahead, and puts the attachment on
 * standby. The volume's release will name the successor. The fiber needs a log reservation.
 */
void attachment_stand_by(struct attachment *attachment, const struct successor *successor);
/* Fails the parked requests if their front end has gone, so that no later volume gets its writes. */
void attachment_drop_abandoned(struct attachment *attachment);
/* Ends the standby, and serves the parked requests from the volume. The fiber needs a log reservation. */
void attachment_take_volume(struct attachment *attachment, struct volume *volume);
/* Call it when the volume's limits have changed. */
void attachment_apply_limits(struct attachment *attachment);
/* The index of the thread that served its latest request, in io.threads. */
unsigned attachment_io_thread(const struct attachment *attachment);
struct disk_stats attachment_stats(const struct attachment *attachment);
/* The attachment may be NULL. */
struct vhost_server_status attachment_status(const struct attachment *attachment);

/* Makes an attachment from its record, which may name a volume or a layer. NULL if it cannot be served. */
struct attachment *attachment_restore(struct io *io, const struct saved *record, struct volume *volume,
				      struct layer *layer);
