/*
 * Reads typed values from a JSON body or a query, on the request's thread.
 *
 * Each getter returns whether it stored a value. A handler need not check for errors as it goes: the first
 * mistake is recorded, and fields_finish reports it. fields_finish also refuses any field that no getter has
 * asked for.
 */
#pragma once

#include <jansson.h>

#include "blkd/api/access.h"
#include "blkd/types.h"

enum {
	FIELDS_KNOWN_MAX = 16 /* more fields than any route takes */
};

struct fields {
	json_t *object;
	bool is_query;			     /* in a query, every value is a string */
	const char *known[FIELDS_KNOWN_MAX]; /* the names that getters have asked for */
	size_t known_count;
	struct err mistake;
	const struct tenant *tenant; /* who sent them, or NULL for the operator */
};

/* Returns NULL if the field is absent or null. */
json_t *field_value(struct fields *fields, const char *name);
/* Records a mistake in the named field, unless there is an earlier one. Returns false. */
bool field_refuse(struct fields *fields, const char *name, const char *format, ...) PRINTF_LIKE(3, 4);
void field_require(struct fields *fields, const char *name);

bool field_flag(struct fields *fields, const char *name, bool *out);
/* *out points into fields->object. */
bool field_text(struct fields *fields, const char *name, const char **out);
/* Stores the value's index in choices, which ends with NULL. */
bool field_choice(struct fields *fields, const char *name, const char *const *choices, unsigned *out);
bool field_count(struct fields *fields, const char *name, uint64_t min, uint64_t max, uint64_t *out);
bool field_size(struct fields *fields, const char *name, uint64_t *bytes);
bool field_duration(struct fields *fields, const char *name, uint64_t *ns);
/* Records a refusal by access.h as a mistake in the named field. Returns false. */
bool field_forbid(struct fields *fields, const char *name, const struct err *refusal);
/* Checks a volume's name that the named field holds, and that the sender may use it in this way. */
bool field_check_volume(struct fields *fields, const char *name, const char *volume,
			enum tenant_access access);
bool field_ref(struct fields *fields, const char *name, enum tenant_access access, struct ref_name *out);
/* Returns an array of 1 to max different strings, or NULL if the field is absent or wrong. */
json_t *field_texts(struct fields *fields, const char *name, size_t max);
/* Reads a required array of REFs, which must be the sender's own. The caller frees the result. */
struct ref_name *field_refs(struct fields *fields, const char *name, size_t max, size_t *count);

int fields_finish(const struct fields *fields, struct err *err);
