/*
 * Loads Linux, as a bzImage or an ELF vmlinux, by its 64-bit boot protocol. The files are not trusted:
 * whatever is no kernel, is cut short or does not fit is refused by name.
 */
#pragma once

#include "vmm-shim/kvm/ram.h"

struct linux_files {
	const char *kernel;
	const char *initrd; /* empty for none */
	const char *cmdline;
};

/* Yields the address at which the first CPU starts, with BOOT_PARAMS_ADDR as its argument. */
int linux_load(const struct ram *ram, const struct linux_files *files, uint64_t *entry, struct err *err);
