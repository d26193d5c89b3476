#include "vmm-shim/api/fields.h"

#include <inttypes.h>
#include <string.h>

#include "base/mem.h"

static int read_field(const json_t *value, const struct field *field, struct err *err)
{
	if (field->text) {
		if (!json_is_string(value) || !str_copy(field->text, field->max, json_string_value(value)))
			return err_set(err, -EINVAL, "%s must be a string of at most %" PRIu64 " bytes",
				       field->name, field->max - 1);
	} else if (field->number) {
		*field->number = (uint64_t)json_integer_value(value);
		if (!json_is_integer(value) || *field->number < field->min || *field->number > field->max)
			return err_set(err, -EINVAL, "%s must be a whole number from %" PRIu64 " to %" PRIu64,
				       field->name, field->min, field->max);
	} else if (field->flag) {
		*field->flag = json_is_true(value);
		if (!json_is_boolean(value))
			return err_set(err, -EINVAL, "%s must be true or false", field->name);
	} else {
		AUTO_FREE char *text = json_dumps(value, JSON_ENCODE_ANY);

		if (!text || strcmp(text, field->only) != 0)
			return err_set(err, -ENOTSUP,
				       "blkvm does not support %s; leave it out, or make it %s", field->name,
				       field->only);
	}
	return 0;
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
			return err_set(err, -EINVAL, "blkvm knows no field \"%.64s\" here",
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
	return 0;
}
