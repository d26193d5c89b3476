/*
 * Guest memory as a volume of a real daemon, with no KVM: saving what has changed, and loading it lazily.
 * Where userfaultfd is not permitted the same must hold, but only test_snapshots then loads lazily.
 */
#include <linux/virtio_blk.h>
#include <stdatomic.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fiber.h"
#include "base/mem.h"
#include "tests/rig/node.h"
#include "tests/rig/prng.h"
#include "tests/rig/rig.h"
#include "tests/vmm-shim/jailed.h"
#include "vmm-shim/devices/vdisk.h"
#include "vmm-shim/snapshot/pager.h"

#define PAGE GUEST_PAGE_BYTES
#define MUST(call) ((call) < 0 ? rig_fail("%s: %s", #call, why.text) : (void)0)

static struct err why;
static struct node *node;
static const char *memory_socket;
static struct prng prng;
static struct fault_log faults;
static atomic_bool has_failed;

static int dial_memory(void *owner)
{
	(void)owner;
	return unix_dial(memory_socket);
}

static int dial_disk(void *owner, const char *path)
{
	(void)owner;
	return unix_dial(path);
}

static void start_node(void)
{
	node = NODE(.cache_size = "128M");
	CTL_OK(node, "create", "memory", "--size", "8G");
	memory_socket = node_attach(node, "memory", NULL);
}

static void begin(struct image *image, const struct ram *ram)
{
	image_init(image, ram, (struct image_source){ NULL, dial_memory }, 1);
	image_start_over(image);
}

static void scribble(const struct ram *ram, uint64_t guest_addr, size_t len)
{
	void *start = ram_at(ram, guest_addr, len);

	prng_fill(&prng, start, len);
	ram_record_written(ram, start, len);
}

/* Saves the dirty pages, and returns how many were written. */
static uint64_t save(struct image *image)
{
	ram_take_written(image->ram, &image->dirty);
	MUST(image_open(image, &why));
	MUST(image_copy(image, &why));
	MUST(image_drain(image, &why));
	image_close(image);
	return image->written_bytes / PAGE;
}

static void ignore(void *owner)
{
	(void)owner;
}

static void record_failure(void *owner, const struct err *err)
{
	(void)owner;
	why = *err;
	has_failed = true;
}

/* Sets up `image` and `ram` as new memory, and a pager that loads into it what `saved` stored. */
static struct pager *load(struct image *image, struct ram *ram, const struct image *saved,
			  struct pager_config config)
{
	size_t set_bytes = saved->stored.page_count / 8;
	struct pager *pager;

	image_init(image, ram, saved->source, 2);
	memcpy(image->stored.words, saved->stored.words, set_bytes);
	memcpy(ram->absent.words, saved->stored.words, set_bytes);
	ram->is_loading = true;
	memset(&faults, 0, sizeof(faults));
	config.image = image;
	config.faults = &faults;
	config.finished = config.tick = ignore;
	config.failed = record_failure;
	MUST(pager_new(&config, &pager, &why));
	MUST(pager_start(pager, &why));
	return pager;
}

static void finish(struct pager *pager, struct ram *ram)
{
	pager_hurry(pager);
	WAIT_UNTIL(faults.is_complete || has_failed);
	if (has_failed)
		rig_fail("%s", why.text);
	pager_stop(pager);
	pager_free(pager);
	ram->is_loading = false;
}

static uint64_t resident_pages(const struct ram *ram)
{
	struct stat status;

	assert_return_code(fstat(ram->fd, &status), 0);
	return (uint64_t)status.st_blocks * 512 / PAGE;
}

/* Checks the volume against memory, even where the image says that there are only zeroes. */
static void expect_in_volume(const struct ram *ram, uint64_t guest_addr, size_t len)
{
	const uint8_t *start = ram_at(ram, guest_addr, len);
	AUTO_FREE void *stored = mem_alloc(len);
	struct vhost_driver *driver;

	MUST(vhost_driver_open(memory_socket, NULL, &driver, &why));
	MUST(vhost_driver_read(driver, saved_pages_offset(ram->size_bytes) + (start - ram->base), stored, len,
			       &why));
	vhost_driver_close(driver);
	assert_int_equal(memcmp(stored, start, len), 0);
}

static void only_changed_pages_are_written_and_zeroes_are_holes(void)
{
	struct image image;
	struct ram ram;

	start_node();
	MUST(ram_init(&ram, 4 * GIB, &why));
	begin(&image, &ram);
	scribble(&ram, MIB, 10 * MIB);
	for (uint64_t i = 0; i < 1500; i++)
		scribble(&ram, HIGH_RAM_ADDR + i * 2 * PAGE, 1);
	memset(ram.base + 12 * MIB, 0, MIB);
	assert_in_range(save(&image), 2560 + 1480, 2560 + 1500);
	assert_in_range(resident_pages(&ram), 0, 32 * MIB / PAGE);
	assert_int_equal(save(&image), 0);

	scribble(&ram, 2 * MIB - 8, 16);
	scribble(&ram, HIGH_RAM_ADDR + PAGE, 8);
	ram_record_written(&ram, ram.base + 3 * MIB, MIB);
	memset(ram.base + 3 * MIB, 0, PAGE);
	ram_release(&ram, ram.base + 5 * MIB, 2 * MIB + PAGE);
	assert_int_equal(save(&image), 3);
	assert_int_equal(pageset_run(&image.stored, 4 * MIB / PAGE, GIB / PAGE, GIB).count, MIB / PAGE);
	expect_in_volume(&ram, 0, 16 * MIB);
	expect_in_volume(&ram, HIGH_RAM_ADDR, 16 * MIB);
	image_destroy(&image);
	ram_destroy(&ram);
}

static void what_a_dead_daemon_missed_is_written_the_next_time(void)
{
	struct image image;
	struct ram ram;

	start_node();
	MUST(ram_init(&ram, 16 * MIB, &why));
	begin(&image, &ram);
	scribble(&ram, 0, 2 * MIB);
	save(&image);
	ram_release(&ram, ram.base, MIB);
	scribble(&ram, 4 * MIB, 11 * MIB);
	ram_take_written(&ram, &image.dirty);
	MUST(image_open(&image, &why));
	node_kill(node);
	assert_true(image_copy(&image, &why) < 0);
	image_close(&image);
	node_start(node);
	assert_int_equal(save(&image), 11 * MIB / PAGE);
	expect_in_volume(&ram, 0, 16 * MIB);
	image_destroy(&image);
	ram_destroy(&ram);
}

/* Leaves 16 MiB saved: a run of data, and then every other page. */
static void save_pattern(struct image *image, struct ram *ram)
{
	start_node();
	MUST(ram_init(ram, 16 * MIB, &why));
	begin(image, ram);
	scribble(ram, MIB, 11 * MIB);
	for (uint64_t addr = 12 * MIB; addr < 16 * MIB; addr += 2 * PAGE)
		scribble(ram, addr, PAGE);
	save(image);
}

static void end_both(struct image *first, struct ram *first_ram, struct image *second, struct ram *second_ram)
{
	image_destroy(first);
	image_destroy(second);
	ram_destroy(first_ram);
	if (second_ram)
		ram_destroy(second_ram);
}

static void memory_comes_as_it_is_touched_also_across_a_daemon_s_death(void)
{
	static const struct page_run hot = { 10 * MIB / PAGE, 300 };
	struct image saved, image;
	struct ram original, ram;
	struct pager *pager;

	save_pattern(&saved, &original);
	MUST(ram_init(&ram, 16 * MIB, &why));
	pager = load(&image, &ram, &saved, (struct pager_config){ .hot = &hot, .hot_count = 1 });
	assert_int_equal(memcmp(ram.base + 13 * MIB, original.base + 13 * MIB, 3 * PAGE), 0);
	assert_true(mem_is_zero(ram.base, 2 * PAGE));
	WAIT_UNTIL(pageset_find(&ram.absent, hot.first, hot.first + hot.count) == hot.first + hot.count);
	assert_true(faults.count == 0 || faults.clusters[0] == 13 * MIB / PAGE / PAGER_CLUSTER_PAGES);

	ram_release(&ram, ram.base + 8 * MIB, MIB);
	ram_release(&original, original.base + 8 * MIB, MIB);
	node_kill(node);
	node_spawn(node);
	scribble(&ram, 7 * MIB, 8);
	memcpy(original.base + 7 * MIB, ram.base + 7 * MIB, 8);
	assert_int_equal(memcmp(ram.base, original.base, 8 * MIB), 0);
	finish(pager, &ram);
	assert_int_equal(memcmp(ram.base + 9 * MIB, original.base + 9 * MIB, 7 * MIB), 0);

	/* KVM's log names pages that were only read. */
	ram_record_written(&ram, ram.base, 8 * MIB);
	assert_int_equal(save(&image), 1);
	expect_in_volume(&ram, 0, 16 * MIB);
	end_both(&saved, &original, &image, &ram);
}

static void an_eager_pager_loads_all_before_it_returns(void)
{
	struct image saved, image;
	struct ram original, ram;
	struct pager *pager;

	save_pattern(&saved, &original);
	MUST(ram_init(&ram, 16 * MIB, &why));
	pager = load(&image, &ram, &saved, (struct pager_config){ .eager = true });
	assert_true(faults.is_complete);
	assert_int_equal(memcmp(ram.base, original.base, 16 * MIB), 0);
	finish(pager, &ram);
	end_both(&saved, &original, &image, &ram);
}

static void a_page_that_another_mapping_filled_is_not_taken_for_loaded(void)
{
	struct image saved, image;
	struct ram original, ram;
	struct pager *pager;

	save_pattern(&saved, &original);
	MUST(ram_init(&ram, 16 * MIB, &why));
	assert_int_equal(pwrite(ram.fd, "", 1, 5 * MIB), 1);
	pager = load(&image, &ram, &saved, (struct pager_config){ 0 });
	pager_hurry(pager);
	WAIT_UNTIL(faults.is_complete || has_failed);
	pager_stop(pager);
	pager_free(pager);
	if (atomic_exchange(&has_failed, false))
		assert_contains(why.text, "filled before it was loaded");
	else
		assert_int_equal(memcmp(ram.base, original.base, 16 * MIB), 0);
	end_both(&saved, &original, &image, &ram);
}

static void loading_a_range_leaves_no_hole_for_a_back_end_to_fill(void)
{
	struct ram ram;

	MUST(ram_init(&ram, 16 * MIB, &why));
	ram_load(&ram, ram.base + 2 * MIB - 1, 2);
	assert_true(resident_pages(&ram) >= 2);
	ram_destroy(&ram);
}

/* The test must not have touched the page at data_addr. */
static void submit(struct fake_guest *guest, uint32_t type, uint64_t sector, uint64_t data_addr)
{
	struct virtio_blk_outhdr header = { type, 0, sector };
	struct vring_desc *head = FAKE_GUEST_OFFER(guest, 0, { &header, sizeof(header) },
						   { type == VIRTIO_BLK_T_OUT ? "" : NULL, 0 }, { NULL, 1 });

	head[1].addr = data_addr;
	head[1].len = 1024;
	fake_guest_kick(guest, 0);
}

static void complete(struct fake_guest *guest)
{
	struct fake_guest_used used;

	WAIT_UNTIL(fake_guest_take(guest, 0, &used));
	assert_int_equal(used.data[sizeof(struct virtio_blk_outhdr)], VIRTIO_BLK_S_OK);
}

static bool is_at_rest;

static void await_rest(void *device)
{
	is_at_rest = vdisk_await_drained(device, RIG_TIMEOUT_S * NS_PER_S);
}

static void a_disk_never_meets_a_page_that_is_absent(void)
{
	struct image saved, image;
	struct fake_guest guest;
	struct ram original;
	struct pager *pager;
	uint8_t *expected;

	save_pattern(&saved, &original);
	expected = original.base;
	CTL_OK(node, "create", "disk", "--size", "1M");
	fake_guest_init(&guest);
	MUST(vdisk_new(guest.loop, &guest.ram,
		       &(struct vdisk_config){ node_attach(node, "disk", NULL), 1, NULL, dial_disk },
		       &guest.device, &why));
	MUST(vdisk_log_writes(guest.device, &why));
	pager = load(&image, &guest.ram, &saved, (struct pager_config){ 0 });
	fake_guest_prepare(&guest, FEATURE(VIRTIO_RING_F_EVENT_IDX) | FEATURE(VIRTIO_BLK_F_FLUSH), 64);
	fake_guest_start(&guest);

	/* The first must find its data, and the second must leave the rest of both its pages alone. */
	submit(&guest, VIRTIO_BLK_T_OUT, 8, 9 * MIB);
	complete(&guest);
	submit(&guest, VIRTIO_BLK_T_IN, 8, 10 * MIB - 512);
	node_kill(node);
	node_spawn(node);
	complete(&guest);
	memcpy(expected + 10 * MIB - 512, expected + 9 * MIB, 1024);
	assert_int_equal(vring_avail_event(&guest.queues[0].ring), 2);

	/* This one is under way while the back end goes over to the guest's own rings. */
	finish(pager, &guest.ram);
	submit(&guest, VIRTIO_BLK_T_IN, 8, 11 * MIB);
	vdisk_memory_loaded(guest.device);
	complete(&guest);
	memcpy(expected + 11 * MIB, expected + 9 * MIB, 1024);

	vdisk_hold(guest.device, true);
	fiber_start(guest.loop, await_rest, guest.device);
	WAIT_UNTIL((fake_guest_turn(&guest), is_at_rest));
	submit(&guest, VIRTIO_BLK_T_IN, 8, 12 * MIB);
	assert_int_equal(memcmp(guest.ram.base + 8 * MIB, expected + 8 * MIB, 8 * MIB), 0);
	vdisk_hold(guest.device, false);
	complete(&guest);
	assert_int_equal(memcmp(guest.ram.base + 12 * MIB, expected + 9 * MIB, 1024), 0);

	/* Only the back end's log tells of these writes. */
	save(&image);
	expect_in_volume(&guest.ram, 8 * MIB, 8 * MIB);
	fake_guest_write(&guest, VIRTIO_MMIO_STATUS, 0);
	fake_guest_turn(&guest);
	end_both(&saved, &original, &image, NULL);
	fake_guest_destroy(&guest);
}

static void a_device_process_waits_for_a_page_that_is_absent(void)
{
	enum {
		RECEIVE,
		TRANSMIT,
		FRAME_BYTES = 1024,
		HEADER_BYTES = 12
	};
	/* The third place is half in a stored page, and half in a hole. */
	static const uint64_t places[] = { 10 * MIB - 512, 11 * MIB - 512, 13 * MIB + PAGE - 512 };
	struct device_jail jail = jail_for_tests();
	struct fake_guest_used used;
	struct image saved, image;
	struct fake_guest guest;
	struct ram original;
	struct pager *pager;
	uint8_t frame[FRAME_BYTES];
	AUTO_CLOSE int wire_fd = -1;

	save_pattern(&saved, &original);
	fake_guest_init(&guest);
	jail.watches_faults = true;
	guest.device = jailed_nic_new(&guest, "net0", jail, &wire_fd);
	pager = load(&image, &guest.ram, &saved,
		     (struct pager_config){ .device_fds = { proxy_take_fault_fd(guest.device) },
					    .device_count = 1 });
	fake_guest_prepare(&guest, 0, 8);
	fake_guest_start(&guest);
	fake_guest_hold(&guest, true);
	FAKE_GUEST_OFFER(&guest, TRANSMIT, { frame, 0 })
	[0] = (struct vring_desc){ 9 * MIB - 512, FRAME_BYTES };
	for (size_t i = 0; i < ARRAY_LEN(places); i++)
		FAKE_GUEST_OFFER(&guest, RECEIVE, { NULL, FRAME_BYTES })->addr = places[i];
	fake_guest_hold(&guest, false);

	/* It must send what was saved, and leave the rest of each page that it receives into alone. */
	WAIT_UNTIL(read(wire_fd, frame, FRAME_BYTES) == FRAME_BYTES);
	assert_memory_equal(frame, original.base + 9 * MIB - 512, FRAME_BYTES);
	memcpy(frame + HEADER_BYTES - 2, &(uint16_t){ 1 }, 2); /* the device's count of buffers */
	for (size_t i = 0; i < ARRAY_LEN(places); i++) {
		assert_int_equal(write(wire_fd, frame, FRAME_BYTES), FRAME_BYTES);
		WAIT_UNTIL(fake_guest_take(&guest, RECEIVE, &used));
		memcpy(original.base + places[i], frame, FRAME_BYTES);
	}
	finish(pager, &guest.ram);
	assert_int_equal(memcmp(guest.ram.base + MIB, original.base + MIB, 15 * MIB), 0);

	/* Only the process's entries in the dirty log tell of these writes. */
	assert_true(save(&image) >= 2 * ARRAY_LEN(places));
	expect_in_volume(&guest.ram, MIB, 15 * MIB);
	end_both(&saved, &original, &image, NULL);
	fake_guest_destroy(&guest);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(only_changed_pages_are_written_and_zeroes_are_holes),
		rig_test(what_a_dead_daemon_missed_is_written_the_next_time),
		rig_test(memory_comes_as_it_is_touched_also_across_a_daemon_s_death),
		rig_test(an_eager_pager_loads_all_before_it_returns),
		rig_test(a_page_that_another_mapping_filled_is_not_taken_for_loaded),
		rig_test(loading_a_range_leaves_no_hole_for_a_back_end_to_fill),
		rig_test(a_disk_never_meets_a_page_that_is_absent),
		rig_test(a_device_process_waits_for_a_page_that_is_absent),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
