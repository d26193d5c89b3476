/* Compares names as Docker does: "debian" is "docker.io/library/debian:latest". A tag alone matches too. */
#include "tools/blkctl/oci/choose.h"

#include <string.h>

#include "base/mem.h"

enum {
	LISTED_BYTES_MAX = 300 /* of names, in a message */
};

void choice_free(struct choice *choice)
{
	buf_free(&choice->names);
}

static const char *after(const char *text, const char *prefix)
{
	return str_starts(text, prefix) ? text + strlen(prefix) : text;
}

static const char *tag_of(const char *name)
{
	const char *colon = strrchr(basename(name), ':');

	return colon ? colon + 1 : NULL;
}

static char *short_name(const char *name)
{
	return str_format("%s%s", after(after(name, "docker.io/"), "library/"),
			  tag_of(name) ? "" : ":latest");
}

static bool name_matches(const char *name, const char *wanted)
{
	AUTO_FREE char *a = short_name(name), *b = short_name(wanted);

	return *name && (strcmp(a, b) == 0 || strcmp(tag_of(name) ?: "", wanted) == 0);
}

bool choice_offer(struct choice *choice, const json_t *names, const char *id, bool is_for_one_platform)
{
	const char *name = json_string_value(json_array_get(names, 0)) ?: "";
	bool matches = !*choice->wanted || strcmp(id, choice->wanted) == 0;

	if (choice->names.len < LISTED_BYTES_MAX)
		buf_printf(&choice->names, "%s%.100s", choice->names.len ? ", " : "", *name ? name : id);
	for (size_t i = 0; i < json_array_size(names) && !matches; i++)
		matches = name_matches(json_string_value(json_array_get(names, i)) ?: "", choice->wanted);
	if (!matches)
		return false;
	if (!choice->found) {
		STR_SET(choice->first_id, id);
		STR_SET(choice->first_name, name);
	} else if (strcmp(id, choice->first_id) != 0) {
		choice->is_ambiguous |= !is_for_one_platform || strcmp(name, choice->first_name) != 0;
	}
	choice->found = true;
	return true;
}

int choice_check(const struct choice *choice, struct err *err)
{
	const char *more = choice->names.len < LISTED_BYTES_MAX ? "" : ", ...";

	if (!choice->names.len && !choice->found)
		return err_set(err, -EINVAL, "it lists no image");
	if (!choice->found)
		return err_set(err, -ENOENT, "it has no image named \"%.100s\", only %s%s", choice->wanted,
			       (char *)choice->names.data, more);
	if (choice->is_ambiguous)
		return err_set(err, -EINVAL, "it has several images; choose one with --image: %s%s",
			       (char *)choice->names.data, more);
	return 0;
}
