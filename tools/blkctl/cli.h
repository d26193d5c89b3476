/* blkctl's command line: what a command declares, and what it is given. */
#pragma once

#include "base/mem.h"
#include "base/options.h"
#include "client/client.h"
#include "client/names.h"

struct cli;

struct command {
	const char *name, *arguments;
	size_t min_count, max_count; /* of arguments */
	const char *summary;
	int (*run)(struct cli *cli);	   /* a negative errno leaves its sentence in cli->err */
	const struct option_spec *options; /* ends with an empty one; or NULL */
};

struct cli {
	const struct command *command;
	VEC(const char *) args;
	json_t *options;
	json_t *globals; /* the options that every command takes */
	bool json;
	struct client *client;
	struct err err;
};

/* Both end with an empty one. */
extern const struct command commands[];
extern const struct option_spec global_options[];

/* These exit with status 2 on wrong usage. cli_parse leaves command NULL if there is none. */
void cli_parse(struct cli *cli, char **argv);
_Noreturn void cli_misuse(const struct cli *cli, const char *format, ...) PRINTF_LIKE(2, 3);
struct ref_name cli_ref(const struct cli *cli, size_t index);
struct ref_name cli_volume(const struct cli *cli, size_t index);
struct ref_name cli_snapshot(const struct cli *cli, size_t index);
json_t *cli_size(const struct cli *cli, const char *text);

static inline bool cli_has(const struct cli *cli, const char *field)
{
	return json_object_get(cli->options, field) != NULL;
}

/* Of one command, or of all if it is NULL. */
void help_print(const struct command *command);
