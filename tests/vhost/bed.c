/* The loop's thread lives as long as the program. All else here runs on the test's thread. */
#include "tests/vhost/bed.h"

#include <dirent.h>
#include <poll.h>
#include <semaphore.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/diag.h"
#include "base/mem.h"

#define BLOCK 4096

struct err why;
static struct ramdisk_host host;
static VEC(struct ramdisk *) disks;
static VEC(struct vhost_driver *) drivers;

struct call {
	struct task task;
	void (*function)(void *argument);
	void *argument;
	sem_t done;
};

static void run_call(struct task *task)
{
	struct call *call = container_of(task, struct call, task);

	call->function(call->argument);
	sem_post(&call->done);
}

void bed_call(void (*function)(void *argument), void *argument)
{
	struct call call = { .task.run = run_call, .function = function, .argument = argument };

	sem_init(&call.done, 0, 0);
	loop_post(host.loop, &call.task);
	while (sem_wait(&call.done) < 0)
		continue;
	sem_destroy(&call.done);
}

static void *run_loop(void *unused)
{
	(void)unused;
	loop_run(host.loop);
	return NULL;
}

static void do_nothing(void *unused)
{
	(void)unused;
}

void bed_let_loop_run(void)
{
	for (int i = 0; i < 10; i++) {
		rig_sleep_ms(1);
		bed_call(do_nothing, NULL);
	}
}

static unsigned count_fds(void)
{
	DIR *folder = opendir("/proc/self/fd");
	unsigned count = 0;

	while (readdir(folder))
		count++;
	closedir(folder);
	return count;
}

unsigned bed_count_mappings(void)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	unsigned count = 0;
	char line[512];

	while (fgets(line, sizeof(line), maps))
		count += strstr(line, "/memfd:") && !strstr(line, "ramdisk");
	fclose(maps);
	return count;
}

static void begin_stop(void *disk)
{
	ramdisk_begin_stop(disk);
}

void bed_begin_stop(struct ramdisk *disk)
{
	bed_call(begin_stop, disk);
}

static void clear_bed(void)
{
	while (drivers.len)
		vhost_driver_close(drivers.items[--drivers.len]);
	while (disks.len) {
		struct ramdisk *disk = disks.items[--disks.len];

		disk->state->stall_below_bytes = disk->state->stall_from_bytes = 0;
		if (!disk->stopped)
			bed_begin_stop(disk);
		WAIT_UNTIL(disk->stopped);
		ramdisk_free(disk);
	}
}

void bed_test_run(void **state)
{
	unsigned fd_count, mapping_count;

	if (!host.loop) {
		diag_configure(DIAG_ERROR, false);
		MUST(loop_new(&host.loop, &why));
		pthread_create(&host.thread, NULL, run_loop, NULL);
		pthread_detach(host.thread);
	}
	clear_bed(); /* after a test that failed */
	fd_count = count_fds();
	mapping_count = bed_count_mappings();
	rig_test_run(state);
	clear_bed();
	assert_int_equal(count_fds(), fd_count);
	assert_int_equal(bed_count_mappings(), mapping_count);
}

struct disk_call {
	struct ramdisk *disk;
	int rc;
	uint64_t number;
	const void *data;
	size_t len;
	struct vhost_server_status status;
};

static void serve(void *argument)
{
	struct disk_call *disk_call = argument;

	disk_call->rc = ramdisk_serve(disk_call->disk, &host, &why);
}

int bed_try_disk(struct ramdisk_spec spec, struct ramdisk **out)
{
	struct disk_call disk_call = { 0 };

	spec.path = spec.path ? spec.path : temp_path("disk.sock");
	disk_call.disk = ramdisk_new(spec);
	bed_call(serve, &disk_call);
	if (disk_call.rc < 0) {
		ramdisk_free(disk_call.disk);
		return disk_call.rc;
	}
	vec_push(&disks, disk_call.disk);
	*out = disk_call.disk;
	return 0;
}

struct ramdisk *bed_disk(struct ramdisk_spec spec)
{
	struct ramdisk *disk = NULL;

	MUST(bed_try_disk(spec, &disk));
	return disk;
}

static void get_status(void *argument)
{
	struct disk_call *disk_call = argument;

	vhost_server_status(disk_call->disk->server, &disk_call->status);
}

struct vhost_server_status bed_status(struct ramdisk *disk)
{
	struct disk_call disk_call = { disk };

	bed_call(get_status, &disk_call);
	return disk_call.status;
}

static void resize(void *argument)
{
	struct disk_call *disk_call = argument;

	disk_call->disk->config.size_bytes = disk_call->number;
	vhost_server_resize(disk_call->disk->server, disk_call->number);
}

void bed_resize(struct ramdisk *disk, uint64_t size_bytes)
{
	bed_call(resize, &(struct disk_call){ disk, .number = size_bytes });
}

static void fill(void *argument)
{
	struct disk_call *disk_call = argument;

	prng_fill(&(struct prng){ disk_call->number }, disk_call->disk->state->data, disk_call->len);
}

void bed_fill(struct ramdisk *disk, size_t len, uint64_t seed)
{
	bed_call(fill, &(struct disk_call){ disk, .number = seed, .len = len });
}

static void compare(void *argument)
{
	struct disk_call *disk_call = argument;

	disk_call->rc =
		memcmp(disk_call->disk->state->data + disk_call->number, disk_call->data, disk_call->len);
}

bool bed_disk_has(struct ramdisk *disk, uint64_t offset_bytes, const void *data, size_t len)
{
	struct disk_call disk_call = { disk, .number = offset_bytes, .data = data, .len = len };

	bed_call(compare, &disk_call);
	return disk_call.rc == 0;
}

struct vhost_driver *bed_driver(const char *path, struct vhost_driver_options options, bool connect)
{
	struct vhost_driver *driver = NULL;

	options.buffer_bytes = options.buffer_bytes ? options.buffer_bytes : 4 * MIB;
	MUST((connect ? vhost_driver_open : vhost_driver_new)(path, &options, &driver, &why));
	vec_push(&drivers, driver);
	return driver;
}

struct vhost_driver *bed_mute_driver(struct ramdisk *disk, struct vhost_driver_options options)
{
	struct vhost_driver *driver = bed_driver(disk->config.path, options, false);

	MUST(vhost_front_connect(&driver->front, driver->path, driver->options.timeout_ns, &why));
	return driver;
}

void bed_close(struct vhost_driver *driver)
{
	for (size_t i = 0; i < drivers.len; i++) {
		if (drivers.items[i] == driver)
			drivers.items[i] = drivers.items[--drivers.len];
	}
	vhost_driver_close(driver);
}

struct vhost_request *bed_submit(struct vhost_driver *driver, unsigned queue, uint32_t type, uint64_t block)
{
	struct vhost_request *request = rig_keep(NEW(struct vhost_request));

	*request = (struct vhost_request){ .type = type,
					   .offset_bytes = block * BLOCK,
					   .len_bytes = BLOCK,
					   .data = driver->buffer + block * BLOCK };
	assert_int_equal(vhost_driver_submit(driver, queue, request), 0);
	vhost_driver_kick(driver, queue);
	return request;
}

struct vhost_request *bed_reap(struct vhost_driver *driver, unsigned queue)
{
	struct vhost_request *request = NULL;
	int rc;

	while ((rc = vhost_driver_reap(driver, queue, &request)) == 0)
		MUST(vhost_driver_wait(driver, RIG_TIMEOUT_S * NS_PER_S, &why));
	assert_int_equal(rc, 1);
	return request;
}

void bed_check_io(struct vhost_driver *driver, unsigned queue)
{
	static struct prng prng;
	const uint64_t block = 1000;
	uint8_t expected[BLOCK], *buffer = driver->buffer + block * BLOCK;
	struct vhost_request *request;

	prng_fill(&prng, expected, BLOCK);
	memcpy(buffer, expected, BLOCK);
	request = bed_submit(driver, queue, VIRTIO_BLK_T_OUT, block);
	assert_ptr_equal(bed_reap(driver, queue), request);
	assert_int_equal(request->res, 0);
	memset(buffer, 0, BLOCK);
	request = bed_submit(driver, queue, VIRTIO_BLK_T_IN, block);
	assert_ptr_equal(bed_reap(driver, queue), request);
	assert_int_equal(request->res, 0);
	assert_int_equal(request->used_bytes, BLOCK + 1);
	assert_memory_equal(buffer, expected, BLOCK);
}

uint64_t bed_guest_address(const struct vhost_driver *driver, const void *data)
{
	return (uintptr_t)data + driver->rings[0].guest_minus_host;
}

void bed_offer(struct vhost_driver *driver, const struct vring_desc *table, size_t count, uint16_t head)
{
	struct driver_ring *ring = &driver->rings[0];

	memcpy(ring->vring.desc, table, count * sizeof(*table));
	ring->vring.avail->ring[ring->next_avail++ % ring->vring.num] = head;
	vhost_driver_kick(driver, 0);
}

uint32_t bed_await_used(struct vhost_driver *driver)
{
	struct driver_ring *ring = &driver->rings[0];

	WAIT_UNTIL(__atomic_load_n(&ring->vring.used->idx, __ATOMIC_ACQUIRE) == ring->next_avail);
	ring->next_used = ring->next_avail;
	return ring->vring.used->ring[(uint16_t)(ring->next_used - 1) % ring->vring.num].len;
}

uint64_t bed_begin_transfer(struct vhost_driver *driver, uint32_t direction, uint32_t phase, int fd)
{
	const union vhost_payload payload = { .transfer = { direction, phase } };
	const struct vhost_header header = { VHOST_USER_SET_DEVICE_STATE_FD, VHOST_FLAG_VERSION,
					     sizeof(payload.transfer) };
	struct vhost_message reply = { 0 };

	MUST(vhost_message_send(driver->front.fd, header, &payload, &fd, 1, &why));
	close(fd);
	MUST(vhost_front_await(&driver->front, header.id, sizeof(uint64_t), &reply, &why));
	assert_int_equal(reply.fd_count, 0);
	return reply.payload.number;
}

bool bed_check_transfer(struct vhost_driver *driver)
{
	uint64_t result;

	MUST(vhost_front_get_number(&driver->front, VHOST_USER_CHECK_DEVICE_STATE, &result, &why));
	return result == 0;
}

uint8_t *bed_send_new_log(struct vhost_driver *driver)
{
	AUTO_CLOSE int fd = memfd_create("log", MFD_CLOEXEC);

	assert_int_equal(ftruncate(fd, BED_LOG_BYTES), 0);
	MUST(vhost_front_set_log(&driver->front, fd, BED_LOG_BYTES, &why));
	return mmap(NULL, BED_LOG_BYTES, PROT_READ, MAP_SHARED, fd, 0);
}

bool bed_is_dirty(const struct vhost_driver *driver, const uint8_t *log, const void *data)
{
	uint64_t page = bed_guest_address(driver, data) / VHOST_LOG_PAGE_BYTES;

	return log[page / 8] & 1 << page % 8;
}

bool fd_is_readable(int fd)
{
	return poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, 0) == 1;
}

void bed_expect_fault(struct ramdisk *disk, struct vhost_driver *driver, const char *reason)
{
	struct pollfd hang_up = { .fd = driver->front.fd, .events = POLLRDHUP };
	struct vhost_server_status status;

	if (poll(&hang_up, 1, RIG_TIMEOUT_S * 1000) != 1)
		rig_fail("the back end did not hang up for: %s", reason);
	status = bed_status(disk);
	assert_contains(status.last_fault, reason);
}
