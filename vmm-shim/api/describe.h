/*
 * Converts between a machine's spec and the JSON of Firecracker's API. These functions change nothing but the
 * spec, and a refused request leaves the spec as it was.
 */
#pragma once

#include <jansson.h>

#include "vmm-shim/vm/spec.h"

/* Applies a request's body to the spec. `id` is the last part of the request's path, if the route has one. */
typedef int describe_fn(struct vm_spec *spec, const char *id, json_t *body, struct err *err);

describe_fn describe_put_machine, describe_patch_machine, describe_put_boot_source, describe_put_drive,
	describe_put_nic, describe_put_vsock, describe_put_balloon, describe_patch_balloon;

/* Returns the drive's index, or spec->disk_count if no drive has that id. */
unsigned describe_find_drive(const struct vm_spec *spec, const char *id);
/* Returns the body of GET /vm/config. Its members are the bodies of the other GET requests. */
json_t *describe_all(const struct vm_spec *spec);
