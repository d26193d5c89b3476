/* The command that copies volumes to another store. The daemon does the work, as a job. */
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "tools/blkctl/call.h"
#include "tools/blkctl/print.h"
#include "tools/blkctl/run.h"

char *copy_destination(const struct cli *cli)
{
	const char *given = cli_option(cli, "to");
	AUTO_FREE char *work_dir = getcwd(NULL, 0);

	if (!given || !*given)
		return NULL;
	if (strstr(given, "://"))
		return str_dup(given);
	if (*given != '/' && cli_is_remote(cli))
		cli_misuse(cli, "with --url, a folder in --to is on the node's host, and must be absolute");
	return *given == '/' || !work_dir ? str_format("file://%s", given)
					  : str_format("file://%s/%s", work_dir, given);
}

int run_copy(struct cli *cli)
{
	AUTO_FREE char *url = copy_destination(cli);
	AUTO_JSON json_t *report = NULL;
	int rc;

	if (!url)
		cli_misuse(cli, "copy needs --to STORE");
	if (cli_has(cli, "all") == (cli->args.len > 0))
		cli_misuse(cli, "copy needs either a REF or --all");
	if (cli_has(cli, "interval_seconds") && !cli_has(cli, "follow"))
		cli_misuse(cli, "--interval goes only with --follow");
	if (json_object_set_new(cli->options, "to", json_string(url)) < 0)
		cli_misuse(cli, "the store's path is not UTF-8 text");
	if (cli->args.len)
		json_object_set_new(cli->options, "refs", json_array());
	for (size_t i = 0; i < cli->args.len; i++) {
		struct ref_name ref = cli_ref(cli, i);

		json_array_append_new(json_object_get(cli->options, "refs"),
				      json_string(ref_text(&ref).text));
	}
	rc = call_as_job(cli, json_incref(cli->options), &report, "/v1/copy");
	if (rc < 0 || cli->json)
		return rc;
	print_field("Copied", "%" PRIu64 " volumes with their snapshots; %" PRIu64 " were current already",
		    reply_count(report, "copied_volumes"), reply_count(report, "unchanged_volumes"));
	if (reply_count(report, "pending_volumes"))
		print_field("Left out", "%" PRIu64 " pending volumes, which have had no checkpoint yet",
			    reply_count(report, "pending_volumes"));
	print_field("Sent", "%s of data, stored as %s", reply_size(report, "data_bytes").text,
		    reply_size(report, "sent_bytes").text);
	return 0;
}
