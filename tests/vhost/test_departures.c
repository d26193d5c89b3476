/* Tests that the memory of a front end that has left is unmapped off the loop's thread. */
#include <dlfcn.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/vhost/bed.h"

#define GUEST_BYTES (96 * MIB)

static atomic_int loop_thread;
static atomic_uint guests_unmapped, guests_unmapped_by_loop;

/* Counts the back end's calls; the front end runs on the main thread. */
int munmap(void *start, size_t len)
{
	int (*real)(void *, size_t) = (int (*)(void *, size_t))dlsym(RTLD_NEXT, "munmap");

	if (len >= GUEST_BYTES && gettid() != getpid()) {
		guests_unmapped_by_loop += gettid() == loop_thread;
		guests_unmapped++;
	}
	return real(start, len);
}

static void record_loop_thread(void *argument)
{
	(void)argument;
	loop_thread = gettid();
}

static void a_guests_memory_is_unmapped_off_the_loops_thread(void)
{
	struct ramdisk *disk = DISK();
	struct vhost_driver *driver = DRIVER(disk, .buffer_bytes = GUEST_BYTES);

	bed_call(record_loop_thread, NULL);
	bed_check_io(driver, 0);
	bed_close(driver);
	WAIT_UNTIL(guests_unmapped > 0);
	assert_int_equal(guests_unmapped_by_loop, 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		bed_test(a_guests_memory_is_unmapped_off_the_loops_thread),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
