/*
 * The settings that a restored machine takes over from the saved one. They are kept as labels of the sandbox
 * snapshot, which every release stores and shows. The daemon itself keeps the settings of the disks.
 */
#pragma once

#include <jansson.h>

#include "base/util.h"

/* Each is 0 if there is none. */
struct inherited {
	uint64_t cpu_percent, memory_limit_bytes;
	uint64_t every_ns; /* the interval at which the machine added to this series */
	/* Only a sandbox with a lasting name saves these, for when it boots afresh. */
	uint64_t cpu_count, memory_bytes;
};

/* A series with a writer keeps the labels that a snapshot leaves out, so it needs the zeroes too. */
json_t *inherited_to_labels(const struct inherited *settings, bool with_zeroes);
/* Anyone may have written the labels. One that is malformed or out of range counts as absent. */
struct inherited inherited_from_labels(const json_t *labels);
