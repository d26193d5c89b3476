/* `place` and the extender over nodes of the first release, which say less in a residency. */
#include "tests/compat/release.h"
#include "tests/fleet/regions.h"

#define DB "\"blkd/volume\":\"db\""

static struct member start(const char *name, const char *bin_dir, const char *store, const char *region)
{
	struct member member = member_new((struct node_spec){
		.name = name, .bin_dir = bin_dir, .store = store, .options = LIST("--region", region) });

	node_start(member.node);
	return member;
}

static void an_owner_is_found_among_either_release(void)
{
	const char *store = store_dir_url();
	struct member nodes[] = { start("a", release(), store, "one"), start("b", release(), store, "one"),
				  start("new", NULL, store, "one") };
	uint16_t port = extender_start(LIST("--patience", "60s"));

	CTL_OK(nodes[0].node, "create", "db", "--size", "1M");
	assert_string_equal(extender_filter(port, DB, nodes, 3), "a b new ");
	assert_string_equal(extender_filter(port, "\"blkd/sandbox\":\"job\",\"blkd/ref\":\"db\"", nodes, 2),
			    "a b ");
	node_attach(nodes[0].node, "db", NULL);
	assert_string_equal(extender_filter(port, DB, nodes, 3), "a ");
	assert_string_equal(extender_filter(port, DB, nodes, 2), "a ");
	assert_contains(extender_filter(port, DB, nodes + 1, 1), "belongs to node a");
	node_attach(nodes[2].node, "db", LIST("--force"));
	assert_string_equal(extender_filter(port, DB, nodes, 3), "new ");
}

static void a_stale_replica_on_the_release_comes_last(void)
{
	const char *store = store_dir_url();
	struct member first = start("new", NULL, store_dir_url(), "one"),
		      second = start("old", release(), store, "two");
	struct region one = { .url = first.url }, two = { .url = second.url };
	const char *const *args = LIST("db", "--region", "two", "--patience", "60s");

	CTL_OK(first.node, "create", "db", "--size", "1M");
	CTL_OK(first.node, "copy", "db", "--to", store);
	assert_string_equal(ranked_nodes(regions_place(&one, &two, args)), "old new ");
	CTL_OK(first.node, "resize", "db", "2M");
	assert_string_equal(ranked_nodes(regions_place(&one, &two, args)), "new old ");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(an_owner_is_found_among_either_release),
		rig_test(a_stale_replica_on_the_release_comes_last),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
