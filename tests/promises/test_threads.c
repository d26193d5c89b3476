/*
 * Queue threads in the real daemon. These run under TSan too, which sees the races that the simulator cannot.
 */
#include <string.h>

#include "blkd/daemon/queue_threads.h"
#include "tests/promises/stress.h"

static void no_fork_sees_anothers_bytes_through_the_page_cache(void)
{
	stress_queue_threads(6, NULL);
}

static void no_fork_sees_anothers_bytes_through_libaio(void)
{
	stress_queue_threads(3, LIST("--io-engine", "aio"));
}

static int64_t thread_of(struct node *node, const char *name)
{
	return json_integer_at(node_ask(node, "GET", rig_format("/v1/volumes/%s", name), NULL),
			       "attachment.queue_thread");
}

static void two_busy_disks_do_not_stay_on_one_thread(void)
{
	struct node *node = NODE(.options = LIST("--io-threads", "2"));
	struct sandbox *first = sandbox_create(node, "first", 4 * MIB, REPLICA_BLOCK), *third;

	sandbox_create(node, "idle", MIB, REPLICA_BLOCK);
	third = sandbox_create(node, "third", 4 * MIB, REPLICA_BLOCK);
	assert_int_equal(thread_of(node, "first"), 0);
	assert_int_equal(thread_of(node, "idle"), 1);
	assert_int_equal(thread_of(node, "third"), 0);
	for (uint64_t since_ns = rig_now_ns(); thread_of(node, "first") == thread_of(node, "third");) {
		struct vhost_request read = { VIRTIO_BLK_T_IN, 0, 4 * MIB };

		assert_true(rig_now_ns() - since_ns < RIG_TIMEOUT_S * NS_PER_S);
		for (int i = 0; i < 32; i++) {
			struct vhost_driver *driver = (i % 2 ? first : third)->driver;

			read.data = driver->buffer;
			assert_int_equal(vhost_driver_run(driver, &read, NULL), 0);
		}
	}
	sandbox_verify(first);
	sandbox_verify(third);
}

static void a_number_of_threads_beyond_the_limits_is_refused(void)
{
	for (size_t i = 0; i < 2; i++) {
		struct output output = node_run(
			node_new((struct node_spec){ .options = LIST("--io-threads", i ? "65" : "0") }));

		assert_int_equal(output.status, 2);
		assert_non_null(strstr(output.err, "io-threads"));
	}
}

static void the_default_follows_the_cores(void)
{
	static const uint64_t expected[][2] = { { 1, 1 },  { 2, 1 },   { 3, 1 },   { 4, 2 },
						{ 16, 4 }, { 64, 16 }, { 256, 16 } };

	for (size_t i = 0; i < ARRAY_LEN(expected); i++)
		assert_int_equal(io_threads_for_cores(expected[i][0]), expected[i][1]);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(no_fork_sees_anothers_bytes_through_the_page_cache),
		rig_test(no_fork_sees_anothers_bytes_through_libaio),
		rig_test(two_busy_disks_do_not_stay_on_one_thread),
		rig_test(a_number_of_threads_beyond_the_limits_is_refused),
		rig_test(the_default_follows_the_cores),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
