/* The searches of the model of a handover. */
#include "tests/model/spin.h"
#include "tests/rig/rig.h"

#define FLAWS                                                                                         \
	"NO_CONDITION UNNAMED_SUCCESSOR OFFER_LACKS_WRITES EAGER_CLAIM UNMARKED_CLAIM TAKE_BACK_ANY " \
	"TAKE_BACK_IN_DOUBT OFFER_TAKEN_FOR_CLAIM"
#define STANDING_BY "FORCE=0 FAULTS=3"
#define FORCING "FORCE=1 FAULTS=3"

static void a_handover_has_one_writer_and_loses_no_write(void)
{
	spin_expect_sound("handover", STANDING_BY, FLAWS);
	spin_expect_sound("handover", FORCING, FLAWS);
}

static void each_safeguard_of_a_handover_is_needed(void)
{
	spin_expect_flawed("handover", STANDING_BY, FLAWS, "NO_CONDITION");
	spin_expect_flawed("handover", STANDING_BY, FLAWS, "UNNAMED_SUCCESSOR");
	spin_expect_flawed("handover", STANDING_BY, FLAWS, "OFFER_LACKS_WRITES");
	spin_expect_flawed("handover", STANDING_BY, FLAWS, "EAGER_CLAIM");
	spin_expect_flawed("handover", STANDING_BY, FLAWS, "UNMARKED_CLAIM");
	spin_expect_flawed("handover", STANDING_BY, FLAWS, "TAKE_BACK_ANY");
	spin_expect_flawed("handover", STANDING_BY, FLAWS, "TAKE_BACK_IN_DOUBT");
	spin_expect_flawed("handover", FORCING, FLAWS, "OFFER_TAKEN_FOR_CLAIM");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_handover_has_one_writer_and_loses_no_write),
		rig_test(each_safeguard_of_a_handover_is_needed),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
