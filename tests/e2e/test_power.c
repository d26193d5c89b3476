/* Tests that the real daemon, with real RocksDB, keeps every flushed write when it loses power. */
#include "tests/e2e/history.h"
#include "tests/e2e/powerfs.h"
#include "tests/promises/cluster.h"

static void through_the_page_cache(void)
{
	history_of_power_cuts(NULL, rig_setting("SEED", 1), 6);
}

static void with_direct_io_and_libaio(void)
{
	history_of_power_cuts(LIST("--direct", "--io-engine", "aio"), rig_setting("SEED", 2), 4);
}

static void a_fork_that_was_refused_its_name_does_not_come_back(void)
{
	struct node *home = NODE(.store = store_dir_url());
	struct node *node = NODE(.data_dir = powerfs_mount(1), .store = home->spec.store);
	const char *const *request = LIST("fork", "disk@s", "--count", "1", "--request-id", "step 7");

	CTL_OK(home, "create", "disk", "--size", "1M");
	CTL_OK(home, "snapshot", "disk@s", "--wait");
	node_json(home, request);
	node_json(node, request);
	powerfs_cut(node->process, SURVIVES_NOTHING);
	CTL_OK(node_start(node), "drain");
	assert_int_equal(json_array_size(json_at(CTL_JSON(node, "list", "--local"), "items")), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(through_the_page_cache),
		rig_test(with_direct_io_and_libaio),
		rig_test(a_fork_that_was_refused_its_name_does_not_come_back),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
