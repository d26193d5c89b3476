/*
 * The real loop, on epoll. A turn runs the callbacks of ready descriptors, then pollers, timers and tasks.
 * While pollers keep the loop awake, it asks epoll only now and then, and other threads post to it without a
 * system call.
 */
#include "base/poll.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

#include "base/check.h"
#include "base/shared.h"
#include "base/timers.h"
#include "base/watchdog.h"
#include "base/workers.h"

enum {
	EVENTS_MAX = 64,    /* from one epoll_wait; the rest wait for the next */
	TASK_PASSES_MAX = 8 /* see run_tasks */
};
/* While the loop polls, a descriptor may wait this long. In return, most turns make no system call. */
#define BUSY_EPOLL_INTERVAL_NS (20 * NS_PER_US)

/* Its address tells threads apart. */
static __thread char this_thread;

struct loop {
	const char *thread; /* &this_thread of the thread that runs the loop, or NULL */
	int epoll_fd;
	struct watch doorbell; /* an eventfd by which other threads wake the loop */
	uint64_t now_ns, epoll_due_ns;
	struct list tasks, pollers;
	/*
	 * The tasks that are left in the present pass. The list is not on the thread's stack, because
	 * LeakSanitizer cannot see that stack while a fiber runs, and would report the tasks as leaks.
	 */
	struct list this_pass;
	struct timers timers;
	struct workers *workers[WORK_LANES];
	struct epoll_event events[EVENTS_MAX];
	int event_count;

	/* Other threads use these too. */
	pthread_mutex_t inbox_lock;
	struct list inbox;
	atomic_bool has_mail, sleeping, stopping;
};

bool loop_allows_this_thread(const struct loop *loop)
{
	const char *thread = SHARED_LOAD(loop->thread);

	return thread == &this_thread || !thread;
}

static uint64_t clock_read_ns(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;
}

uint64_t clock_now_ns(void)
{
	return clock_read_ns(CLOCK_MONOTONIC);
}

uint64_t loop_now_ns(const struct loop *loop)
{
	return loop->now_ns;
}

uint64_t loop_clock_ns(const struct loop *loop)
{
	(void)loop;
	return clock_now_ns();
}

uint64_t loop_wall_ns(const struct loop *loop)
{
	(void)loop;
	return clock_read_ns(CLOCK_REALTIME);
}

void loop_random(struct loop *loop, void *out, size_t len)
{
	(void)loop;
	for (size_t done = 0; done < len;) {
		ssize_t step = getrandom((char *)out + done, len - done, 0);

		ASSERT(step > 0 || errno == EINTR);
		done += (size_t)MAX(step, 0);
	}
}

void loop_defer(struct loop *loop, struct task *task)
{
	ASSERT_ON_LOOP(loop);
	if (!link_is_listed(&task->link))
		list_push(&loop->tasks, &task->link);
}

static void ring_doorbell(struct loop *loop)
{
	if (atomic_exchange(&loop->sleeping, false))
		eventfd_write(loop->doorbell.fd, 1);
}

void loop_post(struct loop *loop, struct task *task)
{
	pthread_mutex_lock(&loop->inbox_lock);
	list_push(&loop->inbox, &task->link);
	atomic_store(&loop->has_mail, true);
	pthread_mutex_unlock(&loop->inbox_lock);
	ring_doorbell(loop);
}

void loop_stop(struct loop *loop)
{
	atomic_store(&loop->stopping, true);
	ring_doorbell(loop);
}

void timer_start(struct loop *loop, struct timer *timer, uint64_t delay_ns)
{
	ASSERT_ON_LOOP(loop);
	timers_add(&loop->timers, timer, loop->now_ns, delay_ns);
}

void timer_stop(struct loop *loop, struct timer *timer)
{
	ASSERT_ON_LOOP(loop);
	timers_remove(&loop->timers, timer);
}

void loop_offload(struct loop *loop, struct work *work, enum work_lane lane)
{
	ASSERT_ON_LOOP(loop);
	if (!loop->workers[lane])
		loop->workers[lane] = workers_new(loop, lane);
	workers_submit(loop->workers[lane], work);
}

int watch_start(struct loop *loop, struct watch *watch, int fd, uint32_t events)
{
	struct epoll_event event = { .events = events, .data.ptr = watch };

	if (watch->active && watch->fd != fd)
		watch_stop(loop, watch);
	if (epoll_ctl(loop->epoll_fd, watch->active ? EPOLL_CTL_MOD : EPOLL_CTL_ADD, fd, &event) < 0)
		return -errno;
	watch->fd = fd;
	watch->events = events;
	watch->active = true;
	return 0;
}

void watch_stop(struct loop *loop, struct watch *watch)
{
	if (!watch->active)
		return;
	epoll_ctl(loop->epoll_fd, EPOLL_CTL_DEL, watch->fd, NULL);
	watch->active = false;
	for (int i = 0; i < loop->event_count; i++) {
		if (loop->events[i].data.ptr == watch)
			loop->events[i].data.ptr = NULL;
	}
}

void poller_start(struct loop *loop, struct poller *poller)
{
	if (!link_is_listed(&poller->link))
		list_push(&loop->pollers, &poller->link);
}

static uint64_t allowed_sleep_ns(struct loop *loop, uint64_t max_wait_ns)
{
	uint64_t due_ns = timers_next_due_ns(&loop->timers);

	if (!list_is_empty(&loop->tasks) || !list_is_empty(&loop->pollers) || due_ns <= loop->now_ns)
		return 0;
	/* Set this before looking at the inbox: either the poster sees it, or we see the posted task. */
	atomic_store(&loop->sleeping, true);
	if (atomic_load(&loop->has_mail) || atomic_load(&loop->stopping))
		return 0;
	return MIN(MIN(max_wait_ns, due_ns - loop->now_ns), 3600 * NS_PER_S);
}

static void run_watches(struct loop *loop, uint64_t sleep_ns)
{
	int count =
		epoll_wait(loop->epoll_fd, loop->events, EVENTS_MAX, (int)div_round_up(sleep_ns, NS_PER_MS));

	atomic_store_explicit(&loop->sleeping, false, memory_order_relaxed);
	if (sleep_ns) {
		loop->now_ns = clock_now_ns();
		watchdog_turn_begins(loop->now_ns);
	}
	loop->epoll_due_ns = loop->now_ns + BUSY_EPOLL_INTERVAL_NS;
	loop->event_count = MAX(count, 0);
	for (int i = 0; i < loop->event_count; i++) {
		struct watch *watch = loop->events[i].data.ptr;

		if (!watch)
			continue;
		WATCHDOG_RECORD(watch->ready);
		watch->ready(watch, loop->events[i].events);
	}
	loop->event_count = 0;
}

/* A poller may stop any poller, itself included, so each goes back on the list before it is called. */
static void run_pollers(struct loop *loop)
{
	struct list pending = { 0 };
	struct poller *poller;

	list_splice(&pending, &loop->pollers);
	while ((poller = list_pop(&pending, struct poller, link))) {
		list_push(&loop->pollers, &poller->link);
		WATCHDOG_RECORD(poller->poll);
		poller->poll(poller);
	}
}

/*
 * Tasks that tasks defer run in a further pass, so that a write and its completion fit in one turn. The
 * passes are limited, so that tasks cannot starve pollers.
 */
static void run_tasks(struct loop *loop)
{
	if (atomic_load_explicit(&loop->has_mail, memory_order_relaxed)) {
		pthread_mutex_lock(&loop->inbox_lock);
		atomic_store(&loop->has_mail, false);
		list_splice(&loop->tasks, &loop->inbox);
		pthread_mutex_unlock(&loop->inbox_lock);
	}
	for (int pass = 0; pass < TASK_PASSES_MAX && !list_is_empty(&loop->tasks); pass++) {
		struct task *task;

		list_splice(&loop->this_pass, &loop->tasks);
		while ((task = list_pop(&loop->this_pass, struct task, link))) {
			WATCHDOG_RECORD(task->run);
			task->run(task);
		}
	}
}

void loop_turn(struct loop *loop, uint64_t max_wait_ns)
{
	uint64_t sleep_ns;

	ASSERT_ON_LOOP(loop);
	SHARED_STORE(loop->thread, &this_thread);
	loop->now_ns = clock_now_ns();
	watchdog_turn_ends(loop->now_ns);
	sleep_ns = allowed_sleep_ns(loop, max_wait_ns);
	if (sleep_ns == 0)
		watchdog_turn_begins(loop->now_ns);
	if (list_is_empty(&loop->pollers) || loop->now_ns >= loop->epoll_due_ns)
		run_watches(loop, sleep_ns);
	run_pollers(loop);
	timers_fire(&loop->timers, loop->now_ns);
	run_tasks(loop);
}

void loop_run(struct loop *loop)
{
	while (!atomic_load_explicit(&loop->stopping, memory_order_acquire))
		loop_turn(loop, UINT64_MAX);
	atomic_store(&loop->stopping, false);
	SHARED_STORE(loop->thread, NULL);
}

static void doorbell_ready(struct watch *watch, uint32_t events)
{
	eventfd_t count;

	(void)events;
	eventfd_read(watch->fd, &count);
}

int loop_new(struct loop **out, struct err *err)
{
	struct loop *loop = NEW(struct loop);

	pthread_mutex_init(&loop->inbox_lock, NULL);
	loop->now_ns = clock_now_ns();
	loop->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	loop->doorbell =
		(struct watch){ .ready = doorbell_ready, .fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK) };
	if (loop->epoll_fd < 0 || loop->doorbell.fd < 0 ||
	    watch_start(loop, &loop->doorbell, loop->doorbell.fd, EPOLLIN) < 0) {
		int rc = err_sys(err, "cannot make an event loop");

		loop_free(loop);
		return rc;
	}
	*out = loop;
	return 0;
}

void loop_free(struct loop *loop)
{
	if (!loop)
		return;
	for (size_t lane = 0; lane < WORK_LANES; lane++)
		workers_free(loop->workers[lane]);
	cleanup_close(&loop->doorbell.fd);
	cleanup_close(&loop->epoll_fd);
	free(loop->timers.heap.items);
	free(loop);
}
