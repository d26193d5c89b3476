/*
 * The protocol between blkvm and the guest's agent. Each request has a vsock connection of its own, which
 * carries frames of a u8 type, a u32 length and a payload. Calls block. Neither end trusts the other.
 *
 * The host's first frame names the request. Some requests go on with more frames:
 *
 *   EXEC   STDIN, RESIZE and SIGNAL from the host, STDOUT and STDERR from the guest; an empty STDIN ends
 *          the input
 *   PUT    a tree (tree.h) from the host
 *   GET    a tree from the guest
 *   WAKE   an empty TIME from the guest, which the host answers with a TIME
 *
 * The agent ends every request with DONE or FAILED. The snapshot service uses the same framing.
 */
#pragma once

#include "base/err.h"
#include "base/wire.h"

/* How long a busy guest may take to accept or refuse a connection. */
#define FRAME_CONNECT_TIMEOUT_NS (10 * NS_PER_S)

enum {
	AGENT_PORT = 1023, /* below 1024, so that only the guest's root can listen on it */
	/*
	 * A snapshot keeps the agent that it was booted with. Version 1 added terminals, signals, and the
	 * sizes and order of a tree's entries. Version 0 sends no number.
	 */
	AGENT_VERSION = 1,
	/* Bounds the memory that the other end can make us allocate, and so the size of an EXEC's command. */
	FRAME_BYTES_MAX = 256 * 1024,
	/* Streams and files go in frames of this size: few system calls, yet small enough for the stack. */
	FRAME_CHUNK_BYTES = 32 * 1024,
	WAKE_SEED_BYTES = 64,
	WAKE_IP_BYTES = 128,

	/* The exit statuses of `blkvm exec`, which are those of timeout(1). */
	EXIT_TIMED_OUT = 124,
	EXIT_BLKVM_FAILED = 125,
	EXIT_CANNOT_RUN = 126,
	EXIT_NOT_FOUND = 127,
};

/* The numbers are fixed, since a guest's agent may be older than the host's blkvm. */
enum frame_type {
	FRAME_DONE = 1,	  /* u8 exit status, u8 AGENT_VERSION */
	FRAME_FAILED = 2, /* an error message */
	FRAME_EXEC = 3,	  /* u64 timeout in ns, then NUL-terminated strings, each after its exec_word */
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
	FRAME_WAKE = 15,   /* a seed; then for each interface a u8 slot, its MAC, and an ip= string or "" */
	FRAME_TIME = 16,   /* u64 ns since 1970 */
	FRAME_RESIZE = 17, /* u16 rows, u16 columns */
	FRAME_SIGNAL =
		18, /* u8 signal; u8 whether to kill what is left of the group when the command exits */
};

enum exec_word {
	EXEC_ARGUMENT = 'a',
	EXEC_VARIABLE = 'e',
	EXEC_FOLDER = 'd',
	EXEC_USER = 'u',
	EXEC_TERMINAL = 't', /* ROWS COLUMNS */
};

struct frame {
	uint8_t type;
	struct buf payload; /* followed by a NUL, which its length leaves out */
};

void frame_free(struct frame *frame);

#define AUTO_FRAME __attribute__((cleanup(frame_free)))

/*
 * Sends the line that asks the vsock device for the agent's port. These three return 0 or a negative errno.
 */
int frame_send_connect(int fd);
int frame_send(int fd, enum frame_type type, const void *payload, size_t len);
int frame_send_text(int fd, enum frame_type type, const char *text);
/* Sends that line and reads the answer. Returns whether the agent accepted the connection. */
bool frame_connect(int fd);
/* Sets a timeout for each read from the socket; 0 means none. */
void frame_set_timeout(int fd, uint64_t timeout_ns);
/* Reads the DONE or FAILED that ends a request. */
int frame_await_done(int fd, struct err *err);
/* Reuses the frame's buffer. A FAILED frame yields -EREMOTEIO, with its message made printable in err. */
int frame_receive(int fd, struct frame *frame, struct err *err);
/* Returns the error for a frame of an unexpected type. */
int frame_refuse(const struct frame *frame, struct err *err);

static inline const char *frame_text(const struct frame *frame)
{
	return (const char *)frame->payload.data;
}
