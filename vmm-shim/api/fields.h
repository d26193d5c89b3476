/* Reads a request's JSON object by a table. Whatever is unknown, mistyped or out of range is refused by name.
 */
#pragma once

#include <jansson.h>

#include "base/err.h"

/* At most one of the first three is set. A field that is absent or null leaves its target alone. */
struct field {
	const char *name;
	char *text; /* of max bytes, with the NUL */
	uint64_t *number;
	bool *flag;
	uint64_t min, max;
	bool required;
	/* For a feature of Firecracker that we lack: the JSON value that turns it off, the only one taken. */
	const char *only;
};

#define FIELD_TEXT(key, array) .name = (key), .text = (array), .max = sizeof(array)
#define FIELD_NUMBER(key, target, low, high) .name = (key), .number = (target), .min = (low), .max = (high)
#define FIELD_FLAG(key, target) .name = (key), .flag = (target)

/* The table ends with a field that has no name. After a failure, targets may have changed. */
int fields_read(json_t *object, const struct field *fields, struct err *err);
