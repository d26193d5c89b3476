/*
 * The front end (the VMM's side) of vhost-user, message by message. Each call blocks for at most timeout_ns,
 * and one thread uses a vhost_front at a time. Calls return 0 or a negative errno: -ECONNRESET when the back
 * end has gone, and -ETIMEDOUT when it does not answer. After a failure, close the front end.
 *
 * To start a disk, call connect, negotiate and get_config. Once the guest is ready, call set_features,
 * set_memory, share_inflight, and start_ring for each queue. To reconnect, close and do the same again with
 * the same struct vhost_inflight and eventfds. POLLRDHUP on fd shows that the back end has gone.
 */
#pragma once

#include "vhost/protocol.h"

struct vhost_front {
	int fd;
	int backend_fd; /* readable when the back end has a notice; -1 without BACKEND_REQ */
	uint64_t timeout_ns;
	uint64_t offered_features;
	uint64_t protocol;	/* the negotiated VHOST_PROTOCOL_ bits */
	uint64_t queues_max;	/* 1 without MQ */
	uint64_t mem_slots_max; /* 0 without MEM_SLOTS */
};

#define VHOST_FRONT_CLOSED ((struct vhost_front){ .fd = -1, .backend_fd = -1 })

/* Every protocol feature that this front end can use. */
#define VHOST_FRONT_PROTOCOL                                                           \
	(VHOST_BIT(VHOST_PROTOCOL_MQ) | VHOST_BIT(VHOST_PROTOCOL_LOG_SHMFD) |          \
	 VHOST_BIT(VHOST_PROTOCOL_REPLY_ACK) | VHOST_BIT(VHOST_PROTOCOL_BACKEND_REQ) | \
	 VHOST_BIT(VHOST_PROTOCOL_CONFIG) | VHOST_BIT(VHOST_PROTOCOL_INFLIGHT) |       \
	 VHOST_BIT(VHOST_PROTOCOL_MEM_SLOTS))

struct vhost_front_region {
	struct vhost_region region;
	int fd; /* stays the caller's, as do all descriptors given to these calls */
};

struct vhost_front_ring {
	struct vhost_ring_addresses addresses; /* has the queue's index */
	uint32_t size;
	uint16_t base; /* 0, or what stop_ring gave, or used.idx after a crash */
	int kick_fd, call_fd;
};

/* The back end's record of unfinished requests. Keep it across reconnects; release it at a device reset. */
struct vhost_inflight {
	struct vhost_inflight_shape shape; /* size_bytes is 0 while there is none */
	int fd;
};

/* Tries once to connect. On failure the front end is left closed. */
int vhost_front_connect(struct vhost_front *front, const char *path, uint64_t timeout_ns, struct err *err);
/* Takes over a socket that is connected already, for a process that may not connect by itself. */
void vhost_front_adopt(struct vhost_front *front, int fd, uint64_t timeout_ns);
/* It is safe to close a front end twice. */
void vhost_front_close(struct vhost_front *front);
/* Agrees on the protocol features that are both wanted and offered, and fills in the struct's fields. */
int vhost_front_negotiate(struct vhost_front *front, uint64_t wanted_protocol, struct err *err);
/*
 * Sends the features that the guest accepted. Add LOG_ALL to turn on the dirty log. VHOST_FEATURE_PROTOCOL is
 * added here if the back end offered it.
 */
int vhost_front_set_features(struct vhost_front *front, uint64_t features, struct err *err);
int vhost_front_get_config(struct vhost_front *front, uint32_t offset, void *out, uint32_t len,
			   struct err *err);

/* Replaces the whole table of guest memory. */
int vhost_front_set_memory(struct vhost_front *front, const struct vhost_front_region *regions, size_t count,
			   struct err *err);
/* These two need MEM_SLOTS. */
int vhost_front_add_region(struct vhost_front *front, const struct vhost_front_region *region,
			   struct err *err);
int vhost_front_remove_region(struct vhost_front *front, const struct vhost_region *region, struct err *err);

/*
 * Gives the back end the in-flight region, after asking it to make one if inflight has none yet. Does nothing
 * unless INFLIGHT was negotiated.
 */
int vhost_front_share_inflight(struct vhost_front *front, struct vhost_inflight *inflight,
			       uint16_t queue_count, uint16_t queue_size, struct err *err);
void vhost_inflight_release(struct vhost_inflight *inflight);

/* Sets the ring up and enables it. */
int vhost_front_start_ring(struct vhost_front *front, const struct vhost_front_ring *ring, struct err *err);
/* This may also be called for a running ring, to change VHOST_RING_FLAG_LOG. */
int vhost_front_set_addresses(struct vhost_front *front, const struct vhost_ring_addresses *addresses,
			      struct err *err);
/* With REPLY_ACK, disabling returns once all fetched requests are finished. */
int vhost_front_enable_ring(struct vhost_front *front, uint32_t index, bool enable, struct err *err);
/* Returns once all fetched requests are finished, with the position at which to start again. */
int vhost_front_stop_ring(struct vhost_front *front, uint32_t index, uint16_t *base, struct err *err);

/*
 * Gives the back end a dirty log, with a bit for each guest page. Once this returns, the back end no longer
 * writes to the previous log.
 */
int vhost_front_set_log(struct vhost_front *front, int fd, uint64_t size_bytes, struct err *err);
/* Reads backend_fd without blocking. Returns 1 if the configuration changed, else 0 or a negative errno. */
int vhost_front_take_notice(struct vhost_front *front, struct err *err);

/*
 * The rest send single messages, for a caller with a sequence of its own. If REPLY_ACK was negotiated, a
 * message that has no reply is acknowledged before the call returns.
 */
int vhost_front_tell(struct vhost_front *front, enum vhost_message_id id, const void *payload, uint32_t len,
		     const int *fds, size_t fd_count, struct err *err);
int vhost_front_set_number(struct vhost_front *front, enum vhost_message_id id, uint64_t number,
			   struct err *err);
int vhost_front_get_number(struct vhost_front *front, enum vhost_message_id id, uint64_t *number,
			   struct err *err);
int vhost_front_set_state(struct vhost_front *front, enum vhost_message_id id, uint32_t index, uint32_t value,
			  struct err *err);
/* Sends SET_VRING_KICK, SET_VRING_CALL or SET_VRING_ERR. fd may be -1. */
int vhost_front_set_ring_fd(struct vhost_front *front, enum vhost_message_id id, uint32_t index, int fd,
			    struct err *err);
/* Blocks for the reply to id, of at least min_bytes. Clear the reply afterwards to close its descriptors. */
int vhost_front_await(struct vhost_front *front, enum vhost_message_id id, uint32_t min_bytes,
		      struct vhost_message *reply, struct err *err);
