/* Both buckets have one name, so nothing can tell the regions apart by their stores' URLs. */
#include "tests/fleet/regions.h"

#include "client/client.h"
#include "tests/copy/pair.h"

static void start_node(struct region *region, const char *name, struct s3_site site, struct s3_site other)
{
	const char *profile = profile_of(rig_format("http://127.0.0.1:%u", other.port), "");
	struct member member = member_new((struct node_spec){ .name = name,
							      .store = site.url,
							      .cache_size = "256M",
							      .env = list_join(site.env, LIST(profile)),
							      .options = LIST("--region", name) });

	region->node = node_start(member.node);
	region->url = member.url;
}

void regions_start(struct region *one, struct region *two)
{
	struct s3_site first, second;

	*one = *two = (struct region){ 0 };
	first = own_minio_start(&one->minio);
	second = own_minio_start(&two->minio);
	start_node(one, "one", first, second);
	start_node(two, "two", second, first);
}

struct output regions_place(const struct region *one, const struct region *two, const char *const *args)
{
	return command_run((struct process_spec){
		.argv = list_join(LIST("blkctl", "place", "--json", "--token-file",
				       token_file(FLEET_READ_TOKEN), "--node", one->url, "--node", two->url),
				  args) });
}

const char *ranked_nodes(struct output output)
{
	AUTO_JSON json_t *ranking = json_loads(output.out, 0, NULL);
	const char *names = "";
	json_t *each;
	size_t index;

	json_array_foreach(ranking, index, each)
		names = rig_format("%s%s ", names, json_text_at(each, "node"));
	return names;
}

int64_t series_number(struct node *node, const char *name)
{
	AUTO_JSON json_t *info = json_loads(CTL(node, "info", name, "--json").out, 0, NULL);

	return (int64_t)reply_count(info, "number");
}
