/* Tests blkbench as its users run it, and thereby the driver, against our back end and against QEMU's. */
#include <zstd.h>

#include "base/mem.h"
#include "tests/rig/node.h"
#include "tests/vhost/killable.h"
#include "tools/blkbench/tally.h"

static json_t *parse(const char *text)
{
	static json_t *kept;
	json_t *result = json_loads(text, 0, NULL);

	kept = kept ? kept : json_array();
	assert_non_null(result);
	json_array_append_new(kept, result);
	return result;
}

#define BENCH(...) parse(RUN_OK("blkbench", "--json", __VA_ARGS__))

static void it_counts_what_the_disks_saw(void)
{
	struct ramdisk *first = DISK(), *second = DISK();
	json_t *result = BENCH(first->config.path, second->config.path, "--pattern", "write", "--bytes", "4M",
			       "--queues", "2", "--flush-every", "8", "--end-flush", "--segment-size", "1K");
	size_t room = ZSTD_compressBound(4 * MIB);

	assert_int_equal(json_integer_at(result, "writes"), 2 * 1024);
	assert_int_equal(json_integer_at(result, "flushes"), 2 * 129);
	assert_int_equal(json_array_size(json_at(result, "iops_by_socket")), 2);
	assert_int_equal(first->state->flushes, 129);
	assert_int_equal(second->state->submitted, 1024 + 129);
	assert_true(ZSTD_compress(rig_keep(mem_alloc(room)), room, first->state->data, 4 * MIB, 3) >=
		    4 * MIB);

	BENCH(first->config.path, "--pattern", "randwrite", "--bytes", "400K", "--firecracker", "--poll");
	assert_int_equal(first->state->durable_writes, 100);
	assert_contains(RUN_OK("blkbench", first->config.path, "--time", "50ms"), "p99.9");
}

static void it_finds_a_wrong_byte_and_an_error(void)
{
	struct ramdisk *disk = DISK(.size_bytes = MIB);
	const char *path = disk->config.path;
	struct output output;

	assert_int_equal(
		json_integer_at(BENCH(path, "--pattern", "write", "--bytes", "2M", "--verify"), "verified"),
		256);
	assert_int_equal(
		json_integer_at(BENCH(path, "--pattern", "read", "--bytes", "1M", "--verify"), "verified"),
		256);
	disk->state->data[500000] ^= 1;
	output = RUN("blkbench", path, "--pattern", "read", "--bytes", "1M", "--verify");
	assert_int_equal(output.status, 1);
	assert_contains(output.err, "mismatch at byte 500000");
	disk->state->failing = true;
	assert_contains(RUN("blkbench", path).err, "Input/output error");
}

static void it_explains_wrong_usage(void)
{
	const char *path = DISK(.read_only = true)->config.path;
	const struct {
		const char *option, *value, *message;
		int status;
	} cases[] = {
		{ "--dpeth", "1", "unknown option --dpeth", 2 },
		{ "--depth", "0", "--depth", 2 },
		{ "--block-size", "1000", "multiples of 512", 2 },
		{ "--pattern", "trim", "not \"trim\"", 2 },
		{ "--time", "0", "needs --bytes", 2 },
		{ "--json", "--time", "needs a value", 2 },
		{ "--span", "1G", "too little", 1 },
		{ "--pattern", "write", "read-only", 1 },
		{ "--json", temp_path("missing"), "cannot connect", 1 },
	};

	for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
		struct output output = RUN("blkbench", path, cases[i].option, cases[i].value);

		assert_contains(output.err, cases[i].message);
		assert_int_equal(output.status, cases[i].status);
	}
	assert_contains(RUN_OK("blkbench", "--help"), "--flush-every");
}

static void it_verifies_through_a_kill(void)
{
	struct killable back = killable_start();
	struct process *bench = process_start(
		(struct process_spec){ .argv = LIST("blkbench", back.path, "--pattern", "randrw", "--verify",
						    "--reconnect", "--time", "1h") });
	unsigned submitted;

	WAIT_UNTIL(back.disk->state->submitted > 1000);
	process_stop(back.process, SIGKILL);
	submitted = back.disk->state->submitted;
	killable_restart(&back);
	WAIT_UNTIL(back.disk->state->submitted > submitted + 1000);
	assert_int_equal(process_stop(bench, SIGINT), 0);
	assert_contains(process_log(bench), "reconnects 1");
	ramdisk_free(back.disk);
}

static void it_drives_qemu_storage_daemon(void)
{
	const char *path = temp_path("qsd.sock"), *image = temp_path("disk.raw");

	RUN_OK("truncate", "-s", "4M", image);
	process_start((struct process_spec){
		.argv = LIST("qemu-storage-daemon", "--blockdev",
			     rig_format("driver=file,node-name=d,filename=%s", image), "--export",
			     rig_format("vhost-user-blk,id=e,node-name=d,writable=on,num-queues=2,addr.type="
					"unix,addr.path=%s",
					path),
			     "--pidfile", rig_format("%s.pid", image)) });
	WAIT_UNTIL(path_exists(rig_format("%s.pid", image)));
	assert_true(json_integer_at(BENCH(path, "--pattern", "randrw", "--bytes", "8M", "--queues", "2",
					  "--verify", "--segment-size", "512", "--end-flush"),
				    "verified") > 500);
}

static void percentiles_are_close(void)
{
	struct tally *tally = rig_keep(NEW(struct tally));

	for (tally->reads = 0; tally->reads < 100000; tally->reads++)
		tally_add(tally, 0, (tally->reads + 1) * 10);
	assert_in_range(tally_percentile_ns(tally, 50), 500000, 510000);
	assert_in_range(tally_percentile_ns(tally, 99), 990000, 1000000);
	assert_int_equal(tally_percentile_ns(tally, 0.003), 30);
	tally_release(tally);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		bed_test(it_counts_what_the_disks_saw),	 bed_test(it_finds_a_wrong_byte_and_an_error),
		bed_test(it_explains_wrong_usage),	 bed_test(it_verifies_through_a_kill),
		bed_test(it_drives_qemu_storage_daemon), bed_test(percentiles_are_close),
	};

	killable_main(argc, argv);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
