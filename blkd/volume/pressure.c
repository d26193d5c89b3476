#include "blkd/volume/pressure.h"

#include "blkd/layer/build.h"
#include "blkd/volume/committer.h"

#define PRESSURE_CHECK_NS (20 * NS_PER_MS)
#define PACED_BURST_NS (10 * NS_PER_MS)
#define PACED_BLOCK_MAX_NS (500 * NS_PER_US)
/* From the last upload of one checkpoint to the first of the next. */
#define TURNAROUND_BYTES_PER_NS 4
#define DELTA_MEMORY_MIN (512 * KIB)
enum {
	SHARE_OF_THE_REST = 15
};

/* A range of zeroes counts as a block, since it takes as much memory. */
static uint64_t own_bytes(const struct volume *volume)
{
	const struct log_stream *stream = volume->active->stream;

	return (stream->live_blocks + stream->live_zeroes + volume->frozen_blocks) * BLOCK_BYTES;
}

/* The dirty limit is on what the store lacks, and a pack is of no use there until a head names it. */
static uint64_t unnamed_bytes(const struct volume *volume)
{
	return volume->state.ownership == OWNERSHIP_OWNED ? volume->uploaded_bytes : 0;
}

static uint64_t delta_memory_max(const struct node *node)
{
	return MAX(node->config.map_memory_bytes / 2, DELTA_MEMORY_MIN);
}

/* While uploads can keep it small, the log stays out of the room that the read cache's pins have. */
static struct log_usage usage_beside_pins(const struct node *node)
{
	struct log_usage usage = log_usage(node->log);

	if (!bucket_stats(node->bucket)->failing_since_ns)
		usage.live_max_bytes -=
			MIN(read_cache_pinned_bytes(node->cache.read_cache), usage.live_max_bytes / 4 * 3);
	return usage;
}

/*
 * What the volume may still add. None may have more than 15 times what is left, so one that floods always
 * leaves room for others.
 */
static uint64_t room_bytes(const struct volume *volume, const struct log_usage *usage)
{
	const struct node *node = volume->node;
	uint64_t limit = volume->head.attrs.settings.dirty_limit_bytes, own = own_bytes(volume);
	uint64_t share =
		(usage->live_max_bytes - MIN(usage->live_bytes, usage->live_max_bytes)) * SHARE_OF_THE_REST;
	uint64_t room = own ? div_round_up(share - MIN(own, share), SHARE_OF_THE_REST + 1) : UINT64_MAX;
	uint64_t memory = deltas_memory_bytes(&node->layers.deltas);
	uint64_t memory_max = delta_memory_max(node) / 8 * (own < MIB ? 7 : 6);

	if (memory >= memory_max)
		return 0;
	if (own >= MIB && memory > memory_max / 2)
		room = MIN(room, own / BLOCK_BYTES * (memory_max - memory) / memory * BLOCK_BYTES + 1);
	return limit ? MIN(room, limit - MIN(own + unnamed_bytes(volume), limit)) : room;
}

/*
 * Room comes back only when a whole checkpoint has been uploaded. A volume that has used half of its own
 * spreads the rest over that time, rather than run into the end and stall.
 */
static uint64_t block_ns_for_uploads(struct volume *volume, uint64_t room)
{
	struct node *node = volume->node;
	uint64_t own = own_bytes(volume);

	if (room > own || bucket_stats(node->bucket)->failing_since_ns)
		return 0;
	pace_hurry(&node->layers.pace, loop_now_ns(node->loop));
	return (pace_backlog_ns(&node->layers.pace) + own / TURNAROUND_BYTES_PER_NS) /
	       div_round_up(room, BLOCK_BYTES);
}

/* Segments come back only after a sync. The longer that has taken, the longer the rest is made to last. */
static uint64_t block_ns_for_reclaim(const struct volume *volume, const struct log_usage *usage)
{
	if (own_bytes(volume) < MIB || usage->headroom_bytes > usage->live_max_bytes / 4)
		return 0;
	return 2 * usage->stuck_ns / (usage->headroom_bytes / BLOCK_BYTES + 1);
}

static bool is_on_pace(struct volume *volume, const struct log_usage *usage, uint64_t room, uint64_t len)
{
	uint64_t now_ns = loop_now_ns(volume->node->loop);
	uint64_t uploads_ns = block_ns_for_uploads(volume, room),
		 reclaim_ns = block_ns_for_reclaim(volume, usage);
	uint64_t block_ns = MIN(MAX(uploads_ns, reclaim_ns), PACED_BLOCK_MAX_NS);

	if (block_ns && volume->paced_until_ns > now_ns + PACED_BURST_NS)
		return false;
	volume->paced_until_ns =
		MAX(volume->paced_until_ns, now_ns) + block_ns * div_round_up(len, BLOCK_BYTES);
	return true;
}

static bool could_make_room(const struct volume *volume)
{
	const struct layer *active = volume->active;

	return active && !volume->committer.round &&
	       (active->changed_ns || !layer_is_published(active->parent));
}

bool pressure_admits(struct volume *volume, uint64_t len)
{
	struct node *node = volume->node;
	struct log_usage usage = usage_beside_pins(node);
	uint64_t limit = volume->head.attrs.settings.dirty_limit_bytes, own = own_bytes(volume);
	uint64_t room = room_bytes(volume, &usage);

	if (read_cache_pins_are_crowded(node->cache.read_cache) &&
	    !bucket_stats(node->bucket)->failing_since_ns && (own >= MIB || usage.reclaiming))
		room = 0;
	if ((!room || (limit && own >= limit / 2)) && could_make_room(volume))
		volume_want_space(volume);
	/* After a restart, nothing else may be due to write the head that those packs wait for. */
	if (!room && limit && unnamed_bytes(volume) && !volume->committer.round)
		volume_want_space(volume);
	if (!room)
		pace_hurry(&node->layers.pace, loop_now_ns(node->loop));
	return room && is_on_pace(volume, &usage, room, len);
}

/* What an export or a read-only attachment holds belongs to no volume, once that has moved on or gone. */
static void publish_strays(void *arg)
{
	struct node *node = arg;
	VEC(struct layer *) strays = { 0 };
	struct err err;

	list_each(layer, &node->layers.unpublished, struct layer, listed) {
		if (layer->frozen && layer->refcount && list_is_empty(&layer->children))
			vec_push(&strays, layer_incref(layer));
	}
	for (size_t i = 0; i < strays.len; i++) {
		if (strays.items[i]->refcount > 1)
			layer_publish(&node->layers, strays.items[i], &err);
		layer_decref(&node->layers, strays.items[i]);
	}
	free(strays.items);
	fiber_sleep(NS_PER_S);
	node->relieving = false;
}

/* From half full, the volumes that hold much are published; from three quarters, all that hold anything. */
static void pressure_fire(struct timer *timer)
{
	struct node *node = container_of(timer, struct node, pressure);
	struct log_usage usage = usage_beside_pins(node);
	bool is_acute = usage.live_bytes >= usage.live_max_bytes / 4 * 3 ||
			deltas_memory_bytes(&node->layers.deltas) > delta_memory_max(node) / 8 * 3;

	if (!is_acute && usage.live_bytes < usage.live_max_bytes / 2)
		return;
	pace_hurry(&node->layers.pace, loop_now_ns(node->loop));
	list_each(volume, &node->volumes, struct volume, link) {
		if (!could_make_room(volume))
			continue;
		if (is_acute || (!volume->ephemeral && own_bytes(volume) >= usage.live_max_bytes / 64))
			volume_want_space(volume);
	}
	if (is_acute && !node->relieving && node->membership.state == MEMBERSHIP_MEMBER) {
		node->relieving = true;
		fiber_start(node->loop, publish_strays, node);
	}
	timer_start(node->loop, timer, is_acute ? 5 * PRESSURE_CHECK_NS : NS_PER_S);
}

void pressure_check(struct node *node)
{
	if (!timer_is_running(&node->pressure) ||
	    node->pressure.due_ns > loop_now_ns(node->loop) + PRESSURE_CHECK_NS)
		timer_start(node->loop, &node->pressure, PRESSURE_CHECK_NS);
}

static void log_grew(struct task *task)
{
	pressure_check(container_of(task, struct node, log_grew));
}

void pressure_init(struct node *node)
{
	node->pressure.fire = pressure_fire;
	node->log_grew.run = log_grew;
	log_watch_growth(node->log, &node->log_grew);
}
