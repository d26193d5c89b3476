/* A node of the first release on a bucket with shared blocks. */
#include "tests/compat/release.h"
#include "tests/dedup/forks.h"

static void the_release_keeps_shared_blocks_and_the_setting(void)
{
	struct forks forks = forks_start(cluster_on_dir(), NULL);
	struct node *old = NODE(.store = forks.cluster->url, .bin_dir = release());
	const uint8_t *data = random_bytes(1, DATA_BYTES), *other = random_bytes(2, DATA_BYTES);

	forks_store(&forks, "a", 0, data, DATA_BYTES);
	disk_write(forks.node, "b", 8 * MIB, data, DATA_BYTES);
	assert_shared(forks_store(&forks, "b", MIB, data, DATA_BYTES));
	CTL_OK(forks.node, "set", "c", "--dedup", "off");
	CTL_OK(forks.node, "drain");

	CTL_OK(old, "rm", "a");
	disk_write(old, "b", MIB, other, DATA_BYTES / 2);
	disk_write(old, "c", 0, other, BLOCK);
	CTL_OK(old, "detach", "b");
	CTL_OK(old, "detach", "c");
	CTL_OK(old, "gc", "--grace", "0");
	disk_check(NODE(.store = forks.cluster->url, .bin_dir = release()), "b", 8 * MIB, data, DATA_BYTES);

	assert_string_equal(json_text_at(CTL_JSON(forks.node, "info", "c"), "dedup"), "off");
	CTL_OK(forks.node, "import", "again", file_of(data, DATA_BYTES), "--base", "b");
	assert_int_equal(json_integer_at(CTL_JSON(forks.node, "usage"), "items.0.deduplicated_bytes"),
			 DATA_BYTES);
}

int main(void)
{
	const struct CMUnitTest tests[] = { rig_test(the_release_keeps_shared_blocks_and_the_setting) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
