/* Properties of the whole table of a volume's transitions, checked in every state that it can reach. */
#include "blkd/volume/state.h"
#include "tests/rig/rig.h"

static bool reached[OWNERSHIPS][LIVES][COMMIT_STATES];
static bool event_is_used[VOLUME_EVENTS];

static void check_move(struct volume_state from, enum volume_event event, struct volume_state to)
{
	assert_int_not_equal(from.life, LIFE_GONE);
	if (from.life == LIFE_REMOVING)
		assert_true(to.life == LIFE_REMOVING || to.life == LIFE_GONE);
	if (from.ownership == OWNERSHIP_FENCED)
		assert_int_equal(to.ownership, OWNERSHIP_FENCED);
	if (to.commit != COMMIT_NONE)
		assert_int_equal(to.ownership, OWNERSHIP_OWNED);
	/*
	 * Only one write of a head is ever on its way, and only a rewrite or the loss of the volume ends a
	 * doubt.
	 */
	if (event == EVENT_SEND || event == EVENT_SEND_RELEASE)
		assert_int_equal(from.commit, COMMIT_NONE);
	if (commit_is_in_doubt(from.commit) && to.commit != from.commit)
		assert_true(event == EVENT_REWRITE || event == EVENT_FENCE || event == EVENT_DROP);
	if (event == EVENT_DOUBT) {
		assert_true(commit_is_in_doubt(to.commit));
		assert_int_equal(commit_is_open(to.commit), commit_is_open(from.commit));
		assert_int_equal(commit_releases(to.commit), commit_releases(from.commit));
	}
}

static void explore(struct volume_state from)
{
	if (reached[from.ownership][from.life][from.commit])
		return;
	reached[from.ownership][from.life][from.commit] = true;
	for (enum volume_event event = 0; event < VOLUME_EVENTS; event++) {
		struct volume_state to = from;

		if (!volume_state_apply(&to, event)) {
			assert_memory_equal(&to, &from, sizeof(to));
			assert_true(event != EVENT_DROP || from.life == LIFE_GONE);
			continue;
		}
		event_is_used[event] = true;
		check_move(from, event, to);
		explore(to);
	}
}

static void every_reachable_transition_keeps_the_rules(void)
{
	explore((struct volume_state){ OWNERSHIP_UNCLAIMED, LIFE_CREATING });
	explore((struct volume_state){ OWNERSHIP_CLAIMING, LIFE_CREATING });
	explore((struct volume_state){ OWNERSHIP_ACQUIRING, LIFE_LIVE });
	explore((struct volume_state){ OWNERSHIP_IMPORT, LIFE_LIVE });
	for (enum volume_event event = 0; event < VOLUME_EVENTS; event++)
		assert_true(event_is_used[event]);
	for (enum commit_state commit = 0; commit < COMMIT_STATES; commit++)
		assert_true(reached[OWNERSHIP_OWNED][LIFE_LIVE][commit]);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(every_reachable_transition_keeps_the_rules),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
