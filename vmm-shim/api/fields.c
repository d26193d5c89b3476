/*
 * Checks for unknown names, then reads the values, and logs warnings only once the whole object is accepted.
 */
#include "vmm-shim/api/fields.h"

#include <inttypes.h>
#include <string.h>

#include "base/diag.h"
#include "base/mem.h"

enum {
	/* Over 30 years, and well within what 64 bits of nanoseconds hold. */
	SECONDS_MAX = 1000 * 1000 * 1000
};

static bool asks_for_what_we_lack(const json_t *value, const struct field *field)
{
	AUTO_FREE char *text = NULL;

	if (!field->only || !value || json_is_null(value) || (field->is_off && field->is_off(value)))
		return false;
	text = json_dumps(value, JSON_ENCODE_ANY);
	return !text || strcmp(text, field->only) != 0;
}

static int read_field(const json_t *value, const struct field *field, struct err *err)
{
	if (field->text) {
		if (!json_is_string(value) || !str_copy(field->text, field->max, json_string_value(value)))
			return err_set(err, -EINVAL, "%s must be a string of at most %" PRIu64 " bytes",
				       field->name, field->max - 1);
		if (strlen(field->text) != json_string_length(value))
			return err_set(err, -EINVAL, "%s must not contain a NUL", field->name);
	} else if (field->number) {
		*field->number = (uint64_t)json_integer_value(value);
		if (!json_is_integer(value) || *field->number < field->min || *field->number > field->max)
			return err_set(err, -EINVAL, "%s must be a whole number from %" PRIu64 " to %" PRIu64,
				       field->name, field->min, field->max);
	} else if (field->flag) {
		*field->flag = json_is_true(value);
		if (!json_is_boolean(value))
			return err_set(err, -EINVAL, "%s must be true or false", field->name);
	} else if (field->ns) {
		double seconds = json_number_value(value);

		if (!json_is_number(value) || seconds < 0 || seconds > SECONDS_MAX)
			return err_set(err, -EINVAL, "%s must be a number from 0 to %d", field->name,
				       SECONDS_MAX);
		*field->ns = MAX((uint64_t)(seconds * NS_PER_S), seconds > 0);
	} else if (field->json) {
		*field->json = (json_t *)value;
	} else if (!field->warning && asks_for_what_we_lack(value, field)) {
		return err_set(err, -ENOTSUP, "blkvm does not support %s; leave it out, or make it %s%s%s",
			       field->name, field->only, field->remedy ? ". " : "",
			       field->remedy ? field->remedy : "");
	}
	return 0;
}

static bool bucket_is_off(const json_t *bucket)
{
	json_int_t size = 1, refill_ms = 1;

	json_unpack((json_t *)bucket, "{s:I s:I}", "size", &size, "refill_time", &refill_ms);
	return json_is_null(bucket) || size == 0 || refill_ms == 0;
}

bool limiter_is_off(const json_t *limiter)
{
	json_t *object = (json_t *)limiter;

	for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
		if (!bucket_is_off(json_object_iter_value(at)))
			return false;
	}
	return json_is_object(limiter);
}

int fields_read(json_t *object, const struct field *fields, struct err *err)
{
	const struct field *field;

	if (!json_is_object(object))
		return err_set(err, -EINVAL, "the body must be a JSON object");
	for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
		for (field = fields; field->name && strcmp(field->name, json_object_iter_key(at)) != 0;)
			field++;
		if (!field->name)
			return err_set(err, -EINVAL, "blkvm knows no field \"%.64s\" in this request",
				       json_object_iter_key(at));
	}
	for (field = fields; field->name; field++) {
		const json_t *value = json_object_get(object, field->name);
		bool absent = !value || json_is_null(value);
		int rc = absent ? 0 : read_field(value, field, err);

		if (absent && field->required)
			return err_set(err, -EINVAL, "the field %s is missing", field->name);
		if (rc < 0)
			return rc;
	}
	for (field = fields; field->name; field++) {
		if (asks_for_what_we_lack(json_object_get(object, field->name), field))
			diag_warn("%s has no effect: %s", field->name, field->warning);
	}
	return 0;
}
