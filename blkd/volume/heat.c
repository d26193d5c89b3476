#include "blkd/volume/heat.h"

#include "base/diag.h"
#include "blkd/volume/forks.h"

#define DEFAULT_HOT_BYTES (256 * MIB)

uint64_t heat_blocks_max(const struct node *node)
{
	return MIN((node->config.hot_bytes ? node->config.hot_bytes : DEFAULT_HOT_BYTES) / BLOCK_BYTES,
		   HOT_BLOCKS_MAX);
}

void heat_attached(struct attachment *attachment, const struct map_root *hot)
{
	struct node *node = attachment->node;
	struct volume *volume = attachment->volume;

	attachment->prefetch = prefetch_join(&node->prefetches, &node->layers, hot,
					     volume ? &volume->active->base : &attachment->layer->base,
					     node->config.cache_bytes / 2 / BLOCK_BYTES);
	if (volume)
		trace_open(&volume->trace, &node->layers, heat_blocks_max(node));
}

int heat_prepare(struct heat *heat, struct volume *volume, struct layer *root, bool has_snapshots,
		 struct err *err)
{
	struct node *node = volume->node;
	struct hot_save save = { &node->layers, root, volume->head.attrs.settings.key_id,
				 heat_blocks_max(node),
				 volume->head.hot.height &&
					 root_equal(&volume->head.hot, &node->prefetches.broken) };
	int rc;

	*heat = (struct heat){ .before = volume->head.hot, .after = volume->head.hot };
	if (!trace_has_news(&volume->trace) || (volume->attachment && !has_snapshots))
		return 0;
	heat->runs = volume->trace.runs.len;
	rc = hot_save(&save, &volume->trace, &heat->after, err);
	if (rc == 0 || rc == -ECANCELED || rc == -ETIMEDOUT)
		return rc;
	diag_warn("%s goes without a new hot set: %s", volume->name, err->text);
	return 0;
}

static void pass_to_forks(const struct heat *heat, const struct node *node, struct id parent_id)
{
	const struct list *forks = forks_of(node, parent_id);

	list_each(fork, forks, struct volume, sibling) {
		if (root_equal(&fork->head.hot, &heat->before))
			fork->head.hot = heat->after;
	}
}

void heat_committed(const struct heat *heat, struct volume *volume, const struct snapshot *snapshots,
		    size_t count)
{
	if (heat->runs)
		trace_saved(&volume->trace, heat->runs, loop_now_ns(volume->node->loop));
	if (root_equal(&heat->before, &heat->after))
		return;
	pass_to_forks(heat, volume->node, volume->head.attrs.id);
	for (size_t i = 0; i < count; i++)
		pass_to_forks(heat, volume->node, snapshots[i].id);
}
