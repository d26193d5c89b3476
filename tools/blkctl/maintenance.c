/* The commands that maintain the store and the fleet. All but rejoin may take long, and run as jobs. */
#include <inttypes.h>

#include "tools/blkctl/call.h"
#include "tools/blkctl/print.h"
#include "tools/blkctl/run.h"

int run_verify(struct cli *cli)
{
	struct ref_name ref = cli_ref(cli, 0);
	AUTO_JSON json_t *report = NULL;
	int rc = call_as_job(cli, NULL, &report, "/v1/volumes/%s/verify", ref_text(&ref).text);
	const json_t *damaged = json_object_get(report, "damaged");

	if (rc < 0)
		return rc;
	if (reply_count(report, "damaged_bytes") || json_array_size(damaged)) {
		if (!cli->json)
			extents_print(damaged);
		return err_set(&cli->err, -EBADMSG, "%s of %s is damaged in the store",
			       reply_size(report, "damaged_bytes").text, ref_text(&ref).text);
	}
	if (!cli->json)
		print_line("%s is sound: checked %s in the store; %s is not there yet", ref_text(&ref).text,
			   reply_size(report, "checked_bytes").text, reply_size(report, "unsent_bytes").text);
	return 0;
}

/* Prints each string of an array between `before` and `after`. An older daemon may not send the array. */
static void print_each(void (*print)(const char *format, ...), const char *before, const json_t *array,
		       const char *after)
{
	for (size_t i = 0; i < json_array_size(array); i++)
		print("%s%s%s", before, json_string_value(json_array_get(array, i)), after);
}

static void print_warnings(const json_t *report)
{
	print_each(print_notice, "warning: ", json_object_get(report, "warnings"), "");
}

int run_gc(struct cli *cli)
{
	AUTO_JSON json_t *report = NULL;
	int rc = call_as_job(cli, json_incref(cli->options), &report, "/v1/gc");
	bool dry_run = cli_has(cli, "dry_run");

	if (rc < 0 || cli->json)
		return rc;
	print_field("Found", "%s in %" PRIu64 " packs, %s of it live",
		    reply_size(report, "stored_bytes").text, reply_count(report, "packs"),
		    reply_size(report, "live_bytes").text);
	print_field(dry_run ? "Would free" : "Freed",
		    "%s, by deleting %" PRIu64 " packs and compacting %" PRIu64,
		    reply_size(report, "freed_bytes").text, reply_count(report, "deleted_packs"),
		    reply_count(report, "compacted_packs"));
	if (reply_count(report, "expired_volumes"))
		print_field("Expired", "%" PRIu64 " volumes", reply_count(report, "expired_volumes"));
	print_warnings(report);
	return 0;
}

int run_drain(struct cli *cli)
{
	AUTO_JSON json_t *report = NULL;
	int rc = call_as_job(cli, json_incref(cli->options), &report, "/v1/drain");

	if (!cli->json)
		print_each(print_notice, "warning: cut off the running guest of ",
			   json_object_get(report, "disconnected"), "");
	return rc;
}

int run_retire(struct cli *cli)
{
	const char *node = cli_node(cli, 0);
	AUTO_JSON json_t *report = NULL;
	int rc = call_as_job(cli, NULL, &report, "/v1/nodes/%s/retire", node);

	if (rc < 0 || cli->json)
		return rc;
	print_line(json_is_true(json_object_get(report, "already_retired"))
			   ? "%s was retired already; volumes released: %" PRIu64
			   : "Retired %s; volumes released: %" PRIu64,
		   node, reply_count(report, "released_volumes"));
	print_each(print_line, "Deleted ", json_object_get(report, "deleted_volumes"),
		   ", which had no checkpoint in the store");
	print_warnings(report);
	return 0;
}

int run_rejoin(struct cli *cli)
{
	AUTO_JSON json_t *report = NULL;
	int rc = call_daemon(cli, "POST", NULL, &report, "/v1/rejoin");

	if (rc < 0 || cli->json)
		return rc;
	if (!json_is_true(json_object_get(report, "rejoined"))) {
		print_line("This node (%s) is not retired, so nothing has changed",
			   reply_text(report, "node_id"));
		return 0;
	}
	print_line("Joined the store again as %s, in place of %s; volumes set aside: %" PRIu64,
		   reply_text(report, "node_id"), reply_text(report, "former_node_id"),
		   reply_count(report, "set_aside_volumes"));
	if (reply_count(report, "set_aside_volumes"))
		print_notice("`blkctl list --local` shows them as fenced; you can export, fork or rm them");
	return 0;
}
