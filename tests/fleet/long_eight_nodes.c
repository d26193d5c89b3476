/* Eight daemons: starting one image together, and running a tree search with and without placement. */
#include <stdio.h>
#include <string.h>

#include "base/table.h"
#include "base/units.h"
#include "tests/fleet/scene.h"
#include "tests/objstore/proxy.h"

enum {
	NODES = 8,
	NODES_MAX = 16,
	TASKS = 8,
	STEPS = 64,
	FILES = 100,
	FILE_BYTES = 48 * 1024,
	WRITES = 30
};
#define IMAGE_BYTES (64 * MIB)
#define TASK_BYTES (16 * MIB)
#define FETCHED_BYTES_MAX (IMAGE_BYTES * 3 / 2)
#define READ_BYTES_MAX (4 * MIB) /* of one request to the store */

static uint64_t sum_of(const struct member *nodes, size_t count, const char *field)
{
	uint64_t sum = 0;

	for (size_t i = 0; i < count; i++)
		sum += status_of(nodes[i].node, field);
	return sum;
}

/* Sixteen daemons overload a small machine, so those wait for a late peer and do not go to the store. */
static void fetch_one_image(size_t count, bool is_discovered)
{
	struct proxy *proxy = proxy_start(minio_site(""));
	struct node_spec spec = { .store = proxy_site(proxy).url,
				  .env = proxy_site(proxy).env,
				  .cache_size = "256M",
				  .options = is_discovered ? LIST("--peer", "store", "--peer-timeout", "20s")
							   : NULL };
	struct member *nodes = members_start(count, spec, !is_discovered);
	struct node *maker = node_start(node_new((struct node_spec){ .store = spec.store, .env = spec.env }));
	struct process *readers[NODES_MAX];
	const char *sockets[NODES_MAX];
	uint64_t fetched, errors, hedges;

	scene_import(maker, "base", IMAGE_BYTES);
	CTL_OK(maker, "snapshot", "base@s", "--wait");
	for (size_t i = 0; is_discovered && i < count; i++)
		WAIT_UNTIL(status_of(nodes[i].node, "peers.count") == count - 1 &&
			   !status_of(nodes[i].node, "peers.failing"));
	errors = sum_of(nodes, count, "peers.errors");
	hedges = sum_of(nodes, count, "store.hedges");
	proxy_set_latency(proxy, 40);
	proxy_reset_counts(proxy);
	for (size_t i = 0; i < count; i++)
		sockets[i] = node_attach(nodes[i].node, "base@s", NULL);
	for (size_t i = 0; i < count; i++)
		readers[i] = process_start((struct process_spec){
			.argv = LIST("blkbench", "--pattern", "read", "--block-size", "256K", "--depth", "4",
				     "--bytes", rig_format("%u", (unsigned)IMAGE_BYTES), sockets[i]) });
	for (size_t i = 0; i < count; i++)
		assert_int_equal(process_wait(readers[i]), 0);
	for (size_t i = 0; i < count; i++)
		assert_int_equal(residency_of(nodes[i].node, "base@s", "cached_bytes"), IMAGE_BYTES);
	scene_scan(nodes[0].node, "base@s", IMAGE_BYTES);
	fetched = proxy_count(proxy, PROXY_GET, NULL).bytes_down;
	errors = sum_of(nodes, count, "peers.errors") - errors;
	hedges = sum_of(nodes, count, "store.hedges") - hedges;
	print_message("%zu nodes fetched %.2f times the image, with %u errors of peers and %u hedges\n",
		      count, (double)fetched / IMAGE_BYTES, (unsigned)errors, (unsigned)hedges);
	/* A hedge repeats one read of a slow store, and no read has two. */
	assert_in_range(fetched, IMAGE_BYTES,
			FETCHED_BYTES_MAX +
				(is_discovered ? MIN(hedges * READ_BYTES_MAX, FETCHED_BYTES_MAX) : 0));
	for (size_t i = 0; i < count; i++)
		node_stop(nodes[i].node);
	node_stop(maker);
	proxy_stop(proxy);
}

static void eight_nodes_fetch_one_image_about_once(void)
{
	fetch_one_image(NODES, false);
}

static void so_do_more_nodes_than_a_miss_asks(void)
{
	fetch_one_image(NODES_MAX, true);
}

static struct node *best_node(struct member *nodes, const char *ref)
{
	const char *const *args =
		LIST("place", ref, "--token-file", token_file(FLEET_READ_TOKEN), "--patience", "60s");
	const char *best;
	size_t index = 0;

	for (size_t i = 0; i < NODES; i++)
		args = list_join(args, LIST("--node", nodes[i].url));
	best = json_text_at(node_json(nodes[0].node, args), "0.url");
	while (strcmp(nodes[index].url, best) != 0)
		index++;
	return nodes[index].node;
}

static struct vhost_driver *start_up(struct node *node, const char *name, size_t task)
{
	const uint64_t *files = scene_scatter(FILES, TASK_BYTES / FILE_BYTES, 1 + task);
	struct vhost_driver *guest = visit_begin(node, name);

	for (size_t i = 0; i < FILES; i++)
		visit_scan(guest, files[i] * FILE_BYTES, FILE_BYTES);
	return guest;
}

/* A sandbox reads what its task always reads and a little else, writes a little, and is snapshotted. */
static const char *expand(struct node *node, const char *parent, size_t task, uint64_t step, uint64_t seed)
{
	const char *name = rig_format("step%u", (unsigned)step), *snapshot = rig_format("%s@s", name);
	struct vhost_driver *guest;

	CTL_OK(node, "fork", parent, name);
	guest = start_up(node, name, task);
	visit_read(guest, scene_scatter(5, BLOCKS_IN(TASK_BYTES), seed + 100 + step), 5);
	visit_write(guest, scene_scatter(WRITES, BLOCKS_IN(TASK_BYTES), seed + 1000 + step), WRITES);
	CTL_OK(node, "snapshot", snapshot, "--wait");
	visit_end(node, name, guest);
	return snapshot;
}

/* Returns how much the nodes fetched from the store, including what they fetched to answer placement. */
static uint64_t search(uint64_t seed, bool by_lineage)
{
	struct node_spec spec = { .store = store_dir_url(), .cache_size = "256M" };
	struct member *nodes = members_start(NODES, spec, false);
	struct node *maker = node_start(node_new(spec));
	const char *states[TASKS][STEPS + 1];
	size_t state_counts[TASKS];
	uint64_t fetched = 0;

	for (size_t task = 0; task < TASKS; task++) {
		states[task][0] = rig_format("task%zu", task);
		state_counts[task] = 1;
		scene_import(maker, states[task][0], TASK_BYTES);
		visit_end(maker, states[task][0], start_up(maker, states[task][0], task));
	}
	node_stop(maker);
	for (uint64_t step = 0; step < STEPS; step++) {
		uint64_t draw = hash_u64(seed << 32 | step);
		size_t task = draw % TASKS;
		const char *parent = states[task][(draw >> 16) % state_counts[task]];
		struct node *node = by_lineage ? best_node(nodes, parent) : nodes[(draw >> 40) % NODES].node;

		states[task][state_counts[task]++] = expand(node, parent, task, step, seed);
	}
	for (size_t i = 0; i < NODES; i++) {
		fetched += status_of(nodes[i].node, "store.downloaded_bytes");
		node_stop(nodes[i].node);
	}
	return fetched;
}

static void placement_by_lineage_fetches_a_third_or_less(void)
{
	uint64_t seed = rig_setting("SEED", 1), placed = search(seed, true), scattered = search(seed, false);

	print_message("by lineage %s, at random %s: %.2f\n", size_text(placed).text,
		      size_text(scattered).text, (double)placed / (double)scattered);
	assert_in_range(placed, 1, scattered / 3);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		rig_test(eight_nodes_fetch_one_image_about_once),
		rig_test(so_do_more_nodes_than_a_miss_asks),
		rig_test(placement_by_lineage_fetches_a_third_or_less),
	};

	if (argc > 1)
		cmocka_set_test_filter(argv[1]);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
