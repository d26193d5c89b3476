/* Tests blkvm without KVM: usage, bad files and sockets, and the API before a boot. */
#include <asm/bootparam.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/version.h"
#include "tests/rig/host.h"
#include "tests/rig/node.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"
#include "tests/vmm-shim/sandbox.h"

static void expect_refusal(int status, const char *complaint, const char *const *args)
{
	struct output output = command_run(
		(struct process_spec){ .argv = list_join(LIST("blkvm"), args),
				       .env = LIST(rig_format("BLKVM_GUEST_DIR=%s", temp_dir())) });

	assert_contains(output.err, complaint);
	assert_int_equal(output.status, status);
}

#define REFUSED(status, complaint, ...) expect_refusal(status, complaint, LIST(__VA_ARGS__))

static void wrong_usage_is_named(void)
{
	REFUSED(2, "no command \"walk\"", "walk");
	REFUSED(2, "unknown option --cpuz", "run", "--cpuz", "2");
	REFUSED(2, "--cpus", "run", "--cpus", "65");
	REFUSED(2, "--cpus takes one value", "run", "--cpus", "1", "--cpus", "65");
	REFUSED(2, "give a unit", "run", "--memory", "512");
	REFUSED(2, "--kernel needs a value", "run", "--kernel");
	REFUSED(2, "--volume", "run", "--volume", "a/../b");
	REFUSED(2, "--cpu-limit", "run", "--cpu-limit", "nan");
	REFUSED(2, "--api-sock is missing", "stop");
	REFUSED(2, "exactly one", "cp", "--api-sock", "a", "b", "c");
	REFUSED(125, "NAME=VALUE", "exec", "--api-sock", "a", "--env", "b", "true");
	REFUSED(125, "--api-sock is missing", "exec", "--");
	REFUSED(2, "all or disk", "snapshot", "--api-sock", "a", "b", "--scope", "memory");
	REFUSED(2, "--keep", "snapshot", "--api-sock", "a", "b", "--keep", "0");
	REFUSED(2, "a/../b", "snapshot", "--api-sock", "a", "a/../b");
	REFUSED(2, "must follow the --tap", "restore", "a", "--ip", "192.0.2.9");
	REFUSED(2, "a@1", "resume", "a@1");
	REFUSED(2, "a/../b", "resume", "a", "--from", "a/../b");
	REFUSED(2, "--to is missing", "migrate", "--api-sock", "a");
	REFUSED(2, "give user, or use --tap", "run", "--net", "bridge");
	REFUSED(2, "PORT:GUEST_PORT", "run", "--net", "user", "--publish", "80");
	REFUSED(2, "not an address or a range", "resume", "a", "--net", "user", "--allow", "example.com");
	REFUSED(2, "must follow the --tap", "restore", "a", "--net", "user", "--ip", "192.0.2.9");
	REFUSED(1, "apply only to --net user", "run", "--deny", "::/0");
	REFUSED(2, "apply only to --net user", "pool", "a", "--size", "1", "--api-sock", "b", "--publish",
		"0:80");
	REFUSED(2, "cannot share port 8080", "pool", "a", "--size", "1", "--api-sock", "b", "--net", "user",
		"--publish", "8080:80");
	REFUSED(2, "--size is missing", "pool", "a", "--api-sock", "b");
}

static void every_option_is_in_the_manual_page(void)
{
	const char *manual = temp_read("docs/man/blkvm.1.scd", NULL);
	size_t count = 0;

	for (const char *line = strstr(RUN_OK("blkvm", "--help"), "\n\n  ");
	     (line = strstr(line + 1, "\n  "));) {
		const char *command = rig_format("%.*s", (int)strcspn(line + 3, " "), line + 3);

		assert_contains(manual, rig_format("\n*%s*", command));
		for (const char *at = RUN_OK("blkvm", command, "--help"); (at = strstr(at + 1, "\n  --"));
		     count++)
			assert_contains(manual, rig_format("*%.*s*", (int)strcspn(at + 3, " "), at + 3));
	}
	assert_true(count > 50);
}

static void what_is_no_kernel_is_named(void)
{
	const char *kernel = sandbox_file("cloud", "vmlinuz"), *file = temp_path("kernel");
	size_t len;
	struct boot_params *image = (void *)temp_read(kernel, &len);

	REFUSED(1, "run `blkvm setup`", "run");
	REFUSED(1, "cannot open the kernel", "run", "--kernel", file);
	REFUSED(1, "not a regular file", "run", "--kernel", temp_dir());
	REFUSED(1, "not a Linux kernel", "run", "--kernel", "Makefile");
	REFUSED(1, "not an x86-64 Linux kernel", "run", "--kernel", program_need("busybox"));
	REFUSED(1, "cannot open the initramfs", "run", "--kernel", kernel, "--initrd", file);
	REFUSED(1, "too little memory", "run", "--kernel", kernel, "--memory", "32M");
	temp_write(file, "", 0);
	REFUSED(1, "not a Linux kernel", "run", "--kernel", file);
	temp_write(file, image, len / 2);
	REFUSED(1, "cut short", "run", "--kernel", file);
	image->hdr.xloadflags = 0;
	temp_write(file, image, len);
	REFUSED(1, "not a 64-bit kernel", "run", "--kernel", file);
}

static void what_is_missing_on_the_host_is_named(void)
{
	const char *kernel = sandbox_file("cloud", "vmlinuz"), *dir = temp_dir();
	const char *missing = temp_path("missing.sock"), *api = rig_format("%s/api.sock", dir);

	REFUSED(1, rig_format("%s: cannot connect: No such file", missing), "run", "--kernel", kernel,
		"--disk", missing, "--api-sock", api);
	assert_string_equal(RUN_OK("ls", dir), "");
	REFUSED(1, "no blkd listens", "run", "--kernel", kernel, "--volume", "v", "--socket", missing);
	REFUSED(1, "no tap device no-such-tap", "run", "--kernel", kernel, "--tap", "no-such-tap");
	REFUSED(1, "no user no-such-user", "run", "--kernel", kernel, "--run-as", "no-such-user");
	REFUSED(1, "need cgroup v2", "run", "--kernel", kernel, "--cpu-limit", "1", "--cgroup", dir);
	REFUSED(125, "no blkvm listens", "exec", "--api-sock", missing, "true");
	REFUSED(1, "no blkd listens", "restore", "a", "--socket", missing, "--api-sock", api);
	assert_string_equal(RUN_OK("ls", dir), "");
	temp_write(api, "mine", 4);
	REFUSED(1, "is in use", "--api-sock", api);
	assert_string_equal(temp_read(api, NULL), "mine");
}

static void a_resume_that_cannot_start_leaves_nothing(void)
{
	struct node *node = NODE();

	CTL_OK(node, "create", "disk", "--size", "1M");
	REFUSED(1, "say what it starts from with --from", "resume", "job", "--socket", node->socket);
	REFUSED(1, "no volume typo", "resume", "job", "--from", "typo", "--socket", node->socket);
	REFUSED(1, "disk is a disk, not a series", "resume", "disk", "--from", "disk", "--socket",
		node->socket);
	REFUSED(1, "no series", "resume", "job", "--incoming", "--socket", node->socket);
	REFUSED(1, "no user no-such-user", "resume", "job", "--from", "disk", "--run-as", "no-such-user",
		"--socket", node->socket);
	REFUSED(1, "no blkd listens", "resume", "job", "--socket", temp_path("missing.sock"));
	assert_int_equal(json_array_size(json_at(CTL_JSON(node, "list"), "items")), 1);
}

static void the_api_refuses_clearly_and_changes_nothing(void)
{
	static const char *const requests[][4] = {
		{ "PUT", "/machine-config", "{'vcpu_count': 0, 'mem_size_mib': 64}", "vcpu_count must be" },
		{ "PUT", "/machine-config", "{'vcpu_count': 2}", "mem_size_mib is missing" },
		{ "PATCH", "/machine-config", "{'vcpu_count': 2, 'huge_pages': '2M'}",
		  "does not support huge_pages" },
		{ "PATCH", "/machine-config", "{'vcpus': 2}", "no field" },
		{ "PUT", "/boot-source", "{'kernel_image_path': 7}", "must be a string" },
		{ "PUT", "/boot-source", "{\xff", "not JSON" },
		{ "PUT", "/boot-source", "[]", "JSON object" },
		{ "PUT", "/drives/a", "{'drive_id': 'a', 'path_on_host': 'f', 'is_root_device': true}",
		  "give `socket`" },
		{ "PUT", "/drives/a", "{'drive_id': 'b', 'socket': 's', 'is_root_device': true}",
		  "same as the id" },
		{ "PUT", "/network-interfaces/a", "{'iface_id': 'a', 'host_dev_name': 't', 'guest_mac': 'x'}",
		  "guest_mac" },
		{ "PUT", "/vsock", "{'guest_cid': 2, 'uds_path': 'v'}", "guest_cid must be" },
		{ "PUT", "/balloon", "{'amount_mib': 9999, 'deflate_on_oom': true}", "amount_mib must be" },
		{ "GET", "/balloon", NULL, "no balloon" },
		{ "PATCH", "/vm", "{'state': 'Paused'}", "before the machine has started" },
		{ "PUT", "/actions", "{'action_type': 'InstanceStart'}", "/boot-source first" },
		{ "PUT", "/actions", "{'action_type': 'FlushMetrics'}", "actions are" },
		{ "PUT", "/snapshot/create", "{}", "does not support PUT /snapshot/create" },
		{ "DELETE", "/drives/a", NULL, "does not support DELETE" },
	};
	struct sandbox box = sandbox_await_requests();
	const char *before = sandbox_request(&box, "GET", "/vm/config", NULL);

	for (size_t i = 0; i < ARRAY_LEN(requests); i++) {
		const char *answer = sandbox_request(&box, requests[i][0], requests[i][1], requests[i][2]);

		assert_contains(answer, "{\"fault_message\": ");
		assert_contains(answer, requests[i][3]);
		assert_contains(answer, "\n400");
	}
	assert_string_equal(sandbox_request(&box, "GET", "/vm/config", NULL), before);
	assert_contains(sandbox_request(&box, "PUT", "/vsock", rig_format("%60000s", "")), "413");
	assert_int_equal(process_stop(box.process, SIGTERM), 128 + SIGTERM);
	assert_false(path_exists(box.api));
}

static const char *drive_on(const char *socket)
{
	return rig_format("{'drive_id': 'd', 'is_root_device': true, 'socket': '%s'}", socket);
}

static void a_failed_start_can_be_tried_again(void)
{
	const char *start = "{'action_type': 'InstanceStart'}";
	struct sandbox box = sandbox_await_requests();
	struct stat status;

	assert_return_code(stat(box.api, &status), 0);
	assert_int_equal(status.st_mode & 077, 0);
	sandbox_tell(&box, "PUT", "/boot-source", "{'kernel_image_path': 'Makefile', 'initrd_path': null}");
	sandbox_tell(&box, "PUT", "/drives/d", drive_on(temp_path("missing.sock")));
	assert_contains(sandbox_request(&box, "PUT", "/actions", start), "missing.sock");
	sandbox_tell(&box, "PUT", "/drives/d", drive_on(sandbox_serve_image(sandbox_root_image(NULL))));
	for (int i = 0; i < 2; i++)
		assert_contains(sandbox_request(&box, "PUT", "/actions", start), "not a Linux kernel");
	assert_contains(sandbox_request(&box, "GET", "/", NULL), "Not started");
	assert_contains(BLKVM(&box, "exec", "true").err, "Not started");
	BLKVM_OK(&box, "stop", NULL);
	assert_int_equal(process_wait(box.process), 0);
}

static void it_tells_its_version(void)
{
	assert_string_equal(RUN_OK("blkvm", "--version"), "blkvm " BLKD_VERSION "\n");
}

static void the_manual_has_every_option(void)
{
	const char *manual = temp_read("docs/blkvm.md", NULL);

	for (const char *const *verb = LIST("setup", "run", "exec", "cp", "freeze", "thaw", "stop", "list");
	     *verb; verb++) {
		const char *at = RUN_OK("blkvm", *verb, "--help");

		assert_contains(RUN_OK("blkvm", "--help"), *verb);
		while ((at = strstr(at + 1, "\n  --")))
			assert_contains(manual, rig_format("`%.*s", (int)strcspn(at + 3, " "), at + 3));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(wrong_usage_is_named),
		rig_test(every_option_is_in_the_manual_page),
		rig_test(what_is_no_kernel_is_named),
		rig_test(what_is_missing_on_the_host_is_named),
		rig_test(a_resume_that_cannot_start_leaves_nothing),
		rig_test(the_api_refuses_clearly_and_changes_nothing),
		rig_test(a_failed_start_can_be_tried_again),
		rig_test(it_tells_its_version),
		rig_test(the_manual_has_every_option),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
