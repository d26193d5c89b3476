/*
 * `place` over two regions, as the first is lost and comes back. The series is written through the calls that
 * `blkvm resume` makes; long_regions.c boots a real sandbox.
 */
#include <string.h>

#include "tests/api/http.h"
#include "tests/copy/pair.h"
#include "tests/fleet/regions.h"

#define WRITER "/v1/sandboxes/job/writer"

static struct region one, two;

/* With both stores up, no node is too slow. */
#define PLACE(...) regions_place(&one, &two, LIST("--patience", "60s", __VA_ARGS__))

/* A node whose store is down takes most of the patience, so that is short, and a slow run is repeated. */
static struct output await_ranking(const char *ref, const char *nodes, const char *notice)
{
	struct output run;

	WAIT_UNTIL((run = regions_place(&one, &two, LIST(ref, "--region", "one")),
		    strcmp(ranked_nodes(run), nodes) == 0 && strstr(run.err, notice)));
	return run;
}

/* Returns the image of the disk in the new snapshot. */
static const char *save(struct node *node, const char *writer, const char *more)
{
	const char *image = import_random(node, "disk", MIB);

	EXPECT(node, 201, "POST", "/v1/sandboxes/job",
	       rig_format("{'parts': [{'name': 'disk0', 'ref': 'disk'}], 'keep': 2, 'writer': '%s', 'wait': "
			  "true%s}",
			  writer, more));
	CTL_OK(node, "rm", "disk");
	return image;
}

static void a_current_replica_counts_as_the_original(void)
{
	import_random(one.node, "base", MIB);
	CTL_OK(one.node, "snapshot", "base@ready", "--wait");
	CTL_OK(one.node, "warm", "base@ready", "--pin");
	assert_contains(PLACE("base@ready").err, rig_format("skipped %s: there is no volume", two.url));
	CTL_OK(one.node, "copy", "base", "--to", OTHER_STORE);
	assert_string_equal(ranked_nodes(PLACE("base@ready", "--region", "two")), "one two ");
	CTL_OK(two.node, "warm", "base");
	assert_string_equal(ranked_nodes(PLACE("base", "--region", "two")), "two one ");
	assert_contains(PLACE("base").out, "a current replica");

	CTL_OK(one.node, "resize", "base", "2M");
	assert_string_equal(ranked_nodes(PLACE("base", "--region", "two")), "one two ");
	assert_contains(PLACE("base").out, "behind region one (-100.0)");
	assert_string_equal(ranked_nodes(PLACE("base@ready", "--region", "two")), "two one ");

	/* These two only share a name. */
	CTL_OK(two.node, "create", "apart", "--size", "1M");
	CTL_OK(one.node, "create", "apart", "--size", "1M");
	assert_string_equal(ranked_nodes(PLACE("apart", "--region", "two")), "two one ");
}

/* Returns the image of the last snapshot that the replica has. The original has one more. */
static const char *the_running_original_beats_its_replica(void)
{
	struct process *follower;
	const char *image;

	save(one.node, "first", ", 'first': true");
	follower = node_begin(one.node,
			      LIST("copy", "job", "--to", OTHER_STORE, "--follow", "--interval", "100ms"));
	save(one.node, "first", "");
	image = save(one.node, "first", "");
	WAIT_UNTIL((process_check(follower), series_number(two.node, "job") == 3));
	CTL_OK(two.node, "warm", "job");
	CTL_OK(one.node, "evict", "job");
	assert_string_equal(ranked_nodes(PLACE("job", "--region", "two")), "one two ");
	process_stop(follower, SIGINT);
	WAIT_UNTIL(!strstr(HTTP(one.node, "GET", "/v1/jobs").text, "\"running\""));
	save(one.node, "first", "");
	return image;
}

static void the_second_region_takes_over(const char *image)
{
	const struct member first = { one.node, one.url };
	struct output run;
	uint16_t port;

	CTL_OK(one.node, "warm", "apart", "--pin");
	CTL_OK(two.node, "rm", "apart");
	process_stop(one.minio.process, SIGKILL);
	run = await_ranking("job", "two ", "waiting for the store");
	assert_contains(run.err, "the best node may not have the latest state of job");
	assert_contains(run.out, "whose original did not answer");
	await_ranking("base@ready", "two ", "its store is down");
	assert_contains(await_ranking("apart", "one ", "there is no volume apart").out, "its store is down");
	port = extender_start(LIST("--patience", "2s"));
	WAIT_UNTIL(strstr(extender_filter(port, "\"blkd/sandbox\":\"job\",\"blkd/ref\":\"apart\"", &first, 1),
			  "no node can take the pod"));
	WAIT_UNTIL(strcmp(extender_filter(port, "\"blkd/ref\":\"apart\"", &first, 1), "one ") == 0);
	node_kill(one.node);
	await_ranking("job", "two ", "no answer");

	CTL_OK(two.node, "evict", "job");
	CTL_OK(two.node, "verify", "job");
	check_image(two.node, "job@disk0", image);
	EXPECT(two.node, 200, "PUT", WRITER, "{'writer': 'second', 'force': true}");
}

/* No claim reaches across stores, so the first writer can still save. That must not bring the sandbox back.
 */
static void the_first_region_comes_back(void)
{
	const char *image = save(two.node, "second", "");

	own_minio_start(&one.minio);
	node_start(one.node);
	save(one.node, "first", "");
	assert_string_equal(ranked_nodes(PLACE("job", "--region", "one")), "two one ");
	assert_contains(PLACE("job").out, "since resumed in region two");
	CTL_REFUSED(one.node, "changed in the other store", "copy", "job", "--to", OTHER_STORE, "--follow");
	check_image(two.node, "job@disk0", image);

	CTL_OK(one.node, "rm", "job");
	EXPECT_ERROR(one.node, "superseded", "removed", "PATCH", WRITER,
		     "{'writer': 'first', 'state': 'running'}");
	EXPECT(two.node, 200, "PATCH", WRITER, "{'writer': 'second', 'state': 'stopped'}");
	CTL_OK(two.node, "copy", "job", "--to", OTHER_STORE);
	check_image(one.node, "job@disk0", image);
	assert_contains(PLACE("job").out, "a current replica");
}

static void a_series_outlives_its_region(void)
{
	const char *image;

	regions_start(&one, &two);
	STEP(a_current_replica_counts_as_the_original());
	image = STEP(the_running_original_beats_its_replica());
	STEP(the_second_region_takes_over(image));
	STEP(the_first_region_comes_back());
}

int main(void)
{
	const struct CMUnitTest tests[] = { rig_test(a_series_outlives_its_region) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
