/* An ordinary user pulls images from a real registry. tests/package/test_readme.c boots the same image. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/blkctl/expect.h"
#include "tests/images/layout.h"
#include "tests/images/user.h"
#include "tests/rootfs/listing.h"
#include "tools/blkctl/oci/pull.h"

#define BASE_BYTES (16 * MIB)
#define OWN_BYTES MIB

static const char *home;

static void start_node(const char *name)
{
	struct process_spec daemon = user_command(rig_format(
		"exec blkd --node %s --data-dir %s --socket %s.sock --store file://%s/store --cache-size 64M",
		name, name, name, home));

	daemon.graceful = true;
	process_start(daemon);
	USER_OK("blkctl status --wait --socket %s.sock", name);
}

static uint64_t store_bytes(void)
{
	return strtoull(USER_OK("find store -type f -exec cat {} + | wc -c"), NULL, 10);
}

static void push_two_images(const char *layout, const char *registry)
{
	struct layer base;

	layout_make(layout);
	base = layout_noise_layer(layout, "usr", 1, BASE_BYTES);
	layout_index(layout,
		     rig_format("%s,%s", layout_tag(layout_sample(layout, base), "one"),
				layout_tag(layout_image(layout,
							LAYERS(base, layout_noise_layer(layout, "app", 2,
											OWN_BYTES)),
							""),
					   "two")));
	USER_OK("for tag in one two; do skopeo copy -q --dest-tls-verify=false --dest-creds " REGISTRY_LOGIN
		" $format oci:layout:$tag docker://%s/app:$tag; format=--format=v2s2; done",
		registry);
}

static void check_refusals(const char *registry)
{
	expect_exit(USER("blkctl import --socket a.sock x docker://%s/app:absent", registry), 1,
		    "manifest unknown");
	expect_exit(USER("blkctl import --socket a.sock x 'docker://%s/app:one $(touch ran)'", registry), 1,
		    "invalid reference format");
	expect_exit(USER("PATH=$HOME/bin blkctl import --socket a.sock x docker://%s/app:one", registry), 1,
		    "install the package skopeo");
	expect_exit(USER("PATH=$HOME/bin blkctl import --socket a.sock one docker://%s/app:one", registry), 1,
		    "exists already");
	assert_string_equal(USER_OK("find . -name ran -o -name 'blkctl-*'"), "");
	expect_exit(USER("blkctl info --socket a.sock x"), 1, "no volume");
}

static void an_ordinary_user_pulls_two_images_that_share_their_base(void)
{
	const char *registry, *layout;
	uint64_t empty, first, second;

	home = user_home(LIST("blkd", "blkctl"));
	layout = rig_format("%s/layout", home);
	registry = registry_start(true);
	assert_string_not_equal(USER_OK("id -u"), "0\n");
	push_two_images(layout, registry);
	start_node("a");
	start_node("b");
	empty = store_bytes();

	expect_exit(USER("blkctl import --socket a.sock one docker://%s/app:one", registry), 1,
		    "authentication required");
	USER_OK("login=" REGISTRY_LOGIN "; skopeo login --tls-verify=false -u ${login%%:*} -p ${login#*:} %s",
		registry);
	USER_OK("blkctl import --socket a.sock one docker://%s/app:one", registry);
	first = store_bytes() - empty;
	USER_OK("mkdir 'a:b c'; TMPDIR=$PWD/'a:b c' blkctl import --socket b.sock two docker://%s/app:two",
		registry);
	second = store_bytes() - empty - first;
	printf("    the first image stored %" PRIu64 " bytes, and the second %" PRIu64 " for its own %" PRIu64
	       "\n",
	       first, second, OWN_BYTES);
	assert_in_range(first, BASE_BYTES, BASE_BYTES + BASE_BYTES / 10);
	assert_in_range(second, OWN_BYTES, OWN_BYTES + OWN_BYTES / 10);

	USER_OK("blkctl export --socket b.sock one one.raw; blkctl export --socket a.sock two two.raw");
	assert_image_equals_umoci(rig_format("%s/one.raw", home), rig_format("%s:one", layout), 0);
	assert_image_equals_umoci(rig_format("%s/two.raw", home), rig_format("%s:two", layout),
				  LISTING_NO_FOLDER_TIMES);
	assert_contains(listing_line(listing_of_image(rig_format("%s/one.raw", home), 0), "/srv/app/ping"),
			"security.capability=01000002002");
	check_refusals(registry);
}

static void only_a_registry_on_this_machine_may_lack_tls(void)
{
	static const char *const near[] = { "localhost/a", "localhost:5000/a:b", "127.0.0.1:1/a",
					    "127.9.0.255/a", "[::1]:5000/a" };
	static const char *const far[] = {
		"localhost",	 "localhost:5000", "localhost.example/a",   "127.0.0.1.example/a",
		"127.0.0.256/a", "127.0.0.01/a",   "localhost:1@example/a", "example/localhost/a",
		"128.0.0.1/a"
	};

	for (size_t i = 0; i < ARRAY_LEN(near); i++)
		assert_true(registry_is_loopback(rig_format(PULL_PREFIX "%s", near[i])));
	for (size_t i = 0; i < ARRAY_LEN(far); i++)
		assert_false(registry_is_loopback(rig_format(PULL_PREFIX "%s", far[i])));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(an_ordinary_user_pulls_two_images_that_share_their_base),
		rig_test(only_a_registry_on_this_machine_may_lack_tls),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
