/*
 * The routes of Firecracker's API that blkvm serves, apart from HTTP itself (service.h). Requests run on the
 * main thread: directly before the boot, and in a fiber on the loop after it.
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
	json_t *reply;	/* NULL if there is no body; the caller releases it */
	bool then_halt; /* end the machine once the reply is sent */
};

void vm_request_serve(struct vm_request *request);
