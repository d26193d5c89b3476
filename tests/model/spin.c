/* Each search is compiled and run in a temporary folder. */
#include "tests/model/spin.h"

#include <stdlib.h>
#include <string.h>

#include "tests/rig/process.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"

/* A search may take longer than the rig's usual timeout. The test runner has a limit of its own. */
static const char *run_in(const char *dir, const char *const *argv)
{
	struct process *process =
		process_start((struct process_spec){ .argv = list_join(LIST("env", "-C", dir), argv) });

	if (process_wait_long(process) != 0)
		rig_fail("%s failed:\n%s", argv[0], process_log(process));
	return process_log(process);
}

/* Writes a file that defines the macros and includes the model. They are too many for spin's command line. */
static void write_search(const char *path, const char *model, const char *settings, const char *flaws,
			 const char *flaw)
{
	char *words = rig_keep(strdup(rig_format("%s %s", settings, flaws))), *rest;
	const char *text = "";

	for (char *name = strtok_r(words, " ", &rest); name; name = strtok_r(NULL, " ", &rest)) {
		char *value = strchr(name, '=');

		if (value)
			*value++ = '\0';
		text = rig_format("%s#define %s %s\n", text, name,
				  value				    ? value
				  : flaw && strcmp(name, flaw) == 0 ? "1"
								    : "0");
	}
	text = rig_format("%s#include \"%s\"\n", text, model);
	temp_write(path, text, strlen(text));
}

/*
 * Returns the verifier's report. -E is passed because a history that the model leaves unfinished is no error.
 */
static const char *verify(const char *model, const char *settings, const char *flaws, const char *flaw)
{
	const char *dir = temp_dir(), *report, *count;
	const char *path = rig_keep(realpath(rig_format("tests/model/%s.pml", model), NULL));

	assert_non_null(path);
	write_search(rig_format("%s/search.pml", dir), path, settings, flaws, flaw);
	run_in(dir, LIST("spin", "-a", "search.pml"));
	run_in(dir, LIST("cc", "-O1", "-w", "-DSAFETY", "-DNOFAIR", "-DNOREDUCE", "-DHC4", "-DMEMLIM=2048",
			 "-o", "pan", "pan.c"));
	report = run_in(dir, LIST("./pan", "-E", "-n", "-w25"));
	count = strstr(report, " states, stored");
	assert_non_null(count);
	while (count > report && count[-1] != '\n')
		count--;
	print_message("%s, %s, %s: %.0f states\n", model, settings, flaw ? flaw : "as it is",
		      strtod(count, NULL));
	temp_remove(dir);
	return report;
}

void spin_expect_sound(const char *model, const char *settings, const char *flaws)
{
	const char *report = verify(model, settings, flaws, NULL);

	assert_contains(report, "errors: 0");
	if (strstr(report, "not completed") || strstr(report, "too small") || strstr(report, "MEMLIM"))
		rig_fail("the search was cut short:\n%s", report);
}

void spin_expect_flawed(const char *model, const char *settings, const char *flaws, const char *flaw)
{
	const char *report = verify(model, settings, flaws, flaw);

	assert_contains(report, "assertion violated");
	assert_null(strstr(report, "invalid array index"));
}
