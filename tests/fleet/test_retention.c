/* Automatic snapshots under a clock that jumps, and snapshots that go with an expiring volume. */
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/mem.h"
#include "blkd/ops/history.h"
#include "tests/promises/cluster.h"

#define DAY_S 86400

static void shift_clock(const char *path, int64_t seconds)
{
	AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);

	assert_int_equal(write(fd, &seconds, sizeof(seconds)), sizeof(seconds));
}

static struct node *node_with_shifting_clock(const char *path)
{
	const char *library = temp_path("shifted_clock.so");

	RUN_OK("cc", "-shared", "-fPIC", "-o", library, "tests/fleet/fixtures/shifted_clock.c");
	shift_clock(path, 0);
	return NODE(.env = LIST(rig_format("LD_PRELOAD=%s", library), rig_format("CLOCK_SHIFT_FILE=%s", path),
				"ASAN_OPTIONS=verify_asan_link_order=0"));
}

/* Returns all the snapshots' ids in one string. */
static const char *snapshot_ids(struct node *node)
{
	json_t *items = json_at(node_ask(node, "GET", "/v1/volumes/disk/snapshots", NULL), "items"), *item;
	const char *ids = "";
	size_t i;

	json_array_foreach(items, i, item)
		ids = rig_format("%s%s ", ids, json_text_at(item, "id"));
	return ids;
}

/* The id of a snapshot that is not among the known ones, or NULL. */
static const char *new_snapshot(struct node *node, const char *known)
{
	char *ids = rig_format("%s", snapshot_ids(node));

	for (const char *id; *(id = strsep(&ids, " "));) {
		if (!strstr(known, id))
			return id;
	}
	return NULL;
}

static void the_latest_snapshots_stay_whatever_the_clock_said(void)
{
	static const int64_t shifts_s[] = { DAY_S, DAY_S, 0, 0, -DAY_S, 0, 0 };
	const char *clock = temp_path("clock"), *known = "", *previous = "", *latest;
	struct node *node = node_with_shifting_clock(clock);
	struct sandbox *guest = sandbox_create(node, "disk", MIB, 0);

	CTL_OK(node, "set", "disk", "--snapshot-every", "1s", "--snapshot-keep", "2");
	for (size_t i = 0; i < ARRAY_LEN(shifts_s); i++, previous = latest) {
		shift_clock(clock, shifts_s[i]);
		sandbox_write(guest, 0, REPLICA_BLOCK);
		WAIT_UNTIL((latest = new_snapshot(node, known)));
		known = rig_format("%s%s ", known, latest);
		WAIT_UNTIL(node_snapshot_count(node, "disk") <= 2);
		assert_contains(snapshot_ids(node), latest);
		assert_contains(snapshot_ids(node), previous);
	}
}

/* Each snapshot is a letter, its parent's letter, and a digit for its time. The time now is 5. */
static const char *oldest_first(const char *snapshots)
{
	struct history history = { 0 };
	const char *order = "";

	for (const char *at = snapshots; *at; at += 3 + (at[3] == ' '))
		history_add(&history, &(struct snapshot){ { at[0] },
							  { { at[0] } },
							  { { at[1] } },
							  .created_unix_ns = (at[2] - '0') * NS_PER_S });
	history_sort(&history, 5 * NS_PER_S);
	for (size_t i = 0; i < history.list.len; i++)
		order = rig_format("%s%s", order, history.list.items[i].name);
	free(history.list.items);
	return order;
}

static void parents_order_snapshots_and_times_do_the_rest(void)
{
	assert_string_equal(oldest_first("dc4 cb0 ba9 a-2"), "abcd");
	/* After a rollback to a, and after the removal of c's parent. */
	assert_string_equal(oldest_first("da4 a-1 cb3 ba2"), "abcd");
	assert_string_equal(oldest_first("c-3 ba9 a-1"), "abc");
	/* Only a forged store has a loop. */
	assert_int_equal(strlen(oldest_first("ab1 ba2")), 2);
}

static void a_snapshot_says_when_its_volume_takes_it_along(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *node = cluster_node(cluster, NULL), *other = cluster_node(cluster, NULL);
	const char *expires;
	struct output taken;

	CTL_OK(node, "create", "base", "--size", "1M");
	assert_string_equal(CTL(node, "snapshot", "base@s").err, "");
	CTL_OK(node, "fork", "base@s", "try", "--ephemeral", "--expires", "1h");
	expires = json_text_at(CTL_JSON(node, "info", "try"), "expires_at");
	node_attach(node, "try", NULL);
	taken = CTL(node, "snapshot", "try@won", "--wait");
	assert_int_equal(taken.status, 0);
	assert_contains(taken.err, rig_format("try@won expires with its volume at %s", expires));
	assert_string_equal(json_text_at(CTL_JSON(node, "list", "try"), "items.0.expires_at"), expires);
	assert_contains(CTL_OK(other, "info", "try@won"), expires);

	/* This is how the manual says to keep the winner of a search. */
	CTL_OK(node, "fork", "try@won", "best", "--wait");
	node_ask(node, "PATCH", "/v1/volumes/try", "{\"expires_in_seconds\": 0.5}");
	WAIT_UNTIL(strstr(node_log(node), "try expired at"));
	assert_contains(node_log(node), "removed with its 1 snapshot(s)");
	CTL_REFUSED(other, "there is no volume try", "info", "try@won");
	assert_true(json_is_null(json_at(CTL_JSON(other, "info", "best"), "expires_at")));
}

static void a_volume_does_not_expire_under_a_command_that_waits_for_its_commit(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct node *node = cluster_node(cluster, NULL);
	struct proxy_rule *held;
	struct process *waiting;

	CTL_OK(node, "create", "disk", "--size", "1M");
	node_attach(node, "disk", NULL);
	held = PROXY_RULE(cluster->proxy, PROXY_HOLD, .verbs = PROXY_PUT);
	waiting = node_begin(node, LIST("snapshot", "disk@s", "--wait"));
	WAIT_UNTIL(proxy_hits(held) > 0);
	CTL_OK(node, "set", "disk", "--expires", "1ms");
	/* Once this witness has expired, the node has had its chance to remove the other volume too. */
	node_ask(node, "PUT", "/v1/volumes/witness",
		 "{\"size_bytes\": 4096, \"ephemeral\": true, \"expires_in_seconds\": 0.5}");
	WAIT_UNTIL(strstr(node_log(node), "witness expired at"));
	proxy_remove(held);
	assert_int_equal(process_wait(waiting), 0);
	WAIT_UNTIL(strstr(node_log(node), "disk expired at"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_snapshot_says_when_its_volume_takes_it_along),
		rig_test(a_volume_does_not_expire_under_a_command_that_waits_for_its_commit),
		rig_test(parents_order_snapshots_and_times_do_the_rest),
		rig_test(the_latest_snapshots_stay_whatever_the_clock_said),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
