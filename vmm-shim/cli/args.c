#include "vmm-shim/cli/args.h"

#include <getopt.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/check.h"
#include "base/mem.h"
#include "base/units.h"

enum {
	ARGS_MAX = 32,
	FIRST_CODE = 256,
};

int args_fail(const struct err *err, int exit_status)
{
	fprintf(stderr, "blkvm: %s\n", err->text);
	return exit_status;
}

void args_refuse(const struct usage *usage, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	fputs("blkvm: ", stderr);
	vfprintf(stderr, format, args);
	fprintf(stderr, "\nusage: blkvm %s\n", usage->synopsis);
	va_end(args);
	exit(usage->exit_status);
}

static _Noreturn void print_help(const struct usage *usage)
{
	printf("usage: blkvm %s\n\n%s\n\n", usage->synopsis, usage->summary);
	for (const struct arg *arg = usage->args; arg->name; arg++) {
		AUTO_FREE char *form =
			str_format("--%s %s", arg->name, arg->value_name ? arg->value_name : "");

		printf("  %-22s%s\n", form, arg->help);
	}
	exit(EXIT_SUCCESS);
}

static void take(const struct usage *usage, const struct arg *arg, const char *value, bool is_repeat)
{
	struct err err;
	int rc = 0;

	if (is_repeat && !arg->flag && !arg->repeats)
		fprintf(stderr, "blkvm: --%s takes one value but is given again, so the last one counts\n",
			arg->name);
	if (arg->flag)
		*arg->flag = true;
	else if (arg->text)
		*arg->text = value;
	else if (arg->size_bytes)
		rc = size_parse(value, arg->size_bytes, &err);
	else if (arg->duration_ns)
		rc = duration_parse(value, arg->duration_ns, &err);
	else
		rc = arg->take(usage->context, value, &err);
	if (rc < 0)
		args_refuse(usage, "--%s: %s", arg->name, err.text);
}

char **args_parse(const struct usage *usage, int argc, char **argv)
{
	struct option options[ARGS_MAX] = { { "help", no_argument, NULL, 'h' } };
	bool was_given[ARGS_MAX] = { false };
	int code;

	for (int i = 0; usage->args[i].name; i++) {
		ASSERT(i + 2 < ARGS_MAX);
		options[i + 1] = (struct option){ usage->args[i].name,
						  usage->args[i].flag ? no_argument : required_argument, NULL,
						  FIRST_CODE + i };
	}
	while ((code = getopt_long(argc, argv, usage->operands < 0 ? "+:h" : ":h", options, NULL)) != -1) {
		if (code == 'h')
			print_help(usage);
		if (code == ':')
			args_refuse(usage, "%s needs a value", argv[optind - 1]);
		if (code < FIRST_CODE && optopt > 0 && optopt < FIRST_CODE)
			args_refuse(usage, "unknown option -%c; --help lists the options", optopt);
		if (code < FIRST_CODE)
			args_refuse(usage, "unknown option %s; --help lists the options", argv[optind - 1]);
		take(usage, &usage->args[code - FIRST_CODE], optarg, was_given[code - FIRST_CODE]);
		was_given[code - FIRST_CODE] = true;
	}
	if (usage->operands >= 0 && argc - optind > usage->operands)
		args_refuse(usage, "unexpected argument \"%s\"", argv[optind + usage->operands]);
	if (argc - optind < abs(usage->operands))
		args_refuse(usage, "an argument is missing");
	return argv + optind;
}
