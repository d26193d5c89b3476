/*
 * Reads the INI file: NAME = VALUE lines, optionally under [blkd]. Only the first mistake is reported, with
 * its line number. inih truncates long lines, so values are taken from our own copy of each line.
 */
#include <ctype.h>
#include <ini.h>
#include <libgen.h>
#include <string.h>
#include <strings.h>

#include "base/file.h"
#include "base/setting.h"
#include "blkd/daemon/options.h"

/* Both limits are far above any real setting, and only stop a wrong file from being read. */
#define CONFIG_BYTES_MAX MIB
enum {
	LINE_BYTES_MAX = 8191
};

struct reading {
	struct config *config;
	const char *base_dir;
	char *rest; /* the part of the file that has not been read */
	char *whole_line;
	int line;
	uint64_t given, seen; /* a bit for each option on the command line, and in the file so far */
	struct err mistake;
	int mistake_line;
};

static void record_mistake(struct reading *reading, const struct err *err)
{
	if (reading->mistake_line)
		return;
	reading->mistake = *err;
	reading->mistake_line = reading->line;
}

static char *next_line(char *out, int size, void *arg)
{
	struct reading *reading = arg;
	char *line = strsep(&reading->rest, "\n");
	struct err err;

	if (!line)
		return NULL;
	reading->line++;
	reading->whole_line = setting_tidy_line(line);
	if (strlen(reading->whole_line) > LINE_BYTES_MAX) {
		err_format(&err, -EINVAL, "the line is longer than %d bytes", LINE_BYTES_MAX);
		record_mistake(reading, &err);
	}
	return setting_feed_line(out, size, reading->whole_line);
}

static int apply(struct reading *reading, char *section, char *name, char *value, struct err *err)
{
	struct option_parser parser = { DIALECT_BLKD, .tables = { daemon_options } };
	const struct option_spec *option;
	uint64_t bit;
	int rc;

	for (char *c = name; *c; c++)
		*c = (char)(*c == '_' || *c == ' ' ? '-' : tolower((unsigned char)*c));
	if (*section && strcasecmp(str_trim(section), "blkd") != 0)
		return err_set(err, -EINVAL,
			       "unknown section [%.64s]; put settings under [blkd] or under none", section);
	rc = option_find(&parser, name + strspn(name, "-"), err);
	if (rc < 0)
		return rc;
	option = parser.option;
	if (option->offset <= offsetof(struct config, file))
		return err_set(err, -EINVAL, "%s is only for the command line", option->name);
	bit = UINT64_C(1) << (option - daemon_options);
	if (reading->seen & bit && !option_repeats(option))
		return err_set(err, -EINVAL, "%s is set a second time; remove one", option->name);
	reading->seen |= bit;
	if (reading->given & bit || daemon_option_set(option, setting_bare_value(value), reading->base_dir,
						      reading->config, err) == 0)
		return 0;
	return err_prefix(err, "%s", option->name);
}

static int on_setting(void *arg, const char *section, const char *name, const char *truncated_value)
{
	struct reading *reading = arg;
	/* inih's value is empty if only a comment follows the separator. */
	AUTO_FREE char *value = str_dup(*truncated_value ? strpbrk(reading->whole_line, "=:") + 1 : "");
	AUTO_FREE char *own_section = str_dup(section), *own_name = str_dup(name);
	struct err err;

	if (apply(reading, own_section, own_name, str_trim(value), &err) < 0)
		record_mistake(reading, &err);
	return 1;
}

int config_read_file(struct config *config, uint64_t given, struct err *err)
{
	AUTO_FREE char *path = str_dup(config->file);
	AUTO_BUF struct buf text = { 0 };
	struct reading reading = { .config = config, .base_dir = dirname(path), .given = given };
	int rc = file_read_text(config->file, CONFIG_BYTES_MAX, &text, err), bad_line;

	if (rc < 0)
		return rc;
	reading.rest = (char *)text.data;
	bad_line = ini_parse_stream(next_line, &reading, on_setting, &reading);
	if (bad_line && (!reading.mistake_line || bad_line < reading.mistake_line))
		return err_set(err, -EINVAL, "%s, line %d: expected NAME = VALUE, such as \"direct = true\"",
			       config->file, bad_line);
	if (reading.mistake_line)
		return err_set(err, -EINVAL, "%s, line %d: %s", config->file, reading.mistake_line,
			       reading.mistake.text);
	return 0;
}
