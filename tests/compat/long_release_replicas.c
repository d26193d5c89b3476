/* The first release reads, verifies, collects and takes over a replica, and this build copies its volumes. */
#include "tests/compat/release.h"
#include "tests/copy/pair.h"

static struct node *old_node(const struct cluster *cluster, const char *const *options)
{
	return NODE(.bin_dir = release(), .store = cluster->url,
		    .env = cluster->proxy ? cluster->site.env : NULL,
		    .options = list_join(LIST("--checkpoint-interval", "0"), options));
}

static void replicate_beside_the_release(struct pair pair, const char *const *options)
{
	struct node *writer = old_node(pair.from, options), *node = pair_node(&pair, options);
	struct node *there = old_node(pair.to, options);
	struct sandbox *guest = sandbox_create(writer, "disk", 8 * MIB, 8 * MIB);
	struct replica *first = replica_copy(guest->replica);
	struct prng prng = { 1 };

	CTL_OK(writer, "snapshot", "disk@first", "--wait", "--label", "note=a");
	CTL_OK(writer, "fork", "disk@first", "fork", "--wait");
	assert_int_equal(COPY(&pair, node, "--all"), 8 * MIB);
	replica_check_export(first, there, "fork");
	assert_contains(CTL_OK(there, "list", "disk", "--label", "note=a"), "first");
	assert_contains(CTL_OK(there, "tree", "disk"), "fork");

	/* Only some leaves change, so the release compacts a pack of pages. They must keep their origins. */
	CTL_OK(writer, "rm", "fork", "disk@first");
	CTL_OK(there, "rm", "fork");
	sandbox_write(guest, 0, 5 * MIB);
	for (uint64_t offset = 5 * MIB; offset < 7 * MIB; offset += 8 * KIB)
		sandbox_write(guest, offset, 4 * KIB);
	CTL_OK(writer, "checkpoint", "disk");
	assert_int_equal(COPY(&pair, node, "disk"), 6 * MIB);
	assert_true(json_integer_at(CTL_JSON(there, "gc", "--grace", "0"), "compacted_packs") > 0);
	sandbox_write(guest, 7 * MIB, 4 * KIB);
	CTL_OK(writer, "checkpoint", "disk");
	assert_int_equal(COPY(&pair, pair_node(&pair, options), "disk"), 4 * KIB);
	CTL_OK(there, "gc", "--grace", "0");
	CTL_OK(there, "verify", "disk");

	sandbox_close(guest);
	guest = sandbox_open(there, "disk", guest->replica);
	sandbox_scatter(guest, &prng, 10);
	sandbox_verify(guest);
	sandbox_close(guest);
	CTL_OK(there, "detach", "disk");
	CTL_REFUSED(node, "attached or changed", "copy", "disk", "--to", pair.url);
	CTL_OK(there, "rm", "disk");
	CTL_OK(there, "gc", "--grace", "0");
	assert_int_equal(json_integer_at(CTL_JSON(there, "gc", "--grace", "0"), "packs"), 0);
}

static void on_directories(void)
{
	replicate_beside_the_release(pair_on_dirs(), NULL);
}

static void encrypted_on_minio(void)
{
	replicate_beside_the_release(pair_on_s3(), LIST("--key-file", key_file_of('7')));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(on_directories),
		rig_test(encrypted_on_minio),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
