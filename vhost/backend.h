/*
 * The private structures of the vhost-user back end, and the calls between its files. A server (one disk) has
 * connections (one for each front end), a connection has queues, and a queue has requests. All of them belong
 * to the thread of the server's serving loop, except for the parts of a server that say otherwise.
 *
 * A connection is freed only by its own after_drain task, once all its queues have stopped. So a callback may
 * fail or end a connection and go on using it.
 */
#pragma once

#include <pthread.h>

#include "base/mem.h"
#include "base/poll.h"
#include "base/pool.h"
#include "base/shared.h"
#include "vhost/device_state.h"
#include "vhost/inflight.h"
#include "vhost/interrupt.h"
#include "vhost/saved_connection.h"
#include "vhost/virtq.h"

/* Where a disk is served. */
struct place {
	struct loop *loop;
	void *thread;
};

/* What the home loop has asked of the serving loop. */
struct orders {
	int accepted_fds[VHOST_CONNECTIONS_MAX];
	unsigned accepted_count;
	struct place move_to; /* its loop is NULL if no move was asked for */
	bool was_resized, must_stop;
};

/* A move to another loop; see move.c. */
struct move {
	struct place to; /* its loop is not NULL while the disk pauses for the move */
	struct timer deadline;
	/* What was taken off the old loop, to be put on the new one. */
	bool is_arriving;
	VEC(struct watch *) watches;
	VEC(struct timer *) timers;
	VEC(struct task *) tasks;
};

struct vhost_server {
	/*
	 * With our own copies of its strings. The home loop changes size_bytes, and the serving loop
	 * `thread`.
	 */
	struct vhost_server_config config;
	char id[VIRTIO_BLK_ID_BYTES];

	/* These belong to the home loop. */
	struct loop *home;
	struct watch listener;
	struct timer accept_pause;
	dev_t socket_device;
	ino_t socket_inode;
	void (*stopped)(void *owner); /* set by vhost_server_stop */

	/* The lock guards this group. The serving loop may read `loop` without it. */
	pthread_mutex_t lock;
	struct loop *loop;
	struct orders orders;
	struct task obey; /* runs on the serving loop, and travels with a move */
	bool is_posted;
	struct vhost_server_status status;
	unsigned arrivals, departures; /* of front ends, that the owner has yet to be told of */
	struct task tell_owner;	       /* is posted to the home loop while there are any */
	uint64_t warned_until_ns;      /* the rate limit of server_warn */

	/* Oldest first. A closed connection stays here until it has drained. */
	struct list connections;
	struct connection *active; /* the only connection whose rings may run, or NULL */
	struct mapping_account account;
	uint64_t last_left_ns;

	struct pool requests, long_iovs;
	struct timer trim; /* frees the pools' spare memory when the disk is idle */
	unsigned inflight_count;
	uint64_t inflight_bytes;

	char last_fault[160];
	struct move move;
	bool is_stopping;
	struct task finish;
};

struct connection {
	struct vhost_server *server;
	struct link link;
	struct watch socket; /* fd is -1 once closed */
	struct vhost_message message;
	bool message_waits;	 /* the message is complete, but is put off until a queue has drained */
	bool has_spoken;	 /* the front end has sent a message */
	bool ending;		 /* takes no more messages and starts no more rings */
	struct task after_drain; /* retries a waiting message, or frees an ending connection */
	struct saved_connection *saved; /* NULL unless the connection is to survive a restart */

	uint64_t features, protocol;
	struct memory *memory;
	/* Runs for a while after a memory region was removed; see connection_expect_remap. */
	struct timer remap_grace;
	struct mapping *log, *inflight; /* the dirty log and the in-flight region; each may be NULL */
	struct vhost_inflight_shape inflight_shape;
	int backend_fd;		  /* the channel for our notices to the front end, or -1 */
	uint64_t told_size_bytes; /* the disk's size when the front end last read it */
	struct timer resize_notice;
	struct device_state device_state;

	struct list queues;
	struct list busy_queues; /* the queues that poller looks at in each turn of the loop */
	struct poller poller;

	/*
	 * A long chain has more than CHAIN_USUAL_MAX buffers. The list of them takes up to 516 KiB, so a
	 * connection has only one such request in flight.
	 */
	struct request *long_request;
	struct list long_waiters; /* queues whose next request is long too, linked by `busy` */

	struct list between_pieces; /* requests whose next piece is due */
	struct poller piece_poller;
};

enum queue_state {
	QUEUE_STOPPED,
	QUEUE_RUNNING,
	QUEUE_DRAINING, /* finishes the requests that it or an earlier back end fetched */
};

struct queue {
	struct connection *connection;
	struct link link;
	uint32_t index;

	/* The ring's settings, from the front end's messages. */
	uint32_t size;
	struct vhost_ring_addresses addresses;
	bool has_addresses;
	enum {
		ENABLE_UNSET,
		ENABLE_ON,
		ENABLE_OFF
	} enable;	   /* the saved state stores these numbers */
	struct watch kick; /* the guest's notification of new requests; fd is -1 if there is none */
	struct interrupt call;

	enum queue_state state;
	/*
	 * Keeps other connections from starting their rings. It is set from the ring's start until
	 * GET_VRING_BASE, so a ring that is only disabled still has it.
	 */
	bool claims_disk;
	struct virtq virtq;
	struct inflight inflight;
	unsigned request_count; /* fetched and not yet published */
	struct list finished;	/* requests that are done, and not yet in the used ring */
	unsigned finished_count;
	struct task publish;

	struct link busy;
	uint64_t idle_since_ns; /* when polling first found the ring empty, or 0 */
	unsigned empty_polls;	/* periods of polling in a row that found no request */
	unsigned polls_to_skip;
};

enum {
	/* A request with so few buffers lists them in itself. More would enlarge every request. */
	REQUEST_INLINE_IOVS = 4,
	/* Longer lists come from a pool. This covers the 126 buffers of seg_max, and a few splits. */
	REQUEST_POOLED_IOVS = 132,
};

struct request {
	struct vhost_io io;
	struct queue *queue;
	struct memory *memory; /* a reference, which keeps the buffers mapped */
	struct link link;
	uint16_t head; /* the chain's head descriptor */
	uint8_t status;
	bool fills_data;	/* io.iov is for the device to write */
	uint32_t written_bytes; /* the length to report in the used ring */
	uint32_t charged_bytes; /* its part of the server's inflight_bytes */
	uint8_t *status_byte;
	struct pieces *pieces; /* NULL unless the request is split; io is then the current piece */
	struct iovec inline_iov[REQUEST_INLINE_IOVS];
	_Alignas(max_align_t) uint8_t scratch[];
};

static inline bool connection_has_feature(const struct connection *connection, unsigned number)
{
	return connection->features & VHOST_BIT(number);
}

static inline bool connection_has_protocol(const struct connection *connection, unsigned number)
{
	return connection->protocol & VHOST_BIT(number);
}

static inline uint64_t io_bytes_max(enum vhost_io_kind kind)
{
	return kind == VHOST_IO_ZERO ? VHOST_ZERO_BYTES_MAX : VHOST_IO_BYTES_MAX;
}

/* Returns the dirty log in which writes to guest memory must be recorded, or NULL if logging is off. */
static inline struct mapping *connection_dirty_log(const struct connection *connection)
{
	return connection_has_feature(connection, VHOST_FEATURE_LOG_ALL) ? connection->log : NULL;
}

/* listener.c, on the home loop */
void listener_init(struct vhost_server *server);
/* Closes and removes the socket, but leaves the path alone if another file has replaced it. */
void listener_close(struct vhost_server *server);

/* server.c */
/* Has the serving loop carry out the orders. Call it with the lock. */
void server_post(struct vhost_server *server);
/* The same for the home loop, which carries them out at once if it serves the disk. It releases the lock. */
void server_send_orders(struct vhost_server *server);
/* Shows the home loop the present state of the connections. */
void server_publish_status(struct vhost_server *server);
/* Has the home loop tell the owner that a front end has come or gone. */
void server_report_connection(struct vhost_server *server, bool has_connected);
/*
 * Logs a warning, on either loop. After a burst it logs at most a line a second, so that a front end cannot
 * flood the log.
 */
void server_warn(struct vhost_server *server, const char *text);
/*
 * Lets a waiting connection take the disk, or lets a stopping server finish. Call it when a connection has
 * been freed or has given up the disk.
 */
void server_update(struct vhost_server *server);

/* move.c */
void move_begin(struct vhost_server *server, struct place to);
/* Ends the pause, if there is one, and goes on where the disk is. */
void move_cancel(struct vhost_server *server);
/* Moves the disk if it has drained. The caller must not touch it afterwards. */
void move_if_drained(struct vhost_server *server);
void move_arrive(struct vhost_server *server);

/* connection.c */
struct connection *connection_open(struct vhost_server *server, int fd);
/* Starts the rings of an inherited connection, and handles the message that was waiting, if any. */
void connection_resume(struct connection *connection);
/* Ends the connection in good order: drains the queues, and only then closes the socket. */
void connection_end(struct connection *connection);
/* Closes the socket at once, and logs why. The connection is freed later, when its queues have drained. */
void connection_fail(struct connection *connection, const char *why);
/*
 * Checks whether a file that the front end shared has shrunk, and if so fails the connection and returns
 * true. If request is not NULL its memory is checked too, since the connection may have replaced that memory.
 */
bool connection_check_lost(struct connection *connection, const struct request *request);
/* Starts each queue that is ready, and applies the front end's latest settings to the others. */
void connection_update(struct connection *connection);
/* Sends the front end a notice if the disk has been resized since it last read the size. */
void connection_tell_size(struct connection *connection);
/*
 * QEMU changes a memory region by removing it and adding it again. For a few seconds after this call, an
 * address outside guest memory therefore pauses its queue instead of failing the connection.
 */
void connection_expect_remap(struct connection *connection);

/* resume.c */
/* Arranges for a new connection to survive a restart. Does nothing without a descriptor store. */
void connection_start_saving(struct connection *connection);
/* Saves the connection's current state, if it is to survive a restart. */
void connection_save(struct connection *connection);
/* Rebuilds the connections that the previous daemon had to this disk. */
void server_resume(struct vhost_server *server);

/* messages.c */
enum {
	MESSAGE_WAITS = 1
};
/* Handles and answers connection->message. After MESSAGE_WAITS, call it again once a queue has drained. */
int message_handle(struct connection *connection, struct err *err);

/* queue.c */
struct queue *queue_new(struct connection *connection, uint32_t index);
void queue_free(struct queue *queue);
/* Whether the front end has enabled the ring, and has supplied all that it needs to start. */
bool queue_is_ready(const struct queue *queue);
/* Starts a stopped queue, or lets a started one follow changes to memory, features and logging. */
int queue_update(struct queue *queue, struct err *err);
/*
 * Stops fetching new requests, and returns whether the queue has stopped. If requests are still in flight,
 * the connection's after_drain task runs when the last has finished.
 */
bool queue_halt(struct queue *queue);
/* Has the queue look at its ring, if it may fetch. */
void queue_wake(struct queue *queue);
/* Takes ownership of fd, even on failure. With -1 the queue is left without a kick descriptor. */
int queue_replace_kick(struct queue *queue, int fd, struct err *err);
/* Adds a completed request to the next batch for the used ring. */
void queue_finish_request(struct queue *queue, struct request *request);
/* Frees the request without answering it. It stays in the in-flight region, so it can be replayed. */
void queue_drop_request(struct queue *queue, struct request *request);
void queues_poll(struct poller *poller);

/* request.c */
/* Fails if the chain is too short to be a block request. */
int request_check(const struct chain *chain, struct err *err);
/*
 * Starts the request, and overwrites the chain's list of buffers. Returns the bytes that it charges to the
 * server: the length of a read or write, up to that of one piece.
 */
uint64_t request_start(struct queue *queue, uint16_t head, struct chain *chain);
/* Records in the dirty log the guest buffers that request->io has filled. log may be NULL. */
void request_log_data(const struct request *request, struct mapping *log);
/* Writes the status byte and updates the dirty log. Returns the length for the used ring. */
uint32_t request_answer(struct request *request, struct mapping *log);
void request_free(struct request *request);
uint64_t disk_features(const struct vhost_server *server);
struct virtio_blk_config disk_config(const struct vhost_server *server);

/* pieces.c */
/* Turns request->io, which describes the whole request and has no buffers yet, into its first piece. */
void pieces_begin(struct request *request, const struct iovec *iov, size_t iov_count);
/* Schedules the next piece. Call it when a piece other than the last has succeeded. */
void pieces_continue(struct request *request);
void pieces_poll(struct poller *poller);
