/* The examples in docs/: the tree search, and the curl lines of api.md. */
#include <string.h>

#include "tests/rig/host.h"
#include "tests/rig/node.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"

static const char *run_against(struct node *node, const char *const *argv)
{
	return command_check((struct process_spec){
		.argv = argv, .env = LIST(rig_format("BLKD_SOCKET=%s", node->socket)) });
}

static void the_tree_search_backtracks_to_a_solution(void)
{
	const char *bin = program_need("blkd");
	struct node *node = NODE(.store = store_dir_url());
	const char *out = run_against(
		node, LIST(rig_format("%.*s/../examples/tree_search", (int)(strrchr(bin, '/') - bin), bin)));
	struct node *other = NODE(.store = node->spec.store);
	const char *image = temp_path("solved");

	assert_contains(out, "row 1, column 1: safe\n");
	assert_contains(out, "\nrow 1, column 2: safe\n");
	assert_int_equal(json_array_size(json_at(CTL_JSON(node, "list"), "items")), 2);
	CTL_OK(node, "gc", "--grace", "0");
	CTL_OK(other, "export", "queens-solved", image);
	assert_string_equal(RUN_OK("head", "-c", "5", image), "\2\4\1\3");
}

static void the_curl_lines_of_the_manual_work(void)
{
	char *lines = strstr(temp_read("docs/api.md", NULL), "```sh\n") + strlen("```sh\n");
	struct node *node = NODE();
	const char *dir = temp_dir();

	*strstr(lines, "```") = '\0';
	temp_write(rig_format("%s/disk.raw", dir), "an image", 8);
	run_against(node, LIST("env", "-C", dir, "sh", "-ec", lines));
	assert_string_equal(temp_read(rig_format("%s/copy.raw", dir), NULL), "an image");
	assert_int_equal(json_array_size(json_at(CTL_JSON(node, "list"), "items")), 5);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(the_tree_search_backtracks_to_a_solution),
		rig_test(the_curl_lines_of_the_manual_work),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
