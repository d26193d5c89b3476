/* A node that loses power keeps every flushed write: the real daemon, with real RocksDB. */
#include "tests/e2e/history.h"
#include "tests/rig/rig.h"

static void through_the_page_cache(void)
{
	history_of_power_cuts(NULL, rig_setting("SEED", 1), 6);
}

static void with_direct_io_and_libaio(void)
{
	history_of_power_cuts(LIST("--direct", "--io-engine", "aio"), rig_setting("SEED", 2), 4);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(through_the_page_cache),
		rig_test(with_direct_io_and_libaio),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
