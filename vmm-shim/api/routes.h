/*
 * The part of Firecracker's API that blkvm answers, with no HTTP in it. It runs on the main thread: directly
 * before the boot, and as a fiber on the loop after it.
 */
#pragma once

#include <jansson.h>

#include "vmm-shim/monitor.h"

struct vm_request {
	struct monitor *monitor;
	const char *method, *path;
	const char *body;
	size_t body_len;

	int status;
	json_t *reply;	/* NULL for none; the caller releases it */
	bool then_halt; /* once the reply is sent */
};

void vm_request_serve(struct vm_request *request);
