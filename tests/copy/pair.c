/* The source's nodes have the first store's settings in their environment, as any daemon would. */
#include "tests/copy/pair.h"

#include <string.h>

struct pair pair_on_dirs(void)
{
	struct pair pair = { cluster_on_dir(), cluster_on_dir() };

	pair.url = pair.to->url;
	return pair;
}

const char *profile_of(const char *endpoint, const char *more_lines)
{
	return rig_format("AWS_CONFIG_FILE=%s", temp_file(rig_format("[profile other]\nendpoint_url = %s\n%s",
								     endpoint, more_lines)));
}

struct pair pair_on_s3(void)
{
	struct pair pair = { cluster_on_s3(), cluster_on_s3() };

	pair.url = rig_format("%s?profile=other", pair.to->url);
	pair.env =
		list_join(proxy_site(pair.from->proxy).env, LIST(profile_of(proxy_url(pair.to->proxy), "")));
	return pair;
}

struct node *pair_node(const struct pair *pair, const char *const *options)
{
	return NODE(.store = pair->from->url, .env = pair->env,
		    .options = list_join(LIST("--checkpoint-interval", "0"), options));
}

int64_t pair_copy(const struct pair *pair, struct node *node, const char *const *args)
{
	return json_integer_at(node_json(node, list_join(LIST("copy", "--to", pair->url), args)),
			       "data_bytes");
}

const char *key_file_of(char digit)
{
	char digits[65] = "";

	return temp_file(memset(digits, digit, sizeof(digits) - 1));
}

const char *import_random(struct node *node, const char *name, uint64_t size_bytes)
{
	const char *path = temp_path_of_test("image");

	RUN_OK("dd", "if=/dev/urandom", rig_format("of=%s", path), "bs=1M", "iflag=count_bytes,fullblock",
	       rig_format("count=%lu", size_bytes));
	CTL_OK(node, "import", name, path, "--format", "raw");
	return path;
}

void check_image(struct node *node, const char *ref, const char *image)
{
	const char *path = temp_path_of_test("export");

	CTL_OK(node, "export", ref, path);
	RUN_OK("cmp", image, path);
	temp_remove(path);
}
