/* What a running process costs the machine, from /proc. */
#pragma once

#include "tests/rig/process.h"

struct usage {
	uint64_t resident_bytes; /* all, with libraries and mapped files */
	uint64_t peak_resident_bytes;
	uint64_t heap_bytes;   /* anonymous memory */
	uint64_t shared_bytes; /* the pages of guests' memory and in-flight regions that it has touched */
	uint64_t page_table_bytes;
	uint64_t own_bytes; /* what the kernel cannot drop: anonymous and shared memory, and page tables */
	uint64_t threads;
	double cpu_ms;
};

struct usage usage_of(const struct process *process);
