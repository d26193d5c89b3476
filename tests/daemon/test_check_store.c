/* What `blkd --check` finds in stores, and that it leaves them and the data directory as they were. */
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "tests/daemon/findings.h"
#include "tests/e2e/model.h"
#include "tests/objstore/proxy.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"

#define DENIED .status = 403, .body = "<Error><Code>AccessDenied</Code></Error>"

static struct node *node_at(struct s3_site site)
{
	return node_new((struct node_spec){ .store = site.url, .env = site.env });
}

/* Returns the server's listing of the objects, with their times and ETags. */
static const char *objects_at(struct s3_site site, const char *prefix)
{
	const char *listing = RUN_OK(
		"curl", "-sSf", "--noproxy", "*", "--aws-sigv4", "aws:amz:us-east-1:s3", "--user",
		(S3_TEST_KEY_ID ":" S3_TEST_SECRET), "-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD",
		rig_format("http://127.0.0.1:%u/%s?list-type=2&prefix=%s", site.port, site.bucket, prefix));
	const char *first = strstr(listing, "<Contents>");

	assert_contains(listing, "<ListBucketResult");
	return first ? first : "";
}

static void expect_fit_store(json_t *report)
{
	for (const char *const *name =
		     LIST("store.access", "store.conditions", "store.listing", "store.deletion");
	     *name; name++)
		expect_finding(report, *name, "ok", "");
	assert_int_equal(json_integer_at(report, "failures"), 0);
}

static void what_did_not_exist_is_not_made(void)
{
	const char *dir = temp_dir(), *before = tree_listing(dir);
	struct node *node = node_new((struct node_spec){ .data_dir = rig_format("%s/a/data", dir) });

	node->socket = rig_format("%s/b/run/api.sock", dir);
	expect_fit_store(findings_of(node));
	node->spec.store = rig_format("file://%s/c/store", dir);
	expect_fit_store(findings_of(node));
	node->spec.store = rig_format("file://%s", dir);
	expect_fit_store(findings_of(node));
	assert_string_equal(tree_listing(dir), before);
}

/* When run as root, this gives the files to another user, as the service's files would be. */
static void a_stopped_nodes_files_stay_as_they_were(void)
{
	struct node *node = NODE(0);
	const char *dir = node->spec.data_dir, *before;
	json_t *report;

	CTL_OK(node, "import", "disk", "Makefile");
	node_stop(node);
	/* A daemon would sweep the first away, and make the others again. */
	temp_write(rig_format("%s/store/.drafts/abandoned", dir), "", 0);
	for (const char *const *name = LIST(".locks", ".reserve", "probe"); *name; name++)
		temp_remove(rig_format("%s/store/%s", dir, *name));
	if (geteuid() == 0)
		RUN_OK("chown", "-R", "65534:65534", dir);
	before = tree_listing(dir);
	report = findings_of(node);
	expect_fit_store(report);
	expect_finding(report, "store.node", "ok", node->spec.name);
	expect_finding(report, "data_dir.rights", geteuid() ? "ok" : "warning",
		       geteuid() ? dir : "tested as root");
	assert_string_equal(tree_listing(dir), before);
}

static void check_under_load(struct node *node, const char *(*listing)(struct node *node))
{
	struct model *model = model_new(16 * MIB, 1);
	const char *before;
	json_t *report;

	node->spec.options = list_join(LIST("--checkpoint-interval", "0"), NULL);
	node_start(node);
	CTL_OK(node, "create", "disk", "--size", "16M");
	model_connect(model, node_attach(node, "disk", NULL));
	for (int repeat = 0; repeat < 3; repeat++) {
		struct process *checks[] = { findings_start(node), findings_start(node) };

		for (int runs = 0; runs < 20 && process_is_running(checks[0]); runs++)
			model_run(model, 20);
		CTL_OK(node, "checkpoint", "disk");
		for (size_t i = 0; i < ARRAY_LEN(checks); i++)
			expect_fit_store(findings_finish(checks[i]));
	}
	model_verify(model);
	model_disconnect(model);

	/* While it is stopped, the daemon keeps its locks and changes nothing itself. */
	process_signal(node->process, SIGSTOP);
	WAIT_UNTIL(
		RUN("sh", "-c",
		    rig_format("grep -h State: /proc/%d/task/*/status | grep -v stopped", node->process->pid))
			.status == 1);
	before = listing(node);
	report = findings_of(node);
	assert_string_equal(listing(node), before);
	process_signal(node->process, SIGCONT);
	expect_fit_store(report);
	expect_finding(report, "data_dir.in_use", "warning", "a daemon is running");
	expect_finding(report, "store.node", "ok", node->spec.name);
	CTL_OK(node, "verify", "disk");
	assert_null(strstr(node_log(node), " error: "));
}

static const char *files_of(struct node *node)
{
	return tree_listing(node->spec.data_dir);
}

static void a_daemon_on_a_directory_store_is_not_disturbed(void)
{
	check_under_load(node_new((struct node_spec){ 0 }), files_of);
}

static void a_daemon_on_s3_is_not_disturbed(void)
{
	struct s3_site site = minio_site("");

	check_under_load(node_at(site), files_of);
	assert_string_equal(objects_at(site, "probe"), "");
}

static void a_fit_bucket_passes_and_stays_empty(void)
{
	struct s3_site site = minio_site("some/prefix");
	struct proxy *proxy = proxy_start(site);
	json_t *report = findings_of(node_at(proxy_site(proxy)));

	expect_fit_store(report);
	expect_finding(report, "clock.store", "ok", "within");
	assert_string_equal(objects_at(site, ""), "");
	assert_int_equal(proxy_count(proxy, 0, NULL).requests, proxy_count(proxy, 0, "probe/").requests);
	proxy_stop(proxy);
}

static void garage_fails_for_its_conditions(void)
{
	json_t *report =
		expect_both_fail(node_at(garage_site()), "store.conditions", "ignores If-None-Match");

	expect_finding(report, "store.access", "ok", "");
	expect_finding(report, "store.listing", "warning", "not tested");
	expect_finding(report, "store.deletion", "ok", "");
}

static void wrong_settings_are_named(void)
{
	struct s3_site site = minio_site(""), tls = minio_tls_site();
	struct node *node = node_at(site);

	node->spec.env = list_join(site.env, LIST("AWS_SECRET_ACCESS_KEY=wrong-secret"));
	assert_null(strstr(rig_keep(json_dumps(expect_both_fail(node, "store.access", "credentials"), 0)),
			   "wrong-secret"));
	/* That start failed, so it has not bound the data directory to a store. */
	node->spec.env = site.env;
	expect_fit_store(findings_of(node));
	node->spec.env = list_join(site.env, LIST("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"));
	expect_both_fail(node, "store.access", "found no credentials");
	node = node_at(site);
	node->spec.store = "s3://no-such-bucket";
	expect_both_fail(node, "store.access", "does not exist");
	node = node_at(tls);
	node->spec.env = list_join(tls.env, LIST("AWS_REGION=us-west-2"));
	expect_both_work(node, "store.warning", "warning", "do set AWS_REGION");
}

static void each_missing_right_is_told_apart_and_leaves_nothing(void)
{
	struct s3_site site = minio_site("");
	struct proxy *proxy = proxy_start(site);
	struct node *node = node_at(proxy_site(proxy));
	json_t *report;

	PROXY_RULE(proxy, PROXY_ANSWER, PROXY_GET, DENIED);
	expect_finding(findings_of(node), "store.access", "failure", "AccessDenied");
	proxy_remove_all(proxy);
	PROXY_RULE(proxy, PROXY_ANSWER, PROXY_LIST, DENIED);
	report = expect_both_fail(node, "store.listing", "AccessDenied");
	expect_finding(report, "store.conditions", "ok", "");
	assert_string_equal(objects_at(site, ""), "");
	proxy_remove_all(proxy);
	PROXY_RULE(proxy, PROXY_ANSWER, PROXY_DELETE, DENIED);
	expect_both_work(node, "store.deletion", "warning", "the test's object probe/");
	node_stop(node);
	proxy_stop(proxy);
}

static void the_stores_clock_is_compared(void)
{
	struct proxy *proxy = proxy_start(minio_site(""));
	time_t later = time(NULL) + 5000;
	char date[64];

	strftime(date, sizeof(date), "Date: %a, %d %b %Y %T GMT\r\n", gmtime(&later));
	PROXY_RULE(proxy, PROXY_ANSWER, PROXY_DELETE, .status = 204, .headers = date);
	expect_finding(findings_of(node_at(proxy_site(proxy))), "clock.store", "warning",
		       "s behind the store's");
	proxy_stop(proxy);
}

static void a_signal_waits_for_the_object_to_be_deleted(void)
{
	struct s3_site site = minio_site("");
	struct proxy *proxy = proxy_start(site);

	for (const int *number = (const int[]){ SIGINT, SIGTERM, SIGHUP, 0 }; *number; number++) {
		struct proxy_rule *held = PROXY_RULE(proxy, PROXY_HOLD, PROXY_LIST);
		struct process *check = findings_start(node_at(proxy_site(proxy)));

		WAIT_UNTIL(proxy_hits(held) > 0);
		assert_contains(objects_at(site, ""), "probe/");
		process_signal(check, *number);
		WAIT_UNTIL(strstr(process_log(check), "stopping once"));
		proxy_remove(held);
		assert_int_equal(process_wait(check), 128 + *number);
		assert_string_equal(objects_at(site, ""), "");
	}
	proxy_stop(proxy);
}

static void a_data_directory_is_held_to_its_store(void)
{
	const char *url = store_dir_url(), *root = url + strlen("file://");
	struct node *node = NODE(.store = url), *other = NODE(.store = url);
	struct node *reader = node_new((struct node_spec){ .store = url, .options = LIST("--read-only") });

	node_stop(node);
	node->spec.store = store_dir_url();
	expect_finding(findings_of(node), "store.node", "failure", "folder is gone");
	node->spec.store = rig_format("file://%s", temp_dir());
	expect_both_fail(node, "store.node", "no record of its node");
	RUN_OK("cp", "-aT", root, node->spec.store + strlen("file://"));
	expect_both_fail(node, "store.node", "under another URL");
	node->spec.store = url;
	node->spec.options = reader->spec.options;
	expect_both_fail(node, "store.node", "--read-only needs a data directory of its own");
	node->spec.options = NULL;
	CTL_OK(other, "retire", node->spec.name);
	expect_finding(findings_of(node), "store.node", "failure", "blkctl rejoin");
	CTL_OK(node_start(node), "rejoin");
	expect_finding(findings_of(node), "store.node", "warning", "after a rejoin");

	expect_both_work(reader, "store.access", "ok", root);
	assert_null(finding_named(findings_of(reader), "store.conditions"));
	node_stop(reader);
	other = node_new((struct node_spec){ .store = url, .data_dir = reader->spec.data_dir });
	assert_null(finding_named(findings_of(other), "store.node"));
	expect_both_work(other, "store.access", "ok", root);
	expect_both_fail(node_new((struct node_spec){ .store = rig_format("file://%s", temp_dir()),
						      .options = reader->spec.options }),
			 "store.access", "no node has ever used");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(what_did_not_exist_is_not_made),
		rig_test(a_stopped_nodes_files_stay_as_they_were),
		rig_test(a_daemon_on_a_directory_store_is_not_disturbed),
		rig_test(a_daemon_on_s3_is_not_disturbed),
		rig_test(a_fit_bucket_passes_and_stays_empty),
		rig_test(garage_fails_for_its_conditions),
		rig_test(wrong_settings_are_named),
		rig_test(each_missing_right_is_told_apart_and_leaves_nothing),
		rig_test(the_stores_clock_is_compared),
		rig_test(a_signal_waits_for_the_object_to_be_deleted),
		rig_test(a_data_directory_is_held_to_its_store),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
