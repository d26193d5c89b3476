/* Times 600 scattered reads, one after another, of a fork of a fork on an empty node 40 ms from the store. */
#include <stdio.h>

#include "tests/fleet/scene.h"
#include "tests/objstore/proxy.h"

#define DISK_BYTES (512 * MIB)
enum {
	READS = 600,
	WRITES = 200,
	LATENCY_MS = 40,
	REPEATS = 3
};

static struct node *node_on(struct s3_site site)
{
	return NODE(.store = site.url, .env = site.env, .cache_size = "1G");
}

/* Each generation changes some of the disk. */
static void descend(struct node *node, const char *from, const char *name, uint64_t seed)
{
	struct vhost_driver *guest;

	CTL_OK(node, "fork", from, name);
	guest = visit_begin(node, name);
	visit_write(guest, scene_scatter(WRITES, BLOCKS_IN(DISK_BYTES), seed), WRITES);
	CTL_OK(node, "snapshot", rig_format("%s@s", name), "--wait");
	visit_end(node, name, guest);
}

static void raise_grandchild(struct node *node, const char *line)
{
	descend(node, "base", rig_format("%s-child", line), 2);
	descend(node, rig_format("%s-child@s", line), line, 3);
}

static double start_cold(struct proxy *proxy, const char *label, const char *name, const uint64_t *blocks)
{
	struct node *node = node_on(proxy_site(proxy));
	struct vhost_driver *guest;
	struct proxy_count count;
	uint64_t since_ns;
	double seconds;

	proxy_reset_counts(proxy);
	since_ns = rig_now_ns();
	guest = visit_begin(node, name);
	visit_read(guest, blocks, READS);
	seconds = (double)(rig_now_ns() - since_ns) / NS_PER_S;
	wait_until_hot(node, name);
	count = proxy_count(proxy, PROXY_GET, NULL);
	printf("%-12s %8.2f %9u %14.2f\n", label, seconds, (unsigned)count.requests,
	       (double)count.bytes_down / (READS * SCENE_BLOCK));
	visit_end(node, name, guest);
	node_wipe(node);
	return seconds;
}

int main(void)
{
	const uint64_t *blocks = scene_scatter(READS, BLOCKS_IN(DISK_BYTES), 1);
	struct s3_site site = minio_site("");
	struct proxy *proxy = proxy_start(site);
	struct node *maker = node_on(site);
	double on_demand, slowest = 0;

	scene_import(maker, "base", DISK_BYTES);
	raise_grandchild(maker, "plain");
	scene_boot(maker, "base", blocks, READS);
	raise_grandchild(maker, "hot");
	node_wipe(maker);
	proxy_set_latency(proxy, LATENCY_MS);
	printf("%-12s %8s %9s %14s\n", "", "seconds", "requests", "fetched/read");
	on_demand = start_cold(proxy, "on demand", "plain", blocks);
	for (int i = 0; i < REPEATS; i++) {
		double seconds = start_cold(proxy, "hot set", "hot", blocks);

		slowest = MAX(slowest, seconds);
	}
	printf("The slowest start with a hot set took 1/%.0f of the time.\n", on_demand / slowest);
	proxy_stop(proxy);
	return 0;
}
