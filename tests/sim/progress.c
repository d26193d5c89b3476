/* Waits are listed in the order in which they began, so a check usually looks only at the first. */
#include "tests/sim/progress.h"

#include "tests/sim/world.h"

/* A command makes dozens of requests in a row, and at worst one in eight stalls or backs off. */
#define LIMIT_NS (90 * NS_PER_S)
/* Longer than one stalled request. A lower value would only hold back more faults. */
#define SUSPICIOUS_NS (5 * NS_PER_S)

static struct list waits; /* the oldest first */
static uint64_t excused_until_ns, last_freed_ns;

void progress_expect(struct wait *wait, const char *what, const char *where)
{
	*wait = (struct wait){ .since_ns = world_now_ns(), .what = what, .where = where };
	list_push(&waits, &wait->link);
}

void progress_made(struct wait *wait)
{
	link_remove(&wait->link);
}

uint64_t progress_excuse(uint64_t for_ns)
{
	excused_until_ns = MAX(excused_until_ns, world_now_ns() + for_ns);
	return world_now_ns() + for_ns;
}

void progress_note_freed_pack(void)
{
	last_freed_ns = world_now_ns();
}

static const struct wait *find_older_than(uint64_t ns)
{
	list_each(wait, &waits, struct wait, link) {
		uint64_t due_ns = MAX(wait->since_ns, excused_until_ns) + ns;

		if (due_ns >= world_now_ns())
			break;
		if (wait->is_collection)
			due_ns = MAX(due_ns, last_freed_ns + ns);
		if (due_ns + wait->extra_ns < world_now_ns())
			return wait;
	}
	return NULL;
}

void progress_check(void)
{
	const struct wait *late = find_older_than(LIMIT_NS);

	if (late)
		violation("no progress: %s on %s has waited since %.6f", late->what, late->where,
			  (double)late->since_ns / NS_PER_S);
}

void progress_await_slow_waits(void)
{
	while (find_older_than(SUSPICIOUS_NS))
		fiber_sleep(NS_PER_S);
}
