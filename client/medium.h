/* A disk, or a part of one, that is read through a callback. */
#pragma once

#include "base/err.h"

struct medium {
	/* Returns 0 or a negative errno. The offset counts from the start of the whole disk. */
	int (*read)(void *arg, uint64_t offset_bytes, void *out, size_t len);
	void *arg;
	uint64_t size_bytes;
	uint64_t start_bytes;  /* where this part lies on the whole disk */
	uint32_t sector_bytes; /* 0 if it is not known, as for an image */
};

/* Returns -ERANGE, and does not call back, unless the range lies within the medium. */
static inline int medium_read(const struct medium *medium, uint64_t offset_bytes, void *out, size_t len)
{
	if (!range_fits(offset_bytes, len, medium->size_bytes))
		return -ERANGE;
	return medium->read(medium->arg, medium->start_bytes + offset_bytes, out, len);
}
