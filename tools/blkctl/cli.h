/* blkctl's command line: how a command is declared, and the parsed arguments that it is given. */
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
	int (*run)(struct cli *cli);	   /* returns 0, or a negative errno and fills in cli->err */
	const struct option_spec *options; /* may be NULL */
};

struct cli {
	const struct command *command;
	VEC(const char *) args;
	/*
	 * The command's own options, by their `field`. Fields are named as in the API, so most commands send
	 * this object as it is.
	 */
	json_t *options;
	json_t *globals; /* the options that every command takes */
	bool json;
	struct client *client;
	char *token;		    /* with --url, from --token-file; else NULL */
	struct node_target *target; /* likewise */
	struct err err;
};

/* Each of these tables ends with an entry that has no name. */
extern const struct command commands[];
extern const struct option_spec global_options[];

/* These exit with status 2 on wrong usage. cli_parse leaves command NULL if there is none. */
void cli_parse(struct cli *cli, char **argv);
_Noreturn void cli_misuse(const struct cli *cli, const char *format, ...) PRINTF_LIKE(2, 3);
struct ref_name cli_ref(const struct cli *cli, size_t index);
struct ref_name cli_volume(const struct cli *cli, size_t index);
struct ref_name cli_snapshot(const struct cli *cli, size_t index);
const char *cli_node(const struct cli *cli, size_t index);
json_t *cli_size(const struct cli *cli, const char *text);

static inline bool cli_has(const struct cli *cli, const char *field)
{
	return json_object_get(cli->options, field) != NULL;
}

/* The text of one of the command's options, or NULL. */
static inline const char *cli_option(const struct cli *cli, const char *field)
{
	return json_string_value(json_object_get(cli->options, field));
}

/* The text of a global option, or NULL. */
static inline const char *cli_global(const struct cli *cli, const char *field)
{
	return json_string_value(json_object_get(cli->globals, field));
}

/* Whether the daemon may be on another host, whose paths and groups mean nothing here. */
static inline bool cli_is_remote(const struct cli *cli)
{
	return cli->target != NULL;
}

/* The value of --timeout, or 0. */
static inline uint64_t cli_timeout_ns(const struct cli *cli)
{
	double timeout_s = json_number_value(json_object_get(cli->globals, "timeout"));

	return (uint64_t)(MIN(timeout_s, 1e9) * (double)NS_PER_S);
}

/* Prints the help of one command, or the list of all commands if command is NULL. */
void help_print(const struct command *command);
