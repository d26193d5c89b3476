/*
 * Survives SIGBUS in a shared mapping, as when a front end shrinks its memory file or a device fails
 * under a mapped file. The whole mapping turns into private zero pages and `tripped` is set; the owner
 * looks at that after its accesses. A guard covers accesses by the thread that added it.
 */
#pragma once

#include <signal.h>

#include "base/list.h"

struct busguard {
	volatile sig_atomic_t tripped;
	void *start;
	size_t len;
	struct link link;
};

/* start and len are those that mmap was given and returned. */
void busguard_add(struct busguard *guard, void *start, size_t len);
void busguard_remove(struct busguard *guard);
