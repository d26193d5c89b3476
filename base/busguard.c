/* Handles SIGBUS by mapping anonymous memory over the guarded range, so that the access can repeat. */
#include "base/busguard.h"

#include <pthread.h>
#include <sys/mman.h>

/* SIGBUS arrives on the faulting thread, which cannot be changing its own list at that moment. */
static __thread struct list guards;
static struct sigaction previous;

static void on_sigbus(int number, siginfo_t *info, void *context)
{
	(void)context;
	list_each(guard, &guards, struct busguard, link) {
		if ((uintptr_t)info->si_addr - (uintptr_t)guard->start >= guard->len)
			continue;
		guard->tripped = 1;
		if (mmap(guard->start, guard->len, PROT_READ | PROT_WRITE,
			 MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0) != MAP_FAILED)
			return;
	}
	/* The fault is not in a guarded range. The access repeats, and reaches the previous handler. */
	sigaction(number, &previous, NULL);
}

/* Each busguard_add installs the handler again, because cmocka replaces handlers between tests. */
static void install(void)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	struct sigaction ours = { .sa_sigaction = on_sigbus, .sa_flags = SA_SIGINFO }, found;

	pthread_mutex_lock(&lock);
	sigaction(SIGBUS, &ours, &found);
	if (found.sa_sigaction != on_sigbus)
		previous = found;
	pthread_mutex_unlock(&lock);
}

void busguard_add(struct busguard *guard, void *start, size_t len)
{
	install();
	*guard = (struct busguard){ .start = start, .len = len };
	list_push(&guards, &guard->link);
}

void busguard_remove(struct busguard *guard)
{
	link_remove(&guard->link);
}
