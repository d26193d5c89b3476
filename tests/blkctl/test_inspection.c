/* usage and pack, and looking at a store with no daemon. */
#include <string.h>
#include <unistd.h>

#include "tests/promises/cluster.h"

#define VISIT(...) list_join(LIST("blkctl"), LIST(__VA_ARGS__))

static const char *pack_at(struct node *node, const char *ref, const char *offset)
{
	return json_text_at(CTL_JSON(node, "extents", ref, "--offset", offset), "extents.0.pack");
}

/*
 * The volume "base" has 1 MiB. Its fork "copy" shares three quarters of that, and has a snapshot with 64 KiB
 * that the fork has since overwritten.
 */
static struct replica *make_family(struct node *node)
{
	struct replica *base = sandbox_close(sandbox_create(node, "base", 4 * MIB, MIB));
	struct sandbox *copy;

	CTL_OK(node, "detach", "base");
	CTL_OK(node, "fork", "base", "copy");
	copy = sandbox_open(node, "copy", replica_copy(base));
	sandbox_write(copy, 0, 64 * KIB);
	CTL_OK(node, "snapshot", "copy@old");
	sandbox_write(copy, 0, 256 * KIB);
	sandbox_close(copy);
	CTL_OK(node, "detach", "copy");
	return base;
}

/* The data does not compress; headers and pages add a little. */
static void assert_about(int64_t stored_bytes, int64_t data_bytes)
{
	assert_in_range(stored_bytes, data_bytes - 4 * KIB, data_bytes + 16 * KIB);
}

static void usage_says_what_a_removal_would_free(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *node = cluster_node(cluster, NULL);
	json_t *usage;

	make_family(node);
	usage = CTL_JSON(node, "usage");
	assert_int_equal(json_integer_at(usage, "stored_bytes"), cluster_stored(cluster, "packs").bytes);
	assert_int_equal(json_integer_at(usage, "items.1.data_bytes"), MIB);
	assert_about(json_integer_at(usage, "items.0.own_bytes"), 64 * KIB);
	assert_about(json_integer_at(usage, "items.1.own_bytes"), 320 * KIB);
	assert_about(json_integer_at(usage, "shared_bytes"), 960 * KIB);
	CTL_OK(node, "rm", "--recursive", "copy");
	assert_about(json_integer_at(CTL_JSON(node, "usage"), "other_bytes"), 320 * KIB);
	assert_about(json_integer_at(CTL_JSON(node, "gc", "--grace", "0"), "freed_bytes"), 320 * KIB);
	assert_contains(CTL_OK(node, "usage"), "base");
}

static void pack_shows_frames_users_and_damage(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *node = cluster_node(cluster, NULL);
	const char *key;
	json_t *pack;

	make_family(node);
	key = pack_at(node, "base", "0");
	pack = CTL_JSON(node, "pack", key, "--users");
	assert_int_equal(json_integer_at(pack, "frames.0.live_items"), 16);
	assert_string_equal(json_text_at(pack, "frames.0.volume"), "base");
	assert_true(json_is_false(json_at(pack, "frames.0.shared")));
	assert_true(json_is_true(json_at(pack, "frames.1.shared")));
	assert_string_equal(json_text_at(pack, "frames.16.kind"), "blob");
	assert_contains(CTL_OK(node, "pack", key, "--users"), "base and others");

	flip_byte(rig_format("%s/%s", cluster->dir, key),
		  json_integer_at(pack, "frames.1.offset_bytes") + 1024);
	CTL_REFUSED(node, rig_format("at byte %ld: its data", json_integer_at(pack, "frames.1.offset_bytes")),
		    "pack", key);
	flip_byte(rig_format("%s/%s", cluster->dir, key), 8);
	CTL_REFUSED(node, "at byte 0: its frame header", "pack", key);

	CTL_REFUSED(node, "has no packs/", "pack", "0000000000000001/0000000000000001");
}

static void a_store_is_read_with_no_daemon_and_no_write(void)
{
	struct cluster *cluster = cluster_on_s3();
	const char *key = temp_path("key"), *image = temp_path("image"), *scratch = temp_path("scratch"),
		   *pack;
	const char *const *env =
		list_join(proxy_site(cluster->proxy).env, LIST(rig_format("TMPDIR=%s", scratch)));
	struct node *node;

	temp_write(key, "thirty-two bytes make a raw key.", 32);
	RUN_OK("mkdir", scratch);
	node = cluster_node(cluster, LIST("--key-file", key));
	make_family(node);
	pack = pack_at(node, "base", "0");
	CTL_OK(node, "export", "copy@old", rig_format("%s.expected", image));
	node_wipe(node);
	proxy_reset_counts(cluster->proxy);
	{
		const struct {
			const char *const *args;
			int status;
			const char *text;
		} cases[] = {
			{ LIST("tree", "--key-file", key), 0, "copy@old" },
			{ LIST("extents", "copy", "--map", "--key-file", key), 0, "s store 1 MiB" },
			{ LIST("usage", "--key-file", key), 0, "base" },
			{ LIST("verify", "copy@old", "--key-file", key), 0, "checked 1 MiB" },
			{ LIST("export", "copy@old", image, "--key-file", key), 0, "" },
			{ LIST("pack", pack), 0, "blocks" },
			{ LIST("usage"), 1, "--key-file" },
			{ LIST("rm", "base"), 1, "only reads the store" },
		};

		for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
			struct output output = command_run((struct process_spec){
				list_join(VISIT("--store", cluster->url), cases[i].args), env });

			assert_contains(cases[i].status ? output.err : output.out, cases[i].text);
			assert_int_equal(output.status, cases[i].status);
		}
	}
	RUN_OK("cmp", image, rig_format("%s.expected", image));
	assert_int_equal(proxy_count(cluster->proxy, PROXY_PUT | PROXY_DELETE, NULL).requests, 0);
	assert_int_equal(rmdir(scratch), 0);
}

static void what_is_no_store_is_refused_and_left_alone(void)
{
	const char *folder = temp_path("folder");
	struct node *node = NODE();

	assert_contains(command_run((struct process_spec){ VISIT("list", "--store", folder) }).err,
			"No such file");
	RUN_OK("mkdir", folder);
	assert_contains(command_run((struct process_spec){ VISIT("list", "--store", folder) }).err,
			"no node has ever used it");
	assert_int_equal(rmdir(folder), 0);
	node_stop(node);
	node->spec.options = LIST("--read-only");
	assert_contains(node_run(node).err, "a data directory of its own");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(usage_says_what_a_removal_would_free),
		rig_test(pack_shows_frames_users_and_damage),
		rig_test(a_store_is_read_with_no_daemon_and_no_write),
		rig_test(what_is_no_store_is_refused_and_left_alone),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
