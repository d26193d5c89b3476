/* `retire`, repeated and interrupted, beside a rebuilt node that has the dead one's name. */
#include <string.h>

#include "tests/promises/cluster.h"

static struct node *start_host7(const struct cluster *cluster)
{
	return NODE(.name = "host7", .store = cluster->url, .env = cluster->site.env,
		    .options = LIST("--checkpoint-interval", "0"));
}

static void repeating_retire_spares_a_successor_which_only_its_id_retires(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *admin = cluster_node(cluster, NULL), *successor;
	const char *id;
	json_t *report;

	node_wipe(start_host7(cluster));
	CTL_OK(admin, "retire", "host7");
	successor = start_host7(cluster);
	id = json_text_at(CTL_JSON(successor, "status"), "node_id");
	sandbox_create(successor, "disk", MIB, MIB);

	report = CTL_JSON(admin, "retire", "host7");
	assert_int_equal(json_integer_at(report, "released_volumes"), 0);
	assert_true(json_is_true(json_at(report, "already_retired")));
	assert_contains(json_text_at(report, "warnings.0"), rig_format("blkctl retire %s", id));
	CTL_OK(successor, "retire", "host7");
	CTL_OK(successor, "checkpoint", "disk");

	node_kill(successor);
	assert_int_equal(json_integer_at(CTL_JSON(admin, "retire", id), "released_volumes"), 1);
	assert_int_equal(json_array_size(json_at(CTL_JSON(admin, "retire", "host7"), "warnings")), 0);
}

static void repeating_retire_finishes_a_retirement_and_names_the_volumes_that_it_deletes(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct node *admin = cluster_node(cluster, NULL), *dead = start_host7(cluster), *successor;
	struct proxy_rule *denied;
	json_t *report;

	sandbox_close(sandbox_create(dead, "saved", MIB, MIB));
	CTL_OK(dead, "checkpoint", "saved");
	CTL_OK(dead, "fork", "saved", "pending");
	node_wipe(dead);
	denied = PROXY_RULE(cluster->proxy, PROXY_ANSWER, .verbs = PROXY_LIST, .prefix = "heads/",
			    .status = 403, .body = "<Error><Code>AccessDenied</Code></Error>");
	CTL_REFUSED(admin, "denied", "retire", "host7");
	proxy_remove(denied);
	successor = start_host7(cluster);
	sandbox_create(successor, "disk", MIB, MIB);

	report = CTL_JSON(admin, "retire", "host7");
	assert_int_equal(json_integer_at(report, "released_volumes"), 2);
	assert_true(json_is_false(json_at(report, "already_retired")));
	assert_int_equal(json_array_size(json_at(report, "deleted_volumes")), 1);
	assert_string_equal(json_text_at(report, "deleted_volumes.0"), "pending");
	CTL_OK(admin, "attach", "saved");
	CTL_OK(successor, "checkpoint", "disk");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(repeating_retire_spares_a_successor_which_only_its_id_retires),
		rig_test(repeating_retire_finishes_a_retirement_and_names_the_volumes_that_it_deletes),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
