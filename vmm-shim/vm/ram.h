/*
 * The guest's memory: one sealed memfd, which disk back ends map too. The guest changes it at any time,
 * so a value read from it is copied before it is checked. Any thread may use it.
 */
#pragma once

#include "base/err.h"

struct ram_bank {
	uint64_t guest_addr;
	uint64_t offset_bytes; /* in the file, and from `base` */
	uint64_t len_bytes;
};

struct ram {
	int fd;
	uint8_t *base; /* NULL until it is made */
	uint64_t size_bytes;
	struct ram_bank banks[2];
	unsigned bank_count;
};

int ram_init(struct ram *ram, uint64_t size_bytes, struct err *err);
void ram_destroy(struct ram *ram);
/* NULL unless the whole range is memory. */
void *ram_at(const struct ram *ram, uint64_t guest_addr, uint64_t len);
/* Gives the whole pages within a range from ram_at back to the host. They read as zeroes afterwards. */
void ram_release(const struct ram *ram, const void *start, uint64_t len);
