/*
 * The store for s3:// URLs. It has a thread and a loop of its own, the S3 thread, so that guests never wait
 * for TLS, hashing or XML. Each request is a job that is posted to that thread, runs on a fiber there, and is
 * posted back. An abort may cross the result on its way, so each has a reference to the job.
 */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>

#include "base/diag.h"
#include "base/poll.h"
#include "objstore/backend.h"
#include "objstore/s3/session.h"

struct s3_store {
	struct store store;
	struct loop *own_loop;
	pthread_t thread;
	struct task stop;
	struct s3_session session;
};

struct job {
	struct s3_store *s3;
	struct store_op *op;
	struct task start, abort, finish;
	atomic_int refcount;
	struct deadline deadline;
	struct http_exchange exchange;
	int result;
};

static void job_decref(struct job *job)
{
	if (atomic_fetch_sub(&job->refcount, 1) == 1)
		free(job);
}

static void job_main(void *arg)
{
	struct job *job = arg;

	fiber_set_deadline(&job->deadline);
	job->result = s3_request(&job->s3->session, &job->op->request, &job->exchange, &job->op->reply);
	loop_post(job->s3->store.loop, &job->finish);
}

static void job_start(struct task *task)
{
	struct job *job = container_of(task, struct job, start);

	fiber_start(job->s3->own_loop, job_main, job);
}

static void job_abort(struct task *task)
{
	struct job *job = container_of(task, struct job, abort);

	job->deadline.cancelled = true;
	waitq_wake(&job->exchange.wake);
	job_decref(job);
}

static void job_finish(struct task *task)
{
	struct job *job = container_of(task, struct job, finish);
	struct store_op *op = job->op;
	int result = job->result;

	job_decref(job);
	op->attempt = NULL;
	op->done(op, result);
}

static void s3_store_submit(struct store *store, struct store_op *op)
{
	struct job *job = NEW(struct job);

	*job = (struct job){ .s3 = container_of(store, struct s3_store, store),
			     .op = op,
			     .start.run = job_start,
			     .abort.run = job_abort,
			     .finish.run = job_finish,
			     .refcount = 1 };
	op->attempt = job;
	loop_post(job->s3->own_loop, &job->start);
}

static void s3_store_abort(struct store *store, struct store_op *op)
{
	struct job *job = op->attempt;

	op->attempt = NULL; /* so that it is aborted only once */
	atomic_fetch_add(&job->refcount, 1);
	loop_post(container_of(store, struct s3_store, store)->own_loop, &job->abort);
}

static void stop_main(void *arg)
{
	struct s3_store *s3 = arg;

	credential_cache_stop(&s3->session.credentials);
	loop_stop(s3->own_loop);
}

static void stop_start(struct task *task)
{
	struct s3_store *s3 = container_of(task, struct s3_store, stop);

	fiber_start(s3->own_loop, stop_main, s3);
}

static void block_outside_signals(void)
{
	const int signals[] = { SIGPIPE, SIGTERM, SIGINT, SIGHUP };
	sigset_t blocked;

	sigemptyset(&blocked);
	for (size_t i = 0; i < ARRAY_LEN(signals); i++)
		sigaddset(&blocked, signals[i]);
	pthread_sigmask(SIG_BLOCK, &blocked, NULL);
}

static void *thread_main(void *arg)
{
	struct s3_store *s3 = arg;
	struct s3_session *session = &s3->session;

	pthread_setname_np(pthread_self(), "s3");
	block_outside_signals();
	STR_SET(session->region, session->settings.region);
	session->sends_md5 = session->settings.prefers_md5;
	session->http = http_new(s3->own_loop, session->settings.ca_bundle);
	credential_cache_init(&session->credentials, s3->own_loop, session->http,
			      &session->settings.provider);
	loop_run(s3->own_loop);
	http_free(session->http);
	fiber_free_spares();
	return NULL;
}

static void s3_store_free(struct s3_store *s3)
{
	loop_free(s3->own_loop);
	s3_settings_free(&s3->session.settings);
	free(s3);
}

static void s3_store_close(struct store *store)
{
	struct s3_store *s3 = container_of(store, struct s3_store, store);

	loop_post(s3->own_loop, &s3->stop);
	pthread_join(s3->thread, NULL);
	s3_store_free(s3);
}

static int start_thread(struct s3_store *s3, struct err *err)
{
	int error;

	if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
		return err_set(err, -EIO, "cannot start libcurl");
	error = pthread_create(&s3->thread, NULL, thread_main, s3);
	return error ? err_set(err, -error, "cannot start the store's thread: %s", strerror(error)) : 0;
}

int s3_store_open(struct loop *loop, const struct store_config *config, struct store **out, struct err *err)
{
	struct s3_store *s3 = NEW(struct s3_store);
	int rc = s3_settings_load(config, &s3->session.settings, err);

	for (size_t i = 0; i < s3->session.settings.warnings.len; i++)
		diag_warn("%s", s3->session.settings.warnings.items[i]);
	s3->store = (struct store){
		.loop = loop, .submit = s3_store_submit, .abort = s3_store_abort, .close = s3_store_close
	};
	s3->stop.run = stop_start;
	if (rc == 0)
		rc = loop_new(&s3->own_loop, err);
	if (rc == 0)
		rc = start_thread(s3, err);
	if (rc < 0) {
		s3_store_free(s3);
		return rc;
	}
	*out = &s3->store;
	return 0;
}
