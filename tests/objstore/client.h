/*
 * A store and its bucket on a loop of their own, driven from a test's main thread, since an assertion
 * must not jump out of a fiber. The loop turns only inside these calls.
 */
#pragma once

#include "base/poll.h"
#include "objstore/bucket.h"
#include "tests/rig/rig.h"

struct client {
	struct loop *loop;
	struct store *store;
	struct bucket *bucket;
	struct store_reply reply; /* of the latest call */
	struct err err;
	uint64_t timeout_ns; /* of each wait; a test of a slow server may raise it */
};

/* A bucket_call in the background. */
struct client_call {
	struct store_request request;
	enum bucket_priority priority;
	struct deadline *deadline; /* NULL for none */
	bool finished;
	int result;
	struct store_reply reply;
	struct err err;
	struct client *client;
};

/* Scrubs this process's environment, points every endpoint at loopback, and then applies env. */
void client_set_environment(const char *const *env);
/* Returns store_open's result, with the message in err. */
int client_try_open(struct store_config config, struct client **out, struct err *err);
/* Sets the environment, which may be NULL, and opens the store. A failure fails the test. */
struct client *client_open(const char *url, const char *const *env);
void client_close(struct client *client);

/* Runs body on a fiber with a generous deadline, and returns its result. */
int client_run(struct client *client, int (*body)(struct client *client, void *arg), void *arg);
/* Makes one attempt, without retries. */
int client_try(struct client *client, struct store_request request);
/* These retry. */
int client_do(struct client *client, struct store_request request);
int client_list(struct client *client, const char *prefix);
int client_probe(struct client *client);
/* These must succeed. */
void client_put(struct client *client, const char *key, const char *text);
void client_expect(struct client *client, const char *key, const char *text);
void client_check_contract(struct client *client, size_t many);

void client_start(struct client *client, struct client_call *call);
void client_turn(struct client *client, uint64_t since_ns, const char *waiting_for);

#define CLIENT_WAIT(client, condition)                         \
	for (uint64_t since_ns_ = rig_now_ns(); !(condition);) \
	client_turn(client, since_ns_, #condition)

#define GET_OF(...) ((struct store_request){ .verb = STORE_GET, .key = __VA_ARGS__ })
#define PUT_OF(name, text, ...)  \
	((struct store_request){ \
		.verb = STORE_PUT, .key = (name), .data = (text), .len = strlen(text), __VA_ARGS__ })
