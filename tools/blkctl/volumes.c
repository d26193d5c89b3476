/* Commands that make, serve, change and remove volumes. Most print nothing when all is well. */
#include <grp.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "tools/blkctl/call.h"
#include "tools/blkctl/print.h"
#include "tools/blkctl/run.h"

int run_create(struct cli *cli)
{
	struct ref_name ref = cli_volume(cli, 0);

	if (!cli_has(cli, "size_bytes"))
		cli_misuse(cli, "create needs --size, such as --size 10G");
	return call_daemon(cli, "PUT", json_incref(cli->options), NULL, "/v1/volumes/%s", ref.volume);
}

static void make_path_absolute(struct cli *cli)
{
	const char *path = reply_text(cli->options, "path");
	AUTO_FREE char *work_dir = *path && *path != '/' ? getcwd(NULL, 0) : NULL;

	if (*path && *path != '/' && cli_is_remote(cli))
		cli_misuse(cli, "with --url, --path is on the node's host, and must be absolute");
	if (work_dir && json_object_set_new(cli->options, "path", json_sprintf("%s/%s", work_dir, path)) < 0)
		cli_misuse(cli, "the name of the working folder is not UTF-8; give an absolute --path");
}

int resolve_group(struct cli *cli)
{
	const char *name = cli_option(cli, "group");
	const struct group *group = name && !cli_is_remote(cli) ? getgrnam(name) : NULL;
	uint64_t id = group ? group->gr_gid : 0;

	if (!name)
		return 0;
	if (!group && count_parse(name, 0, UINT32_MAX, &id, NULL) < 0) {
		if (cli_is_remote(cli))
			cli_misuse(
				cli,
				"with --url, --group takes the number that the group has on the node's host");
		return err_set(&cli->err, -ENOENT, "there is no group \"%.64s\" on this machine", name);
	}
	json_object_set_new(cli->options, "group", json_integer((json_int_t)id));
	if (!cli_has(cli, "mode"))
		json_object_set_new(cli->options, "mode", json_string("0660"));
	return 0;
}

int run_attach(struct cli *cli)
{
	struct ref_name ref = cli_ref(cli, 0);
	AUTO_JSON json_t *reply = NULL;
	int rc = resolve_group(cli);

	make_path_absolute(cli);
	if (rc == 0)
		rc = call_daemon(cli, "PUT", json_incref(cli->options), &reply, "/v1/volumes/%s/attachment",
				 ref_text(&ref).text);
	if (rc < 0 || cli->json)
		return rc;
	if (*reply_text(reply, "fenced_node"))
		print_notice("fenced node %s; %s continues from its checkpoint of %s",
			     reply_text(reply, "fenced_node"), ref.volume, reply_text(reply, "recovered_at"));
	print_line("%s", reply_text(reply, "path"));
	return 0;
}

int run_detach(struct cli *cli)
{
	struct ref_name ref = cli_ref(cli, 0);

	return call_daemon(cli, "DELETE", NULL, NULL, "/v1/volumes/%s/attachment", ref_text(&ref).text);
}

int run_handover(struct cli *cli)
{
	struct ref_name ref = cli_volume(cli, 0);
	AUTO_JSON json_t *reply = NULL;
	int rc;

	if (!cli_has(cli, "to"))
		cli_misuse(cli, "handover needs --to, with the name or id of a node");
	rc = call_as_job(cli, json_incref(cli->options), &reply, "/v1/volumes/%s/handover", ref.volume);
	if (rc == 0 && !cli->json && !json_is_true(json_object_get(reply, "claimed")))
		print_notice("%s is offered to node %s, which has not claimed it yet; it goes to the node on "
			     "which its guest "
			     "runs next",
			     ref.volume, reply_text(reply, "to"));
	return rc;
}

int run_checkpoint(struct cli *cli)
{
	return call_daemon(cli, "POST", NULL, NULL, "/v1/volumes/%s/checkpoint", cli_volume(cli, 0).volume);
}

int run_resize(struct cli *cli)
{
	struct ref_name ref = cli_volume(cli, 0);

	return call_daemon(cli, "POST", json_pack("{s:o}", "size_bytes", cli_size(cli, cli->args.items[1])),
			   NULL, "/v1/volumes/%s/resize", ref.volume);
}

/* A repeated --label is refused: to let the last one count could remove more than was meant. */
static int remove_labelled(struct cli *cli)
{
	json_t *labels = json_object_get(cli->options, "label"), *each;
	const char *label = json_string_value(json_array_get(labels, 0)), *equals = strchr(label, '=');
	AUTO_JSON json_t *report = NULL;
	size_t i;
	int rc;

	if (cli->args.len || json_array_size(labels) > 1)
		cli_misuse(cli, "rm takes either REFs or one --label");
	if (!equals || equals == label || !equals[1])
		cli_misuse(cli, "--label takes KEY=VALUE, with neither of them empty, not \"%.64s\"", label);
	json_object_set_new(cli->options, "label", json_string(label));
	rc = call_as_job(cli, json_incref(cli->options), &report, "/v1/remove-labelled");
	if (rc < 0)
		return rc;
	json_array_foreach(cli->json ? NULL : json_object_get(report, "removed"), i, each)
		print_line("%s", json_string_value(each));
	json_array_foreach(json_object_get(report, "failed"), i, each)
		print_notice("%s: %s", reply_text(each, "ref"), reply_text(each, "reason"));
	if (i)
		return err_set(&cli->err, -EIO, "%zu volume(s) with that label were not removed", i);
	if (!cli->json && !json_array_size(json_object_get(report, "removed")))
		print_notice("no volume has the label %s", reply_text(cli->options, "label"));
	return 0;
}

int run_rm(struct cli *cli)
{
	json_t *refs;

	if (cli_has(cli, "label"))
		return remove_labelled(cli);
	if (!cli->args.len)
		cli_misuse(cli, "rm needs REF... or --label KEY=VALUE");
	if (cli_has(cli, "prefix") || cli_has(cli, "dry_run"))
		cli_misuse(cli, "--prefix and --dry-run go only with --label");
	refs = json_array();
	json_object_set_new(cli->options, "refs", refs);
	for (size_t i = 0; i < cli->args.len; i++) {
		struct ref_name ref = cli_ref(cli, i);

		json_array_append_new(refs, json_string(ref_text(&ref).text));
	}
	return call_daemon(cli, "POST", json_incref(cli->options), NULL, "/v1/remove");
}

int run_limit(struct cli *cli)
{
	static const char *const none = "none";
	struct ref_name ref = cli_volume(cli, 0);
	AUTO_JSON json_t *item = NULL;
	int rc = call_daemon(cli, "PATCH", json_incref(cli->options), &item, "/v1/volumes/%s", ref.volume);

	if (rc < 0 || cli->json)
		return rc;
	if (reply_count(item, "iops_limit"))
		print_field("IOPS", "%" PRIu64, reply_count(item, "iops_limit"));
	else
		print_field("IOPS", "%s", none);
	if (reply_count(item, "bandwidth_limit_bytes"))
		print_field("Bandwidth", "%s/s", reply_size(item, "bandwidth_limit_bytes").text);
	else
		print_field("Bandwidth", "%s", none);
	if (reply_count(item, "dirty_limit_bytes"))
		print_field("Dirty", "%s", reply_size(item, "dirty_limit_bytes").text);
	else
		print_field("Dirty", "%s", none);
	return 0;
}

/* The API replaces all labels at once, so fetch the current ones and apply the changes to them. */
static int merge_labels(struct cli *cli, const char *volume)
{
	AUTO_JSON json_t *item = NULL;
	int rc = client_call(cli->client, "GET", NULL, &item, &cli->err, "/v1/volumes/%s", volume);
	json_t *labels = json_object_get(item, "labels"), *key;
	size_t i;

	if (rc < 0)
		return rc;
	json_array_foreach(json_object_get(cli->options, "unlabel"), i, key)
		json_object_del(labels, json_string_value(key));
	json_object_update(labels, json_object_get(cli->options, "labels"));
	json_object_del(cli->options, "unlabel");
	json_object_set(cli->options, "labels", labels);
	return 0;
}

int run_set(struct cli *cli)
{
	struct ref_name ref = cli_volume(cli, 0);
	int rc = cli_has(cli, "labels") || cli_has(cli, "unlabel") ? merge_labels(cli, ref.volume) : 0;

	if (json_object_size(cli->options) == 0)
		cli_misuse(cli, "set needs something to change, such as --label KEY=VALUE");
	return rc < 0 ? rc
		      : call_daemon(cli, "PATCH", json_incref(cli->options), NULL, "/v1/volumes/%s",
				    ref.volume);
}
