/* Reads a JSON object by a table of fields. An unknown, mistyped or out-of-range field is refused by name. */
#pragma once

#include <jansson.h>

#include "base/err.h"

/*
 * At most one of text, number, flag, ns and json is set. A field that is absent or null leaves that target
 * unchanged.
 */
struct field {
	const char *name;
	char *text; /* a buffer of `max` bytes, including the NUL */
	uint64_t *number;
	bool *flag;
	uint64_t *ns;  /* from a number of seconds, which may have a fraction */
	json_t **json; /* any value, which the object still owns */
	uint64_t min, max;
	bool required;
	/*
	 * For a Firecracker feature that blkvm lacks, `only` is the JSON value that turns the feature off.
	 * Any other value is refused, quoting `remedy` if that is set. If `warning` is set, the value is
	 * accepted instead, and the warning is logged.
	 */
	const char *only, *remedy, *warning;
	bool (*is_off)(const json_t *value); /* optional: recognises other values that turn it off */
};

#define FIELD_TEXT(key, array) .name = (key), .text = (array), .max = sizeof(array)
#define FIELD_NUMBER(key, target, low, high) .name = (key), .number = (target), .min = (low), .max = (high)
#define FIELD_FLAG(key, target) .name = (key), .flag = (target)
/* A rate limit is refused, not ignored with a warning, since other machines may depend on its enforcement. */
#define FIELD_LIMITER(key, advice) .name = (key), .only = "null", .is_off = limiter_is_off, .remedy = (advice)
#define FIELD_DISK_LIMITER FIELD_LIMITER("rate_limiter", "`blkctl limit` limits a disk")

/* As in Firecracker, a token bucket whose size or refill_time is 0 sets no limit. */
bool limiter_is_off(const json_t *limiter);
/* The table ends with a field that has no name. After a failure, some targets may have changed. */
int fields_read(json_t *object, const struct field *fields, struct err *err);
