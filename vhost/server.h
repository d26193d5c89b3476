/*
 * The vhost-user-blk back end: serves one disk on one unix socket. It passes each guest request to its owner
 * as a vhost_io, and knows nothing of how the bytes are stored. It never blocks. A front end or guest that
 * misbehaves loses only its own connection, and the reason is logged.
 *
 * A server's home is the loop that started it, and all calls but vhost_io_done are made there. Its
 * connections and requests run on its serving loop, which is the same one until vhost_server_move.
 */
#pragma once

#include <sys/types.h>
#include <sys/uio.h>

#include "base/err.h"
#include "base/loop.h"

/*
 * The most that one vhost_io reads or writes, and the most that it zeroes. A larger request comes in pieces.
 * Copying 2 MiB holds the loop for about a millisecond, and Linux's usual 1,280 KiB stay in one piece.
 */
#define VHOST_IO_BYTES_MAX (2 * MIB)
#define VHOST_ZERO_BYTES_MAX (2 * GIB)
/* Only one connection uses a disk at a time. The rest are room for a migration's target or a reconnect. */
#define VHOST_CONNECTIONS_MAX 8
/*
 * These bound the memory that one guest's requests tie up. A disk that has reached either fetches no more,
 * except that each queue may always have one request.
 */
#define VHOST_INFLIGHT_MAX 1024
#define VHOST_INFLIGHT_BYTES_MAX (128 * MIB)

struct vhost_server;

enum vhost_io_kind {
	VHOST_IO_READ,
	VHOST_IO_WRITE,
	VHOST_IO_ZERO, /* one segment of DISCARD or WRITE_ZEROES; it must read as zeroes afterwards */
	VHOST_IO_FLUSH,
};

/*
 * The server has checked that a range is within the disk, in whole sectors and not empty, and that a
 * read-only disk gets only reads.
 */
struct vhost_io {
	enum vhost_io_kind kind;
	/* The guest cannot flush, so this io and the earlier pieces must be durable before it completes. */
	bool write_through;
	/* Whether the request has other pieces. They come in order, and one at a time. */
	bool has_previous, has_next;
	uint64_t offset_bytes;
	uint64_t len_bytes;
	const struct iovec *iov; /* guest memory, mapped until the io is done; the guest may change it */
	size_t iov_count;
	void *scratch; /* scratch_bytes for the owner's use; not zeroed, and kept from piece to piece */
	void *thread;  /* the owner's name for the serving loop */
};

struct vhost_server_config {
	const char *name; /* for log lines; its first 20 bytes answer GET_ID */
	const char *path;
	mode_t mode;
	gid_t group; /* of the socket; (gid_t)-1 leaves it unchanged */
	uint64_t size_bytes;
	bool read_only;
	size_t scratch_bytes;
	void *owner;
	void *thread; /* for vhost_io.thread, while it is served at home */
	/* Starts an io. The owner calls vhost_io_done for it once, either before this returns or later. */
	void (*submit)(void *owner, struct vhost_io *io);
	/* Called at home, soon after a front end has come or gone, but not after vhost_server_stop. Or NULL.
	 */
	void (*connection_changed)(void *owner, bool has_connected);
};

struct vhost_server_status {
	unsigned connections;
	unsigned running_queues;
	unsigned draining_queues; /* told to stop, but still at work on their requests */
	bool is_abandoned;	  /* the front end whose requests are in flight has gone */
	bool write_through;
	uint64_t last_left_ns; /* when a connection last ended, on the loop's clock; 0 if none has */
	char last_fault[160];  /* why a connection was last stopped, or empty */
};

/*
 * Starts listening, and resumes the disk's inherited connections. If there are any, it succeeds even when it
 * cannot listen. It replaces a stale socket, but neither a live one nor another kind of file.
 */
int vhost_server_start(struct loop *loop, const struct vhost_server_config *config, struct vhost_server **out,
		       struct err *err);
/* Tries again to listen, for a server that started without its socket. Otherwise it does nothing. */
int vhost_server_listen(struct vhost_server *server, struct err *err);
/* Call it on the loop that submitted the io. res is 0 or a negative errno, which the guest sees as IOERR. */
void vhost_io_done(struct vhost_io *io, int res);
/* Grows the disk, and notifies each front end that has a backend channel. */
void vhost_server_resize(struct vhost_server *server, uint64_t size_bytes);
/*
 * Asks for the disk to be served on another loop. It pauses until its ios are done, but gives the move up if
 * that takes more than a moment. So a disk's ios are never under way on two loops at once.
 */
void vhost_server_move(struct vhost_server *server, struct loop *loop, void *thread);
void vhost_server_status(struct vhost_server *server, struct vhost_server_status *out);
/*
 * Removes the socket at once, and has the serving loop stop fetching. A split request gets no further pieces.
 * When every submitted io is done, the server closes its connections, unmaps their memory, frees itself and
 * calls stopped. That always happens after this call has returned.
 */
void vhost_server_stop(struct vhost_server *server, void (*stopped)(void *owner));
