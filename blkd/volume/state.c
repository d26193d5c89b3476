/* The table of a volume's legal transitions. */
#include "blkd/volume/state.h"

#include <stddef.h>

#include "base/util.h"

/* Sets of states, with one bit for each. */
enum {
	UNCLAIMED = 1 << OWNERSHIP_UNCLAIMED,
	CLAIMING = 1 << OWNERSHIP_CLAIMING,
	ACQUIRING = 1 << OWNERSHIP_ACQUIRING,
	OWNED = 1 << OWNERSHIP_OWNED,
	IMPORT = 1 << OWNERSHIP_IMPORT,
	WRITABLE = UNCLAIMED | CLAIMING | OWNED,

	LIVE = 1 << LIFE_LIVE,
	CREATING = 1 << LIFE_CREATING,
	DETACHING = 1 << LIFE_DETACHING,
	REMOVING = 1 << LIFE_REMOVING,
	HAS_DATA = LIVE | CREATING | DETACHING,
	PRESENT = HAS_DATA | REMOVING,

	NONE = 1 << COMMIT_NONE,
	SENT = 1 << COMMIT_SENT,
	RELEASE_SENT = 1 << COMMIT_RELEASE_SENT,
	IN_DOUBT = 1 << COMMIT_IN_DOUBT | 1 << COMMIT_RELEASE_IN_DOUBT | 1 << COMMIT_TWIN_IN_DOUBT,
	NO_RELEASE = ~(RELEASE_SENT | 1 << COMMIT_RELEASE_IN_DOUBT),

	ANY = ~0,
	SAME = -1 /* in a new state: that part does not change */
};

static const struct transition {
	enum volume_move move;
	struct {
		int ownership, life, commit;
	} from, to;
} transitions[] = {
	{ MOVE_CLAIM, { UNCLAIMED, LIVE | DETACHING | REMOVING, NONE }, { OWNERSHIP_CLAIMING, SAME, SAME } },
	{ MOVE_NAME, { IMPORT, LIVE, NONE }, { OWNERSHIP_CLAIMING, LIFE_CREATING, SAME } },
	{ MOVE_OWN, { CLAIMING | ACQUIRING, PRESENT, NONE }, { OWNERSHIP_OWNED, SAME, SAME } },
	{ MOVE_FENCE, { WRITABLE, HAS_DATA, ANY }, { OWNERSHIP_FENCED, LIFE_LIVE, COMMIT_NONE } },
	{ MOVE_FENCE, { WRITABLE, REMOVING, ANY }, { OWNERSHIP_FENCED, SAME, COMMIT_NONE } },

	{ MOVE_REPORT, { WRITABLE, CREATING, ANY }, { SAME, LIFE_LIVE, SAME } },
	{ MOVE_DETACH, { WRITABLE, LIVE | DETACHING, NO_RELEASE }, { SAME, LIFE_DETACHING, SAME } },
	{ MOVE_REATTACH, { WRITABLE, DETACHING, NO_RELEASE }, { SAME, LIFE_LIVE, SAME } },
	{ MOVE_REMOVE, { ANY, PRESENT, ANY }, { SAME, LIFE_REMOVING, SAME } },
	{ MOVE_DROP, { ANY, PRESENT, ANY }, { SAME, LIFE_GONE, COMMIT_NONE } },

	{ MOVE_SEND, { OWNED, HAS_DATA, NONE }, { SAME, SAME, COMMIT_SENT } },
	{ MOVE_SEND_RELEASE, { OWNED, PRESENT, NONE }, { SAME, SAME, COMMIT_RELEASE_SENT } },
	{ MOVE_LAND, { OWNED, PRESENT, SENT | RELEASE_SENT }, { SAME, SAME, COMMIT_NONE } },
	{ MOVE_REFUSE, { OWNED, PRESENT, SENT | RELEASE_SENT }, { SAME, SAME, COMMIT_NONE } },
	{ MOVE_DOUBT, { OWNED, PRESENT, NONE }, { SAME, SAME, COMMIT_TWIN_IN_DOUBT } },
	{ MOVE_DOUBT, { OWNED, PRESENT, SENT }, { SAME, SAME, COMMIT_IN_DOUBT } },
	{ MOVE_DOUBT, { OWNED, PRESENT, RELEASE_SENT }, { SAME, SAME, COMMIT_RELEASE_IN_DOUBT } },
	{ MOVE_DOUBT, { OWNED, PRESENT, IN_DOUBT }, { SAME, SAME, SAME } },
	{ MOVE_REWRITE, { OWNED, PRESENT, NONE | IN_DOUBT }, { SAME, SAME, COMMIT_NONE } },
};

bool volume_state_apply(struct volume_state *state, enum volume_move move)
{
	for (const struct transition *row = transitions; row < transitions + ARRAY_LEN(transitions); row++) {
		if (row->move != move || !(row->from.ownership & 1 << state->ownership) ||
		    !(row->from.life & 1 << state->life) || !(row->from.commit & 1 << state->commit))
			continue;
		if (row->to.ownership != SAME)
			state->ownership = (enum ownership)row->to.ownership;
		if (row->to.life != SAME)
			state->life = (enum life)row->to.life;
		if (row->to.commit != SAME)
			state->commit = (enum commit_state)row->to.commit;
		return true;
	}
	return false;
}
