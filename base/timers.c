/* A binary heap by due time. Each timer knows its place in the heap, so stopping it needs no search. */
#include "base/timers.h"

#include "base/watchdog.h"

static struct timer *at(const struct timers *timers, size_t place)
{
	return timers->heap.items[place - 1];
}

static void put(struct timers *timers, size_t place, struct timer *timer)
{
	timers->heap.items[place - 1] = timer;
	timer->place = place;
}

/* Puts timer into the heap, moving up or down from the vacant place until the order holds. */
static void settle(struct timers *timers, size_t place, struct timer *timer)
{
	for (; place > 1 && at(timers, place / 2)->due_ns > timer->due_ns; place /= 2)
		put(timers, place, at(timers, place / 2));
	for (size_t child; (child = place * 2) <= timers->heap.len; place = child) {
		if (child < timers->heap.len && at(timers, child + 1)->due_ns < at(timers, child)->due_ns)
			child++;
		if (at(timers, child)->due_ns >= timer->due_ns)
			break;
		put(timers, place, at(timers, child));
	}
	put(timers, place, timer);
}

void timers_add(struct timers *timers, struct timer *timer, uint64_t now_ns, uint64_t delay_ns)
{
	timers_remove(timers, timer);
	/* Never due at once, or a timer that restarts itself would keep timers_fire from returning. */
	timer->due_ns = now_ns + MIN(MAX(delay_ns, 1), UINT64_MAX - 1 - now_ns);
	vec_push(&timers->heap, timer);
	settle(timers, timers->heap.len, timer);
}

void timers_remove(struct timers *timers, struct timer *timer)
{
	struct timer *last;

	if (!timer_is_running(timer))
		return;
	last = timers->heap.items[--timers->heap.len];
	if (last != timer)
		settle(timers, timer->place, last);
	timer->place = 0;
}

uint64_t timers_next_due_ns(const struct timers *timers)
{
	return timers->heap.len ? at(timers, 1)->due_ns : UINT64_MAX;
}

void timers_fire(struct timers *timers, uint64_t now_ns)
{
	while (timers_next_due_ns(timers) <= now_ns) {
		struct timer *timer = at(timers, 1);

		timers_remove(timers, timer);
		WATCHDOG_RECORD(timer->fire);
		timer->fire(timer);
	}
}
