/* Maps what front ends share, within limits that keep them from using up the daemon's address space. */
#include "vhost/memory.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/check.h"
#include "base/mem.h"
#include "base/units.h"

/* One disk's limits: far above a real guest's needs, but a small part of the process's limits. */
#define ACCOUNT_BYTES_MAX (4 * TIB)
#define ACCOUNT_MAPPINGS_MAX 1024
/* Half of the address space and mappings that Linux gives a process, so that malloc always has the rest. */
#define PROCESS_BYTES_MAX (64 * TIB)
#define PROCESS_MAPPINGS_MAX 32768
/* Pages are dropped in steps, because every mmap in the process waits meanwhile. One takes about 1 ms. */
#define UNMAP_STEP_BYTES (32 * MIB)

static _Atomic uint64_t process_bytes;
static atomic_uint process_mappings;

static void refund(struct mapping_account *account, uint64_t len)
{
	ASSERT(account->count > 0 && account->bytes >= len);
	account->bytes -= len;
	account->count--;
	process_bytes -= len;
	process_mappings--;
}

static int charge(struct mapping_account *account, uint64_t len, struct err *err)
{
	bool process_full = atomic_fetch_add(&process_bytes, len) + len > PROCESS_BYTES_MAX;

	process_full |= atomic_fetch_add(&process_mappings, 1) >= PROCESS_MAPPINGS_MAX;
	account->bytes += len;
	account->count++;
	if (!process_full && account->bytes <= ACCOUNT_BYTES_MAX && account->count <= ACCOUNT_MAPPINGS_MAX)
		return 0;
	refund(account, len);
	if (process_full)
		return err_set(err, -ENOMEM, "the front ends of all disks together share too much memory");
	return err_set(err, -ENOMEM, "a disk's front ends may share at most %s of memory, in %d mappings",
		       size_text(ACCOUNT_BYTES_MAX).text, ACCOUNT_MAPPINGS_MAX);
}

int mapping_open(struct mapping_account *account, int fd, uint64_t file_offset, uint64_t size_bytes,
		 struct mapping **out, struct err *err)
{
	uint64_t page_bytes = 4096, lead_bytes, len;
	struct stat file;
	uint8_t *start;
	int rc;

	if (fstat(fd, &file) < 0 || !S_ISREG(file.st_mode))
		return err_set(err, -EINVAL, "shared memory must be a memfd or a regular file");
	if (!size_bytes || !range_fits(file_offset, size_bytes, (uint64_t)file.st_size))
		return err_set(err, -EINVAL, "cannot share %" PRIu64 " bytes at %" PRIu64 " of a file of %jd",
			       size_bytes, file_offset, (intmax_t)file.st_size);
	/* hugetlbfs maps only whole huge pages, and gives their size here. */
	if (file.st_blksize > 4096 && powerof2(file.st_blksize))
		page_bytes = (uint64_t)file.st_blksize;
	lead_bytes = file_offset % page_bytes;
	len = div_round_up(lead_bytes + size_bytes, page_bytes) * page_bytes;
	/* The clamp is above a disk's limit, so a huge length still fails, but cannot overflow the totals. */
	rc = charge(account, MIN(len, PROCESS_BYTES_MAX / 8), err);
	if (rc < 0)
		return rc;
	start = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, fd,
		     (off_t)(file_offset - lead_bytes));
	if (start == MAP_FAILED) {
		refund(account, len);
		return err_sys(err, "cannot map %s of shared memory", size_text(len).text);
	}
	madvise(start, len, MADV_DONTDUMP);
	*out = NEW(struct mapping);
	**out = (struct mapping){ .data = start + lead_bytes,
				  .size_bytes = size_bytes,
				  .file_offset = file_offset,
				  .fd = -1,
				  .refcount = 1,
				  .account = account };
	busguard_add(&(*out)->guard, start, len);
	if (!account->retains_fds || ((*out)->fd = fcntl(fd, F_DUPFD_CLOEXEC, 0)) >= 0)
		return 0;
	rc = err_sys(err, "cannot keep a shared memory file open");
	mapping_decref(*out);
	*out = NULL;
	return rc;
}

/* If the front end has gone, this is also where the kernel frees all of the guest's pages. */
static void unmapping_run(struct work *work)
{
	struct mapping *mapping = container_of(work, struct mapping, unmapping);
	uint8_t *start = (uint8_t *)mapping->guard.start;

	for (size_t done = 0; mapping->guard.len - done > UNMAP_STEP_BYTES; done += UNMAP_STEP_BYTES)
		madvise(start + done, UNMAP_STEP_BYTES, MADV_DONTNEED);
	munmap(start, mapping->guard.len);
	cleanup_close(&mapping->fd);
}

static void unmapping_done(struct work *work)
{
	struct mapping *mapping = container_of(work, struct mapping, unmapping);
	struct mapping_account *account = mapping->account;

	refund(account, mapping->guard.len);
	account->unmapping_count--;
	free(mapping);
	if (account->count == 0 && account->on_empty)
		loop_defer(account->loop, account->on_empty);
}

void mapping_decref(struct mapping *mapping)
{
	ASSERT(!mapping || mapping->refcount > 0);
	if (!mapping || --mapping->refcount)
		return;
	busguard_remove(&mapping->guard);
	mapping->unmapping = (struct work){ .run = unmapping_run, .done = unmapping_done };
	mapping->account->unmapping_count++;
	loop_offload(mapping->account->loop, &mapping->unmapping, WORK_CLEANUP);
}

static struct memory *memory_with_room(size_t count)
{
	struct memory *memory = mem_zalloc(1, sizeof(*memory) + count * sizeof(memory->regions[0]));

	memory->refcount = 1;
	return memory;
}

struct memory *memory_new(void)
{
	return memory_with_room(0);
}

void memory_free(struct memory *memory)
{
	ASSERT(memory->refcount == 0);
	for (size_t i = 0; i < memory->count; i++)
		mapping_decref(memory->regions[i].mapping);
	free(memory);
}

static void copy_regions(struct memory *to, const struct memory *from, size_t first, size_t end)
{
	for (size_t i = first; i < end; i++) {
		to->regions[to->count++] = from->regions[i];
		from->regions[i].mapping->refcount++;
	}
}

int memory_add(struct memory **memory, struct mapping_account *account, const struct vhost_region *place,
	       int fd, struct err *err)
{
	struct memory *old = *memory;
	struct mapping *mapping;
	size_t before = 0;
	int rc;

	if (old->count == MEMORY_REGIONS_MAX)
		return err_set(err, -ENOSPC, "a guest may have at most %d memory regions",
			       MEMORY_REGIONS_MAX);
	if (!range_fits(place->guest_address, place->size_bytes, UINT64_MAX) ||
	    !range_fits(place->front_address, place->size_bytes, UINT64_MAX))
		return err_set(err, -EINVAL, "a memory region wraps around the address space");
	for (size_t i = 0; i < old->count; i++) {
		const struct vhost_region *other = &old->regions[i].place;

		if (other->guest_address + other->size_bytes <= place->guest_address)
			before++;
		else if (other->guest_address < place->guest_address + place->size_bytes)
			return err_set(err, -EINVAL, "memory regions overlap at %#" PRIx64,
				       MAX(place->guest_address, other->guest_address));
	}
	rc = mapping_open(account, fd, place->file_offset, place->size_bytes, &mapping, err);
	if (rc < 0)
		return rc;
	*memory = memory_with_room(old->count + 1);
	copy_regions(*memory, old, 0, before);
	(*memory)->regions[(*memory)->count++] = (struct memory_region){ *place, mapping->data, mapping };
	copy_regions(*memory, old, before, old->count);
	memory_decref(old);
	return 0;
}

int memory_remove(struct memory **memory, const struct vhost_region *place, struct err *err)
{
	struct memory *old = *memory;

	for (size_t i = 0; i < old->count; i++) {
		const struct vhost_region *other = &old->regions[i].place;

		if (other->guest_address != place->guest_address || other->size_bytes != place->size_bytes ||
		    other->front_address != place->front_address)
			continue;
		*memory = memory_with_room(old->count - 1);
		copy_regions(*memory, old, 0, i);
		copy_regions(*memory, old, i + 1, old->count);
		memory_decref(old);
		return 0;
	}
	return err_set(err, -ENOENT, "there is no memory region to remove at %#" PRIx64,
		       place->guest_address);
}

bool memory_is_lost(const struct memory *memory)
{
	for (size_t i = 0; i < memory->count; i++) {
		if (mapping_is_lost(memory->regions[i].mapping))
			return true;
	}
	return false;
}

void *memory_at_front_address(const struct memory *memory, uint64_t address, uint64_t len)
{
	for (size_t i = 0; i < memory->count; i++) {
		const struct memory_region *region = &memory->regions[i];
		uint64_t within = address - region->place.front_address;

		if (range_fits(within, len, region->place.size_bytes))
			return region->data + within;
	}
	return NULL;
}

bool memory_read(const struct memory *memory, uint64_t guest_address, void *out, size_t len)
{
	for (uint64_t done = 0, step; done < len; done += step) {
		const uint8_t *data;

		step = len - done;
		data = memory_at(memory, guest_address + done, &step);
		if (!data)
			return false;
		memcpy((uint8_t *)out + done, data, step);
	}
	return true;
}

void dirty_log_set(struct mapping *log, uint64_t guest_address, uint64_t len)
{
	uint64_t last_page = (guest_address + len - 1) / VHOST_LOG_PAGE_BYTES;

	if (!len)
		return;
	for (uint64_t page = guest_address / VHOST_LOG_PAGE_BYTES;
	     page <= last_page && page / 8 < log->size_bytes; page++)
		__atomic_fetch_or(&log->data[page / 8], (uint8_t)(1u << page % 8), __ATOMIC_RELEASE);
}

void dirty_log_set_buffer(struct mapping *log, const struct memory *memory, const void *data, size_t len)
{
	for (size_t i = 0; i < memory->count; i++) {
		const struct memory_region *region = &memory->regions[i];
		uint64_t within = (uintptr_t)data - (uintptr_t)region->data;

		if (within < region->place.size_bytes)
			dirty_log_set(log, region->place.guest_address + within, len);
	}
}
