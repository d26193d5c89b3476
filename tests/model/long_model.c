/* The searches of the models of collection, compaction and twins. */
#include <string.h>

#include "tests/model/spin.h"
#include "tests/rig/rig.h"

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

static const char *settings_of(const struct search *search)
{
	return rig_format(
		"RUNS=%d COMMANDS=%u CRASHES=%u RIVALS=%u RETIRES=%u TAKEOVERS=%u UNOWNED=%d WRITELESS=%d",
		3 - search->writeless, search->commands, search->crashes, search->rivals, search->retires,
		search->takeovers, search->unowned, search->writeless);
}

static const char *all_flaws(void)
{
	const char *text = "";

	for (size_t i = 0; i < ARRAY_LEN(flawed); i++)
		text = rig_format("%s %s", text, flawed[i].flaw);
	return text;
}

static void the_protocol_holds(void)
{
	for (size_t i = 0; i < ARRAY_LEN(sound); i++) {
		if (is_chosen(&sound[i]))
			spin_expect_sound(sound[i].model, settings_of(&sound[i]), all_flaws());
	}
}

static void each_safeguard_is_needed(void)
{
	for (size_t i = 0; i < ARRAY_LEN(flawed); i++) {
		if (is_chosen(&flawed[i]))
			spin_expect_flawed(flawed[i].model, settings_of(&flawed[i]), all_flaws(),
					   flawed[i].flaw);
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
