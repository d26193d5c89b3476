/* The first release beside this build, on a bucket where names are deleted and nodes are cordoned and
 * recovered. */
#include "tests/compat/release.h"
#include "tests/promises/cluster.h"

#define GENERATED "box-0123456789abcdef"

static struct node *node_of(const struct cluster *cluster, const char *bin_dir)
{
	return NODE(.bin_dir = bin_dir, .store = cluster->url, .options = LIST("--checkpoint-interval", "0"),
		    .env = cluster->proxy ? cluster->site.env : NULL);
}

static size_t listed(struct node *node)
{
	return json_array_size(json_at(CTL_JSON(node, "list"), "items"));
}

static void fork_and_remove(struct node *node, const char *chosen)
{
	json_t *name, *names = json_at(CTL_JSON(node, "fork", "base", "--count", "5", "--wait"), "names");
	size_t i;

	json_array_foreach(names, i, name)
		CTL_OK(node, "rm", json_string_value(name));
	CTL_OK(node, "fork", "base", chosen, "--wait");
	CTL_OK(node, "rm", chosen);
}

static void names_are_deleted_only_while_no_release_is_active(struct cluster *cluster)
{
	struct node *old = node_of(cluster, release()), *new = node_of(cluster, NULL);
	size_t chosen_kept = cluster->proxy ? 2 : 0;
	struct sandbox *sandbox = sandbox_create(old, "base", 4 * MIB, MIB);
	struct replica *base = sandbox_close(sandbox);

	CTL_OK(old, "detach", "base");
	fork_and_remove(old, "of-old");
	fork_and_remove(new, "of-new");
	CTL_OK(new, "gc", "--grace", "0");
	CTL_OK(old, "gc", "--grace", "0");
	assert_int_equal(cluster_count(cluster, "heads/"), 13);
	assert_int_equal(listed(old) + listed(new), 2);

	/* After the upgrade, the release's tombstones go too. */
	node_stop(old);
	old->spec.bin_dir = NULL;
	node_start(old);
	CTL_OK(old, "create", GENERATED, "--size", "1M");
	CTL_OK(old, "rm", GENERATED);
	CTL_OK(new, "gc", "--grace", "0");
	WAIT_UNTIL(cluster_count(cluster, "heads/") == 1 + chosen_kept);

	/* The release can still join, and use the deleted names. Nothing more is deleted then. */
	old = node_of(cluster, release());
	CTL_OK(old, "fork", "base", GENERATED, "of-old", "--wait");
	replica_check_export(base, new, GENERATED);
	CTL_OK(new, "rm", GENERATED, "of-old");
	CTL_OK(new, "gc", "--grace", "0");
	CTL_OK(old, "gc", "--grace", "0");
	assert_int_equal(cluster_count(cluster, "heads/" GENERATED) + cluster_count(cluster, "heads/of-old"),
			 2);
	replica_check_export(base, old, "base");

	node_kill(old);
	CTL_OK(new, "retire", old->spec.name);
	CTL_OK(new, "gc", "--grace", "0");
	assert_int_equal(cluster_count(cluster, "heads/"), 1 + chosen_kept);
	cluster_check_cold(cluster, "base", base);
}

static void the_release_reads_a_cordoned_nodes_records_and_can_be_recovered(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *old = NODE(.name = "a", .bin_dir = release(), .store = cluster->url);
	struct node *new =
		NODE(.name = "b", .store = cluster->url, .options = LIST("--checkpoint-interval", "1s"));
	struct replica *disk = sandbox_close(sandbox_create(old, "disk", MIB, MIB));
	json_t *nodes;

	CTL_OK(old, "checkpoint", "disk");
	CTL_OK(new, "cordon");
	CTL_OK(old, "gc", "--grace", "0");
	nodes = CTL_JSON(new, "nodes");
	assert_true(json_is_null(json_at(nodes, "nodes.0.version")));
	assert_int_equal(json_integer_at(nodes, "nodes.0.attached_volumes"), 1);

	/* The release knows no cordon, and drops it. */
	node_stop(new);
	new->spec.bin_dir = release();
	CTL_OK(node_start(new), "attach", "disk", "--read-only");
	CTL_OK(new, "detach", "disk");
	node_stop(new);
	new->spec.bin_dir = NULL;
	node_kill(old);
	assert_string_equal(json_text_at(CTL_JSON(node_start(new), "recover", "a"), "volumes.0.outcome"),
			    "attached");
	replica_check_export(disk, new, "disk");
}

static void on_a_directory(void)
{
	names_are_deleted_only_while_no_release_is_active(cluster_on_dir());
}

static void on_minio(void)
{
	names_are_deleted_only_while_no_release_is_active(cluster_on_s3());
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(on_a_directory),
		rig_test(on_minio),
		rig_test(the_release_reads_a_cordoned_nodes_records_and_can_be_recovered),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
