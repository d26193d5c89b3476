/* `status`, and `rejoin`, which repairs a node that `status` reports as retired or unknown to the store. */
#include <string.h>

#include "blkd/io/thread.h"
#include "blkd/layer/read.h"
#include "blkd/ops/conditions.h"
#include "blkd/ops/ops.h"
#include "blkd/volume/membership.h"
#include "blkd/volume/standing.h"
#include "blkd/volume/volume.h"

static void count_unsent(struct node *node, struct node_status *out)
{
	uint64_t now_ns = loop_now_ns(node->loop);

	list_each(layer, &node->layers.unpublished, struct layer, listed) {
		out->unsent_bytes += layer->stream->live_blocks * BLOCK_BYTES;
		if (layer->changed_ns)
			out->unsent_age_ns = MAX(out->unsent_age_ns, now_ns - layer->changed_ns);
	}
	list_each(volume, &node->volumes, struct volume, link) {
		out->local_volumes++;
		out->fenced_volumes += volume_is_fenced(volume);
		out->unsent_bytes += volume->uploaded_bytes;
		if (volume_is_dirty(volume) && volume->state.ownership == OWNERSHIP_OWNED)
			out->unsent_age_ns = MAX(out->unsent_age_ns, now_ns - volume->dirty_since_ns);
	}
}

static void report_store(struct node *node, struct node_status *out)
{
	const struct bucket_stats *stats = bucket_stats(node->bucket);
	struct peer_stats peers = peers_stats(node->layers.peers);

	if (stats->failing_since_ns) {
		out->store_failing_ns = MAX(loop_now_ns(node->loop) - stats->failing_since_ns, 1);
		STR_SET(out->store_problem, stats->last_error.text);
	}
	out->store_gets = stats->requests[STORE_GET];
	out->store_puts = stats->requests[STORE_PUT];
	out->store_deletes = stats->requests[STORE_DELETE];
	out->store_lists = stats->requests[STORE_LIST];
	out->store_errors = stats->errors;
	out->store_stuck_requests = stats->stuck_requests;
	out->store_hedges = stats->hedges;
	out->store_bytes_down = stats->bytes_down;
	out->store_bytes_up = stats->bytes_up;
	out->peers = peers.peers;
	out->failing_peers = peers.failing_peers;
	out->peer_errors = peers.errors;
	out->peer_bytes_down = peers.bytes_down;
	out->peer_bytes_up = node->shared_bytes;
}

static void report_device(const struct node *node, const struct device *device, struct device_status *out)
{
	out->path = device->path;
	if (device->problem.code)
		out->problem = device->problem.text;
	else
		out->size_bytes = device_places(device) * (uint64_t)space_segment_bytes(&node->cache.space);
}

static void report_standing(const struct node *node, struct node_status *out)
{
	struct standing standing = node_standing(node);

	out->membership = membership_reported(node);
	out->is_cordoned = node_is_cordoned(node);
	out->former_id = node->membership.former_id;
	membership_notice(node, out->identity_notice, sizeof(out->identity_notice));
	STR_SET(out->commit_problem, standing.problem.text);
	out->failing_volumes = standing.failing_volumes;
}

int ops_rejoin(struct node *node, struct rejoin_report *out, struct err *err)
{
	int rc = membership_rejoin(node, &out->rejoined, err);

	out->node_id = node->id;
	out->former_id = node->membership.former_id;
	out->set_aside_volumes = 0;
	list_each(volume, &node->volumes, struct volume, link)
		out->set_aside_volumes += volume_is_orphan(volume) && volume_is_fenced(volume);
	return rc;
}

uint64_t ops_node_id(const struct node *node)
{
	return SHARED_LOAD(node->id);
}

void ops_memory(const struct node *node, uint64_t used_bytes[MEMORY_PARTS])
{
	const struct layers *layers = &node->layers;

	used_bytes[MEMORY_MAPS] = pages_memory_bytes(layers->pages) + deltas_memory_bytes(&layers->deltas);
	used_bytes[MEMORY_INDEX] = read_cache_index_bytes(node->cache.read_cache);
	used_bytes[MEMORY_UPLOADS] = pace_memory_bytes(&layers->pace);
	used_bytes[MEMORY_FETCHES] = fetcher_memory_bytes(layers->fetcher);
	used_bytes[MEMORY_READS] = io_memory_bytes(node->io);
}

void ops_status(struct node *node, struct node_status *out)
{
	struct log_usage log = log_usage(node->log);
	struct disk_stats totals = io_totals(node->io);

	conditions_review(node);
	*out = (struct node_status){
		.id = node->id,
		.store_url = node->config.store_url,
		.io_engine = disk_engine_name(node->cache.disk),
		.io_threads = MAX(node->config.queue_thread_count, 1),
		.key_id = keyring_default_id(node->config.keyring),
		.cache_bytes = cache_capacity_bytes(&node->cache),
		.log_bytes = log.span_bytes,
		.cached_bytes = read_cache_bytes(node->cache.read_cache),
		.writes_waiting = log.full || !list_is_empty(&node->io->refused_writes),
		.attachments = node->io->attachments_by_name.len,
		.damaged_blocks = node->layers.read_stats.damaged_blocks,
		.last_event = node->events.last,
		.commits = node->committers.commits,
		.read_latency = totals.read_latency,
		.write_latency = totals.write_latency,
		.flush_latency = totals.flush_latency,
	};
	STR_SET(out->name, node->config.name);
	STR_SET(out->local_problem, *log.problem ? log.problem : meta_problem(node->cache.meta));
	for (size_t tier = 0; tier < TIERS; tier++)
		out->blocks_read[tier] = totals.blocks_read[tier] + node->layers.read_stats.blocks_read[tier];
	ops_memory(node, out->memory_bytes);
	out->map_bytes = out->memory_bytes[MEMORY_MAPS];
	out->devices = node->cache.devices.count;
	for (size_t i = 0; i < out->devices; i++)
		report_device(node, &node->cache.devices.each[i], &out->device[i]);
	count_unsent(node, out);
	report_store(node, out);
	report_standing(node, out);
}
