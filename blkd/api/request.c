/*
 * Offloads a command to the owner thread. While it runs, a timer there copies its progress to the request and
 * the request's cancellation to its deadline, so that the command itself takes no lock.
 */
#include "blkd/api/request.h"

#include <poll.h>
#include <time.h>

#include "blkd/api/render.h"

/*
 * How often the threads exchange progress and cancellation: too short for a person to notice, and long enough
 * that hundreds of waiting commands cost the owner thread little.
 */
#define EXCHANGE_NS (50 * NS_PER_MS)

/* Lies on the stack of the request's thread, which stays in offload_and_wait until `done` is set. */
struct offloaded_call {
	struct api_request *request;
	int (*command)(struct api_call *call, void *arg);
	void *arg;
	bool cancellable;
	struct api_call call;
	struct task start;
	struct timer exchange;
	struct deadline deadline;
	int result;
	bool done;
};

struct api_request *api_request_new(struct api *api)
{
	struct api_request *request = NEW(struct api_request);

	api_account_enter(&request->account);
	request->api = api;
	request->client_fd = -1;
	request->query = (struct fields){ .object = json_object(), .is_query = true };
	pthread_mutex_init(&request->lock, NULL);
	pthread_cond_init(&request->changed, NULL);
	return request;
}

void api_request_set_sender(struct api_request *request, const struct tenant *tenant, struct api_load *load)
{
	request->tenant = request->query.tenant = request->body.tenant = tenant;
	request->load = load;
	api_account_join(&request->account, load ? &load->drawn_bytes : NULL);
}

int api_check_sender(const struct api_request *request, struct err *err)
{
	if (!request->tenant || tenant_renew(request->tenant, request->is_remote))
		return 0;
	return err_set(err, -EKEYREJECTED, "this %s no longer belongs to a tenant",
		       request->is_remote ? "token" : "socket");
}

uint64_t api_key_id(const struct api_request *request)
{
	return request->tenant && request->tenant->key_id ? request->tenant->key_id
							  : keyring_default_id(request->api->keyring);
}

void api_request_drop_fields(struct api_request *request)
{
	json_decref(request->query.object);
	json_decref(request->body.object);
	request->query.object = request->body.object = NULL;
}

void api_request_free(struct api_request *request)
{
	struct api_account *before = api_account_enter(NULL);

	if (request->stream)
		request->stream->close(request);
	api_request_drop_fields(request);
	json_decref(request->reply);
	buf_free(&request->text);
	api_account_close(&request->account);
	api_account_enter(before == &request->account ? NULL : before);
	free(request->command);
	pthread_cond_destroy(&request->changed);
	pthread_mutex_destroy(&request->lock);
	free(request);
}

static void offload_exchange(struct timer *timer)
{
	struct offloaded_call *offload = container_of(timer, struct offloaded_call, exchange);
	struct api_request *request = offload->request;

	pthread_mutex_lock(&request->lock);
	request->progress = offload->call.progress;
	offload->deadline.cancelled = offload->cancellable && request->cancelled;
	pthread_mutex_unlock(&request->lock);
	timer_start(request->api->loop, timer, EXCHANGE_NS);
}

static void offload_body(void *arg)
{
	struct offloaded_call *offload = arg;
	struct api_request *request = offload->request;

	offload_exchange(&offload->exchange);
	fiber_set_deadline(&offload->deadline);
	if (request->api->stopping)
		offload->result = err_set(offload->call.err, -ESHUTDOWN, "the daemon is stopping");
	else
		offload->result = offload->command(&offload->call, offload->arg);
	fiber_set_deadline(NULL);
	timer_stop(request->api->loop, &offload->exchange);

	pthread_mutex_lock(&request->lock);
	request->progress = offload->call.progress;
	offload->done = true;
	pthread_cond_broadcast(&request->changed);
	pthread_mutex_unlock(&request->lock);
}

static void offload_start(struct task *task)
{
	struct offloaded_call *offload = container_of(task, struct offloaded_call, start);

	fiber_start(offload->request->api->loop, offload_body, offload);
}

void api_wait_briefly(pthread_cond_t *condition, pthread_mutex_t *lock)
{
	struct timespec until;
	uint64_t ns;

	clock_gettime(CLOCK_REALTIME, &until);
	ns = (uint64_t)until.tv_nsec + EXCHANGE_NS;
	until.tv_sec += (time_t)(ns / NS_PER_S);
	until.tv_nsec = (long)(ns % NS_PER_S);
	pthread_cond_timedwait(condition, lock, &until);
}

bool api_client_is_gone(const struct api_request *request)
{
	struct pollfd client = { .fd = request->client_fd, .events = request->hangup_events };

	return poll(&client, 1, 0) > 0 || api_check_sender(request, NULL) < 0;
}

static int offload_and_wait(struct offloaded_call *offload)
{
	struct api_request *request = offload->request;

	offload->call.api = request->api;
	offload->call.node = request->api->node;
	offload->call.tenant = request->tenant;
	offload->call.ref = &request->ref;
	offload->start.run = offload_start;
	offload->exchange.fire = offload_exchange;
	loop_post(request->api->loop, &offload->start);
	pthread_mutex_lock(&request->lock);
	while (!offload->done) {
		api_wait_briefly(&request->changed, &request->lock);
		if (!offload->done && api_client_is_gone(request))
			request->cancelled = true;
	}
	pthread_mutex_unlock(&request->lock);
	return offload->result;
}

int api_check(struct api_request *request)
{
	int rc = api_check_sender(request, &request->err);

	if (rc == 0)
		rc = fields_finish(&request->query, &request->err);
	return rc < 0 ? rc : fields_finish(&request->body, &request->err);
}

int api_run(struct api_request *request, int (*command)(struct api_call *call, void *arg), void *arg)
{
	struct offloaded_call offload = { .request = request,
					  .command = command,
					  .arg = arg,
					  .cancellable = true,
					  .call.err = &request->err,
					  .deadline.at_ns = request->deadline_ns };
	int rc = api_check(request);

	if (rc < 0)
		return rc;
	if (request->validate_only)
		return -EINPROGRESS;
	rc = api_account_claim(&request->account, request->working_bytes, &request->err);
	request->working_bytes = 0;
	return rc < 0 ? rc : offload_and_wait(&offload);
}

void api_run_always(struct api_request *request, int (*command)(struct api_call *call, void *arg), void *arg)
{
	struct err ignored;
	struct offloaded_call offload = {
		.request = request, .command = command, .arg = arg, .call.err = &ignored
	};

	offload_and_wait(&offload);
}

int api_reply(struct api_request *request, unsigned status, json_t *reply)
{
	request->status = status;
	request->reply = reply;
	return 0;
}

int api_reply_done(struct api_request *request)
{
	return api_reply(request, 200, json_pack("{s:o}", "ref", render_text(ref_text(&request->ref).text)));
}
