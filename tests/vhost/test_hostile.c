/* A guest or front end that misbehaves loses its own connection, and the disk beside it notices nothing. */
#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/mem.h"
#include "tests/vhost/bed.h"

#define NEXT VRING_DESC_F_NEXT
#define WRITE VRING_DESC_F_WRITE
#define INDIRECT VRING_DESC_F_INDIRECT

static void bad_rings_stop_only_their_device(void)
{
	struct ramdisk *disk = DISK();
	struct vhost_driver *neighbour = DRIVER(DISK());
	const uint64_t table = neighbour->memory.region.guest_address;
	const uint64_t at = bed_guest_address(neighbour, neighbour->buffer), end = at + 4 * MIB;
	const struct {
		const char *reason;
		struct vring_desc chain[3];
		uint16_t head;
	} cases[] = {
		{ "loops", { { at, 16, NEXT, 0 } } },
		{ "loops", { { at, 0, NEXT, 1 }, { at, 0, NEXT, 0 } } },
		{ "descriptor 256 is outside", { { at, 16, NEXT, 256 } } },
		{ "descriptor 65535 is outside", { { 0 } }, 65535 },
		{ "address 0 is outside", { { 0, 16, NEXT, 1 }, { at, 1, WRITE, 0 } } },
		{ "outside the guest's memory", { { at, 16, NEXT, 1 }, { end - 511, 513, WRITE, 0 } } },
		{ "outside the guest's memory", { { UINT64_MAX - 7, 16, NEXT, 1 }, { at, 1, WRITE, 0 } } },
		{ "outside the guest's memory", { { at, 16, NEXT, 1 }, { at, UINT32_MAX, WRITE, 0 } } },
		{ "outside the guest's memory", { { end - 8, 32, INDIRECT, 0 } } },
		{ "follows a writable", { { at, 1, WRITE | NEXT, 1 }, { at, 16, 0, 0 } } },
		{ "lacks its header", { { at, 15, NEXT, 1 }, { at, 1, WRITE, 0 } } },
		{ "status byte", { { at, 16, 0, 0 } } },
		{ "cannot have 0 bytes", { { at, 0, INDIRECT, 0 } } },
		{ "cannot have 17 bytes", { { at, 17, INDIRECT, 0 } } },
		{ "nested", { { table, 16, INDIRECT, 0 } } },
		{ "not the last", { { at, 16, INDIRECT | NEXT, 1 } } },
		{ "outside a table of 1", { { table + 16, 16, INDIRECT, 0 }, { at, 16, NEXT, 1 } } },
	};
	struct vhost_driver *driver;

	for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
		driver = DRIVER(disk);
		bed_offer(driver, cases[i].chain, 3, cases[i].head);
		bed_expect_fault(disk, driver, cases[i].reason);
		bed_close(driver);
		bed_check_io(neighbour, 0);
	}
	driver = DRIVER(disk);
	driver->rings[0].next_avail = 257;
	vhost_driver_kick(driver, 0);
	bed_expect_fault(disk, driver, "257 requests in a ring of 256");
	assert_int_equal(disk->state->submitted, 0);
	bed_check_io(DRIVER(disk), 0);
}

enum attached {
	NOTHING,
	MEMORY,
	PIPE,
};

static void bad_messages_stop_only_their_device(void)
{
	static const struct {
		const char *reason;
		struct vhost_header header;
		uint64_t words[5];
		enum attached attached;
	} cases[] = {
		{ "version 1", { VHOST_USER_GET_FEATURES, 2, 0 } },
		{ "message 0 is not", { 0, 1, 0 } },
		{ "message 4294967295 is not", { UINT32_MAX, 1, 0 } },
		{ "4 bytes instead of 8", { VHOST_USER_SET_FEATURES, 1, 4 } },
		{ "names queue 256", { VHOST_USER_SET_VRING_ENABLE, 1, 8 }, { 256 } },
		{ "not 0", { VHOST_USER_SET_VRING_NUM, 1, 8 } },
		{ "not 100", { VHOST_USER_SET_VRING_NUM, 1, 8 }, { UINT64_C(100) << 32 } },
		{ "not 65536", { VHOST_USER_SET_VRING_NUM, 1, 8 }, { UINT64_C(65536) << 32 } },
		{ "0 descriptors instead of 1", { VHOST_USER_SET_VRING_KICK, 1, 8 } },
		{ "needs a kick", { VHOST_USER_SET_VRING_KICK, 1, 8 }, { VHOST_RING_NO_FD } },
		{ "must be an eventfd", { VHOST_USER_SET_VRING_KICK, 1, 8 }, { 0 }, PIPE },
		{ "must be an eventfd", { VHOST_USER_SET_VRING_CALL, 1, 8 }, { 0 }, PIPE },
		{ "asks for 257", { VHOST_USER_GET_CONFIG, 1, 12 }, { UINT64_C(257) << 32 } },
		{ "instead of 1000", { VHOST_USER_SET_MEM_TABLE, 1, 40 }, { 1000 }, MEMORY },
		{ "too short", { VHOST_USER_SET_MEM_TABLE, 1, 8 }, { 1 }, MEMORY },
		{ "cannot share", { VHOST_USER_SET_MEM_TABLE, 1, 40 }, { 1, 0, GIB }, MEMORY },
		{ "cannot share", { VHOST_USER_ADD_MEM_REG, 1, 40 }, { 0, 0, 4096, 0, UINT64_MAX }, MEMORY },
		{ "wraps around", { VHOST_USER_ADD_MEM_REG, 1, 40 }, { 0, UINT64_MAX, 4096 }, MEMORY },
		{ "overlap", { VHOST_USER_ADD_MEM_REG, 1, 40 }, { 0, 4 * GIB - 1, 4096 }, MEMORY },
		{ "regular file", { VHOST_USER_ADD_MEM_REG, 1, 40 }, { 0, 0, 4096 }, PIPE },
		{ "no memory region", { VHOST_USER_REM_MEM_REG, 1, 40 }, { 0, 0, 4096 } },
		{ "cannot share", { VHOST_USER_SET_LOG_BASE, 1, 16 }, { GIB }, MEMORY },
		{ "65535 queues", { VHOST_USER_GET_INFLIGHT_FD, 1, 24 }, { 0, 0, UINT32_MAX } },
		{ "0 descriptors instead of 1", { VHOST_USER_SET_DEVICE_STATE_FD, 1, 8 } },
		{ "4 bytes instead of 8", { VHOST_USER_SET_DEVICE_STATE_FD, 1, 4 }, { 0 }, PIPE },
		{ "this back end made", { VHOST_USER_SET_INFLIGHT_FD, 1, 24 }, { 64, 0, 0x800001 }, MEMORY },
	};
	struct ramdisk *disk = DISK();
	struct vhost_driver *neighbour = DRIVER(DISK()), *driver;
	int ends[2];

	assert_int_equal(pipe(ends), 0);
	for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
		driver = DRIVER(disk);
		MUST(vhost_message_send(driver->front.fd, cases[i].header, cases[i].words,
					cases[i].attached == PIPE ? &ends[1] : &driver->memory.fd,
					cases[i].attached != NOTHING, &why));
		bed_expect_fault(disk, driver, cases[i].reason);
		bed_close(driver);
		bed_check_io(neighbour, 0);
	}
	close(ends[0]);
	close(ends[1]);
	driver = MUTE_DRIVER(disk);
	assert_int_equal(write(driver->front.fd, &(struct vhost_header){ 1, 1, UINT32_MAX }, 12), 12);
	bed_expect_fault(disk, driver, "claims 4294967295 bytes");
}

static void a_front_end_cannot_fill_the_address_space(void)
{
	struct ramdisk *disk = DISK();
	struct vhost_driver *driver = DRIVER(disk);
	AUTO_CLOSE int fd = memfd_create("sparse", MFD_CLOEXEC);
	struct vhost_front_region region = { { TIB, 5 * TIB, 0, 0 }, fd };

	assert_int_equal(ftruncate(fd, 5 * TIB), 0);
	assert_int_equal(vhost_front_add_region(&driver->front, &region, &why), -ECONNRESET);
	bed_expect_fault(disk, driver, "at most 4 TiB");
	driver = DRIVER(disk);
	region.region.size_bytes = 4096;
	while (vhost_front_add_region(&driver->front, &region, &why) == 0)
		region.region.guest_address += 4096;
	bed_expect_fault(disk, driver, "at most 256 memory regions");
}

static void a_shrunk_memory_file_stops_only_its_device(void)
{
	struct ramdisk *disk = DISK();
	struct vhost_driver *neighbour = DRIVER(DISK()), *driver = DRIVER(disk);

	assert_int_equal(ftruncate(driver->memory.fd, 0), 0);
	eventfd_write(driver->rings[0].kick_fd, 1);
	bed_expect_fault(disk, driver, "has shrunk");

	/* Only the buffer of a read goes, which must then not be reported as filled. */
	driver = DRIVER(disk);
	disk->state->stall_below_bytes = 4096;
	bed_submit(driver, 0, VIRTIO_BLK_T_IN, 0);
	WAIT_UNTIL(disk->state->stalled == 1);
	assert_int_equal(ftruncate(driver->memory.fd, driver->buffer - driver->mapping), 0);
	disk->state->stall_below_bytes = 0;
	bed_expect_fault(disk, driver, "has shrunk");
	assert_int_equal(driver->rings[0].vring.used->idx, 0);
	bed_check_io(neighbour, 0);
}

static void a_forged_inflight_region_is_not_believed(void)
{
	struct ramdisk *disk = DISK();
	struct vhost_driver *driver = DRIVER(disk);
	uint16_t noise[2048];

	bed_check_io(driver, 0);
	memset(noise, 0xff, sizeof(noise));
	assert_int_equal(pwrite(driver->inflight.fd, noise, sizeof(noise), 10), sizeof(noise));
	bed_check_io(driver, 0);
	assert_int_equal(ftruncate(driver->inflight.fd, 0), -1);
	assert_int_equal(pwrite(driver->inflight.fd, noise, 2, 8), 2);
	MUST(vhost_front_enable_ring(&driver->front, 0, false, &why));
	vhost_front_enable_ring(&driver->front, 0, true, &why);
	bed_expect_fault(disk, driver, "version 65535");
}

static void full_blocking_descriptors_do_not_block_the_loop(void)
{
	struct vhost_driver *neighbour = DRIVER(DISK()), *driver = DRIVER(DISK());
	AUTO_CLOSE int full = eventfd(0, EFD_CLOEXEC);
	int ends[2];

	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
	while (send(ends[1], "x", 1, MSG_DONTWAIT) == 1)
		continue;
	eventfd_write(full, UINT64_MAX - 1);
	for (int repeat = 0; repeat < 2; repeat++) {
		MUST(vhost_front_set_ring_fd(&driver->front, VHOST_USER_SET_VRING_CALL, 0,
					     repeat ? ends[1] : full, &why));
		fcntl(driver->rings[0].kick_fd, F_SETFL, 0);
		driver_ring_arm(&driver->rings[0]);
		bed_submit(driver, 0, VIRTIO_BLK_T_IN, 0);
		bed_await_used(driver);
		bed_check_io(neighbour, 0);
	}
	close(ends[0]);
	close(ends[1]);
}

static void silent_front_ends_hold_no_place(void)
{
	struct ramdisk *disk = DISK();
	struct vhost_driver *oldest = MUTE_DRIVER(disk), *refused = NULL;

	assert_int_equal(write(oldest->front.fd, "\1\0\0", 3), 3);
	for (int i = 1; i < VHOST_CONNECTIONS_MAX; i++)
		MUTE_DRIVER(disk);
	bed_check_io(DRIVER(disk), 0);
	bed_expect_fault(disk, oldest, "silent");
	for (int i = 1; i < VHOST_CONNECTIONS_MAX; i++)
		DRIVER(disk);
	assert_int_equal(vhost_driver_open(disk->config.path, NULL, &refused, &why), -ECONNRESET);
	assert_int_equal(bed_status(disk).connections, VHOST_CONNECTIONS_MAX);
}

static void a_front_end_that_reads_no_replies_is_dropped(void)
{
	const struct vhost_header question = { VHOST_USER_GET_FEATURES, VHOST_FLAG_VERSION, 0 };
	struct ramdisk *disk = DISK();
	struct vhost_driver *driver = MUTE_DRIVER(disk);

	while (vhost_message_send(driver->front.fd, question, NULL, NULL, 0, &why) == 0)
		continue;
	bed_expect_fault(disk, driver, "does not read");
}

static atomic_bool flood_is_over;

/* Floods the back end with unwanted descriptors, kicks, and a ring that never empties. */
static void *flood(void *argument)
{
	const struct vhost_header noise = { VHOST_USER_SET_OWNER, VHOST_FLAG_VERSION, 0 };
	struct vhost_driver *driver = argument;
	struct driver_ring *ring = &driver->rings[0];

	while (!flood_is_over &&
	       vhost_message_send(driver->front.fd, noise, NULL, &ring->call_fd, 1, NULL) == 0) {
		ring->next_avail =
			__atomic_load_n(&ring->vring.used->idx, __ATOMIC_ACQUIRE) + ring->vring.num;
		__atomic_store_n(&ring->vring.avail->idx, ring->next_avail, __ATOMIC_RELEASE);
		eventfd_write(ring->kick_fd, 1);
	}
	return NULL;
}

static void a_flood_does_not_starve_a_neighbour(void)
{
	struct ramdisk *disk = DISK();
	struct vhost_driver *neighbour = DRIVER(DISK()),
			    *driver = DRIVER(disk, .queue_size = VHOST_RING_SIZE_MAX);
	pthread_t thread;

	bed_submit(driver, 0, VIRTIO_BLK_T_IN, 0);
	bed_reap(driver, 0);
	pthread_create(&thread, NULL, flood, driver);
	WAIT_UNTIL(disk->state->submitted > 1000);
	for (int i = 0; i < 50; i++)
		bed_check_io(neighbour, 0);
	flood_is_over = true;
	pthread_join(thread, NULL);
	assert_int_equal(bed_status(disk).running_queues, 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		bed_test(bad_rings_stop_only_their_device),
		bed_test(bad_messages_stop_only_their_device),
		bed_test(a_front_end_cannot_fill_the_address_space),
		bed_test(a_shrunk_memory_file_stops_only_its_device),
		bed_test(a_forged_inflight_region_is_not_believed),
		bed_test(full_blocking_descriptors_do_not_block_the_loop),
		bed_test(silent_front_ends_hold_no_place),
		bed_test(a_front_end_that_reads_no_replies_is_dropped),
		bed_test(a_flood_does_not_starve_a_neighbour),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
