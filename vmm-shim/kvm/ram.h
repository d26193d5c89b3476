/*
 * The guest's memory: one sealed memfd, which disk back ends map too. The guest changes it at any time,
 * so a value read from it is copied before it is checked. Any thread may use it. Pages are numbered by
 * their place in the file.
 */
#pragma once

#include "base/err.h"
#include "vmm-shim/kvm/pageset.h"

struct ram_bank {
	uint64_t guest_addr;
	uint64_t offset_bytes; /* in the file, and from `base` */
	uint64_t len_bytes;
};

/* A memfd, mapped. */
struct shared_file {
	int fd;
	uint8_t *base; /* NULL until it is made */
	uint64_t size_bytes;
};

struct ram {
	int fd;
	uint8_t *base; /* NULL until it is made */
	uint64_t size_bytes;
	struct ram_bank banks[2];
	unsigned bank_count;
	/* vhost-user's dirty log, by guest address: what back ends and our own devices have written. */
	struct shared_file log;
	/*
	 * While a restore loads memory, the pages that are still to come. Our mapping waits for such a page,
	 * but a back end's would find zeroes.
	 */
	struct pageset absent;
	bool is_loading;
};

int shared_file_make(struct shared_file *file, const char *name, uint64_t size_bytes, struct err *err);
void shared_file_free(struct shared_file *file);

/* The size is a multiple of 1 MiB. */
int ram_init(struct ram *ram, uint64_t size_bytes, struct err *err);
void ram_destroy(struct ram *ram);
/* NULL unless the whole range is memory. */
void *ram_at(const struct ram *ram, uint64_t guest_addr, uint64_t len);

/* The next three take a range from ram_at. */

/* Gives its whole pages back to the host. They read as zeroes afterwards. */
void ram_release(const struct ram *ram, const void *start, uint64_t len);
void ram_record_written(const struct ram *ram, const void *start, uint64_t len);
/* Blocks until none of it is absent, or a hole. */
void ram_load(const struct ram *ram, const void *start, uint64_t len);

/* Empties the log into the set. */
void ram_take_written(const struct ram *ram, const struct pageset *written);
struct page_run ram_bank_pages(const struct ram_bank *bank);
