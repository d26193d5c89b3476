/* The store has garbage throughout, so a run that deletes nothing has held back on purpose. */
#include "tests/lineage/incomplete_view.h"

#include "tests/promises/cluster.h"

#define DENIED .status = 403, .body = "<Error><Code>AccessDenied</Code></Error>"

static void expect_no_deletion(struct cluster *cluster, struct node *node, struct proxy_rule *fault)
{
	proxy_reset_counts(cluster->proxy);
	CTL_REFUSED(node, "deleted nothing", "gc", "--grace", "0");
	assert_true(proxy_hits(fault) > 0);
	assert_int_equal(proxy_count(cluster->proxy, PROXY_DELETE, NULL).requests, 0);
	proxy_remove_all(cluster->proxy);
}

void gc_on_an_incomplete_view(unsigned fork_count)
{
	struct cluster *cluster = cluster_on_s3();
	struct proxy *proxy = cluster->proxy;
	struct node *writer = cluster_direct_node(cluster), *collector = cluster_node(cluster, NULL);
	struct replica *base = sandbox_close(sandbox_create(writer, "base", MIB, MIB));
	struct sandbox *last = sandbox_create(writer, "z-last", MIB, MIB);
	struct proxy_rule *held;
	struct process *gc;
	json_t *forks = NULL;

	CTL_OK(writer, "snapshot", "base@s");
	for (unsigned left = fork_count; left; left -= MIN(left, 100))
		forks = CTL_JSON(writer, "fork", "base@s", "--count", rig_format("%u", MIN(left, 100)),
				 "--wait");
	CTL_OK(writer, "checkpoint", "z-last");
	sandbox_write(last, 0, MIB);
	CTL_OK(writer, "drain");

	PROXY_RULE(proxy, PROXY_EMPTY_PAGE, .verbs = PROXY_LIST, .prefix = "heads/", .times = 1);
	expect_no_deletion(cluster, collector,
			   PROXY_RULE(proxy, PROXY_ANSWER, .verbs = PROXY_LIST, .prefix = "heads/", DENIED));
	expect_no_deletion(cluster, collector,
			   PROXY_RULE(proxy, PROXY_ANSWER, .verbs = PROXY_GET, .prefix = "heads/z", DENIED));
	expect_no_deletion(cluster, collector,
			   PROXY_RULE(proxy, PROXY_ANSWER, .verbs = PROXY_GET, .prefix = "heads/z",
				      .status = 404, .body = "<Error><Code>NoSuchKey</Code></Error>"));
	expect_no_deletion(cluster, collector,
			   PROXY_RULE(proxy, PROXY_CORRUPT_REPLY, .verbs = PROXY_GET, .prefix = "packs/"));

	/*
	 * Some data gets a new name, and loses its old one, between the listing of the heads and their
	 * reading. It takes a new node, since one that has read a head does not read it again.
	 */
	collector = cluster_node(cluster, NULL);
	PROXY_RULE(proxy, PROXY_EMPTY_PAGE, .verbs = PROXY_LIST, .prefix = "heads/", .times = 1);
	held = PROXY_RULE(proxy, PROXY_HOLD, .verbs = PROXY_GET, .prefix = "heads/z");
	gc = node_begin(collector, LIST("gc", "--grace", "0"));
	WAIT_UNTIL(proxy_hits(held) > 0);
	CTL_OK(writer, "fork", "z-last", "z-clone", "--wait");
	CTL_OK(writer, "rm", "z-last");
	CTL_OK(writer, "drain");
	proxy_remove(held);
	assert_int_equal(process_wait(gc), 0);
	assert_true(proxy_count(proxy, PROXY_DELETE, "packs/").requests > 0);

	CTL_OK(collector, "gc", "--grace", "0");
	replica_check_export(last->replica, collector, "z-clone");
	replica_check_export(base, collector, "base@s");
	replica_check_export(base, collector, json_text_at(forks, "names.0"));
}
