/*
 * Jobs: requests that go on without their client, each on a thread of its own. The latest results are kept,
 * in memory only. One lock guards all jobs. Take it before the lock of a request, never after.
 */
#include <inttypes.h>
#include <string.h>
#include <time.h>

#include "base/check.h"
#include "base/diag.h"
#include "base/poll.h"
#include "blkd/api/events.h"
#include "blkd/api/handlers.h"
#include "blkd/api/render.h"
#include "blkd/api/routes.h"

/* The memory that a running job touches on the stacks of its thread and its fiber. */
#define JOB_STACKS_BYTES (64 * KIB)
/* Round limits: a running job costs a thread, and each lookup searches all the jobs that are kept. */
enum {
	JOBS_RUNNING_MAX = 64,
	JOBS_KEPT_MAX = 256
};

struct job {
	struct link link;
	uint64_t started_unix_ns;
	char id[17];
	struct api_request *request;
	bool ended;
	int result;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t some_job_ended = PTHREAD_COND_INITIALIZER;
static struct list jobs; /* oldest first */
static size_t running_count, ended_count;
static uint64_t ended_bytes, latest_start_ns;
static struct api_load operator_load;

static const char *state_name(const struct job *job)
{
	if (!job->ended)
		return "running";
	if (job->result == -ECANCELED)
		return "cancelled";
	return job->result < 0 ? "failed" : "done";
}

static json_t *render_progress(struct api_request *request)
{
	struct progress progress;

	pthread_mutex_lock(&request->lock);
	progress = request->progress;
	pthread_mutex_unlock(&request->lock);
	if (!progress.phase)
		return json_null();
	return json_pack("{s:s, s:I, s:I, s:s}", "phase", progress.phase, "done", (json_int_t)progress.done,
			 "total", (json_int_t)progress.total, "unit", progress.in_bytes ? "bytes" : "items");
}

static json_t *render_job(const struct job *job)
{
	json_t *out = json_object();

	put(out, "id", json_string(job->id));
	put(out, "command", render_text(job->request->command));
	put(out, "state", json_string(state_name(job)));
	put(out, "started_at", render_instant(job->started_unix_ns));
	put(out, "progress", render_progress(job->request));
	put(out, "result",
	    job->ended && job->result == 0 ? json_deep_copy(job->request->reply) : json_null());
	put(out, "error", job->ended && job->result < 0 ? render_error(&job->request->err) : json_null());
	return out;
}

static struct api_load *load_of(const struct job *job)
{
	return job->request->load ? job->request->load : &operator_load;
}

static bool is_visible(const struct job *job, const struct api_request *request)
{
	return !request->tenant || job->request->load == request->load;
}

/* Takes it from whoever has the most results, or the largest, so that nobody can push out all the others'. */
static void forget_oldest_result(void)
{
	struct job *chosen = NULL;
	uint64_t most = 0;

	list_each(job, &jobs, struct job, link) {
		uint64_t kept = ended_count == JOBS_KEPT_MAX ? load_of(job)->ended_jobs
							     : load_of(job)->ended_job_bytes;

		if (job->ended && (!chosen || kept > most)) {
			chosen = job;
			most = kept;
		}
	}
	ASSERT(chosen);
	link_remove(&chosen->link);
	ended_bytes -= chosen->request->account.drawn_bytes;
	ended_count--;
	load_of(chosen)->ended_job_bytes -= chosen->request->account.drawn_bytes;
	load_of(chosen)->ended_jobs--;
	api_request_free(chosen->request);
	free(chosen);
}

/* Kept results may use a quarter of the pool, so that most of it is left for new requests. */
static bool results_take_too_much(void)
{
	return ended_count && ended_bytes > api_budget_pool_bytes() / 4;
}

static void *job_thread(void *arg)
{
	struct job *job = arg;
	struct api_request *request = job->request;
	int result;

	api_account_enter(&request->account);
	result = request->route->handle(request);
	api_request_drop_fields(request);
	api_account_set(&request->account, sizeof(*request));
	request->err.code = result;
	diag_debug("job %s, %s: %s", job->id, request->command, result < 0 ? request->err.text : "done");
	pthread_mutex_lock(&lock);
	ended_bytes += request->account.drawn_bytes;
	load_of(job)->ended_job_bytes += request->account.drawn_bytes;
	while (ended_count == JOBS_KEPT_MAX || results_take_too_much())
		forget_oldest_result();
	job->result = result;
	ASSERT(running_count > 0 && !job->ended);
	job->ended = true;
	running_count--;
	ended_count++;
	load_of(job)->running_jobs--;
	load_of(job)->ended_jobs++;
	events_post_job_end(request->api, request->tenant, job->id, state_name(job));
	pthread_cond_broadcast(&some_job_ended);
	pthread_mutex_unlock(&lock);
	return NULL;
}

/* Ids come from the clock, so that one from before a restart does not name another job after it. */
static struct job *job_new(struct api_request *request)
{
	struct job *job = NEW(struct job);
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	job->started_unix_ns = (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;
	latest_start_ns = MAX(latest_start_ns + 1, job->started_unix_ns);
	snprintf(job->id, sizeof(job->id), "%016" PRIx64, latest_start_ns);
	job->request = request;
	return job;
}

static int start_locked(struct api_request **request)
{
	struct api *api = (*request)->api;
	const struct api_load *load = (*request)->load;
	struct job *job;
	pthread_t thread;
	int rc;

	if (load && !load_has_room(load->running_jobs, running_count, JOBS_RUNNING_MAX))
		return err_set(&(*request)->err, -EUSERS,
			       "you have %zu jobs running, which is your share for now; try again later",
			       load->running_jobs);
	if (running_count == JOBS_RUNNING_MAX)
		return err_set(&(*request)->err, -EUSERS,
			       "%d jobs are running, which is the limit; try again later", JOBS_RUNNING_MAX);
	/* A job's result is kept whatever its size. Drop it now if it could keep this job from starting. */
	while (results_take_too_much() && !api_budget_is_ample(0))
		forget_oldest_result();
	(*request)->account.is_job = true;
	rc = api_account_claim(&(*request)->account, JOB_STACKS_BYTES, &(*request)->err);
	if (rc < 0)
		return rc;
	job = job_new(*request);
	job->request->client_fd = -1;
	if (pthread_create(&thread, NULL, job_thread, job) != 0) {
		free(job);
		return err_set(&(*request)->err, -EUSERS, "no thread is left for a job; try again later");
	}
	pthread_detach(thread);
	list_push(&jobs, &job->link);
	running_count++;
	load_of(job)->running_jobs++;
	*request = api_request_new(api);
	api_request_set_sender(*request, job->request->tenant, job->request->load);
	(*request)->command = str_dup(job->request->command);
	return api_reply(*request, 202, render_job(job));
}

int api_start_job(struct api_request **request)
{
	int rc;

	/* Check the fields first, so that a wrong request is refused now and not in the job's result. */
	(*request)->validate_only = true;
	rc = (*request)->route->handle(*request);
	(*request)->validate_only = false;
	if (rc != -EINPROGRESS)
		return rc;
	pthread_mutex_lock(&lock);
	rc = start_locked(request);
	pthread_mutex_unlock(&lock);
	return rc;
}

int handle_jobs(struct api_request *request)
{
	int rc = api_check(request);
	json_t *all;

	if (rc < 0)
		return rc;
	all = json_array();
	pthread_mutex_lock(&lock);
	list_each(job, &jobs, struct job, link)
		if (is_visible(job, request))
			json_array_append_new(all, render_job(job));
	pthread_mutex_unlock(&lock);
	return api_reply(request, 200, json_pack("{s:o}", "jobs", all));
}

static struct job *job_find(const struct api_request *request)
{
	list_each(job, &jobs, struct job, link)
		if (strcmp(job->id, request->id) == 0 && is_visible(job, request))
			return job;
	return NULL;
}

static int watch_job(struct api_request *request, bool cancel)
{
	uint64_t wait_ns = 0, until_ns;
	struct job *job;
	int rc;

	field_duration(&request->query, "wait", &wait_ns);
	rc = api_check(request);
	if (rc < 0)
		return rc;
	until_ns = MIN(clock_now_ns() + wait_ns, request->deadline_ns ? request->deadline_ns : UINT64_MAX);
	pthread_mutex_lock(&lock);
	job = job_find(request);
	if (job && cancel) {
		pthread_mutex_lock(&job->request->lock);
		job->request->cancelled = true;
		pthread_mutex_unlock(&job->request->lock);
	}
	while (job && !job->ended && clock_now_ns() < until_ns && !api_client_is_gone(request)) {
		api_wait_briefly(&some_job_ended, &lock);
		job = job_find(request);
	}
	if (job)
		rc = api_reply(request, 200, render_job(job));
	else
		rc = err_set(&request->err, -ENOENT,
			     "there is no job %s; the daemon remembers at most the last %d jobs, and none "
			     "from before a restart",
			     request->id, JOBS_KEPT_MAX);
	pthread_mutex_unlock(&lock);
	return rc;
}

int handle_job(struct api_request *request)
{
	return watch_job(request, false);
}

int handle_job_cancel(struct api_request *request)
{
	return watch_job(request, true);
}
