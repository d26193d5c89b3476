/*
 * The command-line parser of all the programs. A program lists its options in a table, which is also its
 * --help text, takes one option or operand at a time from option_next, and converts values with
 * option_parse_value.
 */
#pragma once

#include "base/err.h"

/* The comments name the type that option_parse_value stores. */
enum option_kind {
	OPTION_FLAG,   /* bool; takes no value */
	OPTION_CHOICE, /* unsigned: the index among the words of value_name, such as "auto|uring|aio" */
	OPTION_COUNT,  /* uint64_t */
	OPTION_SIZE,   /* uint64_t, in bytes */
	OPTION_TIME,   /* uint64_t, in nanoseconds */
	OPTION_TEXT,   /* const char *, as for all the kinds below */
	OPTION_PATH,
	/* These may be repeated. The program collects the values. */
	OPTION_TEXTS,
	OPTION_PATHS,
	OPTION_LABELS, /* KEY=VALUE */
};

/* A table of these ends with an entry that has no name. */
struct option_spec {
	const char *name; /* without the dashes */
	enum option_kind kind;
	/* Where the program keeps the value: in a JSON object, or in a struct. The parser uses neither. */
	const char *field;
	size_t offset;
	const char *value_name; /* such as "FILE"; NULL for a flag */
	const char *help;	/* may have several lines */
	uint64_t min, max; /* bounds of a count, where a max of 0 means INT64_MAX; min bounds a size too */
};

/*
 * All dialects accept --name VALUE, --name=VALUE, and -h for --help. Their differences are part of the
 * programs' released interfaces.
 */
enum option_dialect {
	/* As getopt_long: names may be abbreviated, a value may be any word, and "--" ends the options. */
	DIALECT_GNU,
	/* One dash is as good as two, and "--" ends the options. A separate value cannot start with "--". */
	DIALECT_BLKCTL,
	/*
	 * Options are also the settings of a file, so a flag may have a value, as in --direct=false, and
	 * messages name options without dashes. A separate value cannot start with "--".
	 */
	DIALECT_BLKD,
};

/* Set the first members, and zero the rest. */
struct option_parser {
	enum option_dialect dialect;
	char **words;			     /* the unread part of argv */
	const struct option_spec *tables[2]; /* searched in order; the second may be NULL, or set later */
	bool stops_at_operand;		     /* the first operand ends the options */

	const struct option_spec *option; /* what option_next found; NULL for an operand */
	const struct option_spec *table;  /* the table that holds the option */
	char *value;			  /* the operand or the option's value; NULL for a bare flag */
	bool options_ended;
	size_t letters_read; /* in a word of short options, such as -hh */
};

/* Returns 1 for an option or an operand, 0 at the end, or -EINVAL for wrong usage. */
int option_next(struct option_parser *parser, struct err *err);
/* Sets parser->option to the option with this name. A failure suggests a similar name, if there is one. */
int option_find(struct option_parser *parser, const char *name, struct err *err);
/* Converts text and stores it in *out, whose type follows from the option's kind. */
int option_parse_value(const struct option_spec *option, const char *text, void *out, struct err *err);

static inline bool option_repeats(const struct option_spec *option)
{
	return option->kind >= OPTION_TEXTS;
}

/* Prints one entry of --help on stdout, such as "  --size SIZE    what it does". */
void help_print_entry(const char *prefix, const char *name, const char *value_name, const char *help);
/* Prints an entry for each option. table may be NULL. */
void help_print_options(const struct option_spec *table);
