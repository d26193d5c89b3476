/*
 * Tests blkvm on real KVM with real daemons. Booting is slow under emulation, so one test has many steps: a
 * guest that curl set up works on node A, that node is destroyed, and a guest on node B finds its file.
 */
#include <fcntl.h>
#include <pty.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/mem.h"
#include "tests/rig/host.h"
#include "tests/rig/node.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"
#include "tests/vmm-shim/jailed.h"
#include "tests/vmm-shim/roots.h"
#include "tests/vmm-shim/sandbox.h"

static const char *random_file(size_t len)
{
	const char *path = temp_path("random");

	RUN_OK("dd", "if=/dev/urandom", rig_format("of=%s", path), "bs=1M", "iflag=count_bytes",
	       rig_format("count=%zu", len));
	return path;
}

static struct sandbox boot_by_curl(const char *root_socket)
{
	const char *other_socket = sandbox_serve_image(random_file(MIB));
	struct sandbox box = sandbox_await_requests();

	sandbox_make_tap();
	sandbox_tell(&box, "PUT", "/machine-config", "{'vcpu_count': 2, 'mem_size_mib': 256, 'smt': false}");
	sandbox_tell(&box, "PUT", "/boot-source",
		     rig_format("{'kernel_image_path': '%s', 'initrd_path': '%s', 'boot_args': "
				"'console=ttyS0 reboot=k panic=1 pci=off "
				"ip=" GUEST_ADDRESS "::" HOST_ADDRESS
				":255.255.255.0::eth0:off " SANDBOX_CMDLINE "'}",
				sandbox_file("cloud", "vmlinuz"), sandbox_file("cloud", "initrd.cpio")));
	sandbox_tell(
		&box, "PUT", "/drives/other",
		rig_format("{'drive_id': 'other', 'socket': '%s', 'is_root_device': false}", other_socket));
	sandbox_tell(
		&box, "PUT", "/drives/rootfs",
		rig_format("{'drive_id': 'rootfs', 'socket': '%s', 'is_root_device': true}", root_socket));
	sandbox_tell(&box, "PUT", "/network-interfaces/net1",
		     "{'iface_id': 'net1', 'guest_mac': '06:00:AC:10:00:02', 'host_dev_name': 'tap0'}");
	sandbox_tell(&box, "PUT", "/vsock",
		     rig_format("{'guest_cid': 9, 'uds_path': '%s'}", temp_path("v.sock")));
	sandbox_tell(&box, "PUT", "/balloon",
		     "{'amount_mib': 0, 'deflate_on_oom': true, 'free_page_reporting': false}");
	sandbox_tell(&box, "PUT", "/actions", "{'action_type': 'InstanceStart'}");
	sandbox_await_boot(&box);
	return box;
}

static void has_what_it_was_given(const struct sandbox *box)
{
	assert_string_equal(
		sandbox_check(
			box,
			"echo $(nproc) $(ls /sys/block/vda/mq) $(cat /sys/block/vda/cache_type "
			"/sys/class/net/eth0/address /proc/1/comm) $(grep ' / ' /proc/mounts | cut -d, -f1)"),
		"2 0 1 write back 06:00:ac:10:00:02 blkvm-agent /dev/vda / ext4 rw");
	sandbox_check(box, "dd if=/bin/busybox of=/dev/vdb bs=64k count=8 oflag=direct; "
			   "dd if=/dev/vdb bs=64k count=8 iflag=direct | cmp -n 524288 - /bin/busybox");
}

static void is_like_a_container(const struct sandbox *box)
{
	sandbox_check(box,
		      CHECK_CONTAINER "printf 'app:x:70:71::/home/app:\\n' >/etc/passwd;"
				      "printf 'app:x:71:app\\nweb:x:72:a,app\\nnot:x:73:\\n' >/etc/group");
	assert_string_equal(
		BLKVM_OK(box, "exec", "--user", "app", "sh", "-c", "echo $(id -u) $(id -G) $HOME"),
		"70 71 72 /home/app\n");
}

static void is_confined(const struct sandbox *box)
{
	pid_t pid = box->process->pid;
	bool is_real_root = strstr(temp_read("/proc/self/uid_map", NULL), "4294967295");

	assert_int_equal(process_figure(pid, "Uid"), is_real_root ? 65534 : 0);
	assert_string_equal(RUN_OK("sh", "-c",
				   ("grep -hE '^(Seccomp|NoNewPrivs|CapPrm):' $(grep -lE "
				    "'Name:.(blkvm|vcpu|api|blocking)' /proc/$0/task/*/status) | sort -u"),
				   rig_format("%d", pid)),
			    "CapPrm:\t0000000000000000\nNoNewPrivs:\t1\nSeccomp:\t2\n");
}

/* Besides its link to the monitor, the vsock has its listener and its link to the privileged process. */
static void has_its_devices_jailed(const struct sandbox *box)
{
	pid_t monitor = box->process->pid;
	pid_t vsock = child_named(monitor, "blkvm-vsock"), nic = child_named(monitor, "blkvm-net0");

	WAIT_UNTIL(strcmp(descriptor_kinds(vsock), "eventfd*5 eventpoll*1 null*3 socket*3") == 0);
	assert_string_equal(descriptor_kinds(nic), "eventfd*4 eventpoll*1 null*3 socket*1 tun*1");
	assert_null(strstr(descriptor_kinds(monitor), "tun"));
	expect_jailed(vsock);
	expect_jailed(nic);
	expect_apart(vsock, nic);
	assert_int_equal(process_figure(vsock, "Uid"), process_figure(monitor, "Uid"));
	assert_int_equal(process_figure(nic, "Uid"), process_figure(monitor, "Uid"));
}

static void runs_commands_side_by_side(const struct sandbox *box)
{
	struct process *waiter = process_start(sandbox_command(
		box, "exec", LIST("sh", "-c", "until [ -e /dev/shm/go ]; do sleep 0.2; done")));
	struct output output =
		BLKVM(box, "exec", "--user", "7:8", "--cwd", "/dev/shm", "--env", "A=b c", "--", "sh", "-c",
		      "echo $(id -u) $(id -G) $PWD \"$A\"; echo bad >/dev/stderr; touch go; exit 3");

	assert_string_equal(output.out, "7 8 /dev/shm b c\n");
	assert_string_equal(output.err, "bad\n");
	assert_int_equal(output.status, 3);
	assert_int_equal(process_wait(waiter), 0);
	assert_int_equal(BLKVM(box, "exec", "--timeout", "200ms", "sleep", "1000").status, 124);
}

static void copies_both_ways(const struct sandbox *box)
{
	const char *back = temp_path("back");

	BLKVM_OK(box, "cp", "vmm-shim/x86", "guest:/tmp");
	BLKVM_OK(box, "cp", "guest:/tmp/x86", back);
	RUN_OK("diff", "-r", "vmm-shim/x86", back);
	assert_contains(BLKVM(box, "cp", program_need("blkvm"), "guest:/no/such").err,
			"in the guest: cannot make /no/such");
}

static void passes_100_mb_through_exec(const struct sandbox *box)
{
	const char *sent = random_file(100 * 1000 * 1000), *received = temp_path("received");
	struct process_spec cat = sandbox_command(box, "exec", LIST("cat"));
	AUTO_CLOSE int in_fd = cat.stdin_fd = open(sent, O_RDONLY | O_CLOEXEC);
	AUTO_CLOSE int out_fd = cat.stdout_fd = open(received, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
	struct process *process = process_start(cat);

	/* It may take long, but must not stall. */
	for (off_t seen = 0; process_is_running(process); seen = lseek(out_fd, 0, SEEK_CUR))
		WAIT_UNTIL(lseek(out_fd, 0, SEEK_CUR) > seen + (off_t)MIB || !process_is_running(process));
	assert_int_equal(process_wait(process), 0);
	RUN_OK("cmp", sent, received);
	unlink(sent);
	unlink(received);
}

static void talks_over_the_tap(const struct sandbox *box)
{
	const char *file = random_file(2 * MIB);

	sandbox_check(box, "ping -c 1 -W 60 " HOST_ADDRESS "; httpd -h /tmp");
	/* Bulk TCP, in both directions, uses the offloads and merged buffers. */
	process_start((struct process_spec){
		.argv = LIST("busybox", "httpd", "-f", "-p", (HOST_ADDRESS ":80"), "-h",
			     rig_format("%.*s", (int)(strrchr(file, '/') - file), file)) });
	sandbox_check(box, "until wget -qO /tmp/random http://" HOST_ADDRESS "/random; do sleep 0.2; done");
	RUN_OK("sh", "-c", ("curl -sS http://" GUEST_ADDRESS "/random | cmp - \"$0\""), file);
}

static uint64_t guest_mib_on_host(const struct sandbox *box)
{
	return process_figure(box->process->pid, "RssShmem") / 1024;
}

static void shrinks_by_its_balloon(const struct sandbox *box)
{
	uint64_t before;

	sandbox_check(box, "dd if=/dev/zero of=/dev/shm/fill bs=1M count=96; rm /dev/shm/fill");
	before = guest_mib_on_host(box);
	sandbox_tell(box, "PATCH", "/balloon", "{'amount_mib': 128}");
	WAIT_UNTIL(strstr(sandbox_request(box, "GET", "/balloon/statistics", NULL), "\"actual_mib\": 128"));
	printf("    from %ju MiB to %ju MiB\n", before, guest_mib_on_host(box));
	assert_true(guest_mib_on_host(box) + 48 <= before);
	sandbox_tell(box, "PATCH", "/balloon", "{'amount_mib': 0}");
}

static void pauses_and_freezes(const struct sandbox *box)
{
	struct process *writer;

	sandbox_tell(box, "PATCH", "/vm", "{'state': 'Paused'}");
	assert_contains(BLKVM(box, "exec", "true").err, "Paused");
	sandbox_tell(box, "PATCH", "/vm", "{'state': 'Resumed'}");
	assert_contains(sandbox_request(box, "PATCH", "/vm", rig_format("%60000s", "")), "413");
	assert_contains(sandbox_request(box, "PUT", "/vsock", "{}"), "after the machine has started");

	BLKVM_OK(box, "freeze", NULL);
	writer = process_start(sandbox_command(box, "exec", LIST("mkdir", "/thawed")));
	WAIT_UNTIL(BLKVM(box, "exec", "sh", "-c", "cat /proc/*/stat | grep '(mkdir) D'").status == 0);
	BLKVM_OK(box, "thaw", NULL);
	assert_int_equal(process_wait(writer), 0);
}

static void outlives_its_daemon(const struct sandbox *box, struct node *node)
{
	struct process *load =
		process_start(sandbox_command(box, "exec",
					      LIST("sh", "-ec",
						   "work() { until [ -e /dev/shm/enough ]; do"
						   " dd if=/bin/busybox of=/$1 bs=4k count=64 skip=$((n += "
						   "1, n %= 99)) oflag=direct conv=fsync status=none;"
						   " dd if=/$1 bs=64k iflag=direct status=none | cmp -n "
						   "262144 - /bin/busybox 0 $((n * 4096)); echo; done; };"
						   "work one & work two; wait $!")));

	for (int kills = 0; kills <= 2; kills++) {
		size_t lines = count_lines(process_log(load));

		WAIT_UNTIL(count_lines(process_log(load)) >= lines + 3 || !process_is_running(load));
		if (kills < 2) {
			node_kill(node);
			node_start(node);
		}
	}
	sandbox_check(box, "touch /dev/shm/enough");
	assert_int_equal(process_wait(load), 0);
	assert_string_equal(
		BLKVM(box, "exec", "sh", "-c", "dmesg | grep -E 'I/O error|EXT4-fs error|not a head'").out,
		"");
}

static void sees_its_disk_grow(const struct sandbox *box, struct node *node)
{
	CTL_OK(node, "resize", "root", "64M");
	sandbox_check(box, "until [ $(df -m / | awk 'END { print $2 }') -gt 50 ]; do sleep 0.5; done");
}

static void is_destroyed_with_its_node(const struct sandbox *box, struct node *node)
{
	sandbox_check(box, "echo 'written on A' >/note; sync");
	CTL_OK(node, "checkpoint", "root");
	process_stop(box->process, SIGKILL);
	node_wipe(node);
	WAIT_UNTIL(!path_exists(box->api));
}

static void goes_on_from_another_node(struct node *node)
{
	int keyboard_fd, terminal_fd;
	struct sandbox box;
	uint64_t before;

	CTL_OK(node, "attach", "root", "--force");
	CTL_OK(node, "detach", "root");
	assert_return_code(openpty(&keyboard_fd, &terminal_fd, NULL, NULL, NULL), 0);
	box = sandbox_run((struct process_spec){ .stdin_fd = terminal_fd },
			  LIST("--cpus", "2", "--volume", "root", "--socket", node->socket));
	sandbox_await_boot(&box);
	assert_string_equal(sandbox_check(&box, "cat /note"), "written on A");

	assert_true(terminal_is_raw(terminal_fd));
	dprintf(keyboard_fd, "echo $((6 * 7))nd\r");
	WAIT_UNTIL(strstr(process_log(box.process), "42nd"));

	/* Free-page reporting needs no request. */
	sandbox_check(&box, "dd if=/dev/zero of=/dev/shm/fill bs=1M count=64");
	before = guest_mib_on_host(&box);
	sandbox_check(&box, "rm /dev/shm/fill");
	WAIT_UNTIL(guest_mib_on_host(&box) + 32 <= before);

	sandbox_stop(&box);
	assert_false(terminal_is_raw(terminal_fd));
	assert_true(json_is_null(json_at(CTL_JSON(node, "info", "root"), "attachment")));
}

static void a_sandbox_works_and_outlives_its_node(void)
{
	const char *store = store_dir_url();
	struct node *node = NODE(.name = "a", .store = store);
	struct sandbox box;

	CTL_OK(node, "import", "root", sandbox_root_image(NULL));
	box = STEP(boot_by_curl(node_attach(node, "root", NULL)));
	STEP(has_what_it_was_given(&box));
	STEP(is_like_a_container(&box));
	STEP(is_confined(&box));
	STEP(has_its_devices_jailed(&box));
	STEP(runs_commands_side_by_side(&box));
	STEP(copies_both_ways(&box));
	STEP(passes_100_mb_through_exec(&box));
	STEP(talks_over_the_tap(&box));
	STEP(shrinks_by_its_balloon(&box));
	STEP(pauses_and_freezes(&box));
	STEP(outlives_its_daemon(&box, node));
	STEP(sees_its_disk_grow(&box, node));
	STEP(is_destroyed_with_its_node(&box, node));
	STEP(goes_on_from_another_node(NODE(.name = "b", .store = store)));
}

/* The script changes how the host appears to blkvm, in a mount namespace of its own. */
static void expect_complaint(const char *script, const char *complaint)
{
	struct output output =
		RUN("unshare", "--mount", "sh", "-ec",
		    rig_format("%s; exec setpriv --bounding-set=-all \"$0\" run --kernel \"$1\"", script),
		    program_need("blkvm"), sandbox_file("cloud", "vmlinuz"));

	assert_contains(output.err, complaint);
	assert_int_equal(output.status, 1);
}

static void an_unusable_kvm_is_explained(void)
{
	expect_complaint("mount -t tmpfs none /dev; touch /dev/null", "there is no /dev/kvm");
	expect_complaint("mount -t tmpfs none /dev; touch /dev/null /dev/kvm; chmod 0 /dev/kvm",
			 "no permission to use /dev/kvm");
	expect_complaint(
		rig_format("F=%s; sed -E 's/ (vmx|svm)//g' /proc/cpuinfo >$F; mount --bind $F /proc/cpuinfo",
			   temp_path("cpuinfo")),
		"neither vmx nor svm");
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		rig_test(an_unusable_kvm_is_explained),
		rig_test(a_sandbox_works_and_outlives_its_node),
	};

	kvm_enter(argv);
	if (argc > 1)
		cmocka_set_test_filter(argv[1]);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
