/* Lets one fiber at a time through a step that waits. A zeroed lock is free. */
#pragma once

#include "base/fiber.h"

struct lock {
	bool is_held;
	struct waitq freed;
};

/* May wait, until the fiber's deadline. */
static inline int lock_take(struct lock *lock, struct err *err)
{
	while (lock->is_held) {
		int rc = fiber_wait_until_deadline(&lock->freed, "the other store", err);

		if (rc < 0)
			return rc;
	}
	lock->is_held = true;
	return 0;
}

static inline void lock_release(struct lock *lock)
{
	ASSERT(lock->is_held);
	lock->is_held = false;
	waitq_wake(&lock->freed);
}
