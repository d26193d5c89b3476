/*
 * Loads the absent pages of a restored guest from its memory volume, on a thread that never touches guest
 * memory. With userfaultfd the guest runs meanwhile: what it waits for comes first, then the hot pages, then
 * the rest. It needs no KVM. While the daemon is away it is dialled again without end.
 */
#pragma once

#include "vmm-shim/snapshot/image.h"

enum {
	PAGER_CLUSTER_PAGES = 16, /* a fault loads this many, as the store holds them in one frame */
	PAGER_FAULTS_MAX = 4096,
};

/* The clusters that the guest waited for, in order. It may lie in memory that another process reads. */
struct fault_log {
	_Atomic bool is_complete; /* all memory is loaded */
	_Atomic uint32_t count;
	uint32_t clusters[PAGER_FAULTS_MAX];
};

struct pager_config {
	struct image *image; /* the pager's until it has finished; its stored pages are all absent */
	bool eager;
	const struct page_run *hot; /* within memory; it outlives the pager */
	size_t hot_count;
	struct fault_log *faults;
	/* These are called on the pager's thread. */
	void *owner;
	void (*finished)(void *owner);
	/* A page cannot be read. Whoever waits for it waits for ever. */
	void (*failed)(void *owner, const struct err *err);
	/* About once a second. */
	void (*tick)(void *owner);
};

struct pager;

/* It is eager after all, with a log line, if userfaultfd is not to be had. */
int pager_new(const struct pager_config *config, struct pager **out, struct err *err);
/* Only once it has been stopped. */
void pager_free(struct pager *pager);
/* An eager one returns when it has finished. */
int pager_start(struct pager *pager, struct err *err);
/* Ends the thread, for as long as the process must have only one. It can be started again. */
void pager_stop(struct pager *pager);
/* Loads the rest now, and does not hold back for the guest's sake. */
void pager_hurry(struct pager *pager);
