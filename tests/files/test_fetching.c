/* What a node with an empty cache fetches from the store to read files. */
#include "tests/files/yard.h"
#include "tests/promises/cluster.h"

/* Runs a script on a new node, and returns the bytes that the node read from the store for it. */
static int64_t cold_bytes(struct yard yard, const char *script)
{
	int64_t before, bytes;

	yard.node = NODE(.store = yard.node->spec.store);
	before = node_count(yard.node, "store.downloaded_bytes");
	yard_run(yard, "%s", script);
	bytes = node_count(yard.node, "store.downloaded_bytes") - before;
	printf("%lld KiB for: %s\n", (long long)bytes / 1024, script);
	return bytes;
}

static void only_the_needed_blocks_are_fetched(void)
{
	struct yard yard = yard_new(NODE(.store = store_dir_url()));

	yard_make_tree(yard, "t", 300);
	yard_run(yard,
		 "head -c 20M /dev/urandom >t/large; mkdir t/etc t/many; echo hello >t/etc/small; "
		 "head -c 300000 /dev/urandom | base64 -w 200 | tr / _ >names; (cd t/many; xargs touch) "
		 "<names; "
		 "mkfs a 256M -b 4096 -d t; e2fsck -fyD a.img >&2 || [ $? = 1 ]; "
		 "variant a b 'zap_block -f large -l 9 -p 33 4000' 'jo -c' 'jw -b 60000-61999 t/large' jc; "
		 "load a; load b --base a");
	assert_in_range(cold_bytes(yard, "test $(blkctl cat b:/etc/small) = hello"), 1, MIB);
	assert_in_range(cold_bytes(yard, "test \"$(blkctl diff a b --files)\" = 'M /large'"), 1, 4 * MIB);
	/* The names in this folder take 300 KB, even compressed. */
	assert_in_range(cold_bytes(yard, "blkctl cat \"a:/many/$(tail -n 9 names | head -n 1)\""), 1, 280000);
	yard_run(yard, "blkctl cp --store %s a:/large out; cmp out t/large", yard.node->spec.store);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(only_the_needed_blocks_are_fetched),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
