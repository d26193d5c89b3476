/* A table grows a little at each addition, and finds all its items meanwhile. */
#include "base/mem.h"
#include "base/table.h"
#include "tests/rig/rig.h"

enum {
	ITEMS = 2500,
	RELINKS_MAX = 64
};

struct item {
	struct table_link link;
	const struct table_link *next_before;
	bool present;
};

static struct item items[ITEMS];

static bool has(const struct table *table, size_t index)
{
	table_each(item, table, hash_u64(index), struct item, link)
		return item == &items[index];
	return false;
}

static void no_addition_moves_more_than_a_few_items(void)
{
	struct table table = { 0 };
	size_t most = 0;

	for (size_t added = 0; added < ITEMS; added++) {
		size_t relinked = 0;

		table_add(&table, &items[added].link, hash_u64(added));
		items[added].present = true;
		if (added % 7 == 6 && items[added / 2].present) {
			table_remove(&table, &items[added / 2].link);
			items[added / 2].present = false;
		}
		for (size_t i = 0; i <= added; i++) {
			relinked += items[i].link.next != items[i].next_before;
			items[i].next_before = items[i].link.next;
			if (has(&table, i) != items[i].present)
				rig_fail("item %zu is wrong after %zu additions", i, added);
		}
		/* A reader on another thread may still look in a bucket that has moved. */
		for (size_t i = table.unmoved_count; table.old_buckets && i < table.bucket_count / 2; i++)
			assert_null(table.old_buckets[i]);
		most = MAX(most, relinked);
	}
	assert_true(table.bucket_count >= table.len);
	table_free(&table);
	assert_in_range(most, 1, RELINKS_MAX);
}

int main(void)
{
	const struct CMUnitTest tests[] = { rig_test(no_addition_moves_more_than_a_few_items) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
