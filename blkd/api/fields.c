/* The getters accept both JSON's own types and the strings that a query or a user gives, such as "10G". */
#include "blkd/api/fields.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/check.h"
#include "base/units.h"
#include "client/client.h"

/* About a century, so that adding a duration to today's date cannot overflow 64 bits of nanoseconds. */
#define DURATION_S_MAX 3.2e9

static bool is_known(const struct fields *fields, const char *name)
{
	for (size_t i = 0; i < fields->known_count; i++)
		if (strcmp(fields->known[i], name) == 0)
			return true;
	return false;
}

json_t *field_value(struct fields *fields, const char *name)
{
	json_t *value = json_object_get(fields->object, name);

	if (!is_known(fields, name)) {
		ASSERT(fields->known_count < FIELDS_KNOWN_MAX);
		fields->known[fields->known_count++] = name;
	}
	return json_is_null(value) ? NULL : value;
}

bool field_refuse(struct fields *fields, const char *name, const char *format, ...)
{
	char why[sizeof(fields->mistake.text)];
	va_list args;

	va_start(args, format);
	vsnprintf(why, sizeof(why), format, args);
	va_end(args);
	if (!fields->mistake.code)
		err_format(&fields->mistake, -EINVAL, "%s: %s", name, why);
	return false;
}

void field_require(struct fields *fields, const char *name)
{
	if (!field_value(fields, name))
		field_refuse(fields, name, "this %s is required", fields->is_query ? "parameter" : "field");
}

bool field_flag(struct fields *fields, const char *name, bool *out)
{
	const json_t *value = field_value(fields, name);
	const char *text = fields->is_query ? json_string_value(value) : NULL;

	if (!value)
		return false;
	if (json_is_boolean(value))
		*out = json_is_true(value);
	else if (text && (!*text || strcmp(text, "true") == 0 || strcmp(text, "1") == 0))
		*out = true;
	else if (text && (strcmp(text, "false") == 0 || strcmp(text, "0") == 0))
		*out = false;
	else
		return field_refuse(fields, name, "expected true or false");
	return true;
}

bool field_text(struct fields *fields, const char *name, const char **out)
{
	const json_t *value = field_value(fields, name);

	if (!value)
		return false;
	if (!json_is_string(value)) {
		field_refuse(fields, name, "expected a string");
		return false;
	}
	*out = json_string_value(value);
	return true;
}

bool field_choice(struct fields *fields, const char *name, const char *const *choices, unsigned *out)
{
	AUTO_BUF struct buf all = { 0 };
	const char *text;

	if (!field_text(fields, name, &text))
		return false;
	for (unsigned i = 0; choices[i]; i++) {
		if (strcmp(choices[i], text) == 0) {
			*out = i;
			return true;
		}
		buf_printf(&all, "%s%s", i ? " or " : "", choices[i]);
	}
	return field_refuse(fields, name, "expected %s, not \"%.64s\"", (char *)all.data, text);
}

bool field_count(struct fields *fields, const char *name, uint64_t min, uint64_t max, uint64_t *out)
{
	const json_t *value = field_value(fields, name);
	json_int_t number = json_integer_value(value);
	struct err err;

	if (!value)
		return false;
	if (fields->is_query)
		return count_parse(json_string_value(value), min, max, out, &err) == 0 ||
		       field_refuse(fields, name, "%s", err.text);
	if (!json_is_integer(value) || number < 0 || (uint64_t)number < min || (uint64_t)number > max)
		return field_refuse(fields, name, "expected a whole number from %" PRIu64 " to %" PRIu64, min,
				    max);
	*out = (uint64_t)number;
	return true;
}

bool field_size(struct fields *fields, const char *name, uint64_t *bytes)
{
	const char *text = json_string_value(field_value(fields, name));
	struct err err;

	if (!text)
		return field_count(fields, name, 0, INT64_MAX, bytes);
	if (size_parse(text, bytes, &err) < 0)
		return field_refuse(fields, name, "%s", err.text);
	return *bytes <= INT64_MAX || field_refuse(fields, name, "the size \"%.64s\" is too large", text);
}

bool field_duration(struct fields *fields, const char *name, uint64_t *ns)
{
	const json_t *value = field_value(fields, name);
	double seconds = json_number_value(value);
	struct err err;

	if (!value)
		return false;
	if (json_is_string(value) && duration_parse(json_string_value(value), ns, &err) < 0)
		return field_refuse(fields, name, "%s", err.text);
	if (json_is_string(value))
		seconds = (double)*ns / (double)NS_PER_S;
	else if (!json_is_number(value) || seconds < 0)
		return field_refuse(fields, name, "expected a number of seconds, or a time such as \"10m\"");
	if (seconds > DURATION_S_MAX)
		return field_refuse(fields, name, "that is over a century; 0 means never");
	if (json_is_number(value))
		*ns = (uint64_t)(seconds * (double)NS_PER_S);
	return true;
}

bool field_forbid(struct fields *fields, const char *name, const struct err *refusal)
{
	if (!fields->mistake.code)
		err_format(&fields->mistake, refusal->code, "%s: %s", name, refusal->text);
	return false;
}

bool field_check_volume(struct fields *fields, const char *name, const char *volume,
			enum tenant_access access)
{
	struct err err;

	return (name_check(volume, "volume", &err) == 0 &&
		access_check(fields->tenant, volume, access, &err) == 0) ||
	       field_forbid(fields, name, &err);
}

static bool take_ref(struct fields *fields, const char *name, const char *text, enum tenant_access access,
		     struct ref_name *out)
{
	struct err err;

	if (ref_parse(text, out, &err) < 0)
		return field_refuse(fields, name, "%s", err.text);
	return field_check_volume(fields, name, out->volume, access);
}

bool field_ref(struct fields *fields, const char *name, enum tenant_access access, struct ref_name *out)
{
	const char *text;

	return field_text(fields, name, &text) && take_ref(fields, name, text, access, out);
}

json_t *field_texts(struct fields *fields, const char *name, size_t max)
{
	json_t *array = field_value(fields, name), *each;
	AUTO_JSON json_t *seen = json_object();
	size_t i;

	if (!array)
		return NULL;
	if (json_array_size(array) == 0 || json_array_size(array) > max) {
		field_refuse(fields, name, "expected an array of 1 to %zu strings", max);
		return NULL;
	}
	json_array_foreach(array, i, each) {
		const char *text = json_string_value(each);

		if (!text || json_object_get(seen, text)) {
			field_refuse(fields, name, "%.258s %s", text ? text : "an entry",
				     text ? "is named twice" : "is not a string");
			return NULL;
		}
		json_object_set_new(seen, text, json_true());
	}
	return array;
}

struct ref_name *field_refs(struct fields *fields, const char *name, size_t max, size_t *count)
{
	const json_t *array = field_texts(fields, name, max);
	struct ref_name *refs = mem_zalloc(json_array_size(array) + 1, sizeof(*refs));

	field_require(fields, name);
	*count = json_array_size(array);
	for (size_t i = 0; i < *count; i++)
		take_ref(fields, name, json_string_value(json_array_get(array, i)), TENANT_OWNS, &refs[i]);
	return refs;
}

int fields_finish(const struct fields *fields, struct err *err)
{
	const char *name;
	json_t *value;

	json_object_foreach(fields->object, name, value) {
		AUTO_BUF struct buf known = { 0 };

		if (is_known(fields, name))
			continue;
		for (size_t i = 0; i < fields->known_count; i++)
			buf_printf(&known, "%s%s", i ? ", " : "", fields->known[i]);
		return err_set(err, -EINVAL, "unknown %s \"%.64s\"; this route takes %s",
			       fields->is_query ? "query parameter" : "field", name,
			       known.len ? (char *)known.data : "none");
	}
	return fields->mistake.code ? err_set(err, fields->mistake.code, "%s", fields->mistake.text) : 0;
}
