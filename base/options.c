/* Reads argv a word at a time. It keeps no global state, and neither copies nor reorders the words. */
#include "base/options.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/mem.h"
#include "base/spelling.h"
#include "base/units.h"

enum {
	HELP_COLUMN = 30 /* where descriptions start; nearly every option fits before it */
};

static int refuse_unknown(const struct option_parser *parser, const struct spelling *spelling,
			  struct err *err)
{
	const char *before = parser->dialect == DIALECT_BLKD ? "\"" : "--";
	const char *after = parser->dialect == DIALECT_BLKD ? "\"" : "";

	if (!spelling->best)
		return err_set(err, -EINVAL, "unknown option %s%.64s%s%s", before, spelling->typed, after,
			       parser->dialect == DIALECT_BLKCTL ? "" : "; --help lists the options");
	return err_set(err, -EINVAL, "unknown option %s%.64s%s; did you mean %s%s%s?", before,
		       spelling->typed, after, before, spelling->best, after);
}

int option_find(struct option_parser *parser, const char *name, struct err *err)
{
	struct spelling spelling = { .typed = name };
	size_t abbreviated_count = 0;

	for (size_t i = 0; i < ARRAY_LEN(parser->tables) && parser->tables[i]; i++) {
		for (const struct option_spec *option = parser->tables[i]; option->name; option++) {
			spelling_offer(&spelling, option->name);
			if (!str_starts(option->name, name))
				continue;
			parser->option = option;
			parser->table = parser->tables[i];
			if (strcmp(option->name, name) == 0)
				return 0;
			abbreviated_count++;
		}
	}
	return parser->dialect == DIALECT_GNU && abbreviated_count == 1
		       ? 0
		       : refuse_unknown(parser, &spelling, err);
}

/* The only short option is -h. */
static int take_letter(struct option_parser *parser, struct err *err)
{
	const char *letter = *parser->words + ++parser->letters_read;

	if (!letter[1]) {
		parser->words++;
		parser->letters_read = 0;
	}
	return *letter == 'h' ? option_find(parser, "help", err)
			      : err_set(err, -EINVAL, "unknown option -%c", *letter);
}

static int take_long_option(struct option_parser *parser, struct err *err)
{
	char *word = *parser->words++, *equals = strchr(word, '='), *next = *parser->words;
	const char *start = word + (parser->dialect == DIALECT_BLKCTL ? strspn(word, "-") : 2);
	AUTO_FREE char *name = str_format("%.*s", (int)strcspn(start, "="), start);
	const struct option_spec *option;

	if (option_find(parser, name, err) < 0)
		return -EINVAL;
	option = parser->option;
	if (equals && option->kind == OPTION_FLAG && parser->dialect != DIALECT_BLKD)
		return err_set(err, -EINVAL, "--%s takes no value", option->name);
	if (equals || option->kind == OPTION_FLAG) {
		parser->value = equals ? equals + 1 : NULL;
		return 0;
	}
	if (!next || (parser->dialect != DIALECT_GNU && str_starts(next, "--")))
		return err_set(err, -EINVAL, "--%s needs a value: %s", option->name, option->value_name);
	parser->value = *parser->words++;
	return 0;
}

int option_next(struct option_parser *parser, struct err *err)
{
	bool is_gnu = parser->dialect == DIALECT_GNU;
	char *word = *parser->words;

	if (word && !parser->options_ended && parser->dialect != DIALECT_BLKD && strcmp(word, "--") == 0) {
		parser->options_ended = true;
		word = *++parser->words;
	}
	if (!word)
		return 0;
	parser->option = NULL;
	parser->value = NULL;
	if (!parser->options_ended && word[0] == '-' && word[1]) {
		if (is_gnu ? word[1] != '-' : strcmp(word, "-h") == 0)
			return take_letter(parser, err) < 0 ? -EINVAL : 1;
		if (word[1] == '-' || parser->dialect == DIALECT_BLKCTL)
			return take_long_option(parser, err) < 0 ? -EINVAL : 1;
	}
	if (parser->stops_at_operand || (is_gnu && getenv("POSIXLY_CORRECT")))
		parser->options_ended = true;
	parser->value = *parser->words++;
	return 1;
}

static int parse_choice(const char *choices, const char *text, unsigned *index, struct err *err)
{
	AUTO_FREE char *copy = str_dup(choices);
	char *rest = copy;

	for (*index = 0; rest; (*index)++)
		if (strcasecmp(strsep(&rest, "|"), text) == 0)
			return 0;
	return err_set(err, -EINVAL, "\"%.64s\" is not one of %s", text, choices);
}

int option_parse_value(const struct option_spec *option, const char *text, void *out, struct err *err)
{
	unsigned index = 0;
	int rc = 0;

	switch (option->kind) {
	case OPTION_FLAG:
		rc = text ? parse_choice("true|false|yes|no|on|off|1|0", text, &index, err) : 0;
		*(bool *)out = index % 2 == 0;
		return rc;
	case OPTION_CHOICE:
		return parse_choice(option->value_name, text, out, err);
	case OPTION_COUNT:
		rc = count_parse(text, option->min, option->max ? option->max : INT64_MAX, out, err);
		return rc < 0 && !option->max ? err_set(err, rc, "\"%.64s\" is not a whole number", text)
					      : rc;
	case OPTION_SIZE:
		rc = size_parse(text, out, err);
		if (rc == 0 && *(uint64_t *)out < option->min)
			return err_set(err, -EINVAL, "%s is too small; give %s or more",
				       size_text(*(uint64_t *)out).text, size_text(option->min).text);
		return rc;
	case OPTION_TIME:
		return duration_parse(text, out, err);
	default:
		*(const char **)out = text;
		return 0;
	}
}

void help_print_entry(const char *prefix, const char *name, const char *value_name, const char *help)
{
	AUTO_FREE char *copy = str_dup(help);
	int len = printf("  %s%s %s", prefix, name, value_name ? value_name : "");

	if (len >= HELP_COLUMN) {
		putchar('\n');
		len = 0;
	}
	for (char *rest = copy; rest; len = 0)
		printf("%*s%s\n", HELP_COLUMN - len, "", strsep(&rest, "\n"));
}

void help_print_options(const struct option_spec *table)
{
	for (; table && table->name; table++)
		help_print_entry("--", table->name, table->value_name, table->help);
}
