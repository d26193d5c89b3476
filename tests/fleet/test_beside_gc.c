/* Read-only commands must not report damage when the maps that they were about to read are collected. */
#include "tests/promises/cluster.h"

/* The command's first read of a pack is held until the volume has moved on and that pack is gone. */
static void look_while_collecting(struct cluster *cluster, struct node *writer, struct sandbox *guest,
				  const char *const *command)
{
	struct node *looker = cluster_node(cluster, NULL);
	struct proxy_rule *held =
		PROXY_RULE(cluster->proxy, PROXY_HOLD, .verbs = PROXY_GET, .prefix = "packs/");
	struct process *looking = node_begin(looker, command);

	WAIT_UNTIL(proxy_hits(held) > 0);
	CTL_OK(writer, "rm", "disk@s");
	sandbox_write(guest, 0, MIB);
	CTL_OK(writer, "snapshot", "disk@s", "--wait");
	CTL_OK(writer, "gc", "--grace", "0");
	proxy_remove(held);
	if (process_wait(looking) != 0)
		rig_fail("%s failed: %s", command[0], process_log(looking));
	node_wipe(looker);
}

static void commands_that_look_start_again_from_the_head(void)
{
	const char *const *commands[] = {
		LIST("info", "disk@s"),	       LIST("tree"),
		LIST("list", "disk"),	       LIST("extents", "disk"),
		LIST("diff", "disk", "empty"), LIST("usage"),
		LIST("residency", "disk"),     LIST("evict", "disk"),
	};
	struct cluster *cluster = cluster_on_s3();
	struct node *writer = cluster_direct_node(cluster);
	struct sandbox *guest = sandbox_create(writer, "disk", MIB, MIB);

	CTL_OK(writer, "create", "empty", "--size", "1M");
	CTL_OK(writer, "snapshot", "disk@s", "--wait");
	for (size_t i = 0; i < ARRAY_LEN(commands); i++)
		look_while_collecting(cluster, writer, guest, commands[i]);
}

int main(void)
{
	const struct CMUnitTest tests[] = { rig_test(commands_that_look_start_again_from_the_head) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
