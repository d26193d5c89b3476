/* Tests the disk's answers to valid and invalid requests, and to reads of its configuration. */
#include "base/mem.h"
#include "tests/vhost/bed.h"

#define NEXT VRING_DESC_F_NEXT
#define WRITE VRING_DESC_F_WRITE
#define MODEL_BYTES (2 * MIB)

static void run_random_io(struct vhost_driver *driver, uint8_t *model, struct prng *prng)
{
	uint8_t *data = rig_keep(mem_alloc(MODEL_BYTES));

	for (int i = 0; i < 100; i++) {
		uint64_t len = (1 + prng_below(prng, prng_one_in(prng, 4) ? 200 : 8)) * 512;
		uint64_t offset = prng_below(prng, (MODEL_BYTES - len) / 512 + 1) * 512;

		if (prng_one_in(prng, 2)) {
			prng_fill(prng, model + offset, len);
			MUST(vhost_driver_write(driver, offset, model + offset, len, &why));
		} else if (prng_one_in(prng, 3)) {
			memset(model + offset, 0, len);
			MUST((i % 2 ? vhost_driver_zero : vhost_driver_discard)(driver, offset, len, &why));
		} else {
			MUST(vhost_driver_read(driver, offset, data, len, &why));
			assert_int_equal(memcmp(data, model + offset, len), 0);
		}
	}
}

static void random_io_matches_a_model_with_any_features(void)
{
	const uint64_t indirect = VHOST_BIT(VIRTIO_RING_F_INDIRECT_DESC),
		       event = VHOST_BIT(VIRTIO_RING_F_EVENT_IDX);
	const uint64_t lacks[] = { 0, indirect, event, indirect | event, VHOST_FIRECRACKER_LACKS };
	uint8_t *model = rig_keep(mem_zalloc(MODEL_BYTES, 1));
	struct ramdisk *disk = DISK(.size_bytes = MODEL_BYTES);
	struct prng prng = { 1 };

	for (size_t i = 0; i < ARRAY_LEN(lacks); i++) {
		struct vhost_driver *driver = DRIVER(disk, .without_features = lacks[i], .segment_bytes = 700,
						     .first_index = 65500);

		run_random_io(driver, model, &prng);
		bed_close(driver);
	}
	assert_true(bed_disk_has(disk, 0, model, MODEL_BYTES));
}

static void every_queue_works_at_the_largest_size(void)
{
	struct ramdisk *disk = DISK();
	struct vhost_driver *driver = DRIVER(disk, .queue_count = 4, .queue_size = VHOST_RING_SIZE_MAX);

	for (unsigned queue = 0; queue < 4; queue++)
		bed_check_io(driver, queue);
	assert_int_equal(bed_status(disk).running_queues, 4);
}

static void writes_are_durable_only_without_flush(void)
{
	struct ramdisk *disk = DISK();
	struct vhost_driver *driver = DRIVER(disk);

	bed_check_io(driver, 0);
	MUST(vhost_driver_flush(driver, &why));
	assert_int_equal(disk->state->flushes, 1);
	assert_int_equal(disk->state->durable_writes, 0);
	assert_false(bed_status(disk).write_through);
	bed_close(driver);
	bed_check_io(DRIVER(disk, .without_features = VHOST_BIT(VIRTIO_BLK_F_FLUSH)), 0);
	assert_int_equal(disk->state->durable_writes, 1);
	assert_true(bed_status(disk).write_through);
}

static void one_request_zeroes_two_gibibytes(void)
{
	struct ramdisk *disk = DISK(.size_bytes = 3 * GIB);
	struct vhost_driver *driver = DRIVER(disk);
	uint8_t data[1024];

	memset(data, 7, sizeof(data));
	MUST(vhost_driver_write(driver, 2 * GIB - 512, data, sizeof(data), &why));
	MUST(vhost_driver_zero(driver, 0, 2 * GIB, &why));
	assert_int_equal(disk->state->submitted, 2);
	MUST(vhost_driver_read(driver, 2 * GIB - 512, data, sizeof(data), &why));
	assert_true(mem_is_zero(data, 512));
	assert_int_equal(data[512], 7);
}

static void descriptor_boundaries_mean_nothing(void)
{
	struct ramdisk *disk = DISK();
	struct vhost_driver *driver = DRIVER(disk);
	uint8_t *memory = driver->buffer;
	uint64_t at = bed_guest_address(driver, memory);
	/* A header in two pieces, the second shared with the data, and an empty descriptor. */
	const struct vring_desc write[] = { { at, 5, NEXT, 1 },
					    { at + 5, 0, NEXT, 2 },
					    { at + 5, 11 + 512, NEXT, 3 },
					    { at + 1024, 1, WRITE, 0 } };
	/* A plain descriptor and then an indirect one, whose last has both data and status. */
	const struct vring_desc read[] = { { at, 16, NEXT, 1 }, { at + 8192, 32, VRING_DESC_F_INDIRECT, 0 } };
	const struct vring_desc table[] = { { at + 4096, 100, WRITE | NEXT, 1 },
					    { at + 4196, 413, WRITE, 0 } };

	memset(memory, 0x5a, 8192);
	*(struct virtio_blk_outhdr *)memory = (struct virtio_blk_outhdr){ VIRTIO_BLK_T_OUT, 4, 3 };
	prng_fill(&(struct prng){ 1 }, memory + 16, 512);
	bed_offer(driver, write, ARRAY_LEN(write), 0);
	assert_int_equal(bed_await_used(driver), 1);
	assert_int_equal(memory[1024], VIRTIO_BLK_S_OK);
	assert_true(bed_disk_has(disk, 3 * 512, memory + 16, 512));

	((struct virtio_blk_outhdr *)memory)->type = VIRTIO_BLK_T_IN;
	memcpy(memory + 8192, table, sizeof(table));
	bed_offer(driver, read, ARRAY_LEN(read), 0);
	assert_int_equal(bed_await_used(driver), 513);
	assert_memory_equal(memory + 4096, memory + 16, 512);
	assert_int_equal(memory[4096 + 512], VIRTIO_BLK_S_OK);
}

static void senseless_requests_fail_alone(void)
{
	enum {
		OK,
		IOERR,
		UNSUPP,
		SECTORS = 8 << 20
	};
	static const struct {
		struct virtio_blk_outhdr header;
		struct virtio_blk_discard_write_zeroes range;
		uint32_t readable, writable, status;
	} cases[] = {
		{ { VIRTIO_BLK_T_IN, 0, SECTORS }, { 0 }, 0, 512, IOERR },
		{ { VIRTIO_BLK_T_IN, 0, SECTORS - 1 }, { 0 }, 0, 1024, IOERR },
		{ { VIRTIO_BLK_T_IN, 0, UINT64_C(1) << 55 }, { 0 }, 0, 512, IOERR },
		{ { VIRTIO_BLK_T_OUT, 0, UINT64_MAX }, { 0 }, 512, 0, IOERR },
		{ { VIRTIO_BLK_T_IN }, { 0 }, 0, 511, IOERR },
		{ { VIRTIO_BLK_T_IN }, { 0 }, 512, 0, IOERR },
		{ { VIRTIO_BLK_T_OUT }, { 0 }, 0, 512, IOERR },
		{ { VIRTIO_BLK_T_OUT, 0, SECTORS - 1 }, { 0 }, VHOST_IO_BYTES_MAX + 512, 0, IOERR },
		{ { VIRTIO_BLK_T_OUT }, { 0 }, 0, 0, OK },
		{ { 99 }, { 0 }, 0, 0, UNSUPP },
		{ { VIRTIO_BLK_T_DISCARD }, { 0, 8, 0 }, 15, 0, IOERR },
		{ { VIRTIO_BLK_T_DISCARD }, { 0, 8, 0 }, 32, 0, UNSUPP },
		{ { VIRTIO_BLK_T_DISCARD }, { 0, 8, 1 }, 16, 0, UNSUPP },
		{ { VIRTIO_BLK_T_WRITE_ZEROES }, { 0, 8, 2 }, 16, 0, UNSUPP },
		{ { VIRTIO_BLK_T_WRITE_ZEROES }, { SECTORS - 7, 8, 1 }, 16, 0, IOERR },
		{ { VIRTIO_BLK_T_WRITE_ZEROES }, { 1, SECTORS, 0 }, 16, 0, IOERR },
		{ { VIRTIO_BLK_T_WRITE_ZEROES }, { 0, 0, 1 }, 16, 0, OK },
	};
	struct ramdisk *disk = DISK(.size_bytes = SECTORS * UINT64_C(512));
	struct vhost_driver *driver = DRIVER(disk, .buffer_bytes = 2 * VHOST_IO_BYTES_MAX);
	uint64_t at = bed_guest_address(driver, driver->buffer);

	for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
		const struct vring_desc chain[] = { { at, 16 + cases[i].readable, NEXT, 1 },
						    { at + 4096, cases[i].writable + 1, WRITE, 0 } };
		uint8_t *status = driver->buffer + 4096 + cases[i].writable;

		memcpy(driver->buffer, &cases[i].header, 16);
		memcpy(driver->buffer + 16, &cases[i].range, 16);
		*status = 0xff;
		bed_offer(driver, chain, ARRAY_LEN(chain), 0);
		assert_int_equal(bed_await_used(driver), cases[i].writable == 0);
		if (*status != cases[i].status)
			rig_fail("case %zu gave status %u", i, *status);
	}
	assert_int_equal(disk->state->submitted, 0);
	bed_check_io(driver, 0);
}

static void the_owners_error_reaches_the_guest(void)
{
	struct ramdisk *disk = DISK();
	struct vhost_driver *driver = DRIVER(disk);
	uint8_t data[512];

	disk->state->failing = true;
	assert_int_equal(vhost_driver_read(driver, 0, data, sizeof(data), &why), -EIO);
	assert_int_equal(vhost_driver_flush(driver, &why), -EIO);
	disk->state->failing = false;
	bed_check_io(driver, 0);
}

static void a_read_only_disk_flushes_but_does_not_change(void)
{
	struct ramdisk *disk = DISK(.read_only = true);
	struct vhost_driver *driver = DRIVER(disk);
	uint8_t before[4096], other[4096] = { 0 };
	char id[VIRTIO_BLK_ID_BYTES + 1];

	bed_fill(disk, sizeof(before), 1);
	assert_true(driver->features & VHOST_BIT(VIRTIO_BLK_F_RO));
	MUST(vhost_driver_flush(driver, &why));
	MUST(vhost_driver_get_id(driver, id, &why));
	assert_string_equal(id, "ramdisk");
	MUST(vhost_driver_read(driver, 0, before, sizeof(before), &why));
	assert_int_equal(vhost_driver_write(driver, 0, other, sizeof(other), &why), -EIO);
	assert_int_equal(vhost_driver_discard(driver, 0, 4096, &why), -EIO);
	assert_int_equal(vhost_driver_zero(driver, 0, 4096, &why), -EIO);
	assert_false(mem_is_zero(before, sizeof(before)));
	assert_true(bed_disk_has(disk, 0, before, sizeof(before)));
}

/* The front end itself checks that each reply repeats offset and size. */
static void any_part_of_the_configuration_can_be_read(void)
{
	struct vhost_front *front = &DRIVER(DISK())->front;
	struct virtio_blk_config config;
	uint8_t whole[96], part[96];
	uint32_t blk_size;

	MUST(vhost_front_get_config(front, 0, whole, 96, &why));
	memcpy(&config, whole, sizeof(config));
	assert_int_equal(config.capacity, 16 * MIB / 512);
	assert_int_equal(config.seg_max, 126);
	assert_int_equal(config.physical_block_exp, 3);
	assert_true(mem_is_zero(whole + 57, 96 - 57));
	MUST(vhost_front_get_config(front, 0, part, 57, &why));
	assert_memory_equal(part, whole, 57);
	for (uint32_t offset = 0; offset <= 0x100; offset += 0x100) {
		memset(part, 1, sizeof(part));
		MUST(vhost_front_get_config(front, offset, part, 60, &why));
		assert_memory_equal(part, whole, 60);
	}
	MUST(vhost_front_get_config(front, 20, &blk_size, 4, &why));
	assert_int_equal(blk_size, 512);
	MUST(vhost_front_get_config(front, UINT32_MAX, part, 96, &why));
	assert_true(mem_is_zero(part, 96));
}

static void requests_in_flight_are_bounded_but_no_queue_starves(void)
{
	const unsigned count = VHOST_INFLIGHT_MAX + 100;
	struct ramdisk *disk = DISK();
	struct vhost_driver *driver = DRIVER(disk, .queue_count = 2, .queue_size = 2048);

	disk->state->stall_below_bytes = 4096;
	for (unsigned i = 0; i < count; i++)
		bed_submit(driver, 0, VIRTIO_BLK_T_IN, 0);
	WAIT_UNTIL(disk->state->stalled >= VHOST_INFLIGHT_MAX);
	bed_check_io(driver, 1);
	assert_int_equal(disk->state->stalled, VHOST_INFLIGHT_MAX);
	disk->state->stall_below_bytes = 0;
	for (unsigned i = 0; i < count; i++)
		assert_int_equal(bed_reap(driver, 0)->res, 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		bed_test(random_io_matches_a_model_with_any_features),
		bed_test(every_queue_works_at_the_largest_size),
		bed_test(writes_are_durable_only_without_flush),
		bed_test(one_request_zeroes_two_gibibytes),
		bed_test(descriptor_boundaries_mean_nothing),
		bed_test(senseless_requests_fail_alone),
		bed_test(the_owners_error_reaches_the_guest),
		bed_test(a_read_only_disk_flushes_but_does_not_change),
		bed_test(any_part_of_the_configuration_can_be_read),
		bed_test(requests_in_flight_are_bounded_but_no_queue_starves),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
