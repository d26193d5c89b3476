/* A timer does the looking. The log starts it whenever it fills a segment or turns a writer away. */
#include "blkd/volume/pressure.h"

#include "blkd/layer/build.h"
#include "blkd/volume/committer.h"

/* A look goes through all volumes, so the signs of pressure that come within this time share one. */
#define CHECK_DELAY_NS (20 * NS_PER_MS)
/* While the pressure lasts it looks again this often, since a volume whose commit has ended may have more. */
#define RECHECK_NS NS_PER_S
#define ACUTE_RECHECK_NS (100 * NS_PER_MS)
/* However little memory the maps get, a guest can write enough for a checkpoint to be worth making. */
#define DELTA_MEMORY_MIN_BYTES (512 * KIB)

/*
 * Pins never take more than three quarters of the log's room. In an outage they take none, because uploads
 * cannot shrink the log then, and guests' writes matter more than cached copies.
 */
struct log_usage pressure_log_usage(const struct layers *layers)
{
	struct log_usage usage = log_usage(layers->cache->log);

	if (!bucket_stats(layers->packs.bucket)->failing_since_ns)
		usage.live_max_bytes -= MIN(read_cache_pinned_file_bytes(layers->cache->read_cache),
					    usage.live_max_bytes / 4 * 3);
	return usage;
}

bool pressure_upload_would_help(const struct volume *volume)
{
	const struct layer *active = volume->active;

	return active && !volume->committer.round &&
	       (active->changed_ns || !layer_is_published(active->parent));
}

/*
 * An export or a read-only attachment may keep a frozen layer in the log after its volume has moved on or
 * gone, and no commit would publish that. The pause at the end keeps a failing upload from being retried at
 * once.
 */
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
	node->pressure.is_publishing_strays = false;
}

/*
 * When the log is half full, the volumes that have at least 1/64 of it are uploaded, which frees much for few
 * commits. At three quarters, all that have anything are, ephemeral ones too. That also happens when the
 * deltas fill 3/8 of their memory, which is half of the way to where heavy writers stop.
 */
static void check_fire(struct timer *timer)
{
	struct node *node = container_of(timer, struct node, pressure.check);
	struct pressure *pressure = &node->pressure;
	struct log_usage usage = pressure_log_usage(&node->layers);
	bool is_acute = usage.live_bytes >= usage.live_max_bytes / 4 * 3 ||
			deltas_memory_bytes(&node->layers.deltas) > pressure->delta_memory_max_bytes / 8 * 3;

	if (!is_acute && usage.live_bytes < usage.live_max_bytes / 2)
		return;
	pace_hurry(&node->layers.pace, loop_now_ns(node->loop));
	list_each(volume, &node->volumes, struct volume, link) {
		if (pressure_upload_would_help(volume) &&
		    (is_acute ||
		     (!volume->ephemeral && pressure_own_bytes(volume) >= usage.live_max_bytes / 64)))
			volume_want_space(volume);
	}
	if (is_acute && !pressure->is_publishing_strays && node->membership.state == MEMBERSHIP_MEMBER) {
		pressure->is_publishing_strays = true;
		fiber_start(node->loop, publish_strays, node);
	}
	timer_start(node->loop, timer, is_acute ? ACUTE_RECHECK_NS : RECHECK_NS);
}

void pressure_check(struct pressure *pressure)
{
	struct loop *loop = container_of(pressure, struct node, pressure)->loop;

	if (!timer_is_running(&pressure->check) ||
	    pressure->check.due_ns > loop_now_ns(loop) + CHECK_DELAY_NS)
		timer_start(loop, &pressure->check, CHECK_DELAY_NS);
}

static void log_grew(struct task *task)
{
	pressure_check(container_of(task, struct pressure, log_grew));
}

void pressure_init(struct node *node)
{
	/* Deltas get half of the maps' memory, and published pages the other half. */
	node->pressure = (struct pressure){
		.delta_memory_max_bytes = MAX(node->config.map_memory_bytes / 2, DELTA_MEMORY_MIN_BYTES),
		.check.fire = check_fire,
		.log_grew.run = log_grew,
	};
	log_watch_growth(node->log, &node->pressure.log_grew);
}
