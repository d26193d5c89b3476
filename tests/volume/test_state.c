/* Properties of the whole table of a volume's transitions, checked in every state that it can reach. */
#include "blkd/volume/state.h"
#include "tests/rig/rig.h"

static bool reached[OWNERSHIPS][LIVES][COMMIT_STATES];
static bool move_is_used[VOLUME_MOVES];

static void check_move(struct volume_state from, enum volume_move move, struct volume_state to)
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
	if (move == MOVE_SEND || move == MOVE_SEND_RELEASE)
		assert_int_equal(from.commit, COMMIT_NONE);
	if (commit_is_in_doubt(from.commit) && to.commit != from.commit)
		assert_true(move == MOVE_REWRITE || move == MOVE_FENCE || move == MOVE_DROP);
	if (move == MOVE_DOUBT) {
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
	for (enum volume_move move = 0; move < VOLUME_MOVES; move++) {
		struct volume_state to = from;

		if (!volume_state_apply(&to, move)) {
			assert_memory_equal(&to, &from, sizeof(to));
			assert_true(move != MOVE_DROP || from.life == LIFE_GONE);
			continue;
		}
		move_is_used[move] = true;
		check_move(from, move, to);
		explore(to);
	}
}

static void every_reachable_transition_keeps_the_rules(void)
{
	explore((struct volume_state){ OWNERSHIP_UNCLAIMED, LIFE_CREATING });
	explore((struct volume_state){ OWNERSHIP_CLAIMING, LIFE_CREATING });
	explore((struct volume_state){ OWNERSHIP_ACQUIRING, LIFE_LIVE });
	explore((struct volume_state){ OWNERSHIP_IMPORT, LIFE_LIVE });
	for (enum volume_move move = 0; move < VOLUME_MOVES; move++)
		assert_true(move_is_used[move]);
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
