/* Drives a node and the model together. The seed fixes the requests, but not the daemon's timing. */
#include "tests/e2e/history.h"

#include "tests/e2e/model.h"
#include "tests/e2e/powerfs.h"
#include "tests/rig/rig.h"

#define FREQUENT_CHECKPOINTS LIST("--checkpoint-interval", "200ms")

static void move_to_new_node(struct node *node, struct node_spec spec, struct model *model)
{
	model_disconnect(model);
	CTL_OK(node, "checkpoint", "disk");
	node_wipe(node);
	node = node_start(node_new(spec));
	model_connect(model, node_attach(node, "disk", LIST("--force")));
	model_verify(model);
	model_disconnect(model);
}

static struct model *new_disk(struct node *node, uint64_t size_bytes, uint64_t seed)
{
	struct model *model = model_new(size_bytes, seed);

	print_message("seed %ju\n", (uintmax_t)seed);
	CTL_OK(node, "create", "disk", "--size", rig_format("%ju", (uintmax_t)size_bytes));
	model_connect(model, node_attach(node, "disk", NULL));
	return model;
}

static void interrupt(struct node *node, struct model *model, unsigned repeat)
{
	switch (repeat % 4) {
	case 1:
		/* Every second stop skips the final checkpoint. */
		(repeat % 8 == 1 ? node_stop_at_once : node_stop)(node);
		node_start(node);
		break;
	case 3:
		model_disconnect(model);
		CTL_OK(node, "detach", "disk");
		model_connect(model, node_attach(node, "disk", NULL));
		break;
	default:
		node_kill(node);
		node_start(node);
	}
}

void history_of_restarts(struct node_spec spec, uint64_t seed, unsigned repeats)
{
	struct node *node = node_start(node_new(spec));
	struct model *model = new_disk(node, 256 * MIB, seed);

	/* More than the cache holds, so that what follows meets reclaim, eviction and cold reads. */
	model_write(model, 0, 96 * MIB);
	for (unsigned repeat = 0; repeat < repeats; repeat++) {
		model_run(model, 1000);
		interrupt(node, model, repeat);
	}
	model_verify(model);
	move_to_new_node(node, spec, model);
}

static size_t cut_power(struct node *node, struct prng *prng)
{
	process_check(node->process);
	return powerfs_cut(node->process, prng_below(prng, SURVIVALS));
}

void history_of_power_cuts(const char *const *options, uint64_t seed, unsigned cuts)
{
	struct node_spec spec = { .store = store_dir_url(),
				  .options = list_join(options, FREQUENT_CHECKPOINTS) };
	struct node *node = node_new(spec);
	struct prng prng = { ~seed };
	size_t lost_changes = 0, older_sectors = 0;

	node->spec.data_dir = rig_format("%s/data", powerfs_mount(seed));

	struct model *model = new_disk(node_start(node), 80 * MIB, seed);
	const char *socket = node_attach(node, "disk", NULL);

	for (unsigned cut = 0; cut < cuts; cut++) {
		model_run(model, 1 + prng_below(&prng, cut % 2 ? 3000 : 300));
		lost_changes += cut_power(node, &prng);
		model_lose_power(model);
		if (cut % 3 == 2) {
			node_spawn(node);
			rig_sleep_ms(prng_below(&prng, 300));
			cut_power(node, &prng);
		}
		node_start(node);
		model_connect(model, socket);
		older_sectors += model_recover(model);
	}
	print_message("%u cuts lost %zu changes to files, and the unflushed content of %zu sectors\n", cuts,
		      lost_changes, older_sectors);
	assert_true(lost_changes > 0);
	move_to_new_node(node, spec, model);
}
