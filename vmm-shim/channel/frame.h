/*
 * What blkvm and the guest's agent say to each other: frames of a type, a length and a payload, on a
 * vsock connection for each request. Calls block. Neither end trusts the other.
 *
 *   EXEC      then STDIN... one way and STDOUT and STDERR... the other; an empty STDIN is its end
 *   PUT       then a tree (tree.h) from the host
 *   GET       then a tree from the guest
 *   WAKE      then an empty TIME from the guest, which the host answers with a TIME
 *
 * The agent ends every request with DONE or FAILED.
 */
#pragma once

#include "base/err.h"
#include "base/wire.h"

/* A guest that is busy may take this long to accept or refuse a call. */
#define FRAME_CONNECT_TIMEOUT_NS (10 * NS_PER_S)

enum {
	AGENT_PORT = 1023, /* only root may listen on it */
	FRAME_BYTES_MAX = 256 * 1024,
	FRAME_CHUNK_BYTES = 32 * 1024,
	WAKE_SEED_BYTES = 64,
	WAKE_IP_BYTES = 128,

	EXIT_TIMED_OUT = 124,
	EXIT_BLKVM_FAILED = 125,
	EXIT_CANNOT_RUN = 126,
	EXIT_NOT_FOUND = 127,
};

/* The numbers are fixed, since a guest's agent may be older than the host's blkvm. */
enum frame_type {
	FRAME_DONE = 1,	  /* u8 exit status */
	FRAME_FAILED = 2, /* a sentence */
	FRAME_EXEC = 3,	  /* u64 timeout in ns, then strings that each start with an exec_word */
	FRAME_PUT = 4,	  /* the path and name of a tree_target */
	FRAME_GET = 5,	  /* a path */
	FRAME_FREEZE = 6,
	FRAME_THAW = 7,
	FRAME_SHUT_DOWN = 8,
	FRAME_STDIN = 9,
	FRAME_STDOUT = 10,
	FRAME_STDERR = 11,
	FRAME_ENTRY = 12,
	FRAME_DATA = 13,
	FRAME_END = 14,
	FRAME_WAKE = 15, /* a seed; then for each interface a u8 slot, its MAC, and a str for ip= or none */
	FRAME_TIME = 16, /* u64 ns since 1970 */
};

enum exec_word {
	EXEC_ARGUMENT = 'a',
	EXEC_VARIABLE = 'e',
	EXEC_FOLDER = 'd',
	EXEC_USER = 'u',
};

struct frame {
	uint8_t type;
	struct buf payload; /* with a NUL after it */
};

void frame_free(struct frame *frame);

#define AUTO_FRAME __attribute__((cleanup(frame_free)))

/* Asks the vsock device for the agent's port. These three return 0 or a negative errno. */
int frame_send_connect(int fd);
int frame_send(int fd, enum frame_type type, const void *payload, size_t len);
int frame_send_text(int fd, enum frame_type type, const char *text);
/* Greets, and returns whether the agent has taken the call. */
bool frame_connect(int fd);
/* Bounds each read from the socket; 0 for no limit. */
void frame_set_timeout(int fd, uint64_t timeout_ns);
/* Reads the DONE or FAILED that ends a request. */
int frame_await_done(int fd, struct err *err);
/* Reuses the frame's buffer. FAILED yields -EREMOTEIO and the other end's sentence, made printable. */
int frame_receive(int fd, struct frame *frame, struct err *err);
/* For a frame that does not belong where it came. */
int frame_refuse(const struct frame *frame, struct err *err);

static inline const char *frame_text(const struct frame *frame)
{
	return (const char *)frame->payload.data;
}
