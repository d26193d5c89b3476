/* A key has no '=', and a value no newline. */
#include "blkd/ops/labels.h"

#include <string.h>

const char *labels_find(const char *labels, const char *wanted)
{
	size_t len = strcspn(wanted, "=");

	for (const char *line = labels; *line; line += strcspn(line, "\n"), line += *line == '\n') {
		if (strncmp(line, wanted, len) == 0 && line[len] == '=')
			return line + len + 1;
	}
	return NULL;
}

bool labels_match(const char *labels, const char *wanted)
{
	const char *value = labels_find(labels, wanted), *equals = strchr(wanted, '=');

	if (!value || !equals)
		return value;
	return strlen(equals + 1) == strcspn(value, "\n") && str_starts(value, equals + 1);
}
