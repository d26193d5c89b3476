/*
 * Lets the process survive SIGBUS in a shared mapping, as when a front end shrinks its memory file or a
 * device fails under a mapped file. The whole mapping turns into private zero pages and `tripped` is set; the
 * owner checks that after its accesses. A guard covers the accesses of all threads.
 */
#pragma once

#include <stdatomic.h>

#include "base/list.h"

struct busguard {
	atomic_bool tripped;
	void *start;
	size_t len;
	struct link link;
};

/* start and len must describe a whole mapping, as it was made with mmap. */
void busguard_add(struct busguard *guard, void *start, size_t len);
void busguard_remove(struct busguard *guard);
