/* The searches of copy.pml: two runs of one node, and runs on two nodes. */
#include <string.h>

#include "tests/model/spin.h"
#include "tests/rig/rig.h"

#define ONE_NODE "RECORDS=1 COMMANDS=2 RUNS=1"
#define TWO_NODES "RECORDS=2 COMMANDS=1 RUNS=1"

static const char flaws[] = "NO_WATERMARK NO_GC_ROOTS NO_SECOND_READ NO_RELEASED_ROOTS RESUME_FROM_ANY_ROOT "
			    "REUSE_COUNTERS NO_FENCE NO_OWNING NO_WRITE_BEFORE_COMMIT NO_MARK SOURCE_FIRST";

static void a_replica_stays_whole_and_never_goes_back(void)
{
	spin_expect_sound("copy", ONE_NODE, flaws);
	spin_expect_sound("copy", TWO_NODES, flaws);
}

static void each_safeguard_is_needed(void)
{
	for (char *rest = rig_format("%s", flaws); rest;) {
		const char *flaw = strsep(&rest, " ");

		/* On one node the later run shuts the earlier out, so neither can commit an older state. */
		spin_expect_flawed("copy", strcmp(flaw, "SOURCE_FIRST") == 0 ? TWO_NODES : ONE_NODE, flaws,
				   flaw);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_replica_stays_whole_and_never_goes_back),
		rig_test(each_safeguard_is_needed),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
