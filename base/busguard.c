/* Handles SIGBUS by mapping anonymous memory over the guarded range, so that the access can repeat. */
#include "base/busguard.h"

#include <sched.h>
#include <signal.h>
#include <sys/mman.h>

static struct list guards;
static struct sigaction previous;
/*
 * The handler may take this lock, since SIGBUS arrives on the faulting thread, and no holder touches a range.
 */
static atomic_flag is_locked = ATOMIC_FLAG_INIT;

static void lock(void)
{
	while (atomic_flag_test_and_set(&is_locked))
		sched_yield();
}

static bool replace_range_at(const void *address)
{
	list_each(guard, &guards, struct busguard, link) {
		if ((uintptr_t)address - (uintptr_t)guard->start >= guard->len)
			continue;
		guard->tripped = true;
		return mmap(guard->start, guard->len, PROT_READ | PROT_WRITE,
			    MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0) != MAP_FAILED;
	}
	return false;
}

static void on_sigbus(int number, siginfo_t *info, void *context)
{
	(void)context;
	lock();
	/* If the fault is not in a guarded range, the access repeats, and reaches the previous handler. */
	if (!replace_range_at(info->si_addr))
		sigaction(number, &previous, NULL);
	atomic_flag_clear(&is_locked);
}

void busguard_add(struct busguard *guard, void *start, size_t len)
{
	struct sigaction ours = { .sa_sigaction = on_sigbus, .sa_flags = SA_SIGINFO }, found;

	*guard = (struct busguard){ .start = start, .len = len };
	lock();
	/* The handler is installed each time, because cmocka replaces handlers between tests. */
	sigaction(SIGBUS, &ours, &found);
	if (found.sa_sigaction != on_sigbus)
		previous = found;
	list_push(&guards, &guard->link);
	atomic_flag_clear(&is_locked);
}

void busguard_remove(struct busguard *guard)
{
	lock();
	link_remove(&guard->link);
	atomic_flag_clear(&is_locked);
}
