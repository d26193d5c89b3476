/*
 * Tests --net user on real KVM. It always runs in a guest, where it can open /dev/kvm to an ordinary user.
 * That host has only loopback, which has the test's servers, and no default route.
 */
#include <errno.h>
#include <grp.h>
#include <libgen.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/mem.h"
#include "tests/rig/host.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"
#include "tests/vmm-shim/jailed.h"
#include "tests/vmm-shim/name_server.h"
#include "tests/vmm-shim/saving.h"
#include "vmm-shim/channel/user_net.h"

#define SERVER "203.0.113.1"
#define FETCH "wget -qO- http://files.test:8000/file | md5sum"

enum {
	USER = 1234
};

/* Serves a file of 2 MiB, and returns what FETCH prints. */
static const char *serve_file(void)
{
	const char *folder = temp_dir();
	const char *sum = RUN_OK("sh", "-c", "head -c 2M /dev/urandom | tee \"$0/file\" | md5sum", folder);

	process_start((struct process_spec){
		.argv = LIST("busybox", "httpd", "-f", "-p", (SERVER ":8000"), "-h", folder) });
	WAIT_UNTIL(RUN_OK("ss", "-Hltn", "sport = 8000")[0]);
	return rig_format("%.*s", (int)strcspn(sum, "\n"), sum);
}

static void serve_in_guest(const struct sandbox *box)
{
	sandbox_check(box, "mkdir /tmp/www; echo first >/tmp/www/name; httpd -h /tmp/www >/dev/null 2>&1");
}

static const char *get(int64_t port, const char *name)
{
	return RUN_OK("curl", "-sSf", rig_format("http://127.0.0.1:%jd/%s", port, name));
}

static bool is_free(int64_t port)
{
	return !RUN_OK("ss", "-Hltn", rig_format("sport = %jd", port))[0];
}

static json_t *printed_json(struct process *process)
{
	WAIT_UNTIL((process_check(process), strstr(process_log(process), "\"published\"")));
	return json_loads(strstr(process_log(process), "{\"ref\""), JSON_DISABLE_EOF_CHECK, NULL);
}

static void outlives_its_passt(const struct sandbox *box, int64_t port)
{
	assert_return_code(kill(passt_of(port), SIGKILL), errno);
	WAIT_UNTIL(strstr(process_log(box->process), "the guest's network is down: passt has ended"));
	assert_string_equal(sandbox_check(box, "echo alive"), "alive");
}

static void returns_to_a_tap(struct node *node)
{
	struct sandbox box = RESTORE(node, "moved", "--rm", "--tap", "tap0", "--ip",
				     (GUEST_ADDRESS "::" HOST_ADDRESS ":255.255.255.0"));

	assert_string_equal(sandbox_check(&box, "cat /sys/class/net/eth0/mtu /etc/resolv.conf"),
			    "1500\n# mine");
	assert_string_equal(RUN_OK("curl", "-sSf", ("http://" GUEST_ADDRESS "/name")), "first\n");
	sandbox_halt(&box);
}

static void root_moves_a_guest_from_a_tap_to_a_user_network_and_back(void)
{
	struct node *node = NODE(.cache_size = "512M");
	const char *sum = serve_file();
	struct sandbox box;
	pid_t passt;

	sandbox_make_tap();
	box = sandbox_run((struct process_spec){ 0 }, LIST("--socket", node->socket, "--tap", "tap0"));
	sandbox_await_boot(&box);
	sandbox_check(&box, "mkdir -p /etc; echo '# mine' >/etc/resolv.conf");
	serve_in_guest(&box);
	SNAPSHOT(&box, "tapped", "--socket", node->socket);
	sandbox_halt(&box);

	box = RESTORE(node, "tapped", "--rm", "--json", "--net", "user", "--allow", SERVER, "--publish",
		      "80:80", "--cpu-limit", "2");
	assert_int_equal(json_integer_at(printed_json(box.process), "published.0.port"), 80);
	assert_string_equal(sandbox_check(&box, FETCH), sum);
	assert_string_equal(get(80, "name"), "first\n");
	passt = passt_of(80);
	assert_int_equal(process_figure(passt, "Uid"), 65534);
	assert_contains(temp_read(rig_format("/proc/%d/cgroup", passt), NULL), "/blkvm-");
	printf("    passt has %ju KiB resident\n", process_figure(passt, "VmRSS"));
	SNAPSHOT(&box, "moved");
	STEP(outlives_its_passt(&box, 80));
	sandbox_halt(&box);
	STEP(returns_to_a_tap(node));
}

static void a_machine_that_cannot_start_leaves_no_cgroup_for_passt(void)
{
	struct output run = RUN("blkvm", "run", "--kernel", "/dev/null", "--initrd", "/dev/null", "--net",
				"user", "--cpu-limit", "2", "--disk", temp_path("missing.sock"));

	assert_int_equal(run.status, 1);
	assert_contains(run.err, "missing.sock");
	assert_string_equal(RUN_OK("find", "/sys/fs/cgroup", "-name", "blkvm-*"), "");
}

static void become_an_ordinary_user(void)
{
	RUN_OK("chown", "-R", rig_format("%d", USER), dirname(rig_format("%s", temp_dir())));
	assert_return_code(chmod("/dev/kvm", 0666), errno);
	assert_return_code(chmod("/dev/userfaultfd", 0666), errno);
	assert_true(setgroups(0, NULL) == 0 && setresgid(USER, USER, USER) == 0 &&
		    setresuid(USER, USER, USER) == 0);
	prctl(PR_SET_DUMPABLE, 1);
}

static void make_template(struct node *node, const char *sum)
{
	struct sandbox box;

	CTL_OK(node, "import", "root", sandbox_root_image(NULL));
	box = sandbox_run((struct process_spec){ 0 },
			  LIST("--socket", node->socket, "--volume", "root", "--net", "user", "--allow",
			       SERVER, "--publish", "8080:80"));
	sandbox_await_boot(&box);
	serve_in_guest(&box);
	assert_string_equal(get(8080, "name"), "first\n");
	assert_string_equal(sandbox_check(&box, FETCH), sum);
	assert_contains(sandbox_check(&box, "ip -6 route"), "default via " USER_NET_GATEWAY6);
	SNAPSHOT(&box, "ready");
	sandbox_stop(&box);
	WAIT_UNTIL(is_free(8080));
	assert_null(strstr(CTL_OK(node, "ls", "root:/"), "etc"));
}

static void two_from_a_pool_each_fetch_and_serve(struct node *node, const char *sum)
{
	struct sandbox pool = { .api = temp_path("pool.sock") }, boxes[2];
	int64_t ports[2];

	pool.process = process_start((struct process_spec){
		.argv = LIST("blkvm", "pool", "ready", "--size", "1", "--api-sock", pool.api, "--socket",
			     node->socket, "--net", "user", "--allow", SERVER, "--publish", "0:80") });
	WAIT_UNTIL(path_exists(pool.api));
	for (size_t i = 0; i < ARRAY_LEN(boxes); i++) {
		json_t *claim = json_loads(
			RUN_OK("blkvm", "claim", "--json", "--timeout", "7m", "--api-sock", pool.api), 0,
			NULL);

		boxes[i] = (struct sandbox){ .api = json_text_at(claim, "api_socket") };
		ports[i] = json_integer_at(claim, "published.0.port");
		/* The guest has sent nothing since its restore. */
		assert_string_equal(get(ports[i], "name"), "first\n");
		assert_contains(sandbox_request(&boxes[i], "GET", "/", NULL),
				rig_format("\"port\": %jd,", ports[i]));
	}
	assert_int_equal(process_stop(pool.process, SIGTERM), 0);
	for (size_t i = 0; i < ARRAY_LEN(boxes); i++)
		assert_string_equal(
			sandbox_check(&boxes[i], rig_format("echo box %zu >/tmp/www/name;" FETCH, i)), sum);
	for (size_t i = 0; i < ARRAY_LEN(boxes); i++) {
		assert_string_equal(get(ports[i], "name"), rig_format("box %zu\n", i));
		sandbox_halt(&boxes[i]);
		WAIT_UNTIL(is_free(ports[i]));
	}
}

static void a_port_is_held_until_its_machine_is_killed(struct node *node)
{
	struct sandbox box = RESTORE(node, "ready", "--rm", "--json", "--net", "user", "--publish", "0:80"),
		       other;
	int64_t port = json_integer_at(printed_json(box.process), "published.0.port");

	sandbox_check(&box, "head -c 4194304 /dev/zero >/tmp/www/large");
	assert_string_equal(RUN_OK("sh", "-c", rig_format("curl -sSf 127.0.0.1:%jd/large | wc -c", port)),
			    "4194304\n");
	other = RESTORE(node, "ready", "--net", "user", "--publish", rig_format("%jd:80", port));
	assert_int_equal(process_wait(other.process), 1);
	assert_contains(process_log(other.process), "it is in use");
	/* A stopped passt, like one that hangs, does not see its socket close. */
	assert_return_code(kill(passt_of(port), SIGSTOP), errno);
	process_stop(box.process, SIGKILL);
	WAIT_UNTIL(is_free(port));
}

static void a_lasting_sandbox_has_its_port_at_each_start(struct node *node, const char *sum)
{
	for (size_t i = 0; i < 2; i++) {
		struct sandbox box = { .api = temp_path("api.sock") };

		box.process = process_start((struct process_spec){
			.argv = LIST("blkvm", "resume", "job", "--from", "ready", "--json", "--api-sock",
				     box.api, "--socket", node->socket, "--net", "user", "--allow", SERVER,
				     "--publish", "8080:80") });
		assert_int_equal(json_integer_at(printed_json(box.process), "published.0.port"), 8080);
		assert_string_equal(get(8080, "name"), i ? "resumed\n" : "first\n");
		assert_string_equal(sandbox_check(&box, "echo resumed >/tmp/www/name;" FETCH), sum);
		assert_int_equal(process_stop(box.process, SIGTERM), 0);
	}
}

static void an_ordinary_user_s_sandboxes_have_a_network(void)
{
	struct node *node;
	const char *sum;
	struct sandbox box;

	become_an_ordinary_user();
	node = NODE(.cache_size = "512M");
	sum = serve_file();
	STEP(make_template(node, sum));
	STEP(two_from_a_pool_each_fetch_and_serve(node, sum));
	STEP(a_port_is_held_until_its_machine_is_killed(node));
	STEP(a_lasting_sandbox_has_its_port_at_each_start(node, sum));
	box = RESTORE(node, "ready", "--rm");
	sandbox_check(&box, "true");
	assert_contains(process_log(box.process), "give --net user again");
	sandbox_halt(&box);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_machine_that_cannot_start_leaves_no_cgroup_for_passt),
		rig_test(root_moves_a_guest_from_a_tap_to_a_user_network_and_back),
		rig_test(an_ordinary_user_s_sandboxes_have_a_network), /* last, as there is no way back to
									  root */
	};

	kvm_enter_nested(argv);
	if (argc > 1)
		cmocka_set_test_filter(argv[1]);
	RUN_OK("ip", "link", "set", "lo", "up");
	RUN_OK("ip", "address", "add", SERVER, "dev", "lo");
	resolver_set("nameserver 127.0.0.53\n");
	name_server_start("127.0.0.53", SERVER);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
