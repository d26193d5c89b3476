/* Prints --help, from the tables in commands.c. */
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
	puts("\nA REF is VOLUME or VOLUME@SNAPSHOT.\n"
	     "Write sizes like 512M or 1.5T, in powers of 1024, and times like 500ms, 10s or 2h.");
}
