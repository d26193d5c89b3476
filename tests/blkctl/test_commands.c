/* Each command against real daemons: what it does, what it prints, and how it fails. */
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/blkctl/expect.h"
#include "tests/rig/prng.h"
#include "vhost/driver.h"

#define ON_DEMAND LIST("--checkpoint-interval", "0")

static struct vhost_driver *connect_to(const char *socket)
{
	struct vhost_driver *disk;
	struct err err;

	if (vhost_driver_open(socket, NULL, &disk, &err) < 0)
		rig_fail("%s", err.text);
	return disk;
}

static void write_noise(const char *socket, uint64_t offset_bytes, size_t len)
{
	struct vhost_driver *disk = connect_to(socket);
	void *data = rig_keep(malloc(len));

	prng_fill(&(struct prng){ offset_bytes }, data, len);
	assert_int_equal(vhost_driver_write(disk, offset_bytes, data, len, NULL), 0);
	vhost_driver_close(disk);
}

static void a_volume_from_create_to_rm(void)
{
	struct node *node = NODE(.name = "one", .options = ON_DEMAND);
	const char *dir = temp_dir(), *socket = rig_format("%s/disk.sock", dir);
	struct stat file;

	assert_string_equal(CTL_OK(node, "create", "--size", "1.5 gb", "a", "--durability=local"), "");
	CTL_FAILS(node, "exists", "create", "a", "--size", "1G");
	assert_string_equal(SHELL_OK(node, dir, "blkctl attach a --path disk.sock --group %d", getegid()),
			    rig_format("%s\n", socket));
	assert_int_equal(stat(socket, &file), 0);
	assert_int_equal(file.st_mode & 0777, 0660);
	write_noise(socket, MIB, 8 * KIB);
	assert_contains(squeezed(CTL_OK(node, "list")), "\na volume 1.5 GiB attached one 8 KiB ");
	assert_contains(squeezed(CTL_OK(node, "info", "a")), "1 writes (8 KiB)");
	assert_contains(squeezed(CTL_OK(node, "status")), "Not durable: 8 KiB");
	assert_contains(squeezed(CTL_OK(node, "top", "--interval", "10ms")),
			"\na attached 0 0 0 0 B 0 B 8 KiB\n");
	assert_contains(squeezed(CTL_OK(node, "extents", "a", "--tier", "log")), "\n1048576 8192 log -\n");
	CTL_OK(node, "checkpoint", "a");
	assert_contains(squeezed(CTL_OK(node, "status")), "Not durable: 0 B");
	CTL_OK(node, "resize", "a", "2G");
	CTL_FAILS(node, "", "resize", "a", "1G");
	CTL_FAILS(node, "attached", "rm", "a");
	CTL_OK(node, "detach", "a");
	assert_contains(squeezed(CTL_OK(node, "list")), "\na volume 2 GiB durable - 0 B - 0 -\n");
	CTL_FAILS(node, "absent", "rm", "a", "absent");
	assert_string_equal(json_text_at(CTL_JSON(node, "rm", "a"), "removed.0"), "a");
	CTL_FAILS(node, "a", "info", "a");
}

static void every_command_names_what_is_missing(void)
{
	static const char *const commands[][5] = {
		{ "attach", "nothing" },
		{ "detach", "nothing" },
		{ "checkpoint", "nothing" },
		{ "snapshot", "nothing@s" },
		{ "fork", "nothing", "f" },
		{ "rollback", "nothing@s" },
		{ "resize", "nothing", "1G" },
		{ "list", "nothing" },
		{ "tree", "nothing" },
		{ "extents", "nothing" },
		{ "diff", "a", "a@nothing" },
		{ "verify", "nothing" },
		{ "limit", "nothing" },
		{ "set", "nothing", "--expires", "1h" },
		{ "retire", "nothing" },
		{ "export", "nothing", "-" },
		{ "attach", "a", "--group", "nothing" },
	};
	struct node *node = NODE();

	CTL_OK(node, "create", "a", "--size", "1M");
	for (size_t i = 0; i < ARRAY_LEN(commands); i++)
		expect_exit(command_run(node_command(node, commands[i])), 1, "nothing");
}

static void lineages_are_grown_and_drawn(void)
{
	struct node *node = NODE(.options = ON_DEMAND);
	struct vhost_driver *guest;
	const char *socket, *tree;

	CTL_OK(node, "create", "a", "--size", "4M");
	socket = node_attach(node, "a", NULL);
	write_noise(socket, 0, MIB);
	CTL_OK(node, "snapshot", "a@one", "--label", "step=1");
	CTL_FAILS(node, "a@one", "snapshot", "a@one");
	write_noise(socket, 2 * MIB, 4 * KIB);
	assert_string_equal(json_text_at(CTL_JSON(node, "snapshot", "a@two", "--wait"), "items.0.state"),
			    "durable");
	assert_string_equal(squeezed(CTL_OK(node, "diff", "a@one", "a@two")),
			    " OFFSET LENGTH NOW\n2097152 4096 data\n");
	assert_string_equal(CTL_OK(node, "fork", "a@one", "b", "c"), "b\nc\n");
	assert_contains(squeezed(CTL_OK(node, "list", "a", "--label", "step=1")),
			"LABELS\na@one snapshot 4 MiB durable - 0 B - - step=1\n");
	assert_string_equal(json_text_at(CTL_JSON(node, "list", "--all"), "items.2.ref"), "a@two");
	tree = SHELL_OK(node, temp_dir(), "blkctl tree b");
	assert_contains(tree, "|- ");
	assert_contains(tree, "`- ");
	assert_contains(strstr(squeezed(tree), "- c "), " 0 B 1 MiB ");

	guest = connect_to(socket);
	CTL_FAILS(node, "connected", "rollback", "a@one");
	vhost_driver_close(guest);
	WAIT_UNTIL(CTL(node, "rollback", "a@one").status == 0);
	assert_int_equal(json_array_size(json_at(CTL_JSON(node, "diff", "a", "b"), "changes")), 0);
	CTL_FAILS(node, "--recursive", "rm", "a", "--force");
	CTL_OK(node, "rm", "a", "--force", "--recursive");
	assert_contains(CTL_OK(node, "extents", "c", "--map"), "Each mark is 4 KiB");
}

static void list_pages_through_more_than_a_thousand(void)
{
	struct node *node = NODE(.options = ON_DEMAND);
	const char *dir = temp_dir();
	struct output page;

	CTL_OK(node, "create", "0", "--size", "1M");
	SHELL_OK(node, dir,
		 "(echo 0; blkctl fork 0 --count 1100 --ephemeral) | sort >made; test $(wc -l <made) = 1101;"
		 "blkctl list | awk 'NR > 1 { print $1 }' | cmp - made");
	page = CTL(node, "list", "--limit", "1");
	assert_contains(page.err, "--after 0");
	assert_int_equal(
		json_array_size(json_at(CTL_JSON(node, "list", "--after", "0", "--limit", "1050"), "items")),
		1050);
}

static void settings_are_changed_and_shown_safely(void)
{
	struct node *node = NODE();
	const char *dir = temp_dir(), *info;

	CTL_OK(node, "create", "a", "--size", "1M", "--label", "keep=1", "--label", "drop=2");
	CTL_OK(node, "set", "a", "--unlabel", "drop", "--label", "new=\302\2332J %s", "--durability", "store",
	       "--expires", "1d", "--snapshot-every", "5m", "--snapshot-keep", "3");
	assert_string_equal(squeezed(CTL_OK(node, "limit", "a", "--iops", "100", "--dirty", "8M")),
			    "IOPS: 100\nBandwidth: none\nDirty: 8 MiB\n");
	info = squeezed(CTL_OK(node, "info", "a"));
	assert_contains(info, "Labels: keep=1, new=\\u009b2J %s\nExpires: ");
	assert_contains(info, "\nDurability: store\n");
	assert_contains(info, "a snapshot every 5m, keeping 3\nLimit: 100 IOPS\n");
	assert_null(strstr(CTL_OK(node, "list", "--json"), "\x9b"));
	assert_contains(SHELL_OK(node, dir, "script -qec 'blkctl list' /dev/null"), "\033[1mNAME");
	assert_null(strchr(SHELL_OK(node, dir, "NO_COLOR=1 script -qec 'blkctl list' /dev/null"), '\033'));
	assert_contains(SHELL(node, dir, "blkctl list >/dev/full").err, "cannot write");
}

static void volumes_move_between_nodes(void)
{
	struct node *one = NODE(.name = "one", .store = store_dir_url()),
		    *two = NODE(.name = "two", .store = one->spec.store);
	const char *epoch;
	struct output output;

	CTL_OK(one, "create", "a", "--size", "1M");
	write_noise(node_attach(one, "a", NULL), 0, 4 * KIB);
	CTL_FAILS(two, "one", "attach", "a");
	CTL_OK(one, "drain");
	assert_contains(CTL_OK(two, "verify", "a"), "checked 4 KiB");
	CTL_OK(one, "attach", "a");
	epoch = rig_format("%jd", (intmax_t)json_integer_at(CTL_JSON(two, "info", "a"), "epoch"));
	output = CTL(two, "attach", "a", "--force", "--if-epoch", epoch);
	assert_int_equal(output.status, 0);
	assert_contains(output.err, "fenced node one; a continues from its checkpoint of 2");
	node_kill(two);
	assert_string_equal(CTL_OK(one, "retire", "two"), "Retired two; volumes released: 1\n");
}

static void verify_names_damage_and_gc_frees_space(void)
{
	struct node *node = NODE();
	const char *store = rig_format("%s/store", node->spec.data_dir), *pack;
	struct output output;

	CTL_OK(node, "create", "a", "--size", "1M");
	write_noise(node_attach(node, "a", NULL), 0, 512 * KIB);
	CTL_OK(node, "detach", "a");
	pack = json_text_at(CTL_JSON(node, "extents", "a", "--offset", "4K", "--length", "4K"),
			    "extents.0.pack");
	SHELL_OK(node, store, "printf damage | dd of=%s bs=1 seek=100000 conv=notrunc", pack);
	output = CTL(node, "verify", "a");
	assert_int_equal(output.status, 1);
	assert_contains(output.out, pack);
	assert_contains(output.err, "is damaged in the store");
	CTL_OK(node, "rm", "a");
	assert_contains(CTL_OK(node, "gc", "--grace", "0", "--dry-run"), "Would free");
	assert_true(path_exists(rig_format("%s/%s", store, pack)));
	assert_true(json_integer_at(CTL_JSON(node, "gc", "--grace", "0"), "freed_bytes") >= 512 * 1024);
	assert_false(path_exists(rig_format("%s/%s", store, pack)));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_volume_from_create_to_rm),
		rig_test(every_command_names_what_is_missing),
		rig_test(lineages_are_grown_and_drawn),
		rig_test(list_pages_through_more_than_a_thousand),
		rig_test(settings_are_changed_and_shown_safely),
		rig_test(volumes_move_between_nodes),
		rig_test(verify_names_damage_and_gc_frees_space),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
