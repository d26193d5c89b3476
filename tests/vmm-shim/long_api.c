/*
 * Drives a sandbox on real KVM with nothing but HTTP requests, from its boot through a pool to its end, and
 * checks each answer against the OpenAPI file. The same guest serves `blkvm exec --tty` and `blkvm list`.
 */
#include <string.h>
#include <unistd.h>

#include "tests/rig/temp.h"
#include "tests/vmm-shim/harness.h"
#include "tests/vmm-shim/jailed.h"
#include "tests/vmm-shim/saving.h"

static struct sandbox boot(struct node *node)
{
	struct sandbox box = { .api = temp_path("api.sock") };

	box.process = process_start(
		(struct process_spec){ .argv = LIST("blkvm", "--api-sock", box.api, "--id", "box"),
				       .env = LIST(rig_format("BLKD_SOCKET=%s", node->socket)) });
	WAIT_UNTIL(harness_ask(&box, (struct http_call){ "GET", "/" }).status == 200);
	ASK(&box, 204, "PUT", "/machine-config", "{'vcpu_count': 1, 'mem_size_mib': 160}");
	ASK(&box, 204, "PUT", "/boot-source",
	    rig_format("{'kernel_image_path': '%s', 'initrd_path': '%s', 'boot_args': '" SANDBOX_CMDLINE "'}",
		       sandbox_file("cloud", "vmlinuz"), sandbox_file("cloud", "initrd.cpio")));
	ASK(&box, 204, "PUT", "/drives/root",
	    rig_format("{'drive_id': 'root', 'socket': '%s', 'is_root_device': true}",
		       node_attach(node, "root", NULL)));
	ASK(&box, 204, "PUT", "/balloon", "{'amount_mib': 0, 'deflate_on_oom': true}");
	ASK(&box, 204, "PUT", "/actions", "{'action_type': 'InstanceStart'}");
	WAIT_UNTIL(harness_ask(&box, (struct http_call){ "POST", "/exec", "{'command': ['true']}" }).status ==
		   200);
	return box;
}

static void the_terminal_belongs_to_the_user(const struct sandbox *box)
{
	json_t *result = ASK(box, 200, "POST", "/exec",
			     harness_script("echo $(id -u) $(stat -c %u $(tty)) >/dev/tty",
					    ", 'tty': true, 'user': '70'"))
				 .json;

	assert_string_equal(json_text_at(result, "stdout"), "70 70\r\n");
}

/* RssAnon would not do, as the kernel counts that in batches for each thread. */
static uint64_t monitor_kib(const struct sandbox *box)
{
	const char *sums = temp_read(rig_format("/proc/%d/smaps_rollup", box->process->pid), NULL);

	return strtoull(strstr(sums, "\nAnonymous:") + strlen("\nAnonymous:"), NULL, 10);
}

static void much_data_takes_little_memory(const struct sandbox *box)
{
	size_t len = 24 * MIB;
	char *data = rig_keep(malloc(len));
	uint64_t before_kib = monitor_kib(box), most_kib = 0;
	const char *sent = temp_path("sent"), *received = temp_path("received");
	struct process *curl;

	for (size_t i = 0; i < len; i++)
		data[i] = (char)(i % 251);
	temp_write(sent, data, len);
	curl = process_start((struct process_spec){
		.argv = LIST("sh", "-ec",
			     ("ask() { curl -fsS --unix-socket \"$0\" \"$@\"; }; ask -T \"$1\" "
			      "http://vm/files?path=/dev/shm/big;"
			      "ask http://vm/files?path=/dev/shm/big | cmp - \"$1\"; ask "
			      "http://vm/archive?path=/dev/shm | tar -xO | cmp - \"$1\";"
			      "ask http://vm/exec/stream -d '{\"command\": [\"cat\", \"/dev/shm/big\"], "
			      "\"encoding\": \"base64\"}' >\"$2\";"
			      "grep stdout \"$2\" | cut -d'\"' -f4 | base64 -d | cmp - \"$1\""),
			     box->api, sent, received) });
	for (; process_is_running(curl); rig_sleep_ms(500))
		most_kib = MAX(most_kib, monitor_kib(box));
	assert_int_equal(process_wait(curl), 0);
	printf("    the monitor's anonymous memory: %ju KiB before, at most %ju KiB meanwhile\n", before_kib,
	       most_kib);
	assert_true(most_kib < before_kib + 1024);
	harness_run(box, "rm /dev/shm/big");
	unlink(sent);
	unlink(received);
}

static void many_commands_run_at_once(const struct sandbox *box)
{
	uint64_t before_kib = monitor_kib(box), during_kib;
	int fds[32];

	for (size_t i = 0; i < ARRAY_LEN(fds); i++)
		fds[i] = harness_open_stream(box, "{'command': ['cat'], 'stdin': 'echoed'}");
	for (size_t i = 0; i < ARRAY_LEN(fds); i++)
		harness_read(fds[i], "echoed");
	during_kib = monitor_kib(box);
	printf("    each takes %ju KiB\n", (during_kib - before_kib) / ARRAY_LEN(fds));
	assert_true(during_kib < before_kib + 256 * ARRAY_LEN(fds));
	for (size_t i = 0; i < ARRAY_LEN(fds); i++) {
		harness_send(fds[i], "");
		harness_read(fds[i], "\"exit_status\": 0");
		close(fds[i]);
	}
}

static const char *listed_state(const struct sandbox *box)
{
	return json_text_at(harness_find_listed(box->process->pid), "state");
}

static void pauses_and_is_listed(const struct sandbox *box)
{
	json_t *entry = harness_find_listed(box->process->pid);

	assert_string_equal(json_text_at(entry, "id"), "box");
	assert_string_equal(json_text_at(entry, "api_socket"), box->api);
	assert_int_equal(json_integer_at(entry, "memory_bytes"), 160 * MIB);
	WAIT_UNTIL(strcmp(listed_state(box), "running") == 0);
	ASK(box, 204, "PATCH", "/vm", "{'state': 'Paused'}");
	WAIT_UNTIL(strcmp(listed_state(box), "paused") == 0);
	ASK_FAULT(box, 400, "Paused", "GET", "/files?path=/etc/hosts");
	ASK(box, 204, "PATCH", "/vm", "{'state': 'Resumed'}");
	ASK(box, 204, "PATCH", "/balloon", "{'amount_mib': 0}");
	ASK(box, 204, "PATCH", "/drives/root", "{'drive_id': 'root'}");
	ASK(box, 200, "GET", "/balloon/statistics");
	ASK(box, 200, "GET", "/vm/config");
	ASK(box, 204, "POST", "/freeze");
	ASK(box, 204, "POST", "/thaw");
}

static void takes_snapshots(const struct sandbox *box, struct node *node)
{
	json_t *taken;

	ASK(box, 204, "PUT", "/files?path=/dev/shm/note", "in memory");
	taken = ASK(box, 200, "POST", "/snapshots", "{'name': 'ready', 'wait': true}").json;
	assert_string_equal(json_text_at(taken, "ref"), "ready@1");
	assert_true(json_integer_at(taken, "memory_written_bytes") > 0);
	ASK_FAULT(box, 400, "ready", "POST", "/snapshots", "{'name': 'ready'}");
	taken = ASK(box, 200, "POST", "/snapshots",
		    "{'name': 'disks', 'scope': 'disk', 'every_seconds': 3600}")
			.json;
	assert_true(json_is_true(json_at(taken, "frozen")));
	ASK(box, 204, "POST", "/snapshots", "{'name': 'disks', 'every_seconds': 0}");
	CTL_OK(node, "info", "disks");
}

static void stops(const struct sandbox *box)
{
	ASK(box, 204, "PATCH", "/vm", "{'state': 'Paused'}");
	assert_contains(ASK(box, 200, "POST", "/stop?wait_seconds=60").text,
			"\"graceful\": true, \"exit_status\": 0");
	assert_false(path_exists(box->api));
	assert_int_equal(process_wait(box->process), 0);
	assert_null(harness_find_listed(box->process->pid));
}

static void a_claimed_machine_goes_on(struct node *node)
{
	struct sandbox pool = pool_start(node, "ready", 1), box = { 0 };

	assert_int_equal(json_integer_at(ASK(&pool, 200, "GET", "/").json, "ready"), 1);
	box.api = json_text_at(ASK(&pool, 200, "POST", "/claims").json, "api_socket");
	ASK(&pool, 204, "PUT", "/actions", "{'action_type': 'InstanceHalt'}");
	assert_int_equal(process_wait(pool.process), 0);
	assert_string_equal(ASK(&box, 200, "GET", "/files?path=/dev/shm/note").text, "in memory");
	assert_contains(RUN_OK("blkvm", "list", "--json"), "\"source\": \"ready@1\", \"from_pool\": true");
	assert_contains(ASK(&box, 200, "POST", "/stop", "{'force': true}").text, "\"graceful\": false");
	assert_null(strstr(CTL_OK(node, "list"), "ready-"));
}

static struct sandbox restore(struct node *node)
{
	struct sandbox box = RESTORE(node, "ready", "--rm");

	WAIT_UNTIL(harness_ask(&box, (struct http_call){ "GET", "/" }).status == 200);
	return box;
}

static void a_killed_machine_leaves_the_list(struct node *node)
{
	struct sandbox box = restore(node);

	assert_string_equal(ASK(&box, 200, "GET", "/files?path=/dev/shm/note").text, "in memory");
	assert_non_null(harness_find_listed(box.process->pid));
	process_stop(box.process, SIGKILL);
	assert_null(harness_find_listed(box.process->pid));
}

static void a_stop_outlives_its_client(struct node *node)
{
	struct sandbox box = restore(node);

	harness_run(&box, "true");
	close(harness_open(&box, "POST /stop?wait_seconds=60 HTTP/1.1\r\n\r\n"));
	assert_int_equal(process_wait(box.process), 0);
	assert_null(strstr(process_log(box.process), "cutting the power"));
}

static void kill_vsock(pid_t monitor_pid)
{
	assert_return_code(kill(child_named(monitor_pid, "blkvm-vsock"), SIGKILL), 0);
}

static void a_pool_replaces_a_machine_that_has_lost_a_device(struct node *node)
{
	struct sandbox pool = pool_start(node, "ready", 1), box;
	pid_t pid = child_named(pool.process->pid, "blkvm");

	kill_vsock(pid);
	WAIT_UNTIL(strstr(process_log(pool.process), "vsock device has stopped"));
	box = pool_claim(&pool);
	assert_string_equal(harness_run(&box, "cat /dev/shm/note"), "in memory");
	WAIT_UNTIL(process_has_ended(pid));
	pid = child_named(pool.process->pid, "blkvm");
	assert_string_equal(json_text_at(harness_find_listed(pid), "api_socket"), box.api);
	sandbox_halt(&pool);

	assert_null(json_object_get(ASK(&box, 200, "GET", "/").json, "stopped_devices"));
	kill_vsock(pid);
	WAIT_UNTIL(strstr(ASK(&box, 200, "GET", "/").text, "\"stopped_devices\": [\"vsock\"]"));
	WAIT_UNTIL(strstr(RUN_OK("blkvm", "list"), " running,no-vsock "));
	ASK_FAULT(&box, 502, "vsock", "GET", "/files?path=/dev/shm/note");
	assert_contains(ASK(&box, 200, "POST", "/stop").text, "\"graceful\": false");
}

/* The vsock's process is stopped, so the stop waits. It has begun once it has resumed the guest. */
static void a_power_cut_during_a_stop_is_not_graceful(struct node *node)
{
	struct sandbox box = restore(node);
	int fd;

	harness_run(&box, "true");
	ASK(&box, 204, "PATCH", "/vm", "{'state': 'Paused'}");
	assert_return_code(kill(child_named(box.process->pid, "blkvm-vsock"), SIGSTOP), 0);
	fd = harness_open(&box, "POST /stop?wait_seconds=60 HTTP/1.1\r\n\r\n");
	WAIT_UNTIL(strstr(ASK(&box, 200, "GET", "/").text, "Running"));
	ASK(&box, 204, "PUT", "/actions", "{'action_type': 'InstanceHalt'}");
	harness_read(fd, "\"graceful\": false");
	close(fd);
	assert_int_equal(process_wait(box.process), 0);
}

static void a_lasting_sandbox_saves_its_disk_at_a_stop(struct node *node)
{
	struct sandbox box = sandbox_resume(node, LIST("job", "--from", "ready", "--every", "0"));

	WAIT_UNTIL(harness_ask(&box, (struct http_call){ "GET", "/" }).status == 200);
	ASK(&box, 204, "PUT", "/files?path=/note", "kept");
	assert_contains(ASK(&box, 200, "POST", "/stop?wait_seconds=60").text,
			"\"graceful\": true, \"exit_status\": 0");
	assert_int_equal(process_wait(box.process), 0);
	assert_contains(process_log(box.process), "saved the disks as job@");
	box = sandbox_resume(node, LIST("job", "--every", "0", "--cmdline", SANDBOX_CMDLINE));
	sandbox_await_boot(&box);
	assert_string_equal(ASK(&box, 200, "GET", "/files?path=/note").text, "kept");
	assert_contains(ASK(&box, 200, "POST", "/stop", "{'force': true}").text,
			"\"graceful\": false, \"exit_status\": 0");
}

static void a_harness_needs_only_http(void)
{
	struct node *node = NODE(.name = "a");
	struct sandbox box;

	CTL_OK(node, "import", "root", sandbox_root_image(NULL));
	box = STEP(boot(node));
	STEP(harness_check_exec(&box));
	STEP(harness_check_streams(&box));
	STEP(harness_check_copies(&box, "/tmp"));
	STEP(harness_check_tty(&box));
	STEP(the_terminal_belongs_to_the_user(&box));
	STEP(much_data_takes_little_memory(&box));
	STEP(many_commands_run_at_once(&box));
	STEP(pauses_and_is_listed(&box));
	STEP(takes_snapshots(&box, node));
	STEP(stops(&box));
	STEP(a_claimed_machine_goes_on(node));
	STEP(a_stop_outlives_its_client(node));
	STEP(a_killed_machine_leaves_the_list(node));
	STEP(a_pool_replaces_a_machine_that_has_lost_a_device(node));
	STEP(a_power_cut_during_a_stop_is_not_graceful(node));
	STEP(a_lasting_sandbox_saves_its_disk_at_a_stop(node));
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = { rig_test(a_harness_needs_only_http) };

	(void)argc;
	kvm_enter(argv);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
