/* The writer of a series of sandbox snapshots, on real daemons: claims, stale copies and the steps of a move.
 */
#include <string.h>

#include "tests/api/http.h"
#include "tests/promises/cluster.h"

#define JOB "/v1/sandboxes/job"
#define WRITER JOB "/writer"

static struct node *a, *b;

/* The body of a snapshot by this writer. */
static const char *by(const char *writer, const char *more)
{
	return rig_format("{'parts': [{'name': 'disk0', 'ref': 'disk'}], 'keep': 2, 'writer': '%s'%s}",
			  writer, more);
}

static const char *take(struct node *node, const char *writer, const char *more)
{
	return json_text_at(EXPECT(node, 201, "POST", JOB, by(writer, more)), "id");
}

/* Node a reaches the store through the proxy, if there is one. Its writer `old` has taken job@1. */
static void begin(const struct cluster *cluster)
{
	a = cluster_node(cluster, LIST("--node", "a"));
	b = NODE(.name = "b", .store = cluster->proxy ? cluster->site.url : cluster->url,
		 .env = cluster->proxy ? cluster->site.env : NULL);
	CTL_OK(a, "create", "disk", "--size", "1M");
	take(a, "old", ", 'first': true, 'wait': true");
}

static void check_series(struct node *node, const char *writer, int64_t epoch, int64_t number)
{
	json_t *series = EXPECT(node, 200, "GET", WRITER);

	assert_string_equal(json_text_at(series, "writer"), writer);
	assert_int_equal(json_integer_at(series, "epoch"), epoch);
	assert_int_equal(json_integer_at(series, "number"), number);
}

static void check_is_refused(struct node *node, const char *writer, const char *reason)
{
	EXPECT_ERROR(node, "superseded", reason, "POST", JOB "/reservation", by(writer, ""));
	EXPECT_ERROR(node, "superseded", reason, "POST", JOB, by(writer, ", 'wait': true"));
	EXPECT_ERROR(node, "superseded", reason, "PATCH", WRITER,
		     rig_format("{'writer': '%s', 'state': 'running'}", writer));
}

static void a_claim_shuts_out_every_earlier_writer(void)
{
	begin(cluster_on_dir());
	EXPECT_ERROR(b, "exists", "series", "POST", JOB, by("rival", ", 'first': true"));
	EXPECT(a, 200, "PUT", WRITER, "{'writer': 'next'}");
	check_is_refused(a, "old", "a later copy of job has started, at epoch 2");

	EXPECT(a, 200, "PATCH", "/v1/volumes/job", "{'labels': {'team': '7', 'step': '1'}}");
	EXPECT(b, 200, "PUT", WRITER, "{'writer': 'last'}");
	EXPECT(b, 200, "PUT", WRITER, "{'writer': 'last'}");
	check_is_refused(a, "next", "at epoch 3");
	EXPECT_ERROR(b, "superseded", "no other machine", "POST", JOB,
		     "{'parts': [{'name': 'disk0', 'ref': 'disk'}], 'keep': 2}");
	take(b, "last", ", 'labels': {'step': '2'}, 'state': 'stopped', 'wait': true");
	check_is_refused(b, "last", "has stopped");
	check_series(a, "last", 3, 2);
	assert_string_equal(json_text_at(CTL_JSON(a, "info", "job"), "labels.team"), "7");
	assert_string_equal(json_text_at(CTL_JSON(a, "info", "job"), "labels.step"), "2");
	assert_int_equal(json_integer_at(CTL_JSON(a, "info", "job"), "snapshot_keep"), 2);
	assert_null(strstr(CTL_OK(a, "list"), "writer"));

	/* A writer of a series that was removed neither brings it back, nor adds to a new one of its name. */
	CTL_OK(a, "rm", "job");
	check_is_refused(a, "old", "has been removed");
	take(b, "new", ", 'first': true, 'wait': true");
	check_is_refused(a, "old", "a later copy");
}

static void a_paused_node_cannot_upload_what_it_has_taken(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct proxy_rule *commit;

	begin(cluster);
	EXPECT(a, 200, "POST", JOB "/reservation", by("old", ""));
	commit = PROXY_RULE(cluster->proxy, PROXY_HOLD, .verbs = PROXY_PUT, .prefix = "heads/job");
	take(a, "old", "");
	WAIT_UNTIL(proxy_hits(commit));
	process_signal(a->process, SIGSTOP);
	assert_true(json_is_true(json_at(EXPECT(b, 200, "GET", WRITER), "busy")));
	EXPECT_ERROR(b, "busy", "being taken or uploaded", "PUT", WRITER, "{'writer': 'new'}");
	EXPECT(b, 200, "PUT", WRITER, "{'writer': 'new', 'force': true}");
	proxy_remove(commit);
	process_signal(a->process, SIGCONT);
	check_is_refused(a, "old", "a later copy");
	check_series(b, "new", 2, 1);
	WAIT_UNTIL(node_count(a, "local_volumes") == 0);
}

static void a_node_that_holds_a_lost_head_says_superseded(void)
{
	begin(cluster_on_dir());
	EXPECT(a, 200, "POST", JOB "/reservation", by("old", ""));
	EXPECT(b, 200, "PUT", WRITER, "{'writer': 'new', 'force': true}");
	EXPECT_ERROR(a, "superseded", "a later copy", "POST", JOB, by("old", ", 'wait': true"));
	EXPECT(b, 200, "POST", JOB "/reservation", by("new", ""));
	EXPECT(a, 200, "PUT", WRITER, "{'writer': 'newer', 'force': true}");
	EXPECT_ERROR(b, "superseded", "a later copy", "POST", JOB "/reservation", by("new", ""));
	check_series(b, "newer", 3, 1);
	WAIT_UNTIL(node_count(a, "local_volumes") + node_count(b, "local_volumes") == 0);
}

static void a_claim_can_name_the_writer_that_it_replaces(void)
{
	begin(cluster_on_dir());
	EXPECT_ERROR(b, "superseded", "meanwhile", "PUT", WRITER, "{'writer': 'new', 'if_writer': ''}");
	EXPECT(b, 200, "PUT", WRITER, "{'writer': 'new', 'if_writer': 'old', 'force': true}");
	EXPECT(b, 200, "PUT", WRITER, "{'writer': 'new', 'if_writer': 'old', 'force': true}");
	EXPECT(b, 200, "POST", JOB "/reservation", by("new", ""));
	EXPECT_ERROR(a, "superseded", "meanwhile, at epoch 2", "PUT", WRITER,
		     "{'writer': 'late', 'if_writer': 'old', 'force': true}");
	take(b, "new", ", 'wait': true");
	check_series(a, "new", 2, 2);
}

static const char *claim_of(const char *id)
{
	return rig_format("{'writer': 'new', 'incoming': true, 'if_latest': '%s'}", id);
}

static void an_offer_is_either_claimed_or_taken_back(void)
{
	const char *offer = ", 'state': 'offered', 'to': 'b', 'wait': true", *id, *ready;

	begin(cluster_on_dir());
	id = take(a, "old", ", 'state': 'moving', 'to': 'b', 'wait': true");
	ready = rig_format("{'state': 'ready', 'if_latest': '%s'}", id);
	EXPECT_ERROR(b, "superseded", "not offered", "PUT", WRITER, claim_of(id));
	EXPECT_ERROR(a, "superseded", "not moving to node a", "PATCH", WRITER, ready);
	EXPECT(b, 200, "PATCH", WRITER, ready);
	assert_string_equal(json_text_at(EXPECT(a, 200, "GET", WRITER), "state"), "ready");

	id = take(a, "old", offer);
	EXPECT_ERROR(a, "superseded", "not offered to node a", "PUT", WRITER, claim_of(id));
	EXPECT_ERROR(a, "busy", "being handed to node b", "PUT", WRITER, "{'writer': 'third'}");
	EXPECT(a, 200, "PATCH", WRITER, "{'writer': 'old', 'state': 'running'}");
	EXPECT_ERROR(b, "superseded", "cancelled", "PUT", WRITER, claim_of(id));

	ready = take(a, "old", offer);
	EXPECT_ERROR(b, "superseded", "has added", "PUT", WRITER, claim_of(id));
	EXPECT(b, 200, "PUT", WRITER, claim_of(ready));
	EXPECT(b, 200, "PUT", WRITER, claim_of(ready));
	check_is_refused(a, "old", "a later copy");
	check_series(a, "new", 2, 4);
}

static void of_two_restored_machines_only_the_first_adds(void)
{
	struct node *node = cluster_node(cluster_on_dir(), NULL);
	const char *body = "{'parts': [{'name': 'disk0', 'ref': 'disk'}], 'keep': 2", *after;

	CTL_OK(node, "create", "disk", "--size", "1M");
	after = rig_format("%s, 'if_latest': '%s'}", body,
			   json_text_at(EXPECT(node, 201, "POST", JOB, rig_format("%s}", body)), "id"));
	EXPECT(node, 201, "POST", JOB, after);
	EXPECT_ERROR(node, "superseded", "another machine has added to the series", "POST", JOB, after);
	EXPECT(node, 201, "POST", JOB, rig_format("%s}", body));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_claim_shuts_out_every_earlier_writer),
		rig_test(a_paused_node_cannot_upload_what_it_has_taken),
		rig_test(a_node_that_holds_a_lost_head_says_superseded),
		rig_test(a_claim_can_name_the_writer_that_it_replaces),
		rig_test(an_offer_is_either_claimed_or_taken_back),
		rig_test(of_two_restored_machines_only_the_first_adds),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
