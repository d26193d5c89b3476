/* Each stress test starts its own store and nodes. */
#include "tests/promises/stress.h"

#include <pthread.h>
#include <stdatomic.h>

#include "base/mem.h"
#include "tests/e2e/model.h"

#define FRAME_BYTES (64 * KIB)

static void begin_cold_and_hot(struct sandbox *sandbox, uint64_t *cold_at, uint64_t *hot_at)
{
	for (int i = 0; i < 4; i++) {
		sandbox_begin(sandbox, VIRTIO_BLK_T_IN, *cold_at, REPLICA_BLOCK);
		sandbox_begin(sandbox, VIRTIO_BLK_T_OUT, *hot_at, 2 * REPLICA_BLOCK);
		*cold_at += FRAME_BYTES;
		*hot_at += 2 * REPLICA_BLOCK;
	}
}

void stress_restarts(enum vhost_reconnect way, unsigned restarts)
{
	struct cluster *cluster = cluster_on_s3();
	uint64_t cold_at = 0, hot_at = restarts * 8 * FRAME_BYTES;
	struct replica *replica = cluster_seed(cluster, "disk", hot_at + restarts * 4 * FRAME_BYTES);
	struct node *node = cluster_node(cluster, LIST("--checkpoint-interval", "200ms"));
	struct sandbox *sandbox = sandbox_connect(node_attach(node, "disk", NULL), replica,
						  (struct vhost_driver_options){ .reconnect = way });

	for (unsigned repeat = 0; repeat < restarts; repeat++) {
		struct proxy_rule *slow =
			PROXY_RULE(cluster->proxy, PROXY_HOLD, .verbs = PROXY_GET, .prefix = "packs/");

		begin_cold_and_hot(sandbox, &cold_at, &hot_at);
		sandbox_flush(sandbox);
		WAIT_UNTIL(proxy_hits(slow) > 0);
		(repeat % 2 ? node_stop_at_once : node_kill)(node);
		begin_cold_and_hot(sandbox, &cold_at, &hot_at);
		node_start(node);
		sandbox_flush(sandbox);
		proxy_remove(slow);
		sandbox_drain(sandbox);
	}
	assert_int_equal(sandbox->driver->reconnects, restarts);
	sandbox_verify(sandbox);
	CTL_OK(node, "detach", "disk");
	node_stop(node);
	cluster_check_cold(cluster, "disk", sandbox_close(sandbox));
	proxy_stop(cluster->proxy);
}

struct ring_stop {
	struct vhost_driver *driver;
	atomic_bool answered;
	uint16_t base, used_then;
	int rc;
};

static void *stop_ring(void *arg)
{
	struct ring_stop *stop = arg;

	stop->rc = vhost_front_stop_ring(&stop->driver->front, 0, &stop->base, NULL);
	stop->used_then = vhost_driver_describe_ring(stop->driver, 0).base;
	stop->answered = true;
	return NULL;
}

void stress_stopping_ring(unsigned stall_ms)
{
	static struct ring_stop stop;
	struct cluster *cluster = cluster_on_s3();
	struct replica *replica = cluster_seed(cluster, "stalled", MIB);
	struct node *node = cluster_node(cluster, NULL);
	struct sandbox *stalled = sandbox_open(node, "stalled", replica);
	struct proxy_rule *held =
		PROXY_RULE(cluster->proxy, PROXY_HOLD, .verbs = PROXY_GET, .prefix = "packs/");
	struct sandbox_io *read = sandbox_begin(stalled, VIRTIO_BLK_T_IN, 0, REPLICA_BLOCK);
	size_t len = stalled->driver->memory.region.size_bytes;
	const void *memory;
	pthread_t thread;

	WAIT_UNTIL(proxy_hits(held) > 0);
	stop = (struct ring_stop){ stalled->driver };
	assert_int_equal(pthread_create(&thread, NULL, stop_ring, &stop), 0);
	sandbox_verify(sandbox_create(node, "other", MIB, MIB));
	rig_sleep_ms(stall_ms);
	assert_false(stop.answered);

	proxy_remove(held);
	pthread_join(thread, NULL);
	assert_int_equal(stop.rc, 0);
	assert_int_equal(stop.base, 1);
	assert_int_equal(stop.used_then, 1);
	memory = rig_keep(mem_dup(stalled->driver->mapping, len));
	assert_int_equal(sandbox_finish(stalled, read), 0);
	CTL_OK(node, "checkpoint", "other");
	assert_true(memcmp(memory, stalled->driver->mapping, len) == 0);
}

void stress_reused_space(unsigned cache_fills)
{
	struct node *node = NODE(.options = LIST("--checkpoint-interval", "300ms"));
	struct model *model = model_new(32 * MIB, cache_fills);

	CTL_OK(node, "create", "disk", "--size", "32M");
	model_connect(model, node_attach(node, "disk", NULL));
	while (json_integer_at(node_ask(node, "GET", "/v1/volumes/disk", NULL), "attachment.written_bytes") <
	       cache_fills * 64 * (int64_t)MIB)
		model_run(model, 500);
	model_verify(model);
	node_crash_and_restart(node);
	model_verify(model);
	model_disconnect(model);
}

enum {
	FORKS = 4,
	IOS_PER_ROUND = 32
};

/* Each request lies in a stripe of the disk of its own, so no two writes overlap. */
static void begin_round(struct sandbox *sandbox, struct prng *prng)
{
	uint64_t stripe_bytes = sandbox->replica->size_bytes / IOS_PER_ROUND;

	for (uint64_t stripe = 0; stripe < IOS_PER_ROUND; stripe++) {
		uint64_t len = REPLICA_BLOCK << (prng_one_in(prng, 2) ? 0 : prng_below(prng, 7));
		uint64_t offset = prng_below(prng, (stripe_bytes - len) / REPLICA_BLOCK + 1) * REPLICA_BLOCK;

		sandbox_begin(sandbox, prng_one_in(prng, 3) ? VIRTIO_BLK_T_OUT : VIRTIO_BLK_T_IN,
			      stripe * stripe_bytes + offset, len);
	}
}

void stress_queue_threads(unsigned rounds, const char *const *options)
{
	struct node *node = NODE(.options = list_join(LIST("--io-threads", "3", "--checkpoint-interval",
							   "100ms", "--map-memory", "1M"),
						      options));
	struct sandbox *guests[FORKS] = { sandbox_create(node, "v0", 32 * MIB, 24 * MIB) };
	const char *names[FORKS] = { "v0" };
	struct prng prng = { rounds };

	for (unsigned round = 0; round < rounds; round++) {
		size_t next = (round + 1) % FORKS, parent = round % FORKS;
		const char *name = rig_format("v%u", round + 1);
		struct replica *replica = replica_copy(guests[parent]->replica);

		for (size_t i = 0; i < FORKS; i++) {
			if (guests[i] && i != parent && i != next)
				begin_round(guests[i], &prng);
		}
		CTL_OK(node, "fork", names[parent], name);
		begin_round(guests[parent], &prng);
		if (guests[next]) {
			sandbox_close(guests[next]);
			CTL_OK(node, "rm", "--force", names[next]);
		}
		names[next] = name;
		guests[next] = sandbox_open(node, name, replica);
		for (int burst = 0; burst < 16; burst++) {
			for (size_t i = 0; i < FORKS && guests[i]; i++) {
				sandbox_drain(guests[i]);
				begin_round(guests[i], &prng);
			}
		}
		for (size_t i = 0; i < FORKS && guests[i]; i++)
			sandbox_drain(guests[i]);
	}
	for (size_t i = 0; i < FORKS && guests[i]; i++)
		sandbox_verify(guests[i]);
}

struct outage {
	struct cluster *cluster;
	struct node *node;
	struct sandbox *sandbox;
	uint64_t cold_at;
	unsigned lasts_ms;
};

static void endure(struct outage *outage)
{
	struct sandbox *sandbox = outage->sandbox;
	uint64_t since_ns = rig_now_ns(), seconds;
	struct sandbox_io *cold;

	proxy_reset_counts(outage->cluster->proxy);
	cold = sandbox_begin(sandbox, VIRTIO_BLK_T_IN, outage->cold_at += MIB, REPLICA_BLOCK);
	while (node_is_healthy(outage->node) || rig_now_ns() - since_ns < outage->lasts_ms * NS_PER_MS) {
		sandbox_write(sandbox, 0, REPLICA_BLOCK);
		sandbox_flush(sandbox);
		sandbox_read(sandbox, 0, FRAME_BYTES);
		assert_false(sandbox_finishes(sandbox, cold, 20));
		assert_true(rig_now_ns() - since_ns <
			    outage->lasts_ms * NS_PER_MS + RIG_TIMEOUT_S * NS_PER_S);
	}
	assert_true(*json_text_at(CTL_JSON(outage->node, "status"), "store.problem"));
	seconds = (rig_now_ns() - since_ns) / NS_PER_S;
	assert_in_range(proxy_count(outage->cluster->proxy, 0, NULL).requests, 0, 30 + 10 * seconds);

	proxy_remove_all(outage->cluster->proxy);
	proxy_refuse(outage->cluster->proxy, false);
	assert_int_equal(sandbox_finish(sandbox, cold), 0);
	WAIT_UNTIL(node_is_healthy(outage->node) && node_count(outage->node, "unsent_bytes") == 0);
}

void stress_outages(unsigned each_ms)
{
	struct cluster *cluster = cluster_on_s3();
	struct replica *replica = cluster_seed(cluster, "disk", 4 * MIB);
	struct node *node = cluster_node(cluster, LIST("--checkpoint-interval", "100ms"));
	struct outage outage = { cluster, node, sandbox_open(node, "disk", replica), .lasts_ms = each_ms };

	sandbox_write(outage.sandbox, 0, FRAME_BYTES);
	PROXY_RULE(cluster->proxy, PROXY_FAIL);
	endure(&outage);
	proxy_refuse(cluster->proxy, true);
	endure(&outage);
	PROXY_RULE(cluster->proxy, PROXY_SILENCE);
	endure(&outage);
	CTL_OK(node, "checkpoint", "disk");
	cluster_check_cold(cluster, "disk", replica);
}

enum {
	RECORDS = 128,
	RECORD_STRIDE = 37 /* so that their order on the disk is not their order in time */
};

static uint64_t record_at(unsigned number)
{
	return number * RECORD_STRIDE % RECORDS * SANDBOX_IO_BYTES_MAX;
}

static unsigned blocks_that_arrived(struct sandbox *sandbox, unsigned number)
{
	static uint8_t data[SANDBOX_IO_BYTES_MAX];
	uint64_t first = record_at(number) / REPLICA_BLOCK;
	unsigned count = 0;

	assert_int_equal(vhost_driver_read(sandbox->driver, record_at(number), data, sizeof(data), NULL), 0);
	for (size_t i = 0; i < sizeof(data) / REPLICA_BLOCK; i++)
		count += replica_version_in(data + i * REPLICA_BLOCK, first + i) != 0;
	return count;
}

void stress_lost_node(uint64_t seed)
{
	struct prng prng = { seed };
	struct cluster *cluster = cluster_on_s3();
	struct node *node = cluster_node(cluster, LIST("--checkpoint-interval", "50ms"));
	struct sandbox *sandbox = sandbox_create(node, "disk", RECORDS * SANDBOX_IO_BYTES_MAX, 0);
	unsigned reported = 8 + prng_below(&prng, 24), written = RECORDS - prng_below(&prng, 32);
	bool has_ended = false;

	for (int i = 0; i < 64; i++)
		PROXY_RULE(cluster->proxy, PROXY_DELAY, .verbs = PROXY_PUT, .times = 1,
			   .delay_ms = prng_one_in(&prng, 2) ? prng_below(&prng, 150) : 0);
	for (unsigned number = 0; number < written; number++) {
		if (number == reported)
			CTL_OK(node, "checkpoint", "disk");
		sandbox_write(sandbox, record_at(number), SANDBOX_IO_BYTES_MAX);
		sandbox_flush(sandbox);
	}
	rig_sleep_ms(prng_below(&prng, 300));
	node_wipe(node);

	node = cluster_direct_node(cluster);
	sandbox = sandbox_connect(node_attach(node, "disk", LIST("--force")), sandbox_close(sandbox),
				  (struct vhost_driver_options){ 0 });
	for (unsigned number = 0; number < written; number++) {
		unsigned arrived = blocks_that_arrived(sandbox, number);

		if (has_ended && arrived)
			rig_fail("record %u is there without one that was flushed before it", number);
		has_ended |= arrived < SANDBOX_IO_BYTES_MAX / REPLICA_BLOCK;
		assert_false(has_ended && number < reported);
	}
}
