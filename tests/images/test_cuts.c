/*
 * Input that is cut short or never ends. The checks are called directly where every length is tried, and
 * through blkctl for the rest.
 */
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "tests/blkctl/expect.h"
#include "tests/dedup/disks.h"
#include "tests/rig/host.h"
#include "tools/blkctl/bundle.h"
#include "tools/blkctl/cut.h"

static const char *dir;

/* Runs a script that makes the file "in" from "raw", which has 192 KiB that compress to a half. */
static struct file_range made_by(const char *script)
{
	uint8_t *data = rig_keep(mem_dup(random_bytes(1, 192 * KIB), 192 * KIB));
	struct file_range file = { 0 };

	for (size_t i = 0; i < 192 * KIB; i++)
		data[i] |= 0xf0;
	dir = temp_dir();
	temp_write(rig_format("%s/raw", dir), data, 192 * KIB);
	RUN_OK("env", "-C", dir, "sh", "-ec", script);
	file.fd = open(rig_format("%s/in", dir), O_RDWR | O_CLOEXEC);
	file.len_bytes = (uint64_t)lseek(file.fd, 0, SEEK_END);
	return file;
}

static ssize_t decompressed_bytes(const char *format, struct file_range range)
{
	static uint8_t out[4096];
	struct file_stream file;
	struct stream *plain;
	ssize_t len;

	file_stream_of_range(&file, range);
	plain = decompressor_new(format, &file.stream);
	len = stream_read(plain, out, sizeof(out), NULL);
	decompressor_free(plain);
	return len;
}

static void compressed_data_is_whole_only_at_the_end_of_a_member(void)
{
	static const char *const formats[] = { "gzip", "xz", "zstd", "bzip2" };

	for (size_t i = 0; i < ARRAY_LEN(formats); i++) {
		struct file_range file = made_by(rig_format("head -c 100 raw | %s -1 >one; cat one one >in",
							    program_need(formats[i])));
		uint64_t whole = file.len_bytes;
		uint8_t byte;

		for (file.len_bytes = 1; file.len_bytes < whole; file.len_bytes++)
			assert_int_equal(decompressed_bytes(formats[i], file),
					 file.len_bytes == whole / 2 ? 100 : -EINVAL);
		assert_int_equal(decompressed_bytes(formats[i], file), 200);
		file.len_bytes += 1000;
		assert_return_code(ftruncate(file.fd, (off_t)file.len_bytes), 0);
		assert_int_equal(decompressed_bytes(formats[i], file), 200);
		/* In each format, a checksum has this byte or covers it. */
		assert_int_equal(pread(file.fd, &byte, 1, (off_t)whole - (i ? 4 : 8)), 1);
		byte ^= 1;
		assert_int_equal(pwrite(file.fd, &byte, 1, (off_t)whole - (i ? 4 : 8)), 1);
		assert_int_equal(decompressed_bytes(formats[i], file), -EINVAL);
		close(file.fd);
	}
}

static int check_tar(struct file_range file, struct err *err)
{
	AUTO_BUNDLE struct bundle bundle = { 0 };

	return bundle_of_tar(&bundle, file, err);
}

/* Cuts off each of the last bytes, and then goes on by sectors and parts of them. */
static void expect_every_cut_refused(const char *script, int (*check)(struct file_range, struct err *))
{
	struct file_range file = made_by(script);
	uint64_t whole = file.len_bytes;
	struct err err;

	if (check(file, &err) < 0)
		rig_fail("%s: %s", script, err.text);
	while (file.len_bytes > 1) {
		file.len_bytes -= whole - file.len_bytes < 512 ? 1 : MIN(file.len_bytes - 1, 1280);
		assert_return_code(ftruncate(file.fd, (off_t)file.len_bytes), 0);
		if (check(file, &err) == 0)
			rig_fail("%s: %zu of %zu bytes passed for whole", script, file.len_bytes, whole);
	}
	close(file.fd);
}

static void a_file_with_tables_is_refused_wherever_it_is_cut(void)
{
	static const char *const qcow2[] = {
		"qemu-img convert -O qcow2 raw in",
		"qemu-img convert -O qcow2 -o compat=0.10,cluster_size=512 raw in",
		"qemu-img convert -O qcow2 -o extended_l2=on raw in",
		"qemu-img create -q -f qcow2 in 1G",
		"qemu-img create -q -f qcow2 -o extended_l2=on in 1G; qemu-io -c 'write 4k 2k' in",
		/* qemu-io does not pad the last compressed cluster to a whole sector. */
		"qemu-img create -q -f qcow2 in 1G; qemu-io -c 'write -c -s raw 0 64k' in",
		("qemu-img create -q -f qcow2 -o compression_type=zstd in 1G;"
		 "qemu-io -c 'write -c -s raw 0 64k' in"),
	};

	program_need("qemu-img");
	for (size_t i = 0; i < ARRAY_LEN(qcow2); i++)
		expect_every_cut_refused(qcow2[i], qcow2_check_whole);
	expect_every_cut_refused("qemu-img convert -O vmdk raw in", vmdk_check_whole);
	expect_every_cut_refused("head -c 256 raw >a; tar -b 1 -cf in a raw a", check_tar);
	expect_every_cut_refused("head -c 256 raw >a; tar -b 1 --format=pax -cf in a a a a", check_tar);
}

static void expect_nothing_left(struct node *node)
{
	assert_int_equal(json_array_size(json_at(CTL_JSON(node, "list"), "items")), 0);
	assert_string_equal(SHELL_OK(node, dir, "find . -name 'blkctl-*'"), "");
}

static void cut_input_leaves_no_volume(void)
{
	static const char *const cases[] = {
		"gzip <raw | head -c 2",
		"bzip2 <raw | head -c 8",
		"tar -cf - raw | head -c 200",
		"tar -cf - raw raw | head -c $((512 + 192 * 1024)) | gzip",
		"cp raw disk.raw; tar -cf - disk.raw | head -c 100000",
		"qemu-img convert -c -O qcow2 raw in; head -c -600 in",
		"qemu-img convert -O vhdx raw in; head -c -1 in",
		"qemu-img convert -O vmdk -o subformat=streamOptimized raw in; head -c 100K in",
		"mke2fs -q -t ext4 in 4M >/dev/null; head -c -512 in",
		"truncate -s 4M in; echo , | sfdisk -q in; head -c -512 in | zstd",
		"truncate -s 4M in; echo , | sfdisk -q -X gpt in; head -c 2M in",
	};
	struct node *node = NODE();

	program_need("sfdisk");
	close(made_by("touch in").fd);
	for (size_t i = 0; i < ARRAY_LEN(cases); i++)
		expect_exit(SHELL(node, dir, "rm -f in; (%s) | blkctl import v -", cases[i]), 1, "cut short");
	expect_nothing_left(node);
	SHELL_OK(node, dir, "blkctl import whole in; head -c 2M in | blkctl import part - --format raw");
}

/* Its boot sector has a partition entry that starts at sector 0, and is rounded up to a whole cylinder. */
static void a_fat_image_from_mformat_is_whole(void)
{
	struct node *node = NODE();

	program_need("mformat");
	close(made_by("truncate -s 48M in; mformat -i in ::").fd);
	SHELL_OK(node, dir, "blkctl import fat in");
	expect_exit(SHELL(node, dir, "blkctl ls fat:/ --partition 1"), 1, "it has no partitions");
}

static void a_tar_file_of_one_disk_image_is_that_disk(void)
{
	struct node *node = NODE();

	close(made_by("touch in").fd);
	SHELL_OK(node, dir,
		 "dd if=raw of=disk.raw bs=1M seek=9000 status=none; truncate -s 100G disk.raw;"
		 "tar --format=oldgnu -Sczf in disk.raw; blkctl import sparse in; blkctl export sparse out;"
		 "test $(stat -c %%s out) = $(stat -c %%s disk.raw); cmp -i 9000M:0 -n 192K out raw;"
		 "mkdir d; qemu-img convert -O qcow2 raw d/Disk.QCOW2; tar -cf - d | blkctl import inner -;"
		 "blkctl export inner - | cmp - raw;"
		 "tar -cf - d | blkctl import files - --format tar --size 16M; blkctl export files out;"
		 "debugfs -R 'cat d/Disk.QCOW2' out | cmp - d/Disk.QCOW2");
}

/* The input never ends, so a test that passes has been stopped by the limit. */
static void size_stops_endless_input(void)
{
	static const char *const starts[] = { "true", "tar -cf - raw", "cat small.qcow2" };
	struct node *node = NODE();

	close(made_by("head -c 64M /dev/zero | zstd >in; qemu-img create -q -f qcow2 small.qcow2 1M").fd);
	for (size_t i = 0; i < ARRAY_LEN(starts); i++)
		expect_exit(SHELL(node, dir,
				  "(%s | zstd; while cat in; do :; done) | blkctl import v - --size 16M",
				  starts[i]),
			    1, "larger than --size 16 MiB");
	expect_exit(SHELL(node, dir, "qemu-img create -q -f qcow2 in 1T; blkctl import v in --size 1G"), 1,
		    "larger than --size");
	expect_exit(SHELL(node, dir, "qemu-img create -q -f qcow2 in 65T; blkctl import v in"), 1,
		    "limit of 64 TiB");
	expect_exit(SHELL(node, dir, "truncate -s 1T a.raw; tar -Scf in a.raw; blkctl import v in --size 1G"),
		    1, "larger than --size");
	expect_nothing_left(node);
}

/* The zeroes of these tar files, and a long padding, are holes that truncate adds. */
static void zeroes_in_a_tar_file_need_not_fit_the_size(void)
{
	struct node *node = NODE();

	close(made_by("truncate -s 1100M zeroes; tar -cf - raw zeroes | head -c 193K >in; truncate -s 1130M "
		      "in;"
		      "truncate -s 1T zeroes; tar -cf - zeroes | head -c 512 >bomb; truncate -s 1025G bomb")
		      .fd);
	SHELL_OK(node, dir,
		 "blkctl import v in --size 8M; blkctl export v out; debugfs -R 'cat raw' out | cmp - raw;"
		 "debugfs -R 'stat zeroes' out | grep -q 'Size: 1153433600$'");
	expect_exit(SHELL(node, dir, "blkctl import w bomb --size 8M"), 1, "--size 8 MiB is too small");
}

static void a_bomb_does_not_fill_the_scratch_folder(void)
{
	static const char *const bombs[] = { "(tar -cf - raw; yes) | blkctl import v -", "blkctl import v in",
					     "blkctl import v files" };
	struct node *node = NODE();

	if (RUN("unshare", "-rm", "true").status != 0)
		rig_skip("a small filesystem needs a user namespace");
	close(made_by("mkdir small files; yes | head -c 70M >files/a;"
		      "qemu-img create -q -f qcow2 in 1G; qemu-io -c 'write -c 0 100M' in")
		      .fd);
	for (size_t i = 0; i < ARRAY_LEN(bombs); i++)
		expect_exit(SHELL(node, dir,
				  "unshare -rm sh -ec 'mount -t tmpfs -o size=64M tmpfs small; export "
				  "TMPDIR=$PWD/small; %s'",
				  bombs[i]),
			    1, "TMPDIR can name a place with more room");
	expect_nothing_left(node);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(compressed_data_is_whole_only_at_the_end_of_a_member),
		rig_test(a_file_with_tables_is_refused_wherever_it_is_cut),
		rig_test(cut_input_leaves_no_volume),
		rig_test(a_fat_image_from_mformat_is_whole),
		rig_test(a_tar_file_of_one_disk_image_is_that_disk),
		rig_test(size_stops_endless_input),
		rig_test(zeroes_in_a_tar_file_need_not_fit_the_size),
		rig_test(a_bomb_does_not_fill_the_scratch_folder),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
