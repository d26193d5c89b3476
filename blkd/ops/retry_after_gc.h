/*
 * A command that only looks reads a head, and then the maps that it names, without pinning them. If the head
 * changes in between and the collector runs, those maps are gone, which looks like damage. So such a command
 * starts again from the head, and reports only damage that lasts.
 */
#pragma once

#include <errno.h>

enum {
	/* Each try that fails in vain takes another change of the head and another run of the collector. */
	RETRY_AFTER_GC_TRIES = 4
};

/* Yields the result of the call, which must be safe to repeat. */
#define RETRY_AFTER_GC(call)                                                                         \
	({                                                                                           \
		int result_ = -EBADMSG;                                                              \
		for (int tries_ = 0; result_ == -EBADMSG && tries_ < RETRY_AFTER_GC_TRIES; tries_++) \
			result_ = (call);                                                            \
		result_;                                                                             \
	})
