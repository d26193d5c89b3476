/* Commands that look at the store itself: usage and pack. */
#include <inttypes.h>
#include <string.h>

#include "tools/blkctl/call.h"
#include "tools/blkctl/print.h"
#include "tools/blkctl/run.h"

static void add_sizes(struct sheet *sheet, const json_t *row)
{
	sheet_add(sheet, "%s", reply_size(row, "size_bytes").text);
	sheet_add(sheet, "%s", reply_size(row, "data_bytes").text);
	sheet_add(sheet, "%s", reply_size(row, "own_bytes").text);
	sheet_add(sheet, "%s", reply_size(row, "deduplicated_bytes").text);
}

static void print_volumes(const json_t *usage)
{
	struct sheet sheet = SHEET("NAME", "KIND", ">SIZE", ">DATA", ">OWN", ">SAVED");
	json_t *item;
	size_t i;

	json_array_foreach(json_object_get(usage, "items"), i, item) {
		sheet_add(&sheet, "%s", reply_text(item, "ref"));
		sheet_add(&sheet, "%s", reply_text(item, "kind"));
		add_sizes(&sheet, item);
	}
	sheet_print(&sheet);
}

static void print_groups(const json_t *usage, const char *label)
{
	struct sheet sheet = SHEET("LABEL", ">VOLUMES", ">SIZE", ">DATA", ">OWN", ">SAVED");
	int key_len = (int)strcspn(label, "=");
	json_t *group;
	size_t i;

	json_array_foreach(json_object_get(usage, "groups"), i, group) {
		if (json_is_string(json_object_get(group, "value")))
			sheet_add(&sheet, "%.*s=%s", key_len, label, reply_text(group, "value"));
		else
			sheet_add(&sheet, "(none)");
		sheet_add(&sheet, "%" PRIu64, reply_count(group, "volumes"));
		add_sizes(&sheet, group);
	}
	sheet_print(&sheet);
}

int run_usage(struct cli *cli)
{
	const char *label = cli_option(cli, "label");
	AUTO_JSON json_t *usage = NULL;
	int rc = call_as_job(cli, json_incref(cli->options), &usage, "/v1/usage");

	if (rc < 0 || cli->json)
		return rc;
	if (label && strchr(label, '=')) {
		print_volumes(usage);
		putchar('\n');
		print_groups(usage, label);
		return 0;
	}
	if (label)
		print_groups(usage, label);
	else
		print_volumes(usage);
	putchar('\n');
	/* A tenant is not told of the whole store. */
	if (json_is_integer(json_object_get(usage, "stored_bytes")))
		print_field("Stored", "%s in %" PRIu64 " packs", reply_size(usage, "stored_bytes").text,
			    reply_count(usage, "packs"));
	print_field("Own", "%s, not shared between volumes", reply_size(usage, "own_bytes").text);
	print_field("Shared", "%s", reply_size(usage, "shared_bytes").text);
	if (json_is_integer(json_object_get(usage, "other_bytes")))
		print_field("Other", "%s: garbage, uploads under way, and data that nodes protect from gc",
			    reply_size(usage, "other_bytes").text);
	print_field("Saved", "%s that deduplication did not upload",
		    reply_size(usage, "deduplicated_bytes").text);
	return 0;
}

static void print_frames(const json_t *frames, bool with_users)
{
	struct sheet sheet = SHEET(">OFFSET", ">LENGTH", "KIND", ">ITEMS", ">PLAIN", "CODEC", "KEY",
				   with_users ? ">LIVE" : NULL, "USED BY");
	json_t *frame;
	size_t i;

	json_array_foreach(frames, i, frame) {
		sheet_add(&sheet, "%" PRIu64, reply_count(frame, "offset_bytes"));
		sheet_add(&sheet, "%" PRIu64, reply_count(frame, "length_bytes"));
		sheet_add(&sheet, "%s",
			  *reply_text(frame, "problem") ? "damaged" : reply_text(frame, "kind"));
		sheet_add(&sheet, "%" PRIu64, reply_count(frame, "items"));
		sheet_add(&sheet, "%" PRIu64, reply_count(frame, "plain_bytes"));
		sheet_add(&sheet, "%s", json_is_true(json_object_get(frame, "compressed")) ? "zstd" : "");
		sheet_add(&sheet, "%s", reply_text(frame, "key_id"));
		if (!with_users)
			continue;
		sheet_add(&sheet, "%" PRIu64, reply_count(frame, "live_items"));
		sheet_add(&sheet, "%s%s", reply_text(frame, "volume"),
			  json_is_true(json_object_get(frame, "shared")) ? " and others" : "");
	}
	sheet_print(&sheet);
}

int run_pack(struct cli *cli)
{
	AUTO_JSON json_t *report = NULL;
	json_t *frames, *each;
	size_t i;
	int rc;

	if (json_object_set_new(cli->options, "key", json_string(cli->args.items[0])) < 0)
		cli_misuse(cli, "the key is not UTF-8 text");
	rc = call_as_job(cli, json_incref(cli->options), &report, "/v1/pack");
	if (rc < 0)
		return rc;
	frames = json_object_get(report, "frames");
	for (i = 0; !cli->json && (each = json_array_get(json_object_get(report, "moved_to"), i)); i++)
		print_line("Compacted into %s", json_string_value(each));
	if (!cli->json && json_array_size(frames))
		print_frames(frames, cli_has(cli, "users"));
	json_array_foreach(frames, i, each)
		if (*reply_text(each, "problem"))
			return err_set(&cli->err, -EBADMSG, "the pack is damaged at byte %" PRIu64 ": %s",
				       reply_count(each, "offset_bytes"), reply_text(each, "problem"));
	return 0;
}
