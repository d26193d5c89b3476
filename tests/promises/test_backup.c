/* Follows docs/backup.md, by running the commands under its headings. */
#include <libgen.h>

#include "tests/promises/cluster.h"
#include "tests/rig/host.h"

#define BLOCK_START "\n```sh\n"

/* An operator's shell on one node. */
struct shell {
	struct node *node;
	const char *const *variables;
	const char *prelude; /* or NULL */
};

static char *commands_under(const char *heading)
{
	char *section = strstr(temp_read("docs/backup.md", NULL), rig_format("\n### %s\n", heading));
	char *block = section ? strstr(section, BLOCK_START) : NULL, *next;

	if (!block || ((next = strstr(section + 1, "\n##")) && next < block))
		rig_fail("docs/backup.md has no commands under \"%s\"", heading);
	block += strlen(BLOCK_START);
	*strstr(block, "```") = '\0';
	return block;
}

static struct process_spec bash(const struct shell *shell, const char *script)
{
	const char *bin = dirname(rig_format("%s", program_need("blkctl")));

	program_need("rclone");
	return (struct process_spec){
		.argv = list_join(LIST("bash", "-euc", rig_format("%s\n%s", shell->prelude ?: "", script)),
				  NULL),
		.env = list_join(LIST(rig_format("PATH=%s:%s", bin, getenv("PATH")),
				      rig_format("TMPDIR=%s", temp_dir()),
				      rig_format("RCLONE_CONFIG=%s", temp_path("rclone.conf")),
				      rig_format("BLKD_SOCKET=%s", shell->node->socket),
				      rig_format("DATA=%s", shell->node->spec.data_dir)),
				 shell->variables)
	};
}

/* Each check of a copy starts a daemon, so on a loaded machine a script may outlast the rig's timeout. */
static struct process *run_script(const struct shell *shell, const char *script)
{
	struct process *process = process_start(bash(shell, script));

	while (process_is_running(process))
		rig_sleep_ms(10);
	return process;
}

/* The rig stands in for systemd. Every other line must succeed. Returns what the last ones printed. */
static const char *follow(const struct shell *shell, const char *heading)
{
	const char *printed = "";

	for (char *rest = commands_under(heading); *rest;) {
		char *end = strstr(rest, "systemctl ") ?: rest + strlen(rest);

		if (end > rest) {
			struct process *script =
				run_script(shell, rig_format("%.*s", (int)(end - rest), rest));

			printed = process_log(script);
			if (script->status != 0)
				rig_fail("the commands under \"%s\" failed:\n%s", heading, printed);
			rest = end;
		} else if (strcmp(strsep(&rest, "\n"), "systemctl start blkd") == 0) {
			node_start(shell->node);
		} else {
			assert_string_equal(end, "systemctl stop blkd");
			if (process_is_running(shell->node->process))
				node_stop(shell->node);
		}
	}
	return printed;
}

static const char *id_of(struct node *node)
{
	return json_text_at(CTL_JSON(node, "status"), "node_id");
}

static void check_attached(struct node *node, const char *name, struct replica *replica)
{
	json_t *item = CTL_JSON(node, "info", name);
	struct sandbox *guest = sandbox_connect(json_text_at(item, "attachment.path"), replica,
						(struct vhost_driver_options){ 0 });

	sandbox_verify(guest);
	sandbox_write(guest, 0, 64 * KIB);
	sandbox_close(guest);
	CTL_OK(node, "checkpoint", name);
}

static void a_lost_node_is_replaced_under_its_name(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *node = cluster_node(cluster, NULL);
	struct replica *disk = sandbox_close(sandbox_create(node, "disk", MIB, MIB));

	CTL_OK(node, "checkpoint", "disk");
	node_wipe(node);
	node_start(node);
	follow(&(struct shell){ node, LIST(rig_format("LOST_NODE=%s", node->spec.name)) },
	       "Replace a lost node");
	check_attached(node, "disk", disk);
}

static void a_copy_of_a_data_directory_moves_a_node_and_later_harms_nothing(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *node = cluster_node(cluster, NULL);
	struct replica *disk = sandbox_close(sandbox_create(node, "disk", MIB, MIB)),
		       *old = replica_copy(disk);
	const char *id = id_of(node);
	struct shell shell = { node, LIST(rig_format("COPY=%s", temp_path("copy")), "VOLUME=disk",
					  rig_format("FORMER_ID=%s", id)) };

	follow(&shell, "Copy a data directory");
	follow(&shell, "Put a data directory back");
	check_attached(node, "disk", disk);
	assert_string_equal(id_of(node), id);

	temp_remove(rig_format("%s.replaced", node->spec.data_dir));
	follow(&shell, "Put a data directory back");
	WAIT_UNTIL(node_count(node, "fenced_volumes") == 1);
	assert_contains(CTL_OK(node, "status"), id);
	assert_string_not_equal(id_of(node), id);
	replica_check_export(old, node, json_text_at(CTL_JSON(node, "list", "--local"), "items.0.volume"));
	follow(&shell, "Take the volumes back after a new id");
	check_attached(node, "disk", disk);
	cluster_check_cold(cluster, "disk", disk);
}

static void a_store_inside_the_data_directory_goes_back_with_it(void)
{
	struct node *node = NODE(.store = NULL);
	struct replica *disk = sandbox_close(sandbox_create(node, "disk", MIB, MIB));
	struct shell shell = { node, LIST(rig_format("COPY=%s", temp_path("copy"))) };

	follow(&shell, "Copy a data directory");
	node_start(node);
	CTL_OK(node, "rm", "--force", "disk");
	CTL_OK(node, "gc", "--grace", "0");
	follow(&shell, "Put a data directory back");
	check_attached(node, "disk", disk);
	CTL_OK(node, "verify", "disk");
}

static const char *key_file(void)
{
	const char *path = temp_path("key");

	temp_write(path, rig_format("%064d", 7), 64);
	return path;
}

static void a_bucket_is_copied_checked_and_restored(void)
{
	struct cluster *live = cluster_on_dir(), *new = cluster_on_dir();
	const char *key = key_file();
	struct node *node = cluster_node(live, LIST("--key-file", key));
	struct sandbox *guest = sandbox_create(node, "disk", 2 * MIB, 2 * MIB);
	struct replica *snapshot = replica_copy(guest->replica);
	struct shell shell = { node, LIST(rig_format("COPY=%s", temp_path("copy")),
					  rig_format("NEW=%s", new->url), rig_format("KEY=%s", key)) };

	CTL_OK(node, "snapshot", "disk@s", "--wait");
	follow(&shell, "Copy a bucket");
	sandbox_write(guest, 0, 64 * KIB);
	sandbox_close(guest);
	CTL_OK(node, "checkpoint", "disk");
	follow(&shell, "Copy a bucket");
	assert_contains(follow(&shell, "Check a copy"), "disk@s");

	node_stop(node);
	temp_remove(live->dir);
	follow(&shell, "Restore a bucket");
	node->spec.store = new->url;
	follow(&shell, "Start the nodes on a restored bucket");
	CTL_OK(node, "gc", "--grace", "0");
	replica_check_export(snapshot, node, "disk@s");
	CTL_OK(node, "attach", "disk");
	check_attached(node, "disk", guest->replica);
}

/* The remote "minio", with keys of its own so that rclone looks for no others. */
static const char *const *minio_remote(const struct s3_site *site)
{
	return list_join(LIST("RCLONE_CONFIG_MINIO_TYPE=s3", "RCLONE_CONFIG_MINIO_PROVIDER=Minio",
			      "RCLONE_CONFIG_MINIO_ACCESS_KEY_ID=" S3_TEST_KEY_ID,
			      "RCLONE_CONFIG_MINIO_SECRET_ACCESS_KEY=" S3_TEST_SECRET,
			      rig_format("RCLONE_CONFIG_MINIO_ENDPOINT=http://127.0.0.1:%u", site->port)),
			 NULL);
}

/* Runs a command after each of rclone's, with $calls counting them. */
static const char *between_copies(const char *command)
{
	return rig_format("calls=0; rclone() { command rclone \"$@\"; calls=$((calls + 1)); %s; }", command);
}

static void a_busy_buckets_objects_are_copied_checked_and_put_back(void)
{
	struct s3_site live = minio_site("live"), new = minio_site("new");
	const char *key = key_file(), *const *options = LIST("--checkpoint-interval", "0", "--key-file", key);
	struct node *node = NODE(.store = live.url, .env = live.env, .options = options);
	struct sandbox *guest = sandbox_create(node, "disk", 2 * MIB, 2 * MIB);
	struct shell shell = { node, list_join(minio_remote(&live),
					       LIST(rig_format("LIVE=minio:%s/live", live.bucket),
						    rig_format("NEW=minio:%s/new", new.bucket),
						    rig_format("COPY=%s", temp_path("copy")),
						    rig_format("KEY=%s", key))) };
	struct replica *snapshot, *checkpointed;

	CTL_OK(node, "checkpoint", "disk");
	sandbox_scatter(guest, &(struct prng){ 1 }, 75);
	snapshot = replica_copy(guest->replica);
	CTL_OK(node, "snapshot", "disk@s", "--wait");
	assert_true(json_integer_at(CTL_JSON(node, "gc", "--grace", "0"), "compacted_packs") > 0);
	sandbox_write(guest, 0, 64 * KIB);
	CTL_OK(node, "checkpoint", "disk");
	checkpointed = replica_copy(guest->replica);
	sandbox_write(guest, MIB, 64 * KIB);
	sandbox_close(guest);

	/* If the heads were copied after the packs, the newest heads would name packs that the copy lacks. */
	shell.prelude = between_copies("blkctl checkpoint disk; "
				       "head -c 64K /dev/urandom | blkctl import later$calls - --format raw");
	follow(&shell, "Copy the objects");
	shell.prelude = NULL;
	assert_contains(follow(&shell, "Check a copy"), "disk@s");

	node_stop(node);
	follow(&shell, "Put the objects back");
	node->spec.store = new.url;
	assert_contains(node_run(node).err, "belongs to the store");
	follow(&shell, "Start the nodes on a restored bucket");
	follow(&shell, "Release the restored volumes");
	CTL_OK(node, "gc", "--grace", "0");
	assert_int_equal(json_array_size(json_at(CTL_JSON(node, "list", "--all"), "items")), 2);
	replica_check_export(snapshot, node, "disk@s");
	CTL_OK(node, "attach", "disk");
	check_attached(node, "disk", checkpointed);

	CTL_OK(node, "rm", "--force", "--recursive", "disk");
	WAIT_UNTIL(json_integer_at(CTL_JSON(node, "gc", "--grace", "0"), "packs") == 0);
}

static void the_check_fails_if_gc_ran_during_the_copy(void)
{
	struct cluster *cluster = cluster_on_dir();
	const char *key = key_file(), *copy = temp_path("copy");
	struct node *node = cluster_node(cluster, LIST("--key-file", key));
	struct shell shell = { node, LIST(rig_format("LIVE=%s", cluster->dir), rig_format("COPY=%s", copy),
					  rig_format("KEY=%s", key)) };
	struct process *check;

	sandbox_close(sandbox_create(node, "disk", MIB, MIB));
	CTL_OK(node, "checkpoint", "disk");
	follow(&shell, "Copy the objects");
	assert_contains(follow(&shell, "Check a copy"), "disk");

	temp_remove(copy);
	shell.prelude = between_copies("[ $calls != 1 ] || { blkctl rm --force disk; blkctl gc --grace 0; }");
	follow(&shell, "Copy the objects");
	check = run_script(&shell, commands_under("Check a copy"));
	assert_int_not_equal(check->status, 0);
	assert_contains(process_log(check), "packs/");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_lost_node_is_replaced_under_its_name),
		rig_test(a_copy_of_a_data_directory_moves_a_node_and_later_harms_nothing),
		rig_test(a_store_inside_the_data_directory_goes_back_with_it),
		rig_test(a_bucket_is_copied_checked_and_restored),
		rig_test(a_busy_buckets_objects_are_copied_checked_and_put_back),
		rig_test(the_check_fails_if_gc_ran_during_the_copy),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
