/* Adapts blkvm's option tables to base/options.h, and stores each value in its target. */
#include "vmm-shim/cli/args.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/check.h"
#include "base/mem.h"
#include "base/options.h"
#include "base/units.h"

enum {
	ARGS_MAX = 32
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

static _Noreturn void print_help(const struct usage *usage, const struct option_spec *options)
{
	printf("usage: blkvm %s\n\n%s\n\n", usage->synopsis, usage->summary);
	help_print_options(options);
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
	else if (arg->duration_ns)
		rc = duration_parse(value, arg->duration_ns, &err);
	else
		rc = arg->take(usage->context, value, &err);
	if (rc < 0)
		args_refuse(usage, "--%s: %s", arg->name, err.text);
}

char **args_parse(const struct usage *usage, int argc, char **argv)
{
	static const struct option_spec help[] = { { "help", OPTION_FLAG }, { 0 } };
	static VEC(char *) operands; /* the caller uses them until the process ends */
	struct option_spec options[ARGS_MAX] = { 0 };
	struct option_parser parser = {
		DIALECT_GNU, argv + MIN(argc, 1), { help, options }, usage->operands < 0
	};
	bool was_given[ARGS_MAX] = { false };
	struct err err;
	int rc;

	for (const struct arg *arg = usage->args; arg->name; arg++) {
		ASSERT(arg - usage->args + 1 < ARGS_MAX);
		options[arg - usage->args] =
			(struct option_spec){ arg->name, arg->flag ? OPTION_FLAG : OPTION_TEXT,
					      .value_name = arg->value_name, .help = arg->help };
	}
	while ((rc = option_next(&parser, &err)) > 0) {
		if (!parser.option) {
			vec_push(&operands, parser.value);
			continue;
		}
		if (parser.option == help)
			print_help(usage, options);
		take(usage, &usage->args[parser.option - options], parser.value,
		     was_given[parser.option - options]);
		was_given[parser.option - options] = true;
	}
	if (rc < 0)
		args_refuse(usage, "%s", err.text);
	if (usage->operands >= 0 && operands.len > (size_t)usage->operands)
		args_refuse(usage, "unexpected argument \"%s\"", operands.items[usage->operands]);
	if (usage->operands >= 0 && operands.len < (size_t)usage->operands)
		args_refuse(usage, "an argument is missing");
	vec_push(&operands, NULL);
	return operands.items;
}
