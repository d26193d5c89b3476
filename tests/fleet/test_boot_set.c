/*
 * An import guesses the first hot set from the filesystem: its metadata, and what starts with its libraries.
 */
#include <string.h>

#include "tests/fleet/scene.h"
#include "tests/promises/cluster.h"
#include "tests/rig/temp.h"
#include "tests/rootfs/build.h"

/*
 * The entrypoint is a script for /opt/bin/tool, which needs a library beside it and the C library. The files
 * of 300 KiB stand for programs, so that they are too large to be taken for settings.
 */
static const char make_root[] =
	"set -e; mkdir -p \"$0\"; cd \"$0\"\n"
	"mkdir -p opt/bin opt/lib etc/systemd/system sbin lib/systemd usr/share/a/b\n"
	"echo 'int f(void) { return 0; }' | cc -x c -shared -o opt/lib/libown.so -\n"
	"echo 'int f(void); int main(void) { return f(); }' |\n"
	"	cc -x c -o opt/bin/tool - -Lopt/lib -lown -Wl,-rpath,'$ORIGIN/../lib'\n"
	"cp -L --parents $(ldd /bin/true | grep -o '/[^ ]*') .\n"
	"printf '#!/usr/bin/env tool\\r\\n' >opt/bin/start\n"
	"for f in lib/systemd/systemd lib/systemd/systemd-journald opt/lib/libunused.so usr/share/a/b/data "
	"opt/server\n"
	"do head -c 300K /dev/urandom >$f; done\n"
	"ln -s ../lib/systemd/systemd sbin/init; ln -s loop init; ln -s init loop\n"
	"echo root >etc/passwd; echo unit >etc/systemd/system/a.service\n";

static const char *image_with_entrypoint(void)
{
	const char *root = temp_path("root");
	struct image_config config = {
		.env = { .items = (char *[]){ "PATH=/none:/opt/bin" }, .len = 1 },
		.command = { .items = (char *[]){ "start", "sh", "-c", "exec ./server -v" }, .len = 4 },
		.working_dir = "/opt"
	};

	RUN_OK("sh", "-c", make_root, root);
	return BUILD(.folder = root, .size_bytes = 64 * MIB, .config = &config);
}

/* The share of a file's or a folder's blocks that the ranges cover, in percent. */
static size_t hot_percent(json_t *ranges, const char *image, const char *path)
{
	char *text = (char *)RUN_OK("debugfs", "-R", rig_format("blocks %s", path), image);
	size_t count = 0, hot = 0, i;
	json_t *range;

	for (int64_t block; (block = strtoll(text, &text, 10)); count++) {
		json_array_foreach(ranges, i, range) {
			int64_t offset = block * SCENE_BLOCK - json_integer_value(json_array_get(range, 0));

			hot += offset >= 0 && offset < json_integer_value(json_array_get(range, 1));
		}
	}
	assert_true(count > 0);
	return hot * 100 / MAX(count, 1);
}

static json_t *hot_ranges(struct node *node, const char *ref)
{
	return json_at(node_ask(node, "GET", rig_format("/v1/volumes/%s/hot", ref), NULL), "ranges");
}

static void the_guess_has_what_starts_and_little_else(void)
{
	const char *image = image_with_entrypoint();
	const char *libc = RUN_OK("sh", "-c", "ldd /bin/true | grep -o '/[^ ]*libc.so.6' | tr -d '\\n'");
	const char *const *hot = LIST("/opt/bin/start", "/opt/lib/libown.so", "/opt/bin/tool", "/sbin",
				      "/usr/share", "/lib/systemd/systemd", "/lib/systemd/systemd-journald",
				      "/etc/passwd", "/etc/systemd/system/a.service", "/opt/server");
	struct node *node = NODE(0);
	json_t *item = CTL_JSON(node, "import", "base", image), *ranges;

	CTL_OK(node, "snapshot", "base@clean", "--wait");
	ranges = hot_ranges(node, "base@clean");
	/* A block of zeroes is not stored, and so is in no hot set. */
	for (size_t i = 0; hot[i]; i++)
		assert_in_range(hot_percent(ranges, image, hot[i]), 60, 100);
	assert_in_range(hot_percent(ranges, image, libc), 90, 100);
	assert_int_equal(hot_percent(ranges, image, "/opt/lib/libunused.so"), 0);
	assert_int_equal(hot_percent(ranges, image, "/usr/share/a/b/data"), 0);
	assert_int_equal(json_integer_at(item, "epoch") + 1,
			 json_integer_at(CTL_JSON(node, "info", "base"), "epoch"));
}

static void a_damaged_or_unknown_filesystem_is_imported_all_the_same(void)
{
	const char *image = image_with_entrypoint();
	struct node *node = NODE(0);

	RUN_OK("debugfs", "-w", "-R", "clri /opt/bin/tool", image);
	assert_string_equal(CTL(node, "import", "damaged", image).err, "");
	assert_int_equal(hot_percent(hot_ranges(node, "damaged"), image, "/etc/passwd"), 100);

	RUN_OK("sh", "-c", "yes | head -c 56 | dd of=\"$0\" bs=1 seek=1024 conv=notrunc", image);
	assert_string_equal(CTL(node, "import", "unknown", image).err, "");
	assert_int_equal(json_array_size(hot_ranges(node, "unknown")), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(the_guess_has_what_starts_and_little_else),
		rig_test(a_damaged_or_unknown_filesystem_is_imported_all_the_same),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
