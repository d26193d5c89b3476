/* The searches of the model of a series' writer. */
#include "tests/model/spin.h"
#include "tests/rig/rig.h"

#define FLAWS                                                                                                \
	"BLIND_WRITE NO_WRITER_CHECK NO_RECHECK LOCAL_CLAIM LOCAL_TAKE_BACK NO_STATE_CHECK NO_LATEST_CHECK " \
	"NO_SEEN_CHECK"

static const char *bounds(int successor_node, int replacement_node, bool if_writer)
{
	return rig_format("SNAPSHOTS=3 SUCCESSOR_NODE=%d REPLACEMENT_NODE=%d IF_WRITER=%d", successor_node,
			  replacement_node, if_writer);
}

static const char *placed(int successor_node, int replacement_node)
{
	return bounds(successor_node, replacement_node, false);
}

static void only_the_latest_copy_adds_to_a_series(void)
{
	for (int nodes = 0; nodes < 4; nodes++) {
		spin_expect_sound("series", placed(nodes / 2, nodes % 2), FLAWS);
		spin_expect_sound("series", bounds(nodes / 2, nodes % 2, true), FLAWS);
	}
}

static void each_safeguard_of_a_series_is_needed(void)
{
	spin_expect_flawed("series", placed(1, 1), FLAWS, "BLIND_WRITE");
	spin_expect_flawed("series", placed(1, 0), FLAWS, "NO_WRITER_CHECK");
	spin_expect_flawed("series", placed(1, 1), FLAWS, "NO_RECHECK");
	spin_expect_flawed("series", placed(1, 1), FLAWS, "LOCAL_CLAIM");
	spin_expect_flawed("series", placed(1, 1), FLAWS, "LOCAL_TAKE_BACK");
	spin_expect_flawed("series", placed(1, 1), FLAWS, "NO_STATE_CHECK");
	spin_expect_flawed("series", placed(1, 1), FLAWS, "NO_LATEST_CHECK");
	spin_expect_flawed("series", bounds(1, 0, true), FLAWS, "NO_SEEN_CHECK");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(only_the_latest_copy_adds_to_a_series),
		rig_test(each_safeguard_of_a_series_is_needed),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
