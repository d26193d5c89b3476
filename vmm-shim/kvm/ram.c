/* The memory file has up to two banks: one below the devices' addresses, and one from 4 GiB up. */
#include "vmm-shim/kvm/ram.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/mem.h"
#include "base/units.h"
#include "vmm-shim/kvm/layout.h"

int shared_file_make(struct shared_file *file, const char *name, uint64_t size_bytes, struct err *err)
{
	int fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
	void *base = MAP_FAILED;

	if (fd >= 0 && ftruncate(fd, (off_t)size_bytes) == 0 &&
	    fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0)
		base = mmap(NULL, size_bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, fd, 0);
	if (base == MAP_FAILED) {
		int rc = err_sys(err, "cannot make %s of guest memory", size_text(size_bytes).text);

		if (fd >= 0)
			close(fd);
		return rc;
	}
	madvise(base, size_bytes, MADV_DONTDUMP);
	*file = (struct shared_file){ fd, base, size_bytes };
	return 0;
}

void shared_file_free(struct shared_file *file)
{
	if (!file->base)
		return;
	munmap(file->base, file->size_bytes);
	close(file->fd);
	file->base = NULL;
}

int ram_init(struct ram *ram, uint64_t size_bytes, struct err *err)
{
	uint64_t low_bytes = MIN(size_bytes, LOW_RAM_MAX), end = HIGH_RAM_ADDR + size_bytes - low_bytes;
	struct shared_file file = { 0 }, log = { 0 };
	int rc = shared_file_make(&file, "guest-ram", size_bytes, err);

	if (rc == 0)
		rc = shared_file_make(&log, "dirty-log", end / GUEST_PAGE_BYTES / 8, err);
	if (rc < 0) {
		shared_file_free(&file);
		return rc;
	}
	*ram = (struct ram){
		.fd = file.fd,
		.base = file.base,
		.size_bytes = size_bytes,
		.banks = { { 0, 0, low_bytes }, { HIGH_RAM_ADDR, low_bytes, size_bytes - low_bytes } },
		.bank_count = size_bytes > low_bytes ? 2 : 1,
		.log = log,
		.absent = pageset_new(size_bytes / GUEST_PAGE_BYTES),
	};
	return 0;
}

void ram_destroy(struct ram *ram)
{
	shared_file_free(&(struct shared_file){ ram->fd, ram->base, ram->size_bytes });
	shared_file_free(&ram->log);
	pageset_free(&ram->absent);
	ram->base = NULL;
}

void *ram_at(const struct ram *ram, uint64_t guest_addr, uint64_t len)
{
	for (unsigned i = 0; i < ram->bank_count; i++) {
		const struct ram_bank *bank = &ram->banks[i];

		if (guest_addr >= bank->guest_addr &&
		    range_fits(guest_addr - bank->guest_addr, len, bank->len_bytes))
			return ram->base + bank->offset_bytes + (guest_addr - bank->guest_addr);
	}
	return NULL;
}

int ram_watch_faults(const struct ram *ram)
{
	struct uffdio_register watch = { .range = { (uintptr_t)ram->base, ram->size_bytes },
					 .mode = UFFDIO_REGISTER_MODE_MISSING };
	int fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK);

	if (fd < 0) {
		AUTO_CLOSE int device_fd = open("/dev/userfaultfd", O_RDWR | O_CLOEXEC);

		fd = device_fd < 0 ? -1 : ioctl(device_fd, USERFAULTFD_IOC_NEW, O_CLOEXEC | O_NONBLOCK);
	}
	if (fd >= 0 && ioctl(fd, UFFDIO_API, &(struct uffdio_api){ .api = UFFD_API }) == 0 &&
	    ioctl(fd, UFFDIO_REGISTER, &watch) == 0)
		return fd;
	cleanup_close(&fd);
	return -1;
}

/* Returns every page that the range touches. */
static struct page_run pages_of(const struct ram *ram, const void *start, uint64_t len)
{
	uint64_t offset = (uint64_t)((const uint8_t *)start - ram->base), first = offset / GUEST_PAGE_BYTES;

	return (struct page_run){ first, len ? div_round_up(offset + len, GUEST_PAGE_BYTES) - first : 0 };
}

/* Punches a hole in the file. Unlike MADV_DONTNEED, that frees the pages although back ends map them too. */
void ram_release(const struct ram *ram, const void *start, uint64_t len)
{
	uint64_t offset = (uint64_t)((const uint8_t *)start - ram->base);
	uint64_t first = roundup(offset, GUEST_PAGE_BYTES);
	uint64_t end = (offset + len) & ~(GUEST_PAGE_BYTES - 1);

	if (first >= end)
		return;
	if (ram->is_loading)
		pageset_remove(&ram->absent, pages_of(ram, ram->base + first, end - first));
	fallocate(ram->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)first, (off_t)(end - first));
	ram_record_written(ram, ram->base + first, end - first);
}

void ram_record_written(const struct ram *ram, const void *start, uint64_t len)
{
	struct pageset log = { (uint64_t *)ram->log.base, ram->log.size_bytes * 8 };
	struct page_run run = pages_of(ram, start, len);

	if (run.first >= LOW_RAM_MAX / GUEST_PAGE_BYTES)
		run.first += (HIGH_RAM_ADDR - LOW_RAM_MAX) / GUEST_PAGE_BYTES;
	pageset_add(&log, run);
}

/*
 * Holes are touched too. If a back end faulted on a hole, the kernel might give it a huge page, which would
 * put zeroes in place of the absent pages nearby.
 */
void ram_load(const struct ram *ram, const void *start, uint64_t len)
{
	struct page_run run = pages_of(ram, start, len);

	for (uint64_t page = run.first; page < run.first + run.count; page++)
		(void)*(const volatile uint8_t *)(ram->base + page * GUEST_PAGE_BYTES);
}

struct page_run ram_bank_pages(const struct ram_bank *bank)
{
	return (struct page_run){ bank->offset_bytes / GUEST_PAGE_BYTES, bank->len_bytes / GUEST_PAGE_BYTES };
}

void ram_take_written(const struct ram *ram, const struct pageset *written)
{
	for (const struct ram_bank *bank = ram->banks; bank < ram->banks + ram->bank_count; bank++)
		pageset_take(written, ram_bank_pages(bank),
			     (uint64_t *)ram->log.base + bank->guest_addr / GUEST_PAGE_BYTES / 64);
}
