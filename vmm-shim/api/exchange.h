/*
 * An exchange is a request that may take any time, such as an exec. It has a thread of its own, whose calls
 * block, and is the last on its connection. The server's thread (server.h) watches over it: if the client
 * hangs up or the exchange's deadline passes, it shuts down the connection to the agent, which ends whatever
 * call is waiting.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "vmm-shim/api/fields.h"
#include "vmm-shim/api/reply.h"

struct exchange;

/* The result becomes the reply's status. A reply's body goes to exchange->reply. */
typedef int exchange_fn(struct exchange *exchange, struct err *err);

/* How an exchange reaches the guest. */
struct exchange_host {
	void *owner;
	/* Returns a blocking connection to the vsock's socket, -EAGAIN if that is busy, or another failure.
	 */
	int (*dial_vsock)(void *owner, struct err *err);
};

struct exchange {
	struct exchange_host host;
	struct http_request request; /* an exchange_fn begins with exchange_read_head */
	struct http_stream reply;
	uint64_t wait_ns;	     /* for the agent to start */
	atomic_bool outlives_client; /* the exchange may set it, to go on after a hang-up */
	atomic_bool is_overdue;

	exchange_fn *run;
	pthread_t thread;
	int wake_fd; /* an eventfd that tells the server of a new deadline, and of the end */
	atomic_bool has_replied, is_done;
	pthread_mutex_t lock; /* guards the rest */
	int agent_fd;
	bool has_hung_up;
	uint64_t deadline_ns; /* 0 for none */
};

/* For the exchange's thread. */

/* Reads the request's head, and its query by `fields`, which may be NULL. All take wait_seconds. */
int exchange_read_head(struct exchange *exchange, const struct field *fields, struct err *err);
/* Returns a connection that the agent has accepted. The exchange closes it. */
int exchange_dial_agent(struct exchange *exchange, struct err *err);
/* Sets the deadline this far from now, or to none if that is 0. */
void exchange_set_timeout(struct exchange *exchange, uint64_t timeout_ns);
/* Hangs up on the agent, and finishes the reply. It is for an exchange_fn that has more to do afterwards. */
void exchange_reply(struct exchange *exchange, int rc, const struct err *err);
/* Leaves the connection to another process, which has a copy of it. */
void exchange_give_away(struct exchange *exchange);

/* For the server's thread. */

/* Returns NULL if there can be no more threads. The caller still owns the socket. */
struct exchange *exchange_start(exchange_fn *run, const struct exchange_host *host, int fd, int wake_fd);
void exchange_note_hang_up(struct exchange *exchange);
/* Enforces the deadline. Returns when to call it again, or UINT64_MAX. */
uint64_t exchange_check_deadline(struct exchange *exchange, uint64_t now_ns);
/* Waits for the thread, so the server calls it only once is_done is set. */
void exchange_free(struct exchange *exchange);
