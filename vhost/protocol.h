/* The vhost-user wire format, as both ends use it: native byte order, descriptors by SCM_RIGHTS. */
#pragma once

#include <linux/virtio_blk.h>
#include <linux/virtio_ring.h>
#include <sys/types.h>
#include <sys/un.h>

#include "base/err.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "virtio structures are used without swapping");

#define VHOST_BIT(number) (UINT64_C(1) << (number))

enum vhost_message_id {
	VHOST_USER_GET_FEATURES = 1,
	VHOST_USER_SET_FEATURES = 2,
	VHOST_USER_SET_OWNER = 3,
	VHOST_USER_RESET_OWNER = 4,
	VHOST_USER_SET_MEM_TABLE = 5,
	VHOST_USER_SET_LOG_BASE = 6,
	VHOST_USER_SET_LOG_FD = 7,
	VHOST_USER_SET_VRING_NUM = 8,
	VHOST_USER_SET_VRING_ADDR = 9,
	VHOST_USER_SET_VRING_BASE = 10,
	VHOST_USER_GET_VRING_BASE = 11,
	VHOST_USER_SET_VRING_KICK = 12,
	VHOST_USER_SET_VRING_CALL = 13,
	VHOST_USER_SET_VRING_ERR = 14,
	VHOST_USER_GET_PROTOCOL_FEATURES = 15,
	VHOST_USER_SET_PROTOCOL_FEATURES = 16,
	VHOST_USER_GET_QUEUE_NUM = 17,
	VHOST_USER_SET_VRING_ENABLE = 18,
	VHOST_USER_SET_BACKEND_REQ_FD = 21,
	VHOST_USER_GET_CONFIG = 24,
	VHOST_USER_SET_CONFIG = 25,
	VHOST_USER_GET_INFLIGHT_FD = 31,
	VHOST_USER_SET_INFLIGHT_FD = 32,
	VHOST_USER_GET_MAX_MEM_SLOTS = 36,
	VHOST_USER_ADD_MEM_REG = 37,
	VHOST_USER_REM_MEM_REG = 38,
	VHOST_USER_SET_DEVICE_STATE_FD = 42,
	VHOST_USER_CHECK_DEVICE_STATE = 43,
};

enum {
	VHOST_BACKEND_CONFIG_CHANGE = 2, /* the only message that we send on the backend channel */

	/* Device feature numbers that vhost adds to virtio's. */
	VHOST_FEATURE_LOG_ALL = 26,
	VHOST_FEATURE_PROTOCOL = 30,

	/* Protocol feature numbers. */
	VHOST_PROTOCOL_MQ = 0,
	VHOST_PROTOCOL_LOG_SHMFD = 1,
	VHOST_PROTOCOL_REPLY_ACK = 3,
	VHOST_PROTOCOL_BACKEND_REQ = 5,
	VHOST_PROTOCOL_CONFIG = 9,
	VHOST_PROTOCOL_INFLIGHT = 12,
	VHOST_PROTOCOL_MEM_SLOTS = 15,
	VHOST_PROTOCOL_DEVICE_STATE = 19,

	VHOST_FLAG_VERSION = 0x1,
	VHOST_FLAG_VERSION_MASK = 0x3,
	VHOST_FLAG_REPLY = 0x4,
	VHOST_FLAG_NEED_REPLY = 0x8,

	VHOST_RING_INDEX_MASK = 0xff, /* in the payload of KICK, CALL and ERR */
	VHOST_RING_NO_FD = 0x100,
	VHOST_RING_FLAG_LOG = 0x1,

	VHOST_STATE_SAVE = 0, /* the directions of SET_DEVICE_STATE_FD, and its only phase */
	VHOST_STATE_LOAD = 1,
	VHOST_STATE_PHASE_STOPPED = 0,
	VHOST_STATE_FAILED = 0x1,  /* in its reply */
	VHOST_STATE_NO_FD = 0x100, /* the front end's own channel is used */

	/* This also bounds the regions of one SET_MEM_TABLE. Further regions need ADD_MEM_REG. */
	VHOST_FDS_MAX = 32,
	VHOST_CONFIG_BYTES_MAX = 256,
	VHOST_QUEUES_MAX = 256,	     /* all that VHOST_RING_INDEX_MASK can name */
	VHOST_RING_SIZE_MAX = 32768, /* virtio's limit for a split ring */
	VHOST_LOG_PAGE_BYTES = 4096,
	VHOST_SECTOR_BYTES = 512,
};

struct vhost_header {
	uint32_t id;
	uint32_t flags;
	uint32_t payload_bytes;
};

struct vhost_region {
	uint64_t guest_address; /* the kind of address that descriptors use */
	uint64_t size_bytes;
	uint64_t front_address; /* in the front end's process; the kind that locates a ring */
	uint64_t file_offset;
};

struct vhost_ring_state {
	uint32_t index;
	uint32_t value;
};

struct vhost_ring_addresses {
	uint32_t index;
	uint32_t flags;
	uint64_t desc, used, avail;
	uint64_t used_guest_address; /* for the dirty log */
};

struct vhost_inflight_shape {
	uint64_t size_bytes;
	uint64_t file_offset;
	uint16_t queue_count;
	uint16_t queue_size;
	uint32_t padding;
};

union vhost_payload {
	uint64_t number;
	struct vhost_ring_state state;
	struct vhost_ring_addresses addresses;
	struct vhost_inflight_shape inflight;
	struct {
		uint32_t count, padding;
		struct vhost_region regions[VHOST_FDS_MAX];
	} table;
	struct {
		uint64_t padding;
		struct vhost_region region;
	} slot;
	struct {
		uint64_t size_bytes, file_offset;
	} log;
	struct {
		uint32_t direction, phase;
	} transfer;
	struct {
		uint32_t offset, size, flags;
		uint8_t bytes[VHOST_CONFIG_BYTES_MAX];
	} config;
};

#define VHOST_CONFIG_HEADER_BYTES ((uint32_t)offsetof(union vhost_payload, config.bytes))
#define VHOST_TABLE_HEADER_BYTES ((uint32_t)offsetof(union vhost_payload, table.regions))

/* A message that is being received. A zeroed struct is empty. */
struct vhost_message {
	struct vhost_header header;
	union vhost_payload payload;
	int fds[VHOST_FDS_MAX]; /* a handler that takes a descriptor sets its entry to -1 */
	size_t fd_count;
	size_t received_bytes;
};

/*
 * Reads more of the message without blocking. Returns 0 once the message is complete, -EAGAIN until then,
 * -ECONNRESET if the other end has gone, and -EPROTO if the message is malformed.
 */
int vhost_message_receive(int socket_fd, struct vhost_message *message, struct err *err);
/* Closes the descriptors that nobody took, and empties the message. */
void vhost_message_clear(struct vhost_message *message);
/* Sends the whole message or fails. It blocks only if the socket is a blocking one. */
int vhost_message_send(int socket_fd, struct vhost_header header, const void *payload, const int *fds,
		       size_t fd_count, struct err *err);
/* Sends a message without blocking, even if the other end has cleared O_NONBLOCK. fd may be -1. */
int vhost_message_send_now(int socket_fd, struct vhost_header header, const void *payload, int fd,
			   struct err *err);
int vhost_socket_address(const char *path, struct sockaddr_un *out, struct err *err);
