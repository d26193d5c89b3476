/* Small reads through client/disk.h, and fio over NBD, on a disk that is wholly cached. */
#include <inttypes.h>
#include <stdio.h>

#include "client/disk.h"
#include "tests/nbd/server.h"
#include "tests/rig/prng.h"

#define DISK_BYTES (256 * MIB)
enum {
	READS = 20000
};

static void run_fio(const char *disk, struct nbd_server server, const char *pattern, const char *size,
		    int depth)
{
	json_t *report = json_loads(
		strchr(RUN_OK("fio", "--name=job", "--ioengine=nbd", "--output-format=json", "--runtime=3",
			      rig_format("--uri=%s", server.uri), rig_format("--rw=%s", pattern),
			      rig_format("--bs=%s", size), rig_format("--iodepth=%d", depth), "--loops=4"),
		       '{'),
		0, NULL);
	json_t *side = json_at(report, strstr(pattern, "read") ? "jobs.0.read" : "jobs.0.write");

	printf("%-9s %-9s %2s, depth %2d: %7.0f requests/s, %5" PRId64 " MiB/s\n", disk, pattern, size, depth,
	       json_number_value(json_at(side, "iops")), json_integer_at(side, "bw") / 1024);
	json_decref(report);
}

static void read_over_nbd(const char *disk, struct nbd_server server)
{
	run_fio(disk, server, "randread", "4k", 1);
	run_fio(disk, server, "randread", "4k", 16);
	run_fio(disk, server, "read", "1m", 4);
	server_stop(server);
}

static void read_through_the_api(const struct node *node)
{
	struct client *client = client_new(node->socket);
	struct disk_reader *reader;
	struct prng prng = { 1 };
	uint8_t block[4 * KIB];
	uint64_t start_ns = rig_now_ns();
	struct err err;
	int rc = disk_reader_open(client, &(struct ref_name){ "a" }, &reader, &err);

	for (int i = 0; rc == 0 && i < READS; i++)
		rc = disk_reader_read(reader, prng_below(&prng, DISK_BYTES / sizeof(block)) * sizeof(block),
				      block, sizeof(block), &err);
	if (rc < 0)
		rig_fail("%s", err.text);
	printf("ranges of 4 KiB on one connection: %" PRIu64 " requests/s\n",
	       READS * NS_PER_S / (rig_now_ns() - start_ns));
	disk_reader_close(reader);
	client_free(client);
}

int main(void)
{
	struct node *node = NODE(.cache_size = "2G");
	struct nbd_server server;

	CTL_OK(node, "create", "a", "--size", rig_format("%" PRIu64, DISK_BYTES));
	server = SERVE(node, "a");
	run_fio("writable", server, "randwrite", "4k", 16);
	run_fio("writable", server, "write", "1m", 4);
	CTL_OK(node, "checkpoint", "a");
	read_over_nbd("writable", server);
	read_over_nbd("read-only", SERVE(node, "a", "--read-only"));
	read_through_the_api(node);
	return 0;
}
