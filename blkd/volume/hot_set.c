/* A hot set is only a hint, so a commit that cannot save one goes on without it. */
#include "blkd/volume/hot_set.h"

#include "base/diag.h"
#include "blkd/volume/forks.h"

/* Room for what a large guest reads as it starts, yet little enough to prefetch in a few seconds. */
#define DEFAULT_HOT_BYTES (256 * MIB)

uint64_t hot_set_blocks_max(const struct node *node)
{
	return MIN((node->config.hot_bytes ? node->config.hot_bytes : DEFAULT_HOT_BYTES) / BLOCK_BYTES,
		   HOT_BLOCKS_MAX);
}

/* A handover saves the set ahead, and never in its last commit, for which the guest waits. */
static bool is_time_to_save(const struct volume *volume, bool has_snapshots)
{
	return !volume->handover.successor.id &&
	       (!volume->attachment || has_snapshots || volume->handover.is_copying_ahead);
}

int hot_set_prepare(struct hot_update *hot_update, struct volume *volume, struct layer *root,
		    bool has_snapshots, struct err *err)
{
	struct node *node = volume->node;
	struct hot_save save = { &node->layers, root, volume->head.attrs.settings.key_id,
				 hot_set_blocks_max(node),
				 volume->head.hot.height &&
					 root_equal(&volume->head.hot, &node->prefetches.broken) };
	int rc;

	*hot_update = (struct hot_update){ .before = volume->head.hot, .after = volume->head.hot };
	if (!trace_has_unsaved(&volume->trace) || !is_time_to_save(volume, has_snapshots))
		return 0;
	hot_update->runs = volume->trace.runs.len;
	rc = hot_save(&save, &volume->trace, &hot_update->after, err);
	if (rc == 0 || rc == -ECANCELED || rc == -ETIMEDOUT)
		return rc;
	diag_warn("%s goes without a new hot set: %s", volume->name, err->text);
	return 0;
}

void hot_set_pass_to_forks(const struct hot_update *hot_update, const struct node *node, struct id parent_id)
{
	const struct list *forks = forks_of(node, parent_id);

	list_each(fork, forks, struct volume, sibling) {
		if (root_equal(&fork->head.hot, &hot_update->before))
			fork->head.hot = hot_update->after;
	}
}

void hot_set_committed(const struct hot_update *hot_update, struct volume *volume,
		       const struct snapshot *snapshots, size_t count)
{
	if (hot_update->runs)
		trace_saved(&volume->trace, hot_update->runs, loop_now_ns(volume->node->loop));
	if (root_equal(&hot_update->before, &hot_update->after))
		return;
	hot_set_pass_to_forks(hot_update, volume->node, volume->head.attrs.id);
	for (size_t i = 0; i < count; i++)
		hot_set_pass_to_forks(hot_update, volume->node, snapshots[i].id);
}
