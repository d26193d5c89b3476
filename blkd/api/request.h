/*
 * One API request, independent of the transport that brought it.
 *
 * A handler reads the request's fields, runs a command with api_run, and sets the reply with api_reply. If it
 * fails, it returns a negative errno and leaves the message in request->err. A request belongs to its
 * connection's thread, or to its job's. Other threads may use only the members under `lock`.
 */
#pragma once

#include <pthread.h>

#include "base/units.h"
#include "blkd/api/api.h"
#include "blkd/api/budget.h"
#include "blkd/api/fields.h"
#include "client/client.h"

struct api_request;

/* The HTTP library's buffer for a download. A larger one takes fewer writes, and more of the budget. */
#define API_DOWNLOAD_BLOCK_BYTES (256 * KIB)

/* A body that is too large to hold in memory. A function that fails sets request->err. */
struct api_stream {
	/* For an upload: consume takes the next bytes. finish follows the last, and sets the reply. */
	int (*consume)(struct api_request *request, const void *data, size_t len);
	int (*finish)(struct api_request *request);
	/* For a download: writes the next bytes to out and returns their number, or 0 at the end. */
	ssize_t (*produce)(struct api_request *request, void *out, size_t room);
	uint64_t len_bytes; /* the length of a download; 0 if unknown */
	bool is_lines;	    /* the download is not an image, but JSON objects, one to a line */
	/* Frees the stream, finished or not, and clears request->stream. */
	void (*close)(struct api_request *request);
};

static inline size_t api_stream_block_bytes(const struct api_stream *stream)
{
	if (stream->is_lines)
		return 4 * KIB;
	return stream->len_bytes ? MIN(stream->len_bytes, API_DOWNLOAD_BLOCK_BYTES)
				 : API_DOWNLOAD_BLOCK_BYTES;
}

/* The request's headers that a handler may look at. Each is NULL if it is absent. */
struct request_headers {
	const char *range, *if_range, *if_match, *if_none_match;
};

/* The headers of a reply that describe an image. */
struct image_headers {
	struct short_text etag;
	uint64_t disk_bytes;
	bool accepts_ranges;
	char content_range[72]; /* or empty */
};

struct api_request {
	struct api *api;
	const struct api_route *route;
	const struct tenant *tenant; /* who sent it, or NULL for the operator's socket and tokens */
	struct api_load *load; /* whose share of the API it uses; NULL for the operator, who has no bound */
	char *command;	       /* the method and the path, for messages */
	struct ref_name ref;   /* from the path */
	char id[NAME_SIZE];    /* the job, node or instant that the path names */
	struct fields query, body;
	struct request_headers headers; /* not for a job, which outlives them */
	uint64_t deadline_ns;
	struct api_account account;
	uint64_t working_bytes; /* memory that the command will need; api_run claims it first */
	bool validate_only;	/* api_run only checks the fields, and returns -EINPROGRESS if all is well */
	bool is_remote;		/* it came over TCP */
	int client_fd;		/* a hang-up on this socket cancels the command; -1 for none */
	short hangup_events;	/* poll events that count as a hang-up, besides POLLHUP */

	unsigned status;
	json_t *reply;
	struct buf text; /* a reply that is not JSON */
	bool text_is_binary;
	struct api_stream *stream;
	struct image_headers image;
	struct err err;

	/* The lock guards the members below it. */
	pthread_mutex_t lock;
	pthread_cond_t changed;
	bool cancelled;
	struct progress progress;
};

/* Also makes the calling thread enter the request's account. */
struct api_request *api_request_new(struct api *api);
/* Makes it a request of this tenant, which may be NULL, with this share. Call it before api_route. */
void api_request_set_sender(struct api_request *request, const struct tenant *tenant, struct api_load *load);
/* Fails with -EKEYREJECTED if the token or the socket that let the request's tenant in does so no longer. */
int api_check_sender(const struct api_request *request, struct err *err);
/* The key that seals the sender's new volumes, or 0. */
uint64_t api_key_id(const struct api_request *request);
/* Frees the query and the body, once the handler has ended. */
void api_request_drop_fields(struct api_request *request);
void api_request_free(struct api_request *request);

/* Fails if a field is unknown or has a wrong value. Only a handler that never calls api_run needs it. */
int api_check(struct api_request *request);

/* What a command is given. Handlers name their commands run_*. */
struct api_call {
	struct api *api;
	struct node *node;
	const struct tenant *tenant; /* the request's */
	const struct ref_name *ref;  /* the REF in the request's path */
	struct progress progress;
	struct err *err;
};

/*
 * Checks the fields, claims working_bytes, and then runs the command on a fiber of the owner thread. The
 * calling thread blocks until the command ends. The request's timeout, a hang-up of the client or the
 * cancelling of the job ends the command's waits.
 */
int api_run(struct api_request *request, int (*command)(struct api_call *call, void *arg), void *arg);
/* Like api_run, for cleaning up: it checks nothing, cannot be cancelled, and leaves request->err alone. */
void api_run_always(struct api_request *request, int (*command)(struct api_call *call, void *arg), void *arg);

/* Sets the reply, and takes over the reference to it. Returns 0. */
int api_reply(struct api_request *request, unsigned status, json_t *reply);
/* Replies with 200 and the request's REF, for a command that has no other result. Returns 0. */
int api_reply_done(struct api_request *request);

/* Blocks until the condition is signalled, or for 50 ms, so that the caller can look for a hang-up. */
void api_wait_briefly(pthread_cond_t *condition, pthread_mutex_t *lock);
/* Whether the client has hung up, or is a tenant that has lost its access. */
bool api_client_is_gone(const struct api_request *request);
