/* A listing or a tree that is long enough to be sorted on a worker is still whole and in order. */
#include <string.h>

#include "base/bulk.h"
#include "tests/promises/cluster.h"

enum {
	FORKS = BULK_INLINE_ITEMS_MAX + 10
};

static void long_listings_and_trees_have_each_name_once(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *node = cluster_node(cluster, NULL);
	json_t *items;

	CTL_OK(node, "create", "only-stored", "--size", "1M");
	CTL_OK(node, "create", "base", "--size", "1M");
	node_attach(node, "base", NULL);
	CTL_OK(node, "snapshot", "base@s", "--wait");
	CTL_OK(node, "fork", "base@s", "--ephemeral", "--count", rig_format("%d", FORKS));

	items = json_at(node_ask(node, "GET", "/v1/volumes?limit=10000", NULL), "items");
	assert_int_equal(json_array_size(items), FORKS + 2);
	for (size_t i = 1; i < json_array_size(items); i++)
		assert_true(strcmp(json_text_at(json_array_get(items, i - 1), "ref"),
				   json_text_at(json_array_get(items, i), "ref")) < 0);
	assert_int_equal(json_array_size(json_at(CTL_JSON(node, "tree", "base"), "items")), FORKS + 2);
}

int main(void)
{
	const struct CMUnitTest tests[] = { rig_test(long_listings_and_trees_have_each_name_once) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
