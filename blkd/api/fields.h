/*
 * Reads typed values from a JSON body or a query. A getter returns whether it stored a value, and the first
 * mistake is kept for fields_finish, which also refuses whatever no getter asked for.
 */
#pragma once

#include <jansson.h>

#include "blkd/types.h"

enum {
	FIELDS_KNOWN_MAX = 16
};

struct fields {
	json_t *object;
	bool is_query; /* so every value is a string */
	const char *known[FIELDS_KNOWN_MAX];
	size_t known_count;
	struct err mistake;
};

/* NULL if absent or null. */
json_t *field_value(struct fields *fields, const char *name);
/* Notes a mistake in the named field, and returns false. */
bool field_refuse(struct fields *fields, const char *name, const char *format, ...) PRINTF_LIKE(3, 4);
void field_require(struct fields *fields, const char *name);

bool field_flag(struct fields *fields, const char *name, bool *out);
/* The text lives as long as the object. */
bool field_text(struct fields *fields, const char *name, const char **out);
/* The index in choices, which ends in NULL. */
bool field_choice(struct fields *fields, const char *name, const char *const *choices, unsigned *out);
bool field_count(struct fields *fields, const char *name, uint64_t min, uint64_t max, uint64_t *out);
bool field_size(struct fields *fields, const char *name, uint64_t *bytes);
bool field_duration(struct fields *fields, const char *name, uint64_t *ns);
bool field_ref(struct fields *fields, const char *name, struct ref_name *out);
/* An array of 1 to max different strings, or NULL. */
json_t *field_texts(struct fields *fields, const char *name, size_t max);
/* The caller frees the array. */
struct ref_name *field_refs(struct fields *fields, const char *name, size_t max, size_t *count);

int fields_finish(const struct fields *fields, struct err *err);
