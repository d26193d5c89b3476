/* The commands that list ranges of a disk: extents, which can also draw them, and diff. */
#include <inttypes.h>
#include <string.h>

#include "tools/blkctl/call.h"
#include "tools/blkctl/print.h"
#include "tools/blkctl/run.h"

enum {
	/* With its labels and legend, the drawing fits a terminal of 80 by 24. */
	MAP_COLUMNS = 64,
	MAP_CELLS = 16 * MAP_COLUMNS
};

/* A cell of the drawing may cover several tiers. It shows the one that comes last in this table. */
static const struct {
	const char *name;
	char symbol;
} tiers[] = { { "zero", '.' }, { "cache", 'c' }, { "store", 's' }, { "log", 'L' }, { "damaged", '!' } };

/* Fetches every page of a listing, and appends each page's array `member` to ranges. */
static int fetch_ranges(struct cli *cli, const char *path, const char *member, uint64_t offset_bytes,
			json_t *ranges)
{
	do {
		AUTO_JSON json_t *page = NULL;
		int rc = client_call(cli->client, "GET", NULL, &page, &cli->err, "%s&offset_bytes=%" PRIu64,
				     path, offset_bytes);

		if (rc < 0)
			return rc;
		json_array_extend(ranges, json_object_get(page, member));
		offset_bytes = reply_count(page, "next_bytes");
	} while (offset_bytes);
	return 0;
}

static void print_wrapped(const char *member, json_t *ranges)
{
	AUTO_JSON json_t *whole = json_pack("{s:O}", member, ranges);

	print_json(whole);
}

static void add_range(struct sheet *sheet, const json_t *range)
{
	sheet_add(sheet, "%" PRIu64, reply_count(range, "offset_bytes"));
	sheet_add(sheet, "%" PRIu64, reply_count(range, "length_bytes"));
}

void extents_print(const json_t *extents)
{
	struct sheet sheet = SHEET(">OFFSET", ">LENGTH", "TIER", "PACK");
	json_t *extent;
	size_t i;

	json_array_foreach(extents, i, extent) {
		add_range(&sheet, extent);
		sheet_add(&sheet, "%s", reply_text(extent, "tier"));
		sheet_add(&sheet, "%s", reply_text(extent, "pack"));
	}
	sheet_print(&sheet);
}

static uint8_t tier_of(const json_t *extent)
{
	uint8_t tier = ARRAY_LEN(tiers) - 1;

	while (tier && strcmp(tiers[tier].name, reply_text(extent, "tier")) != 0)
		tier--;
	return tier;
}

static void print_symbol(size_t tier, bool colour)
{
	if (colour)
		printf("\033[%sm%c\033[0m", colour_of(tiers[tier].name), tiers[tier].symbol);
	else
		putchar(tiers[tier].symbol);
}

static void print_map(const json_t *extents, uint64_t start_bytes, uint64_t end_bytes)
{
	uint64_t cell_bytes = MAX(div_round_up(end_bytes - start_bytes, 4 * KIB * MAP_CELLS), 1) * 4 * KIB;
	uint64_t totals[ARRAY_LEN(tiers)] = { 0 }, count = div_round_up(end_bytes - start_bytes, cell_bytes);
	uint8_t cells[MAP_CELLS] = { 0 };
	bool colour = wants_colour();
	json_t *extent;
	size_t i;

	json_array_foreach(extents, i, extent) {
		uint64_t offset_bytes = reply_count(extent, "offset_bytes");
		uint64_t stop_bytes = MIN(offset_bytes + reply_count(extent, "length_bytes"), end_bytes);
		uint8_t tier = tier_of(extent);

		totals[tier] += reply_count(extent, "length_bytes");
		for (uint64_t cell = (MAX(offset_bytes, start_bytes) - start_bytes) / cell_bytes;
		     start_bytes + cell * cell_bytes < stop_bytes; cell++)
			cells[cell] = MAX(cells[cell], tier);
	}
	for (i = 0; i < count; i++) {
		if (i % MAP_COLUMNS == 0)
			printf("%s%10s  ", i ? "\n" : "", size_text(start_bytes + i * cell_bytes).text);
		print_symbol(cells[i], colour);
	}
	printf("\nEach mark is %s.", size_text(cell_bytes).text);
	for (size_t tier = 1; tier < ARRAY_LEN(tiers); tier++) {
		fputs("  ", stdout);
		print_symbol(tier, colour);
		printf(" %s %s", tiers[tier].name, size_text(totals[tier]).text);
	}
	putchar('\n');
}

static json_t *of_tier(json_t *extents, const char *tier)
{
	json_t *kept = json_array(), *extent;
	size_t i;

	json_array_foreach(extents, i, extent)
		if (!*tier || strcmp(reply_text(extent, "tier"), tier) == 0)
			json_array_append(kept, extent);
	return kept;
}

int run_extents(struct cli *cli)
{
	struct ref_name ref = cli_ref(cli, 0);
	uint64_t start_bytes = reply_count(cli->options, "offset_bytes"), end_bytes;
	AUTO_JSON json_t *item = NULL, *all = json_array(), *extents = NULL;
	AUTO_FREE char *path = NULL;
	int rc = client_call(cli->client, "GET", NULL, &item, &cli->err, "/v1/volumes/%s",
			     ref_text(&ref).text);

	if (rc < 0)
		return rc;
	end_bytes = reply_count(item, "size_bytes");
	if (start_bytes >= end_bytes)
		return err_set(&cli->err, -EINVAL, "--offset lies past the end of %s, which has %s",
			       ref_text(&ref).text, size_text(end_bytes).text);
	if (cli_has(cli, "length_bytes"))
		end_bytes = MIN(end_bytes, start_bytes + reply_count(cli->options, "length_bytes"));
	path = str_format("/v1/volumes/%s/extents?end_bytes=%" PRIu64, ref_text(&ref).text, end_bytes);
	rc = fetch_ranges(cli, path, "extents", start_bytes, all);
	if (rc < 0)
		return rc;
	extents = of_tier(all, reply_text(cli->options, "tier"));
	if (cli->json)
		print_wrapped("extents", extents);
	else if (cli_has(cli, "map"))
		print_map(extents, start_bytes, end_bytes);
	else
		extents_print(extents);
	return 0;
}

static void print_changes(const json_t *changes)
{
	struct sheet sheet = SHEET(">OFFSET", ">LENGTH", "NOW");
	json_t *change;
	size_t i;

	json_array_foreach(changes, i, change) {
		add_range(&sheet, change);
		sheet_add(&sheet, "%s", reply_text(change, "kind"));
	}
	sheet_print(&sheet);
}

static int diff_ranges(struct cli *cli)
{
	struct ref_name from = cli_ref(cli, 0), to = cli_ref(cli, 1);
	AUTO_FREE char *path =
		str_format("/v1/volumes/%s/diff?to=%s", ref_text(&from).text, ref_text(&to).text);
	AUTO_JSON json_t *changes = json_array();
	int rc = fetch_ranges(cli, path, "changes", 0, changes);

	if (rc == 0 && cli->json)
		print_wrapped("changes", changes);
	else if (rc == 0)
		print_changes(changes);
	return rc;
}

int run_diff(struct cli *cli)
{
	if (cli_has(cli, "files"))
		return run_diff_files(cli);
	if (cli_has(cli, "partition"))
		cli_misuse(cli, "--partition goes only with --files");
	return diff_ranges(cli);
}
