/* The completion command. It prints a script for bash or zsh, which asks the daemon for volume names. */
#include <stdio.h>
#include <string.h>

#include "tools/blkctl/run.h"

static void print_option_names(const struct option_spec *options)
{
	for (; options && options->name; options++)
		printf(" --%s", options->name);
}

static void print_script(void)
{
	printf("_blkctl() {\n"
	       "\tlocal word=${COMP_WORDS[COMP_CWORD]} command='' words='' i\n"
	       "\tfor ((i = 1; i < COMP_CWORD; i++)); do\n"
	       "\t\tcase ${COMP_WORDS[i]} in\n"
	       "\t\t--socket | --store | --key-file | --url | --token-file | --tls-* | --timeout) ((i++)) "
	       ";;\n"
	       "\t\t-*) ;;\n"
	       "\t\t*) command=${COMP_WORDS[i]}; break ;;\n"
	       "\t\tesac\n"
	       "\tdone\n"
	       "\tcase $command in\n");
	for (const struct command *command = commands; command->name; command++) {
		printf("\t%s) words='", command->name);
		print_option_names(command->options);
		printf("' ;;\n");
	}
	printf("\tesac\n\tif [[ $word == -* ]]; then\n\t\twords+='");
	print_option_names(global_options);
	printf("'\n\telif [[ -z $command ]]; then\n\t\twords='");
	for (const struct command *command = commands; command->name; command++)
		printf(" %s", command->name);
	printf("'\n"
	       "\telse\n"
	       "\t\twords=$(blkctl list --limit 500 --timeout 1s --prefix=\"$word\" 2>/dev/null |\n"
	       "\t\t\tawk 'NR > 1 { print $1 }')\n"
	       "\tfi\n"
	       "\tCOMPREPLY=($(compgen -W \"$words\" -- \"$word\"))\n"
	       "}\n"
	       "complete -o default -F _blkctl blkctl\n");
}

int run_completion(struct cli *cli)
{
	const char *shell = cli->args.items[0];

	if (strcmp(shell, "bash") == 0) {
		print_script();
	} else if (strcmp(shell, "zsh") == 0) {
		puts("#compdef blkctl\nautoload -U +X bashcompinit && bashcompinit");
		print_script();
		/*
		 * From a folder of $fpath, zsh loads the script in the middle of the first completion, so the
		 * script must then carry out that completion.
		 */
		puts("[[ $funcstack[1] != _blkctl ]] || _bash_complete -o default -F _blkctl");
	} else {
		cli_misuse(cli, "there is completion for bash and zsh, not for \"%.64s\"", shell);
	}
	return 0;
}
