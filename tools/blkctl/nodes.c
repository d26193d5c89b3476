/* Commands about the store's nodes: nodes, recover, cordon and uncordon. */
#include <inttypes.h>
#include <string.h>

#include "tools/blkctl/call.h"
#include "tools/blkctl/print.h"
#include "tools/blkctl/run.h"

static const char *state_text(const json_t *node)
{
	const char *state = reply_text(node, "state");

	return strcmp(state, "active") == 0 && json_is_true(json_object_get(node, "cordoned")) ? "cordoned"
											       : state;
}

int run_nodes(struct cli *cli)
{
	struct sheet sheet =
		SHEET("NAME", "ID", "STATE", "VERSION", "ZONE", ">VOLUMES", ">ATTACHED", "LAST WROTE");
	AUTO_JSON json_t *reply = NULL;
	int rc = call_daemon(cli, "GET", NULL, &reply, "/v1/nodes");
	json_t *node;
	size_t i;

	if (rc < 0 || cli->json)
		return rc;
	json_array_foreach(json_object_get(reply, "nodes"), i, node) {
		sheet_add(&sheet, "%s", reply_text(node, "name"));
		sheet_add(&sheet, "%s", reply_text(node, "id"));
		sheet_add(&sheet, "%s", state_text(node));
		sheet_add(&sheet, "%s", reply_text(node, "version"));
		sheet_add(&sheet, "%s", reply_text(node, "zone"));
		sheet_add(&sheet, "%" PRIu64, reply_count(node, "volumes"));
		sheet_add(&sheet, "%" PRIu64, reply_count(node, "attached_volumes"));
		sheet_add(&sheet, "%s", reply_text(node, "written_at"));
	}
	sheet_print(&sheet);
	return 0;
}

static void print_recovery(const json_t *report)
{
	struct sheet sheet = SHEET("NAME", "OUTCOME", "CHECKPOINT", "SOCKET OR REASON");
	json_t *volumes = json_object_get(report, "volumes"), *volume;
	size_t i;

	if (!json_array_size(volumes)) {
		print_notice("node %s has nothing to recover", reply_text(report, "node"));
		return;
	}
	json_array_foreach(volumes, i, volume) {
		sheet_add(&sheet, "%s", reply_text(volume, "ref"));
		sheet_add(&sheet, "%s", reply_text(volume, "outcome"));
		sheet_add(&sheet, "%s", reply_text(volume, "recovered_at"));
		sheet_add(&sheet, "%s%s", reply_text(volume, "path"), reply_text(volume, "reason"));
	}
	sheet_print(&sheet);
}

int run_recover(struct cli *cli)
{
	const char *node = cli_node(cli, 0);
	AUTO_JSON json_t *report = NULL;
	int rc = resolve_group(cli);

	if (rc == 0)
		rc = call_as_job(cli, json_incref(cli->options), &report, "/v1/nodes/%s/recover", node);
	if (rc < 0)
		return rc;
	if (!cli->json)
		print_recovery(report);
	if (reply_count(report, "failed_volumes"))
		return err_set(&cli->err, -EIO, "%" PRIu64 " volume(s) of node %s were not recovered",
			       reply_count(report, "failed_volumes"), node);
	return 0;
}

int run_cordon(struct cli *cli)
{
	return call_daemon(cli, "POST", NULL, NULL, "/v1/cordon");
}

int run_uncordon(struct cli *cli)
{
	AUTO_JSON json_t *status = NULL;
	int rc = call_daemon(cli, "POST", NULL, &status, "/v1/uncordon");

	if (json_is_true(json_object_get(status, "cordoned")))
		print_notice("a drain is under way, so the node stays cordoned until that ends");
	return rc;
}
