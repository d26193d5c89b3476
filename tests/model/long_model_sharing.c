/* The searches of the model of shared blocks. */
#include "tests/model/spin.h"
#include "tests/rig/rig.h"

#define FLAWS "TRUST_HINT NO_REREAD NO_ROOT_FOR_NEW_MAP DROP_DONOR_EARLY NO_ROOT_BEFORE_COMMIT ERASE_RELEASED"
#define LOCAL_DONOR "REMOTE=0 CRASHES=2"
#define REMOTE_DONOR "REMOTE=1 CRASHES=2"

static void a_shared_block_is_never_collected(void)
{
	spin_expect_sound("sharing", LOCAL_DONOR, FLAWS);
	spin_expect_sound("sharing", REMOTE_DONOR, FLAWS);
}

static void each_safeguard_of_sharing_is_needed(void)
{
	spin_expect_flawed("sharing", LOCAL_DONOR, FLAWS, "TRUST_HINT");
	spin_expect_flawed("sharing", LOCAL_DONOR, FLAWS, "NO_ROOT_FOR_NEW_MAP");
	spin_expect_flawed("sharing", LOCAL_DONOR, FLAWS, "DROP_DONOR_EARLY");
	spin_expect_flawed("sharing", LOCAL_DONOR, FLAWS, "NO_ROOT_BEFORE_COMMIT");
	spin_expect_flawed("sharing", LOCAL_DONOR, FLAWS, "ERASE_RELEASED");
	spin_expect_flawed("sharing", REMOTE_DONOR, FLAWS, "NO_REREAD");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_shared_block_is_never_collected),
		rig_test(each_safeguard_of_sharing_is_needed),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
