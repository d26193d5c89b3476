/* Real device processes under their real filters, with a fake guest and with this program as their monitor.
 */
#include <fcntl.h>
#include <linux/virtio_net.h>
#include <linux/virtio_vsock.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/diag.h"
#include "base/mem.h"
#include "tests/rig/process.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"
#include "tests/vmm-shim/jailed.h"
#include "vmm-shim/devices/balloon.h"
#include "vmm-shim/devices/vsock_proxy.h"
#include "vmm-shim/kvm/layout.h"
#include "vmm-shim/unix.h"

#define EVENTUALLY(condition) WAIT_UNTIL((fake_guest_turn(&guest), (condition)))

enum {
	RECEIVE,
	TRANSMIT,
	NET_HEADER = sizeof(struct virtio_net_hdr_v1),
	GUEST_CID = 7,
};

static const char frame[64] = "twelve bytes, and then what the frame carries";
static struct fake_guest guest;
static int wire_fd;
static const char *logged;

static void keep_line(enum diag_level level, const char *text)
{
	(void)level;
	logged = rig_format("%s%s\n", logged, text);
}

static int set_up(void **state)
{
	(void)state;
	fake_guest_init(&guest);
	logged = "";
	wire_fd = -1;
	return 0;
}

static int tear_down(void **state)
{
	(void)state;
	fake_guest_destroy(&guest);
	cleanup_close(&wire_fd);
	return 0;
}

static void start_driver(void)
{
	fake_guest_prepare(&guest, 0, 8);
	fake_guest_start(&guest);
}

static void start_nic(void)
{
	guest.device = jailed_nic_new(&guest, "net0", jail_for_tests(), &wire_fd);
	start_driver();
}

static struct virtio *new_vsock(const char *path)
{
	AUTO_CLOSE int listen_fd = unix_listen(path, NULL);
	struct device_jail jail = jail_for_tests();
	struct virtio *device;

	assert_return_code(vsock_proxy_new(guest.loop, &guest.ram,
					   &(struct vsock_config){ GUEST_CID, listen_fd }, -1, &jail, &device,
					   NULL),
			   0);
	assert_return_code(proxy_await_confined(device, NULL), 0);
	return device;
}

/* Gives the device a buffer, and the host's side a frame for it. */
static uint8_t *offer_and_send(void)
{
	uint8_t *buffer =
		guest.ram.base + FAKE_GUEST_OFFER(&guest, RECEIVE, { NULL, 2 * GUEST_PAGE_BYTES })->addr;

	fake_guest_kick(&guest, RECEIVE);
	assert_int_equal(write(wire_fd, frame, sizeof(frame)), sizeof(frame));
	return buffer;
}

static void expect_frame_in(const uint8_t *buffer)
{
	struct fake_guest_used used;

	WAIT_UNTIL(fake_guest_take(&guest, RECEIVE, &used));
	assert_ptr_equal(used.data, buffer);
	assert_memory_equal(buffer + NET_HEADER, frame + NET_HEADER, sizeof(frame) - NET_HEADER);
}

static void expect_traffic_both_ways(void)
{
	struct fake_guest_used used;
	char sent[sizeof(frame)];

	expect_frame_in(offer_and_send());
	FAKE_GUEST_OFFER(&guest, TRANSMIT, { frame, sizeof(frame) });
	fake_guest_kick(&guest, TRANSMIT);
	WAIT_UNTIL(fake_guest_take(&guest, TRANSMIT, &used));
	assert_int_equal(read(wire_fd, sent, sizeof(sent)), sizeof(sent));
	assert_memory_equal(sent, frame, sizeof(frame));
	assert_int_equal(read(wire_fd, sent, sizeof(sent)), -1);
	WAIT_UNTIL(fake_guest_was_interrupted(&guest));
}

static bool was_recorded(const void *start)
{
	struct pageset written = pageset_new(FAKE_GUEST_RAM_BYTES / GUEST_PAGE_BYTES);
	bool found;

	ram_take_written(&guest.ram, &written);
	found = pageset_has(&written, ((const uint8_t *)start - guest.ram.base) / GUEST_PAGE_BYTES);
	pageset_free(&written);
	return found;
}

/* Each has its standard streams on /dev/null, a loop, an interrupt, its queues, its link and one socket. */
static void a_process_has_only_what_its_device_needs(void **state)
{
	AUTO_CLOSE int file_fd = open(temp_file("not for a device"), O_RDONLY);
	struct virtio *second, *vsock = new_vsock(temp_path("v.sock"));
	AUTO_CLOSE int second_wire_fd = -1;
	pid_t pids[3];

	(void)state;
	start_nic();
	second = jailed_nic_new(&guest, "net1", jail_for_tests(), &second_wire_fd);
	pids[0] = child_named(getpid(), "blkvm-net0");
	pids[1] = child_named(getpid(), "blkvm-net1");
	pids[2] = child_named(getpid(), "blkvm-vsock");
	for (size_t i = 0; i < 3; i++) {
		assert_string_equal(descriptor_kinds(pids[i]),
				    rig_format("eventfd*%d eventpoll*1 null*3 socket*2", i < 2 ? 4 : 5));
		expect_jailed(pids[i]);
		expect_apart(pids[i], pids[(i + 1) % 3]);
	}
	virtio_free(vsock);
	virtio_free(second);
	assert_true(process_has_ended(pids[1]) && process_has_ended(pids[2]));
	expect_traffic_both_ways();
	assert_string_equal(logged, "");
}

static void a_held_process_leaves_memory_alone_and_logs_what_it_writes_later(void **state)
{
	uint8_t *buffer;

	(void)state;
	start_nic();
	expect_traffic_both_ways();
	fake_guest_hold(&guest, true);
	buffer = offer_and_send();
	was_recorded(buffer);
	/* By its second answer the process has been through its loop with the frame waiting. */
	fake_guest_hold(&guest, true);
	fake_guest_hold(&guest, true);
	assert_true(mem_is_zero(buffer, sizeof(frame)));
	assert_false(was_recorded(buffer));
	fake_guest_hold(&guest, false);
	expect_frame_in(buffer);
	assert_true(was_recorded(buffer));
}

static void the_vsock_takes_connections_from_its_socket_and_from_the_monitor(void **state)
{
	const char *path = temp_path("v.sock");
	const struct virtio_vsock_hdr *request;
	struct fake_guest_used used;
	int pair[2];

	(void)state;
	guest.device = new_vsock(path);
	/* This caller comes too early, as one may during a restore, and must not be turned away. */
	AUTO_CLOSE int caller_fd = unix_dial(path);
	vsock_proxy_defer_port(guest.device, 52);
	assert_int_equal(write(caller_fd, "CONNECT 52\n", 11), 11);
	assert_return_code(virtio_restore(guest.device, *state, NULL), 0);
	assert_return_code(socketpair(AF_UNIX, SOCK_STREAM, 0, pair), 0);
	assert_int_equal(write(pair[0], "CONNECT 53\n", 11), 11);
	vsock_proxy_adopt(guest.device, pair[1]);
	for (uint32_t port = 53; port >= 52; port--) {
		FAKE_GUEST_OFFER(&guest, RECEIVE, { NULL, 2 * GUEST_PAGE_BYTES });
		fake_guest_kick(&guest, RECEIVE);
		WAIT_UNTIL(fake_guest_take(&guest, RECEIVE, &used));
		request = (const void *)used.data;
		assert_int_equal(request->dst_port, port);
		assert_true(was_recorded(request));
		vsock_proxy_admit_deferred(guest.device);
	}
	close(pair[0]);
}

/* Leaves in *state what a vsock in the monitor itself saves, as in the snapshots of earlier releases. */
static int with_saved_vsock(void **state)
{
	static struct virtio_saved saved;

	set_up(state);
	assert_return_code(vsock_new(guest.loop, &guest.ram, &(struct vsock_config){ GUEST_CID, -1 },
				     &guest.device, NULL),
			   0);
	start_driver();
	virtio_save(guest.device, &saved);
	virtio_free(guest.device);
	guest.device = NULL;
	*state = &saved;
	return 0;
}

static void a_guest_s_fault_stops_the_device_until_it_is_reset(void **state)
{
	(void)state;
	start_nic();
	FAKE_GUEST_OFFER(&guest, TRANSMIT, { frame, sizeof(frame) })->addr = FAKE_GUEST_RAM_BYTES;
	fake_guest_kick(&guest, TRANSMIT);
	EVENTUALLY(fake_guest_is_broken(&guest));
	assert_contains(logged,
			"net0: the guest's network device is stopped until it is reset: a buffer lies");
	start_driver();
	expect_traffic_both_ways();
	assert_false(fake_guest_is_broken(&guest));
}

static void a_killed_device_is_saved_and_works_again_when_restored(void **state)
{
	struct virtio_saved saved;

	(void)state;
	start_nic();
	expect_traffic_both_ways();
	expect_traffic_both_ways();
	kill(child_named(getpid(), "blkvm-net0"), SIGKILL);
	fake_guest_hold(&guest, true);
	assert_contains(logged, "net0 device has stopped: its process was ended by signal 9");
	virtio_save(guest.device, &saved);
	fake_guest_hold(&guest, false);
	fake_guest_write(&guest, VIRTIO_MMIO_STATUS, 0);
	virtio_free(guest.device);
	close(wire_fd);

	guest.device = jailed_nic_new(&guest, "net0", jail_for_tests(), &wire_fd);
	assert_return_code(virtio_restore(guest.device, &saved, NULL), 0);
	expect_traffic_both_ways();
}

static void a_hung_process_is_killed_unless_it_may_be_waiting_for_a_page(void **state)
{
	struct device_jail jail = jail_for_tests();
	pid_t pid;

	(void)state;
	jail.ping_ns = NS_PER_MS;
	guest.device = jailed_nic_new(&guest, "net0", jail, &wire_fd);
	pid = child_named(getpid(), "blkvm-net0");
	kill(pid, SIGSTOP);
	guest.ram.is_loading = true;
	start_driver();
	for (int turn = 0; turn < 20; turn++)
		loop_turn(guest.loop, NS_PER_S);
	assert_false(proxy_has_stopped(guest.device));
	guest.ram.is_loading = false;
	/* A reset must not return while the process could still write to the guest's memory. */
	fake_guest_write(&guest, VIRTIO_MMIO_STATUS, 0);
	assert_true(process_has_ended(pid));
	assert_contains(logged, "net0 device has stopped: its process has hung, and was killed");
}

enum mischief {
	OPEN_A_FILE,
	SEND_TOO_LITTLE,
	SEND_TOO_MUCH,
	SEND_REPORTS, /* a hundred of the type in the command's value, each with a descriptor */
};

static const char *forbidden_path;

/* Runs in the process, whose only socket is its link. */
static void misbehave(struct virtio *device, uint32_t verb, uint32_t value, int no_fd)
{
	struct device_report reports[2] = { { .type = value, .value = DIAG_WARN } };
	size_t len = sizeof(*reports) + (verb == SEND_TOO_MUCH) - (verb == SEND_TOO_LITTLE);

	(void)no_fd;
	if (verb == OPEN_A_FILE)
		creat(forbidden_path, 0600);
	memset(reports[0].text, 'x', sizeof(reports[0].text));
	for (int i = 0; i < 100 * 64; i++)
		unix_send(i % 64, reports, len, &device->irq_fd, 1, 0);
}

static int make_balloon(const void *arg, struct loop *loop, const struct ram *ram, struct virtio **out,
			struct err *err)
{
	return arg ? err_set(err, -ENOSPC, "%s", (const char *)arg)
		   : balloon_new(loop, ram, &(struct balloon_spec){ 0 }, out, err);
}

static void start_rogue(enum mischief verb, uint32_t value)
{
	struct device_recipe recipe = { "rogue", { -1, -1 }, NULL, make_balloon, misbehave };
	struct device_jail jail = jail_for_tests();

	if (guest.device)
		virtio_free(guest.device);
	logged = "";
	jail.ping_ns = 3600 * NS_PER_S;
	assert_return_code(proxy_new(guest.loop, &guest.ram, &recipe, &jail, &guest.device, NULL), 0);
	assert_return_code(proxy_await_confined(guest.device, NULL), 0);
	fake_guest_turn(&guest);
	proxy_command(guest.device, verb, value, -1);
}

static void a_process_that_opens_a_file_is_ended(void **state)
{
	(void)state;
	forbidden_path = temp_path("file");
	start_rogue(OPEN_A_FILE, 0);
	EVENTUALLY(strstr(logged, "rogue device has stopped"));
	assert_contains(logged, rig_format("rogue: ended by seccomp, for system call %d", SYS_creat));
	assert_false(path_exists(forbidden_path));
}

static void a_process_that_sends_a_bad_message_is_killed(void **state)
{
	static const uint32_t cases[][2] = { { SEND_TOO_LITTLE, REPORT_LOG },
					     { SEND_TOO_MUCH, REPORT_LOG },
					     { SEND_REPORTS, REPORT_PONG },
					     { SEND_REPORTS, REPORT_MADE },
					     { SEND_REPORTS, UINT32_MAX } };

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
		start_rogue(cases[i][0], cases[i][1]);
		EVENTUALLY(*logged);
		assert_contains(logged, "its process has sent a bad message, and was killed");
	}
}

static size_t count_own_descriptors(void)
{
	size_t count = 0;

	for (int fd = 0; fd < 1024; fd++)
		count += fcntl(fd, F_GETFD) >= 0;
	return count;
}

static void a_process_can_fill_neither_the_log_nor_the_monitor_s_descriptors(void **state)
{
	size_t before;

	(void)state;
	start_rogue(SEND_REPORTS, REPORT_LOG);
	before = count_own_descriptors();
	fake_guest_hold(&guest, true);
	assert_int_equal(count_lines(logged), 20);
	assert_int_equal(count_own_descriptors(), before);
}

static int refuse_entry(void *owner, uint32_t id, struct err *err)
{
	(void)owner;
	(void)id;
	return err_set(err, -EPERM, "no jail");
}

static void a_process_that_cannot_start_says_why(void **state)
{
	struct device_recipe recipe = { "odd", { -1, -1 }, "no room", make_balloon };
	struct device_jail jail = { .enter = refuse_entry };
	struct err err;

	(void)state;
	assert_int_equal(proxy_new(guest.loop, &guest.ram, &recipe, &jail, &guest.device, &err), -ENOSPC);
	assert_string_equal(err.text, "the odd device: no room");
	recipe.arg = NULL;
	assert_return_code(proxy_new(guest.loop, &guest.ram, &recipe, &jail, &guest.device, &err), 0);
	assert_int_equal(proxy_await_confined(guest.device, &err), -EPERM);
	assert_string_equal(err.text, "the odd device: no jail");
}

/* The process is stopped, so it cannot be noticing that its link has closed. */
static void no_process_outlives_a_killed_monitor(void **state)
{
	pid_t monitor = fork(), device;
	int status;

	(void)state;
	if (monitor == 0) {
		jailed_nic_new(&guest, "net0", jail_for_tests(), &wire_fd);
		raise(SIGSTOP);
		_exit(EXIT_FAILURE);
	}
	assert_int_equal(waitpid(monitor, &status, WUNTRACED), monitor);
	device = child_named(monitor, "blkvm-net0");
	kill(device, SIGSTOP);
	WAIT_UNTIL(strstr(temp_read(rig_format("/proc/%d/stat", device), NULL), ") T "));
	kill(monitor, SIGKILL);
	assert_int_equal(waitpid(monitor, &status, 0), monitor);
	WAIT_UNTIL(process_has_ended(device));
}

#define TEST(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_process_has_only_what_its_device_needs),
		TEST(a_held_process_leaves_memory_alone_and_logs_what_it_writes_later),
		cmocka_unit_test_setup_teardown(
			the_vsock_takes_connections_from_its_socket_and_from_the_monitor, with_saved_vsock,
			tear_down),
		TEST(a_guest_s_fault_stops_the_device_until_it_is_reset),
		TEST(a_killed_device_is_saved_and_works_again_when_restored),
		TEST(a_hung_process_is_killed_unless_it_may_be_waiting_for_a_page),
		TEST(a_process_that_opens_a_file_is_ended),
		TEST(a_process_that_sends_a_bad_message_is_killed),
		TEST(a_process_can_fill_neither_the_log_nor_the_monitor_s_descriptors),
		TEST(a_process_that_cannot_start_says_why),
		TEST(no_process_outlives_a_killed_monitor),
	};

	diag_divert(DIAG_INFO, keep_line);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
