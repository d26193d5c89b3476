/* Cleans up lines before inih parses them, and values afterwards. */
#include "base/setting.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "base/file.h"

char *setting_tidy_line(char *line)
{
	for (char *at; (at = strstr(line, "\xc2\xa0"));) {
		*at = ' ';
		memmove(at + 1, at + 2, strlen(at + 2) + 1);
	}
	return str_trim(line);
}

char *setting_feed_line(char *out, int size, const char *line)
{
	snprintf(out, (size_t)size, "%.*s\n", size - 3, line);
	return out;
}

char *setting_bare_value(char *value)
{
	char *end = *value == '"' || *value == '\'' ? strchr(value + 1, *value) : NULL;

	for (char *at = end ? end : value; *at; at++)
		if (isspace((unsigned char)at[0]) && (at[1] == '#' || at[1] == ';'))
			at[1] = '\0';
	value = str_trim(value);
	if (!end || end[1])
		return value;
	*end = '\0';
	return value + 1;
}
