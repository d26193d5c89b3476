/* A queue thread only runs a loop. The node gives it disks, and with them its work. */
#include "blkd/daemon/queue_threads.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "base/poll.h"
#include "base/watchdog.h"

/* The longest that a stuck queue thread can delay the exit, and how often the exit looks meanwhile. */
#define HALT_TIMEOUT_NS NS_PER_S
#define HALT_POLL_NS (200 * NS_PER_US)
enum {
	/* On fewer cores, handing requests between threads costs more than a second thread gains. */
	CORES_MIN = 4,
	/* Most cores are the guests'. A quarter of them keeps up with the others' I/O. */
	CORES_PER_THREAD = 4,
	/* This many threads can drive the NVMe devices of a large host. */
	DEFAULT_THREADS_MAX = 16
};

struct start {
	struct loop *loop;
	char *name;
};

static atomic_size_t halted_count;

uint64_t io_threads_for_cores(uint64_t cores)
{
	return cores < CORES_MIN ? 1 : MIN(MAX(cores / CORES_PER_THREAD, 2), DEFAULT_THREADS_MAX);
}

uint64_t io_threads_default(void)
{
	cpu_set_t allowed;

	/* The call fails if the host has more cores than the set can hold. */
	return io_threads_for_cores(sched_getaffinity(0, sizeof(allowed), &allowed) == 0
					    ? (uint64_t)CPU_COUNT(&allowed)
					    : CPU_SETSIZE);
}

static void *thread_main(void *arg)
{
	const struct start *start = arg;

	pthread_setname_np(pthread_self(), start->name);
	watchdog_add(start->name);
	loop_run(start->loop);
	return NULL;
}

static int start_thread(struct queue_thread *thread, size_t index, const struct node_config *node,
			struct err *err)
{
	struct start *start;
	pthread_t id;
	int rc = loop_new(&thread->loop, err);

	if (rc == 0)
		rc = disk_open_handle(node->disk, thread->loop, &thread->disk, err);
	for (size_t i = 0; rc == 0 && i < node->device_count; i++) {
		if (node->devices[i].disk)
			rc = disk_open_handle(node->devices[i].disk, thread->loop, &thread->devices[i], err);
	}
	if (rc < 0)
		return rc;
	start = mem_dup(&(struct start){ thread->loop, str_format("queue-%zu", index) }, sizeof(*start));
	rc = pthread_create(&id, NULL, thread_main, start);
	return rc ? err_set(err, -rc, "%s", strerror(rc)) : 0;
}

int queue_threads_start(struct node_config *node, size_t count, struct err *err)
{
	struct queue_thread *threads = count ? mem_zalloc(count, sizeof(*threads)) : NULL;

	node->queue_threads = threads;
	for (; node->queue_thread_count < count; node->queue_thread_count++) {
		if (start_thread(&threads[node->queue_thread_count], node->queue_thread_count, node, err) < 0)
			return err_prefix(err, "cannot start %zu queue threads, so lower --io-threads",
					  count);
	}
	return 0;
}

static void halt(struct task *task)
{
	free(task);
	watchdog_turn_ends(clock_now_ns());
	halted_count++;
	for (;;)
		sleep(3600);
}

void queue_threads_halt(const struct node_config *node)
{
	uint64_t deadline_ns = clock_now_ns() + HALT_TIMEOUT_NS;

	for (size_t i = 0; i < node->queue_thread_count; i++)
		loop_post(node->queue_threads[i].loop, mem_dup(&(struct task){ halt }, sizeof(struct task)));
	while (halted_count < node->queue_thread_count && clock_now_ns() < deadline_ns)
		usleep(HALT_POLL_NS / NS_PER_US);
}
