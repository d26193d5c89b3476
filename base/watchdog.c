/* The watched thread only stores numbers. The watchdog's own thread looks at them four times a second. */
#include "base/watchdog.h"

#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/check.h"
#include "base/diag.h"
#include "base/mem.h"
#include "base/symbol.h"

/* Reading the thread's CPU clock is a system call, so it is read at most this often and not in every turn. */
#define CPU_SAMPLE_NS NS_PER_MS
/* A turn that uses more CPU is logged with its start and end, so that it can be found in a profile. */
#define NOTABLE_CPU_NS (5 * NS_PER_MS)
#define LOOK_NS (250 * NS_PER_MS)
/*
 * A turn is stuck after this many looks, or one second. Counting looks instead of time keeps a process that
 * was suspended as a whole from being reported.
 */
#define STUCK_LOOKS 4

#define LOAD(variable) atomic_load_explicit(&(variable), memory_order_relaxed)
#define STORE(variable, value) atomic_store_explicit(&(variable), value, memory_order_relaxed)

__thread _Atomic uintptr_t watchdog_function;
static __thread bool is_watched;

static struct {
	pid_t thread_id;
	clockid_t cpu_clock;
	_Atomic uintptr_t *function;
	uint64_t sampled_at_ns;
	_Atomic uint64_t sampled_cpu_ns;
	_Atomic uint64_t began_ns; /* 0 between turns */
	_Atomic uint64_t longest_ns, longest_cpu_ns, long_count;
} watched;

static uint64_t cpu_now_ns(void)
{
	struct timespec now = { 0 };

	clock_gettime(watched.cpu_clock, &now);
	return (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;
}

void watchdog_turn_begins(uint64_t now_ns)
{
	if (is_watched)
		STORE(watched.began_ns, now_ns);
}

/*
 * A turn's CPU time is counted from the last sample. That sample is from at most CPU_SAMPLE_NS before the
 * previous turn ended, which bounds the error.
 */
void watchdog_turn_ends(uint64_t now_ns)
{
	uint64_t began_ns = is_watched ? LOAD(watched.began_ns) : 0, turn_ns = now_ns - began_ns, cpu_ns;

	if (!began_ns)
		return;
	STORE(watched.began_ns, 0);
	STORE(watched.longest_ns, MAX(LOAD(watched.longest_ns), turn_ns));
	if (turn_ns > LONG_TURN_NS)
		watched.long_count++;
	if (now_ns - watched.sampled_at_ns < CPU_SAMPLE_NS)
		return;
	cpu_ns = cpu_now_ns();
	turn_ns = MIN(turn_ns, cpu_ns - LOAD(watched.sampled_cpu_ns));
	STORE(watched.longest_cpu_ns, MAX(LOAD(watched.longest_cpu_ns), turn_ns));
	STORE(watched.sampled_cpu_ns, cpu_ns);
	watched.sampled_at_ns = now_ns;
	if (turn_ns > NOTABLE_CPU_NS)
		diag_debug("a turn used %.1f ms of CPU, from %.6f to %.6f on the monotonic clock",
			   (double)turn_ns / NS_PER_MS, (double)began_ns / NS_PER_S,
			   (double)now_ns / NS_PER_S);
}

struct turn_stats watchdog_stats(void)
{
	return (struct turn_stats){ LOAD(watched.longest_ns), LOAD(watched.longest_cpu_ns),
				    LOAD(watched.long_count) };
}

static void report_stuck(void)
{
	AUTO_FREE char *path = str_format("/proc/self/task/%d/wchan", watched.thread_id);
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
	char kernel_function[64] = "";
	/* The file holds "0" while the thread runs. */
	bool sleeps = fd >= 0 && read(fd, kernel_function, sizeof(kernel_function) - 1) > 1;
	uint64_t sampled_ns = LOAD(watched.sampled_cpu_ns), cpu_ns = cpu_now_ns() - sampled_ns;
	AUTO_FREE char *function = symbol_describe(LOAD(*watched.function));

	diag_warn("the I/O thread has been stuck for a second, and all guests wait: "
		  "it is in %s, has used %u ms of CPU%s%s",
		  function, (unsigned)(cpu_ns / NS_PER_MS), sleeps ? ", and sleeps in the kernel's " : "",
		  sleeps ? kernel_function : "");
}

static void *watch(void *arg)
{
	uint64_t seen_ns = 0, looks = 0;

	pthread_setname_np(pthread_self(), "watchdog");
	for (;;) {
		uint64_t began_ns;

		nanosleep(&(struct timespec){ .tv_nsec = LOOK_NS }, NULL);
		began_ns = LOAD(watched.began_ns);
		if (began_ns && began_ns == seen_ns) {
			if (++looks == STUCK_LOOKS)
				report_stuck();
			continue;
		}
		if (looks >= STUCK_LOOKS)
			diag_warn("the I/O thread runs again, after about %.1f s",
				  (double)((looks + 1) * LOOK_NS) / NS_PER_S);
		seen_ns = began_ns;
		looks = 0;
	}
	return arg;
}

void watchdog_start(void)
{
	pthread_t thread;
	int error;

	ASSERT(!watched.function);
	is_watched = true;
	watched.thread_id = gettid();
	watched.function = &watchdog_function;
	pthread_getcpuclockid(pthread_self(), &watched.cpu_clock);
	watched.sampled_cpu_ns = cpu_now_ns();
	error = pthread_create(&thread, NULL, watch, NULL);
	if (error)
		diag_warn("cannot start the watchdog: %s; a stuck I/O thread will not be logged",
			  strerror(error));
	else
		pthread_detach(thread);
}
