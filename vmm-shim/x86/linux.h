/*
 * Loads Linux, as a bzImage or an ELF vmlinux, by its 64-bit boot protocol. The files are not trusted: one
 * that is not a kernel, is truncated or does not fit in memory is refused with the reason.
 */
#pragma once

#include "vmm-shim/kvm/ram.h"

struct linux_files {
	const char *kernel;
	const char *initrd; /* empty for none */
	const char *cmdline;
};

/* Sets *entry to the address at which the first vCPU starts, with BOOT_PARAMS_ADDR as its argument. */
int linux_load(const struct ram *ram, const struct linux_files *files, uint64_t *entry, struct err *err);
