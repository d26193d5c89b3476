/* Device processes on real KVM: what their death or hang leaves running, and how they meet snapshots. */
#include <stdlib.h>
#include <string.h>

#include "tests/rig/rig.h"
#include "tests/rig/temp.h"
#include "tests/vmm-shim/jailed.h"
#include "tests/vmm-shim/saving.h"

#define SECOND_HOST "198.51.100.1"
#define SECOND_GUEST "198.51.100.2"
#define TAPS "--tap", "tap0", "--tap", "tap1"

static struct node *node;

/* The guest serves /dev/shm by HTTP on both of its interfaces. */
static struct sandbox boot(void)
{
	struct sandbox box;

	node = NODE(.cache_size = "512M");
	CTL_OK(node, "import", "root", sandbox_root_image(NULL));
	CTL_OK(node, "create", "counts", "--size", "1G");
	box = sandbox_run((struct process_spec){ 0 },
			  LIST("--socket", node->socket, "--volume", "root", "--volume", "counts", TAPS));
	sandbox_await_boot(&box);
	sandbox_check(&box,
		      "ip address add " GUEST_ADDRESS "/24 dev eth0; ip link set eth0 up;"
		      "ip address add " SECOND_GUEST "/24 dev eth1; ip link set eth1 up; httpd -h /dev/shm");
	return box;
}

/* A restored guest has new MAC addresses. */
static struct sandbox restore(const char *name)
{
	RUN_OK("ip", "neighbour", "flush", "all");
	return RESTORE(node, name, "--rm", TAPS);
}

static bool answers_ping(const char *address, const char *seconds)
{
	return RUN("busybox", "ping", "-c", "1", "-W", seconds, address).status == 0;
}

static unsigned long count_by_http(const char *address)
{
	return strtoul(RUN_OK("curl", "-sSf", "--noproxy", "*", rig_format("http://%s/count", address)), NULL,
		       10);
}

/* The counter advances only while its disk works. */
static void expect_counting(const char *address)
{
	unsigned long before;

	WAIT_UNTIL(answers_ping(address, "2"));
	before = count_by_http(address);
	WAIT_UNTIL((rig_sleep_ms(300), count_by_http(address) > before + 1));
}

static void signal_device(const struct sandbox *box, const char *name, int signal)
{
	assert_return_code(kill(child_named(box->process->pid, rig_format("blkvm-%s", name)), signal), 0);
}

static void await_stopped(const struct sandbox *box, const char *name, const char *how)
{
	WAIT_UNTIL(strstr(process_log(box->process),
			  rig_format("%s device has stopped: its process %s", name, how)));
	process_check(box->process);
}

static void a_killed_interface_stops_alone(const struct sandbox *box)
{
	expect_counting(GUEST_ADDRESS);
	signal_device(box, "net0", SIGKILL);
	await_stopped(box, "net0", "was ended by signal 9");
	assert_false(answers_ping(GUEST_ADDRESS, "2"));
	expect_counting(SECOND_GUEST);
	counter_await_progress(box);
}

static void a_killed_vsock_stops_alone(const struct sandbox *box)
{
	signal_device(box, "vsock", SIGKILL);
	await_stopped(box, "vsock", "was ended by signal 9");
	expect_counting(SECOND_GUEST);
	assert_contains(BLKVM(box, "exec", "true").err, "vsock");
	assert_contains(sandbox_request(box, "PUT", "/actions", "{'action_type': 'SendCtrlAltDel'}"),
			"the vsock device, which has stopped");
}

static void is_saved_and_stopped_without_them(const struct sandbox *box)
{
	pid_t survivor = child_named(box->process->pid, "blkvm-net1");

	SNAPSHOT(box, "maimed");
	assert_ptr_equal(json_at(SNAPSHOT(box, "disks", "--scope", "disk"), "frozen"), json_false());
	assert_contains(BLKVM(box, "stop", NULL).err, "cutting the power");
	assert_true(process_has_ended(survivor));
	assert_int_equal(process_wait(box->process), 0);
}

static void a_hung_interface_only_delays_a_snapshot(const struct sandbox *box)
{
	signal_device(box, "net1", SIGSTOP);
	SNAPSHOT(box, "hung");
	await_stopped(box, "net1", "has hung");
	expect_counting(GUEST_ADDRESS);
	/* The guest's driver resets the device. */
	sandbox_check(box,
		      "cd /sys/class/net/eth1/device; name=$(basename $(pwd -P)); echo $name >driver/unbind");
}

static void a_killed_monitor_leaves_nothing(const struct sandbox *box)
{
	pid_t vsock = child_named(box->process->pid, "blkvm-vsock");
	pid_t nic = child_named(box->process->pid, "blkvm-net0");

	process_stop(box->process, SIGKILL);
	WAIT_UNTIL(process_has_ended(vsock) && process_has_ended(nic));
	WAIT_UNTIL(!path_exists(box->api) && !path_exists(rig_format("%s.vsock", box->api)));
}

/* A guest that has panicked never answers, so its restore stays at the step that needs the vsock. */
static void save_panicked(const struct sandbox *box)
{
	process_start(sandbox_command(
		box, "exec",
		LIST("--", "sh", "-c", "echo 0 >/proc/sys/kernel/panic; echo c >/proc/sysrq-trigger")));
	WAIT_UNTIL(strstr(process_log(box->process), "Kernel panic"));
	SNAPSHOT(box, "panicked");
}

static void a_restore_that_loses_its_vsock_too_early_fails(void)
{
	struct sandbox box = restore("panicked");

	assert_contains(sandbox_request(&box, "GET", "/", NULL), "Running");
	signal_device(&box, "vsock", SIGKILL);
	assert_int_equal(process_wait(box.process), 1);
	assert_contains(process_log(box.process), "new identity: its vsock device has stopped");
}

static void a_machine_outlives_its_device_processes(void)
{
	struct sandbox box = STEP(boot());

	counter_start(&box);
	STEP(a_killed_interface_stops_alone(&box));
	STEP(a_killed_vsock_stops_alone(&box));
	STEP(is_saved_and_stopped_without_them(&box));
	box = STEP(restore("maimed"));
	counter_await_progress(&box);
	expect_counting(GUEST_ADDRESS);
	expect_counting(SECOND_GUEST);
	STEP(a_hung_interface_only_delays_a_snapshot(&box));
	STEP(save_panicked(&box));
	STEP(a_killed_monitor_leaves_nothing(&box));
	STEP(a_restore_that_loses_its_vsock_too_early_fails());
}

static const char *random_file(const char *size)
{
	const char *path = temp_path("random");

	RUN_OK("dd", "if=/dev/urandom", rig_format("of=%s", path), rig_format("bs=%s", size), "count=1",
	       "iflag=fullblock");
	return path;
}

static const char *sum_of(const char *path)
{
	return rig_format("%.32s", RUN_OK("md5sum", path));
}

/* A fault that waited for the pager counts as a major one. */
static void print_waits(const struct sandbox *box, const char *name)
{
	printf("    %s waited for a page %s", name,
	       RUN_OK("awk", "{ print $12, \"times\" }",
		      rig_format("/proc/%d/stat", child_named(box->process->pid, name))));
}

/*
 * httpd sends its file's pages without reading them, so the interface's process is the first to touch those.
 * Both devices receive into buffers that the guest offered before the snapshot.
 */
static void traffic_meets_pages_that_are_not_loaded(const struct sandbox *box, const char *served)
{
	const char *sent = random_file("1M"), *fetched = temp_path("fetched");
	struct process *fetch = process_start((struct process_spec){
		.argv = LIST("curl", "-sSf", "--noproxy", "*", "--retry", "100", "--retry-all-errors", "-o",
			     fetched, ("http://" GUEST_ADDRESS "/served")) });

	BLKVM_OK(box, "cp", sent, "guest:/dev/shm/sent");
	assert_int_equal(process_wait(fetch), 0);
	RUN_OK("cmp", served, fetched);
	assert_contains(sandbox_check(box, "md5sum /dev/shm/sent"), sum_of(sent));
	assert_contains(sandbox_check(box, "md5sum /dev/shm/served"), sum_of(served));
	sandbox_check(box, "cd /dev/shm; md5sum -c sums");
	print_waits(box, "blkvm-vsock");
	print_waits(box, "blkvm-net0");
}

/* The data stays unread in a socket, in pages that only the interface's process has written. */
static void leave_unread_in_guest(const struct sandbox *box, const char *path)
{
	sandbox_check(
		box, "cd /dev/shm; echo 'until [ -e go ]; do sleep 1; done; head -c 49152 >late; touch done' "
		     ">reader; setsid nc -l -p 5000 -e sh reader </dev/null >/dev/null 2>&1 &\n"
		     "until netstat -ltn | grep -q :5000; do sleep 0.2; done");
	SNAPSHOT(box, "before");
	process_start((struct process_spec){
		.argv = LIST("sh", "-c", ("exec busybox nc " GUEST_ADDRESS " 5000 <\"$0\""), path) });
	sandbox_check(box, "until netstat -tn | grep -qE '^tcp +4915[23] '; do sleep 0.5; done");
}

static void snapshots_and_restores_keep_what_devices_read_and_write(void)
{
	const char *served = random_file("4M"), *unread = random_file("48K");
	struct sandbox box = STEP(boot());
	json_t *changes;

	BLKVM_OK(&box, "cp", served, "guest:/dev/shm/served");
	/* Freed pages are not zeroes, so the buffers that are made of them must be loaded too. */
	sandbox_check(&box, "cd /dev/shm; dd if=/dev/urandom of=noise bs=1M count=4; for i in 1 2 3 4; do "
			    "cat noise noise noise noise >bulk$i; done; md5sum bulk* >sums");
	SNAPSHOT(&box, "full");
	sandbox_halt(&box);
	box = restore("full");
	STEP(traffic_meets_pages_that_are_not_loaded(&box, served));
	STEP(leave_unread_in_guest(&box, unread));
	changes = SNAPSHOT(&box, "after");
	assert_in_range(json_integer_at(changes, "memory_written_bytes"), 48 * KIB, 24 * MIB);
	sandbox_halt(&box);
	box = restore("after");
	assert_contains(
		sandbox_check(&box,
			      "cd /dev/shm; touch go; until [ -e done ]; do sleep 0.5; done; md5sum late"),
		sum_of(unread));
	sandbox_halt(&box);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_machine_outlives_its_device_processes),
		rig_test(snapshots_and_restores_keep_what_devices_read_and_write),
	};

	kvm_enter(argv);
	sandbox_make_tap();
	RUN_OK("ip", "tuntap", "add", "tap1", "mode", "tap");
	RUN_OK("ip", "address", "add", (SECOND_HOST "/24"), "dev", "tap1");
	RUN_OK("ip", "link", "set", "tap1", "up");
	if (argc > 1)
		cmocka_set_test_filter(argv[1]);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
