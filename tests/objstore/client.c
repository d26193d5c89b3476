/* Drives a store from a test's main thread. */
#include "tests/objstore/client.h"

#include <string.h>

#include "tests/objstore/contract.h"
#include "tests/rig/host.h"

struct fiber_call {
	struct client *client;
	int (*body)(struct client *client, void *arg);
	void *arg;
	bool finished;
	int result;
};

void client_set_environment(const char *const *env)
{
	const char *nowhere = rig_format("http://127.0.0.1:%u", port_free());

	environment_scrub();
	setenv("AWS_ENDPOINT_URL", nowhere, 1);
	setenv("AWS_ENDPOINT_URL_STS", nowhere, 1);
	setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", nowhere, 1);
	for (; env && *env; env++) {
		if (strchr(*env, '='))
			putenv(rig_format("%s", *env));
		else
			unsetenv(*env);
	}
}

int client_try_open(struct store_config config, struct client **out, struct err *err)
{
	struct client *client = NEW(struct client);
	int rc = loop_new(&client->loop, err);

	client->timeout_ns = RIG_TIMEOUT_S * NS_PER_S;
	if (rc == 0)
		rc = store_open(client->loop, &config, &client->store, err);
	if (rc < 0) {
		client_close(client);
		return rc;
	}
	client->bucket = bucket_new(client->loop, client->store, 0);
	*out = client;
	return 0;
}

struct client *client_open(const char *url, const char *const *env)
{
	struct client *client = NULL;
	struct err err;

	client_set_environment(env);
	if (client_try_open((struct store_config){ .url = url }, &client, &err) < 0)
		rig_fail("%s", err.text);
	return client;
}

void client_close(struct client *client)
{
	store_reply_free(&client->reply);
	bucket_free(client->bucket);
	store_close(client->store);
	loop_free(client->loop);
	free(client);
}

void client_turn(struct client *client, uint64_t since_ns, const char *waiting_for)
{
	if (rig_now_ns() - since_ns > client->timeout_ns)
		rig_fail("gave up waiting for %s", waiting_for);
	loop_turn(client->loop, 5 * NS_PER_MS);
}

static void fiber_call_main(void *arg)
{
	struct fiber_call *fiber_call = arg;
	struct deadline deadline = { .at_ns = rig_now_ns() + fiber_call->client->timeout_ns - 5 * NS_PER_S };

	fiber_set_deadline(&deadline);
	fiber_call->result = fiber_call->body(fiber_call->client, fiber_call->arg);
	fiber_call->finished = true;
}

int client_run(struct client *client, int (*body)(struct client *client, void *arg), void *arg)
{
	struct fiber_call fiber_call = { .client = client, .body = body, .arg = arg };

	store_reply_free(&client->reply);
	client->err = (struct err){ 0 };
	fiber_start(client->loop, fiber_call_main, &fiber_call);
	CLIENT_WAIT(client, fiber_call.finished);
	return fiber_call.result;
}

static int try_body(struct client *client, void *request)
{
	int rc = store_try(client->store, *(struct store_request *)request, &client->reply);

	client->err = client->reply.err;
	return rc;
}

int client_try(struct client *client, struct store_request request)
{
	return client_run(client, try_body, &request);
}

static int do_body(struct client *client, void *request)
{
	return bucket_call(client->bucket, request, BUCKET_DEMAND, &client->reply, &client->err);
}

int client_do(struct client *client, struct store_request request)
{
	return client_run(client, do_body, &request);
}

static int list_body(struct client *client, void *prefix)
{
	return bucket_list(client->bucket, prefix, &client->reply, &client->err);
}

int client_list(struct client *client, const char *prefix)
{
	return client_run(client, list_body, (void *)prefix);
}

static int probe_body(struct client *client, void *unused)
{
	(void)unused;
	return bucket_probe(client->bucket, &client->err);
}

int client_probe(struct client *client)
{
	return client_run(client, probe_body, NULL);
}

void client_put(struct client *client, const char *key, const char *text)
{
	if (client_do(client, PUT_OF(key, text)) < 0)
		rig_fail("%s", client->err.text);
}

void client_expect(struct client *client, const char *key, const char *text)
{
	if (client_do(client, GET_OF(key)) < 0)
		rig_fail("%s", client->err.text);
	assert_int_equal(client->reply.body.len, strlen(text));
	assert_memory_equal(client->reply.body.data, text, strlen(text));
}

static int contract_body(struct client *client, void *many)
{
	return store_contract_check(client->store, *(size_t *)many, &client->err);
}

void client_check_contract(struct client *client, size_t many)
{
	if (client_run(client, contract_body, &many) < 0)
		rig_fail("%s", client->err.text);
}

static void call_main(void *arg)
{
	struct client_call *call = arg;

	fiber_set_deadline(call->deadline);
	call->result =
		bucket_call(call->client->bucket, &call->request, call->priority, &call->reply, &call->err);
	call->finished = true;
}

void client_start(struct client *client, struct client_call *call)
{
	call->client = client;
	fiber_start(client->loop, call_main, call);
}
