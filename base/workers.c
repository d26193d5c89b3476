/*
 * One queue under a lock. A thread is added whenever all are busy, up to the lane's limit, and never ends
 * early.
 */
#include "base/workers.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/check.h"
#include "base/mem.h"
#include "base/watchdog.h"

enum {
	/*
	 * For each lane. It bounds the blocking calls that run at once, and the cores that computation takes.
	 */
	THREADS_MAX = 16
};

struct workers {
	struct loop *loop;
	enum work_lane lane;
	pthread_mutex_t lock;
	pthread_cond_t wake;
	struct list queue;
	size_t unfinished; /* queued or running */
	bool stopping;
	size_t thread_count, thread_limit;
	pthread_t threads[THREADS_MAX];
};

static void work_report(struct task *task)
{
	struct work *work = container_of(task, struct work, task);

	WATCHDOG_RECORD(work->done);
	work->done(work);
}

static void work_run(const struct workers *workers, struct work *work)
{
	work->run(work);
	work->task.run = work_report;
	loop_post(workers->loop, &work->task);
}

/* Leaves the process's signals to the main thread, and lowers the priority of background work. */
static void thread_set_up(enum work_lane lane)
{
	static const char *const names[] = { "urgent",	"background", "blocking",   "serial",
					     "cleanup", "writeback",  "maintenance" };
	sigset_t outside;

	pthread_setname_np(pthread_self(), names[lane]);
	sigemptyset(&outside);
	sigaddset(&outside, SIGTERM);
	sigaddset(&outside, SIGINT);
	sigaddset(&outside, SIGHUP);
	pthread_sigmask(SIG_BLOCK, &outside, NULL);
	if (lane == WORK_BACKGROUND || lane == WORK_MAINTENANCE) {
		sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){ 0 });
		setpriority(PRIO_PROCESS, (id_t)gettid(), 10);
	}
}

static void *thread_main(void *arg)
{
	struct workers *workers = arg;

	thread_set_up(workers->lane);
	pthread_mutex_lock(&workers->lock);
	while (!workers->stopping) {
		struct work *work = list_pop(&workers->queue, struct work, task.link);

		if (!work) {
			pthread_cond_wait(&workers->wake, &workers->lock);
			continue;
		}
		pthread_mutex_unlock(&workers->lock);
		work_run(workers, work);
		pthread_mutex_lock(&workers->lock);
		workers->unfinished--;
	}
	pthread_mutex_unlock(&workers->lock);
	return NULL;
}

struct workers *workers_new(struct loop *loop, enum work_lane lane)
{
	struct workers *workers = NEW(struct workers);
	size_t cpus = (size_t)MIN(MAX(sysconf(_SC_NPROCESSORS_ONLN), 1), THREADS_MAX);

	workers->loop = loop;
	workers->lane = lane;
	workers->thread_limit = lane == WORK_SERIAL || lane == WORK_CLEANUP || lane == WORK_WRITEBACK ? 1
				: lane == WORK_BLOCKING	   ? THREADS_MAX
				: lane == WORK_MAINTENANCE ? div_round_up(cpus, 2)
							   : cpus;
	pthread_mutex_init(&workers->lock, NULL);
	pthread_cond_init(&workers->wake, NULL);
	return workers;
}

void workers_submit(struct workers *workers, struct work *work)
{
	bool all_busy;

	pthread_mutex_lock(&workers->lock);
	list_push(&workers->queue, &work->task.link);
	all_busy = ++workers->unfinished > workers->thread_count;
	pthread_mutex_unlock(&workers->lock);
	pthread_cond_signal(&workers->wake);
	if (all_busy && workers->thread_count < workers->thread_limit &&
	    pthread_create(&workers->threads[workers->thread_count], NULL, thread_main, workers) == 0)
		workers->thread_count++;
	/* If the host allows no more threads, holding up the loop is better than never doing the work. */
	if (workers->thread_count == 0) {
		link_remove(&work->task.link);
		workers->unfinished--;
		work_run(workers, work);
	}
}

void workers_free(struct workers *workers)
{
	if (!workers)
		return;
	pthread_mutex_lock(&workers->lock);
	workers->stopping = true;
	pthread_cond_broadcast(&workers->wake);
	pthread_mutex_unlock(&workers->lock);
	for (size_t i = 0; i < workers->thread_count; i++)
		pthread_join(workers->threads[i], NULL);
	free(workers);
}
