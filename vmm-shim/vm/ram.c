#include "vmm-shim/vm/ram.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/units.h"
#include "vmm-shim/x86/layout.h"

int ram_init(struct ram *ram, uint64_t size_bytes, struct err *err)
{
	uint64_t low_bytes = MIN(size_bytes, LOW_RAM_MAX);
	int fd = memfd_create("guest-ram", MFD_CLOEXEC | MFD_ALLOW_SEALING);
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
	*ram = (struct ram){
		.fd = fd,
		.base = base,
		.size_bytes = size_bytes,
		.banks = { { 0, 0, low_bytes }, { HIGH_RAM_ADDR, low_bytes, size_bytes - low_bytes } },
		.bank_count = size_bytes > low_bytes ? 2 : 1,
	};
	return 0;
}

void ram_destroy(struct ram *ram)
{
	if (!ram->base)
		return;
	munmap(ram->base, ram->size_bytes);
	close(ram->fd);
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

/* A hole in the file, unlike MADV_DONTNEED, frees the pages although the back ends map them as well. */
void ram_release(const struct ram *ram, const void *start, uint64_t len)
{
	uint64_t offset = (uint64_t)((const uint8_t *)start - ram->base);
	uint64_t first = roundup(offset, GUEST_PAGE_BYTES);
	uint64_t end = (offset + len) & ~(GUEST_PAGE_BYTES - 1);

	if (first < end)
		fallocate(ram->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)first,
			  (off_t)(end - first));
}
