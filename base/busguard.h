/*
 * Lets the process survive SIGBUS in a shared mapping, as when a front end shrinks its memory file or a
 * device fails under a mapped file. The whole mapping turns into private zero pages and `tripped` is set; the
 * owner checks that after its accesses. A guard belongs to the thread that added it, and covers only that
 * thread's accesses.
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

/* start and len must describe a whole mapping, as it was made with mmap. */
void busguard_add(struct busguard *guard, void *start, size_t len);
void busguard_remove(struct busguard *guard);
