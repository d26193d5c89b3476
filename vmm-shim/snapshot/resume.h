/*
 * The monitor's part of a restore: gives a new machine its saved state, has the pager load its memory, and
 * has the agent refresh the guest's identity (wake.h). The struct is owned by the loop's thread.
 */
#pragma once

#include "base/mem.h"
#include "vmm-shim/snapshot/capture.h"

struct resume {
	/* The caller sets these. */
	struct saved_machine *saved; /* freed by resume_load */
	VEC(struct page_run) hot;
	bool eager;
	/*
	 * The socket to a pool, or -1. We send a byte when the machine is ready, and receive one when it is
	 * claimed. If the socket closes before that, the machine ends.
	 */
	int pool_fd;

	/*
	 * The monitor sets these. The callbacks run on the pager's thread, as the loop may be blocked on a
	 * page.
	 */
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

/* Restores the state. Call it before the process is confined; it leaves no thread running. */
int resume_load(struct resume *resume, struct capture *capture, struct err *err);
/* Restarts the pager and starts waking the guest. Call it after confinement, before the vCPUs start. */
int resume_start(struct resume *resume, struct err *err);
/* Ends the machine if it is a pool's and has not been claimed. The pool cannot hand it out afterwards. */
void resume_leave_pool(const struct resume *resume);
