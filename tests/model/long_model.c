/*
 * Checks the Promela models with spin: each must hold in a complete search, and must fail when any one
 * safeguard is taken away. docs/collection.md says what they cover.
 */
#include <stdlib.h>
#include <string.h>

#include "tests/rig/process.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"

struct search {
	const char *model;
	unsigned commands, crashes, rivals, retires, takeovers;
	bool unowned;	  /* the volume has no owner at the start */
	bool writeless;	  /* a run of the collector cannot write */
	const char *flaw; /* the model's name for a safeguard taken away, or NULL */
};

static const struct search sound[] = {
	{ "compaction" },
	{ "compaction", .writeless = true },
	{ "collection", .commands = 4 },
	{ "collection", .commands = 3, .crashes = 1 },
	{ "collection", .commands = 3, .rivals = 1 },
	{ "collection", .commands = 3, .retires = 1 },
	{ "collection", .commands = 3, .writeless = true },
	{ "twins", .commands = 3 },
	{ "twins", .commands = 2, .takeovers = 2 },
	{ "twins", .commands = 2, .crashes = 1 },
	{ "twins", .commands = 2, .crashes = 1, .unowned = true },
	{ "twins", .commands = 1, .crashes = 1, .takeovers = 2 },
	{ "twins", .commands = 1, .crashes = 2 },
};

/* Each of these is within the bounds of a sound search, so the missing safeguard is what makes it fail. */
static const struct search flawed[] = {
	{ "compaction", .flaw = "UNCONDITIONAL_FORWARD" },
	{ "compaction", .flaw = "DELETE_UNFINISHED_COPY" },
	{ "compaction", .flaw = "NO_FORWARD_FENCE" },
	{ "compaction", .flaw = "NO_LAST_CONFIRMATION" },
	{ "compaction", .writeless = true, .flaw = "DELETE_COPIES" },
	{ "compaction", .writeless = true, .flaw = "READ_RECORD_ONCE" },
	{ "collection", .commands = 3, .flaw = "NO_FENCE" },
	{ "collection", .commands = 3, .flaw = "NO_GC_ROOTS" },
	{ "collection", .commands = 3, .flaw = "NO_SECOND_READ" },
	{ "collection", .commands = 3, .flaw = "NO_REREAD" },
	{ "collection", .commands = 3, .flaw = "ERASE_RELEASED" },
	{ "collection", .commands = 3, .flaw = "NO_GC_ROOT_BEFORE_COMMIT" },
	{ "collection", .commands = 3, .flaw = "NO_GC_ROOT_BEFORE_MOVE" },
	{ "collection", .commands = 3, .flaw = "NO_LEASE" },
	{ "collection", .commands = 3, .flaw = "LATE_WATERMARK" },
	{ "collection", .commands = 3, .flaw = "NO_TAKEOVER_ROOT" },
	{ "collection", .commands = 3, .flaw = "EARLY_TAKEOVER_ROOT_CLEARING" },
	{ "collection", .commands = 3, .flaw = "TAKEOVER_ROOTS_LAST" },
	{ "collection", .commands = 3, .crashes = 1, .flaw = "NO_GC_ROOTS_IN_DOUBT" },
	{ "collection", .commands = 3, .crashes = 1, .flaw = "NO_VETTING" },
	{ "collection", .commands = 3, .rivals = 1, .flaw = "NO_CONFIRMATION" },
	{ "collection", .commands = 3, .retires = 1, .flaw = "NO_VOUCH" },
	{ "collection", .commands = 3, .retires = 1, .flaw = "NO_RETIRE_FENCE" },
	{ "collection", .commands = 3, .retires = 1, .flaw = "RETIRE_ERASES" },
	{ "collection", .commands = 3, .writeless = true, .flaw = "READ_ONCE" },
	{ "twins", .commands = 2, .flaw = "NO_STAMP" },
	{ "twins", .commands = 2, .flaw = "REUSE_STAMP" },
	{ "twins", .commands = 2, .flaw = "SAME_COUNTERS" },
	{ "twins", .commands = 2, .flaw = "NO_FIRST_READ" },
	{ "twins", .commands = 2, .flaw = "NO_HEAD_CHECK" },
	{ "twins", .commands = 2, .flaw = "FENCE_ONE_VOLUME" },
	{ "twins", .commands = 2, .flaw = "NO_RELEASE_CHECK" },
	{ "twins", .commands = 2, .flaw = "NO_REWRITE" },
	{ "twins", .commands = 2, .flaw = "EARLY_WATERMARK" },
	{ "twins", .commands = 2, .flaw = "NO_VOUCH_AFTER_READ" },
	{ "twins", .commands = 2, .flaw = "UNCHECKED_TOMBSTONE" },
	{ "twins", .commands = 2, .flaw = "TRUST_ORPHANS" },
	{ "twins", .commands = 3, .flaw = "EARLY_GC_ROOT_RELEASE" },
	{ "twins", .commands = 1, .takeovers = 2, .flaw = "NO_TAKEOVER_ROOT_CHECK" },
	{ "twins", .commands = 1, .takeovers = 2, .flaw = "ANY_TAKEOVER_ROOT" },
	{ "twins", .commands = 1, .crashes = 1, .takeovers = 2, .flaw = "NO_TAKEOVER_ROOT_SERIAL" },
	{ "twins", .commands = 1, .crashes = 1, .flaw = "NO_SHUT_OUT" },
	{ "twins", .commands = 1, .crashes = 1, .flaw = "EARLY_CLEAN_STOP" },
	{ "twins", .commands = 1, .crashes = 1, .flaw = "KEEP_CLEAN_STOP" },
	{ "twins", .commands = 1, .crashes = 1, .flaw = "NO_READ_BEFORE_REWRITE" },
	{ "twins", .commands = 1, .crashes = 1, .flaw = "NO_VOUCH_AFTER_REWRITE" },
	{ "twins", .commands = 2, .crashes = 1, .flaw = "EARLY_UPLOAD" },
	{ "twins", .commands = 2, .crashes = 1, .flaw = "EARLY_FORK" },
	{ "twins", .commands = 2, .unowned = true, .flaw = "NO_VOUCH_FOR_NEW_HEAD" },
	{ "twins", .commands = 2, .unowned = true, .flaw = "TRUST_ACQUISITION" },
	{ "twins", .commands = 2, .crashes = 1, .unowned = true, .flaw = "CLEAN_STOP_IN_CLAIM" },
};

static const char *only_model;

static bool is_chosen(const struct search *search)
{
	return !only_model || strcmp(search->model, only_model) == 0;
}

/* A search may take longer than the rig's usual timeout. The test runner has a limit of its own. */
static const char *run_in(const char *dir, const char *const *argv)
{
	struct process *process =
		process_start((struct process_spec){ .argv = list_join(LIST("env", "-C", dir), argv) });

	if (process_wait_long(process) != 0)
		rig_fail("%s failed:\n%s", argv[0], process_log(process));
	return process_log(process);
}

/* Writes a file that defines the bounds and includes the model. They are too many for spin's command line. */
static void write_search(const char *path, const struct search *search, const char *model)
{
	const char *text = rig_format(
		"#define RUNS %d\n#define COMMANDS %u\n#define CRASHES %u\n#define RIVALS %u\n"
		"#define RETIRES %u\n#define TAKEOVERS %u\n#define UNOWNED %d\n#define WRITELESS %d\n",
		3 - search->writeless, search->commands, search->crashes, search->rivals, search->retires,
		search->takeovers, search->unowned, search->writeless);

	for (size_t i = 0; i < ARRAY_LEN(flawed); i++)
		text = rig_format("%s#define %s %d\n", text, flawed[i].flaw, search == &flawed[i]);
	text = rig_format("%s#include \"%s\"\n", text, model);
	temp_write(path, text, strlen(text));
}

/*
 * Returns the verifier's report. -E is passed because a history that the model leaves unfinished is no error.
 */
static const char *verify(const struct search *search)
{
	const char *dir = temp_dir(), *report, *count;
	const char *model = rig_keep(realpath(rig_format("tests/model/%s.pml", search->model), NULL));

	assert_non_null(model);
	write_search(rig_format("%s/search.pml", dir), search, model);
	run_in(dir, LIST("spin", "-a", "search.pml"));
	run_in(dir, LIST("cc", "-O1", "-w", "-DSAFETY", "-DNOFAIR", "-DNOREDUCE", "-DHC4", "-DMEMLIM=2048",
			 "-o", "pan", "pan.c"));
	report = run_in(dir, LIST("./pan", "-E", "-n", "-w25"));
	count = strstr(report, " states, stored");
	assert_non_null(count);
	while (count > report && count[-1] != '\n')
		count--;
	print_message(
		"%s, commands %u, crashes %u, rivals %u, retires %u, takeovers %u%s%s, %s: %.0f states\n",
		search->model, search->commands, search->crashes, search->rivals, search->retires,
		search->takeovers, search->unowned ? ", unowned" : "", search->writeless ? ", writeless" : "",
		search->flaw ? search->flaw : "as it is", strtod(count, NULL));
	temp_remove(dir);
	return report;
}

static void the_protocol_holds(void)
{
	for (size_t i = 0; i < ARRAY_LEN(sound); i++) {
		const char *report;

		if (!is_chosen(&sound[i]))
			continue;
		report = verify(&sound[i]);
		assert_contains(report, "errors: 0");
		if (strstr(report, "not completed") || strstr(report, "too small") ||
		    strstr(report, "MEMLIM"))
			rig_fail("the search was cut short:\n%s", report);
	}
}

static void each_safeguard_is_needed(void)
{
	for (size_t i = 0; i < ARRAY_LEN(flawed); i++) {
		const char *report;

		if (!is_chosen(&flawed[i]))
			continue;
		report = verify(&flawed[i]);
		assert_contains(report, "assertion violated");
		assert_null(strstr(report, "invalid array index"));
	}
}

/* An argument picks one model. */
int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		rig_test(the_protocol_holds),
		rig_test(each_safeguard_is_needed),
	};

	only_model = argc > 1 ? argv[1] : NULL;
	return cmocka_run_group_tests(tests, NULL, NULL);
}
