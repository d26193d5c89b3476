/* The commands for lineages: snapshot, fork, rollback and tree. */
#include <langinfo.h>
#include <locale.h>
#include <string.h>

#include "tools/blkctl/call.h"
#include "tools/blkctl/print.h"
#include "tools/blkctl/run.h"

/* A lineage may be thousands of levels deep. Beyond this level, a line shows its depth as a number. */
enum {
	LEVELS_DRAWN_MAX = 16
};

int run_snapshot(struct cli *cli)
{
	AUTO_JSON json_t *reply = NULL;
	json_t *refs = json_array(), *item;
	size_t index;
	int rc;

	json_object_set_new(cli->options, "refs", refs);
	for (size_t i = 0; i < cli->args.len; i++) {
		struct ref_name ref = cli_snapshot(cli, i);

		json_array_append_new(refs, json_string(ref_text(&ref).text));
	}
	rc = call_daemon(cli, "POST", json_incref(cli->options), &reply, "/v1/snapshots");
	json_array_foreach(json_object_get(reply, "items"), index, item) {
		if (*reply_text(item, "expires_at"))
			print_notice("warning: %s expires with its volume at %s; to keep it, fork it or run "
				     "`blkctl set %s --expires 0`",
				     reply_text(item, "ref"), reply_text(item, "expires_at"),
				     reply_text(item, "volume"));
	}
	return rc;
}

int run_fork(struct cli *cli)
{
	struct ref_name source = cli_ref(cli, 0);
	AUTO_JSON json_t *names = json_array(), *reply = NULL;
	json_t *name;
	size_t i;
	int rc;

	if ((cli->args.len > 1) == cli_has(cli, "count"))
		cli_misuse(cli, "fork needs either the new names or --count");
	for (i = 1; i < cli->args.len; i++)
		json_array_append_new(names, json_string(cli_volume(cli, i).volume));
	if (cli->args.len > 1)
		json_object_set(cli->options, "names", names);
	rc = call_daemon(cli, "POST", json_incref(cli->options), &reply, "/v1/volumes/%s/forks",
			 ref_text(&source).text);
	if (rc < 0 || cli->json)
		return rc;
	json_array_foreach(json_object_get(reply, "names"), i, name)
		print_line("%s", json_string_value(name));
	return 0;
}

int run_rollback(struct cli *cli)
{
	struct ref_name ref = cli_snapshot(cli, 0);

	return call_daemon(cli, "POST", NULL, NULL, "/v1/volumes/%s/snapshots/%s/rollback", ref.volume,
			   ref.snapshot);
}

static size_t depth_of(const json_t *items, size_t index)
{
	return MIN(reply_count(json_array_get(items, index), "depth"), index);
}

/*
 * Returns an array that says, for each item, whether a later item has the same parent. The caller frees it.
 */
static bool *find_siblings(const json_t *items)
{
	size_t count = json_array_size(items);
	bool *has_sibling = mem_zalloc(count + 1, sizeof(bool));
	AUTO_FREE bool *seen_at_depth = mem_zalloc(count + 1, sizeof(bool));

	for (size_t i = count; i-- > 0;) {
		size_t depth = depth_of(items, i);

		has_sibling[i] = seen_at_depth[depth];
		seen_at_depth[depth] = true;
		seen_at_depth[depth + 1] = false;
	}
	return has_sibling;
}

static void draw_branches(struct buf *out, const bool *branch_continues, size_t depth, bool in_unicode)
{
	static const char *const strokes[2][2][2] = { { { "   ", "|  " }, { "`- ", "|- " } },
						      { { "   ", "│  " }, { "└─ ", "├─ " } } };

	for (size_t level = 1; level <= MIN(depth, LEVELS_DRAWN_MAX); level++)
		buf_printf(out, "%s", strokes[in_unicode][level == depth][branch_continues[level]]);
	if (depth > LEVELS_DRAWN_MAX)
		buf_printf(out, "[%zu] ", depth);
}

static void draw_tree(const json_t *items)
{
	struct sheet sheet = SHEET("REF", "STATE", ">OWN", ">SHARED", "CREATED");
	AUTO_FREE bool *has_sibling = find_siblings(items);
	AUTO_FREE bool *branch_continues = mem_zalloc(json_array_size(items) + 1, sizeof(bool));
	bool in_unicode = setlocale(LC_CTYPE, "") && strcmp(nl_langinfo(CODESET), "UTF-8") == 0;
	json_t *item;
	size_t i;

	json_array_foreach(items, i, item) {
		AUTO_BUF struct buf name = { 0 };

		branch_continues[depth_of(items, i)] = has_sibling[i];
		draw_branches(&name, branch_continues, depth_of(items, i), in_unicode);
		buf_printf(&name, "%s", reply_text(item, "ref"));
		sheet_add(&sheet, "%s", (char *)name.data);
		sheet_add(&sheet, "%s", reply_text(item, "state"));
		sheet_add(&sheet, "%s", reply_size(item, "own_bytes").text);
		sheet_add(&sheet, "%s", reply_size(item, "shared_bytes").text);
		sheet_add(&sheet, "%s", reply_text(item, "created_at"));
	}
	sheet_print(&sheet);
}

int run_tree(struct cli *cli)
{
	struct ref_name ref = cli->args.len ? cli_ref(cli, 0) : (struct ref_name){ 0 };
	AUTO_JSON json_t *reply = NULL;
	int rc = call_daemon(cli, "GET", NULL, &reply, "/v1/tree%s%s", cli->args.len ? "?ref=" : "",
			     ref_text(&ref).text);

	if (rc == 0 && !cli->json)
		draw_tree(json_object_get(reply, "items"));
	return rc;
}
