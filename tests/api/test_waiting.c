/* Commands that wait for a store that is down: timeouts, hang-ups, jobs, Ctrl-C and stopping. */
#include <string.h>
#include <unistd.h>

#include "client/client.h"
#include "tests/api/http.h"
#include "tests/objstore/proxy.h"
#include "vhost/driver.h"

static struct proxy *proxy;

/* Returns a node whose store is down, and whose volume "a" has a write that the store lacks. */
static struct node *node_in_an_outage(void)
{
	struct vhost_driver *disk;
	struct node *node;
	char data[4096] = "unsent";

	proxy = proxy_start(minio_site(""));
	node = NODE(.store = proxy_site(proxy).url, .env = proxy_site(proxy).env,
		    .options = LIST("--log-level", "debug"));
	CTL_OK(node, "create", "a", "--size", "1M");
	assert_int_equal(vhost_driver_open(node_attach(node, "a", NULL), NULL, &disk, NULL), 0);
	PROXY_RULE(proxy, PROXY_FAIL);
	assert_int_equal(vhost_driver_write(disk, 0, data, sizeof(data), NULL), 0);
	vhost_driver_close(disk);
	return node;
}

static void end(struct node *node)
{
	node_stop_at_once(node);
	proxy_stop(proxy);
}

static const char *start_job(struct node *node)
{
	json_t *job = EXPECT(node, 202, "POST", "/v1/volumes/a/checkpoint?async=true");

	return rig_format("/v1/jobs/%s?wait=1m", json_text_at(job, "id"));
}

static int begin_detach(struct node *node)
{
	int fd = http_open_raw(node, "DELETE /v1/volumes/a/attachment HTTP/1.1\r\nHost: blkd\r\n\r\n");

	WAIT_UNTIL(strstr(HTTP(node, "GET", "/v1/volumes/a").text, "detaching"));
	return fd;
}

static void a_timeout_or_a_hang_up_ends_the_wait(void)
{
	struct node *node = node_in_an_outage();
	struct output output = CTL(node, "checkpoint", "a", "--timeout", "300ms");

	assert_int_equal(output.status, 1);
	assert_contains(output.err, "timed out");
	EXPECT_ERROR(node, "timeout", "timed out", "POST", "/v1/volumes/a/checkpoint?timeout=100ms");
	close(begin_detach(node));
	WAIT_UNTIL(strstr(node_log(node), "DELETE /v1/volumes/a/attachment: cancelled"));

	WAIT_UNTIL(strstr(HTTP(node, "GET", "/v1/health").text, "degraded"));
	assert_contains(CTL_OK(node, "status"), "failing for");
	output = CTL(node, "list");
	assert_contains(output.out, "4 KiB");
	assert_contains(output.err, "only what this node holds");
	end(node);
}

static void jobs_outlive_their_client_and_can_be_cancelled(void)
{
	struct node *node = node_in_an_outage();
	const char *first = start_job(node), *last = NULL;

	for (int i = 1; i < 64; i++)
		last = start_job(node);
	EXPECT_ERROR(node, "too_many", "64 jobs", "POST", "/v1/gc?async");
	assert_string_equal(
		json_text_at(EXPECT(node, 200, "GET", rig_format("%s&timeout=10ms", first)), "state"),
		"running");
	assert_string_equal(json_text_at(EXPECT(node, 200, "DELETE", first), "error.code"), "cancelled");
	proxy_remove_all(proxy);
	assert_string_equal(json_text_at(EXPECT(node, 200, "GET", last), "result.ref"), "a");
	assert_int_equal(json_integer_at(EXPECT(node, 200, "GET", "/v1/volumes/a"), "unsent_bytes"), 0);

	for (int i = 0; i < 256; i++)
		EXPECT(node, 200, "GET", start_job(node));
	EXPECT_ERROR(node, "not_found", "last 256", "GET", first);
	end(node);
}

static void ctrl_c_cancels_the_job_and_sigterm_waits_for_none(void)
{
	struct node *node = node_in_an_outage();
	struct process *gc = process_start(node_command(node, LIST("gc")));
	int fd;

	WAIT_UNTIL(strstr(HTTP(node, "GET", "/v1/jobs").text, "running"));
	assert_int_equal(process_stop(gc, SIGINT), 128 + SIGINT);
	assert_contains(process_log(gc), "cancelled");
	assert_string_equal(json_text_at(EXPECT(node, 200, "GET", "/v1/jobs"), "jobs.0.state"), "cancelled");

	start_job(node);
	fd = begin_detach(node);
	end(node);
	close(fd);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_timeout_or_a_hang_up_ends_the_wait),
		rig_test(jobs_outlive_their_client_and_can_be_cancelled),
		rig_test(ctrl_c_cancels_the_job_and_sigterm_waits_for_none),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
