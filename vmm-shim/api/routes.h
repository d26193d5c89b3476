/*
 * The routes of a machine's API, apart from HTTP itself (service.h). Firecracker's run on the main thread:
 * directly before the boot, and in a fiber on the loop after it. docs/blkvm-openapi.yaml describes them all.
 */
#pragma once

#include "vmm-shim/api/describe.h"
#include "vmm-shim/api/server.h"
#include "vmm-shim/monitor.h"

enum vm_stage {
	ANY_TIME,
	BEFORE_BOOT,
	AFTER_BOOT,
};

struct vm_call;

struct vm_route {
	const char *method;
	const char *path; /* a trailing slash, except in "/" itself, means that an id follows */
	enum vm_stage stage;
	describe_fn *describe;
	int (*act)(const struct vm_call *call, struct err *err);
	struct long_route exchange; /* if set, it alone serves the route after the boot */
};

/* It ends with a route that has no path. */
extern const struct vm_route vm_routes[];

const struct vm_route *vm_route_find(const char *method, const char *path);
void vm_request_serve(struct monitor *monitor, struct vm_request *request);
