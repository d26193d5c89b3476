/*
 * Times snapshots under write load, and thousands of forks, on a small and a huge disk, with the store 40 ms
 * away. One thread plays a guest that writes 4 KiB at a time, and records its longest wait.
 */
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "client/client.h"
#include "tests/lineage/gauge.h"

enum {
	SNAPSHOTS = 100,
	FORK_RUNS = 5,
	PAUSE_MS = 20,
	SPOTS = 8192 /* the blocks that the guest writes, spread over the whole disk */
};

struct guest_load {
	struct vhost_driver *driver;
	atomic_bool stops, wants_flush;
	_Atomic uint64_t longest_ns, flush_ns, writes;
};

static void *write_on(void *arg)
{
	struct guest_load *load = arg;
	struct prng prng = { 1 };
	uint8_t block[REPLICA_BLOCK];
	struct err err;

	while (!load->stops) {
		uint64_t at = prng_below(&prng, SPOTS) * (load->driver->size_bytes / SPOTS), since_ns;
		bool flushes = load->wants_flush;

		prng_fill(&prng, block, sizeof(block));
		since_ns = rig_now_ns();
		if ((flushes ? vhost_driver_flush(load->driver, &err)
			     : vhost_driver_write(load->driver, at, block, sizeof(block), &err)) < 0)
			rig_fail("%s", err.text);
		if (flushes) {
			load->flush_ns = rig_now_ns() - since_ns;
			load->wants_flush = false;
		} else {
			load->longest_ns = MAX(load->longest_ns, rig_now_ns() - since_ns);
			load->writes++;
		}
	}
	return NULL;
}

struct figures {
	double snapshot_ms, sync_ms, stall_ms, control_ms, fork_ms;
};

/* The guest's longest wait, including that for the write which is under way. */
static double longest_wait_ms(const struct guest_load *load)
{
	for (uint64_t writes = load->writes; load->writes == writes;)
		usleep(20);
	return (double)load->longest_ns / NS_PER_MS;
}

/* A snapshot and a FLUSH take turns, so each has the same amount of writing to sync. */
static void time_snapshots(struct node *node, const char *name, struct figures *out)
{
	struct samples snapshots = { 0 }, syncs = { 0 }, stalls = { 0 }, controls = { 0 };
	struct client *client = client_new(node->socket);
	struct guest_load load = { 0 };
	pthread_t thread;
	struct err err;

	if (vhost_driver_open(node_attach(node, name, NULL), NULL, &load.driver, &err) < 0)
		rig_fail("%s", err.text);
	pthread_create(&thread, NULL, write_on, &load);
	for (int i = 0; i < SNAPSHOTS; i++) {
		uint64_t since_ns;

		rig_sleep_ms(PAUSE_MS);
		load.wants_flush = true;
		WAIT_UNTIL(!load.wants_flush);
		vec_push(&syncs.values, (double)load.flush_ns / NS_PER_MS);
		rig_sleep_ms(PAUSE_MS);
		load.longest_ns = 0;
		since_ns = rig_now_ns();
		if (client_call(client, "PUT", NULL, NULL, &err, "/v1/volumes/%s/snapshots/s%d", name, i) < 0)
			rig_fail("%s", err.text);
		vec_push(&snapshots.values, gauge_ms_since(since_ns));
		vec_push(&stalls.values, longest_wait_ms(&load));
		/* For comparison, the guest's longest wait in an equal time without a snapshot. */
		load.longest_ns = 0;
		usleep((useconds_t)(snapshots.values.items[i] * 1000));
		vec_push(&controls.values, longest_wait_ms(&load));
	}
	load.stops = true;
	pthread_join(thread, NULL);
	printf("%s: %d writes; p90 of snapshot %.2f ms, of sync %.2f ms, of stall %.2f ms\n", name,
	       (int)load.writes, samples_at(&snapshots, 0.9), samples_at(&syncs, 0.9),
	       samples_at(&stalls, 0.9));
	out->snapshot_ms = samples_take_median(&snapshots);
	out->sync_ms = samples_take_median(&syncs);
	out->stall_ms = samples_take_median(&stalls);
	out->control_ms = samples_take_median(&controls);
	vhost_driver_close(load.driver);
	client_free(client);
}

static double time_forks(struct node *node, const char *name)
{
	struct samples times = { 0 };

	for (int run = 0; run < FORK_RUNS; run++) {
		uint64_t since_ns = rig_now_ns();
		json_t *names = json_at(
			CTL_JSON(node, "fork", rig_format("%s@s%d", name, run), "--count", "1000"), "names");

		vec_push(&times.values, gauge_ms_since(since_ns));
		node_ask(node, "POST", "/v1/remove",
			 rig_format("{\"refs\": %s}", (char *)rig_keep(json_dumps(names, 0))));
	}
	return samples_take_median(&times);
}

static struct figures measure(struct node *node, const char *name, const char *size, const char *filled)
{
	struct figures figures;

	CTL_OK(node, "create", name, "--size", size);
	gauge_load(node_attach(node, name, NULL), "iops",
		   LIST("--pattern", "write", "--block-size", "1M", "--bytes", filled));
	CTL_OK(node, "checkpoint", name);
	time_snapshots(node, name, &figures);
	CTL_OK(node, "checkpoint", name);
	figures.fork_ms = time_forks(node, name);
	gauge_check(rig_format("%s: snapshot, ms (one sync is %.2f)", size, figures.sync_ms),
		    figures.snapshot_ms, "<", 2 + figures.sync_ms);
	gauge_check(rig_format("%s: the guest's longest wait, ms (%.2f with no snapshot)", size,
			       figures.control_ms),
		    figures.stall_ms, "<", 1);
	gauge_check(rig_format("%s: blkctl fork --count 1000, ms", size), figures.fork_ms, "<", 1000);
	return figures;
}

int main(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct node *node =
		NODE(.store = cluster->url, .env = proxy_site(cluster->proxy).env, .cache_size = "2G");
	struct figures small, huge;

	proxy_set_latency(cluster->proxy, 40);
	puts("Medians, with the store 40 ms away.");
	small = measure(node, "small", "64M", "64M");
	huge = measure(node, "huge", "64T", "512M");
	printf("64T over 64M: snapshot %.2f, stall %.2f, fork %.2f\n", huge.snapshot_ms / small.snapshot_ms,
	       huge.stall_ms / small.stall_ms, huge.fork_ms / small.fork_ms);
	node_stop(node);
	return 0;
}
