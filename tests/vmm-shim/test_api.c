/* Tests a machine's HTTP API without KVM: its description, the routes into the guest, and bad clients and
 * guests. */
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/api/spec.h"
#include "tests/rig/temp.h"
#include "tests/vmm-shim/bare_machine.h"
#include "tests/vmm-shim/harness.h"
#include "vmm-shim/agent/agent.h"
#include "vmm-shim/api/routes.h"
#include "vmm-shim/channel/tree.h"
#include "vmm-shim/snapshot/route.h"

static void the_routes_are_those_of_the_openapi_file(void)
{
	AUTO_JSON json_t *ids = json_object();
	size_t count = 0, i;
	json_t *operation;

	for (const struct vm_route *route = vm_routes; route->path; route++, count++) {
		bool takes_id = route->path[1] && route->path[strlen(route->path) - 1] == '/';

		if (!spec_find(route->method, rig_format("%s%s", route->path, takes_id ? "x" : "")))
			rig_fail(BLKVM_SPEC " lacks %s %s", route->method, route->path);
	}
	/* Only the pool has this one. */
	assert_non_null(spec_find("POST", "/claims"));
	assert_int_equal(count + 1, json_array_size(spec_operations()));
	json_array_foreach(spec_operations(), i, operation)
		json_object_set_new(ids, json_text_at(json_at(operation, "spec"), "operationId"),
				    json_true());
	assert_int_equal(count + 1, json_object_size(ids));
}

static void answers_before_the_boot_fit_the_description(void)
{
	struct sandbox box = sandbox_await_requests();

	ASK(&box, 200, "GET", "/vm/config");
	ASK(&box, 204, "PUT", "/machine-config", "{'vcpu_count': 2, 'mem_size_mib': 64}");
	ASK(&box, 204, "PATCH", "/machine-config", "{'vcpu_count': 3}");
	ASK(&box, 204, "PUT", "/boot-source", "{'kernel_image_path': 'k'}");
	ASK(&box, 204, "PUT", "/drives/a", "{'drive_id': 'a', 'socket': 's', 'is_root_device': true}");
	ASK(&box, 204, "PUT", "/network-interfaces/e", "{'iface_id': 'e', 'host_dev_name': 't'}");
	ASK(&box, 204, "PUT", "/vsock", "{'guest_cid': 3, 'uds_path': 'v'}");
	ASK(&box, 204, "PUT", "/balloon", "{'amount_mib': 0, 'deflate_on_oom': true}");
	ASK(&box, 204, "PUT", "/logger", "{'level': 'Info'}");
	ASK(&box, 204, "PUT", "/metrics", rig_format("{'metrics_path': '%s'}", temp_path("metrics")));
	for (const char *const *path = LIST("/", "/version", "/vm/config", "/machine-config", "/balloon");
	     *path; path++)
		ASK(&box, 200, "GET", *path);
	for (const struct vm_route *route = vm_routes; route->path; route++) {
		if (route->exchange.run && route->stage == AFTER_BOOT)
			ASK_FAULT(&box, 400, "before the machine has started", route->method, route->path);
	}
	assert_contains(ASK(&box, 200, "POST", "/stop").text, "\"graceful\": false");
	assert_int_equal(process_wait(box.process), 0);
	assert_false(path_exists(box.api));
}

/* Its first line came before the boot, so the server took it for a small request, and its end came after. */
static void a_request_that_spans_the_boot_is_refused(void)
{
	static struct monitor monitor;

	monitor.machine = (struct machine *)&monitor;
	for (const struct vm_route *route = vm_routes; route->path; route++) {
		struct vm_request request = { route->method, route->path, "" };

		if (!route->exchange.run)
			continue;
		vm_request_serve(&monitor, &request);
		assert_int_equal(request.status, 400);
		assert_contains(json_text_at(request.reply, "fault_message"), "send it again");
		json_decref(request.reply);
	}
}

static void a_connection_carries_requests_in_any_pieces(void)
{
	static const char *const not_http[][2] = {
		{ "hello\r\n\r\n", "not HTTP" },
		{ "PUT / HTTP/1.1\r\nContent-Length: -1\r\n\r\n", "not a number" },
		{ "PUT / HTTP/1.1\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n", "twice" },
		{ "PUT /files HTTP/1.1\r\nContent-Length : 1\r\n\r\na", "white space" },
		{ "PUT / HTTP/1.1\r\nContent-Length: 99999999999\r\n\r\n", "413" },
		{ "POST /exec HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nx\r\n",
		  "does not start with its size" },
		{ "POST /exec HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\n{}\r\n",
		  "longer than its size" },
		{ "POST /exec/stream HTTP/1.0\r\nContent-Length: 20\r\n\r\n{\"command\":[\"true\"]}",
		  "needs HTTP/1.1" },
	};
	const char *exec =
		"\r\nPOST /exec HTTP/1.1\r\ncontent-length: 26\r\n\r\n{\"command\": [\"echo\", \"a\"]}";
	struct sandbox box = bare_machine_start(agent_answer);
	int fd = harness_open(&box,
			      "GET / HTTP/1.1\r\n\r\nPUT http://localhost/x?y HTTP/1.1\r\nTransfer-Encoding: "
			      "chunked\r\n\r\n1;z\r\n{\r\n1\r\n}\r\n0\r\nA: b\r\n\r\n");

	harness_read(fd, "Running");
	harness_read(fd, "Running");
	for (const char *byte = exec; *byte; byte++) {
		assert_int_equal(write(fd, byte, 1), 1);
		rig_sleep_ms(1);
	}
	harness_read(fd, "{\"stdout\": \"a\\n\"");
	close(fd);
	for (size_t i = 0; i < ARRAY_LEN(not_http); i++) {
		fd = harness_open(&box, not_http[i][0]);
		harness_read(fd, not_http[i][1]);
		close(fd);
	}
	ASK_FAULT(&box, 413, "headers are longer", "GET", rig_format("/files?path=%020000d", 0));
	bare_machine_stop();
}

static void commands_and_copies_work(void)
{
	struct sandbox box = bare_machine_start(agent_answer);
	json_t *result;

	harness_check_exec(&box);
	harness_check_streams(&box);
	harness_check_copies(&box, temp_dir());

	result = ASK(&box, 200, "POST", "/exec",
		     harness_script("yes | head -c 2000000; yes | head -c 200000 >&2", ""))
			 .json;
	assert_int_equal(json_string_length(json_at(result, "stdout")), MIB);
	assert_int_equal(json_string_length(json_at(result, "stderr")), 128 * KIB);
	assert_true(json_is_true(json_at(result, "stderr_truncated")));

	/* The two halves of the character come in frames of their own, as the second waits for the first. */
	int fd = harness_open_stream(&box,
				     harness_script("printf \"a\\303\"; read a; printf \"\\251\\303\"", ""));

	harness_read(fd, "{\"stdout\": \"a\"}");
	harness_send(fd, "{'close_stdin': true}");
	harness_read(fd, "{\"stdout\": \"é\"}");
	harness_read(fd, "{\"stdout\": \"\uFFFD\"}");
	close(fd);
	result = ASK(&box, 200, "POST", "/exec/stream",
		     "{'command': ['cat'], 'encoding': 'base64'}\n{'stdin': '/w=='}\n")
			 .json;
	assert_string_equal(json_text_at(json_array_get(result, 0), "stdout"), "/w==");
	assert_int_equal(json_integer_at(json_array_get(result, 1), "exit_status"), 0);
	bare_machine_stop();
}

static void expect_bad_archive(const struct sandbox *box, const char *script, const char *complaint)
{
	struct output tar =
		RUN("sh", "-ec", rig_format("cd \"$0\"; mkdir d; seq 9999 >a; %s", script), temp_dir());

	assert_int_equal(tar.status, 0);
	ASK_FAULT(box, 400, complaint, "PUT", rig_format("/archive?path=%s/in", temp_dir()), tar.out,
		  tar.out_len);
}

static void bad_requests_are_refused_by_name(void)
{
	static const char *const commands[][2] = {
		{ "", "not JSON" },
		{ "[]", "JSON object" },
		{ "{}", "name a command" },
		{ "{'command': 'ls -l'}", "array of strings" },
		{ "{'command': ['a\\u0000b']}", "without NULs" },
		{ "{'command': ['true'], 'cwd': '/\\u0000'}", "must not contain a NUL" },
		{ "{'command': ['true'], 'env': {'A=': 'b'}}", "env must be" },
		{ "{'command': ['true'], 'timeout_seconds': -1}", "timeout_seconds must be" },
		{ "{'command': ['true'], 'encoding': 'base64', 'stdin': '?'}", "not base64" },
		{ "{'command': ['true'], 'shell': true}", "no field \"shell\"" },
		{ "{'command': ['true']} {}", "more than one object" },
	};
	static const char *const messages[][2] = {
		{ "{'signal': 'SIGFOO'}", "such as SIGTERM" },
		{ "{'rows': 1, 'columns': 1}", "a command with tty" },
		{ "{'close_stdin': true} {'stdin': 'a'}", "closed already" },
		{ "{", "not JSON" },
	};
	struct sandbox box = bare_machine_start(agent_answer);
	const char *file = rig_format("/files?path=%s", temp_path("file"));

	for (size_t i = 0; i < ARRAY_LEN(commands); i++)
		ASK_FAULT(&box, 400, commands[i][1], "POST", "/exec", commands[i][0]);
	for (size_t i = 0; i < ARRAY_LEN(messages); i++)
		assert_contains(ASK(&box, 200, "POST", "/exec/stream",
				    rig_format("{'command': ['sleep', '1000']}%s", messages[i][0]))
					.text,
				messages[i][1]);
	ASK_FAULT(&box, 413, "in pieces", "POST", "/exec", rig_format("{'stdin': '%0600000d'}", 0));
	ASK_FAULT(&box, 400, "path is missing", "GET", "/files");
	ASK_FAULT(&box, 400, "escaped", "GET", "/files?path=/etc/hosts%00x");
	ASK_FAULT(&box, 400, "octal", "PUT", rig_format("%s&mode=9", file), "");
	ASK_FAULT(&box, 400, "no field \"owner\"", "PUT", rig_format("%s&owner=a", file), "");
	ASK_FAULT(&box, 400, "/files copies one file", "GET", "/archive?path=/etc/passwd");
	expect_bad_archive(&box, "tar -cz a", "compressed");
	expect_bad_archive(&box, "tar -cf t a; head -c 9000 t", "cut short");
	expect_bad_archive(&box, "tar -c a; tar -c d", "goes on after the end");
	expect_bad_archive(&box, "ln a b; tar -c a b", "--hard-dereference");
	expect_bad_archive(&box, "cd d; tar -cP ../a", "\"..\"");
	expect_bad_archive(&box, "ln -s .. up; tar -c up --transform 's,^a,up/a,' a", "Not a directory");
	bare_machine_stop();
}

/* git and Python write archives without entries for their folders, and in any order. */
static void an_archive_may_imply_its_folders(void)
{
	struct sandbox box = bare_machine_start(agent_answer);
	const char *from = temp_dir(), *to = temp_dir(), *deep = rig_format("%070d/%070d", 1, 2);
	struct output tar =
		RUN("sh", "-ec",
		    ("cd \"$0\"; mkdir -p a/b \"$1\"; seq 3 | tee a/1 a/b/2 a/3 \"$1/4\" >5; mkfifo p;"
		     "tar -c --format ustar a/1 a/b/2 \"$1/4\" p a/3 5; rm p"),
		    from, deep);

	ASK(&box, 204, "PUT", rig_format("/archive?path=%s", to), tar.out, tar.out_len);
	RUN_OK("diff", "-r", from, to);
	bare_machine_stop();
}

static bool has_room_for_an_exchange(const struct sandbox *box)
{
	return harness_ask(box, (struct http_call){ "GET", "/files?path=/etc/passwd" }).status == 200;
}

static void slow_clients_hold_up_nothing_else(void)
{
	struct sandbox box = bare_machine_start(agent_answer);
	int half_line = harness_open(&box, "POST /ex"),
	    half_head = harness_open(&box, "PUT /vm HTTP/1.1\r\nA");
	int exchanges[SERVER_EXCHANGES_MAX] = { harness_open_stream(&box, "{'command': ['yes']}") };

	harness_read(exchanges[0], "y\\ny\\n");
	assert_string_equal(harness_run(&box, "echo free"), "free\n");
	/* Once this one is refused, the server has taken all that it can of those before it. */
	for (size_t i = 1; i < ARRAY_LEN(exchanges); i++)
		exchanges[i] = harness_open(&box, "POST /exec HTTP/1.1\r\n");
	int extra = harness_open(&box, "POST /exec HTTP/1.1\r\n");

	harness_read(extra, "429 Too Many Requests");
	ASK(&box, 200, "GET", "/");
	/* It gets a place, and so its head is read. */
	ASK_FAULT(&box, 400, "no field \"a\"", "POST", "/thaw?a=b");
	for (size_t i = 0; i < ARRAY_LEN(exchanges); i++)
		close(exchanges[i]);
	WAIT_UNTIL(has_room_for_an_exchange(&box));
	close(extra);
	close(half_line);
	close(half_head);
	bare_machine_stop();
}

static void put_entry(int fd, uint32_t mode, const char *name, uint64_t size_bytes)
{
	struct tree_entry entry = { .mode = mode, .link = "/", .size_bytes = size_bytes };

	STR_SET(entry.name, name);
	tree_put_entry(fd, &entry, NULL);
}

/* The path of the request chooses the fault. A path that starts with / gets a folder when the host hangs up.
 */
static void faulty_answer(int fd)
{
	static const char zeroes[FRAME_CHUNK_BYTES];
	AUTO_FRAME struct frame frame = { 0 };
	const char *fault = frame_receive(fd, &frame, NULL) == 0 ? frame_text(&frame) : "";

	if (fault[0] == '/') {
		mkdir(rig_format("%s.asked", fault), 0700);
		if (write(fd, "\x0c", 1) == 1 && poll(&(struct pollfd){ fd, POLLRDHUP }, 1, -1) == 1)
			mkdir(fault, 0700);
		return;
	}
	put_entry(fd, strcmp(fault, "dies") == 0 ? S_IFREG : S_IFDIR, "", 0);
	for (int i = 0; strcmp(fault, "dies") == 0 && i < 4; i++)
		tree_put_data(fd, zeroes, sizeof(zeroes), NULL);
	if (strcmp(fault, "below-link") == 0) {
		put_entry(fd, S_IFLNK, "a", 0);
		put_entry(fd, S_IFDIR, "a", 0);
	} else if (strcmp(fault, "outside") == 0) {
		put_entry(fd, S_IFREG, "../a", 0);
	} else if (strcmp(fault, "set-id") == 0 || strcmp(fault, "shrinks") == 0) {
		put_entry(fd, S_IFREG | 06755, "a", fault[1] == 'h');
		tree_put_end(fd, NULL);
		tree_put_end(fd, NULL);
		frame_send(fd, FRAME_DONE, "", 1);
	}
}

static void a_faulty_guest_is_never_reported_as_success(void)
{
	struct sandbox box = bare_machine_start(faulty_answer);
	const char *mark = temp_path("hung-up"), *archive = temp_path("a.tar");
	struct http_answer answer = ASK(&box, 200, "GET", "/archive?path=set-id");
	int fd = harness_open(&box, rig_format("GET /files?path=%s HTTP/1.1\r\n\r\n", mark));

	temp_write(archive, answer.text, answer.len);
	assert_contains(RUN_OK("tar", "-tvf", archive), "-rwxr-xr-x 0/0");
	ASK_FAULT(&box, 502, "twice", "GET", "/archive?path=below-link");
	ASK_FAULT(&box, 502, "outside the copy", "GET", "/archive?path=outside");
	ASK_FAULT(&box, 400, "shrank", "GET", "/archive?path=shrinks");
	ASK_FAULT(&box, 502, "was not expected", "POST", "/exec", "{'command': ['true']}");
	/* libcurl reports a reply that breaks off as a failure. */
	assert_true(ASK(&box, 0, "GET", "/files?path=dies").len > 0);

	/* The exchange is stuck within a frame, and is freed when its client hangs up. */
	WAIT_UNTIL(path_exists(rig_format("%s.asked", mark)));
	assert_false(path_exists(mark));
	close(fd);
	WAIT_UNTIL(path_exists(mark));
	bare_machine_stop();
}

static void never_answer(int fd)
{
	poll(&(struct pollfd){ fd, POLLRDHUP }, 1, -1);
}

static void a_hung_or_missing_agent_is_not_waited_for_without_end(void)
{
	struct sandbox box = bare_machine_start(never_answer);

	assert_contains(
		ASK(&box, 200, "POST", "/exec", "{'command': ['true'], 'timeout_seconds': 0.01}").text,
		"\"exit_status\": 124, \"timed_out\": true");
	bare_machine_stop();
	box = bare_machine_start(NULL);
	ASK_FAULT(&box, 504, "no agent answered", "GET", "/files?path=/a&wait_seconds=0");
	bare_machine_stop();
}

static void an_old_agent_does_what_it_can(void)
{
	struct sandbox box = bare_machine_start(old_agent_answer);
	struct output output = BLKVM(&box, "exec", "--tty", "true");

	assert_contains(output.err, "too old for a terminal");
	assert_int_equal(output.status, 125);
	assert_string_equal(BLKVM_OK(&box, "exec", "true"), "started");
	BLKVM_OK(&box, "cp", "guest:/a", temp_dir());
	assert_string_equal(harness_run(&box, "true"), "started");
	ASK_FAULT(&box, 501, "too old for a terminal", "POST", "/exec", "{'command': ['true'], 'tty': true}");
	ASK_FAULT(&box, 501, "too old to send an archive", "GET", "/archive?path=/a");
	assert_contains(
		ASK(&box, 200, "POST", "/exec/stream", "{'command': ['true']} {'signal': 'SIGINT'}").text,
		"too old to pass on a signal");
	bare_machine_stop();
}

/* Returns the client's end of a request that the privileged process has been given. */
static int give_request(const char *api_path, int listen_fd, const char *body)
{
	int fd = harness_open(
		&(struct sandbox){ api_path },
		rig_format("POST /snapshots HTTP/1.1\r\nContent-Length: %zu\r\n\r\n%s", strlen(body), body));
	AUTO_CLOSE int accepted_fd = accept4(listen_fd, NULL, NULL, SOCK_CLOEXEC);

	snapshot_route_take(api_path, accepted_fd);
	return fd;
}

static void only_a_client_of_the_api_can_ask_for_a_snapshot(void)
{
	const char *api_path = temp_path("api.sock"), *forged = "POST /snapshots HTTP/1.1\r\n\r\n";
	AUTO_CLOSE int listen_fd = unix_listen(api_path, NULL);
	AUTO_CLOSE int with_path =
		give_request(api_path, listen_fd, "{\"name\": \"a\", \"daemon\": \"/a.sock\"}");
	AUTO_CLOSE int proper = give_request(api_path, listen_fd, "{\"name\": \"a\"}");
	int pair[2];

	harness_read(with_path, "no field \\\"daemon");
	harness_read(proper, "cannot take the snapshot a: no machine has started there");
	/* This is the only kind of socket that a confined monitor can make. */
	assert_return_code(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair), 0);
	assert_int_equal(write(pair[0], forged, strlen(forged)), strlen(forged));
	snapshot_route_take(api_path, pair[1]);
	close(pair[1]);
	assert_true(read(pair[0], &(char){ 0 }, 1) <= 0);
	close(pair[0]);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(the_routes_are_those_of_the_openapi_file),
		rig_test(answers_before_the_boot_fit_the_description),
		rig_test(a_request_that_spans_the_boot_is_refused),
		rig_test(a_connection_carries_requests_in_any_pieces),
		rig_test(commands_and_copies_work),
		rig_test(bad_requests_are_refused_by_name),
		rig_test(an_archive_may_imply_its_folders),
		rig_test(slow_clients_hold_up_nothing_else),
		rig_test(a_faulty_guest_is_never_reported_as_success),
		rig_test(a_hung_or_missing_agent_is_not_waited_for_without_end),
		rig_test(an_old_agent_does_what_it_can),
		rig_test(only_a_client_of_the_api_can_ask_for_a_snapshot),
	};

	spec_use(BLKVM_SPEC);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
