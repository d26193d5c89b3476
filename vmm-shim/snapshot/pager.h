/*
 * The pager loads a restored guest's absent pages from its memory volume. It has a thread of its own, which
 * never touches guest memory and so cannot fault. With userfaultfd the guest runs meanwhile, and pages are
 * loaded in this order: those that the guest waits for, the hot set, and the rest. If the daemon goes away,
 * the pager keeps trying to reconnect. It does not use KVM.
 */
#pragma once

#include "vmm-shim/snapshot/image.h"

enum {
	PAGER_CLUSTER_PAGES = 16, /* a fault loads this many pages, since the store holds them in one frame */
	/* Bounds the fault log, and so what one restore adds to the hot set, to 256 MiB of pages. */
	PAGER_FAULTS_MAX = 4096,
	PAGER_DEVICES_MAX = VM_NICS_MAX + 1,
};

/* The clusters that the guest waited for, in order. It may be in memory that another process reads. */
struct fault_log {
	_Atomic bool is_complete; /* all memory is loaded */
	_Atomic uint32_t count;
	uint32_t clusters[PAGER_FAULTS_MAX];
};

struct pager_config {
	struct image *image; /* owned by the pager until it finishes; all its stored pages start out absent */
	bool eager;
	const struct page_run *hot; /* must lie within guest memory, and outlive the pager */
	size_t hot_count;
	struct fault_log *faults;
	/*
	 * The userfaultfds of the device processes, which map guest memory at the same address as we do. The
	 * pager takes ownership of them. If one is -1, the pager is eager.
	 */
	int device_fds[PAGER_DEVICES_MAX];
	unsigned device_count;
	/* These are called on the pager's thread. */
	void *owner;
	void (*finished)(void *owner);
	/* Called if a page cannot be read. A thread that is waiting for the page is never woken. */
	void (*failed)(void *owner, const struct err *err);
	/* Called about once a second. */
	void (*tick)(void *owner);
};

struct pager;

/* If userfaultfd is not permitted, the pager logs that and becomes eager. */
int pager_new(const struct pager_config *config, struct pager **out, struct err *err);
/* The pager must be stopped. */
void pager_free(struct pager *pager);
/* An eager pager loads all memory before this returns. */
int pager_start(struct pager *pager, struct err *err);
/* Ends the pager's thread, as confining the process requires. The pager can be started again. */
void pager_stop(struct pager *pager);
/* Loads the remaining pages at once, without the delay that leaves the CPU to the guest. */
void pager_hurry(struct pager *pager);
