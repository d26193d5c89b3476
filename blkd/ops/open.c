/*
 * Opens a node: it assembles the parts, recovers from the log, and resumes the attachments. It also stops
 * one.
 */
#include <string.h>

#include "base/diag.h"
#include "blkd/gc/reserve.h"
#include "blkd/io/attachment.h"
#include "blkd/io/thread.h"
#include "blkd/io/write.h"
#include "blkd/layer/build.h"
#include "blkd/ops/conditions.h"
#include "blkd/ops/housekeeper.h"
#include "blkd/ops/restore.h"
#include "blkd/ops/sandbox_internal.h"
#include "blkd/ops/standby.h"
#include "blkd/volume/donors.h"
#include "blkd/volume/membership.h"
#include "blkd/volume/own_record.h"
#include "blkd/volume/ownership.h"
#include "blkd/volume/pressure.h"

enum {
	/*
	 * 4 MiB: large enough that a request's overhead is small beside its transfer, and quick to upload
	 * again.
	 */
	DEFAULT_PACK_BLOCKS = 1024,
	/* The URL has to fit in the node's catalogue record. */
	STORE_URL_MAX = 1500
};

/* A guest must not start on a disk that is about to be set aside. One that runs already keeps its disk. */
static void drop_unserved_attachments(struct node *node)
{
	log_reserve_without_deadline(node->log);
	if (!node->started)
		attachments_drop_all(node->io);
}

static void assemble(struct node *node)
{
	const struct node_config *config = &node->config;
	struct layers *layers = &node->layers;

	events_init(&node->events, node->loop, config->event_memory_bytes);
	events_add(&node->events, &(struct event){ EVENT_STARTED });
	node->log = node->cache.log;
	node->id = node->cache.identity;
	node->cache.store_sum = store_identity_sum(config);
	node->bucket = bucket_new(node->loop, config->store, config->store_slots);
	node->object_cache.meta = config->meta;
	layers->loop = node->loop;
	layers->cache = &node->cache;
	layers->fetcher =
		fetcher_new(node->loop, node->bucket, config->keyring, node->cache.read_cache,
			    (struct fetch_limits){ config->fetch_slots, config->fetch_memory_bytes });
	layers->peers = peers_new(node->loop, config->peer_link, config->keyring, &layers->packs.node_id);
	fetcher_set_peers(layers->fetcher, layers->peers);
	/* Half of the maps' memory is for published pages, and half for deltas. */
	layers->pages = pages_open(
		config->meta, layers->fetcher, &node->cache.grace, config->map_memory_bytes / 2,
		config->segment_blocks ? config->cache_bytes / 32 : pages_on_disk_bytes(config->cache_bytes));
	layers->packs = (struct packs){
		.bucket = node->bucket,
		.keyring = config->keyring,
		.pack_blocks = config->pack_blocks ? config->pack_blocks : DEFAULT_PACK_BLOCKS,
		.frame_blocks = config->frame_blocks ? config->frame_blocks : FRAME_BLOCKS_MAX,
	};
	layers->pace.memory_max_bytes = config->upload_memory_bytes;
	layers->builds = builds_new();
	layers_init(layers);
	node->io = NEW(struct io);
	*node->io = (struct io){
		node->loop,   node->log, layers, &node->pressure, cache_capacity_bytes(&node->cache),
		&node->events
	};
	io_threads_init(node->io, config->queue_threads, config->queue_thread_count,
			config->read_memory_bytes);
	writes_init(node->io);
	node->membership.before_fencing = drop_unserved_attachments;
	committers_init(node);
	own_record_init(node);
	donors_init(node);
	pressure_init(node);
}

/* A read-only node never saves its identity, so a later start on this directory can still join the store. */
static int open_read_only(struct node *node, struct err *err)
{
	AUTO_REPLY struct store_reply nodes = { 0 };
	int rc;

	if (node_has_joined(node))
		return err_set(err, -EINVAL, "--read-only needs a data directory of its own, not a node's");
	bucket_forbid_writes(node->bucket);
	rc = bucket_list(node->bucket, NODES_PREFIX, &nodes, err);
	if (rc == 0 && nodes.objects.len == 0)
		rc = err_set(err, -ENXIO, "no node has ever used it");
	if (rc < 0)
		return err_prefix(err, "cannot read the store %s", node->config.store_url);
	node->started = true;
	node->membership.state = MEMBERSHIP_MEMBER;
	conditions_start(node);
	return cache_start(&node->cache, err);
}

/*
 * Damage has left a gap in the log. Nobody knows which writes it took, so no volume may go on as if it had
 * all.
 */
static void set_aside_volumes(struct node *node)
{
	attachments_drop_all(node->io);
	list_each(volume, &node->volumes, struct volume, link) {
		log_reserve_without_deadline(node->log);
		if (volume->active && !volume_is_fenced(volume))
			ownership_fence(volume,
					"damage to the log may have taken some of its writes; attach it "
					"again for its last checkpoint");
	}
	/* The gap may hide the removal of a volume whose map is long collected, so all are orphans. */
	node->identity.first_seq = log_next_seq(node->log);
	node->identity.may_own_unknown_heads = true;
	node->identity.handled_gap = log_last_gap(node->log);
}

static void resume(struct node *node)
{
	struct err err;

	node->started = true;
	list_each(attachment, &node->io->attachments, struct attachment, link) {
		if (attachment_serve(attachment, &err) < 0)
			diag_error("cannot serve %s again: %s", ref_text(&attachment->name).text, err.text);
		if (attachment->standby)
			standby_watch(node, attachment);
	}
	list_each(volume, &node->volumes, struct volume, link)
		committer_review(volume);
	pressure_check(&node->pressure);
	housekeeper_start(node);
	conditions_start(node);
}

int node_open(const struct node_config *config, struct node **out, struct err *err)
{
	struct node *node = *out = NEW(struct node);
	AUTO_BUF struct buf refused = { 0 };
	int rc;

	node->config = *config;
	node->loop = fiber_loop();
	if (strlen(config->store_url) > STORE_URL_MAX)
		return err_set(err, -EINVAL, "the store's URL is longer than %d bytes", STORE_URL_MAX);
	rc = cache_open(&(struct cache_config){ config->disk, config->meta, config->cache_bytes,
						config->segment_blocks, config->devices,
						config->device_count },
			&node->cache, err);
	if (rc < 0)
		return rc;
	assemble(node);
	rc = node_restore(node, &refused, err);
	io_threads_start(node->io);
	node->layers.packs.node_id = node->id;
	node->layers.packs.next_counter = node->identity.counter_limit;
	if (rc == 0 && config->read_only)
		return open_read_only(node, err);
	if (rc == 0 && !node_has_joined(node) && bucket_probe(node->bucket, err) < 0)
		rc = err_prefix(err, "cannot use the store %s", config->store_url);
	if (rc == 0 && !node_has_joined(node))
		reserve_object_ensure(node->bucket, node->config.store_url);
	if (rc == 0)
		rc = cache_start(&node->cache, err);
	if (rc == 0)
		catalogue_erase_refused(node->log, &refused);
	if (rc == 0 && log_last_gap(node->log) > node->identity.handled_gap)
		set_aside_volumes(node);
	list_each(volume, &node->volumes, struct volume, link) {
		if (rc == 0 && volume->head.attrs.is_sandbox)
			sandbox_recover(volume);
	}
	if (rc == 0)
		rc = membership_start(node, err);
	if (rc == 0)
		resume(node);
	return rc;
}

void node_stop(struct node *node)
{
	SHARED_STORE(node->io->is_stopping, true);
	membership_stop(node);
	cache_settle(&node->cache);
}
