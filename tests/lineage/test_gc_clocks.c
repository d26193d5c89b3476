/* gc after a clock was wrong, and the heartbeat by which a long run holds off other nodes' schedules. */
#include <string.h>
#include <time.h>

#include "blkd/schema/object.h"
#include "tests/promises/cluster.h"

#define DAY_S 86400

static void make_garbage(struct cluster *cluster)
{
	struct node *node = cluster_node(cluster, NULL);

	sandbox_close(sandbox_create(node, "garbage", MIB, MIB));
	CTL_OK(node, "detach", "garbage");
	CTL_OK(node, "rm", "garbage");
	CTL_OK(node, "gc", "--grace", "1h");
	assert_true(cluster_stored(cluster, "packs/").bytes >= MIB);
}

/* The record ends with `running`, `compacting`, the time at which it was written, and the checksum. */
static void redate_collectors_record(const struct cluster *cluster, bool running, int days_ahead)
{
	const char *path = rig_format("%s/nodes/collector", cluster->dir);
	AUTO_BUF struct buf out = { 0 };
	size_t len;
	const char *record = temp_read(path, &len);

	buf_put(&out, record, len - 2 - 2 * sizeof(uint64_t));
	buf_put_u8(&out, running);
	buf_put_u8(&out, false);
	buf_put_u64(&out, (uint64_t)(time(NULL) + days_ahead * DAY_S) * NS_PER_S);
	object_end(&out, "nodes/collector");
	temp_write(path, out.data, out.len);
}

static void scheduled_gc_runs_although_the_last_run_is_dated_tomorrow(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *node;

	make_garbage(cluster);
	redate_collectors_record(cluster, false, 1);
	node = cluster_node(cluster, LIST("--gc-interval", "50ms", "--gc-grace", "0"));
	WAIT_UNTIL(strstr(node_log(node), "gc freed"));
	assert_int_equal(cluster_stored(cluster, "packs/").count, 0);
}

static void scheduled_gc_does_not_cancel_a_run_for_having_begun_yesterday(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *node;
	int64_t gets;

	make_garbage(cluster);
	redate_collectors_record(cluster, true, -1);
	node = cluster_node(cluster, LIST("--gc-interval", "50ms", "--gc-grace", "0"));
	gets = node_count(node, "store.gets");
	WAIT_UNTIL(node_count(node, "store.gets") > gets + 30);
	assert_true(cluster_stored(cluster, "packs/").bytes >= MIB);
}

static int64_t freed_with_packs_dated(struct cluster *cluster, struct node *node, const char *date)
{
	struct stored packs = cluster_stored(cluster, "packs/");

	for (size_t i = 0; i < packs.count; i++)
		RUN_OK("touch", "-d", date, packs.paths[i]);
	return json_integer_at(CTL_JSON(node, "gc", "--grace", "10m"), "freed_bytes");
}

static void grace_allows_for_skew_but_does_not_spare_packs_dated_tomorrow(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *node = cluster_node(cluster, NULL);

	make_garbage(cluster);
	assert_int_equal(freed_with_packs_dated(cluster, node, "+5 minutes"), 0);
	assert_true(freed_with_packs_dated(cluster, node, "tomorrow") >= (int64_t)MIB);
}

static void a_slow_run_rewrites_its_record_while_it_gets_on(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct node *node = cluster_node(cluster, NULL);
	struct proxy_rule *held;
	struct process *gc;

	cluster_seed(cluster, "disk", MIB);
	PROXY_RULE(cluster->proxy, PROXY_DELAY, .verbs = PROXY_GET, .prefix = "heads/", .delay_ms = 5100);
	held = PROXY_RULE(cluster->proxy, PROXY_HOLD, .verbs = PROXY_GET, .prefix = "packs/");
	gc = node_begin(node, LIST("gc"));
	WAIT_UNTIL(proxy_hits(held) > 0);
	assert_true(proxy_count(cluster->proxy, PROXY_PUT, "nodes/collector").requests > 1);
	proxy_remove(held);
	assert_int_equal(process_wait(gc), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(scheduled_gc_runs_although_the_last_run_is_dated_tomorrow),
		rig_test(scheduled_gc_does_not_cancel_a_run_for_having_begun_yesterday),
		rig_test(grace_allows_for_skew_but_does_not_spare_packs_dated_tomorrow),
		rig_test(a_slow_run_rewrites_its_record_while_it_gets_on),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
