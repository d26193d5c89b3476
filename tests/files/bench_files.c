/*
 * Times diff --files and cat on a root of 50,000 files, warm and on a cold node with the store at 40 ms. The
 * peers are diff -r on the same trees in the page cache, and export followed by debugfs.
 */
#include "tests/files/yard.h"
#include "tests/objstore/proxy.h"

enum {
	FILE_COUNT = 50000,
	LATENCY_MS = 40,
	REPEATS = 5,
};

#define DIFF "test \"$(blkctl diff a b --files | tr -d '\\n')\" = 'M /1/0/1/f1D /2/0/2/f2A /new'"

static double seconds_of(struct yard yard, const char *script)
{
	uint64_t since_ns = rig_now_ns();

	yard_run(yard, "%s", script);
	return (double)(rig_now_ns() - since_ns) / NS_PER_S;
}

static int by_value(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void run_warm(struct yard yard, const char *label, const char *script)
{
	double seconds[REPEATS];

	seconds_of(yard, script);
	for (size_t i = 0; i < REPEATS; i++)
		seconds[i] = seconds_of(yard, script);
	qsort(seconds, REPEATS, sizeof(*seconds), by_value);
	printf("%-34s %8.2f\n", label, seconds[REPEATS / 2]);
}

static void run_cold(struct yard yard, struct proxy *proxy, const char *label, const char *script)
{
	struct proxy_count count;
	double seconds;

	yard.node = NODE(.store = proxy_site(proxy).url, .env = proxy_site(proxy).env, .cache_size = "1G");
	proxy_reset_counts(proxy);
	seconds = seconds_of(yard, script);
	count = proxy_count(proxy, PROXY_GET, NULL);
	printf("%-34s %8.2f %9u %12.2f\n", label, seconds, (unsigned)count.requests,
	       (double)count.bytes_down / MIB);
	node_wipe(yard.node);
}

/* The script makes the volume a, and a.img, from the folder a. */
static void run_layout(const char *title, const char *script)
{
	struct s3_site site = minio_site("");
	struct proxy *proxy = proxy_start(site);
	struct yard yard = yard_new(NODE(.store = site.url, .env = site.env, .cache_size = "1G"));

	yard_make_tree(yard, "a", FILE_COUNT);
	yard_run(yard,
		 "%s; echo hello >new; variant a b 'zap_block -f 1/0/1/f1 -l 9 0' 'rm 2/0/2/f2' 'write new "
		 "new'; "
		 "load b --base a; blkctl cp b:/ b",
		 script);
	printf("%-34s %8s %9s %12s\n", title, "seconds", "requests", "MiB fetched");
	run_warm(yard, "warm: diff --files", DIFF);
	run_warm(yard, "warm: diff -r of the same trees", "diff -rq a b || [ $? = 1 ]");
	proxy_set_latency(proxy, LATENCY_MS);
	run_cold(yard, proxy, "cold: cat", "blkctl cat b:/3/0/3/f3 | cmp - a/3/0/3/f3");
	run_cold(yard, proxy, "cold: export, then debugfs cat",
		 "blkctl export b out.img; debugfs -R 'cat 3/0/3/f3' out.img | cmp - a/3/0/3/f3");
	run_cold(yard, proxy, "cold: diff of the ranges alone", "blkctl diff a b");
	run_cold(yard, proxy, "cold: diff --files", DIFF);
	run_cold(yard, proxy, "cold: cp of 5,000 files", "blkctl cp a:/4 copy");
	proxy_stop(proxy);
	node_wipe(yard.node);
	temp_remove(yard.dir);
}

int main(void)
{
	run_layout("imported", "blkctl import a a --size 1G; blkctl export a a.img");
	/* This is the worst case, as mke2fs puts each folder's block among the data of the files. */
	run_layout("mke2fs", "mkfs a 1G -b 4096 -d a; load a");
	return 0;
}
