/* blkvm's disk against the real back end, which stalls and is killed, and against qemu-storage-daemon. */
#include <linux/virtio_blk.h>
#include <string.h>
#include <unistd.h>

#include "base/fiber.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"
#include "tests/vhost/killable.h"
#include "tests/vmm-shim/fake_guest.h"
#include "tests/vmm-shim/sandbox.h"
#include "vhost/driver.h"
#include "vmm-shim/devices/vdisk.h"
#include "vmm-shim/unix.h"

enum {
	SECTOR = 512,
	HEADER = sizeof(struct virtio_blk_outhdr),
};

static struct fake_guest guest;
static atomic_uint dials;

static int dial(void *owner, const char *path)
{
	(void)owner;
	dials++;
	return unix_dial(path);
}

static void start(void)
{
	fake_guest_prepare(&guest, FEATURE(VIRTIO_BLK_F_MQ) | FEATURE(VIRTIO_BLK_F_FLUSH), 64);
	fake_guest_start(&guest);
}

static void plug_in(const char *path, unsigned cpus)
{
	fake_guest_init(&guest);
	assert_return_code(vdisk_new(guest.loop, &guest.ram, &(struct vdisk_config){ path, cpus, NULL, dial },
				     &guest.device, NULL),
			   0);
	start();
}

static void unplug(void)
{
	fake_guest_write(&guest, VIRTIO_MMIO_STATUS, 0);
	fake_guest_turn(&guest);
	fake_guest_destroy(&guest);
}

/* Submits a write, or a read if `data` is NULL. */
static void submit(unsigned queue, uint64_t sector, const char data[SECTOR])
{
	struct virtio_blk_outhdr header = { data ? VIRTIO_BLK_T_OUT : VIRTIO_BLK_T_IN, 0, sector };

	FAKE_GUEST_OFFER(&guest, queue, { &header, HEADER }, { data, SECTOR }, { NULL, 1 });
	fake_guest_kick(&guest, queue);
}

/* The next request to complete must be for this sector. Returns its data. */
static const char *complete(unsigned queue, uint64_t sector)
{
	struct fake_guest_used used;

	WAIT_UNTIL(fake_guest_take(&guest, queue, &used));
	assert_int_equal(((struct virtio_blk_outhdr *)used.data)->sector, sector);
	assert_int_equal(used.data[HEADER + SECTOR], VIRTIO_BLK_S_OK);
	return (const char *)used.data + HEADER;
}

static bool has_stalled(const struct killable *back_end)
{
	fake_guest_turn(&guest);
	return back_end->disk->state->stalled > 0;
}

static void it_works_with_qemu_storage_daemon_across_resets(void)
{
	const char *image = temp_path("disk.raw");

	RUN_OK("truncate", "-s", "1M", image);
	plug_in(sandbox_serve_image(image), 4);
	assert_int_equal(guest.device->queue_count, 2);
	assert_int_equal(fake_guest_read(&guest, VIRTIO_MMIO_CONFIG), MIB / SECTOR);
	submit(1, 9, (char[SECTOR]){ "nine" });
	complete(1, 9);
	start();
	submit(0, 9, NULL);
	assert_string_equal(complete(0, 9), "nine");
	unplug();
}

static void a_request_that_was_overtaken_completes_once_after_a_kill(void)
{
	struct killable back_end = killable_start();
	struct fake_guest_used used;

	plug_in(back_end.path, 2);
	back_end.disk->state->stall_below_bytes = MIB;
	submit(1, 1, (char[SECTOR]){ "stalled" });
	submit(1, 5000, NULL);
	complete(1, 5000);
	process_stop(back_end.process, SIGKILL);
	submit(0, 6000, NULL);
	back_end.disk->state->stall_below_bytes = 0;
	killable_restart(&back_end);
	complete(1, 1);
	complete(0, 6000);
	submit(1, 1, NULL);
	assert_string_equal(complete(1, 1), "stalled");
	assert_false(fake_guest_take(&guest, 1, &used));
	unplug();
	ramdisk_free(back_end.disk);
}

static void reset(void *done)
{
	virtio_write(guest.device, VIRTIO_MMIO_STATUS, 0);
	*(bool *)done = true;
}

static void a_reset_waits_for_requests_while_the_loop_goes_on(void)
{
	struct killable back_end = killable_start();
	bool done = false;

	plug_in(back_end.path, 1);
	back_end.disk->state->stall_below_bytes = MIB;
	submit(0, 1, NULL);
	WAIT_UNTIL(has_stalled(&back_end));
	fiber_start(guest.loop, reset, &done);
	for (int i = 0; i < 20; i++)
		loop_turn(guest.loop, 5 * NS_PER_MS);
	assert_false(done);
	back_end.disk->state->stall_below_bytes = 0;
	WAIT_UNTIL((fake_guest_turn(&guest), done));
	complete(0, 1);
	unplug();
	ramdisk_free(back_end.disk);
}

static void await_rest(void *is_at_rest)
{
	*(bool *)is_at_rest = vdisk_await_drained(guest.device, RIG_TIMEOUT_S * NS_PER_S);
}

static void hold(void)
{
	bool is_at_rest = false;

	vdisk_hold(guest.device, true);
	fiber_start(guest.loop, await_rest, &is_at_rest);
	WAIT_UNTIL((fake_guest_turn(&guest), is_at_rest));
}

static void a_held_disk_is_kept_from_a_second_front_end_until_a_reset(void)
{
	struct killable back_end = killable_start();
	struct vhost_request flush = { .type = VIRTIO_BLK_T_FLUSH }, *done;
	struct vhost_driver *second;

	plug_in(back_end.path, 2);
	submit(0, 1, NULL);
	complete(0, 1);
	assert_return_code(vhost_driver_open(back_end.path, NULL, &second, NULL), 0);
	vhost_driver_submit(second, 0, &flush);
	vhost_driver_kick(second, 0);
	hold();
	submit(1, 2, NULL);
	vdisk_hold(guest.device, false);
	complete(1, 2);
	hold();
	assert_int_equal(vhost_driver_reap(second, 0, &done), 0);
	fake_guest_write(&guest, VIRTIO_MMIO_STATUS, 0);
	WAIT_UNTIL(vhost_driver_reap(second, 0, &done) == 1);
	vhost_driver_close(second);
	unplug();
	ramdisk_free(back_end.disk);
}

static bool has_dialled(unsigned count)
{
	fake_guest_turn(&guest);
	return dials >= count;
}

static void a_ring_that_the_back_end_refuses_is_retried_slowly_until_a_reset(void)
{
	struct killable back_end = killable_start();
	uint64_t start_ns = rig_now_ns();

	dials = 0;
	plug_in(back_end.path, 1);
	FAKE_GUEST_OFFER(&guest, 0, { NULL, 1 })->flags = VRING_DESC_F_NEXT;
	guest.queues[0].ring.desc[0].next = 0;
	fake_guest_kick(&guest, 0);
	WAIT_UNTIL(has_dialled(5));
	assert_true(rig_now_ns() - start_ns >= 700 * NS_PER_MS);
	start();
	submit(0, 1, NULL);
	complete(0, 1);
	unplug();
	ramdisk_free(back_end.disk);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		rig_test(it_works_with_qemu_storage_daemon_across_resets),
		rig_test(a_request_that_was_overtaken_completes_once_after_a_kill),
		rig_test(a_reset_waits_for_requests_while_the_loop_goes_on),
		rig_test(a_held_disk_is_kept_from_a_second_front_end_until_a_reset),
		rig_test(a_ring_that_the_back_end_refuses_is_retried_slowly_until_a_reset),
	};

	killable_main(argc, argv);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
