/*
 * A read-only command reads a head and then the maps that the head names, without making them GC roots. If
 * the head changes in between and the collector runs, those maps are gone, which looks like damage. So such a
 * command starts again from the head, and reports only damage that persists.
 */
#pragma once

#include <errno.h>

enum {
	/*
	 * Each false alarm needs another change of the head and another collection, so a few tries are
	 * enough.
	 */
	RETRY_AFTER_GC_TRIES = 4
};

/* Evaluates to the call's last result. The call must be safe to repeat. */
#define RETRY_AFTER_GC(call)                                                                         \
	({                                                                                           \
		int result_ = -EBADMSG;                                                              \
		for (int tries_ = 0; result_ == -EBADMSG && tries_ < RETRY_AFTER_GC_TRIES; tries_++) \
			result_ = (call);                                                            \
		result_;                                                                             \
	})
