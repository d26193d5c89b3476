/* The first pass fetches the whole disk if that is small enough. Each later pass fetches what is new. */
#include "blkd/fleet/warmer.h"

#include "blkd/fleet/block_set.h"
#include "blkd/hot/batch.h"

enum {
	/* Nobody has asked for the whole disk, so it may push only this part of the cache out. */
	CACHE_SHARE = 4,
	/* Batches of 1 MiB in flight. They hide the store's latency, and leave the link to running guests. */
	BATCHES_AT_ONCE = 16
};

struct warmer {
	struct layers *layers;
	struct map_root latest, tried, fetched; /* after a failure, the next map makes up for the one tried */
	bool is_ending;
	struct deadline deadline;
	struct waitq changed;
};

static int fetch_blocks(void *arg, const struct block_ptr *ptrs, size_t count, struct err *err)
{
	struct layers *layers = arg;

	return batch_fetch(layers->fetcher, layers->cache->read_cache, ptrs, count, err);
}

static void fetch_latest(struct warmer *warmer)
{
	struct layers *layers = warmer->layers;
	struct block_set_name name = { .map = warmer->latest };
	AUTO_BLOCK_SET struct block_set blocks = { 0 };
	struct err err;
	int rc;

	/* If another node wrote the earlier map, all that this map's writer has packed counts as new. */
	if (warmer->fetched.height) {
		name.after = (struct block_addr){ .node = name.map.ptr.addr.node };
		if (warmer->fetched.ptr.addr.node == name.after.node)
			name.after = warmer->fetched.ptr.addr;
	}
	warmer->tried = name.map;
	rc = block_set_open(layers, &name, &blocks, &err);
	if (rc == 0 && (name.after.number ||
			blocks.leaves.len * MIB <= cache_capacity_bytes(layers->cache) / CACHE_SHARE))
		rc = block_set_each(
			&blocks, &(struct block_set_visit){ fetch_blocks, layers, 1, BATCHES_AT_ONCE }, &err);
	if (rc == 0)
		warmer->fetched = name.map;
}

static void run(void *arg)
{
	AUTO_FREE struct warmer *warmer = arg;

	fiber_set_deadline(&warmer->deadline);
	while (!warmer->deadline.cancelled) {
		if (!root_equal(&warmer->latest, &warmer->tried))
			fetch_latest(warmer);
		else if (warmer->is_ending)
			break;
		else
			fiber_wait(&warmer->changed);
	}
	fiber_set_deadline(NULL);
}

struct warmer *warmer_start(struct layers *layers)
{
	struct warmer *warmer = NEW(struct warmer);

	warmer->layers = layers;
	fiber_start(layers->loop, run, warmer);
	return warmer;
}

void warmer_follow(struct warmer *warmer, const struct map_root *map)
{
	warmer->latest = *map;
	waitq_wake(&warmer->changed);
}

void warmer_end(struct warmer *warmer, bool finishes)
{
	if (!warmer)
		return;
	warmer->is_ending = true;
	warmer->deadline.cancelled = !finishes;
	waitq_wake(&warmer->changed);
}
