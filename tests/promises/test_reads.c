/*
 * Reads on a node inside the test's own process, where pools can be small, RocksDB can be stalled, and the
 * cache file can fail at an exact instruction. A node cannot be closed, so each is kept until exit.
 */
#include <fcntl.h>
#include <semaphore.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/checksum.h"
#include "base/poll.h"
#include "blkd/layer/read.h"
#include "blkd/map/update.h"
#include "blkd/ops/ops.h"
#include "blkd/volume/node.h"
#include "tests/objstore/client.h"
#include "tests/objstore/proxy.h"
#include "tests/rig/temp.h"

enum {
	LEAF_BLOCKS = 1 << LEAF_BITS,
	BLOCKS = 1024, /* in one map */
	LEAVES = 128
};
#define FRAME_BYTES ((uint64_t)BLOCK_BYTES * FRAME_BLOCKS_MAX)

struct bed {
	struct proxy *proxy;
	struct client *client;
	struct keyring keyring;
	struct node_config config;
	const char *cache_path;
	struct layers *layers;
	struct node *node;
	struct map_root root;
	struct layer *layer; /* the layer with that root */
	uint8_t data[BLOCKS * BLOCK_BYTES];
};

struct reading {
	struct bed *bed;
	uint64_t offset, len;
	void *out;
	const void *owner;
	struct deadline deadline;
	bool finished;
	int result;
};

static int open_node(struct client *client, void *arg)
{
	struct bed *bed = arg;
	struct disk_config disk = { .path = bed->cache_path, .size_bytes = bed->config.cache_bytes };
	int rc = disk_open(client->loop, &disk, &bed->config.disk, &client->err);

	if (rc == 0)
		rc = meta_open(client->loop, rig_format("%s.meta", bed->cache_path), &bed->config.meta,
			       &client->err);
	return rc < 0 ? rc : node_open(&bed->config, &bed->node, &client->err);
}

static void must_run(struct bed *bed, int (*body)(struct client *client, void *arg), void *arg)
{
	if (client_run(bed->client, body, arg) < 0)
		rig_fail("%s", bed->client->err.text);
}

static struct bed *bed_open(struct node_config config)
{
	static unsigned count;
	struct bed *bed = rig_keep(NEW(struct bed));

	bed->proxy = proxy_start(minio_site(""));
	bed->client = client_open(proxy_site(bed->proxy).url, proxy_site(bed->proxy).env);
	bed->cache_path = temp_path(rig_format("cache%u", count++));
	bed->config = config;
	bed->config.name = "bed";
	bed->config.store_url = proxy_site(bed->proxy).url;
	bed->config.store = bed->client->store;
	bed->config.keyring = &bed->keyring;
	bed->config.cache_bytes = 64 * MIB;
	bed->config.map_memory_bytes = config.map_memory_bytes ? config.map_memory_bytes : 512 * MIB;
	must_run(bed, open_node, bed);
	bed->layers = &bed->node->layers;
	return bed;
}

struct publication {
	struct bed *bed;
	size_t count;
	uint64_t stride;
};

/*
 * XXH3 multiplies the halves of each word, after mixing in its secret. With these low halves the products are
 * 0, so what is added to one high half can be taken from the other, and the checksum stays the same.
 */
static void make_forgeable(uint32_t *block)
{
	block[0] = 0x396cfeb8;
	block[16] = 0x2c81017c;
}

static void forge(uint32_t *block)
{
	block[1]++;
	block[17]--;
}

static int publish_body(struct client *client, void *arg)
{
	const struct publication *what = arg;
	struct bed *bed = what->bed;
	struct map_writer writer = { .pages = bed->layers->pages,
				     .packer = packer_of(&bed->layers->packs, 0) };
	AUTO_FREE struct map_change *changes = mem_zalloc(what->count, sizeof(*changes));
	AUTO_FREE struct block_ptr *ptrs = mem_zalloc(what->count, sizeof(*ptrs));
	struct pack_lease lease;
	int rc;

	pack_lease_take(&bed->layers->packs, &lease);
	loop_random(client->loop, bed->data, what->count * BLOCK_BYTES);
	for (size_t i = 0; i < what->count; i++)
		make_forgeable((uint32_t *)(bed->data + i * BLOCK_BYTES));
	rc = packer_add_blocks(&writer.packer, bed->data, what->count, ptrs, &client->err);
	for (size_t i = 0; i < what->count; i++)
		changes[i] = (struct map_change){ (i + 1) * what->stride - 1, 1, ptrs[i] };
	if (rc == 0)
		rc = map_update(&writer, &bed->root, changes, what->count, &client->err);
	rc = map_writer_finish(&writer, rc, &client->err);
	pack_lease_end(&lease);
	bed->layer = layer_new_root(bed->layers, &bed->root);
	return rc;
}

/* Publishes `count` new blocks, each the last of its stride. They are in the store but not in the cache. */
static void publish(struct bed *bed, size_t count, uint64_t stride)
{
	must_run(bed, publish_body, &(struct publication){ bed, count, stride });
}

static void reading_body(void *arg)
{
	struct reading *reading = arg;
	struct err err;

	if (reading->owner)
		fiber_set_owner(reading->owner);
	fiber_set_deadline(&reading->deadline);
	reading->result = layer_read(reading->bed->layers, reading->bed->layer, reading->offset, reading->out,
				     reading->len, BUCKET_DEMAND, &err);
	reading->finished = true;
}

/* If `out` is not set, the read gets a buffer of its own. */
static struct reading *read_begin(struct reading wanted)
{
	struct reading *reading = rig_keep(mem_dup(&wanted, sizeof(wanted)));

	if (!reading->out)
		reading->out = rig_keep(mem_alloc(reading->len));
	fiber_start(reading->bed->client->loop, reading_body, reading);
	return reading;
}

static void read_finish(struct reading *reading, const void *expected)
{
	CLIENT_WAIT(reading->bed->client, reading->finished);
	assert_int_equal(reading->result, 0);
	assert_true(memcmp(reading->out, expected, reading->len) == 0);
}

static struct proxy_rule *hold_replies(struct bed *bed)
{
	return PROXY_RULE(bed->proxy, PROXY_HOLD_REPLY, .verbs = PROXY_GET, .prefix = "packs/");
}

static void fetches_stay_within_their_memory(void)
{
	struct bed *bed = bed_open((struct node_config){ .fetch_memory_bytes = 2 * MIB });
	struct proxy_rule *held;
	struct reading *all;

	publish(bed, BLOCKS, 1);
	held = hold_replies(bed);
	all = read_begin((struct reading){ bed, 0, sizeof(bed->data) });
	CLIENT_WAIT(bed->client, proxy_hits(held) > 0);
	assert_in_range(fetcher_memory_bytes(bed->layers->fetcher), MIB, 2 * MIB);
	proxy_remove(held);
	read_finish(all, bed->data);
	assert_in_range(proxy_count(bed->proxy, PROXY_GET, "packs/").requests, 3, 16);
	CLIENT_WAIT(bed->client, fetcher_memory_bytes(bed->layers->fetcher) == 0);
}

static size_t fetches_under_way(const struct bed *bed)
{
	return fetcher_memory_bytes(bed->layers->fetcher) / FRAME_BYTES;
}

static void a_flood_that_hangs_leaves_a_slot_and_ends_with_its_waiters(void)
{
	struct bed *bed = bed_open((struct node_config){ .fetch_slots = 9 });
	struct reading *flood[BLOCKS / FRAME_BLOCKS_MAX / 2], *other;
	uint64_t last = (ARRAY_LEN(flood) - 1) * 2 * FRAME_BYTES;
	struct proxy_rule *held;

	publish(bed, BLOCKS, 1);
	held = hold_replies(bed);
	for (size_t i = 0; i < ARRAY_LEN(flood); i++)
		flood[i] =
			read_begin((struct reading){ bed, i * 2 * FRAME_BYTES, BLOCK_BYTES, .owner = flood });
	/* Of 9 slots, 4 belong to other classes, and one is left for a newcomer. */
	CLIENT_WAIT(bed->client, proxy_hits(held) >= 4);
	assert_int_equal(fetches_under_way(bed), 4);

	/* The flood wants this frame too, but last of all. */
	other = read_begin((struct reading){ bed, last, BLOCK_BYTES });
	CLIENT_WAIT(bed->client, fetches_under_way(bed) == 5);
	for (size_t i = 0; i < ARRAY_LEN(flood); i++)
		flood[i]->deadline.cancelled = true;
	CLIENT_WAIT(bed->client, fetches_under_way(bed) == 1);
	proxy_remove(held);
	read_finish(other, bed->data + last);
}

static sem_t stall_over;

static void stall_run(struct work *work)
{
	(void)work;
	while (sem_wait(&stall_over) < 0)
		continue;
}

static void stall_done(struct work *work)
{
	(void)work;
}

/* Makes RocksDB's writes wait, by queueing a job ahead of them that does not finish. */
static void stall_writes(struct bed *bed)
{
	static struct work stall = { .run = stall_run, .done = stall_done };

	sem_init(&stall_over, 0, 0);
	loop_offload(bed->client->loop, &stall, WORK_SERIAL);
}

static int find_evicted_leaf(struct client *client, void *arg)
{
	struct reading *wanted = arg;
	struct map_answer answer;

	(void)client;
	fiber_yield();
	while (map_find(wanted->bed->layers->pages, &wanted->bed->root, wanted->offset / BLOCK_BYTES,
			&answer))
		wanted->offset += (uint64_t)LEAF_BLOCKS * BLOCK_BYTES;
	return 0;
}

/* Reads the hole at the start of a leaf that is not in memory, which needs that leaf and no data. */
static struct reading *look_up_evicted_leaf(struct bed *bed)
{
	struct reading wanted = { bed, 0, BLOCK_BYTES };

	must_run(bed, find_evicted_leaf, &wanted);
	return read_begin(wanted);
}

static void a_map_lookup_does_not_wait_for_writes_to_rocksdb(void)
{
	static const uint8_t zeroes[BLOCK_BYTES];
	struct bed *bed = bed_open((struct node_config){ .map_memory_bytes = 32 * KIB });
	struct proxy_rule *down;
	struct reading *reading;

	stall_writes(bed);
	publish(bed, LEAVES, LEAF_BLOCKS);
	read_finish(look_up_evicted_leaf(bed), zeroes);

	/* With the store down too, the page comes from RocksDB once it is there. */
	down = PROXY_RULE(bed->proxy, PROXY_FAIL);
	reading = look_up_evicted_leaf(bed);
	CLIENT_WAIT(bed->client, proxy_hits(down) > 0);
	sem_post(&stall_over);
	read_finish(reading, zeroes);
}

static void replaced_map_pages_leave_memory_and_can_still_be_read(void)
{
	struct bed *bed = bed_open((struct node_config){ 0 });
	uint8_t first_block[BLOCK_BYTES];
	struct layer *first;
	uint64_t one_map_bytes;

	publish(bed, LEAVES, LEAF_BLOCKS);
	first = bed->layer;
	memcpy(first_block, bed->data, BLOCK_BYTES);
	one_map_bytes = pages_memory_bytes(bed->layers->pages);
	for (int i = 0; i < 4; i++)
		publish(bed, LEAVES, LEAF_BLOCKS);
	CLIENT_WAIT(bed->client, pages_memory_bytes(bed->layers->pages) == one_map_bytes);
	bed->layer = first;
	read_finish(read_begin((struct reading){ bed, (LEAF_BLOCKS - 1) * BLOCK_BYTES, BLOCK_BYTES }),
		    first_block);
}

/* The queue thread is a loop that takes no turn, so no grace period ends and no evicted page is freed. */
static void evicted_pages_do_not_pile_up_behind_a_stuck_queue_thread(void)
{
	static const uint8_t zeroes[BLOCK_BYTES];
	struct bed *bed = bed_open((struct node_config){ .map_memory_bytes = 32 * KIB });
	struct reading *reading;
	struct loop *stuck;

	publish(bed, LEAVES, LEAF_BLOCKS);
	assert_int_equal(loop_new(&stuck, NULL), 0);
	grace_add_reader(&bed->node->cache.grace, bed->client->loop, stuck);
	do {
		uint64_t since_ns = rig_now_ns();

		assert_in_range(grace_backlog(&bed->node->cache.grace), 0, LEAVES);
		reading = look_up_evicted_leaf(bed);
		CLIENT_WAIT(bed->client, reading->finished || rig_now_ns() - since_ns > 300 * NS_PER_MS);
	} while (reading->finished);
	CLIENT_WAIT(bed->client, (loop_turn(stuck, 0), reading->finished));
	read_finish(reading, zeroes);
}

static struct {
	struct bed *bed;
	void (*spring)(void);
	void *buffer;
	size_t len;
} trap;

/* Handles the fault at the first store to the reader's buffer, when the read's lookups are done. */
static void on_first_store(int number)
{
	(void)number;
	trap.spring();
	if (mprotect(trap.buffer, trap.len, PROT_READ | PROT_WRITE) < 0)
		abort();
}

/* Whether the disk reads through its mapping yet. Before that, every block is read into the same buffer. */
static bool reads_through_mapping(struct disk *disk)
{
	const uint8_t *first = disk_peek(disk, 0);

	return first && disk_peek(disk, 1) == first + 1;
}

static void fail_the_device(void)
{
	if (truncate(trap.bed->cache_path, 0) < 0)
		abort();
}

/* Gives the third block's segment a new use, and puts other bytes with the same checksum in its slot. */
static void reuse_a_slot(void)
{
	struct cache *cache = trap.bed->layers->cache;
	AUTO_CLOSE int fd = open(trap.bed->cache_path, O_WRONLY | O_CLOEXEC);
	uint32_t block[BLOCK_BYTES / sizeof(uint32_t)], slot;
	struct map_answer answer;
	uint64_t sum;

	map_find(trap.bed->layers->pages, &trap.bed->root, 2, &answer);
	slot = read_cache_find(cache->read_cache, answer.ptr.addr, false, &sum);
	forge(memcpy(block, trap.bed->data + 2 * BLOCK_BYTES, BLOCK_BYTES));
	space_count_reuse(&cache->space, slot / cache->space.segment_blocks);
	if (checksum(block, BLOCK_BYTES) != sum ||
	    pwrite(fd, block, BLOCK_BYTES, (off_t)slot_offset(slot)) < 0)
		abort();
	read_cache_forget(cache->read_cache, answer.ptr.addr);
}

static void read_into_a_trap(size_t len, void (*spring)(void))
{
	struct bed *bed = bed_open((struct node_config){ 0 });
	struct sigaction action = { .sa_handler = on_first_store }, before;
	struct reading *reading;
	uint64_t hits = 0;

	publish(bed, FRAME_BLOCKS_MAX, 1);
	/* The mapping is trusted only after a long run of hits. */
	while (!reads_through_mapping(bed->config.disk) || !hits) {
		if (bed->layers->read_stats.blocks_read[TIER_CACHE] > 50000)
			rig_skip("this filesystem cannot tell which blocks are in the page cache");
		hits = bed->layers->read_stats.blocks_read[TIER_CACHE];
		read_finish(read_begin((struct reading){ bed, 0, FRAME_BYTES }), bed->data);
	}
	trap.bed = bed;
	trap.spring = spring;
	trap.buffer = mmap(NULL, trap.len = len, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	sigaction(SIGSEGV, &action, &before);
	reading = read_begin((struct reading){ bed, 0, len, trap.buffer });
	read_finish(reading, bed->data);
	sigaction(SIGSEGV, &before, NULL);
	munmap(trap.buffer, len);
}

static void a_device_that_fails_during_the_copy_of_one_block_gives_no_zeroes(void)
{
	read_into_a_trap(BLOCK_BYTES, fail_the_device);
}

static void a_device_that_fails_during_the_copy_of_several_blocks_gives_no_zeroes(void)
{
	read_into_a_trap((size_t)3 * BLOCK_BYTES, fail_the_device);
}

static void a_forged_block_in_a_reused_slot_does_not_reach_the_reader(void)
{
	read_into_a_trap((size_t)3 * BLOCK_BYTES, reuse_a_slot);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(fetches_stay_within_their_memory),
		rig_test(a_flood_that_hangs_leaves_a_slot_and_ends_with_its_waiters),
		rig_test(replaced_map_pages_leave_memory_and_can_still_be_read),
		rig_test(evicted_pages_do_not_pile_up_behind_a_stuck_queue_thread),
		rig_test(a_device_that_fails_during_the_copy_of_one_block_gives_no_zeroes),
		rig_test(a_device_that_fails_during_the_copy_of_several_blocks_gives_no_zeroes),
		rig_test(a_forged_block_in_a_reused_slot_does_not_reach_the_reader),
		rig_test(a_map_lookup_does_not_wait_for_writes_to_rocksdb),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
