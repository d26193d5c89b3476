/*
 * The guest's memory: one sealed memfd, which the disks' back ends and the device processes map too. Any
 * thread may use it. The guest can change it at any time, so copy a value out before checking it. Pages are
 * numbered by their position in the file, not by their guest address.
 */
#pragma once

#include "base/err.h"
#include "vmm-shim/kvm/pageset.h"

struct ram_bank {
	uint64_t guest_addr;
	uint64_t offset_bytes; /* in the file, and so from ram.base */
	uint64_t len_bytes;
};

/* A memfd and its mapping. */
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
	/*
	 * vhost-user's dirty log, by guest address: the pages that back ends and our own devices have
	 * written.
	 */
	struct shared_file log;
	/*
	 * The pages that a restore has yet to load. Touching such a page through a mapping with a userfaultfd
	 * blocks until it is loaded, but a back end's mapping would find zeroes.
	 */
	struct pageset absent;
	bool is_loading;
};

int shared_file_make(struct shared_file *file, const char *name, uint64_t size_bytes, struct err *err);
void shared_file_free(struct shared_file *file);

/* The size must be a multiple of 1 MiB. */
int ram_init(struct ram *ram, uint64_t size_bytes, struct err *err);
void ram_destroy(struct ram *ram);
/* Translates a guest address. Returns NULL unless the whole range is in guest memory. */
void *ram_at(const struct ram *ram, uint64_t guest_addr, uint64_t len);

/*
 * Returns a userfaultfd for this process's mapping, or -1. It must also catch faults in kernel mode, such as
 * KVM's, which needs privilege or access to /dev/userfaultfd.
 */
int ram_watch_faults(const struct ram *ram);

/* The next three take a range from ram_at. */

/* Gives the whole pages of the range back to the host. They read as zeroes afterwards. */
void ram_release(const struct ram *ram, const void *start, uint64_t len);
void ram_record_written(const struct ram *ram, const void *start, uint64_t len);
/* Touches each page of the range, and so blocks until none of them is absent or a hole. */
void ram_load(const struct ram *ram, const void *start, uint64_t len);

/* Moves the pages in the dirty log to `written`. */
void ram_take_written(const struct ram *ram, const struct pageset *written);
struct page_run ram_bank_pages(const struct ram_bank *bank);
