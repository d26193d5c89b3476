/* Which base an import of a container image chooses by itself, and what happens if that is of no use. */
#include <string.h>

#include "tests/blkctl/expect.h"
#include "tests/dedup/disks.h"
#include "tests/images/layout.h"

/*
 * Deduplication recognises data by one block in 32, and which blocks those are differs from run to run. It
 * would miss a layer of 1 MiB in 3 runs of 10,000, and misses one of this size in about 1 of 10^14.
 */
#define LAYER_BYTES (4 * MIB)

/* Returns a layout whose image has one layer for each letter. Equal letters are equal layers. */
static const char *image_of(const char *letters)
{
	struct layer *layers = rig_keep(mem_zalloc(strlen(letters) + 1, sizeof(*layers)));
	const char *layout = temp_path_of_test("oci");

	layout_make(layout);
	for (size_t i = 0; letters[i]; i++)
		layers[i] = layout_noise_layer(layout, rig_format("%c", letters[i]), (uint64_t)letters[i],
					       LAYER_BYTES);
	layout_index(layout, layout_tag(layout_image(layout, layers, ""), "image"));
	return layout;
}

/* Imports that image under its letters as the name. Returns how many layers' worth the node uploaded. */
static uint64_t import_with(struct node *node, const char *letters, const char *const *options,
			    const char *notice)
{
	uint64_t before = uploaded_bytes(node);
	struct output output = command_run(
		node_command(node, list_join(LIST("import", letters, image_of(letters)), options)));

	if (notice)
		assert_contains(output.err, notice);
	else
		assert_null(strstr(output.err, "blkctl:"));
	assert_int_equal(output.status, 0);
	return (uploaded_bytes(node) - before + LAYER_BYTES / 2) / LAYER_BYTES;
}

#define IMPORT(node, letters, ...) import_with(node, letters, LIST(__VA_ARGS__), NULL)

static void the_image_with_most_in_common_is_the_base(void)
{
	struct node *first = NODE(.store = store_dir_url());
	const char *store = first->spec.store;

	assert_int_equal(IMPORT(first, "abc", "--label", "team=x"), 3);
	assert_string_equal(json_text_at(CTL_JSON(first, "info", "abc"), "labels.team"), "x");
	assert_int_equal(IMPORT(first, "ad", NULL), 1);
	assert_int_equal(IMPORT(first, "e", NULL), 1);
	assert_int_equal(IMPORT(NODE(.store = store), "acf", NULL), 1);
	/* These join the lineage of e, and no lineage. */
	assert_int_equal(IMPORT(first, "ba", "--base", "e"), 2);
	assert_int_equal(IMPORT(first, "cb", "--dedup", "off"), 2);
	CTL_FAILS(first, "no volume absent", "import", "x", image_of("a"), "--base", "absent");
	assert_int_equal(IMPORT(first, "d", "--label", rig_format("full=%0755d", 0)), 0);
}

static void only_a_base_with_the_same_key_is_chosen(void)
{
	struct node *node = NODE(.options = LIST("--key-file", key_file('1'), "--key-file", key_file('2')));
	json_t *status = CTL_JSON(node, "status");
	const char *other = json_text_at(status, "key_ids.1");

	assert_string_not_equal(json_text_at(status, "key_id"), other);
	assert_int_equal(IMPORT(node, "a", NULL), 1);
	assert_int_equal(IMPORT(node, "ab", "--key", other), 2);
	assert_int_equal(IMPORT(node, "ba", NULL), 1);
	assert_int_equal(IMPORT(node, "abc", "--key", other), 1);
	CTL_OK(node, "set", "ba", "--dedup", "off");
	assert_int_equal(IMPORT(node, "b", NULL), 1);
}

static void a_base_that_cannot_be_read_is_passed_over(void)
{
	struct node *first = NODE(.store = store_dir_url()), *cold;
	const char *store = first->spec.store;
	json_t *extents, *extent;
	size_t i;

	assert_int_equal(IMPORT(first, "a", NULL), 1);
	assert_int_equal(IMPORT(first, "abc", "--dedup", "off"), 3);
	CTL_OK(first, "set", "abc", "--dedup", "on");
	/* A base that has lost only some data is still used, so all of its packs go. */
	extents = json_object_get(CTL_JSON(first, "extents", "abc"), "extents");
	json_array_foreach(extents, i, extent)
		if (json_is_string(json_object_get(extent, "pack")))
			temp_remove(
				rig_format("%s/%s", store + strlen("file://"), json_text_at(extent, "pack")));
	cold = NODE(.store = store);
	assert_int_equal(import_with(cold, "ab", NULL, "went on without abc as the base"), 1);
	CTL_OK(cold, "rm", "a", "abc");
	CTL_OK(cold, "gc", "--grace", "0");
	CTL_OK(NODE(.store = store), "verify", "ab");
}

static void a_base_is_not_blamed_for_other_errors(void)
{
	struct node *node = NODE(.store = store_dir_url());
	struct output output;

	assert_int_equal(IMPORT(node, "a", NULL), 1);
	output = command_run(node_command(node, LIST("import", "ab", image_of("ab"), "--label", "a b=c")));
	assert_contains(output.err, "not a valid key");
	assert_null(strstr(output.err, "base"));
	/* This is refused before the source is even looked for. */
	output = RUN("blkctl", "import", "v", "absent", "--store", node->spec.store);
	assert_contains(output.err, "import needs a daemon");
	assert_int_equal(output.status, 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(the_image_with_most_in_common_is_the_base),
		rig_test(only_a_base_with_the_same_key_is_chosen),
		rig_test(a_base_that_cannot_be_read_is_passed_over),
		rig_test(a_base_is_not_blamed_for_other_errors),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
