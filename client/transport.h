/*
 * Blocking HTTP/1.1 over a unix socket. It carries the calls of client/client.h, and blkvm's calls to the
 * API of another blkvm. One thread uses a transport at a time.
 *
 * It does without libcurl because each machine has its own blkvm, and loading curl's libraries would take
 * several times the memory of all the rest of that process.
 */
#pragma once

#include <sys/types.h>

#include "base/err.h"
#include "base/wire.h"

/* A body of any length, in one direction. A callback that fails fills in err, and so ends the exchange. */
struct body_stream {
	/* Returns the number of request bytes that it has put in out, or 0 at the end of the body. */
	ssize_t (*produce)(void *arg, void *out, size_t room, struct err *err);
	/* Is given the body of a reply with status 200, a piece at a time. Returns 0 to go on. */
	int (*consume)(void *arg, const void *data, size_t len, struct err *err);
	void *arg;
};

/* Set the first members, and zero the rest. The connection is made when needed, and kept for reuse. */
struct transport {
	const char *socket_path;
	const char *server_name; /* for messages, such as "the daemon" */
	size_t reply_bytes_max;	 /* does not apply to a body that a stream consumes */
	uint64_t deadline_ns;	 /* on clock_now_ns; 0 for none */

	int fd;
	char *buffer;	   /* NULL while there is no connection */
	size_t start, end; /* the part of the buffer that is received but unread */
};

struct transport_call {
	const char *method, *path;
	const char *json;		  /* the request's body, or NULL */
	const struct body_stream *stream; /* may be NULL */

	int connect_errno; /* nonzero if the server could not be reached */
	unsigned status;   /* 0 if no reply came */
	struct buf reply;  /* the caller frees it, even after a failure */
};

/*
 * Returns 0 once a whole reply has come, whatever its status. Fails with -ECONNREFUSED if nothing listens on
 * the socket, -ECONNRESET if the connection breaks, and -ETIMEDOUT at the deadline.
 */
int transport_exchange(struct transport *transport, struct transport_call *call, struct err *err);
void transport_close(struct transport *transport);
