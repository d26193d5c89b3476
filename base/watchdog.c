/* A watched thread only stores numbers. The watchdog's own thread looks at them four times a second. */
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

struct watched {
	struct watched *next;
	const char *name, *victims; /* for the log */
	pid_t thread_id;
	clockid_t cpu_clock;
	_Atomic uintptr_t *function;
	uint64_t sampled_at_ns;
	_Atomic uint64_t sampled_cpu_ns;
	_Atomic uint64_t began_ns; /* 0 between turns */
	_Atomic uint64_t longest_ns, longest_cpu_ns, long_count;
	uint64_t seen_ns, looks; /* the watchdog's: the turn that it last saw, and how often since */
};

static struct watched *_Atomic first;
static __thread struct watched self; /* its name is NULL if the thread is not watched */

static uint64_t cpu_now_ns(const struct watched *watched)
{
	struct timespec now = { 0 };

	clock_gettime(watched->cpu_clock, &now);
	return (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;
}

void watchdog_turn_begins(uint64_t now_ns)
{
	if (self.name)
		STORE(self.began_ns, now_ns);
}

/*
 * A turn's CPU time is counted from the last sample. That sample is from at most CPU_SAMPLE_NS before the
 * previous turn ended, which bounds the error.
 */
void watchdog_turn_ends(uint64_t now_ns)
{
	uint64_t began_ns = self.name ? LOAD(self.began_ns) : 0, turn_ns = now_ns - began_ns, cpu_ns;

	if (!began_ns)
		return;
	STORE(self.began_ns, 0);
	STORE(self.longest_ns, MAX(LOAD(self.longest_ns), turn_ns));
	if (turn_ns > LONG_TURN_NS)
		self.long_count++;
	if (now_ns - self.sampled_at_ns < CPU_SAMPLE_NS)
		return;
	cpu_ns = cpu_now_ns(&self);
	turn_ns = MIN(turn_ns, cpu_ns - LOAD(self.sampled_cpu_ns));
	STORE(self.longest_cpu_ns, MAX(LOAD(self.longest_cpu_ns), turn_ns));
	STORE(self.sampled_cpu_ns, cpu_ns);
	self.sampled_at_ns = now_ns;
	if (turn_ns > NOTABLE_CPU_NS)
		diag_debug("a turn used %.1f ms of CPU, from %.6f to %.6f on the monotonic clock",
			   (double)turn_ns / NS_PER_MS, (double)began_ns / NS_PER_S,
			   (double)now_ns / NS_PER_S);
}

struct turn_stats watchdog_stats(void)
{
	struct turn_stats stats = { 0 };

	for (const struct watched *watched = first; watched; watched = watched->next) {
		stats.longest_ns = MAX(stats.longest_ns, LOAD(watched->longest_ns));
		stats.longest_cpu_ns = MAX(stats.longest_cpu_ns, LOAD(watched->longest_cpu_ns));
		stats.long_count += LOAD(watched->long_count);
	}
	return stats;
}

static void report_stuck(const struct watched *watched)
{
	AUTO_FREE char *path = str_format("/proc/self/task/%d/wchan", watched->thread_id);
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
	char kernel_function[64] = "";
	/* The file holds "0" while the thread runs. */
	bool sleeps = fd >= 0 && read(fd, kernel_function, sizeof(kernel_function) - 1) > 1;
	uint64_t sampled_ns = LOAD(watched->sampled_cpu_ns), cpu_ns = cpu_now_ns(watched) - sampled_ns;
	AUTO_FREE char *function = symbol_describe(LOAD(*watched->function));

	diag_warn("the %s thread has been stuck for a second, and %s guests wait: "
		  "it is in %s, has used %u ms of CPU%s%s",
		  watched->name, watched->victims, function, (unsigned)(cpu_ns / NS_PER_MS),
		  sleeps ? ", and sleeps in the kernel's " : "", sleeps ? kernel_function : "");
}

static void look_at(struct watched *watched)
{
	uint64_t began_ns = LOAD(watched->began_ns);

	if (began_ns && began_ns == watched->seen_ns) {
		if (++watched->looks == STUCK_LOOKS)
			report_stuck(watched);
		return;
	}
	if (watched->looks >= STUCK_LOOKS)
		diag_warn("the %s thread runs again, after about %.1f s", watched->name,
			  (double)((watched->looks + 1) * LOOK_NS) / NS_PER_S);
	watched->seen_ns = began_ns;
	watched->looks = 0;
}

static void *watch(void *arg)
{
	pthread_setname_np(pthread_self(), "watchdog");
	for (;;) {
		nanosleep(&(struct timespec){ .tv_nsec = LOOK_NS }, NULL);
		for (struct watched *watched = first; watched; watched = watched->next)
			look_at(watched);
	}
	return arg;
}

static void add_self(const char *name, const char *victims)
{
	ASSERT(!self.name);
	self = (struct watched){ first, name, victims, gettid(), .function = &watchdog_function };
	pthread_getcpuclockid(pthread_self(), &self.cpu_clock);
	self.sampled_cpu_ns = cpu_now_ns(&self);
	while (!atomic_compare_exchange_weak(&first, &self.next, &self))
		continue;
}

void watchdog_add(const char *name)
{
	add_self(name, "its");
}

void watchdog_start(void)
{
	pthread_t thread;
	int error;

	add_self("I/O", "all");
	error = pthread_create(&thread, NULL, watch, NULL);
	if (error)
		diag_warn("cannot start the watchdog: %s; a stuck I/O thread will not be logged",
			  strerror(error));
	else
		pthread_detach(thread);
}
