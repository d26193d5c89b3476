/* inih truncates long lines and sections' names, so both are taken from our own copy of each line. */
#include "blkd/daemon/ini_file.h"

#include <ctype.h>
#include <ini.h>
#include <string.h>

#include "base/file.h"
#include "base/mem.h"
#include "base/setting.h"

/* Both limits are far above any real file, and only stop a wrong one from being read. */
#define FILE_BYTES_MAX MIB
enum {
	LINE_BYTES_MAX = 8191
};

struct reading {
	struct ini_reader *reader;
	char *rest; /* the part of the file that has not been read */
	char *whole_line;
	const char *section;
	int line;
	struct err mistake;
	int mistake_line;
};

static void apply(struct reading *reading, const char *name, const char *value)
{
	if (!reading->mistake_line &&
	    reading->reader->apply(reading->reader, reading->section, name, value, &reading->mistake) < 0)
		reading->mistake_line = reading->line;
}

static char *next_line(char *out, int size, void *arg)
{
	struct reading *reading = arg;
	char *line = strsep(&reading->rest, "\n");

	if (!line)
		return NULL;
	reading->line++;
	line = reading->whole_line = setting_tidy_line(line);
	if (strlen(line) > LINE_BYTES_MAX && !reading->mistake_line) {
		err_format(&reading->mistake, -EINVAL, "the line is longer than %d bytes", LINE_BYTES_MAX);
		reading->mistake_line = reading->line;
	}
	setting_feed_line(out, size, line);
	if (*line == '[' && strchr(line, ']')) {
		*strchr(line, ']') = '\0';
		reading->section = str_trim(line + 1);
		apply(reading, NULL, NULL);
	}
	return out;
}

static int on_setting(void *arg, const char *section, const char *name, const char *truncated_value)
{
	struct reading *reading = arg;
	const char *separator = strpbrk(reading->whole_line, "=:");
	/* inih's value is empty if only a comment follows the separator. */
	AUTO_FREE char *value = str_dup(*truncated_value && separator ? separator + 1 : "");
	AUTO_FREE char *plain_name = str_dup(name);

	(void)section;
	for (char *c = plain_name; *c; c++)
		*c = (char)(*c == '_' || *c == ' ' ? '-' : tolower((unsigned char)*c));
	apply(reading, plain_name + strspn(plain_name, "-"), setting_bare_value(str_trim(value)));
	return 1;
}

int ini_read_file(const char *path, struct ini_reader *reader, struct err *err)
{
	AUTO_BUF struct buf text = { 0 };
	struct reading reading = { .reader = reader, .section = "" };
	int rc = file_read_text(path, FILE_BYTES_MAX, &text, err), bad_line;

	if (rc < 0)
		return rc;
	reading.rest = (char *)text.data;
	bad_line = ini_parse_stream(next_line, &reading, on_setting, &reading);
	if (bad_line && (!reading.mistake_line || bad_line < reading.mistake_line))
		return err_set(err, -EINVAL, "%s, line %d: expected NAME = VALUE, such as \"%s\"", path,
			       bad_line, reader->example);
	if (reading.mistake_line)
		return err_set(err, -EINVAL, "%s, line %d: %s", path, reading.mistake_line,
			       reading.mistake.text);
	return 0;
}
