/* Reads the file of --config: NAME = VALUE lines, optionally under [blkd]. */
#include <libgen.h>
#include <strings.h>

#include "blkd/daemon/ini_file.h"
#include "blkd/daemon/options.h"

struct reading {
	struct ini_reader reader;
	struct config *config;
	const char *base_dir;
	uint64_t given, seen; /* a bit for each option on the command line, and in the file so far */
};

static int apply(struct ini_reader *reader, const char *section, const char *name, const char *value,
		 struct err *err)
{
	struct reading *reading = container_of(reader, struct reading, reader);
	struct option_parser parser = { DIALECT_BLKD, .tables = { daemon_options } };
	const struct option_spec *option;
	uint64_t bit;
	int rc;

	if (!name)
		return 0;
	if (*section && strcasecmp(section, "blkd") != 0)
		return err_set(err, -EINVAL,
			       "unknown section [%.64s]; put settings under [blkd] or under none", section);
	rc = option_find(&parser, name, err);
	if (rc < 0)
		return rc;
	option = parser.option;
	if (option->offset <= offsetof(struct config, file))
		return err_set(err, -EINVAL, "%s is only for the command line", option->name);
	bit = UINT64_C(1) << (option - daemon_options);
	if (reading->seen & bit && !option_repeats(option))
		return err_set(err, -EINVAL, "%s is set a second time; remove one", option->name);
	reading->seen |= bit;
	if (reading->given & bit ||
	    daemon_option_set(option, value, reading->base_dir, reading->config, err) == 0)
		return 0;
	return err_prefix(err, "%s", option->name);
}

int config_read_file(struct config *config, uint64_t given, struct err *err)
{
	AUTO_FREE char *path = str_dup(config->file);
	struct reading reading = { { apply, "direct = true" }, config, dirname(path), given };

	return ini_read_file(config->file, &reading.reader, err);
}
