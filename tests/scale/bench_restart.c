/*
 * The time from starting a killed daemon until it answers, and until a guest has read a block. Nodes
 * with 1,000 attached volumes take turns: one with 1 GiB cached, and one with CACHED_GIB (10). Then both
 * get writes that the store lacks.
 */
#include <inttypes.h>

#include "client/client.h"
#include "tests/lineage/gauge.h"
#include "tests/scale/fork_set.h"

#define UNSENT "512M"
enum {
	VOLUMES = 1000,
	RUNS = 5
};

struct side {
	uint64_t cached_bytes;
	struct fork_set *fork_set;
	struct samples answer_ms, read_ms, indexed_ms;
};

static struct fork_set *prepare(uint64_t cached_bytes)
{
	struct node *node = NODE(.cache_size = rig_format("%" PRIu64, cached_bytes / 4 * 5 + 4 * GIB),
				 .options = LIST("--checkpoint-interval", "0"));

	import_repeated_text(node, "base", cached_bytes);
	CTL_OK(node, "snapshot", "base@full", "--wait");
	return fork_set_attach(node, "base@full", VOLUMES);
}

static void wait_for_answer(struct node *node)
{
	struct client *client = client_new(node->socket);
	json_t *reply = NULL;
	struct err err;

	client_set_timeout(client, RIG_TIMEOUT_S * NS_PER_S);
	while (client_call(client, "GET", NULL, &reply, &err, "/v1/status") < 0) {
		process_check(node->process);
		rig_sleep_ms(1);
	}
	json_decref(reply);
	client_free(client);
}

static void restart(struct side *side)
{
	struct node *node = side->fork_set->node;
	struct vhost_driver *driver;
	uint8_t block[4 * KIB];
	uint64_t start_ns;
	struct err err;

	node_kill(node);
	start_ns = rig_now_ns();
	node_spawn(node);
	wait_for_answer(node);
	vec_push(&side->answer_ms.values, gauge_ms_since(start_ns));
	if (vhost_driver_open(side->fork_set->sockets[VOLUMES - 1], NULL, &driver, &err) < 0 ||
	    vhost_driver_read(driver, 0, block, sizeof(block), &err) < 0)
		rig_fail("%s", err.text);
	vec_push(&side->read_ms.values, gauge_ms_since(start_ns));
	vhost_driver_close(driver);
	assert_memory_equal(block, "y\ny\n", 4);
	WAIT_UNTIL(node_count(node, "cache.cached_bytes") >= (int64_t)side->cached_bytes);
	vec_push(&side->indexed_ms.values, gauge_ms_since(start_ns));
}

static void compare(struct side sides[2])
{
	for (int run = 0; run < 2 * RUNS; run++)
		restart(&sides[run % 2]);
	for (struct side *side = sides; side < sides + 2; side++) {
		struct node *node = side->fork_set->node;

		printf("%.2f GiB cached, %.0f MiB unsent: it answers after %.0f ms, and finds all of its "
		       "cache after %.0f\n",
		       (double)node_count(node, "cache.cached_bytes") / GIB,
		       (double)node_count(node, "unsent_bytes") / MIB, samples_take_median(&side->answer_ms),
		       samples_take_median(&side->indexed_ms));
		gauge_check("ms until a guest has read a block", samples_take_median(&side->read_ms), "<",
			    1000);
	}
}

int main(void)
{
	struct side sides[] = { { GIB }, { rig_setting("CACHED_GIB", 10) * GIB } };

	for (size_t i = 0; i < ARRAY_LEN(sides); i++) {
		sides[i].fork_set = prepare(sides[i].cached_bytes);
		node_stop(sides[i].fork_set->node);
		node_start(sides[i].fork_set->node);
	}
	compare(sides);
	for (size_t i = 0; i < ARRAY_LEN(sides); i++)
		gauge_load(sides[i].fork_set->sockets[0], "iops",
			   LIST("--pattern", "randwrite", "--span", "4G", "--bytes", UNSENT, "--end-flush"));
	compare(sides);
	for (size_t i = 0; i < ARRAY_LEN(sides); i++)
		node_stop(sides[i].fork_set->node);
	return 0;
}
