/* --help, from the tables of commands.c. */
#include <stdio.h>

#include "tools/blkctl/cli.h"

enum {
	HELP_COLUMN = 30
};

static void print_entry(const char *prefix, const char *name, const char *value, const char *help)
{
	int len = printf("  %s%s %s", prefix, name, value ? value : "");

	if (len >= HELP_COLUMN) {
		putchar('\n');
		len = 0;
	}
	printf("%*s%s\n", HELP_COLUMN - len, "", help);
}

static void print_flags(const struct flag *flags)
{
	for (; flags && flags->name; flags++)
		print_entry("--", flags->name, flags->value, flags->help);
}

void help_print(const struct command *command)
{
	if (command) {
		printf("Usage: blkctl %s %s%s[OPTION]...\n%s.\n", command->name, command->arguments,
		       *command->arguments ? " " : "", command->summary);
	} else {
		puts("Usage: blkctl COMMAND [ARGUMENT]... [OPTION]...\n\nCommands:");
		for (const struct command *each = commands; each->name; each++)
			print_entry("", each->name, each->arguments, each->summary);
	}
	puts("\nOptions:");
	print_flags(command ? command->flags : NULL);
	print_flags(global_flags);
	puts("\nA REF is VOLUME or VOLUME@SNAPSHOT. Sizes are binary (512M, 1.5T); times are like 500ms, "
	     "10s, 2h.");
}
