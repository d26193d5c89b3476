/*
 * What carries a call of client/client.h to the daemon and back. The tools use libcurl, in client/curl.c.
 * blkvm brings a transport of its own, because each machine has its own blkvm, and loading curl's libraries
 * would take several times the memory of all the rest of that process.
 */
#pragma once

#include <sys/types.h>

#include "base/err.h"
#include "base/wire.h"

/* A body of any length, in one direction. A callback that fails fills in err, and so ends the call. */
struct body_stream {
	/* Returns the number of request bytes that it has put in out, or 0 at the end of the body. */
	ssize_t (*produce)(void *arg, void *out, size_t room, struct err *err);
	/* Is given the body of a successful reply, a piece at a time. Returns 0 to go on. */
	int (*consume)(void *arg, const void *data, size_t len, struct err *err);
	void *arg;
	const char *range; /* FIRST-LAST, to get only those bytes; or NULL */
};

struct node_target;

struct transport_call {
	const char *method, *path;
	const char *json;		  /* the request's body, or NULL */
	const struct body_stream *stream; /* or NULL */
	const char *socket_path;	  /* or the URL, if there is a target */
	const struct node_target *target; /* a node that is reached over TCP; or NULL */
	uint64_t timeout_ns;		  /* 0 for none */

	/* The transport fills these in. */
	int connect_errno; /* why the server could not be reached, if that is known */
	unsigned status;
	struct buf reply; /* the caller frees it, even after a failure */
};

struct transport {
	/*
	 * Blocks, and returns 0 once a reply has come, whatever its status. It fails with -ECONNREFUSED if
	 * the server cannot be reached, -ECONNRESET if the connection breaks, and -ETIMEDOUT. *connection
	 * starts as NULL, and is the transport's to keep between calls.
	 */
	int (*exchange)(void **connection, struct transport_call *call, struct err *err);
	void (*close)(void *connection); /* NULL if it keeps none */
	uint64_t grace_ns; /* how long past a call's timeout the daemon has to say what it was waiting for */
};
