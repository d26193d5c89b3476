/*
 * Lets other loops read what one loop, the owner, changes, with no lock. A reader may follow shared pointers
 * only within one callback. The owner first unlinks an object, and then defers its release until a grace
 * period has passed: until every reader has ended the callback that it was in. Reading thus costs nothing.
 *
 * Everything here belongs to the owner's thread. With no readers, a release runs at once.
 */
#pragma once

#include <stdatomic.h>

#include "base/loop.h"
#include "base/mem.h"

struct grace_release {
	void (*run)(void *arg, void *object);
	void *arg, *object;
};

/* A zeroed struct has no readers. */
struct grace {
	struct loop *loop;
	VEC(struct grace_reader *) readers;
	/* Releases that wait for the next period to begin, and those that wait for the present one to end. */
	VEC(struct grace_release) next, present;
	size_t released; /* of the present ones, once their period has ended */
	atomic_size_t unanswered;
	struct timer stepper;
	struct task ended;
};

/* Call it before anything is shared with the reader. */
void grace_add_reader(struct grace *grace, struct loop *owner, struct loop *reader);
/* Calls run(arg, object) after a grace period. Releases run in the order of these calls. */
void grace_defer(struct grace *grace, void (*run)(void *arg, void *object), void *arg, void *object);
/* Defers a call of free. */
void grace_free(struct grace *grace, void *memory);

/* How many releases have yet to run. */
static inline size_t grace_backlog(const struct grace *grace)
{
	return grace->next.len + grace->present.len - grace->released;
}
