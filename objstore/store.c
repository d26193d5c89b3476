/* Picks the kind of store from its URL, and refuses malformed requests. On the loop's thread. */
#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "objstore/backend.h"

/* Reports a malformed request from a task, since op->done must not run inside store_submit. */
struct refusal {
	struct task task;
	struct store_op *op;
};

static bool prefix_is_valid(const char *prefix)
{
	for (size_t i = 0; prefix[i]; i++) {
		bool starts_part = i == 0 || prefix[i - 1] == '/';
		bool is_plain = (isascii(prefix[i]) && isalnum(prefix[i])) || strchr("_-", prefix[i]);

		if (i + 1 >= STORE_KEY_MAX || !(is_plain || (!starts_part && strchr("/.", prefix[i]))))
			return false;
	}
	return true;
}

bool store_key_is_valid(const char *key)
{
	return *key && prefix_is_valid(key) && key[strlen(key) - 1] != '/';
}

static int check_request(const struct store_request *request, struct err *err)
{
	if (!(request->verb == STORE_LIST ? prefix_is_valid : store_key_is_valid)(request->key))
		return err_set(err, -EINVAL, "\"%.300s\" is not a valid key in the store", request->key);
	if (request->verb == STORE_PUT && request->len > STORE_OBJECT_MAX)
		return err_set(err, -EFBIG, "%s is larger than an object may be", request->key);
	if (request->verb == STORE_GET && request->len &&
	    !range_fits(request->offset, request->len, STORE_OBJECT_MAX))
		return err_set(err, -ERANGE, "the range lies beyond the end of %s", request->key);
	return 0;
}

static void refusal_report(struct task *task)
{
	struct refusal *refusal = container_of(task, struct refusal, task);
	struct store_op *op = refusal->op;

	free(refusal);
	op->done(op, op->reply.err.code);
}

void store_submit(struct store *store, struct store_op *op)
{
	struct refusal *refusal;

	op->reply = (struct store_reply){ 0 };
	op->attempt = NULL;
	if (check_request(&op->request, &op->reply.err) == 0) {
		store->submit(store, op);
		return;
	}
	refusal = NEW(struct refusal);
	*refusal = (struct refusal){ .task.run = refusal_report, .op = op };
	loop_defer(store->loop, &refusal->task);
}

void store_abort(struct store *store, struct store_op *op)
{
	if (op->attempt)
		store->abort(store, op);
}

int store_open(struct loop *loop, const struct store_config *config, struct store **out, struct err *err)
{
	const char *url = config->url;

	if (strncasecmp(url, "file:///", strlen("file:///")) == 0)
		return dir_store_open(loop, url + strlen("file://"), config, out, err);
	if (strncasecmp(url, "s3://", strlen("s3://")) == 0)
		return s3_store_open(loop, config, out, err);
	/* What comes before an @ may be a password. */
	return err_set(err, -EINVAL,
		       "\"%.200s\" is not a store URL; use file:///DIR with an absolute path, or "
		       "s3://BUCKET/PREFIX with the server's address in AWS_ENDPOINT_URL",
		       strchr(url, '@') ? strrchr(url, '@') : url);
}

void store_close(struct store *store)
{
	if (store)
		store->close(store);
}
