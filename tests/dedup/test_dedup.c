/* What deduplication uploads. Whatever it shares must read back on a node with an empty cache. */
#include <string.h>

#include "base/checksum.h"
#include "tests/dedup/forks.h"

#define TAKE                                                                                           \
	"{\"wait\": true, \"parts\": [{\"name\": \"memory\", \"ref\": \"ram\"}, {\"name\": \"disk\", " \
	"\"ref\": \"a\"}]}"

static void shared_blocks_outlive_their_donor(void)
{
	struct forks forks = forks_start(cluster_on_dir(), NULL);
	const uint8_t *data = random_bytes(1, DATA_BYTES);

	assert_uploaded(forks_store(&forks, "a", 0, data, DATA_BYTES));
	CTL_OK(forks.node, "detach", "a");
	assert_shared(forks_store(&forks, "b", 3 * BLOCK, data, DATA_BYTES));
	CTL_OK(forks.node, "rm", "a");
	CTL_OK(forks.node, "gc", "--grace", "0");
	node_stop(forks.node);
	node_start(forks.node);
	assert_shared(forks_store(&forks, "c", 9 * MIB, data, DATA_BYTES));
	CTL_OK(forks.node, "rm", "--force", "b");
	CTL_OK(forks.node, "gc", "--grace", "0");
	disk_check(cluster_node(forks.cluster, NULL), "c", 9 * MIB, data, DATA_BYTES);
	assert_contains(CTL_OK(forks.node, "usage"), "that deduplication did not upload");
	assert_in_range(json_integer_at(CTL_JSON(forks.node, "usage"), "items.0.deduplicated_bytes"),
			DATA_BYTES - DATA_BYTES / 20, DATA_BYTES);
}

static void hints_of_collected_blocks_are_not_followed(void)
{
	struct forks forks = forks_start(cluster_on_dir(), NULL);
	const uint8_t *data = random_bytes(1, DATA_BYTES);

	forks_store(&forks, "a", 0, data, DATA_BYTES);
	forks_store(&forks, "a", 0, random_bytes(2, DATA_BYTES), DATA_BYTES);
	CTL_OK(forks.node, "gc", "--grace", "0");
	assert_uploaded(forks_store(&forks, "b", 0, data, DATA_BYTES));
	disk_check(cluster_node(forks.cluster, NULL), "b", 0, data, DATA_BYTES);
}

static void a_disk_shares_with_itself(void)
{
	struct forks forks = forks_start(cluster_on_dir(), NULL);
	const uint8_t *data = random_bytes(1, DATA_BYTES);
	struct node *cold;

	disk_write(forks.node, "a", 0, data, DATA_BYTES);
	assert_uploaded(forks_store(&forks, "a", 5 * MIB, data, DATA_BYTES));
	assert_shared(forks_store(&forks, "a", 10 * MIB, data, DATA_BYTES));
	forks_store(&forks, "a", 0, random_bytes(2, DATA_BYTES), DATA_BYTES);
	CTL_OK(forks.node, "gc", "--grace", "0");
	cold = cluster_node(forks.cluster, NULL);
	disk_check(cold, "a", 5 * MIB, data, DATA_BYTES);
	disk_check(cold, "a", 10 * MIB, data, DATA_BYTES);
	assert_in_range(node_count(cold, "store.downloaded_bytes"), DATA_BYTES,
			2 * DATA_BYTES + DATA_BYTES / 2);
	CTL_OK(cold, "warm", "a", "--pin");
	CTL_OK(cold, "verify", "a");
}

/*
 * XXH3 adds up each word, and the product of its halves once they are mixed with a public constant. A word
 * whose lower half equals the constant has a product of 0. So the upper halves of two such words can trade
 * any amount.
 */
static const uint8_t *with_forged_sums(const uint8_t *data, uint32_t amount)
{
	const uint32_t first[] = { 0x396cfeb8, amount }, second[] = { 0x2c81017c, -amount };
	uint8_t *copy = rig_keep(mem_dup(data, DATA_BYTES));

	for (size_t at = 0; at < DATA_BYTES; at += BLOCK) {
		memcpy(copy + at, first, sizeof(first));
		memcpy(copy + at + 64, second, sizeof(second));
	}
	return copy;
}

static void equal_checksums_are_not_enough(void)
{
	struct forks forks = forks_start(cluster_on_dir(), NULL);
	const uint8_t *data = random_bytes(1, DATA_BYTES);
	const uint8_t *versions[] = { with_forged_sums(data, 1), with_forged_sums(data, 2),
				      with_forged_sums(data, 3) };
	struct node *cold;

	for (size_t at = 0; at < DATA_BYTES; at += BLOCK)
		assert_int_equal(checksum(versions[0] + at, BLOCK), checksum(versions[1] + at, BLOCK));
	forks_store(&forks, "a", 0, versions[0], DATA_BYTES);
	disk_write(forks.node, "b", 0, versions[1], DATA_BYTES);
	assert_true(forks_store(&forks, "b", 8 * MIB, versions[2], DATA_BYTES) >
		    2 * DATA_BYTES - DATA_BYTES / 10);
	cold = cluster_node(forks.cluster, NULL);
	disk_check(cold, "b", 0, versions[1], DATA_BYTES);
	disk_check(cold, "b", 8 * MIB, versions[2], DATA_BYTES);
}

static void lineages_share_nothing(void)
{
	struct forks forks = forks_start(cluster_on_dir(), NULL);
	const uint8_t *data = random_bytes(1, DATA_BYTES);

	forks_store(&forks, "a", 0, data, DATA_BYTES);
	CTL_OK(forks.node, "create", "stranger", "--size", DISK_SIZE);
	assert_uploaded(forks_store(&forks, "stranger", 0, data, DATA_BYTES));
}

static void a_volume_with_it_off_neither_takes_nor_gives(void)
{
	struct forks forks = forks_start(cluster_on_dir(), NULL);
	const uint8_t *data = random_bytes(1, DATA_BYTES), *other = random_bytes(2, DATA_BYTES);

	CTL_OK(forks.node, "set", "a", "--dedup", "off");
	assert_uploaded(forks_store(&forks, "a", 0, data, DATA_BYTES));
	assert_uploaded(forks_store(&forks, "b", 0, data, DATA_BYTES));
	assert_uploaded(forks_store(&forks, "a", 8 * MIB, data, DATA_BYTES));
	forks_store(&forks, "b", 8 * MIB, other, DATA_BYTES);
	CTL_OK(forks.node, "set", "b", "--dedup", "off");
	assert_uploaded(forks_store(&forks, "c", 0, other, DATA_BYTES));

	CTL_OK(forks.node, "detach", "a");
	forks.node = cluster_node(forks.cluster, NULL);
	CTL_OK(forks.node, "fork", "a", "child", "--request-id", "once");
	CTL_OK(forks.node, "checkpoint", "child");
	CTL_OK(cluster_node(forks.cluster, NULL), "fork", "a", "child", "--request-id", "once");
	assert_string_equal(json_text_at(CTL_JSON(forks.node, "info", "child"), "dedup"), "off");
	assert_string_equal(json_text_at(CTL_JSON(forks.node, "info", "c"), "dedup"), "on");
	CTL_REFUSED(forks.node, "has deduplication off", "import", "new", file_of(data, DATA_BYTES), "--base",
		    "a");
}

static void keys_share_nothing(void)
{
	struct forks forks;
	const char *const *keys = LIST("--key-file", key_file('1'), "--key-file", key_file('2'));
	const uint8_t *data = random_bytes(1, DATA_BYTES);
	const char *image = file_of(data, DATA_BYTES), *first, *second;
	uint64_t before;

	forks = forks_start(cluster_on_dir(), keys);
	first = json_text_at(CTL_JSON(forks.node, "info", "a"), "key_id");
	second = json_text_at(CTL_JSON(forks.node, "status"), "key_ids.1");
	assert_string_not_equal(first, second);
	forks_store(&forks, "a", 0, data, DATA_BYTES);
	assert_shared(forks_store(&forks, "b", 0, data, DATA_BYTES));
	CTL_OK(forks.node, "set", "c", "--key", second);
	assert_uploaded(forks_store(&forks, "c", 0, data, DATA_BYTES));
	CTL_REFUSED(forks.node, "same encryption key", "import", "new", image, "--base", "c");

	/* The base has the second key now, and its blocks are still under the first. */
	CTL_OK(forks.node, "set", "a", "--key", second);
	CTL_OK(forks.node, "detach", "a");
	forks.node = cluster_node(forks.cluster, keys);
	before = uploaded_bytes(forks.node);
	CTL_OK(forks.node, "import", "new", image, "--base", "a", "--key", second);
	assert_uploaded(uploaded_bytes(forks.node) - before);
	before = uploaded_bytes(forks.node);
	CTL_OK(forks.node, "import", "shared", image, "--base", "b");
	assert_shared(uploaded_bytes(forks.node) - before);
}

/*
 * The disk has one part that another node uploaded and this one has cached, and one that is not uploaded yet.
 */
static void memory_shares_with_its_disks(void)
{
	struct forks forks = forks_start(cluster_on_dir(), NULL);
	const uint8_t *read = random_bytes(1, DATA_BYTES), *written = random_bytes(2, DATA_BYTES);
	uint64_t before;

	forks_store(&forks, "a", 0, read, DATA_BYTES);
	CTL_OK(forks.node, "detach", "a");
	forks.node = cluster_node(forks.cluster, NULL);
	CTL_OK(forks.node, "warm", "a");
	node_ask(forks.node, "PUT", "/v1/volumes/ram", "{\"size_bytes\": 33554432, \"ephemeral\": true}");
	before = uploaded_bytes(forks.node);
	disk_write(forks.node, "ram", MIB, read, DATA_BYTES);
	disk_write(forks.node, "ram", 20 * MIB, read, MIB);
	disk_write(forks.node, "a", 16 * MIB, written, DATA_BYTES);
	disk_write(forks.node, "ram", 7 * MIB, written, DATA_BYTES);
	node_ask(forks.node, "POST", "/v1/sandboxes/box", TAKE);
	assert_uploaded(uploaded_bytes(forks.node) - before);
	/* This hot set has each of its addresses twice. */
	node_ask(forks.node, "POST", "/v1/volumes/box@memory/hot",
		 "{\"ranges\": [[1048576, 65536], [20971520, 65536]]}");
	CTL_OK(forks.node, "checkpoint", "box");
	CTL_OK(forks.node, "rm", "--force", "a", "ram");
	CTL_OK(forks.node, "gc", "--grace", "0");
	forks.node = cluster_node(forks.cluster, NULL);
	CTL_OK(forks.node, "warm", "box@memory", "--hot", "--pin");
	disk_check(forks.node, "box@memory", 20 * MIB, read, MIB);
	disk_check(forks.node, "box@memory", MIB, read, DATA_BYTES);
	disk_check(forks.node, "box@memory", 7 * MIB, written, DATA_BYTES);
}

static void memory_shares_nothing_if_a_disk_has_it_off(void)
{
	struct forks forks = forks_start(cluster_on_dir(), NULL);
	const uint8_t *data = random_bytes(1, DATA_BYTES);
	uint64_t before;

	forks_store(&forks, "a", 0, data, DATA_BYTES);
	CTL_OK(forks.node, "set", "a", "--dedup", "off");
	CTL_OK(forks.node, "create", "ram", "--size", DISK_SIZE);
	disk_write(forks.node, "ram", MIB, data, DATA_BYTES);
	before = uploaded_bytes(forks.node);
	node_ask(forks.node, "POST", "/v1/sandboxes/box", TAKE);
	assert_uploaded(uploaded_bytes(forks.node) - before);
	CTL_OK(forks.node, "fork", "box@memory", "resumed");
	assert_string_equal(json_text_at(CTL_JSON(forks.node, "info", "resumed"), "dedup"), "off");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(shared_blocks_outlive_their_donor),
		rig_test(hints_of_collected_blocks_are_not_followed),
		rig_test(a_disk_shares_with_itself),
		rig_test(equal_checksums_are_not_enough),
		rig_test(lineages_share_nothing),
		rig_test(a_volume_with_it_off_neither_takes_nor_gives),
		rig_test(keys_share_nothing),
		rig_test(memory_shares_with_its_disks),
		rig_test(memory_shares_nothing_if_a_disk_has_it_off),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
