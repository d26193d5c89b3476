/* Reads the command line with base/options.h, and collects the options in JSON objects. */
#include "tools/blkctl/cli.h"

#include <stdarg.h>
#include <string.h>

#include "base/spelling.h"
#include "base/units.h"
#include "tools/blkctl/print.h"

void cli_misuse(const struct cli *cli, const char *format, ...)
{
	char text[sizeof(cli->err.text)];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	print_notice("%s (see `blkctl %s%s--help`)", text, cli->command ? cli->command->name : "",
		     cli->command ? " " : "");
	exit(2);
}

struct ref_name cli_ref(const struct cli *cli, size_t index)
{
	struct ref_name ref;
	struct err err;

	if (ref_parse(cli->args.items[index], &ref, &err) < 0)
		cli_misuse(cli, "%s", err.text);
	return ref;
}

struct ref_name cli_volume(const struct cli *cli, size_t index)
{
	struct ref_name ref = cli_ref(cli, index);

	if (*ref.snapshot)
		cli_misuse(cli, "%s names a snapshot, but a volume is needed here", cli->args.items[index]);
	return ref;
}

struct ref_name cli_snapshot(const struct cli *cli, size_t index)
{
	struct ref_name ref = cli_ref(cli, index);

	if (!*ref.snapshot)
		cli_misuse(cli, "%s names no snapshot; write %s@NAME", ref.volume, ref.volume);
	return ref;
}

const char *cli_node(const struct cli *cli, size_t index)
{
	struct err err;

	if (name_check(cli->args.items[index], "node", &err) < 0)
		cli_misuse(cli, "%s", err.text);
	return cli->args.items[index];
}

json_t *cli_size(const struct cli *cli, const char *text)
{
	uint64_t bytes;
	struct err err;

	if (size_parse(text, &bytes, &err) < 0)
		cli_misuse(cli, "%s", err.text);
	if (bytes > INT64_MAX)
		cli_misuse(cli, "the size \"%.64s\" is too large", text);
	return json_integer((json_int_t)bytes);
}

static json_t *parse_text(const struct cli *cli, const struct option_spec *option, const char *text)
{
	json_t *value = json_string(text);

	if (!value)
		cli_misuse(cli, "the value of --%s is not valid UTF-8", option->name);
	return value;
}

static json_t *parse_label(const struct cli *cli, const struct option_spec *option, const char *text,
			   json_t *earlier)
{
	const char *equals = strchr(text, '=');
	AUTO_FREE char *key = str_format("%.*s", (int)strcspn(text, "="), text);
	json_t *labels;

	if (!equals || equals == text)
		cli_misuse(cli, "--%s takes KEY=VALUE, not \"%.64s\"", option->name, text);
	json_decref(parse_text(cli, option, text));
	labels = earlier ? json_incref(earlier) : json_object();
	json_object_set_new(labels, key, json_string(equals + 1));
	return labels;
}

/* Returns the value as the API wants it: a size in bytes, a time in seconds, and a choice in lower case. */
static json_t *parse_value(const struct cli *cli, const struct option_spec *option, const char *text,
			   json_t *earlier)
{
	union {
		uint64_t number;
		unsigned index;
		const char *text;
	} value;
	const char *word = option->value_name;
	struct err err;
	json_t *list;

	if (option->kind == OPTION_FLAG)
		return json_true();
	if (option_parse_value(option, text, &value, &err) < 0)
		cli_misuse(cli, "--%s: %s", option->name, err.text);
	switch (option->kind) {
	case OPTION_CHOICE:
		while (value.index--)
			word += strcspn(word, "|") + 1;
		return json_stringn(word, strcspn(word, "|"));
	case OPTION_COUNT:
		return json_integer((json_int_t)value.number);
	case OPTION_SIZE:
		return cli_size(cli, text);
	case OPTION_TIME:
		return json_real((double)value.number / (double)NS_PER_S);
	case OPTION_LABELS:
		return parse_label(cli, option, text, earlier);
	case OPTION_TEXTS:
		list = earlier ? json_incref(earlier) : json_array();
		json_array_append_new(list, parse_text(cli, option, text));
		return list;
	default:
		return parse_text(cli, option, text);
	}
}

static void take_option(struct cli *cli, const struct option_parser *parser)
{
	const struct option_spec *option = parser->option;
	json_t *into = parser->table == global_options ? cli->globals : cli->options;
	json_t *earlier = json_object_get(into, option->field);
	json_t *value = parse_value(cli, option, parser->value, earlier);

	if (earlier && !option_repeats(option) && !json_equal(earlier, value))
		print_notice("--%s takes one value but is given again, so the last one counts", option->name);
	json_object_set_new(into, option->field, value);
}

static const struct command *find_command(const struct cli *cli, const char *name)
{
	/* Names from other tools. They are not accepted, but lead to a suggestion. */
	static const char *const synonyms[][2] = { { "remove", "rm" },
						   { "delete", "rm" },
						   { "clone", "fork" },
						   { "restore", "attach" },
						   { "show", "info" } };
	struct spelling spelling = { .typed = name };

	for (const struct command *command = commands; command->name; command++) {
		if (strcmp(command->name, name) == 0)
			return command;
		spelling_offer(&spelling, command->name);
	}
	for (size_t i = 0; i < ARRAY_LEN(synonyms); i++)
		if (strcmp(synonyms[i][0], name) == 0)
			spelling.best = synonyms[i][1];
	if (spelling.best)
		cli_misuse(cli, "unknown command \"%.64s\"; did you mean \"%s\"?", name, spelling.best);
	cli_misuse(cli, "unknown command \"%.64s\"", name);
}

void cli_parse(struct cli *cli, char **argv)
{
	struct option_parser parser = { DIALECT_BLKCTL, argv, { global_options } };
	int rc;

	cli->options = json_object();
	cli->globals = json_object();
	while ((rc = option_next(&parser, &cli->err)) > 0) {
		if (parser.option) {
			take_option(cli, &parser);
		} else if (cli->command) {
			vec_push(&cli->args, parser.value);
		} else if (strcmp(parser.value, "help") == 0) {
			json_object_set_new(cli->globals, "help", json_true());
		} else {
			cli->command = find_command(cli, parser.value);
			parser.tables[1] = cli->command->options;
		}
	}
	if (rc < 0)
		cli_misuse(cli, "%s", cli->err.text);
	cli->json = json_object_get(cli->globals, "json") != NULL;
}
