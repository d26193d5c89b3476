/*
 * A head that still has the volume's id says how each of its epochs ended. One that is absent or another
 * volume's may say nothing, as the name may have been deleted in between. The takeover roots and the node's
 * record tell then, since only the node itself, its twin or `retire` deletes a takeover root.
 */
#include "blkd/volume/fate.h"

#include "base/check.h"
#include "blkd/schema/takeover_root.h"
#include "blkd/volume/membership.h"
#include "blkd/volume/traits.h"

static bool knows_maps_of(const struct volume *volume, const struct takeover_root *takeover_root)
{
	return (root_equal(&takeover_root->index, &volume->head.snapshots) &&
		root_equal(&takeover_root->root, &volume->head.root)) ||
	       (commit_is_open(volume->state.commit) &&
		root_equal(&takeover_root->index, &volume->open_commit.index) &&
		root_equal(&takeover_root->root, &volume->open_commit.root));
}

/* What the volume's takeover roots show. */
struct takeovers {
	bool exist;
	bool are_of_own_maps; /* and not of a twin's */
};

/*
 * A node that takes a head by force leaves a takeover root with the maps that the head had then. Maps that
 * this node does not know came from a twin, unless they are older than its own, and so are left over from a
 * takeover that failed.
 */
static int read_takeovers(struct volume *volume, struct takeovers *out, struct err *err)
{
	struct takeover_roots takeover_roots = { 0 };
	int rc = takeover_roots_get_of(volume->node->bucket, volume->node->id, volume->head.attrs.id,
				       &takeover_roots, err);
	bool has_known = false, has_newer = false;

	for (size_t i = 0; i < takeover_roots.list.len; i++) {
		const struct takeover_root *takeover_root = &takeover_roots.list.items[i];

		if (knows_maps_of(volume, takeover_root))
			has_known = true;
		else
			has_newer |= !takeover_root->serial || takeover_root->serial >= volume->head.serial;
	}
	*out = (struct takeovers){ takeover_roots.list.len > 0, has_known && !has_newer };
	free(takeover_roots.list.items);
	return rc;
}

/* `retire` takes heads too, and leaves no takeover root. The node's record shows that, and a running twin. */
static int check_membership(struct node *node, struct err *err)
{
	struct node_record record = { 0 };
	int rc = membership_read(node, &record, err);

	free(record.gc_roots.items);
	return rc;
}

/* Whether a twin could have written the head without writing the node's record. */
static bool twin_may_be_unnoticed(const struct volume *volume)
{
	return volume_is_unconfirmed(volume) && !volume->node->membership.was_stopped_cleanly;
}

static int find_by_epochs(struct volume *volume, const struct head *head, enum fate *out, struct err *err)
{
	const struct head *known = &volume->head;
	bool releases = commit_releases(volume->state.commit);
	struct takeovers takeovers;
	int rc;

	if (head->epoch < known->epoch || (head->epoch == known->epoch && head->owner_id))
		*out = FATE_TWIN;
	else if (head_was_released(head, known->epoch))
		*out = releases ? FATE_RELEASED : FATE_TWIN;
	else
		*out = FATE_LOST;
	if (*out != FATE_LOST || !twin_may_be_unnoticed(volume) || releases || known->state != HEAD_LIVE)
		return 0;
	rc = read_takeovers(volume, &takeovers, err);
	if (rc < 0 || takeovers.are_of_own_maps)
		return rc;
	*out = FATE_TWIN;
	return check_membership(volume->node, err);
}

/* A node that may not delete cannot tell what others can. It may wait. */
static bool is_never_deleted(const struct volume *volume)
{
	const struct store_traits *traits = &volume->node->traits.found;

	return !name_is_generated(volume->name) && traits_wait(volume->node, NULL) == 0 &&
	       (!traits->refuses_missing || (traits->deletes && !traits->deletes_if_match));
}

static int find_by_takeovers(struct volume *volume, const struct head *head, enum fate *out, struct err *err)
{
	bool releases = commit_releases(volume->state.commit);
	struct takeovers takeovers;
	int rc = read_takeovers(volume, &takeovers, err);

	COVER("a node found its volume's name deleted or used again");
	if (!head->epoch && is_never_deleted(volume))
		*out = FATE_MISSING;
	/* Any node may remove a pending head, and leaves no takeover root, as the head names no map. */
	else if (volume->head.state == HEAD_PENDING)
		*out = releases && volume_is_removing(volume) ? FATE_RELEASED : FATE_LOST;
	else if (releases)
		*out = takeovers.exist ? FATE_LOST : FATE_RELEASED;
	else if (twin_may_be_unnoticed(volume))
		*out = takeovers.are_of_own_maps ? FATE_LOST : FATE_TWIN;
	else if (takeovers.exist)
		*out = FATE_LOST;
	else
		*out = head->epoch ? FATE_TWIN : FATE_MISSING;
	return rc < 0 ? rc : check_membership(volume->node, err);
}

int fate_find(struct volume *volume, const struct head *head, enum fate *out, struct err *err)
{
	bool has_epochs = id_equal(head->attrs.id, volume->head.attrs.id) || PLANTED("reused name");

	return (has_epochs ? find_by_epochs : find_by_takeovers)(volume, head, out, err);
}
