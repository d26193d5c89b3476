/* Tests changes under running I/O: rings stop, memory moves, logging starts, the disk grows or goes away. */
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/mem.h"
#include "tests/vhost/bed.h"

#define BLOCK 4096

/* Reads block 0, which holds something, and leaves the request waiting in the disk. */
static struct vhost_request *stall_a_read(struct ramdisk *disk, struct vhost_driver *driver)
{
	struct vhost_request *request;

	bed_fill(disk, 8 * BLOCK, 1);
	disk->state->stall_below_bytes = BLOCK;
	request = bed_submit(driver, 0, VIRTIO_BLK_T_IN, 0);
	WAIT_UNTIL(disk->state->stalled == 1);
	return request;
}

static void expect_read(struct ramdisk *disk, struct vhost_driver *driver, struct vhost_request *request)
{
	assert_ptr_equal(bed_reap(driver, 0), request);
	assert_int_equal(request->res, 0);
	assert_true(bed_disk_has(disk, request->offset_bytes, request->data, BLOCK));
}

static void *copy_memory(const struct vhost_driver *driver)
{
	return rig_keep(mem_dup(driver->mapping, driver->memory.region.size_bytes));
}

static bool memory_is(const struct vhost_driver *driver, const void *copy)
{
	bed_let_loop_run();
	return memcmp(driver->mapping, copy, driver->memory.region.size_bytes) == 0;
}

static void a_ring_stops_only_after_its_requests(enum vhost_message_id id)
{
	struct vhost_header header = { id, VHOST_FLAG_VERSION | VHOST_FLAG_NEED_REPLY, 8 };
	struct ramdisk *disk = DISK();
	struct vhost_driver *driver = DRIVER(disk);
	struct vhost_request *request = stall_a_read(disk, driver);
	struct vhost_message reply = { 0 };
	void *before;

	MUST(vhost_message_send(driver->front.fd, header, &(struct vhost_ring_state){ 0 }, NULL, 0, &why));
	WAIT_UNTIL(bed_status(disk).running_queues == 0);
	bed_submit(driver, 0, VIRTIO_BLK_T_IN, 1);
	bed_check_io(DRIVER(DISK()), 0);
	rig_sleep_ms(rig_setting("STALL_MS", 50));
	assert_false(fd_is_readable(driver->front.fd));

	disk->state->stall_below_bytes = 0;
	MUST(vhost_front_await(&driver->front, id, 8, &reply, &why));
	before = copy_memory(driver);
	assert_int_equal(driver->rings[0].vring.used->idx, 1);
	assert_int_equal(reply.payload.state.value, id == VHOST_USER_GET_VRING_BASE);
	eventfd_write(driver->rings[0].kick_fd, 1);
	assert_true(memory_is(driver, before));
	expect_read(disk, driver, request);
}

static void get_vring_base_waits_without_delaying_other_disks(void)
{
	a_ring_stops_only_after_its_requests(VHOST_USER_GET_VRING_BASE);
}

static void disabling_waits_without_delaying_other_disks(void)
{
	a_ring_stops_only_after_its_requests(VHOST_USER_SET_VRING_ENABLE);
}

static void a_restored_guest_needs_no_kick(void)
{
	struct ramdisk *disk = DISK(), *restored = DISK();
	struct vhost_driver *driver = DRIVER(disk);
	struct driver_ring *ring = &driver->rings[0];
	struct vhost_request *requests[3];

	bed_fill(restored, 8 * BLOCK, 2);
	bed_check_io(driver, 0);
	MUST(vhost_front_enable_ring(&driver->front, 0, false, &why));
	for (size_t i = 0; i < 3; i++)
		requests[i] = bed_submit(driver, 0, VIRTIO_BLK_T_IN, i);
	assert_true(memory_is(driver, copy_memory(driver)));

	close(ring->kick_fd);
	close(ring->call_fd);
	ring->kick_fd = eventfd(0, EFD_CLOEXEC);
	ring->call_fd = eventfd(0, EFD_CLOEXEC);
	vhost_inflight_release(&driver->inflight);
	free(driver->path);
	driver->path = str_dup(restored->config.path);
	MUST(vhost_driver_reconnect(driver, VHOST_RECONNECT_LIKE_CLOUD_HYPERVISOR, &why));
	WAIT_UNTIL(fd_is_readable(ring->call_fd));
	for (size_t i = 0; i < 3; i++)
		expect_read(restored, driver, requests[i]);
}

static void memory_changes_under_a_stalled_read(void)
{
	struct ramdisk *disk = DISK();
	struct vhost_driver *driver = DRIVER(disk);
	struct vhost_front *front = &driver->front;
	struct vhost_request *stalled = stall_a_read(disk, driver), *meanwhile;
	AUTO_CLOSE int fd = memfd_create("hotplug", MFD_CLOEXEC);
	struct vhost_front_region regions[] = { driver->memory, { { 0, MIB, 4096, 0 }, fd } };
	unsigned mappings = bed_count_mappings();

	assert_int_equal(ftruncate(fd, MIB), 0);
	MUST(vhost_front_set_memory(front, regions, 2, &why));
	bed_check_io(driver, 0);
	MUST(vhost_front_remove_region(front, &driver->memory.region, &why));
	meanwhile = bed_submit(driver, 0, VIRTIO_BLK_T_IN, 1);
	bed_let_loop_run();
	MUST(vhost_front_add_region(front, &driver->memory, &why));
	expect_read(disk, driver, meanwhile);
	/*
	 * The two current regions remain, and the old one that the stalled read uses. The rest are unmapped.
	 */
	WAIT_UNTIL(bed_count_mappings() == mappings + 2);
	disk->state->stall_below_bytes = 0;
	expect_read(disk, driver, stalled);
	WAIT_UNTIL(bed_count_mappings() == mappings + 1);

	stall_a_read(disk, driver);
	bed_close(driver);
	bed_let_loop_run();
	assert_int_equal(bed_status(disk).connections, 1);
	disk->state->stall_below_bytes = 0;
	WAIT_UNTIL(bed_status(disk).connections == 0);
	WAIT_UNTIL(bed_count_mappings() == 0);
}

/* Splits the driver's memory into two regions, at this byte of its buffer. */
static struct vhost_front_region split_memory(struct vhost_driver *driver, size_t at)
{
	struct vhost_front_region halves[] = { driver->memory, driver->memory };
	uint64_t split = driver->buffer + at - driver->mapping;

	halves[0].region.size_bytes = split;
	halves[1].region.size_bytes -= split;
	halves[1].region.guest_address += split;
	halves[1].region.front_address += split;
	halves[1].region.file_offset = split;
	MUST(vhost_front_set_memory(&driver->front, halves, 2, &why));
	return halves[1];
}

static void a_buffer_may_span_regions_and_wait_for_one(void)
{
	struct ramdisk *disk = DISK();
	struct vhost_driver *driver = DRIVER(disk);
	struct vhost_front_region upper = split_memory(driver, 1000);
	struct vhost_request *request;

	bed_fill(disk, BLOCK, 1);
	MUST(vhost_front_remove_region(&driver->front, &upper.region, &why));
	request = bed_submit(driver, 0, VIRTIO_BLK_T_IN, 0);
	bed_let_loop_run();
	assert_int_equal(disk->state->submitted, 0);
	MUST(vhost_front_add_region(&driver->front, &upper, &why));
	expect_read(disk, driver, request);
}

static void the_dirty_log_has_every_page_that_changed(void)
{
	struct ramdisk *disk = DISK();
	struct vhost_driver *driver = DRIVER(disk);
	struct vhost_ring_addresses addresses = vhost_driver_describe_ring(driver, 0).addresses;
	struct vhost_request *early = stall_a_read(disk, driver);
	uint8_t *log = bed_send_new_log(driver), *next_log, *before = copy_memory(driver);
	unsigned changed = 0;
	char id[VIRTIO_BLK_ID_BYTES + 1];

	addresses.flags = VHOST_RING_FLAG_LOG;
	MUST(vhost_front_set_features(&driver->front, driver->features | VHOST_BIT(VHOST_FEATURE_LOG_ALL),
				      &why));
	MUST(vhost_front_set_addresses(&driver->front, &addresses, &why));
	disk->state->stall_below_bytes = 0;
	expect_read(disk, driver, early);
	next_log = bed_send_new_log(driver);
	for (size_t at = 0; at < driver->memory.region.size_bytes; at += BLOCK) {
		if (memcmp(before + at, driver->mapping + at, BLOCK) == 0 ||
		    at <= 256 * sizeof(struct vring_desc))
			continue; /* the descriptors and the available ring are the guest's to write */
		assert_true(bed_is_dirty(driver, log, driver->mapping + at));
		changed++;
	}
	assert_int_equal(changed, 3); /* data, status and used ring */

	bed_submit(driver, 0, VIRTIO_BLK_T_OUT, 5);
	bed_reap(driver, 0);
	MUST(vhost_driver_get_id(driver, id, &why));
	MUST(vhost_front_set_features(&driver->front, driver->features, &why));
	expect_read(disk, driver, bed_submit(driver, 0, VIRTIO_BLK_T_IN, 6));
	assert_true(bed_is_dirty(driver, next_log, driver->bounce));
	assert_false(bed_is_dirty(driver, log, driver->bounce));
	for (size_t block = 0; block < 8; block++)
		assert_false(bed_is_dirty(driver, next_log, driver->buffer + block * BLOCK));
	munmap(log, BED_LOG_BYTES);
	munmap(next_log, BED_LOG_BYTES);
}

static void a_resize_is_announced_and_again_after_a_start(void)
{
	struct ramdisk *disk = DISK();
	struct vhost_driver *driver = DRIVER(disk);
	struct vhost_front_ring ring = vhost_driver_describe_ring(driver, 0);
	uint8_t data[512];

	assert_int_equal(vhost_driver_read(driver, 16 * MIB, data, sizeof(data), &why), -EIO);
	MUST(vhost_front_stop_ring(&driver->front, 0, &ring.base, &why));
	bed_resize(disk, 20 * MIB);
	assert_int_equal(vhost_front_take_notice(&driver->front, &why), 1);
	MUST(vhost_front_start_ring(&driver->front, &ring, &why));
	WAIT_UNTIL(vhost_front_take_notice(&driver->front, &why) == 1);
	MUST(vhost_driver_read_config(driver, &why));
	assert_int_equal(driver->size_bytes, 20 * MIB);
	MUST(vhost_driver_read(driver, 16 * MIB, data, sizeof(data), &why));
}

static void one_connection_runs_rings_at_a_time(void)
{
	struct ramdisk *disk = DISK();
	struct vhost_driver *source = DRIVER(disk), *destination = DRIVER(disk), *third;
	struct vhost_request *request = bed_submit(destination, 0, VIRTIO_BLK_T_IN, 1);
	uint16_t base;

	bed_check_io(source, 0);
	MUST(vhost_front_enable_ring(&source->front, 0, false, &why));
	bed_let_loop_run();
	assert_int_equal(disk->state->submitted, 2);
	MUST(vhost_front_stop_ring(&source->front, 0, &base, &why));
	expect_read(disk, destination, request);

	/* A front end that has gone keeps the disk until its last request is done. */
	stall_a_read(disk, destination);
	bed_close(destination);
	third = DRIVER(disk);
	request = bed_submit(third, 0, VIRTIO_BLK_T_IN, 1);
	bed_let_loop_run();
	assert_int_equal(disk->state->submitted, 4);
	disk->state->stall_below_bytes = 0;
	expect_read(disk, third, request);
}

static void a_stopping_server_finishes_what_it_fetched(void)
{
	struct ramdisk *disk = DISK();
	struct vhost_driver *driver = DRIVER(disk);
	struct vhost_request *request = stall_a_read(disk, driver);

	bed_begin_stop(disk);
	assert_false(path_exists(disk->config.path));
	bed_submit(driver, 0, VIRTIO_BLK_T_IN, 1);
	bed_let_loop_run();
	assert_false(disk->stopped || fd_is_readable(driver->front.fd));
	disk->state->stall_below_bytes = 0;
	expect_read(disk, driver, request);
	assert_int_equal(vhost_driver_wait(driver, RIG_TIMEOUT_S * NS_PER_S, &why), -ECONNRESET);
	WAIT_UNTIL(disk->stopped);
	assert_int_equal(disk->state->submitted, 1);
}

static void only_a_stale_socket_is_replaced(void)
{
	const char *stale = temp_path("stale.sock"), *file = temp_path("file");
	AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM, 0);
	struct sockaddr_un address;
	struct ramdisk *disk, *other;
	struct stat socket_file;

	MUST(vhost_socket_address(stale, &address, &why));
	assert_int_equal(bind(fd, (struct sockaddr *)&address, sizeof(address)), 0);
	disk = DISK(.path = stale);
	assert_int_equal(stat(stale, &socket_file), 0);
	assert_int_equal(socket_file.st_mode & 0777, 0600);
	assert_int_equal(bed_try_disk((struct ramdisk_spec){ .path = stale }, &other), -EADDRINUSE);
	bed_check_io(DRIVER(disk), 0);

	temp_write(file, "mine", 4);
	assert_int_equal(bed_try_disk((struct ramdisk_spec){ .path = file }, &other), -EEXIST);
	assert_string_equal(temp_read(file, NULL), "mine");
	assert_int_equal(bed_try_disk((struct ramdisk_spec){ .path = rig_format("%s/x", stale) }, &other),
			 -ENOTDIR);
	assert_int_equal(bed_try_disk((struct ramdisk_spec){ .path = rig_format("%0200d", 0) }, &other),
			 -ENAMETOOLONG);
}

static void read_cpu_time(void *out)
{
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, out);
}

static bool loop_sleeps(void)
{
	struct timespec before, after;

	bed_call(read_cpu_time, &before);
	rig_sleep_ms(200);
	bed_call(read_cpu_time, &after);
	return (after.tv_sec - before.tv_sec) * 1000000 + (after.tv_nsec - before.tv_nsec) / 1000 < 1000;
}

static void idle_queues_are_not_polled(void)
{
	struct ramdisk *disk = DISK();
	struct vhost_driver *driver = DRIVER(disk, .queue_count = 2);

	for (unsigned i = 0; i < 200; i++)
		bed_check_io(driver, i % 2);
	WAIT_UNTIL(loop_sleeps());
	bed_check_io(driver, 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		bed_test(get_vring_base_waits_without_delaying_other_disks),
		bed_test(disabling_waits_without_delaying_other_disks),
		bed_test(a_restored_guest_needs_no_kick),
		bed_test(memory_changes_under_a_stalled_read),
		bed_test(a_buffer_may_span_regions_and_wait_for_one),
		bed_test(the_dirty_log_has_every_page_that_changed),
		bed_test(a_resize_is_announced_and_again_after_a_start),
		bed_test(one_connection_runs_rings_at_a_time),
		bed_test(a_stopping_server_finishes_what_it_fetched),
		bed_test(only_a_stale_socket_is_replaced),
		bed_test(idle_queues_are_not_polled),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
