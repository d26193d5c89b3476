/*
 * Tests the power-cut filesystem itself. If it kept too much, the daemon's tests on it would prove nothing.
 */
#include "tests/e2e/powerfs.h"
#include "tests/rig/rig.h"

static const char *root;

static const char *shell(const char *line)
{
	return RUN_OK("sh", "-ec", rig_format("cd \"$0\"; %s", line), root);
}

static void only_synced_data_and_names_last(void)
{
	root = powerfs_mount(1);
	shell("mkdir d; echo old >d/kept; echo old >d/gone; echo lost >d/empty; sync d/kept d/gone d .");
	shell("echo more >>d/kept; rm d/gone; echo x >unnamed; sync unnamed");
	assert_string_equal(shell("cat d/* unnamed"), "lost\nold\nmore\nx\n");
	assert_true(powerfs_cut(NULL, SURVIVES_NOTHING) >= 4);
	assert_string_equal(shell("ls . d; cat d/*"), ".:\nd\n\nd:\nempty\ngone\nkept\nold\nold\n");
}

static void a_rename_is_atomic_and_needs_a_sync(void)
{
	unsigned renamed = 0;

	root = powerfs_mount(2);
	for (int repeat = 0; repeat < 12; repeat++) {
		shell("echo old >file; echo new >draft; sync file draft .; mv draft file");
		powerfs_cut(NULL, SURVIVES_SOME);

		const char *left = shell("cat *");

		if (strcmp(left, "new\n") == 0)
			renamed++;
		else
			assert_string_equal(left, "new\nold\n");
	}
	assert_in_range(renamed, 1, 11);
}

static void overwrites_are_torn_by_the_sector(void)
{
	unsigned torn = 0;

	root = powerfs_mount(3);
	for (int repeat = 0; repeat < 24; repeat++) {
		shell("printf %08192d 0 >file; sync file .; printf %08192d 0 | tr 0 1 | "
		      "dd of=file bs=8k iflag=fullblock conv=notrunc");
		powerfs_cut(NULL, SURVIVES_SOME);

		const char *text = shell("cat file");

		assert_int_equal(strlen(text), 8192);
		for (size_t off = 0; off < 8192; off += 512)
			assert_memory_equal(text + off, text + off + 1, 511);
		torn += strchr(text, '0') && strchr(text, '1');
	}
	assert_true(torn > 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(only_synced_data_and_names_last),
		rig_test(a_rename_is_atomic_and_needs_a_sync),
		rig_test(overwrites_are_torn_by_the_sector),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
