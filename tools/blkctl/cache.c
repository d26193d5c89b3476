/* The commands for a node's read cache: warm, evict and residency. */
#include "tools/blkctl/call.h"
#include "tools/blkctl/print.h"
#include "tools/blkctl/run.h"

int run_warm(struct cli *cli)
{
	struct ref_name ref = cli_ref(cli, 0);
	AUTO_JSON json_t *report = NULL;
	int rc = call_as_job(cli, json_incref(cli->options), &report, "/v1/volumes/%s/warm",
			     ref_text(&ref).text);

	if (rc < 0 || cli->json)
		return rc;
	if (cli_has(cli, "hot") && !reply_count(report, "bytes"))
		print_notice("%s has no hot set yet; a hot set is saved when a volume is read and then "
			     "detached or "
			     "snapshotted",
			     ref_text(&ref).text);
	print_line("%s %s of %s; fetched %s", cli_has(cli, "pin") ? "Pinned" : "Cached",
		   reply_size(report, "bytes").text, ref_text(&ref).text,
		   reply_size(report, "fetched_bytes").text);
	return 0;
}

int run_evict(struct cli *cli)
{
	struct ref_name ref = cli_ref(cli, 0);
	AUTO_JSON json_t *report = NULL;
	int rc = call_as_job(cli, NULL, &report, "/v1/volumes/%s/evict", ref_text(&ref).text);

	if (rc == 0 && !cli->json)
		print_line("Evicted %s of %s", reply_size(report, "evicted_bytes").text, ref_text(&ref).text);
	return rc;
}

int run_residency(struct cli *cli)
{
	struct ref_name ref = cli_ref(cli, 0);
	AUTO_JSON json_t *report = NULL;
	int rc = call_daemon(cli, "GET", NULL, &report, "/v1/volumes/%s/residency", ref_text(&ref).text);

	if (rc < 0 || cli->json)
		return rc;
	print_field("Data", "%s%s of %s cached",
		    json_is_true(json_object_get(report, "estimated")) ? "about " : "",
		    reply_size(report, "cached_bytes").text, reply_size(report, "bytes").text);
	print_field("Hot set", "%s of %s cached", reply_size(report, "hot_cached_bytes").text,
		    reply_size(report, "hot_bytes").text);
	print_field("Cache", "%s, with %s free and %s pinned", reply_size(report, "cache_bytes").text,
		    reply_size(report, "free_cache_bytes").text, reply_size(report, "pinned_bytes").text);
	return 0;
}
