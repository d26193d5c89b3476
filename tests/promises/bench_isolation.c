/*
 * One disk's warm 4 KiB reads beside a busy reader, and beside a neighbour that floods writes together with
 * one whose reads wait for a store that never answers them. Uploads go on, so the flood does too.
 */
#include "tests/lineage/gauge.h"

#define BUSY_READER LIST("--pattern", "randread", "--depth", "32")

enum {
	RUNS = 5
};

static const char *full_disk(struct node *node, const char *name)
{
	const char *socket;

	CTL_OK(node, "create", name, "--size", "128M");
	socket = node_attach(node, name, NULL);
	gauge_load(socket, "iops", LIST("--pattern", "write", "--block-size", "1M", "--bytes", "128M"));
	CTL_OK(node, "checkpoint", name);
	return socket;
}

static double p99_beside(const char *victim, const char *neighbour, const char *const *load)
{
	struct process *noise;
	double p99;

	gauge_load(victim, "iops", LIST("--pattern", "read", "--block-size", "1M", "--bytes", "128M"));
	noise = process_start((struct process_spec){
		.argv = list_join(LIST("blkbench", neighbour, "--time", "1h"), load) });
	rig_sleep_ms(200);
	p99 = gauge_load(victim, "latency_us.p99",
			 LIST("--pattern", "randread", "--depth", "1", "--time", "2s"));
	process_check(noise);
	assert_int_equal(process_stop(noise, SIGINT), 0);
	return p99;
}

int main(void)
{
	const struct {
		const char *name;
		const char *const *load;
	} floods[] = {
		{ "4K random writes", LIST("--pattern", "randwrite", "--depth", "32") },
		{ "1M writes", LIST("--pattern", "write", "--block-size", "1M", "--depth", "8") },
	};
	struct cluster *cluster = cluster_on_s3();
	struct replica *cold = cluster_seed(cluster, "cold", 64 * MIB);
	struct node *node =
		NODE(.store = cluster->url, .env = proxy_site(cluster->proxy).env, .cache_size = "2G");
	const char *victim = full_disk(node, "victim"), *reader = full_disk(node, "reader"),
		   *flooder = full_disk(node, "flooder");
	struct sandbox *waiter = sandbox_open(node, "cold", cold);
	struct samples calm = { 0 }, stormy[ARRAY_LEN(floods)] = { 0 };
	double calm_us;

	for (uint64_t run = 0; run < RUNS; run++) {
		struct proxy_rule *dead;

		vec_push(&calm.values, p99_beside(victim, reader, BUSY_READER));
		dead = PROXY_RULE(cluster->proxy, PROXY_SILENCE, .verbs = PROXY_GET, .prefix = "packs/");
		for (uint64_t i = 0; i < SANDBOX_IOS_MAX; i++)
			sandbox_begin(waiter, VIRTIO_BLK_T_IN, (run * SANDBOX_IOS_MAX + i) * 128 * KIB,
				      REPLICA_BLOCK);
		for (size_t i = 0; i < ARRAY_LEN(floods); i++)
			vec_push(&stormy[i].values, p99_beside(victim, flooder, floods[i].load));
		assert_false(sandbox_finishes(waiter, waiter->ios, 0));
		proxy_remove(dead);
		sandbox_drain(waiter);
		CTL_OK(node, "checkpoint", "flooder");
	}
	calm_us = samples_take_median(&calm);
	printf("The median p99 beside a busy reader is %.0f us. As a multiple of that:\n", calm_us);
	for (size_t i = 0; i < ARRAY_LEN(floods); i++)
		gauge_check(rig_format("p99 beside %s and a dead store", floods[i].name),
			    samples_take_median(&stormy[i]) / calm_us, "<", 3);
	node_stop(node);
	return 0;
}
