/* Under a supervisor that stores descriptors, front ends go through restarts without reconnecting. */
#include <fcntl.h>
#include <grp.h>
#include <linux/sockios.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/mem.h"
#include "tests/daemon/supervisor.h"
#include "tests/e2e/model.h"
#include "tests/guest/guest.h"
#include "tests/vhost/bed.h"

#define DISK_BYTES (8 * MIB)
#define BLOCK 4096
#define NOBODY 65534

static const struct vhost_driver_options firecracker = {
	.buffer_bytes = 4 * MIB,
	.without_features = VHOST_FIRECRACKER_LACKS & ~VHOST_BIT(VIRTIO_BLK_F_FLUSH),
	.without_protocol = ~VHOST_BIT(VHOST_PROTOCOL_CONFIG),
};

static const char *new_disk(struct node *node, const char *name)
{
	CTL_OK(node, "create", name, "--size", "8M");
	return node_attach(node, name, NULL);
}

/* Makes a round trip through the daemon's loop, after which it has handled every message that it has read. */
static void settle(struct node *node, struct vhost_driver *driver)
{
	int unread = 0;

	WAIT_UNTIL(ioctl(driver->front.fd, SIOCOUTQ, &unread) == 0 && unread == 0);
	CTL_OK(node, "status");
}

static struct vhost_driver *connect_to(struct node *node, const char *path,
				       struct vhost_driver_options options)
{
	struct vhost_driver *driver = bed_driver(path, options, true);

	settle(node, driver);
	return driver;
}

static bool is_hung_up(const struct vhost_driver *driver)
{
	return poll(&(struct pollfd){ driver->front.fd, POLLRDHUP }, 1, 0) == 1;
}

static void verified_io_goes_through_twenty_restarts(void)
{
	struct node *node = node_new((struct node_spec){ .options = LIST("--checkpoint-interval", "200ms") });
	struct supervisor *supervisor = supervisor_start(node);
	struct model *bare = model_new(DISK_BYTES, rig_setting("SEED", 1));
	struct model *tracked = model_new(DISK_BYTES, rig_setting("SEED", 1) + 1);

	model_connect_for_good(bare, new_disk(node, "bare"), VHOST_BIT(VHOST_PROTOCOL_INFLIGHT));
	model_connect_for_good(tracked, new_disk(node, "tracked"), 0);
	for (int repeat = 0; repeat < 20; repeat++) {
		model_run(tracked, 60);
		model_run(bare, 60);
		supervisor_signal(supervisor, repeat % 2 ? SIGTERM : SIGKILL);
		supervisor_spawn(supervisor);
		if (repeat % 4 == 0) {
			/* This one dies at some point of its start. */
			rig_sleep_ms(10 * repeat);
			supervisor_signal(supervisor, SIGKILL);
			supervisor_spawn(supervisor);
		}
		supervisor_await(supervisor);
		assert_int_equal(supervisor_count(supervisor), 2);
	}
	model_verify(bare);
	model_verify(tracked);
	model_disconnect(bare);
	model_disconnect(tracked);
	WAIT_UNTIL(supervisor_count(supervisor) == 0);
}

static void linux_under_a_qemu_that_never_reconnects_notices_nothing(void)
{
	struct node *node = node_new((struct node_spec){ 0 });
	struct supervisor *supervisor = supervisor_start(node);
	struct guest *guest = GUEST(.disks = LIST(new_disk(node, "disk")));

	guest_check(guest, "head -c 256k /dev/urandom >/tmp/data");
	for (int repeat = 0; repeat < 4; repeat++) {
		guest_begin(guest,
			    rig_format("dd if=/tmp/data of=/dev/vda bs=4k seek=%d oflag=direct && "
				       "dd if=/dev/vda bs=4k skip=%d count=64 iflag=direct | cmp - /tmp/data",
				       repeat, repeat));
		supervisor_restart(supervisor, repeat % 2 ? SIGTERM : SIGKILL);
		assert_int_equal(guest_finish(guest).status, 0);
	}
	guest_check_no_disk_errors(guest);
}

/*
 * The flush waits for the locked store, so later requests overtake it, and GET_VRING_BASE waits for the
 * flush.
 */
static void a_stalled_request_and_a_waiting_message_each_finish_once(void)
{
	const char *store = temp_path("store");
	struct node *node = node_new((struct node_spec){ .store = rig_format("file://%s", store) });
	struct supervisor *supervisor = supervisor_start(node);
	struct vhost_driver_options options = firecracker;
	struct vhost_request flush = { VIRTIO_BLK_T_FLUSH };
	struct vhost_ring_state ring = { 0 };
	struct vhost_message reply = { 0 };
	struct vhost_front_ring again;
	struct vhost_driver *driver;
	int locks;

	CTL_OK(node, "create", "disk", "--size", "8M", "--durability", "store");
	options.first_index = 65534;
	driver = connect_to(node, node_attach(node, "disk", NULL), options);
	locks = open(rig_format("%s/.locks", store), O_RDWR | O_CLOEXEC);
	assert_int_equal(fcntl(locks, F_OFD_SETLKW, &(struct flock){ .l_type = F_WRLCK }), 0);
	bed_submit(driver, 0, VIRTIO_BLK_T_OUT, 0);
	bed_reap(driver, 0);
	MUST(vhost_driver_submit(driver, 0, &flush));
	for (uint64_t block = 1; block <= 2; block++) {
		bed_submit(driver, 0, VIRTIO_BLK_T_IN, block);
		assert_int_equal(bed_reap(driver, 0)->offset_bytes, block * BLOCK);
		supervisor_restart(supervisor, SIGKILL);
	}
	MUST(vhost_message_send(
		driver->front.fd,
		(struct vhost_header){ VHOST_USER_GET_VRING_BASE, VHOST_FLAG_VERSION, sizeof(ring) }, &ring,
		NULL, 0, &why));
	settle(node, driver);
	supervisor_restart(supervisor, SIGKILL);
	assert_false(fd_is_readable(driver->front.fd));

	close(locks);
	assert_int_equal(bed_reap(driver, 0)->type, VIRTIO_BLK_T_FLUSH);
	MUST(vhost_front_await(&driver->front, VHOST_USER_GET_VRING_BASE, sizeof(ring), &reply, &why));
	assert_int_equal(reply.payload.state.value, 2);
	assert_int_equal(driver->rings[0].vring.used->idx, 2);

	settle(node, driver);
	supervisor_restart(supervisor, SIGKILL);
	assert_false(fd_is_readable(driver->front.fd));
	again = vhost_driver_describe_ring(driver, 0);
	MUST(vhost_front_start_ring(&driver->front, &again, &why));
	bed_check_io(driver, 0);
}

static void half_a_message_and_the_notice_of_a_resize_survive(void)
{
	struct node *node = node_new((struct node_spec){ 0 });
	struct supervisor *supervisor = supervisor_start(node);
	struct vhost_driver *driver =
		connect_to(node, new_disk(node, "disk"), (struct vhost_driver_options){ 0 });
	struct vhost_header question = { VHOST_USER_GET_QUEUE_NUM, VHOST_FLAG_VERSION, 0 };
	struct vhost_message reply = { 0 };

	assert_int_equal(send(driver->front.fd, &question, 5, 0), 5);
	settle(node, driver);
	supervisor_restart(supervisor, SIGKILL);
	assert_int_equal(send(driver->front.fd, (char *)&question + 5, 7, 0), 7);
	MUST(vhost_front_await(&driver->front, VHOST_USER_GET_QUEUE_NUM, 8, &reply, &why));
	assert_int_equal(reply.payload.number, VHOST_QUEUES_MAX);

	CTL_OK(node, "resize", "disk", "16M");
	WAIT_UNTIL(vhost_front_take_notice(&driver->front, &why) == 1);
	MUST(vhost_driver_read_config(driver, &why));
	assert_int_equal(driver->size_bytes, 16 * MIB);
	bed_check_io(driver, 0);
}

static void a_kill_amid_messages_answers_each_once_or_hangs_up(void)
{
	struct node *node = node_new((struct node_spec){ 0 });
	struct supervisor *supervisor = supervisor_start(node);
	const char *path = new_disk(node, "disk");
	struct vhost_header questions[100];

	for (size_t i = 0; i < ARRAY_LEN(questions); i++)
		questions[i] =
			(struct vhost_header){ i % 2 ? VHOST_USER_GET_QUEUE_NUM : VHOST_USER_GET_FEATURES,
					       VHOST_FLAG_VERSION };
	for (unsigned repeat = 0; repeat < 6; repeat++) {
		struct vhost_driver *driver = connect_to(node, path, firecracker);

		assert_int_equal(send(driver->front.fd, questions, sizeof(questions), 0), sizeof(questions));
		usleep(200 * repeat);
		supervisor_restart(supervisor, SIGKILL);
		if (is_hung_up(driver)) {
			assert_contains(node_log(node), "died amid one of its messages");
		} else {
			for (size_t i = 0; i < ARRAY_LEN(questions); i++)
				MUST(vhost_front_await(&driver->front, questions[i].id, 8,
						       &(struct vhost_message){ 0 }, &why));
			bed_check_io(driver, 0);
			assert_false(fd_is_readable(driver->front.fd));
		}
		bed_close(driver);
		WAIT_UNTIL(supervisor_count(supervisor) == 0);
	}
}

struct talker {
	struct vhost_driver *driver;
	atomic_uint answers;
	atomic_bool must_stop, has_failed;
};

static void *talk(void *arg)
{
	struct talker *talker = arg;

	for (uint64_t features; !talker->must_stop && !talker->has_failed; talker->answers++)
		talker->has_failed = vhost_front_get_number(&talker->driver->front, VHOST_USER_GET_FEATURES,
							    &features, NULL) < 0;
	return NULL;
}

static void a_stop_lets_a_queue_thread_finish_its_message(void)
{
	static struct talker talker;
	struct node *node =
		node_new((struct node_spec){ .options = LIST("--io-threads", "2", "--stop-timeout", "0") });
	struct supervisor *supervisor = supervisor_start(node);
	pthread_t thread;

	talker.driver = connect_to(node, new_disk(node, "disk"), firecracker);
	assert_int_equal(pthread_create(&thread, NULL, talk, &talker), 0);
	for (int repeat = 0; repeat < 6 && !talker.has_failed; repeat++) {
		unsigned before = talker.answers;

		WAIT_UNTIL(talker.has_failed || talker.answers > before + 100);
		supervisor_restart(supervisor, SIGTERM);
	}
	talker.must_stop = true;
	pthread_join(thread, NULL);
	assert_false(talker.has_failed);
	bed_check_io(talker.driver, 0);
}

static void a_migration_goes_on_logging(void)
{
	struct node *node = node_new((struct node_spec){ 0 });
	struct supervisor *supervisor = supervisor_start(node);
	struct vhost_driver *driver =
		connect_to(node, new_disk(node, "disk"), (struct vhost_driver_options){ 0 });
	uint64_t page = bed_guest_address(driver, driver->buffer) / VHOST_LOG_PAGE_BYTES;
	AUTO_CLOSE int log = memfd_create("log", MFD_CLOEXEC);
	uint8_t marks = 0;

	assert_int_equal(ftruncate(log, MIB), 0);
	MUST(vhost_front_set_log(&driver->front, log, MIB, &why));
	MUST(vhost_front_set_features(&driver->front, driver->features | VHOST_BIT(VHOST_FEATURE_LOG_ALL),
				      &why));
	settle(node, driver);
	supervisor_restart(supervisor, SIGKILL);
	bed_submit(driver, 0, VIRTIO_BLK_T_IN, 0);
	bed_reap(driver, 0);
	assert_int_equal(pread(log, &marks, 1, (off_t)(page / 8)), 1);
	assert_true(marks & 1 << page % 8);
}

static void the_front_end_that_had_the_disk_keeps_it(void)
{
	struct node *node = node_new((struct node_spec){ 0 });
	struct supervisor *supervisor = supervisor_start(node);
	const char *path = new_disk(node, "disk");
	struct vhost_driver *runner = connect_to(node, path, firecracker);

	for (int repeat = 0; repeat < 3; repeat++) {
		struct vhost_driver *waiter = connect_to(node, path, firecracker);

		bed_submit(waiter, 0, VIRTIO_BLK_T_IN, 0);
		supervisor_restart(supervisor, SIGKILL);
		bed_check_io(runner, 0);
		assert_int_equal(waiter->rings[0].vring.used->idx, 0);
		bed_close(runner);
		runner = waiter;
		bed_reap(runner, 0);
	}
}

static void what_cannot_be_resumed_is_hung_up_and_dropped(void)
{
	struct node *node = node_new((struct node_spec){ 0 });
	struct supervisor *supervisor = supervisor_start(node);
	struct vhost_driver *detached = connect_to(node, new_disk(node, "detached"), firecracker);
	struct vhost_driver *gone = connect_to(node, new_disk(node, "gone"), firecracker);
	struct vhost_driver *wiped = connect_to(node, new_disk(node, "wiped"), firecracker);
	struct vhost_driver *wide =
		connect_to(node, new_disk(node, "wide"),
			   (struct vhost_driver_options){ .queue_count = 130, .queue_size = 4 });

	assert_contains(node_log(node), "wide: a front end's connection will not outlive a restart");
	CTL_OK(node, "detach", "detached");
	assert_true(is_hung_up(detached));
	supervisor_signal(supervisor, SIGKILL);
	assert_int_equal(supervisor_count(supervisor), 3);
	assert_true(is_hung_up(wide));
	bed_close(gone);
	supervisor_spawn(supervisor);
	WAIT_UNTIL(supervisor_count(supervisor) == 1);
	supervisor_await(supervisor);
	assert_false(is_hung_up(wiped));

	supervisor_signal(supervisor, SIGKILL);
	node_wipe(node);
	supervisor_store(supervisor, "foreign", open("/dev/null", O_RDONLY | O_CLOEXEC));
	supervisor_spawn(supervisor);
	supervisor_await(supervisor);
	assert_true(is_hung_up(wiped));
	assert_int_equal(supervisor_count(supervisor), 1);
	assert_contains(node_log(node), "which is no longer served");
}

static void come_and_go(const char *path, unsigned times)
{
	struct sockaddr_un address;

	MUST(vhost_socket_address(path, &address, &why));
	while (times--) {
		AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
		char end;

		assert_int_equal(connect(fd, (struct sockaddr *)&address, sizeof(address)), 0);
		shutdown(fd, SHUT_WR);
		assert_int_equal(read(fd, &end, 1), 0);
	}
}

/* More connections than the supervisor's socket has room for notices, while it reads none. */
static void many_front_ends_take_one_descriptor_each_and_a_busy_supervisor_stalls_nobody(void)
{
	size_t count = rig_setting("DISKS", 40);
	struct node *node = node_new((struct node_spec){ 0 });
	struct supervisor *supervisor = supervisor_start(node);
	AUTO_FREE struct vhost_driver **drivers = mem_zalloc(count, sizeof(*drivers));
	char *names;

	come_and_go(new_disk(node, "base"), 9000);
	names = rig_format("%s",
			   CTL_OK(node, "fork", "base", "--count", rig_format("%zu", count), "--ephemeral"));
	for (size_t i = 0; i < count; i++) {
		MUST(vhost_driver_open(node_attach(node, strsep(&names, "\n"), NULL), &firecracker,
				       &drivers[i], &why));
		bed_check_io(drivers[i], 0);
	}
	WAIT_UNTIL(supervisor_count(supervisor) == count);
	supervisor_restart(supervisor, SIGKILL);
	for (size_t i = 0; i < count; i++) {
		bed_check_io(drivers[i], 0);
		vhost_driver_close(drivers[i]);
	}
	WAIT_UNTIL(supervisor_count(supervisor) == 0);
}

/*
 * The main function of a copy of this program that plays a jailed VMM. It writes and reads back a block for
 * each byte on its stdin.
 */
static int be_jailed(const char *jail, gid_t group)
{
	struct vhost_driver_options options = { .without_features = VHOST_FIRECRACKER_LACKS,
						.without_protocol = firecracker.without_protocol };
	uint8_t written[BLOCK], back[BLOCK];
	struct vhost_driver *driver = NULL;
	char letter;

	if (chroot(jail) < 0 || chdir("/") < 0 || setgroups(0, NULL) < 0 || setgid(group) < 0 ||
	    setuid(NOBODY) < 0)
		return err_sys(&why, "cannot enter the jail");
	if (vhost_driver_open("/disk.sock", &options, &driver, &why) < 0)
		return why.code;
	while (read(STDIN_FILENO, &letter, 1) == 1) {
		memset(written, letter, BLOCK);
		if (vhost_driver_write(driver, 0, written, BLOCK, &why) < 0 ||
		    vhost_driver_read(driver, 0, back, BLOCK, &why) < 0)
			return why.code;
		dprintf(STDOUT_FILENO, "%s %c\n", memcmp(written, back, BLOCK) ? "wrong" : "right", letter);
	}
	return 0;
}

static void another_user_in_a_chroot_can_use_its_socket(void)
{
	if (geteuid() != 0)
		rig_skip("only root can enter a chroot as another user");

	struct node *node = node_new((struct node_spec){ 0 });
	struct supervisor *supervisor = supervisor_start(node);
	const char *jail = temp_dir(), *away = temp_path("out of the daemon's reach");
	struct process *vmm;
	int ends[2];

	assert_int_equal(chmod(jail, 0755), 0);
	CTL_OK(node, "create", "disk", "--size", "8M");
	CTL_OK(node, "attach", "disk", "--path", rig_format("%s/disk.sock", jail), "--mode", "660", "--group",
	       "4242");
	assert_contains(RUN("/proc/self/exe", jail, "4243").err, "Permission denied");

	assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
	vmm = process_start(
		(struct process_spec){ .argv = LIST("/proc/self/exe", jail, "4242"), .stdin_fd = ends[0] });
	for (const char *letter = "abc"; *letter; letter++) {
		assert_int_equal(write(ends[1], letter, 1), 1);
		WAIT_UNTIL(strstr(process_log(vmm), rig_format("right %c", *letter)));
		assert_contains(CTL_OK(node, "info", "disk"), "set the drive's cache_type to Writeback");
		if (*letter == 'b')
			assert_int_equal(rename(jail, away), 0);
		supervisor_restart(supervisor, *letter == 'a' ? SIGKILL : SIGTERM);
	}
	assert_int_equal(rename(away, jail), 0);
	CTL_OK(node, "attach", "disk");
	close(ends[0]);
	close(ends[1]);
	assert_int_equal(process_wait(vmm), 0);
	bed_check_io(connect_to(node, rig_format("%s/disk.sock", jail), firecracker), 0);
}

static int status_of_start(struct supervisor *supervisor, struct node *node, const char *const *options)
{
	node->spec.options = options;
	supervisor_spawn(supervisor);
	return process_wait(node->process);
}

/* The unit gives up after status 2, and tries again after 1. */
static void a_wrong_setting_is_final_unless_a_front_end_waits(void)
{
	const char *const *const mistakes[] = {
		LIST("--driect"),
		LIST("--key-file", temp_path("absent")),
		LIST("--memory", "1M"),
	};
	struct node *node = node_new((struct node_spec){ 0 });
	struct supervisor *supervisor = supervisor_start(node);
	struct model *model = model_new(DISK_BYTES, 1);
	const char *store = node->spec.store, *data_dir = node->spec.data_dir;

	model_connect_for_good(model, new_disk(node, "disk"), 0);
	model_run(model, 20);
	model_drain(model);
	supervisor_signal(supervisor, SIGKILL);
	for (size_t i = 0; i < ARRAY_LEN(mistakes); i++)
		assert_int_equal(status_of_start(supervisor, node, mistakes[i]), 1);
	node->spec.options = NULL;
	supervisor_spawn(supervisor);
	supervisor_await(supervisor);
	model_verify(model);

	supervisor_signal(supervisor, SIGKILL);
	model_disconnect(model);
	assert_int_equal(supervisor_count(supervisor), 1);
	for (size_t i = 0; i < ARRAY_LEN(mistakes); i++)
		assert_int_equal(status_of_start(supervisor, node, mistakes[i]), 2);
	node->spec.store = store_dir_url();
	assert_int_equal(status_of_start(supervisor, node, NULL), 2);
	node->spec.store = store;
	NODE(.data_dir = data_dir);
	assert_int_equal(status_of_start(supervisor, node, NULL), 1);
	assert_contains(node_log(node), "in use by another blkd");
}

static void a_store_or_credentials_that_are_late_are_tried_again(void)
{
	const char *config = temp_path("config"), *text = "[default]\ncredential_process = false\n";
	struct node *node =
		node_new((struct node_spec){ .env = LIST("AWS_ENDPOINT_URL=http://127.0.0.1:1",
							 rig_format("AWS_CONFIG_FILE=%s", config)) });
	struct supervisor *supervisor = supervisor_start(node);

	supervisor_signal(supervisor, SIGKILL);
	node->spec.data_dir = temp_dir();
	node->spec.store = rig_format("file://%s", temp_path("unmounted"));
	assert_int_equal(status_of_start(supervisor, node, LIST("--read-only")), 1);
	assert_contains(node_log(node), "unmounted");

	temp_write(config, text, strlen(text));
	node->spec.store = "s3://disks";
	assert_int_equal(status_of_start(supervisor, node, NULL), 1);
	assert_contains(node_log(node), "credential_process");
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		rig_test(verified_io_goes_through_twenty_restarts),
		rig_test(linux_under_a_qemu_that_never_reconnects_notices_nothing),
		rig_test(a_stalled_request_and_a_waiting_message_each_finish_once),
		rig_test(half_a_message_and_the_notice_of_a_resize_survive),
		rig_test(a_kill_amid_messages_answers_each_once_or_hangs_up),
		rig_test(a_stop_lets_a_queue_thread_finish_its_message),
		rig_test(a_migration_goes_on_logging),
		rig_test(the_front_end_that_had_the_disk_keeps_it),
		rig_test(what_cannot_be_resumed_is_hung_up_and_dropped),
		rig_test(a_wrong_setting_is_final_unless_a_front_end_waits),
		rig_test(a_store_or_credentials_that_are_late_are_tried_again),
		rig_test(many_front_ends_take_one_descriptor_each_and_a_busy_supervisor_stalls_nobody),
		rig_test(another_user_in_a_chroot_can_use_its_socket),
	};
	struct rlimit files;

	/* The leak checker cannot run in a jail. */
	if (argc == 3)
		_exit(be_jailed(argv[1], (gid_t)strtoul(argv[2], NULL, 10)) < 0 &&
		      fprintf(stderr, "%s\n", why.text));
	getrlimit(RLIMIT_NOFILE, &files);
	files.rlim_cur = files.rlim_max;
	setrlimit(RLIMIT_NOFILE, &files);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
