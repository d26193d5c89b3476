/* The back end dies under a running guest, and each request still completes exactly once. */
#include <sys/mman.h>

#include "tests/vhost/killable.h"
#include "vhost/inflight.h"

#define BLOCK 4096
#define QUEUES 2
#define DEPTH 32

static void expect_nothing_more(struct vhost_driver *driver)
{
	for (unsigned queue = 0; queue < driver->options.queue_count; queue++) {
		struct driver_ring *ring = &driver->rings[queue];
		uint16_t base = 0;

		MUST(vhost_front_stop_ring(&driver->front, queue, &base, &why));
		assert_int_equal(ring->inflight_count, 0);
		assert_int_equal(base, ring->next_avail);
		assert_int_equal(ring->vring.used->idx, ring->next_avail);
	}
}

static void stalled_reads_survive_a_kill_across_the_wrap(void)
{
	for (int way = VHOST_RECONNECT_LIKE_QEMU; way <= VHOST_RECONNECT_LIKE_CLOUD_HYPERVISOR; way++) {
		struct killable back = killable_start();
		struct ramdisk_state *state = back.disk->state;
		struct vhost_driver *driver = bed_driver(
			back.path, (struct vhost_driver_options){ .first_index = 65530, .reconnect = way },
			true);

		prng_fill(&(struct prng){ 1 }, state->data, 20 * BLOCK);
		state->stall_below_bytes = 10 * BLOCK;
		for (uint64_t block = 0; block < 10; block++) {
			bed_submit(driver, 0, VIRTIO_BLK_T_IN, block);
			bed_submit(driver, 0, VIRTIO_BLK_T_IN, block + 10);
			assert_int_equal(bed_reap(driver, 0)->offset_bytes, (block + 10) * BLOCK);
		}
		process_stop(back.process, SIGKILL);
		state->stall_below_bytes = 0;
		killable_restart(&back);
		for (uint64_t block = 0; block < 10; block++)
			assert_int_equal(bed_reap(driver, 0)->offset_bytes, block * BLOCK);
		assert_memory_equal(driver->buffer, state->data, 20 * BLOCK);
		assert_int_equal(state->submitted, 30);
		expect_nothing_more(driver);
		ramdisk_free(back.disk);
	}
}

/*
 * A kill cannot be timed to fall between the advance of used.idx and the clearing of the in_flight flags, so
 * the test puts the region back into that state.
 */
static void a_batch_that_was_published_is_not_replayed(void)
{
	struct killable back = killable_start();
	struct vhost_driver *driver = bed_driver(
		back.path,
		(struct vhost_driver_options){ .first_index = 65535, .reconnect = VHOST_RECONNECT_LIKE_QEMU },
		true);
	struct inflight_block *region =
		mmap(NULL, BLOCK, PROT_READ | PROT_WRITE, MAP_SHARED, driver->inflight.fd, 0);

	back.disk->state->stall_below_bytes = 3 * BLOCK;
	for (uint64_t head = 0; head < 3; head++)
		bed_submit(driver, 0, VIRTIO_BLK_T_IN, head);
	WAIT_UNTIL(back.disk->state->stalled == 3);
	back.disk->state->stall_below_bytes = BLOCK;
	bed_reap(driver, 0);
	bed_reap(driver, 0);
	process_stop(back.process, SIGKILL);
	region->entries[1].in_flight = region->entries[2].in_flight = 1;
	region->used_index = 65535;
	munmap(region, BLOCK);

	back.disk->state->stall_below_bytes = 0;
	killable_restart(&back);
	assert_int_equal(bed_reap(driver, 0)->offset_bytes, 0);
	expect_nothing_more(driver);
	assert_int_equal(back.disk->state->submitted, 4);
	ramdisk_free(back.disk);
}

/* Each lane has a block of its own, which it writes and reads back by turns. */
struct lane {
	struct vhost_request request;
	uint8_t expected[BLOCK];
	bool busy;
};

static struct lane lanes[QUEUES][DEPTH];

static void refill(struct vhost_driver *driver, struct prng *prng)
{
	for (unsigned block = 0; block < QUEUES * DEPTH; block++) {
		struct lane *lane = &lanes[block / DEPTH][block % DEPTH];
		uint8_t *buffer = driver->buffer + block * BLOCK;
		bool reads = prng_one_in(prng, 4);

		if (lane->busy)
			continue;
		if (!reads)
			prng_fill(prng, lane->expected, BLOCK);
		memcpy(buffer, lane->expected, BLOCK);
		buffer[0] ^= reads;
		lane->request = (struct vhost_request){ reads ? VIRTIO_BLK_T_IN : VIRTIO_BLK_T_OUT,
							block * BLOCK, BLOCK, buffer, lane };
		lane->busy = true;
		assert_int_equal(vhost_driver_submit(driver, block / DEPTH, &lane->request), 0);
		vhost_driver_kick(driver, block / DEPTH);
	}
}

static void reap_some(struct vhost_driver *driver)
{
	MUST(vhost_driver_wait(driver, RIG_TIMEOUT_S * NS_PER_S, &why));
	for (unsigned queue = 0; queue < QUEUES; queue++) {
		struct vhost_request *request;
		int rc;

		while ((rc = vhost_driver_reap(driver, queue, &request)) == 1) {
			struct lane *lane = request->user;

			assert_int_equal(request->res, 0);
			assert_int_equal(memcmp(request->data, lane->expected, BLOCK), 0);
			lane->busy = false;
		}
		assert_int_equal(rc, 0);
	}
}

static void fifty_restarts_under_load_lose_and_double_nothing(void)
{
	struct killable back = killable_start();
	struct vhost_driver *driver = bed_driver(
		back.path, (struct vhost_driver_options){ .queue_count = QUEUES, .first_index = 65000 },
		true);
	struct prng prng = { rig_setting("SEED", 1) };

	back.disk->state->slow_reads = true;
	for (int restart = 0; restart < 50; restart++) {
		int signal = prng_one_in(&prng, 4) ? SIGTERM : SIGKILL;

		for (uint64_t repeats = 1 + prng_below(&prng, 20); repeats; repeats--) {
			refill(driver, &prng);
			reap_some(driver);
		}
		if (restart % 3)
			refill(driver, &prng);
		assert_int_equal(process_stop(back.process, signal), signal == SIGKILL ? 128 + SIGKILL : 0);
		refill(driver, &prng);
		killable_restart(&back);
		MUST(vhost_driver_reconnect(driver,
					    restart % 2 ? VHOST_RECONNECT_LIKE_QEMU
							: VHOST_RECONNECT_LIKE_CLOUD_HYPERVISOR,
					    &why));
	}
	while (driver->rings[0].inflight_count || driver->rings[1].inflight_count)
		reap_some(driver);
	expect_nothing_more(driver);
	for (unsigned block = 0; block < QUEUES * DEPTH; block++)
		assert_memory_equal(back.disk->state->data + block * BLOCK,
				    lanes[block / DEPTH][block % DEPTH].expected, BLOCK);
	ramdisk_free(back.disk);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		bed_test(stalled_reads_survive_a_kill_across_the_wrap),
		bed_test(a_batch_that_was_published_is_not_replayed),
		bed_test(fifty_restarts_under_load_lose_and_double_nothing),
	};

	killable_main(argc, argv);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
