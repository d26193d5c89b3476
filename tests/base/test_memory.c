/* The containers, the timers' heap, scattered buffers and guarded mappings, mostly against plain arrays. */
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/busguard.h"
#include "base/checksum.h"
#include "base/iov.h"
#include "base/slab.h"
#include "base/table.h"
#include "base/timers.h"
#include "tests/rig/prng.h"
#include "tests/rig/rig.h"

struct item {
	unsigned key;
	bool present;
	struct table_link in_table;
	struct link in_list;
};

/* Few distinct hashes, so that chains are long. */
static uint64_t hash_of(unsigned key)
{
	return hash_u64(key % 61);
}

static void table_finds_exactly_what_was_added(void)
{
	static struct item items[500];
	struct table table = { 0 };
	struct prng prng = { 1 };
	size_t present = 0;

	for (int step = 0; step < 20000; step++) {
		unsigned key = prng_below(&prng, ARRAY_LEN(items)), found = 0;

		table_each(item, &table, hash_of(key), struct item, in_table)
			found += item->key == key;
		assert_int_equal(found, items[key].present);
		items[key].key = key;
		items[key].present = !found;
		if (found)
			table_remove(&table, &items[key].in_table);
		else
			table_add(&table, &items[key].in_table, hash_of(key));
		present = found ? present - 1 : present + 1;
		assert_int_equal(table.len, present);
	}
	table_free(&table);
}

static void churn(struct slab slab)
{
	uint8_t *objects[250] = { 0 };
	struct prng prng = { 1 };

	for (size_t step = 0; step < 5000 + ARRAY_LEN(objects); step++) {
		size_t i = step < 5000 ? prng_below(&prng, ARRAY_LEN(objects)) : step - 5000;

		if (objects[i]) {
			assert_int_equal(objects[i][0], i);
			assert_memory_equal(objects[i], objects[i] + 1, slab.object_bytes - 1);
			slab_give(&slab, objects[i]);
			objects[i] = NULL;
		} else if (step < 5000) {
			objects[i] = memset(slab_take(&slab), (int)i, slab.object_bytes);
			assert_int_equal((uintptr_t)objects[i] % (slab.object_bytes % 4096 ? 8 : 4096), 0);
		}
	}
	assert_true(list_is_empty(&slab.with_room));
}

static void slabs_keep_objects_apart_and_give_chunks_back(void)
{
	churn(SLAB_OF(200, 4096, 0));
	churn(SLAB_OF(8192, 65536, 0));
}

static unsigned digits_of(struct list *list)
{
	unsigned digits = 0;

	list_each(item, list, struct item, in_list)
		digits = digits * 10 + item->key;
	return digits;
}

static void lists_keep_their_order(void)
{
	struct item items[] = { { .key = 1 }, { .key = 2 }, { .key = 3 }, { .key = 4 } };
	struct list first = { 0 }, second = { 0 };

	assert_null(list_pop(&first, struct item, in_list));
	list_push_front(&first, &items[1].in_list);
	list_push_front(&first, &items[0].in_list);
	list_push(&second, &items[2].in_list);
	list_push(&second, &items[3].in_list);
	list_splice(&first, &second);
	assert_true(list_is_empty(&second));
	assert_int_equal(digits_of(&first), 1234);
	list_each(item, &first, struct item, in_list)
		if (item->key % 2)
			link_remove(&item->in_list);
	link_remove(&items[0].in_list);
	assert_int_equal(digits_of(&first), 24);
	assert_ptr_equal(list_last(&first, struct item, in_list), &items[3]);
}

static uint64_t last_due_ns;

static void check_order(struct timer *timer)
{
	assert_true(timer->due_ns >= last_due_ns);
	last_due_ns = timer->due_ns;
}

static void the_heap_always_knows_the_earliest_timer(void)
{
	static struct timer all[100];
	struct timers timers = { 0 };
	struct prng prng = { 2 };

	for (uint64_t now_ns = 1; now_ns < 20000; now_ns++) {
		struct timer *timer = &all[prng_below(&prng, ARRAY_LEN(all))];
		uint64_t earliest_ns = UINT64_MAX;

		timer->fire = check_order;
		if (prng_one_in(&prng, 4))
			timers_remove(&timers, timer);
		else
			timers_add(&timers, timer, now_ns, prng_below(&prng, 300));
		timers_fire(&timers, now_ns);
		for (size_t i = 0; i < ARRAY_LEN(all); i++)
			if (timer_is_running(&all[i]))
				earliest_ns = MIN(earliest_ns, all[i].due_ns);
		assert_true(earliest_ns > now_ns);
		assert_int_equal(timers_next_due_ns(&timers), earliest_ns);
	}
	assert_true(last_due_ns > 19000);
	free(timers.heap.items);
}

static void scattered_buffers_act_like_one(void)
{
	uint8_t a[1] = { 0 }, b[70] = { 0 }, c[29] = { 0 }, flat[100] = { 0 }, data[100];
	const struct iovec iov[] = { { a, 0 }, { a, 1 }, { b, 70 }, { c, 0 }, { c, 29 } };
	struct iov_cursor cursor = iov_cursor_of(iov, ARRAY_LEN(iov));
	struct prng prng = { 3 };

	for (int step = 0; step < 5000; step++) {
		size_t off = prng_below(&prng, 101), len = prng_below(&prng, 101 - off);

		iov_gather(&cursor, off, data, len);
		assert_memory_equal(data, flat + off, len);
		prng_fill(&prng, flat + off, len);
		if (step % 3 == 0)
			memset(flat + off, 0, len);
		iov_scatter(&cursor, off, step % 3 ? flat + off : NULL, len);
	}
	assert_memory_equal(b, flat + 1, sizeof(b));
}

static void a_shrunk_file_trips_only_its_own_guard(void)
{
	struct busguard guards[2];
	volatile char *maps[2];
	int fds[2];

	for (size_t i = 0; i < 2; i++) {
		fds[i] = memfd_create("guarded", 0);
		assert_int_equal(ftruncate(fds[i], 8192), 0);
		maps[i] = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_SHARED, fds[i], 0);
		busguard_add(&guards[i], (void *)maps[i], 8192);
		maps[i][5000] = 'x';
	}
	assert_int_equal(ftruncate(fds[1], 0), 0);
	assert_int_equal(maps[1][5000], 0);
	assert_int_equal(maps[0][5000], 'x');
	assert_true(guards[1].tripped && !guards[0].tripped);
	for (size_t i = 0; i < 2; i++) {
		busguard_remove(&guards[i]);
		munmap((void *)maps[i], 8192);
		close(fds[i]);
	}
}

static void checksums_are_xxh3_and_heed_the_seed(void)
{
	static const uint8_t block[4096];

	assert_int_equal(checksum("", 0), UINT64_C(0x2d06800538d394c2));
	assert_int_equal(checksum_seeded(block, sizeof(block), 0), checksum(block, sizeof(block)));
	assert_int_not_equal(checksum_seeded(block, sizeof(block), 1), checksum(block, sizeof(block)));
}

static void a_summed_copy_agrees_with_the_library_and_displaces_what_was_held(void)
{
	enum {
		LEN = CHECKSUM_COPY_BYTES
	};
	uint8_t source[2 * LEN], held[LEN], displaced[LEN];
	struct prng prng = { 1 };

	for (size_t shift = 0; shift < 100; shift++) {
		prng_fill(&prng, source, sizeof(source));
		assert_int_equal(checksum_copy(held, source, NULL, NULL), checksum(source, LEN));
		assert_int_equal(checksum_copy(held, source + shift, displaced, source),
				 checksum(source + shift, LEN));
		assert_memory_equal(held, source + shift, LEN);
		assert_memory_equal(displaced, source, LEN);
	}
}

static void aligned_mappings_adjoin(void)
{
	size_t adjoining = 0, len = 256 * KIB;
	uint8_t *chunks[64];

	for (size_t i = 0; i < ARRAY_LEN(chunks); i++) {
		chunks[i] = mem_map_aligned(len);
		assert_int_equal((uintptr_t)chunks[i] % len, 0);
		chunks[i][0] = chunks[i][len - 1] = 1;
		adjoining += i && chunks[i] + len == chunks[i - 1];
	}
	for (size_t i = 0; i < ARRAY_LEN(chunks); i++)
		munmap(chunks[i], len);
	assert_true(adjoining > ARRAY_LEN(chunks) / 2);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(table_finds_exactly_what_was_added),
		rig_test(a_summed_copy_agrees_with_the_library_and_displaces_what_was_held),
		rig_test(aligned_mappings_adjoin),
		rig_test(slabs_keep_objects_apart_and_give_chunks_back),
		rig_test(lists_keep_their_order),
		rig_test(the_heap_always_knows_the_earliest_timer),
		rig_test(scattered_buffers_act_like_one),
		rig_test(a_shrunk_file_trips_only_its_own_guard),
		rig_test(checksums_are_xxh3_and_heed_the_seed),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
