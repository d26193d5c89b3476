/*
 * What dead names cost `list`, `tree` and `gc`, what a page of a long list costs, and how fast volumes
 * expire. It uses a directory store, or MinIO with --s3. A number sets how many names are dead; the default
 * is 100,000. Each figure is compared with a store that has only the living volumes, in the same run.
 */
#include <inttypes.h>
#include <string.h>

#include "blkd/schema/heads.h"
#include "tests/objstore/client.h"
#include "tests/promises/cluster.h"

enum {
	LIVING = 100,
	ROUNDS = 7,
	BATCH = 5000, /* forks in one command */
	PUTS_AT_ONCE = 32
};

static bool uses_s3;
static unsigned many = 100000;

struct cost {
	double ms;
	int64_t requests, lists;
};

static struct node *node_on(const struct cluster *cluster)
{
	return uses_s3 ? cluster_direct_node(cluster) : cluster_node(cluster, NULL);
}

static int64_t requests_of(struct node *node)
{
	json_t *store = json_at(node_ask(node, "GET", "/v1/status", NULL), "store");

	return json_integer_at(store, "gets") + json_integer_at(store, "puts") +
	       json_integer_at(store, "lists") + json_integer_at(store, "deletes");
}

static struct cost cost_of(struct node *node, const char *method, const char *path)
{
	struct cost before = { 0, requests_of(node), node_count(node, "store.lists") };
	uint64_t start_ns = rig_now_ns();

	node_ask(node, method, path, strcmp(method, "POST") == 0 ? "{}" : NULL);
	before.ms = (double)(rig_now_ns() - start_ns) / NS_PER_MS;
	return (struct cost){ before.ms, requests_of(node) - before.requests,
			      node_count(node, "store.lists") - before.lists };
}

static json_t *fork_base(struct node *node, unsigned count, const char *options)
{
	return node_ask(node, "POST", "/v1/volumes/base/forks",
			rig_format("{\"count\": %u, %s}", count, options));
}

static struct cluster *store_with_living(void)
{
	struct cluster *cluster = uses_s3 ? cluster_on_s3() : cluster_on_dir();
	struct node *node = node_on(cluster);

	CTL_OK(node, "create", "base", "--size", "1M");
	fork_base(node, LIVING - 1, "\"wait\": true");
	node_stop(node);
	return cluster;
}

static void fork_and_remove(struct cluster *cluster)
{
	struct node *node = node_on(cluster);
	uint64_t start_ns = rig_now_ns();

	for (unsigned done = 0; done < many; done += BATCH) {
		json_t *names = json_at(fork_base(node, MIN(BATCH, many - done), "\"wait\": true"), "names");

		node_ask(node, "POST", "/v1/remove",
			 rig_format("{\"refs\": %s}", (char *)rig_keep(json_dumps(names, 0))));
	}
	node_stop(node);
	printf("%u forks came and went in %.0f s\n", many, (double)(rig_now_ns() - start_ns) / NS_PER_S);
}

struct planting {
	struct client *client;
	enum head_state state;
};

static int plant_one(void *arg, size_t index, struct err *err)
{
	const struct planting *planting = arg;
	AUTO_FREE char *name = str_format("job%zu", index);
	struct head head = { .epoch = 1,
			     .serial = 3,
			     .attrs = { .size_bytes = MIB, .created_unix_ns = loop_wall_ns(fiber_loop()) } };

	loop_random(fiber_loop(), &head.attrs.id, sizeof(head.attrs.id));
	if (planting->state == HEAD_TOMBSTONE)
		head_make_tombstone(&head);
	fiber_set_deadline(NULL);
	return head_swap(planting->client->bucket, name, &head, &(struct etag){ 0 }, err);
}

static int plant_all(struct client *client, void *arg)
{
	return fiber_each(many, PUTS_AT_ONCE, plant_one, arg, &client->err);
}

/* Writes the heads that so many volumes with chosen names would have, or leave. */
static struct cluster *plant(struct cluster *cluster, enum head_state state)
{
	struct client *client = cluster_client(cluster);

	client->timeout_ns = 3600 * NS_PER_S;
	assert_int_equal(client_run(client, plant_all, &(struct planting){ client, state }), 0);
	client_close(client);
	return cluster;
}

static int compare_costs(const void *a, const void *b)
{
	double x = ((const struct cost *)a)->ms, y = ((const struct cost *)b)->ms;

	return (x > y) - (x < y);
}

static int list_heads(struct client *client, void *arg)
{
	(void)arg;
	return bucket_list(client->bucket, HEADS_PREFIX, &client->reply, &client->err);
}

static struct cost cost_of_bare_listing(const struct cluster *cluster)
{
	struct client *client = cluster_client(cluster);
	uint64_t start_ns = rig_now_ns();
	struct cost cost;

	assert_int_equal(client_run(client, list_heads, NULL), 0);
	cost.ms = (double)(rig_now_ns() - start_ns) / NS_PER_MS;
	cost.requests = cost.lists = (int64_t)bucket_stats(client->bucket)->requests[STORE_LIST];
	client_close(client);
	return cost;
}

/* Each round is on a new node, which has read no head before. The stores take turns. */
static void compare(const char *what, const char *method, const char *path, struct cluster *const stores[3])
{
	struct cost costs[4][ROUNDS];

	for (size_t round = 0; round < ROUNDS; round++) {
		for (size_t i = 0; i < 3; i++) {
			struct node *node = node_on(stores[i]);

			costs[i][round] = cost_of(node, method, path);
			node_wipe(node);
		}
		costs[3][round] = cost_of_bare_listing(stores[2]);
	}
	printf("%-5s", what);
	for (size_t i = 0; i < ARRAY_LEN(costs); i++) {
		const struct cost *median = &costs[i][ROUNDS / 2];

		qsort(costs[i], ROUNDS, sizeof(struct cost), compare_costs);
		printf(" | %7.1f ms (%5.2f) %4" PRId64 " (%3" PRId64 ")", median->ms,
		       median->ms / costs[0][ROUNDS / 2].ms, median->requests, median->lists);
	}
	printf("\n");
}

static void time_expiry(const char *what, const char *options)
{
	struct node *node = NODE(.store = store_with_living()->url, .cache_size = "1G");
	uint64_t start_ns;

	fork_base(node, 2 * BATCH, options);
	WAIT_UNTIL(node_count(node, "local_volumes") < 2 * BATCH);
	start_ns = rig_now_ns();
	WAIT_UNTIL(node_count(node, "local_volumes") == 0);
	printf("Expiry of %s: %.0f a second\n", what,
	       2.0 * BATCH * NS_PER_S / (double)(rig_now_ns() - start_ns));
	node_stop(node);
}

static void time_expiry_by_gc(void)
{
	struct node *node = node_on(store_with_living());
	struct cost cost;

	fork_base(node, 2 * BATCH, "\"wait\": true, \"expires_in_seconds\": 60");
	for (uint64_t until_ns = rig_now_ns() + 61 * NS_PER_S; rig_now_ns() < until_ns;)
		rig_sleep_ms(100);
	cost = cost_of(node, "POST", "/v1/gc");
	assert_int_equal(json_array_size(json_at(CTL_JSON(node, "list"), "items")), LIVING);
	printf("Expiry of unowned volumes by gc: %.0f a second, at %.1f requests each\n",
	       2000.0 * BATCH / cost.ms, (double)cost.requests / (2 * BATCH));
	node_stop(node);
}

int main(int argc, char **argv)
{
	struct cluster *stores[3];
	struct cost page;

	for (int i = 1; i < argc; i++) {
		uses_s3 |= strcmp(argv[i], "--s3") == 0;
		many = atoi(argv[i]) > 0 ? (unsigned)atoi(argv[i]) : many;
	}
	setvbuf(stdout, NULL, _IOLBF, 0);
	stores[0] = store_with_living();
	fork_and_remove(stores[1] = store_with_living());
	stores[2] = plant(store_with_living(), HEAD_TOMBSTONE);
	printf("Time (ratio) and requests (listings among them), with %d living volumes and:\n", LIVING);
	printf("      | no dead names                 | %6u generated              | %6u chosen              "
	       "   | their listing alone\n",
	       many, many);
	compare("list", "GET", "/v1/volumes", stores);
	compare("tree", "GET", "/v1/tree", stores);
	compare("gc", "POST", "/v1/gc", stores);
	page = cost_of(node_on(plant(store_with_living(), HEAD_LIVE)), "GET",
		       "/v1/volumes?limit=100&after=job5");
	printf("A page of 100 of %u living volumes: %.1f ms, %" PRId64 " requests\n", many, page.ms,
	       page.requests);
	if (!uses_s3)
		time_expiry("ephemeral forks", "\"ephemeral\": true, \"expires_in_seconds\": 3");
	time_expiry_by_gc();
	return 0;
}
