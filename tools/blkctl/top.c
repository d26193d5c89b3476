/* The top command. It derives rates from the counters of two samples, and causes no request to the store. */
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

#include "base/poll.h"
#include "tools/blkctl/print.h"
#include "tools/blkctl/run.h"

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

static int sample_take(struct cli *cli, struct sample *sample)
{
	AUTO_JSON json_t *items = json_array();
	int rc = client_call(cli->client, "GET", NULL, &sample->status, &cli->err, "/v1/status");
	json_t *item;
	size_t i;

	if (rc == 0)
		rc = list_fetch(cli, "/v1/volumes?local=true", items);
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
	json_t *view = json_pack("{s:O, s:[]}", "status", after->status, "volumes"), *item;
	VEC(json_t *) rows = { 0 };
	const char *name;

	put_rates(view, of_store, json_object_get(before->status, "store"),
		  json_object_get(after->status, "store"), between_ns);
	json_object_foreach(after->volumes, name, item) {
		json_t *row = json_copy(item);

		put_rates(row, of_disk, json_object_get(json_object_get(before->volumes, name), "attachment"),
			  json_object_get(item, "attachment"), between_ns);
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

static void print_view(const json_t *view)
{
	struct sheet sheet = SHEET("NAME", "STATE", ">READS/S", ">WRITES/S", ">FLUSHES/S", ">READ/S",
				   ">WRITTEN/S", ">UNSENT");
	const json_t *status = json_object_get(view, "status"), *cache = json_object_get(status, "cache");
	const json_t *rows = json_object_get(view, "volumes");
	struct winsize window = { 0 };
	size_t rows_max = SIZE_MAX;
	unsigned other_lines = 5; /* two of status, a blank one, the headings and the cursor's */

	if (is_terminal(stdout))
		fputs("\033[H\033[J", stdout);
	print_line("Node %s: %s. Store: %s/s up, %s/s down. Not durable: %s.", reply_text(status, "node"),
		   reply_text(status, "health"), reply_size(view, "uploaded_bytes_per_second").text,
		   reply_size(view, "downloaded_bytes_per_second").text,
		   reply_size(status, "unsent_bytes").text);
	print_line("Cache: %s log and %s read cache of %s.", reply_size(cache, "log_bytes").text,
		   reply_size(cache, "cached_bytes").text, reply_size(cache, "size_bytes").text);
	/* A sentence may wrap, so each gets two lines. */
	other_lines += 2 * print_membership(status);
	putchar('\n');
	if (is_terminal(stdout) && ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) == 0 &&
	    window.ws_row > other_lines)
		rows_max = window.ws_row - other_lines;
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
	sheet_print(&sheet);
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
