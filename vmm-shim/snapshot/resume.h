/* The monitor's part in a restore: gives a new machine its saved state, and sees its memory in and its guest
 * woken. */
#pragma once

#include "base/mem.h"
#include "vmm-shim/snapshot/capture.h"

struct resume {
	/* Set by whoever makes it. */
	struct saved_machine *saved; /* it is taken over */
	VEC(struct page_run) hot;
	bool eager;
	/*
	 * A pool's socket, or -1. We send a byte once we are ready, and are sent one when we are claimed. If
	 * it ends before that, so does the machine.
	 */
	int pool_fd;

	/* Set by the monitor. The calls come from the pager's thread, while the loop may be waiting for a
	 * page. */
	struct fault_log *faults;
	void *owner;
	void (*failed)(void *owner, const struct err *err);
	void (*tick)(void *owner);

	struct capture *capture;
	struct pager *pager;
	struct task loaded;
	struct watch pool_watch;
	bool has_tried_to_wake;
};

/* Before the process is confined. It leaves no thread. */
int resume_load(struct resume *resume, struct capture *capture, struct err *err);
/* After that, and before the vCPUs start. */
int resume_start(struct resume *resume, struct err *err);
