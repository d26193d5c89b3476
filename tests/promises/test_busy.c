/* The daemon with all its threads at work, which is why these run under TSan too. */
#include "tests/promises/stress.h"

static void restarts_behind_slow_reads_lose_and_double_nothing(void)
{
	stress_restarts(VHOST_RECONNECT_LIKE_CLOUD_HYPERVISOR, 3);
}

static void reused_cache_space_never_shows_zeroes_or_another_block(void)
{
	stress_reused_space(3);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(restarts_behind_slow_reads_lose_and_double_nothing),
		rig_test(reused_cache_space_never_shows_zeroes_or_another_block),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
