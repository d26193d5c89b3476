/* The window of requests in flight, against a link that is only arithmetic. */
#include "objstore/window.h"
#include "tests/rig/rig.h"

#define PACK_BYTES (4 * MIB)

struct link_model {
	struct window window;
	uint64_t now_ns, free_ns;
};

/*
 * Keeps the window full for a while, and returns its size at the end. The link carries one pack after
 * another, each in pack_us, and the answer then takes latency_ms.
 */
static unsigned run_for(struct link_model *link, uint64_t seconds, uint64_t latency_ms, uint64_t pack_us)
{
	struct {
		struct window_mark start;
		uint64_t end_ns;
	} flight[WINDOW_MAX] = { 0 };
	uint64_t until_ns = link->now_ns + seconds * NS_PER_S;

	for (size_t sent = 0, answered = 0; link->now_ns < until_ns; answered++) {
		for (; sent - answered < window_size(&link->window); sent++) {
			link->free_ns = MAX(link->free_ns, link->now_ns) + pack_us * NS_PER_US;
			flight[sent % WINDOW_MAX].start = window_mark(&link->window, link->now_ns);
			flight[sent % WINDOW_MAX].end_ns = link->free_ns + latency_ms * NS_PER_MS;
		}
		link->now_ns = flight[answered % WINDOW_MAX].end_ns;
		window_record(&link->window, flight[answered % WINDOW_MAX].start, PACK_BYTES, link->now_ns);
	}
	return window_size(&link->window);
}

static void it_comes_to_twice_what_the_link_holds(void)
{
	assert_in_range(run_for(&(struct link_model){ 0 }, 2, 95, 5000), 38, 42);
	assert_int_equal(run_for(&(struct link_model){ 0 }, 2, 200, 3000), WINDOW_MAX);
}

static void a_near_store_or_a_slow_link_leaves_it_at_its_least(void)
{
	assert_int_equal(run_for(&(struct link_model){ 0 }, 2, 5, 3000), WINDOW_MIN);
	assert_int_equal(run_for(&(struct link_model){ 0 }, 300, 40, 400000), WINDOW_MIN);
}

static void it_follows_a_change_of_latency(void)
{
	struct link_model link = { 0 };

	assert_int_equal(run_for(&link, 2, 5, 3000), WINDOW_MIN);
	assert_int_equal(run_for(&link, 25, 200, 3000), WINDOW_MAX);
	link.free_ns = link.now_ns;
	assert_int_equal(run_for(&link, 2, 5, 3000), WINDOW_MIN);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(it_comes_to_twice_what_the_link_holds),
		rig_test(a_near_store_or_a_slow_link_leaves_it_at_its_least),
		rig_test(it_follows_a_change_of_latency),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
