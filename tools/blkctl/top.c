/* The top command. It derives rates from the counters of two samples, and causes no request to the store. */
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

#include "base/poll.h"
#include "tools/blkctl/print.h"
#include "tools/blkctl/run.h"
#include "tools/blkctl/stats.h"

struct sample {
	uint64_t taken_ns;
	json_t *status;
	json_t *volumes; /* by name */
};

static void sample_free(struct sample *sample)
{
	json_decref(sample->status);
	json_decref(sample->volumes);
	*sample = (struct sample){ 0 };
}

static int fetch_volumes(struct cli *cli, json_t *items)
{
	int rc = list_fetch(cli, "/v1/volumes?local=true&stats=true", items);

	/* A daemon of an earlier version refuses the parameter. */
	return rc == -EINVAL ? list_fetch(cli, "/v1/volumes?local=true", items) : rc;
}

static int sample_take(struct cli *cli, struct sample *sample)
{
	AUTO_JSON json_t *items = json_array();
	int rc = client_call(cli->client, "GET", NULL, &sample->status, &cli->err, "/v1/status");
	json_t *item;
	size_t i;

	if (rc == 0)
		rc = fetch_volumes(cli, items);
	sample->taken_ns = clock_now_ns();
	sample->volumes = json_object();
	json_array_foreach(items, i, item)
		if (json_is_object(json_object_get(item, "attachment")) || reply_count(item, "unsent_bytes"))
			json_object_set(sample->volumes, reply_text(item, "ref"), item);
	return rc;
}

/* Sets COUNTER_per_second in view for each counter. A counter that was reset is taken to start from zero. */
static void put_rates(json_t *view, const char *const *counters, const json_t *before, const json_t *after,
		      uint64_t between_ns)
{
	for (; *counters; counters++) {
		AUTO_FREE char *name = str_format("%s_per_second", *counters);
		uint64_t old = reply_count(before, *counters), new = reply_count(after, *counters);
		double rate = (double)(new >= old ? new - old : new) * (double)NS_PER_S / (double)between_ns;

		json_object_set_new(view, name, json_integer((json_int_t)rate));
	}
}

static uint64_t requests_of(const json_t *row)
{
	return reply_count(row, "reads_per_second") + reply_count(row, "writes_per_second");
}

static int busiest_first(const void *one, const void *other)
{
	const json_t *first = *(json_t *const *)one, *second = *(json_t *const *)other;
	int order = compare_u64(requests_of(second), requests_of(first));

	return order ? order : strcmp(reply_text(first, "ref"), reply_text(second, "ref"));
}

static json_t *make_view(const struct sample *before, const struct sample *after)
{
	static const char *const of_store[] = { "uploaded_bytes", "downloaded_bytes", "errors", NULL };
	static const char *const of_disk[] = { "reads",	     "writes",	      "flushes",
					       "read_bytes", "written_bytes", NULL };
	uint64_t between_ns = after->taken_ns - before->taken_ns;
	json_t *view = json_pack("{s:O, s:f, s:[]}", "status", after->status, "interval_seconds",
				 (double)between_ns / NS_PER_S, "volumes"),
	       *item;
	VEC(json_t *) rows = { 0 };
	const char *name;

	put_rates(view, of_store, json_object_get(before->status, "store"),
		  json_object_get(after->status, "store"), between_ns);
	json_object_foreach(after->volumes, name, item) {
		const json_t *old = json_object_get(json_object_get(before->volumes, name), "attachment");
		const json_t *new = json_object_get(item, "attachment");
		json_t *row = json_copy(item);

		put_rates(row, of_disk, old, new, between_ns);
		json_object_set_new(row, "interval", stats_between(old, new));
		vec_push(&rows, row);
	}
	vec_sort(&rows, busiest_first);
	for (size_t i = 0; i < rows.len; i++)
		json_array_append_new(json_object_get(view, "volumes"), rows.items[i]);
	free(rows.items);
	return view;
}

/* Prints nothing while the node is a member of the store and can commit. Returns the number of lines. */
static unsigned print_membership(const json_t *status)
{
	const char *membership = reply_text(status, "membership"),
		   *problem = reply_text(status, "commit_problem");
	const char *notice = reply_text(status, "identity_notice");
	uintmax_t failing = reply_count(status, "failing_volumes");
	bool in_doubt = *membership && strcmp(membership, "member") != 0;

	if (in_doubt)
		print_line("Membership: %s.", membership);
	if (*notice)
		print_line("Formerly %s: %s", reply_text(status, "former_node_id"), notice);
	if (*problem)
		print_line("Problem: %s", problem);
	if (failing)
		print_line("Volumes whose commits fail: %ju.", failing);
	return (unsigned)(in_doubt + !!*notice + !!*problem + !!failing);
}

static void print_rates(const json_t *rows, size_t rows_max, int width_max)
{
	struct sheet sheet = SHEET("NAME", "STATE", ">READS/S", ">WRITES/S", ">FLUSHES/S", ">READ/S",
				   ">WRITTEN/S", ">UNSENT");

	for (size_t i = 0; i < MIN(json_array_size(rows), rows_max); i++) {
		const json_t *row = json_array_get(rows, i);

		sheet_add(&sheet, "%s", reply_text(row, "ref"));
		sheet_add(&sheet, "%s", reply_text(row, "state"));
		sheet_add(&sheet, "%ju", (uintmax_t)reply_count(row, "reads_per_second"));
		sheet_add(&sheet, "%ju", (uintmax_t)reply_count(row, "writes_per_second"));
		sheet_add(&sheet, "%ju", (uintmax_t)reply_count(row, "flushes_per_second"));
		sheet_add(&sheet, "%s", reply_size(row, "read_bytes_per_second").text);
		sheet_add(&sheet, "%s", reply_size(row, "written_bytes_per_second").text);
		sheet_add(&sheet, "%s", reply_size(row, "unsent_bytes").text);
	}
	sheet.width_max = width_max;
	sheet_print(&sheet);
}

struct delayed {
	const char *name;
	const json_t *stats;
	double throttled_seconds, log_wait_seconds;
	double delay_seconds; /* the longest of those two and of the mean latencies */
};

struct delays {
	VEC(struct delayed) list;
};

static int slowest_first(const void *one, const void *other)
{
	const struct delayed *first = one, *second = other;
	int order = (second->delay_seconds > first->delay_seconds) -
		    (second->delay_seconds < first->delay_seconds);

	return order ? order : strcmp(first->name, second->name);
}

/*
 * The disks that finished a request or were held in the interval, slowest first. The caller frees the list.
 */
static struct delays find_delays(const json_t *rows)
{
	struct delays delays = { 0 };

	for (size_t i = 0; i < json_array_size(rows); i++) {
		const json_t *row = json_array_get(rows, i), *stats = json_object_get(row, "interval");
		struct delayed disk = {
			.name = reply_text(row, "ref"),
			.stats = stats,
			.throttled_seconds = json_number_value(json_object_get(stats, "throttled_seconds")),
			.log_wait_seconds = json_number_value(json_object_get(stats, "log_wait_seconds")),
		};

		disk.delay_seconds = MAX(disk.throttled_seconds, disk.log_wait_seconds);
		for (const char *const *kind = stats_request_kinds; *kind; kind++)
			disk.delay_seconds =
				MAX(disk.delay_seconds, stats_latency_seconds(stats, *kind, "mean_seconds"));
		if (disk.delay_seconds > 0)
			vec_push(&delays.list, disk);
	}
	vec_sort(&delays.list, slowest_first);
	return delays;
}

static void print_delays(const struct delays *delays, double interval_seconds, size_t rows_max, int width_max)
{
	struct sheet sheet = SHEET("NAME", ">READ", ">WRITE", ">FLUSH", ">LOG", ">CACHE", ">STORE",
				   ">THROTTLED", ">LOG WAIT");

	for (size_t i = 0; i < MIN(delays->list.len, rows_max); i++) {
		const struct delayed *disk = &delays->list.items[i];

		sheet_add(&sheet, "%s", disk->name);
		for (const char *const *kind = stats_request_kinds; *kind; kind++)
			sheet_add(&sheet, "%s",
				  stats_time_text(stats_latency_seconds(disk->stats, *kind, "mean_seconds"))
					  .text);
		sheet_add(&sheet, "%s", stats_tier_share(disk->stats, "log").text);
		sheet_add(&sheet, "%s", stats_tier_share(disk->stats, "cache").text);
		sheet_add(&sheet, "%s", stats_tier_share(disk->stats, "store").text);
		sheet_add(&sheet, "%s", stats_share_text(disk->throttled_seconds, interval_seconds).text);
		sheet_add(&sheet, "%s", stats_share_text(disk->log_wait_seconds, interval_seconds).text);
	}
	putchar('\n');
	print_line("Slowest first: mean latency, where reads were found, and time held back.");
	sheet.width_max = width_max;
	sheet_print(&sheet);
}

/* Returns the number of lines. */
static unsigned print_node(const json_t *view)
{
	const json_t *status = json_object_get(view, "status"), *cache = json_object_get(status, "cache");

	print_line("Node %s: %s. Store: %s/s up, %s/s down. Not durable: %s.", reply_text(status, "node"),
		   reply_text(status, "health"), reply_size(view, "uploaded_bytes_per_second").text,
		   reply_size(view, "downloaded_bytes_per_second").text,
		   reply_size(status, "unsent_bytes").text);
	print_line("Cache: %s log and %s read cache of %s.", reply_size(cache, "log_bytes").text,
		   reply_size(cache, "cached_bytes").text, reply_size(cache, "size_bytes").text);
	/* The first line and each sentence may wrap, so they count as two. */
	return 3 + 2 * print_membership(status);
}

static void print_view(const json_t *view)
{
	const json_t *rows = json_object_get(view, "volumes");
	struct delays delays = find_delays(rows);
	struct winsize window = { 0 };
	size_t rates_max = SIZE_MAX, delays_max = SIZE_MAX;
	unsigned other_lines;

	if (is_terminal(stdout)) {
		fputs("\033[H\033[J", stdout);
		ioctl(STDOUT_FILENO, TIOCGWINSZ, &window);
	}
	/* A blank line and headings for each table, a title for the second, and the cursor's line. */
	other_lines = print_node(view) + 3 + (delays.list.len ? 3 : 0);
	if (window.ws_row) {
		size_t room = MAX(window.ws_row, other_lines + 2) - other_lines;

		delays_max = MIN(delays.list.len, room / 2);
		rates_max = room - delays_max;
	}
	putchar('\n');
	print_rates(rows, rates_max, window.ws_col);
	if (delays.list.len)
		print_delays(&delays, json_number_value(json_object_get(view, "interval_seconds")),
			     delays_max, window.ws_col);
	free(delays.list.items);
}

int run_top(struct cli *cli)
{
	double seconds =
		cli_has(cli, "interval") ? json_real_value(json_object_get(cli->options, "interval")) : 1;
	uint64_t interval_ns = (uint64_t)(MAX(seconds, 0.01) * (double)NS_PER_S);
	const struct timespec pause = { (time_t)(interval_ns / NS_PER_S), (long)(interval_ns % NS_PER_S) };
	uint64_t count = cli_has(cli, "count") ? reply_count(cli->options, "count") : !is_terminal(stdout);
	struct sample before = { 0 };
	int rc = sample_take(cli, &before);

	for (uint64_t shown = 0; rc == 0 && (count == 0 || shown < count); shown++) {
		struct sample after = { 0 };

		nanosleep(&pause, NULL);
		rc = sample_take(cli, &after);
		if (rc == 0) {
			AUTO_JSON json_t *view = make_view(&before, &after);

			(cli->json ? print_json : print_view)(view);
			fflush(stdout);
		}
		sample_free(&before);
		before = after;
	}
	sample_free(&before);
	return rc;
}
