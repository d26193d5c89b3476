/* Tests that each mistake or mishap gives one clear message and a non-zero exit status, and loses no data. */
#include "tests/e2e/model.h"
#include "tests/e2e/powerfs.h"
#include "tests/objstore/servers.h"
#include "tests/rig/node.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"

/* Lines of the daemon's log below the level of a warning do not count. */
static void assert_one_message(struct output output, const char *part)
{
	char *lines = rig_format("%s", output.err), *message = NULL;

	assert_in_range(output.status, 1, 2);
	assert_string_equal(output.out, "");
	for (char *line; (line = strsep(&lines, "\n"));) {
		if (!*line || strstr(line, "Z info: "))
			continue;
		if (message)
			rig_fail("more than one message:\n%s", output.err);
		message = line;
	}
	print_message("%s\n", message ? message : "");
	assert_contains(message, part);
}

static void assert_refuses_to_start(struct node_spec spec, const char *part)
{
	assert_one_message(node_run(node_new(spec)), part);
}

/* Leaves data that only the node's log holds. */
static struct model *fill_disk(struct node *node)
{
	struct model *model = model_new(4 * MIB, 1);

	CTL_OK(node, "create", "disk", "--size", "4M");
	model_connect(model, node_attach(node, "disk", NULL));
	model_write(model, 0, 4 * MIB);
	model_disconnect(model);
	return model;
}

static void assert_nothing_lost(struct node *node, struct model *model)
{
	model_connect(model, node_attach(node, "disk", NULL));
	model_verify(model);
	model_disconnect(model);
}

static void wrong_names_and_sizes(void)
{
	struct node *node = NODE();
	struct model *model = fill_disk(node);

	assert_one_message(CTL(node, "create", "../disk", "--size", "1M"), "not a valid volume name");
	assert_one_message(CTL(node, "create", rig_format("%0129d", 0), "--size", "1M"), "128");
	assert_one_message(CTL(node, "attach", "dsik"), "dsik");
	assert_one_message(CTL(node, "attach", "disk@never"), "never");
	assert_one_message(CTL(node, "create", "other", "--size", "ten"), "\"ten\" is not a size");
	assert_one_message(CTL(node, "create", "other", "--size", "0"), "size");
	assert_one_message(CTL(node, "create", "other", "--size", "1000"), "512");
	assert_one_message(CTL(node, "create", "other", "--size", "65T"), "64");
	assert_one_message(CTL(node, "create", "disk", "--size", "8M"), "exists");
	assert_one_message(CTL(node, "resize", "disk", "1M"), "disk");
	assert_one_message(CTL(node, "rm", "disk"), "attached");
	assert_int_equal(json_array_size(json_at(CTL_JSON(node, "list"), "items")), 1);
	assert_nothing_lost(node, model);
	assert_refuses_to_start((struct node_spec){ .cache_size = "1M" }, "64 MiB");
}

static void wrong_urls(void)
{
	const char *file = temp_path("file");

	temp_write(file, "precious", 8);
	assert_refuses_to_start((struct node_spec){ .store = "bucket" }, "s3://");
	assert_refuses_to_start((struct node_spec){ .store = "s4://bucket" }, "s4://bucket");
	assert_refuses_to_start((struct node_spec){ .store = "file://relative" }, "file://relative");
	assert_refuses_to_start((struct node_spec){ .store = rig_format("file://%s", file) }, file);
	assert_string_equal(temp_read(file, NULL), "precious");
}

static void a_data_directory_keeps_to_its_store(void)
{
	const char *store = store_dir_url();
	struct node *node = NODE(.store = store);
	struct model *model = fill_disk(node);

	node_stop_at_once(node);
	node->spec.store = store_dir_url();
	assert_one_message(node_run(node), store);
	node->spec.store = store;
	assert_nothing_lost(node_start(node), model);
}

static void a_data_directory_in_use(void)
{
	struct node *node = NODE();
	struct model *model = fill_disk(node);

	assert_refuses_to_start(node->spec, "in use");
	assert_one_message(node_run(node), "in use");
	assert_nothing_lost(node, model);
}

/* The same data directory must work once the mistake is mended. */
static void a_missing_bucket_and_bad_credentials(void)
{
	struct s3_site site = minio_site("");
	struct node *node = node_new((struct node_spec){ .store = "s3://no-such-bucket", .env = site.env });

	assert_one_message(node_run(node), "no-such-bucket");
	node->spec.store = site.url;
	node->spec.env = list_join(site.env, LIST("AWS_ACCESS_KEY_ID=nobody"));
	assert_one_message(node_run(node), "AWS_ACCESS_KEY_ID");
	node->spec.env = list_join(site.env, LIST("AWS_SECRET_ACCESS_KEY=mistyped-secret"));

	struct output output = node_run(node);

	assert_one_message(output, "AWS_SECRET_ACCESS_KEY");
	assert_null(strstr(output.err, "mistyped-secret"));
	node->spec.env = site.env;
	CTL_OK(node_start(node), "create", "disk", "--size", "1M");
}

static void a_store_that_ignores_conditional_writes(void)
{
	struct s3_site site = garage_site();

	assert_refuses_to_start((struct node_spec){ .store = site.url, .env = site.env }, "conditional");
}

static void a_full_disk_under_the_data_directory(void)
{
	struct node *node =
		node_new((struct node_spec){ .data_dir = powerfs_mount(1), .store = store_dir_url() });

	powerfs_set_full(true);
	assert_one_message(node_run(node), "space");
	powerfs_set_full(false);

	struct model *model = fill_disk(node_start(node));

	powerfs_set_full(true);
	assert_one_message(CTL(node, "export", "disk", "/dev/full"), "space");
	node_kill(node);
	assert_nothing_lost(node_start(node), model);
	powerfs_set_full(false);
}

static void a_full_disk_under_the_store(void)
{
	struct node_spec spec = { .store = rig_format("file://%s", powerfs_mount(1)),
				  .options = LIST("--checkpoint-interval", "0") };
	struct node *node = node_start(node_new(spec));
	struct model *model = fill_disk(node);

	powerfs_set_full(true);
	assert_one_message(CTL_TIMES_OUT(node, "space", "checkpoint", "disk"), "space");
	assert_contains(json_text_at(CTL_JSON(node, "status"), "store.problem"), "space");
	powerfs_set_full(false);
	CTL_OK(node, "detach", "disk");
	node_wipe(node);
	powerfs_cut(NULL, SURVIVES_NOTHING);
	assert_nothing_lost(node_start(node_new(spec)), model);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(wrong_names_and_sizes),
		rig_test(wrong_urls),
		rig_test(a_data_directory_keeps_to_its_store),
		rig_test(a_data_directory_in_use),
		rig_test(a_missing_bucket_and_bad_credentials),
		rig_test(a_store_that_ignores_conditional_writes),
		rig_test(a_full_disk_under_the_data_directory),
		rig_test(a_full_disk_under_the_store),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
