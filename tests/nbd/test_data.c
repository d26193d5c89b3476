/* The bytes and the block status that NBD clients get from `blkctl nbd`. */
#include <errno.h>
#include <string.h>

#include "base/mem.h"
#include "tests/nbd/server.h"
#include "tests/rig/prng.h"
#include "tests/rig/temp.h"

#define DISK_BYTES (8 * MIB + 512)

static uint8_t expected[DISK_BYTES], got[DISK_BYTES];

static struct node *with_volume(const char *size)
{
	struct node *node = NODE(.store = store_dir_url(), .options = LIST("--checkpoint-interval", "1h"));

	CTL_OK(node, "create", "a", "--size", size);
	return node;
}

static void expect_same_as_export(struct node *node, const char *ref, struct nbd_server server)
{
	const char *exported = temp_path("export.raw"), *copied = temp_path("copy.raw");

	CTL_OK(node, "export", ref, exported);
	RUN_OK("nbdcopy", server.uri, copied);
	RUN_OK("cmp", exported, copied);
	RUN_OK("qemu-img", "compare", "-f", "raw", "-F", "raw", exported, server.uri);
	assert_int_equal(memcmp(temp_read(exported, NULL), expected, DISK_BYTES), 0);
}

static void nbdcopy_and_qemu_img_agree_with_export(void)
{
	struct node *node = with_volume("8389120"), *other = NODE(.store = node->spec.store, .name = "other");
	struct nbd_server server = SERVE(node, "a");
	const char *source = temp_path("source.raw");
	struct prng prng = { 1 };

	prng_fill(&prng, expected, DISK_BYTES);
	temp_write(source, expected, DISK_BYTES);
	RUN_OK("nbdcopy", source, server.uri);
	expect_same_as_export(node, "a", server);
	memset(expected + MIB, 0, 3 * MIB);
	temp_write(source, expected, DISK_BYTES);
	RUN_OK("qemu-img", "convert", "-n", "-f", "raw", "-O", "raw", source, server.uri);
	expect_same_as_export(node, "a", server);
	CTL_OK(node, "snapshot", "a@s");
	server_stop(server);
	server = SERVE(other, "a@s");
	expect_same_as_export(other, "a@s", server);
	assert_string_equal(data_ranges(server), "0+1048576 4194304+4194816 ");
	server_stop(server);
}

static void fio_verifies_parallel_writes(void)
{
	struct nbd_server server = SERVE(with_volume("32M"), "a");
	const char *report =
		RUN_OK("fio", "--ioengine=nbd", rig_format("--uri=%s", server.uri), "--rw=randwrite",
		       "--iodepth=32", "--verify=crc32c", "--verify_fatal=1", "--verify_state_save=0",
		       "--size=4M", "--name=blocks", "--bs=4k", "--fsync=64", "--name=sectors", "--offset=4M",
		       "--bsrange=512-64k", "--name=bytes", "--offset=8M", "--size=300000", "--bs=300",
		       "--name=large", "--offset=16M", "--size=12M", "--bs=3M");

	assert_contains(report, "READ:");
	server_stop(server);
}

/* NOLINTNEXTLINE(readability-non-const-parameter): libnbd's type */
static int check_holes(void *arg, const char *context, uint64_t offset_bytes, uint32_t *entries, size_t count,
		       int *error)
{
	uint64_t *hole_bytes = arg;

	(void)context;
	(void)error;
	for (size_t i = 0; i < count; offset_bytes += entries[i], i += 2) {
		if (entries[i + 1] && !mem_is_zero(expected + offset_bytes, entries[i]))
			return -1;
		*hole_bytes += entries[i + 1] ? entries[i] : 0;
	}
	return 0;
}

static void change_at_random(struct nbd_handle *nbd, struct prng *prng, uint64_t offset_bytes, size_t len)
{
	uint32_t flags = prng_one_in(prng, 16) ? LIBNBD_CMD_FLAG_FUA : 0;

	if (prng_one_in(prng, 2)) {
		prng_fill(prng, expected + offset_bytes, len);
		NBD_OK(nbd_pwrite(nbd, expected + offset_bytes, len, offset_bytes, flags));
		return;
	}
	memset(expected + offset_bytes, 0, len);
	if (prng_one_in(prng, 2))
		NBD_OK(nbd_zero(nbd, len, offset_bytes, flags | LIBNBD_CMD_FLAG_FAST_ZERO));
	else
		NBD_OK(nbd_trim(nbd, len, offset_bytes, flags));
}

static void requests_of_any_alignment_match_a_model(void)
{
	struct node *node = with_volume("8389120");
	struct nbd_server server = SERVE(node, "a");
	struct nbd_handle *writer = server_connect(server), *reader = server_connect(server);
	struct prng prng = { 2 };
	uint64_t hole_bytes = 0;

	memset(expected, 0, DISK_BYTES);
	for (int i = 0; i < 400; i++) {
		size_t len = 1 + prng_below(&prng, 1 << prng_below(&prng, 22));
		uint64_t offset_bytes = prng_below(&prng, DISK_BYTES - len + 1);
		uint64_t start = offset_bytes - MIN(offset_bytes, 5000);
		uint64_t around = MIN(len + 10000, DISK_BYTES - start);

		change_at_random(writer, &prng, offset_bytes, len);
		if (i % 150 == 100)
			CTL_OK(node, "checkpoint", "a");
		NBD_OK(nbd_pread(reader, got, around, start, 0));
		assert_int_equal(memcmp(got, expected + start, around), 0);
		NBD_OK(nbd_block_status(reader, around, start,
					(nbd_extent_callback){ check_holes, &hole_bytes },
					i % 4 ? 0 : LIBNBD_CMD_FLAG_REQ_ONE));
	}
	assert_true(hole_bytes > MIB);
	expect_same_as_export(node, "a", server);
	nbd_close(writer);
	nbd_close(reader);
	server_stop(server);
}

/* NOLINTNEXTLINE(readability-non-const-parameter): libnbd's type */
static int keep_first(void *arg, const char *context, uint64_t offset_bytes, uint32_t *entries, size_t count,
		      int *error)
{
	(void)context;
	(void)offset_bytes;
	(void)count;
	(void)error;
	memcpy(arg, entries, 2 * sizeof(*entries));
	return 0;
}

static void trim_and_zero_make_holes_in_a_large_disk(void)
{
	struct nbd_server server = SERVE(with_volume("20G"), "a");
	struct nbd_handle *nbd = server_connect(server);
	uint32_t first[2];

	NBD_OK(nbd_block_status(nbd, UINT32_MAX, 1, (nbd_extent_callback){ keep_first, first }, 0));
	assert_int_equal(first[1], LIBNBD_STATE_HOLE | LIBNBD_STATE_ZERO);
	for (uint64_t gib = 0; gib < 20; gib += 3)
		write_text(nbd, gib * GIB + 1, "x");
	NBD_OK(nbd_trim(nbd, 4 * GIB - 4096, 0, 0));
	NBD_OK(nbd_zero(nbd, 4 * GIB - 4096, 9 * GIB, 0));
	assert_string_equal(data_ranges(server), "6442450944+4096 16106127360+4096 19327352832+4096 ");
	assert_int_equal(nbd_pwrite(nbd, "xx", 2, 20 * GIB - 1, 0), -1);
	nbd_close(nbd);
	server_stop(server);
}

static void flush_and_fua_wait_for_the_promised_durability(void)
{
	struct node *node = with_volume("1M"), *other = NODE(.store = node->spec.store, .name = "other");
	struct nbd_server server;
	struct nbd_handle *nbd, *second;

	CTL_OK(node, "set", "a", "--durability", "store");
	server = SERVE(node, "a");
	nbd = server_connect(server);
	second = server_connect(server);
	assert_int_equal(nbd_can_multi_conn(nbd), 1);
	write_text(nbd, 0, "flushed");
	NBD_OK(nbd_flush(second, 0));
	assert_string_equal(CTL_OK(other, "export", "a", "-"), "flushed");
	NBD_OK(nbd_pwrite(nbd, "forced!", 7, 0, LIBNBD_CMD_FLAG_FUA));
	assert_string_equal(CTL_OK(other, "export", "a", "-"), "forced!");

	CTL_OK(other, "attach", "a", "--force");
	assert_true(nbd_pwrite(nbd, "refused", 7, 0, LIBNBD_CMD_FLAG_FUA) < 0);
	assert_true(nbd_flush(nbd, 0) < 0);
	server_expect_failure(server, "fenced");
	nbd_close(nbd);
	nbd_close(second);
}

static void expect_read_only(struct nbd_server server, const char *text)
{
	struct nbd_handle *nbd = server_connect(server);

	assert_int_equal(nbd_is_read_only(nbd), 1);
	assert_int_equal(nbd_pwrite(nbd, "x", 1, 0, 0), -1);
	assert_int_equal(nbd_get_errno(), EPERM);
	assert_int_equal(nbd_trim(nbd, 4096, 0, 0), -1);
	assert_int_equal(nbd_zero(nbd, 4096, 0, 0), -1);
	expect_text(nbd, 5000, text);
	assert_string_equal(data_ranges(server), "4096+4096 ");
	nbd_close(nbd);
	server_stop(server);
}

static void a_read_only_disk_stays_as_it_was(void)
{
	struct node *node = with_volume("1M");
	struct nbd_server writable = SERVE(node, "a"), instant;
	struct nbd_handle *nbd = server_connect(writable);

	write_text(nbd, 5000, "before");
	CTL_OK(node, "snapshot", "a@s", "--wait");
	instant = SERVE(node, "a", "--read-only");
	NBD_OK(nbd_trim(nbd, MIB, 0, 0));
	expect_read_only(instant, "before");
	expect_read_only(SERVE(node, "a@s"), "before");
	write_text(nbd, 0, "it is still attached");
	nbd_close(nbd);
	server_stop(writable);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(nbdcopy_and_qemu_img_agree_with_export),
		rig_test(fio_verifies_parallel_writes),
		rig_test(requests_of_any_alignment_match_a_model),
		rig_test(trim_and_zero_make_holes_in_a_large_disk),
		rig_test(flush_and_fua_wait_for_the_promised_durability),
		rig_test(a_read_only_disk_stays_as_it_was),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
