/* The searches of names.pml, on each of the three kinds of store. */
#include "tests/model/spin.h"
#include "tests/rig/rig.h"

#define CONDITIONAL "LAX=0 CONDITIONAL=1 "
#define STRICT "LAX=0 CONDITIONAL=0 "
#define LAX "LAX=1 CONDITIONAL=0 "
#define BOUNDS "COMMANDS=4 DOUBTS=1 CRASHES=1 SWEEPERS=1"
#define RIVALS "COMMANDS=3 DOUBTS=1 CRASHES=1 SWEEPERS=2"
#define MORE_DOUBT "COMMANDS=3 DOUBTS=2 CRASHES=1 SWEEPERS=1"

static const char flaws[] =
	"NO_CREATION_GUARD NO_WRITE_GUARD NO_READ_AFTER_GUARD NO_GUARD_AFTER_RESTART "
	"NO_GUARD_FOR_OWNER NO_READER_GUARD IGNORE_FORCE NO_FINAL REPLACE_FINAL RETRY_DELETE";

static void no_volume_comes_back_or_is_deleted(void)
{
	const char *const stores[] = { CONDITIONAL, STRICT, LAX };

	for (size_t i = 0; i < ARRAY_LEN(stores); i++) {
		spin_expect_sound("names", rig_format("%s" BOUNDS, stores[i]), flaws);
		spin_expect_sound("names", rig_format("%s" RIVALS, stores[i]), flaws);
		spin_expect_sound("names", rig_format("%s" MORE_DOUBT, stores[i]), flaws);
	}
}

static void each_safeguard_is_needed(void)
{
	spin_expect_flawed("names", CONDITIONAL BOUNDS, flaws, "NO_CREATION_GUARD");
	spin_expect_flawed("names", CONDITIONAL BOUNDS, flaws, "NO_GUARD_FOR_OWNER");
	spin_expect_flawed("names", STRICT BOUNDS, flaws, "NO_FINAL");
	spin_expect_flawed("names", STRICT BOUNDS, flaws, "REPLACE_FINAL");
	spin_expect_flawed("names", STRICT BOUNDS, flaws, "RETRY_DELETE");
	spin_expect_flawed("names", LAX BOUNDS, flaws, "NO_WRITE_GUARD");
	spin_expect_flawed("names", LAX BOUNDS, flaws, "NO_READ_AFTER_GUARD");
	spin_expect_flawed("names", LAX BOUNDS, flaws, "NO_GUARD_AFTER_RESTART");
	spin_expect_flawed("names", LAX BOUNDS, flaws, "NO_READER_GUARD");
	spin_expect_flawed("names", LAX "COMMANDS=5 DOUBTS=1 CRASHES=0 SWEEPERS=1", flaws, "IGNORE_FORCE");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(no_volume_comes_back_or_is_deleted),
		rig_test(each_safeguard_is_needed),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
