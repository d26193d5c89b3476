/* Tests blkvm in Firecracker's place, without KVM. long_kernels boots what the SDK has configured. */
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/mem.h"
#include "tests/rig/node.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"
#include "tests/vmm-shim/sdk.h"

static void the_sdk_s_requests_are_taken_and_what_has_no_effect_is_logged(void)
{
	struct node *node = NODE(.name = "a");
	const char *fifo = temp_path("log.fifo"), *disk;
	char log[4096] = "";
	struct sandbox box;
	json_t *config;

	CTL_OK(node, "create", "root", "--size", "1M");
	disk = node_attach(node, "root", NULL);
	assert_return_code(mkfifo(fifo, 0700), 0);
	box = sdk_configure((struct sdk_config){ "Makefile", "", "quiet", disk, fifo, "no-such-tap" });
	assert_contains(process_log(box.process), "--no-seccomp has no effect");

	AUTO_CLOSE int fd = open(fifo, O_RDONLY | O_NONBLOCK | O_CLOEXEC);

	assert_true(read(fd, log, sizeof(log) - 1) > 0);
	for (const char *const *name =
		     LIST("smt", "track_dirty_pages", "cache_type", "stats_polling_interval_s");
	     *name; name++)
		assert_contains(log, rig_format("warning: %s has no effect", *name));
	assert_contains(log, "writes no metrics");
	assert_int_equal(count_lines(log), 5);

	/* The SDK's models hold pointers for these fields, which its users dereference. */
	config = json_loads(sandbox_request(&box, "GET", "/vm/config", NULL), JSON_DISABLE_EOF_CHECK, NULL);
	assert_string_equal(json_text_at(config, "drives.0.path_on_host"), disk);
	assert_true(json_is_false(json_at(config, "drives.0.is_read_only")));
	json_decref(config);
	assert_contains(sandbox_request(&box, "GET", "/", NULL), SDK_MACHINE_ID);
	/* Disks are connected before the tap is opened. */
	assert_contains(sandbox_request(&box, "PUT", "/actions", "{'action_type':'InstanceStart'}"),
			"no tap device no-such-tap");
}

static void what_cannot_be_done_is_refused_with_a_remedy(void)
{
	static const char *const requests[][3] = {
		{ "/drives/a", "{'drive_id':'a','is_root_device':true,'path_on_host':'Makefile'}",
		  "`blkctl import" },
		{ "/drives/a", "{'drive_id':'a','is_root_device':true,'path_on_host':'absent'}",
		  "No such file" },
		{ "/drives/a", "{'drive_id':'a','is_root_device':true,'path_on_host':'a','socket':'b'}",
		  "differ" },
		{ "/drives/a", "{'drive_id':'a','is_root_device':true}", "socket is missing" },
		{ "/drives/a", "{'drive_id':'a','is_root_device':true,'socket':'s','io_engine':'x'}",
		  "Sync or Async" },
		{ "/drives/a",
		  "{'drive_id':'a','is_root_device':true,'socket':'s','rate_limiter':"
		  "{'bandwidth':{'refill_time':0,'size':0},'ops':{'refill_time':100,'size':10}}}",
		  "`blkctl limit`" },
		{ "/network-interfaces/1", "{'iface_id':'1','host_dev_name':'t','tx_rate_limiter':{'ops':7}}",
		  "tc limits" },
		{ "/network-interfaces/1", "{'iface_id':'1','host_dev_name':'t','allow_mmds_requests':true}",
		  "mmds" },
		{ "/machine-config", "{'cpu_template':'T2','mem_size_mib':64,'smt':true,'vcpu_count':2}",
		  "--cpu" },
		{ "/logger", "{'log_path':'/no/such/log','level':'Off'}", "cannot open /no/such/log" },
		{ "/logger", "{'log_path':'/dev/null','level':'Loud'}", "Error, Warning" },
		{ "/metrics", "{'metrics_path':'/no/such/metrics'}", "cannot open /no/such/metrics" },
		{ "/mmds/config", "{'network_interfaces':['1'],'version':'V1'}", "does not support" },
		{ "/snapshot/load", "{}", "`blkvm restore`" },
	};
	struct sandbox box = sandbox_await_requests();

	for (size_t i = 0; i < ARRAY_LEN(requests); i++) {
		const char *answer = sandbox_request(&box, "PUT", requests[i][0], requests[i][1]);

		assert_contains(answer, requests[i][2]);
		assert_contains(answer, "\n400");
	}
	assert_string_equal(process_log(box.process), "");
	sandbox_tell(&box, "PATCH", "/machine-config", "{'ht_enabled':true}");
	assert_contains(process_log(box.process), "ht_enabled has no effect");
}

static const char *log_at_level(const char *level)
{
	const char *api = temp_path("api.sock"), *log = temp_path("log");
	struct process *process;

	temp_write(log, "earlier\n", 8);
	process = process_start((struct process_spec){
		.argv = LIST("blkvm", "--api-sock", api, "--seccomp-level", "0", "--log-path", log, "--level",
			     level, "--show-level", "--show-log-origin", "--metrics-path",
			     temp_path("metrics")) });
	WAIT_UNTIL((process_check(process), path_exists(api)));
	assert_string_equal(process_log(process), "");
	return temp_read(log, NULL);
}

static void firecracker_s_options_set_the_log(void)
{
	const char *log = log_at_level("warning"), *api = temp_path("api.sock");
	struct output filter = RUN("blkvm", "--api-sock", api, "--seccomp-filter", "mine.bpf");

	assert_contains(log, "--seccomp-level has no effect");
	assert_contains(log, "--show-log-origin has no effect");
	assert_contains(log, "writes no metrics");
	assert_string_equal(log_at_level("Error"), "earlier\n");
	assert_contains(filter.err, "leave out --seccomp-filter");
	assert_int_equal(filter.status, 2);
	assert_contains(RUN("blkvm", "--api-sock", api, "--level", "Loud").err, "the log level must be");
}

static void the_manuals_have_firecracker_s_options(void)
{
	const char *manual = temp_read("docs/blkvm-api.md", NULL),
		   *page = temp_read("docs/man/blkvm.1.scd", NULL);
	const char *at = strstr(RUN_OK("blkvm", "--api-sock", "a", "--help"), "\n  --log-path");

	assert_non_null(at);
	for (; at; at = strstr(at + 1, "\n  --")) {
		const char *option = rig_format("%.*s", (int)strcspn(at + 3, " "), at + 3);

		assert_contains(manual, rig_format("`%s", option));
		assert_contains(page, rig_format("*%s*", option));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(the_sdk_s_requests_are_taken_and_what_has_no_effect_is_logged),
		rig_test(what_cannot_be_done_is_refused_with_a_remedy),
		rig_test(firecracker_s_options_set_the_log),
		rig_test(the_manuals_have_firecracker_s_options),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
