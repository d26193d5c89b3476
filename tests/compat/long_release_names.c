/* The first release beside this build, on a bucket where names are deleted. */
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
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
