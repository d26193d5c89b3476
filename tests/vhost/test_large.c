/* Requests of more bytes or more buffers than the owner gets at once, and what may happen between pieces. */
#include <sys/mman.h>
#include <unistd.h>

#include "base/mem.h"
#include "tests/vhost/bed.h"

#define NEXT VRING_DESC_F_NEXT
#define WRITE VRING_DESC_F_WRITE
#define BLOCK 4096
#define PIECE VHOST_IO_BYTES_MAX
#define LARGE (3 * PIECE)
#define BUFFER_BYTES (4 * PIECE)

static void run(struct vhost_driver *driver, uint32_t type, uint64_t offset_bytes, uint64_t len, void *data)
{
	struct vhost_request request = { type, offset_bytes, len, data };

	MUST(vhost_driver_run(driver, &request, &why));
	assert_int_equal(request.used_bytes, type == VIRTIO_BLK_T_IN ? len + 1 : 1);
}

static void pieces_and_buffers_may_end_anywhere(void)
{
	const struct {
		uint64_t offset_bytes, len;
		uint32_t segment_bytes;
		unsigned pieces;
	} cases[] = {
		{ 512, PIECE, 0, 1 },	{ 0, PIECE + 512, 0, 2 },   { PIECE - 512, PIECE + 1024, 0, 3 },
		{ 0, LARGE, PIECE, 3 }, { 0, LARGE, PIECE + 1, 3 }, { 1536, LARGE, 70001, 4 },
	};
	struct ramdisk *disk = DISK();
	struct prng prng = { 1 };

	for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
		struct vhost_driver *driver =
			DRIVER(disk, .buffer_bytes = BUFFER_BYTES, .segment_bytes = cases[i].segment_bytes);
		uint64_t offset_bytes = cases[i].offset_bytes, len = cases[i].len;
		AUTO_FREE uint8_t *expected = mem_alloc(len);

		disk->state->submitted = 0;
		prng_fill(&prng, expected, len);
		memcpy(driver->buffer, expected, len);
		run(driver, VIRTIO_BLK_T_OUT, offset_bytes, len, driver->buffer);
		assert_true(bed_disk_has(disk, offset_bytes, expected, len));
		memset(driver->buffer, 0, len);
		run(driver, VIRTIO_BLK_T_IN, offset_bytes, len, driver->buffer);
		assert_int_equal(memcmp(driver->buffer, expected, len), 0);
		assert_true(mem_is_zero(driver->buffer + len, BLOCK));
		assert_int_equal(disk->state->submitted, 2 * cases[i].pieces);
		bed_close(driver);
	}
}

/* Leaves the request with its second piece waiting in the disk. */
static struct vhost_request *stall_midway(struct ramdisk *disk, struct vhost_driver *driver, uint32_t type)
{
	struct vhost_request *request = rig_keep(NEW(struct vhost_request));

	*request = (struct vhost_request){ type, 0, LARGE, driver->buffer + PIECE };
	bed_fill(disk, LARGE, 1);
	disk->state->stall_from_bytes = PIECE;
	assert_int_equal(vhost_driver_submit(driver, 0, request), 0);
	vhost_driver_kick(driver, 0);
	WAIT_UNTIL(disk->state->stalled == 1);
	return request;
}

static void expect_whole(struct ramdisk *disk, struct vhost_driver *driver, struct vhost_request *request)
{
	assert_ptr_equal(bed_reap(driver, 0), request);
	assert_int_equal(request->res, 0);
	assert_true(bed_disk_has(disk, 0, request->data, LARGE));
}

static void without_flush_a_write_is_synced_once_at_its_end(void)
{
	struct ramdisk *disk = DISK();
	struct vhost_driver *driver =
		DRIVER(disk, .buffer_bytes = BUFFER_BYTES, .without_features = VHOST_BIT(VIRTIO_BLK_F_FLUSH));
	struct vhost_request *request = stall_midway(disk, driver, VIRTIO_BLK_T_OUT);

	assert_int_equal(disk->state->durable_writes, 0);
	disk->state->stall_from_bytes = 0;
	expect_whole(disk, driver, request);
	assert_int_equal(disk->state->durable_writes, 1);
}

static void a_failed_piece_ends_its_request(void)
{
	struct ramdisk *disk = DISK();
	struct vhost_driver *driver = DRIVER(disk, .buffer_bytes = BUFFER_BYTES);
	struct vhost_request *request = stall_midway(disk, driver, VIRTIO_BLK_T_IN);

	disk->state->failing = true;
	disk->state->stall_from_bytes = 0;
	assert_ptr_equal(bed_reap(driver, 0), request);
	assert_int_equal(request->res, -EIO);
	assert_int_equal(request->used_bytes, 0);
	assert_int_equal(disk->state->submitted, 2);
}

static void small_requests_pass_a_large_one_and_a_stopping_ring_waits_for_it(void)
{
	const struct vhost_header stop = { VHOST_USER_GET_VRING_BASE, VHOST_FLAG_VERSION, 8 };
	struct ramdisk *disk = DISK();
	struct vhost_driver *driver = DRIVER(disk, .buffer_bytes = BUFFER_BYTES);
	struct vhost_request *large = stall_midway(disk, driver, VIRTIO_BLK_T_IN);
	struct vhost_request *small = bed_submit(driver, 0, VIRTIO_BLK_T_IN, 0);
	struct vhost_message reply = { 0 };

	assert_ptr_equal(bed_reap(driver, 0), small);
	MUST(vhost_message_send(driver->front.fd, stop, &(struct vhost_ring_state){ 0 }, NULL, 0, &why));
	WAIT_UNTIL(bed_status(disk).running_queues == 0);
	disk->state->stall_from_bytes = 2 * PIECE;
	WAIT_UNTIL(disk->state->submitted == 4);
	bed_let_loop_run();
	assert_false(fd_is_readable(driver->front.fd));
	disk->state->stall_from_bytes = 0;
	MUST(vhost_front_await(&driver->front, stop.id, 8, &reply, &why));
	assert_int_equal(reply.payload.state.value, 2);
	assert_int_equal(driver->rings[0].vring.used->idx, 2);
	expect_whole(disk, driver, large);
}

static void each_piece_is_recorded_in_the_dirty_log_of_its_time(void)
{
	struct ramdisk *disk = DISK();
	struct vhost_driver *driver =
		DRIVER(disk, .buffer_bytes = BUFFER_BYTES + BLOCK, .segment_bytes = 70001);
	uint8_t *first_log = bed_send_new_log(driver), *second_log;
	struct vhost_request *request;

	MUST(vhost_front_set_features(&driver->front, driver->features | VHOST_BIT(VHOST_FEATURE_LOG_ALL),
				      &why));
	request = stall_midway(disk, driver, VIRTIO_BLK_T_IN);
	second_log = bed_send_new_log(driver);
	disk->state->stall_from_bytes = 0;
	expect_whole(disk, driver, request);
	for (size_t at = 0; at <= LARGE; at += BLOCK) {
		const uint8_t *page = (uint8_t *)request->data + at;

		assert_int_equal(bed_is_dirty(driver, first_log, page), at < PIECE);
		assert_int_equal(bed_is_dirty(driver, second_log, page), at >= PIECE && at < LARGE);
	}
	munmap(first_log, BED_LOG_BYTES);
	munmap(second_log, BED_LOG_BYTES);
}

static struct vhost_request *leave_midway(struct ramdisk *disk, struct vhost_driver *driver)
{
	struct vhost_request *request = stall_midway(disk, driver, VIRTIO_BLK_T_IN);

	vhost_front_close(&driver->front);
	WAIT_UNTIL(bed_status(disk).running_queues == 0);
	disk->state->stall_from_bytes = 0;
	WAIT_UNTIL(bed_status(disk).connections == 0);
	assert_int_equal(disk->state->submitted, 2);
	return request;
}

static void a_split_request_is_replayed_when_its_front_end_comes_back(void)
{
	struct ramdisk *disk = DISK();
	struct vhost_driver *driver = DRIVER(disk, .buffer_bytes = BUFFER_BYTES);
	struct vhost_request *request = leave_midway(disk, driver);

	assert_int_equal(driver->rings[0].vring.used->idx, 0);
	MUST(vhost_driver_reconnect(driver, VHOST_RECONNECT_LIKE_CLOUD_HYPERVISOR, &why));
	expect_whole(disk, driver, request);
	assert_int_equal(disk->state->submitted, 2 + 3);
}

static void a_split_request_fails_if_a_front_end_without_an_inflight_region_leaves(void)
{
	struct ramdisk *disk = DISK();
	struct vhost_driver *driver = DRIVER(disk, .buffer_bytes = BUFFER_BYTES,
					     .without_protocol = VHOST_BIT(VHOST_PROTOCOL_INFLIGHT));
	struct vhost_request *request = leave_midway(disk, driver);

	MUST(vhost_driver_reconnect(driver, VHOST_RECONNECT_LIKE_QEMU, &why));
	assert_ptr_equal(bed_reap(driver, 0), request);
	assert_int_equal(request->res, -EIO);
	bed_check_io(driver, 0);
}

/* Shrinks either the connection's memory or memory that it has replaced, in a middle piece or the last. */
static void shrinking_memory_ends_a_split_request_unanswered(void)
{
	for (unsigned repeat = 0; repeat < 4; repeat++) {
		struct ramdisk *disk = DISK();
		struct vhost_driver *driver = DRIVER(disk, .buffer_bytes = BUFFER_BYTES);
		struct vhost_request *request = stall_midway(disk, driver, VIRTIO_BLK_T_IN);
		unsigned whole_pieces = 1 + repeat / 2;

		if (repeat % 2)
			MUST(vhost_front_set_memory(&driver->front, &driver->memory, 1, &why));
		assert_int_equal(ftruncate(driver->memory.fd,
					   (uint8_t *)request->data + whole_pieces * PIECE - driver->mapping),
				 0);
		disk->state->stall_from_bytes = 0;
		bed_expect_fault(disk, driver, "has shrunk");
		WAIT_UNTIL(bed_status(disk).connections == 0);
		assert_int_equal(disk->state->submitted, whole_pieces + 1);
		assert_int_equal(driver->rings[0].vring.used->idx, 0);
	}
}

static void zeroing_may_exceed_what_is_advertised(void)
{
	const uint64_t len = UINT32_MAX * UINT64_C(512);
	const uint32_t types[] = { VIRTIO_BLK_T_DISCARD, VIRTIO_BLK_T_WRITE_ZEROES };
	struct ramdisk *disk = DISK(.size_bytes = 16 * GIB);
	struct vhost_driver *driver = DRIVER(disk);
	const uint64_t edges[] = { GIB, 2 * GIB, 8 * GIB, 15 * GIB };
	uint8_t data[1024];

	for (size_t i = 0; i < ARRAY_LEN(types); i++) {
		memset(data, 7, sizeof(data));
		for (size_t edge = 0; edge < ARRAY_LEN(edges); edge++)
			MUST(vhost_driver_write(driver, edges[edge] - 512, data, sizeof(data), &why));
		assert_int_equal(vhost_driver_run(driver, &(struct vhost_request){ types[i], 0, len }, &why),
				 -EIO);
		run(driver, types[i], GIB, 14 * GIB, NULL);
		for (size_t edge = 0; edge < ARRAY_LEN(edges); edge++) {
			MUST(vhost_driver_read(driver, edges[edge] - 512, data, sizeof(data), &why));
			assert_int_equal(data[511], edges[edge] == GIB ? 7 : 0);
			assert_int_equal(data[512], edges[edge] == 15 * GIB ? 7 : 0);
		}
	}
}

/*
 * Offers a read from the disk's start that fills a queue's table with buffers of equal length, each `stride`
 * bytes after the one before. Returns its status byte.
 */
static uint8_t *offer_read(struct vhost_driver *driver, unsigned queue, uint32_t buffers, uint32_t len,
			   uint32_t stride)
{
	struct driver_ring *ring = &driver->rings[queue];
	uint8_t *header = driver->bounce + queue * BLOCK, *status = header + 16;
	uint64_t data = bed_guest_address(driver, driver->buffer);

	*status = 0xff;
	ring->vring.desc[0] = (struct vring_desc){ bed_guest_address(driver, header), 16, NEXT, 1 };
	for (uint32_t i = 1; i <= buffers; i++, data += stride)
		ring->vring.desc[i] = (struct vring_desc){ data, len, WRITE | NEXT, i + 1 };
	ring->vring.desc[buffers + 1] = (struct vring_desc){ bed_guest_address(driver, status), 1, WRITE, 0 };
	ring->vring.avail->ring[ring->next_avail++ % ring->vring.num] = 0;
	vhost_driver_kick(driver, queue);
	return status;
}

/* The buffers overlap so that the test needs little memory, and it stops after two pieces to save time. */
static void a_chain_may_have_up_to_four_gibibytes(void)
{
	struct ramdisk *disk = DISK(.size_bytes = 8 * GIB);
	struct vhost_driver *driver = DRIVER(disk, .queue_size = 2048);
	uint8_t *status = offer_read(driver, 0, 1024, 4 * MIB, 0);

	assert_int_equal(bed_await_used(driver), 0);
	assert_int_equal(*status, VIRTIO_BLK_S_IOERR);
	assert_int_equal(disk->state->submitted, 0);
	disk->state->stall_from_bytes = PIECE;
	offer_read(driver, 0, 1024, 4 * MIB - 1, 0);
	WAIT_UNTIL(disk->state->stalled == 1);
}

static void a_chain_may_fill_the_largest_ring(void)
{
	const uint32_t buffers = VHOST_RING_SIZE_MAX - 2;
	struct ramdisk *disk = DISK();
	struct vhost_driver *driver =
		DRIVER(disk, .queue_size = VHOST_RING_SIZE_MAX, .buffer_bytes = 16 * MIB,
		       .without_features = VHOST_BIT(VIRTIO_BLK_F_SEG_MAX));
	uint8_t *status;

	bed_fill(disk, 16 * MIB, 1);
	status = offer_read(driver, 0, buffers, 256, 256);
	assert_int_equal(bed_await_used(driver), buffers * 256 + 1);
	assert_int_equal(*status, VIRTIO_BLK_S_OK);
	assert_true(bed_disk_has(disk, 0, driver->buffer, buffers * 256));
}

static void long_chains_take_turns_and_others_pass_them(void)
{
	struct ramdisk *disk = DISK();
	struct vhost_driver *driver = DRIVER(disk, .queue_count = 4, .queue_size = 2048);

	disk->state->stall_below_bytes = BLOCK;
	for (unsigned queue = 1; queue < 4; queue++)
		offer_read(driver, queue, 2000, 32, 32);
	WAIT_UNTIL(disk->state->stalled > 0);
	bed_check_io(driver, 0);
	bed_let_loop_run();
	assert_int_equal(disk->state->stalled, 1);
	disk->state->stall_below_bytes = 0;
	for (unsigned queue = 1; queue < 4; queue++) {
		const struct vring_used *used = driver->rings[queue].vring.used;

		WAIT_UNTIL(__atomic_load_n(&used->idx, __ATOMIC_ACQUIRE) == 1);
		assert_int_equal(used->ring[0].len, 2000 * 32 + 1);
	}
}

/* Counts the pieces that the disk gets in one turn of the loop. */
static struct {
	struct poller poller;
	struct ramdisk *disk;
	unsigned seen, most;
} turns;

static void count_turn(struct poller *poller)
{
	unsigned submitted = turns.disk->state->submitted;

	(void)poller;
	turns.most = MAX(turns.most, submitted - turns.seen);
	turns.seen = submitted;
}

static void toggle_counting(void *disk)
{
	turns.disk = disk;
	turns.poller.poll = count_turn;
	if (link_is_listed(&turns.poller.link))
		poller_stop(&turns.poller);
	else
		poller_start(turns.disk->host->loop, &turns.poller);
}

static void a_turn_has_one_first_piece_and_one_later_piece_at_most(void)
{
	struct ramdisk *disk = DISK();
	struct vhost_driver *driver = DRIVER(disk, .buffer_bytes = BUFFER_BYTES);
	struct vhost_request requests[8];

	bed_call(toggle_counting, disk);
	for (size_t i = 0; i < ARRAY_LEN(requests); i++) {
		requests[i] = (struct vhost_request){ VIRTIO_BLK_T_IN, 0, BUFFER_BYTES, driver->buffer };
		assert_int_equal(vhost_driver_submit(driver, 0, &requests[i]), 0);
	}
	vhost_driver_kick(driver, 0);
	for (size_t i = 0; i < ARRAY_LEN(requests); i++)
		assert_int_equal(bed_reap(driver, 0)->res, 0);
	bed_let_loop_run();
	bed_call(toggle_counting, disk);
	assert_int_equal(turns.seen, 8 * 4);
	assert_in_range(turns.most, 1, 2);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		bed_test(pieces_and_buffers_may_end_anywhere),
		bed_test(without_flush_a_write_is_synced_once_at_its_end),
		bed_test(a_failed_piece_ends_its_request),
		bed_test(small_requests_pass_a_large_one_and_a_stopping_ring_waits_for_it),
		bed_test(each_piece_is_recorded_in_the_dirty_log_of_its_time),
		bed_test(a_split_request_is_replayed_when_its_front_end_comes_back),
		bed_test(a_split_request_fails_if_a_front_end_without_an_inflight_region_leaves),
		bed_test(shrinking_memory_ends_a_split_request_unanswered),
		bed_test(zeroing_may_exceed_what_is_advertised),
		bed_test(a_chain_may_have_up_to_four_gibibytes),
		bed_test(a_chain_may_fill_the_largest_ring),
		bed_test(long_chains_take_turns_and_others_pass_them),
		bed_test(a_turn_has_one_first_piece_and_one_later_piece_at_most),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
