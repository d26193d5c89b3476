/* Starts and crashes hosts, and checks that none loses its node id without a cause. */
#include "tests/sim/cluster.h"

#include <stdio.h>

#include "blkd/io/attachment.h"
#include "blkd/volume/node.h"
#include "tests/sim/audit.h"
#include "tests/sim/peers.h"

struct host hosts[HOSTS + 1];

static struct keyring keyring;
static bool has_peers;

struct file_times new_file_times(void)
{
	return (struct file_times){ world_now_ns(), world_now_ns() };
}

static void replace_device(struct host *host, size_t index, bool has_new_one)
{
	if (host->devices[index])
		fake_disk_free(host->devices[index]);
	host->devices[index] = has_new_one ? fake_disk_new((256 + chance_below(128)) * BLOCK_BYTES) : NULL;
}

/* At each start, a device may be missing or new, and the devices may have changed places. */
static void connect_devices(struct host *host)
{
	struct device_config *configs = mem_zalloc(ARRAY_LEN(host->devices), sizeof(*configs));
	size_t first = chance_below(ARRAY_LEN(host->devices)), count = 0;

	for (size_t i = 0; i < ARRAY_LEN(host->devices); i++) {
		size_t index = (first + i) % ARRAY_LEN(host->devices);

		if (!host->devices[index])
			continue;
		if (chance(50))
			replace_device(host, index, true);
		fake_disk_connect_beside(host->devices[index], host->config.disk);
		configs[count++] =
			chance(50) ? (struct device_config){ "/device", NULL, { -ENOENT, "it is missing" } }
				   : (struct device_config){ "/device", host->devices[index] };
	}
	host->config.devices = configs;
	host->config.device_count = count;
}

/* The sizes and limits are tiny, so that a short history fills the log, reclaims it and runs out of slots. */
void host_format(struct host *host)
{
	uint32_t segment_blocks = chance(700) ? 16 : 32;

	host->config = (struct node_config){
		.name = host->name,
		.store_url = "fake://",
		.socket_dir = "/",
		.files = new_file_times(),
		.keyring = &keyring,
		.peer_link = has_peers ? &fake_peer_link : NULL,
		.cache_bytes = (24 + chance_below(chance(500) ? 1 : 16)) * segment_blocks * BLOCK_BYTES,
		.checkpoint_interval_ns = chance(300) ? 0 : (1 + chance_below(3000)) * NS_PER_MS,
		.map_memory_bytes = chance(300) ? 2 * KIB : MIB,
		.gc_memory_bytes = chance(150) ? 2 * KIB + chance_below(16 * KIB) : MIB,
		.summaries_bytes = chance(200) ? chance_below(2 * KIB) : MIB,
		.segment_blocks = segment_blocks,
		.pack_blocks = 4 + (uint32_t)chance_below(28),
		.frame_blocks = 4,
		.meta = fake_meta_new(),
	};
	if (chance(conditions.has_sick_volume ? 900 : 400)) {
		host->config.fetch_slots = 1 + (uint32_t)chance_below(chance(500) ? 4 : 12);
		host->config.store_slots = 1 + (uint32_t)chance_below(12);
		host->config.commit_slots = 1 + (uint32_t)chance_below(chance(500) ? 2 : 6);
		host->config.fetch_memory_bytes = chance(500) ? 0 : 1 + chance_below(256 * KIB);
	}
	if (chance(300)) {
		host->config.upload_memory_bytes = 1 + chance_below(chance(500) ? 1 : 512 * KIB);
		host->config.read_memory_bytes = 1 + chance_below(chance(500) ? 1 : 256 * KIB);
	}
	host->config.disk = fake_disk_new(host->config.cache_bytes);
	for (size_t i = 0; i < ARRAY_LEN(host->devices); i++) {
		if (!host->devices[i] || chance(800))
			replace_device(host, i, chance(200));
	}
}

void cluster_begin(void)
{
	if (chance(100))
		keyring_add(&keyring, (const uint8_t[KEY_BYTES]){ 1 });
	has_peers = chance(300);
	conditions.preemptions = (unsigned)chance_below(400);
	audit_begin(&keyring);
	for (size_t i = 0; i < HOSTS; i++) {
		snprintf(hosts[i].name, sizeof(hosts[i].name), "n%zu", i);
		host_start(&hosts[i]);
	}
}

static void watch_identity(struct host *host)
{
	const struct node *node = host->node;
	bool is_retired = node->membership.state == MEMBERSHIP_RETIRED;

	if (node->id == host->id && !(is_retired && host->state == HOST_SERVING))
		return;
	if (host->id && host->state == HOST_SERVING && !host->has_lost_record)
		violation("%s has lost its id for no reason: %s", host->name, node->membership.reason);
	if (host->id || is_retired)
		host_give_up(host, HOST_IN_REPAIR);
	trace("%s has the id %016llx", host->name, (unsigned long long)node->id);
	host->has_lost_record &= node->id == host->id;
	host->id = node->id;
}

void cluster_watch(void)
{
	for (size_t i = 0; i < ARRAY_LEN(hosts); i++) {
		if (hosts[i].node)
			watch_identity(&hosts[i]);
	}
}

static void host_open(void *arg)
{
	struct host *host = arg;
	uint64_t since_ns = world_now_ns();
	struct node *node;
	struct err err;

	if (node_open(&host->config, &node, &err) < 0) {
		/* Only writing the superblock or joining the store may fail. The daemon then restarts. */
		if (!str_starts(err.text, "cannot write the cache file") &&
		    !fake_store_explains(err.code, since_ns))
			violation("%s does not start: %s", host->name, err.text);
		host_crash(host, FAULT_KILL);
		host_start(host);
		return;
	}
	trace("%s is up", host->name);
	node->lessons.pauses++; /* lessons.c says why */
	if (node->layers.peers)
		fake_peers_start(node->layers.peers);
	host->node = node;
	watch_identity(host);
	waitq_wake(&host->changed);
}

/* Each start chooses anew, as an operator may change --io-threads. */
static void start_queue_threads(struct host *host)
{
	size_t count = chance(500) ? 0 : 2;
	struct queue_thread *threads = mem_zalloc(count + 1, sizeof(*threads));

	for (size_t i = 0; i < count; i++) {
		threads[i].loop = fake_queue_loop_new(host->loop);
		disk_open_handle(host->config.disk, threads[i].loop, &threads[i].disk, NULL);
		for (size_t at = 0; at < host->config.device_count; at++) {
			if (host->config.devices[at].disk)
				disk_open_handle(host->config.devices[at].disk, threads[i].loop,
						 &threads[i].devices[at], NULL);
		}
	}
	host->config.queue_threads = threads;
	host->config.queue_thread_count = count;
}

void host_start(struct host *host)
{
	if (!host->config.disk)
		host_format(host);
	host->loop = fake_loop_new();
	fake_loop_set_clock(host->loop, host->clock_ahead_ns);
	host->config.store = fake_store_new(host->loop, host->config.disk);
	fake_disk_connect(host->config.disk, host->loop);
	connect_devices(host);
	start_queue_threads(host);
	fiber_start(host->loop, host_open, host);
}

void host_start_with_crashes(struct host *host)
{
	fiber_sleep(chance_below(300 * NS_PER_MS));
	host_start(host);
	while (chance(250)) {
		fiber_sleep(chance_below(chance(500) ? 60 * NS_PER_MS : 200 * NS_PER_MS));
		host_crash(host, chance(500) ? FAULT_POWER : FAULT_KILL);
		host_start(host);
	}
}

bool host_is_serving(const struct host *host)
{
	return host->node && host->state == HOST_SERVING;
}

void host_wait_up(struct host *host)
{
	while (!host_is_serving(host))
		fiber_wait(&host->changed);
}

void host_give_up(struct host *host, enum host_state state)
{
	trace("%s is given up", host->name);
	host->state = MAX(host->state, state);
	host->last_fault[FAULT_LOSS] = ++host->life;
	waitq_wake(&host->needs_repair);
}

int host_result(struct host *host, uint64_t life, int rc)
{
	if (rc < 0 && host->life == life && host->has_lost_record)
		host_give_up(host, HOST_IN_REPAIR);
	return host->life == life ? rc : CRASHED;
}

void host_crash(struct host *host, enum fault fault)
{
	trace("%s: %s", host->name, (const char *[]){ "killed", "power cut", "wiped" }[fault]);
	fake_loop_kill(host->loop);
	host->loop = NULL;
	host->node = NULL;
	host->last_fault[fault] = ++host->life;
	fake_disk_crash(host->config.disk, fault == FAULT_POWER);
	for (size_t i = 0; i < ARRAY_LEN(host->devices); i++) {
		if (host->devices[i])
			fake_disk_crash(host->devices[i], fault == FAULT_POWER);
	}
	fake_meta_crash(host->config.meta, fault == FAULT_POWER);
	if (fault == FAULT_LOSS) {
		fake_disk_free(host->config.disk);
		host->config.disk = NULL;
		host->state = HOST_SERVING;
		host->has_lost_record = false;
		host->id = 0;
	}
	waitq_wake(&host->changed);
}

struct vhost_server *host_server(const struct host *host, const char *volume)
{
	AUTO_FREE char *path = str_format("/%s", volume);
	const struct attachment *attachment;
	struct ref_name name = { "" };

	STR_SET(name.volume, volume);
	/* The scenarios choose that path, but `recover` takes the default one. */
	attachment = host->node ? attachment_find(host->node->io, &name) : NULL;
	return fake_server_find(host->loop, attachment ? attachment->path : path);
}
