/*
 * Tests how many requests and bytes the daemon sends to the store, as counted by a proxy in front of MinIO.
 */
#include "tests/e2e/model.h"
#include "tests/objstore/proxy.h"
#include "tests/rig/front_end.h"
#include "tests/rig/node.h"
#include "tests/rig/prng.h"
#include "tests/rig/rig.h"
#include "vhost/driver.h"

#define BLOCK (4 * KIB)

static struct proxy *proxy;

static struct node *start_node(const char *checkpoint_interval)
{
	return NODE(.store = proxy_site(proxy).url, .env = proxy_site(proxy).env,
		    .options = LIST("--checkpoint-interval", checkpoint_interval));
}

static struct node *start_on_new_bucket(const char *checkpoint_interval, uint64_t size_bytes)
{
	if (proxy)
		proxy_stop(proxy);
	proxy = NULL;
	proxy = proxy_start(minio_site(""));

	struct node *node = start_node(checkpoint_interval);

	CTL_OK(node, "create", "disk", "--size", rig_format("%ju", (uintmax_t)size_bytes));
	return node;
}

/* An odd stride visits each block once, as disk sizes here are powers of two. */
static uint64_t scattered_offset(const struct vhost_driver *driver, uint64_t index)
{
	return (index + 1) * UINT64_C(2654435761) * BLOCK % driver->size_bytes;
}

static void write_scattered(struct vhost_driver *driver, uint64_t first, uint64_t count)
{
	uint8_t block[BLOCK];

	for (uint64_t i = first; i < first + count; i++) {
		prng_fill(&(struct prng){ i }, block, BLOCK);
		assert_int_equal(vhost_driver_write(driver, scattered_offset(driver, i), block, BLOCK, NULL),
				 0);
	}
}

static void check_scattered(struct vhost_driver *driver, uint64_t index)
{
	uint8_t expected[BLOCK], found[BLOCK];

	prng_fill(&(struct prng){ index }, expected, BLOCK);
	assert_int_equal(vhost_driver_read(driver, scattered_offset(driver, index), found, BLOCK, NULL), 0);
	assert_memory_equal(found, expected, BLOCK);
}

static uint64_t bytes_up_after_checkpoint(struct node *node)
{
	CTL_OK(node, "checkpoint", "disk");

	uint64_t bytes = proxy_count(proxy, 0, NULL).bytes_up;

	proxy_reset_counts(proxy);
	return bytes;
}

static void scattered_writes_upload_little_more_than_themselves(void)
{
	struct node *node = start_on_new_bucket("0", 256 * MIB);
	const char *socket = node_attach(node, "disk", NULL);
	struct model *model = model_new(256 * MIB, 1);

	model_connect(model, socket);
	model_write(model, 0, 256 * MIB);
	model_disconnect(model);
	bytes_up_after_checkpoint(node);

	struct vhost_driver *driver = front_end_connect(socket);

	write_scattered(driver, 0, 1000);
	vhost_driver_close(driver);

	uint64_t bytes = bytes_up_after_checkpoint(node);

	print_message("uploaded %.3f times what was written\n", (double)bytes / (1000 * BLOCK));
	assert_in_range(bytes, 1000 * BLOCK, 1150 * BLOCK);
}

static void zeroes_upload_no_data(void)
{
	struct node *node = start_on_new_bucket("0", 4 * GIB);
	struct vhost_driver *driver = front_end_connect(node_attach(node, "disk", NULL));
	static const uint8_t zeroes[8 * MIB];

	write_scattered(driver, 0, 10);
	bytes_up_after_checkpoint(node);
	assert_int_equal(vhost_driver_write(driver, 0, zeroes, sizeof(zeroes), NULL), 0);
	assert_int_equal(vhost_driver_zero(driver, GIB, GIB, NULL), 0);
	assert_int_equal(vhost_driver_discard(driver, 2 * GIB, GIB, NULL), 0);
	vhost_driver_close(driver);

	/* Only the head and the map, which together are less than one block of data. */
	assert_in_range(bytes_up_after_checkpoint(node), 1, BLOCK - 1);
}

static void an_idle_volume_makes_no_request(void)
{
	struct node *node = start_on_new_bucket("50ms", GIB);
	struct vhost_driver *driver = front_end_connect(node_attach(node, "disk", NULL));

	write_scattered(driver, 0, 10);
	bytes_up_after_checkpoint(node);
	for (int i = 0; i < 10; i++) {
		check_scattered(driver, i);
		assert_int_equal(vhost_driver_flush(driver, NULL), 0);
		CTL_OK(node, "status");
		rig_sleep_ms(250);
	}
	vhost_driver_close(driver);
	assert_int_equal(proxy_count(proxy, 0, NULL).requests, 0);
}

/* Takes the volume over on a new node, and reads one block. */
static uint64_t round_trips_to_restore(unsigned latency_ms)
{
	struct node *node;
	struct vhost_driver *driver;
	struct proxy_count count;

	proxy_set_latency(proxy, 0);
	node = start_node("0");
	proxy_set_latency(proxy, latency_ms);
	proxy_reset_counts(proxy);
	driver = front_end_connect(node_attach(node, "disk", LIST("--force")));
	check_scattered(driver, 0);
	count = proxy_count(proxy, 0, NULL);
	node_wipe(node);
	vhost_driver_close(driver);
	print_message("%ju round trips, %ju requests, %ju bytes down\n", (uintmax_t)count.round_trips,
		      (uintmax_t)count.requests, (uintmax_t)count.bytes_down);
	return count.round_trips;
}

static void restore_takes_few_round_trips(uint64_t size_bytes)
{
	struct node *node = start_on_new_bucket("0", size_bytes);
	struct vhost_driver *driver = front_end_connect(node_attach(node, "disk", NULL));

	/*
	 * Enough writes and commits that the block which is read later is found only at the bottom of the
	 * map.
	 */
	for (uint64_t first = 0; first < 6000; first += 2000) {
		write_scattered(driver, first, 2000);
		CTL_OK(node, "checkpoint", "disk");
	}
	vhost_driver_close(driver);
	node_wipe(node);

	/* Parallel requests are seen to overlap only if the latency is longer than this machine's pauses. */
	uint64_t trips = UINT64_MAX;

	for (unsigned latency_ms = 150; trips > 6 && latency_ms < 3000; latency_ms *= 4)
		trips = round_trips_to_restore(latency_ms);
	assert_in_range(trips, 2, 6);
}

static void restoring_a_gibibyte_takes_six_round_trips(void)
{
	restore_takes_few_round_trips(GIB);
}

static void restoring_a_tebibyte_takes_no_more(void)
{
	restore_takes_few_round_trips(TIB);
}

/* The two maps differ in about 200 leaves each. */
static void a_cold_diff_loads_many_pages_in_a_round_trip(void)
{
	struct node *node = start_on_new_bucket("0", GIB);
	struct vhost_driver *driver = front_end_connect(node_attach(node, "disk", NULL));

	write_scattered(driver, 0, 1000);
	CTL_OK(node, "snapshot", "disk@before", "--wait");
	write_scattered(driver, 1000, 250);
	CTL_OK(node, "snapshot", "disk@after", "--wait");
	vhost_driver_close(driver);
	node_wipe(node);

	node = start_node("0");
	proxy_set_latency(proxy, 40);
	proxy_reset_counts(proxy);
	assert_int_equal(
		json_array_size(json_at(CTL_JSON(node, "diff", "disk@before", "disk@after"), "changes")),
		250);
	assert_in_range(proxy_count(proxy, 0, NULL).round_trips, 1, 100);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(scattered_writes_upload_little_more_than_themselves),
		rig_test(zeroes_upload_no_data),
		rig_test(an_idle_volume_makes_no_request),
		rig_test(restoring_a_gibibyte_takes_six_round_trips),
		rig_test(restoring_a_tebibyte_takes_no_more),
		rig_test(a_cold_diff_loads_many_pages_in_a_round_trip),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
