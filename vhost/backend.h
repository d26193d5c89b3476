/*
 * What the parts of the back end share. A server has connections, a connection has queues, and a queue has
 * requests. Only a connection's settle task frees it, so no callback finds its objects gone.
 */
#pragma once

#include "base/poll.h"
#include "base/pool.h"
#include "vhost/device_state.h"
#include "vhost/inflight.h"
#include "vhost/interrupt.h"
#include "vhost/saved_connection.h"
#include "vhost/virtq.h"

struct vhost_server {
	struct loop *loop;
	struct vhost_server_config config; /* with our own copies of its strings */
	char id[VIRTIO_BLK_ID_BYTES];
	struct watch listener;
	struct timer accept_pause;
	dev_t socket_device;
	ino_t socket_inode;

	struct list connections;   /* oldest first, with those that are closed and still draining */
	struct connection *active; /* the one whose rings may run */
	struct mapping_account account;
	uint64_t last_left_ns;

	struct pool requests, long_iovs;
	struct timer trim; /* empties the pools of an idle disk */
	unsigned inflight_count;
	uint64_t inflight_bytes;

	char last_fault[160];
	uint64_t warned_until_ns;
	void (*stopped)(void *owner); /* set once it is stopping */
	struct task finish;
};

struct connection {
	struct vhost_server *server;
	struct link link;
	struct watch socket; /* fd is -1 once closed */
	struct vhost_message message;
	bool message_waits; /* it is whole, and is handled again when a queue has drained */
	bool has_spoken;
	bool ending; /* takes no more messages and starts no more rings */
	struct task after_drain;
	struct saved_connection *saved; /* NULL unless it is kept across restarts */

	uint64_t features, protocol;
	struct memory *memory;
	struct timer remap_grace; /* runs just after a region was removed, as it may come back */
	struct mapping *log, *inflight;
	struct vhost_inflight_shape inflight_shape;
	int backend_fd;
	uint64_t told_size_bytes;
	struct timer resize_notice;
	struct device_state device_state;

	struct list queues;
	struct list busy_queues;
	struct poller poller;

	/* The list of a long chain's buffers takes up to 516 KiB, so only one such request is in flight. */
	struct request *long_request;
	struct list long_waiters; /* queues whose next request is long too, by their link `busy` */

	struct list between_pieces; /* requests whose next piece is due */
	struct poller piece_poller;
};

enum queue_state {
	QUEUE_STOPPED,
	QUEUE_RUNNING,
	QUEUE_DRAINING, /* finishes what was fetched, by us or by the back end before us */
};

struct queue {
	struct connection *connection;
	struct link link;
	uint32_t index;

	/* As the front end set it up. */
	uint32_t size;
	struct vhost_ring_addresses addresses;
	bool has_addresses;
	enum {
		ENABLE_UNSET,
		ENABLE_ON,
		ENABLE_OFF
	} enable;	   /* letters have these numbers */
	struct watch kick; /* fd is -1 without one */
	struct interrupt call;

	enum queue_state state;
	bool claims_disk; /* from its start until GET_VRING_BASE, so also while it is only disabled */
	struct virtq virtq;
	struct inflight inflight;
	unsigned request_count; /* fetched and not yet published */
	struct list finished;
	unsigned finished_count;
	struct task publish;

	struct link busy;
	uint64_t idle_since_ns; /* 0 unless it is polled while empty */
	unsigned empty_polls;	/* in a row */
	unsigned polls_to_skip;
};

enum {
	REQUEST_INLINE_IOVS = 4,
	REQUEST_POOLED_IOVS = 132,
};

struct request {
	struct vhost_io io;
	struct queue *queue;
	struct memory *memory;
	struct link link;
	uint16_t head;
	uint8_t status;
	bool fills_data;	/* io.iov is for the device to write */
	uint32_t written_bytes; /* for the used ring, if it succeeds */
	uint32_t charged_bytes;
	uint8_t *status_byte;
	struct pieces *pieces; /* NULL unless it is split; io is then the present piece */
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

/* The log in which to mark writes to guest memory, or NULL. */
static inline struct mapping *connection_dirty_log(const struct connection *connection)
{
	return connection_has_feature(connection, VHOST_FEATURE_LOG_ALL) ? connection->log : NULL;
}

/* server.c */
/* After a burst, at most a line a second, so that a front end cannot flood the log. */
void server_warn(struct vhost_server *server, const char *text);
/* Call it when a connection is gone, or has given up the disk. */
void server_update(struct vhost_server *server);

/* connection.c */
struct connection *connection_open(struct vhost_server *server, int fd);
/* Starts the rings of one that was resumed, and takes up a message that was waiting. */
void connection_resume(struct connection *connection);
/* Drains the queues, and only then hangs up. */
void connection_end(struct connection *connection);
/* Hangs up at once and records why. */
void connection_fail(struct connection *connection, const char *why);
/*
 * Fails the connection, and returns true, if a file that it shared has shrunk. request may be NULL; if not,
 * its memory is checked too, which the connection may have replaced since.
 */
bool connection_check_lost(struct connection *connection, const struct request *request);
/* Brings the queues in line with what the front end has set up. */
void connection_update(struct connection *connection);
void connection_tell_size(struct connection *connection);
/* For a while, an address outside guest memory makes a queue wait. */
void connection_expect_remap(struct connection *connection);

/* resume.c */
/* Gives a new connection an envelope, if there is a keeper. */
void connection_start_saving(struct connection *connection);
/* Writes its present state into its envelope, if it has one. */
void connection_save(struct connection *connection);
/* Opens the connections that our predecessor had on this disk. */
void server_resume(struct vhost_server *server);

/* messages.c */
enum {
	MESSAGE_WAITS = 1
};
/* Handles and answers connection->message. MESSAGE_WAITS asks for another call once a queue has drained. */
int message_handle(struct connection *connection, struct err *err);

/* queue.c */
struct queue *queue_new(struct connection *connection, uint32_t index);
void queue_free(struct queue *queue);
bool queue_is_ready(const struct queue *queue);
/* Starts a stopped queue, or lets a started one follow changes to memory, features and logging. */
int queue_update(struct queue *queue, struct err *err);
/* Stops fetching. Returns whether it has stopped; if not, the connection is settled when it has. */
bool queue_halt(struct queue *queue);
/* Takes over fd, also when it fails. -1 leaves none. */
int queue_replace_kick(struct queue *queue, int fd, struct err *err);
void queue_finish_request(struct queue *queue, struct request *request);
/* Frees the request and tells the guest nothing. It stays marked as in flight. */
void queue_drop_request(struct queue *queue, struct request *request);
void queues_poll(struct poller *poller);

/* request.c */
/* Fails, with nothing started, for a chain that is no block request. */
int request_check(const struct chain *chain, struct err *err);
/* Uses up the chain. Returns how many bytes the request, or its first piece, moves. */
uint64_t request_start(struct queue *queue, uint16_t head, struct chain *chain);
/* Marks the buffers that request->io has filled. log may be NULL. */
void request_log_data(const struct request *request, struct mapping *log);
/* Writes and logs the status. Returns the length for the used ring. */
uint32_t request_answer(struct request *request, struct mapping *log);
void request_free(struct request *request);
uint64_t disk_features(const struct vhost_server *server);
struct virtio_blk_config disk_config(const struct vhost_server *server);

/* pieces.c */
/* Turns request->io, which describes the whole request and has no buffers yet, into its first piece. */
void pieces_begin(struct request *request, const struct iovec *iov, size_t iov_count);
/* Call it when a piece other than the last has succeeded. */
void pieces_continue(struct request *request);
void pieces_poll(struct poller *poller);
