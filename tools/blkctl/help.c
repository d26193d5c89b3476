/* --help, from the tables of commands.c. */
#include <stdio.h>

#include "tools/blkctl/cli.h"

void help_print(const struct command *command)
{
	if (command) {
		printf("Usage: blkctl %s %s%s[OPTION]...\n%s.\n", command->name, command->arguments,
		       *command->arguments ? " " : "", command->summary);
	} else {
		puts("Usage: blkctl COMMAND [ARGUMENT]... [OPTION]...\n\nCommands:");
		for (const struct command *each = commands; each->name; each++)
			help_print_entry("", each->name, each->arguments, each->summary);
	}
	puts("\nOptions:");
	help_print_options(command ? command->options : NULL);
	help_print_options(global_options);
	puts("\nA REF is VOLUME or VOLUME@SNAPSHOT. Sizes are binary (512M, 1.5T); times are like 500ms, "
	     "10s, 2h.");
}
