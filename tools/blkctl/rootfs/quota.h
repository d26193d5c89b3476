/* The limits on what one filesystem is built from. They bound the time, memory and scratch space it takes. */
#pragma once

#include "base/err.h"

#define ROOTFS_BLOCK_BYTES (4 * KIB)

enum resource {
	RESOURCE_ENTRIES,    /* entries of archives and folders, and the parents that they imply */
	RESOURCE_MEMORY,     /* bytes of names, link targets, xattrs and lists of blocks */
	RESOURCE_LINK_STEPS, /* bytes of the symlink targets that were followed */
	RESOURCE_INPUT,	     /* bytes read */
	RESOURCE_STORED,     /* bytes of the blocks that hold data, even if their file was removed later */
	RESOURCE_COUNT
};

struct quota {
	uint64_t size_bytes;   /* of the filesystem, or 0 for the default */
	bool input_is_on_disk; /* a folder or a whole tar file, which cannot expand as a compressed layer can
				*/
	uint64_t used[RESOURCE_COUNT];
};

/* Fails if `amount` more would pass the limit. */
int quota_check(const struct quota *quota, enum resource resource, uint64_t amount, struct err *err);
/* Checks the amount, and counts it as used. */
int quota_take(struct quota *quota, enum resource resource, uint64_t amount, struct err *err);
