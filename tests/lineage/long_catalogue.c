/* gc and `list` with more volumes than fit in one page of the store's listings, or of the API's. */
#include "tests/lineage/incomplete_view.h"
#include "tests/promises/cluster.h"

static void gc_sees_every_page_of_a_long_listing(void)
{
	gc_on_an_incomplete_view(1100);
}

/* Counts the volumes on all pages, and checks that their names are in order. */
static size_t count_listed(struct node *node, const char *filter)
{
	const char *after = "";
	size_t count = 0, i;

	for (bool has_more = true; has_more;) {
		json_t *item, *page = node_ask(node, "GET",
					       rig_format("/v1/volumes?limit=999%s%s%s", filter,
							  *after ? "&after=" : "", after),
					       NULL);

		assert_false(json_is_true(json_at(page, "local_only")));
		json_array_foreach(json_at(page, "items"), i, item) {
			assert_true(strcmp(json_text_at(item, "volume"), after) > 0);
			after = json_text_at(item, "volume");
			count++;
		}
		has_more = !json_is_null(json_at(page, "next"));
	}
	return count;
}

static void list_pages_and_filters_ten_thousand_volumes(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *maker = cluster_node(cluster, NULL), *other = cluster_node(cluster, NULL);

	cluster_seed(cluster, "left", MIB);
	cluster_seed(cluster, "right", MIB);
	for (int batch = 0; batch < 10; batch++)
		CTL_OK(maker, "fork", batch < 3 ? "left" : "right", "--count", "1000", "--wait", "--label",
		       rig_format("batch=%d", batch));
	assert_int_equal(count_listed(other, ""), 10002);
	assert_int_equal(count_listed(other, "&prefix=left-"), 3000);
	assert_int_equal(count_listed(other, "&label=batch%3D7"), 1000);
	assert_int_equal(json_array_size(json_at(CTL_JSON(other, "list"), "items")), 10002);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(gc_sees_every_page_of_a_long_listing),
		rig_test(list_pages_and_filters_ten_thousand_volumes),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
