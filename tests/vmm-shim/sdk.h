/* Imitates how firecracker-go-sdk starts a machine: its command line, and its default handlers' requests. */
#pragma once

#include "tests/vmm-shim/sandbox.h"

#define SDK_MACHINE_ID "6f1c0c5e-8a0b-4d55-9a57-3f0e6f6f2b1d"

struct sdk_config {
	const char *kernel, *initrd, *kernel_args;
	const char *root_path, *log_path, *tap;
};

/* Starts blkvm and sends every request before InstanceStart, which is left to the caller. */
struct sandbox sdk_configure(struct sdk_config config);
