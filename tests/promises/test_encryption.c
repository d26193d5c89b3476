/* --key-file: what the store can see, and what a node with other keys can. */
#include "tests/promises/cluster.h"

static const char *key_file(char digit)
{
	const char *path = temp_path("key");
	char digits[64];

	temp_write(path, memset(digits, digit, sizeof(digits)), sizeof(digits));
	return path;
}

static bool store_shows(const struct cluster *cluster, const char *text)
{
	return RUN("grep", "-rqaF", text, cluster->dir).status == 0;
}

static void the_store_sees_no_data_and_no_map_even_after_compaction(void)
{
	struct cluster *plain = cluster_on_dir(), *sealed = cluster_on_dir();
	struct node *node = cluster_node(sealed, LIST("--key-file", key_file('1')));
	struct sandbox *sandbox = sandbox_create(node, "disk", 2 * MIB, 2 * MIB);

	cluster_seed(plain, "disk", MIB);
	assert_true(store_shows(plain, REPLICA_MARK) && store_shows(plain, "BKM1"));

	CTL_OK(node, "checkpoint", "disk");
	sandbox_scatter(sandbox, &(struct prng){ 1 }, 75);
	CTL_OK(node, "snapshot", "disk@s", "--wait", "--label", "note=a private label");
	CTL_OK(node, "detach", "disk");
	assert_true(json_integer_at(CTL_JSON(node, "gc", "--grace", "0"), "compacted_packs") > 0);
	assert_false(store_shows(sealed, REPLICA_MARK));
	assert_false(store_shows(sealed, "BKM1"));
	assert_false(store_shows(sealed, "a private label"));
	replica_check_export(sandbox->replica, cluster_node(sealed, LIST("--key-file", key_file('1'))),
			     "disk@s");
}

static void a_wrong_or_missing_key_is_a_clear_error_and_harms_nothing(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *owner = cluster_node(cluster, LIST("--key-file", key_file('1')));
	struct node *others[] = { cluster_node(cluster, NULL),
				  cluster_node(cluster, LIST("--key-file", key_file('2'))) };
	struct replica *replica = sandbox_close(sandbox_create(owner, "disk", MIB, MIB));
	const char *key_id = json_text_at(CTL_JSON(owner, "status"), "key_id");

	CTL_OK(owner, "detach", "disk");
	for (size_t i = 0; i < ARRAY_LEN(others); i++) {
		CTL_REFUSED(others[i], key_id, "attach", "disk");
		CTL_REFUSED(others[i], key_id, "export", "disk", temp_path("out"));
		CTL_REFUSED(others[i], key_id, "fork", "disk", "copy");
		CTL_REFUSED(others[i], key_id, "gc", "--grace", "0");
	}
	CTL_OK(owner, "verify", "disk");
	sandbox_verify(sandbox_open(owner, "disk", replica));
}

static void a_restart_without_the_key_uploads_no_plaintext(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *node = cluster_node(cluster, LIST("--key-file", key_file('1')));
	struct replica *replica = sandbox_close(sandbox_create(node, "disk", MIB, MIB));
	const char *const *with_key = node->spec.options;

	node_kill(node);
	node->spec.options = NULL;
	node_start(node);
	CTL_REFUSED(node, "key", "checkpoint", "disk");
	assert_false(store_shows(cluster, REPLICA_MARK));
	node_kill(node);
	node->spec.options = with_key;
	node_start(node);
	CTL_OK(node, "checkpoint", "disk");
	replica_check_export(replica, node, "disk");
}

static void after_rotation_the_old_key_is_needed_only_for_what_it_sealed(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *node = cluster_node(cluster, LIST("--key-file", key_file('1')));
	struct sandbox *sandbox = sandbox_create(node, "disk", MIB, MIB);
	struct node *newcomer;

	CTL_OK(node, "detach", "disk");
	node = cluster_node(cluster, LIST("--key-file", key_file('2'), "--key-file", key_file('1')));
	CTL_OK(node, "set", "disk", "--key", json_text_at(CTL_JSON(node, "status"), "key_id"));
	sandbox = sandbox_open(node, "disk", sandbox_close(sandbox));
	sandbox_write(sandbox, 0, 512 * KIB);
	CTL_OK(node, "checkpoint", "disk");
	sandbox_verify(sandbox);

	newcomer = cluster_node(cluster, LIST("--key-file", key_file('2')));
	CTL_REFUSED(newcomer, "key", "export", "disk", temp_path("out"));
	sandbox_write(sandbox, 512 * KIB, 512 * KIB);
	CTL_OK(node, "checkpoint", "disk");
	replica_check_export(sandbox->replica, newcomer, "disk");
}

static void destroying_a_lineages_key_erases_it_and_no_other(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *node =
		cluster_node(cluster, LIST("--key-file", key_file('1'), "--key-file", key_file('2')));
	const char *tenants_key = json_text_at(CTL_JSON(node, "status"), "key_ids.1");
	struct replica *common = sandbox_close(sandbox_create(node, "common", MIB, MIB));

	CTL_OK(node, "create", "tenant", "--size", "1M", "--key", tenants_key);
	sandbox_write(sandbox_open(node, "tenant", replica_new(MIB)), 0, MIB);
	CTL_OK(node, "fork", "tenant", "child");
	assert_string_equal(json_text_at(CTL_JSON(node, "info", "child"), "key_id"), tenants_key);
	CTL_OK(node, "drain");
	node_wipe(node);

	node = cluster_node(cluster, LIST("--key-file", key_file('1')));
	CTL_REFUSED(node, tenants_key, "export", "tenant", temp_path("out"));
	CTL_REFUSED(node, tenants_key, "export", "child", temp_path("out"));
	CTL_OK(node, "rm", "tenant", "child");
	CTL_OK(node, "gc", "--grace", "0");
	assert_in_range(cluster_stored(cluster, "packs/").bytes, MIB, MIB + 64 * KIB);
	replica_check_export(common, node, "common");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(the_store_sees_no_data_and_no_map_even_after_compaction),
		rig_test(a_wrong_or_missing_key_is_a_clear_error_and_harms_nothing),
		rig_test(a_restart_without_the_key_uploads_no_plaintext),
		rig_test(after_rotation_the_old_key_is_needed_only_for_what_it_sealed),
		rig_test(destroying_a_lineages_key_erases_it_and_no_other),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
