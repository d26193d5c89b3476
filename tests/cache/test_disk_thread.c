/*
 * Tests that the real disk keeps slow system calls off the loop's thread, and that a stop waits for the
 * transfers that the kernel has.
 */
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/fiber.h"
#include "base/mem.h"
#include "base/poll.h"
#include "cache/disk.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

static struct loop *loop;
static struct disk *disk;
static unsigned pending;

/* These count what the main thread, which runs the loop, has asked of the kernel. */
static size_t syncs_here, bytes_written_here;
static unsigned write_delay_ms;
/* What workers have synced. */
static atomic_uint whole_syncs;
static struct iovec ranges[4];
static size_t range_count;
static bool msync_fails;

int fdatasync(int fd)
{
	if (gettid() == getpid())
		syncs_here++;
	whole_syncs++;
	return (int)syscall(SYS_fdatasync, fd);
}

int msync(void *start, size_t len, int flags)
{
	assert_int_not_equal(gettid(), getpid());
	if (range_count < ARRAY_LEN(ranges))
		ranges[range_count++] = (struct iovec){ start, len };
	errno = EIO;
	return msync_fails ? -1 : (int)syscall(SYS_msync, start, len, flags);
}

ssize_t pwrite(int fd, const void *data, size_t len, off_t offset)
{
	if (gettid() == getpid()) {
		bytes_written_here += len;
		if (write_delay_ms)
			rig_sleep_ms(write_delay_ms);
	}
	return syscall(SYS_pwrite64, fd, data, len, offset);
}

static void open_disk(enum disk_engine engine, bool direct)
{
	struct disk_config config = { temp_path("cache"), 16 * MIB, engine, direct };
	struct err err;

	assert_int_equal(loop_new(&loop, NULL), 0);
	if (disk_open(loop, &config, &disk, &err) < 0)
		rig_skip("this machine lacks the engine or O_DIRECT: %s", err.text);
	syncs_here = bytes_written_here = write_delay_ms = 0;
}

static void op_done(struct disk_op *op, int res)
{
	assert_int_equal(res, 0);
	pending--;
	free(op->data);
	free(op);
}

/*
 * Keeps no pointer to the op, like a guest's read, so only the disk can show a leak check that it is alive.
 */
static void submit(enum disk_verb verb, size_t len)
{
	struct disk_op *op = NEW(struct disk_op);

	*op = (struct disk_op){ .verb = verb,
				.data = len ? memset(mem_alloc_pages(len), 7, len) : NULL,
				.len = len,
				.done = op_done };
	pending++;
	disk_submit(disk, op);
}

static void finish_all(void)
{
	while (pending)
		loop_turn(loop, NS_PER_S);
}

static void close_disk(void)
{
	finish_all();
	disk_close(disk);
	loop_free(loop);
}

static void even_a_lone_guests_small_sync_runs_elsewhere(void)
{
	open_disk(DISK_ENGINE_AUTO, false);
	submit(DISK_WRITE, BLOCK_BYTES);
	finish_all();
	submit(DISK_SYNC, 0);
	close_disk();
	assert_int_equal(syncs_here, 0);
}

static void put(enum disk_verb verb, uint64_t offset, size_t len)
{
	AUTO_FREE void *data = memset(mem_alloc_pages(len), 7, len);

	assert_int_equal(disk_call(disk, verb, data, len, offset), 0);
}

static int sync_and_count(void)
{
	whole_syncs = range_count = 0;
	return disk_call(disk, DISK_SYNC, NULL, 0, 0);
}

static void sync_beside_fills(void *unused)
{
	(void)unused;
	put(DISK_FILL, 14 * MIB, 2 * MIB);
	assert_int_equal(sync_and_count(), 0);
	assert_int_equal(whole_syncs, 1);

	put(DISK_FILL, 14 * MIB, 2 * MIB);
	put(DISK_WRITE, 8 * MIB - BLOCK_BYTES, 2 * BLOCK_BYTES);
	put(DISK_WRITE, 0, MIB);
	put(DISK_WRITE, 10 * MIB, BLOCK_BYTES);
	put(DISK_WRITE, MIB, BLOCK_BYTES);
	assert_int_equal(sync_and_count(), 0);
	assert_int_equal(whole_syncs, 0);
	assert_int_equal(range_count, 2);
	assert_int_equal(ranges[0].iov_len, 2 * MIB);
	assert_ptr_equal(ranges[1].iov_base, (uint8_t *)ranges[0].iov_base + 6 * MIB);
	assert_int_equal(ranges[1].iov_len, 6 * MIB);

	put(DISK_WRITE, 0, BLOCK_BYTES);
	msync_fails = true;
	assert_int_equal(sync_and_count(), -EIO);
	assert_int_equal(range_count, 1);
	msync_fails = false;
	assert_int_equal(sync_and_count(), 0);
	assert_int_equal(whole_syncs, 1);
	pending--;
}

static void a_sync_covers_every_write_and_no_fill_unless_it_is_the_first(void)
{
	for (enum disk_engine engine = DISK_ENGINE_URING; engine <= DISK_ENGINE_AIO; engine++) {
		open_disk(engine, false);
		pending++;
		fiber_start(loop, sync_beside_fills, NULL);
		close_disk();
	}
}

static void a_large_buffered_write_runs_elsewhere(void)
{
	open_disk(DISK_ENGINE_AIO, false);
	submit(DISK_WRITE, 4 * MIB);
	close_disk();
	assert_int_equal(bytes_written_here, 0);
}

static void one_turn_makes_only_so_many_small_writes(void)
{
	open_disk(DISK_ENGINE_AUTO, false);
	for (int i = 0; i < 64; i++)
		submit(DISK_WRITE, 128 * KIB);
	close_disk();
	assert_in_range(bytes_written_here, 128 * KIB, MIB);
}

static void after_a_write_that_blocked_the_next_runs_elsewhere(void)
{
	open_disk(DISK_ENGINE_AUTO, false);
	write_delay_ms = 50;
	submit(DISK_WRITE, BLOCK_BYTES);
	submit(DISK_WRITE, BLOCK_BYTES);
	close_disk();
	assert_int_equal(bytes_written_here, BLOCK_BYTES);
}

#ifdef __SANITIZE_ADDRESS__
static void transfers_that_the_kernel_has_are_no_leaks(void)
{
	int leaked;

	open_disk(DISK_ENGINE_URING, true);
	for (int i = 0; i < 64; i++)
		submit(DISK_READ, BLOCK_BYTES);
	leaked = __lsan_do_recoverable_leak_check();
	close_disk();
	assert_false(leaked);
}
#endif

static void stop_disk(void *stopped)
{
	disk_stop(disk);
	*(bool *)stopped = true;
}

static void a_stop_waits_for_what_has_started_and_starts_no_more(void)
{
	struct disk_op late = { .verb = DISK_SYNC };
	bool stopped = false;

	open_disk(DISK_ENGINE_AUTO, true);
	for (int i = 0; i < 64; i++)
		submit(DISK_READ, MIB);
	submit(DISK_SYNC, 0);
	fiber_start(loop, stop_disk, &stopped);
	while (!stopped)
		loop_turn(loop, NS_PER_S);
	assert_int_equal(pending, 0);
	disk_submit(disk, &late);
	stopped = false;
	fiber_start(loop, stop_disk, &stopped);
	loop_turn(loop, 0);
	assert_true(stopped);
	close_disk();
}

/* A memfd is a file on tmpfs. */
static void blocks_on_tmpfs_are_read_without_leaving_the_thread(void)
{
	struct disk_config config = { "/memfd", MIB };

	assert_int_equal(loop_new(&loop, NULL), 0);
	assert_int_equal(disk_adopt(loop, memfd_create("cache", MFD_CLOEXEC), &config, &disk, NULL), 0);
	write_delay_ms = 0;
	submit(DISK_WRITE, 2 * BLOCK_BYTES);
	finish_all();
	/* Enough reads for the mapping to become trusted. */
	for (int i = 0; i < 5000; i++) {
		const uint8_t *block = disk_peek(disk, i % 2 * BLOCK_BYTES);

		assert_non_null(block);
		assert_int_equal(block[BLOCK_BYTES - 1], 7);
	}
	assert_int_equal(disk_check_fast_reads(disk, config.path, NULL), 0);
	close_disk();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(even_a_lone_guests_small_sync_runs_elsewhere),
		rig_test(a_sync_covers_every_write_and_no_fill_unless_it_is_the_first),
		rig_test(a_large_buffered_write_runs_elsewhere),
		rig_test(one_turn_makes_only_so_many_small_writes),
		rig_test(after_a_write_that_blocked_the_next_runs_elsewhere),
#ifdef __SANITIZE_ADDRESS__
		rig_test(transfers_that_the_kernel_has_are_no_leaks),
#endif
		rig_test(a_stop_waits_for_what_has_started_and_starts_no_more),
		rig_test(blocks_on_tmpfs_are_read_without_leaving_the_thread),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
