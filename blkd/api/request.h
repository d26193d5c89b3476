/*
 * One request, apart from how it arrived. A handler reads its fields, calls api_run, and leaves a reply;
 * or it returns a negative errno with the sentence in err. The request belongs to one thread at a time,
 * but for the members under its lock.
 */
#pragma once

#include <pthread.h>

#include "blkd/api/api.h"
#include "blkd/api/budget.h"
#include "blkd/api/fields.h"
#include "client/client.h"

struct api_request;

/* The transport's own buffer for a download. */
#define API_DOWNLOAD_BLOCK_BYTES (256 * KIB)

/* A body that is too large to hold. A failure leaves its sentence in the request. */
struct api_stream {
	/* Of an upload: takes its next bytes, then its end, which leaves the reply. */
	int (*consume)(struct api_request *request, const void *data, size_t len);
	int (*finish)(struct api_request *request);
	/* Of a download: yields its next bytes, and 0 at the end. */
	ssize_t (*produce)(struct api_request *request, void *out, size_t room);
	uint64_t len_bytes; /* of a download; 0 if unknown */
	uint64_t disk_bytes;
	/* Ends it at any stage. */
	void (*close)(struct api_request *request);
};

struct api_request {
	struct api *api;
	const struct api_route *route;
	char *command;	     /* its method and path, for the log */
	struct ref_name ref; /* from the path */
	char id[NAME_SIZE];  /* of a job or a node, from the path */
	struct fields query, body;
	uint64_t deadline_ns;
	struct api_account account;
	uint64_t working_bytes; /* what the command may gather, if that is much; api_run claims it first */
	bool validate_only;  /* api_run only checks the fields, and yields -EINPROGRESS if they are right */
	int client_fd;	     /* whose hang-up cancels the command; or -1 */
	short hangup_events; /* what poll calls that, besides POLLHUP */

	unsigned status;
	json_t *reply;
	struct buf text; /* a reply that is not JSON */
	bool text_is_binary;
	struct api_stream *stream;
	struct err err;

	pthread_mutex_t lock;
	pthread_cond_t changed;
	bool cancelled;
	struct progress progress;
};

/* The thread enters its account. */
struct api_request *api_request_new(struct api *api);
/* Frees the query and the body, once the handler has ended. */
void api_request_drop_fields(struct api_request *request);
void api_request_free(struct api_request *request);

/* Refuses unknown and mistaken fields. api_run does it too. */
int api_check(struct api_request *request);

/* It runs on a fiber of the node's loop, while the request's thread waits. */
struct api_call {
	struct node *node;
	const struct ref_name *ref; /* the request's */
	struct progress progress;
	struct err *err;
};

int api_run(struct api_request *request, int (*command)(struct api_call *call, void *arg), void *arg);
/* For cleaning up: nothing cancels it, and it leaves the request's error alone. */
void api_run_always(struct api_request *request, int (*command)(struct api_call *call, void *arg), void *arg);

/* Takes over the reply, and returns 0. */
int api_reply(struct api_request *request, unsigned status, json_t *reply);
/* The reply of a command that has nothing to tell but the REF it worked on. */
int api_reply_done(struct api_request *request);

/* Waits on the condition until it is signalled or a short while has passed. */
void api_wait_briefly(pthread_cond_t *condition, pthread_mutex_t *lock);
bool api_client_is_gone(const struct api_request *request);
