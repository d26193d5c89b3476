/* A disk that moves between loops while its front end works. */
#include "tests/vhost/bed.h"

enum {
	MOVES = 300,
	DEPTH = 16
};

static struct loop *loops[2];

struct move_call {
	struct ramdisk *disk;
	struct loop *to;
};

static void *run_loop(void *loop)
{
	loop_run(loop);
	return NULL;
}

static void ask_to_move(void *argument)
{
	const struct move_call *call = argument;

	vhost_server_move(call->disk->server, call->to, call->to);
}

static void move(struct ramdisk *disk, struct loop *to)
{
	bed_call(ask_to_move, &(struct move_call){ disk, to });
}

/* A move is given up if the machine is too busy for it, so this asks until it has happened. */
static void move_for_sure(struct ramdisk *disk, struct vhost_driver *driver, struct loop *to)
{
	WAIT_UNTIL((move(disk, to), bed_check_io(driver, 0), disk->thread == to));
}

static void every_request_completes_once_across_moves(void)
{
	struct ramdisk *disk = DISK(0);
	struct vhost_driver *driver = DRIVER(disk, .queue_count = 2);

	for (unsigned i = 0; i < MOVES; i++) {
		for (unsigned block = 0; block < DEPTH; block++) {
			bed_submit(driver, block % 2, VIRTIO_BLK_T_IN, block);
			if (block == i % DEPTH)
				move(disk, loops[i % 2]);
		}
		for (unsigned block = 0; block < DEPTH; block++)
			assert_int_equal(bed_reap(driver, block % 2)->res, 0);
	}
	assert_int_equal(disk->state->submitted, MOVES * DEPTH);
	move_for_sure(disk, driver, loops[0]);
	move_for_sure(disk, driver, loops[1]);
	bed_check_io(driver, 1);
}

static void a_disk_that_does_not_drain_stays_and_goes_on(void)
{
	struct ramdisk *disk = DISK(0);
	struct vhost_driver *driver = DRIVER(disk, 0);
	struct vhost_request *stalled, *later;

	disk->state->stall_below_bytes = 4096;
	stalled = bed_submit(driver, 0, VIRTIO_BLK_T_IN, 0);
	WAIT_UNTIL(disk->state->stalled == 1);
	move(disk, loops[0]);
	later = bed_submit(driver, 0, VIRTIO_BLK_T_IN, 1);
	assert_ptr_equal(bed_reap(driver, 0), later);
	disk->state->stall_below_bytes = 0;
	assert_ptr_equal(bed_reap(driver, 0), stalled);
	bed_check_io(driver, 0);
	assert_null(disk->thread);
}

static void a_moved_disk_is_still_controlled_from_its_home(void)
{
	struct ramdisk *disk = DISK(0);
	struct vhost_driver *driver = DRIVER(disk, 0);

	move_for_sure(disk, driver, loops[0]);
	assert_int_equal(bed_status(disk).connections, 1);
	bed_resize(disk, 8 * MIB);
	MUST(vhost_driver_read_config(driver, &why));
	assert_int_equal(driver->size_bytes, 8 * MIB);
	for (unsigned i = 0; i < 20; i++) {
		move(disk, loops[i % 2]);
		MUST(vhost_driver_reconnect(driver, VHOST_RECONNECT_LIKE_QEMU, &why));
		bed_check_io(driver, 0);
	}
	bed_close(driver);
	WAIT_UNTIL(bed_status(disk).connections == 0);
	move(disk, loops[0]);
	bed_begin_stop(disk);
	WAIT_UNTIL(disk->stopped);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		bed_test(every_request_completes_once_across_moves),
		bed_test(a_disk_that_does_not_drain_stays_and_goes_on),
		bed_test(a_moved_disk_is_still_controlled_from_its_home),
	};

	for (size_t i = 0; i < ARRAY_LEN(loops); i++) {
		pthread_t thread;

		MUST(loop_new(&loops[i], &why));
		pthread_create(&thread, NULL, run_loop, loops[i]);
		pthread_detach(thread);
	}
	return cmocka_run_group_tests(tests, NULL, NULL);
}
