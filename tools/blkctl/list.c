/* Commands that show what exists: list and info. */
#include <inttypes.h>
#include <string.h>

#include "tools/blkctl/call.h"
#include "tools/blkctl/print.h"
#include "tools/blkctl/run.h"
#include "tools/blkctl/stats.h"

enum {
	/*
	 * Items to ask for in one call. Larger pages mean fewer calls, but larger replies for the daemon to
	 * hold.
	 */
	PAGE_ITEMS = 1000,
	/* With its statistics, a busy disk's item takes nearly twice as much of the daemon's memory. */
	PAGE_ITEMS_WITH_STATS = 500,
	BLOCK_BYTES = 4096 /* the unit of "blocks_read" */
};

/* Appends up to `limit` items, page by page. *last is the final page, which says whether there are more. */
static int fetch_from(struct cli *cli, const char *path, const char *after, uint64_t limit, json_t *items,
		      json_t **last)
{
	uint64_t page_items = strstr(path, "stats=true") ? PAGE_ITEMS_WITH_STATS : PAGE_ITEMS;
	bool local_only = false;
	int rc;

	do {
		AUTO_BUF struct buf page = { 0 };
		AUTO_JSON json_t *before = *last;

		*last = NULL;
		buf_printf(&page, "%s%climit=%" PRIu64, path, strchr(path, '?') ? '&' : '?',
			   MIN(limit, page_items));
		client_add_query(&page, "after", before ? reply_text(before, "next") : after);
		rc = client_call(cli->client, "GET", NULL, last, &cli->err, "%s", (char *)page.data);
		if (rc < 0)
			return rc;
		json_array_extend(items, json_object_get(*last, "items"));
		limit -= MIN(limit, json_array_size(json_object_get(*last, "items")));
		local_only |= json_is_true(json_object_get(*last, "local_only"));
	} while (limit && *reply_text(*last, "next"));
	json_object_set_new(*last, "local_only", json_boolean(local_only));
	return 0;
}

int list_fetch(struct cli *cli, const char *path, json_t *items)
{
	AUTO_JSON json_t *last = NULL;

	return fetch_from(cli, path, NULL, UINT64_MAX, items, &last);
}

/* Inserts each volume's snapshots after that volume. */
static int add_snapshots(struct cli *cli, json_t *items)
{
	AUTO_JSON json_t *volumes = json_copy(items);
	int rc = 0;

	json_array_clear(items);
	for (size_t i = 0; rc == 0 && i < json_array_size(volumes); i++) {
		json_t *volume = json_array_get(volumes, i);
		AUTO_FREE char *path = str_format("/v1/volumes/%s/snapshots%s", reply_text(volume, "volume"),
						  cli_has(cli, "local") ? "?local=true" : "");

		json_array_append(items, volume);
		if (reply_count(volume, "snapshot_count"))
			rc = list_fetch(cli, path, items);
		if (rc == -ENOENT) /* removed meanwhile */
			rc = 0;
	}
	return rc;
}

static char *labels_text(const json_t *item)
{
	struct buf text = { 0 };
	const char *key;
	json_t *value;

	buf_printf(&text, "%s", "");
	json_object_foreach(json_object_get(item, "labels"), key, value)
		buf_printf(&text, "%s%s=%s", text.len ? ", " : "", key, json_string_value(value));
	return (char *)text.data;
}

static bool is_sandbox(const json_t *item)
{
	return strcmp(reply_text(item, "kind"), "sandbox") == 0;
}

static void print_items(const json_t *items)
{
	struct sheet sheet =
		SHEET("NAME", "KIND", ">SIZE", "STATE", "OWNER", ">UNSENT", ">AGE", ">SNAPSHOTS", "LABELS");
	json_t *item;
	size_t i;

	json_array_foreach(items, i, item) {
		AUTO_FREE char *labels = labels_text(item);

		sheet_add(&sheet, "%s", reply_text(item, "ref"));
		sheet_add(&sheet, "%s", reply_text(item, "kind"));
		sheet_add(&sheet, "%s", reply_size(item, "size_bytes").text);
		sheet_add(&sheet, "%s", reply_text(item, "state"));
		sheet_add(&sheet, "%s", reply_text(item, "owner"));
		sheet_add(&sheet, "%s", reply_size(item, "unsent_bytes").text);
		sheet_add(&sheet, "%.*s", reply_count(item, "unsent_bytes") ? 31 : 0,
			  reply_duration(item, "unsent_seconds").text);
		sheet_add(&sheet, "%.*" PRIu64, !*reply_text(item, "snapshot") && !is_sandbox(item),
			  is_sandbox(item) ? 0 : reply_count(item, "snapshot_count"));
		sheet_add(&sheet, "%s", labels);
	}
	sheet_print(&sheet);
	json_array_foreach(items, i, item)
		if (*reply_text(item, "problem"))
			print_notice("%s: %s", reply_text(item, "ref"), reply_text(item, "problem"));
}

int run_list(struct cli *cli)
{
	uint64_t limit = cli_has(cli, "limit") ? reply_count(cli->options, "limit") : UINT64_MAX;
	AUTO_JSON json_t *items = json_array(), *last = NULL;
	AUTO_BUF struct buf path = { 0 };
	int rc;

	if (cli->args.len && cli_has(cli, "owner"))
		cli_misuse(cli, "snapshots have no owner, so --owner goes without a VOLUME");
	buf_printf(&path, "/v1/volumes");
	if (cli->args.len)
		buf_printf(&path, "/%s/snapshots", cli_volume(cli, 0).volume);
	call_add_option(cli, &path, "prefix");
	call_add_option(cli, &path, "label");
	call_add_option(cli, &path, "owner");
	call_add_option(cli, &path, "local");
	rc = fetch_from(cli, (char *)path.data, cli_option(cli, "after"), limit, items, &last);
	if (rc == 0 && cli_has(cli, "all") && !cli->args.len)
		rc = add_snapshots(cli, items);
	if (rc < 0)
		return rc;
	json_object_set(last, "items", items);
	if (cli->json)
		print_json(last);
	else
		print_items(items);
	if (!cli->json && *reply_text(last, "next"))
		print_notice("there may be more; go on with --after %s", reply_text(last, "next"));
	if (json_is_true(json_object_get(last, "local_only")) && !cli_has(cli, "local"))
		return err_set(
			&cli->err, -EAGAIN,
			"the store does not answer, so this is only what this node holds; `blkctl status` "
			"says why, and with --local this listing is not an error");
	return 0;
}

static void print_settings(const json_t *item)
{
	AUTO_FREE char *labels = labels_text(item);

	print_field("Key", "%s", reply_text(item, "key_id"));
	print_field("Labels", "%s", labels);
	if (*reply_text(item, "expires_at"))
		print_field("Expires", "%s%s", reply_text(item, "expires_at"),
			    *reply_text(item, "snapshot") ? ", with its volume" : "");
	if (*reply_text(item, "snapshot") || is_sandbox(item))
		return;
	print_field("Durability", "%s%s", reply_text(item, "durability"),
		    json_is_true(json_object_get(item, "ephemeral")) ? ", ephemeral" : "");
	if (strcmp(reply_text(item, "dedup"), "off") == 0)
		print_field("Dedup", "off");
	print_field("Snapshots", "%" PRIu64, reply_count(item, "snapshot_count"));
	if (json_number_value(json_object_get(item, "snapshot_every_seconds")) > 0)
		print_field("Automatic", "a snapshot every %s, keeping %" PRIu64,
			    reply_duration(item, "snapshot_every_seconds").text,
			    reply_count(item, "snapshot_keep"));
	if (reply_count(item, "iops_limit"))
		print_field("Limit", "%" PRIu64 " IOPS", reply_count(item, "iops_limit"));
	if (reply_count(item, "bandwidth_limit_bytes"))
		print_field("Limit", "%s/s", reply_size(item, "bandwidth_limit_bytes").text);
	if (reply_count(item, "dirty_limit_bytes"))
		print_field("Limit", "%s dirty", reply_size(item, "dirty_limit_bytes").text);
}

static void print_sandbox(const json_t *item)
{
	json_t *part;
	size_t i;

	if (reply_count(item, "snapshot_keep"))
		print_field("Series", "number %" PRIu64 "; the newest %" PRIu64 " stay",
			    reply_count(item, "number"), reply_count(item, "snapshot_keep"));
	json_array_foreach(json_object_get(item, "parts"), i, part)
		print_field("Part", "%s, %s, from %s", reply_text(part, "ref"),
			    reply_size(part, "size_bytes").text, reply_text(part, "source"));
}

static void print_latency(const json_t *stats, const char *title, const char *kind)
{
	if (stats_latency_seconds(stats, kind, "p50_seconds") > 0)
		print_field(title, "mean %s, median %s, p99 %s",
			    stats_time_text(stats_latency_seconds(stats, kind, "mean_seconds")).text,
			    stats_percentile_text(stats_latency_seconds(stats, kind, "p50_seconds")).text,
			    stats_percentile_text(stats_latency_seconds(stats, kind, "p99_seconds")).text);
}

static void print_wait(const json_t *stats, const char *title, const char *name, const char *cause)
{
	double seconds = json_number_value(json_object_get(stats, name));

	if (seconds > 0)
		print_field(title, "%s, %s", stats_time_text(seconds).text, cause);
}

static void print_stats(const json_t *attachment)
{
	AUTO_JSON json_t *stats = stats_between(NULL, attachment);
	AUTO_BUF struct buf tiers = { 0 };
	const char *tier;
	json_t *count;

	print_latency(stats, "Read time", "read");
	print_latency(stats, "Write time", "write");
	print_latency(stats, "Flush time", "flush");
	json_object_foreach(json_object_get(stats, "blocks_read"), tier, count)
		if (json_integer_value(count) > 0)
			buf_printf(&tiers, "%s%s %s (%s)", tiers.len ? ", " : "", tier,
				   stats_tier_share(stats, tier).text,
				   size_text((uint64_t)json_integer_value(count) * BLOCK_BYTES).text);
	if (tiers.len)
		print_field("Read from", "%s", (char *)tiers.data);
	print_wait(stats, "Throttled", "throttled_seconds", "by its IOPS or bandwidth limit");
	print_wait(stats, "Log wait", "log_wait_seconds", "for room for its writes");
}

static void print_attachment(const json_t *attachment)
{
	print_field("Socket", "%s%s", reply_text(attachment, "path"),
		    json_is_true(json_object_get(attachment, "read_only")) ? " (read-only)" : "");
	print_field("Standby", "%s", reply_text(attachment, "standby"));
	print_field("Connections", "%" PRIu64, reply_count(attachment, "connections"));
	print_field("Requests", "%" PRIu64 " reads (%s), %" PRIu64 " writes (%s), %" PRIu64 " flushes",
		    reply_count(attachment, "reads"), reply_size(attachment, "read_bytes").text,
		    reply_count(attachment, "writes"), reply_size(attachment, "written_bytes").text,
		    reply_count(attachment, "flushes"));
	print_stats(attachment);
	if (json_is_true(json_object_get(attachment, "write_through")))
		print_field("Warning", "the guest negotiated no FLUSH, so every write syncs; "
				       "under Firecracker, set the drive's cache_type to Writeback");
}

int run_info(struct cli *cli)
{
	struct ref_name ref = cli_ref(cli, 0);
	AUTO_JSON json_t *item = NULL;
	int rc = call_daemon(cli, "GET", NULL, &item, "/v1/volumes/%s", ref_text(&ref).text);

	if (rc < 0 || cli->json)
		return rc;
	print_field("Name", "%s", reply_text(item, "ref"));
	print_field("Kind", "%s", reply_text(item, "kind"));
	print_field("Id", "%s", reply_text(item, "id"));
	print_field("Size", "%s (%" PRIu64 " bytes)", reply_size(item, "size_bytes").text,
		    reply_count(item, "size_bytes"));
	print_field("State", "%s", reply_text(item, "state"));
	print_field("Problem", "%s", reply_text(item, "problem"));
	print_field("Fenced from", "%s", reply_text(item, "fenced_from"));
	print_field("Owner", "%s", reply_text(item, "owner"));
	if (!*ref.snapshot && !is_sandbox(item))
		print_field("Epoch", "%" PRIu64, reply_count(item, "epoch"));
	print_field("Parent", "%s", reply_text(item, "parent"));
	print_field("Created", "%s", reply_text(item, "created_at"));
	print_field("Committed", "%s", reply_text(item, "committed_at"));
	if (reply_count(item, "unsent_bytes"))
		print_field("Unsent", "%s, for %s", reply_size(item, "unsent_bytes").text,
			    reply_duration(item, "unsent_seconds").text);
	print_settings(item);
	if (is_sandbox(item))
		print_sandbox(item);
	if (json_is_object(json_object_get(item, "attachment")))
		print_attachment(json_object_get(item, "attachment"));
	return 0;
}
