/*
 * Runs 160 power cuts and 200 restarts, from a new seed each time. Set $SEED to repeat a run's requests, and
 * $CUTS for at least that many power cuts.
 */
#include <inttypes.h>
#include <stdio.h>
#include <time.h>

#include "tests/e2e/history.h"
#include "tests/rig/rig.h"

enum {
	CUTS_PER_HISTORY = 40
};

static uint64_t seed, cuts_made;

static void with_each_engine(void (*history)(const char *const *options))
{
	history(LIST("--io-engine", "auto"));
	history(LIST("--io-engine", "auto", "--direct"));
	history(LIST("--io-engine", "aio"));
	history(LIST("--io-engine", "aio", "--direct"));
}

static void cut_power(const char *const *options)
{
	history_of_power_cuts(options, seed++, CUTS_PER_HISTORY);
	cuts_made += CUTS_PER_HISTORY;
}

static void restart(const char *const *options)
{
	history_of_restarts((struct node_spec){ .store = store_dir_url(), .options = options }, seed++, 50);
}

static void power_cuts(void)
{
	uint64_t wanted = rig_setting("CUTS", 1);

	while (cuts_made < wanted)
		with_each_engine(cut_power);
	printf("%" PRIu64 " power cuts, no violation\n", cuts_made);
}

static void restarts(void)
{
	with_each_engine(restart);
}

/* An argument picks one test. */
int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = { rig_test(power_cuts), rig_test(restarts) };

	seed = rig_setting("SEED", time(NULL));
	if (argc > 1)
		cmocka_set_test_filter(argv[1]);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
