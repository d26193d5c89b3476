#include "blkd/api/request.h"

#include <poll.h>
#include <time.h>

#include "blkd/api/render.h"

/* How often progress goes one way between the threads, and cancellation the other. */
#define EXCHANGE_NS (50 * NS_PER_MS)

/* On the stack of the request's thread, which stays in hand_over until `done`. */
struct errand {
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

static void errand_exchange(struct timer *timer)
{
	struct errand *errand = container_of(timer, struct errand, exchange);
	struct api_request *request = errand->request;

	pthread_mutex_lock(&request->lock);
	request->progress = errand->call.progress;
	errand->deadline.cancelled = errand->cancellable && request->cancelled;
	pthread_mutex_unlock(&request->lock);
	timer_start(request->api->loop, timer, EXCHANGE_NS);
}

static void errand_body(void *arg)
{
	struct errand *errand = arg;
	struct api_request *request = errand->request;

	errand_exchange(&errand->exchange);
	fiber_set_deadline(&errand->deadline);
	if (request->api->stopping)
		errand->result = err_set(errand->call.err, -ESHUTDOWN, "the daemon is stopping");
	else
		errand->result = errand->command(&errand->call, errand->arg);
	fiber_set_deadline(NULL);
	timer_stop(request->api->loop, &errand->exchange);

	pthread_mutex_lock(&request->lock);
	request->progress = errand->call.progress;
	errand->done = true;
	pthread_cond_broadcast(&request->changed);
	pthread_mutex_unlock(&request->lock);
}

static void errand_start(struct task *task)
{
	struct errand *errand = container_of(task, struct errand, start);

	fiber_start(errand->request->api->loop, errand_body, errand);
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

	return poll(&client, 1, 0) > 0;
}

static int hand_over(struct errand *errand)
{
	struct api_request *request = errand->request;

	errand->call.node = request->api->node;
	errand->call.ref = &request->ref;
	errand->start.run = errand_start;
	errand->exchange.fire = errand_exchange;
	loop_post(request->api->loop, &errand->start);
	pthread_mutex_lock(&request->lock);
	while (!errand->done) {
		api_wait_briefly(&request->changed, &request->lock);
		if (!errand->done && api_client_is_gone(request))
			request->cancelled = true;
	}
	pthread_mutex_unlock(&request->lock);
	return errand->result;
}

int api_check(struct api_request *request)
{
	int rc = fields_finish(&request->query, &request->err);

	return rc < 0 ? rc : fields_finish(&request->body, &request->err);
}

int api_run(struct api_request *request, int (*command)(struct api_call *call, void *arg), void *arg)
{
	struct errand errand = { .request = request,
				 .command = command,
				 .arg = arg,
				 .cancellable = true,
				 .call.err = &request->err,
				 .deadline.at_ns = request->deadline_ns };
	int rc = api_check(request);

	if (rc < 0)
		return rc;
	if (request->rehearsal)
		return -EINPROGRESS;
	rc = api_account_claim(&request->account, request->gather_bytes, &request->err);
	request->gather_bytes = 0;
	return rc < 0 ? rc : hand_over(&errand);
}

void api_run_always(struct api_request *request, int (*command)(struct api_call *call, void *arg), void *arg)
{
	struct err ignored;
	struct errand errand = { .request = request, .command = command, .arg = arg, .call.err = &ignored };

	hand_over(&errand);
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
