/* import and export: every form of image, pipes, holes, and what a failure leaves behind. */
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/mem.h"
#include "tests/blkctl/expect.h"
#include "tests/rig/host.h"
#include "tests/rig/prng.h"

/* A folder whose file "raw" has 4 MiB, with data at both ends. */
static const char *dir_with_image(void)
{
	const char *dir = temp_dir();
	uint8_t *data = rig_keep(mem_zalloc(4 * MIB, 1));

	prng_fill(&(struct prng){ 1 }, data + 512, 300 * KIB);
	prng_fill(&(struct prng){ 2 }, data + 3 * MIB, 100 * KIB);
	temp_write(rig_format("%s/raw", dir), data, 4 * MIB);
	return dir;
}

static void expect_nothing_left(struct node *node, const char *dir)
{
	assert_int_equal(json_array_size(json_at(CTL_JSON(node, "list"), "items")), 0);
	assert_string_equal(
		RUN_OK("find", dir, "-mindepth", "1", "-name", "blkctl-*", "-o", "-name", "*.part"), "");
}

static void every_form_imports_to_the_same_bytes(void)
{
	static const char *const forms[] = {
		"cp raw in",
		"qemu-img convert -c -O qcow2 raw in",
		"qemu-img convert -O vmdk raw in",
		"qemu-img convert -O vmdk -o subformat=streamOptimized raw in",
		"qemu-img convert -O vhdx raw in",
		"gzip <raw >in",
		"xz -0 <raw >in",
		"zstd <raw >in",
		"bzip2 <raw >in",
		"qemu-img convert -O qcow2 raw q; xz -0 <q >in",
	};
	struct node *node = NODE();
	const char *dir = dir_with_image();

	program_need("qemu-img");
	for (size_t i = 0; i < ARRAY_LEN(forms); i++)
		SHELL_OK(node, dir,
			 "rm -f in; %s; blkctl import file%zu in; blkctl export file%zu out; cmp raw out;"
			 "cat in | blkctl import pipe%zu -; blkctl export pipe%zu - | cmp - raw",
			 forms[i], i, i, i, i);
	SHELL_OK(node, dir,
		 "blkctl export file0 a:b.qcow2; qemu-img compare -f raw -F qcow2 raw ./a:b.qcow2");
	SHELL_OK(node, dir, "blkctl import bytes q --format raw; blkctl export bytes - | cmp -n 100000 - q");
}

static void folders_and_tar_files_become_ext4(void)
{
	struct node *node = NODE();
	const char *dir = temp_dir();

	SHELL_OK(
		node, dir,
		"mkdir -p root/bin; echo hello >root/bin/tool; chmod 4751 root/bin/tool; ln -s bin root/sbin;"
		"tar -czf root.tgz --owner=1234 --group=5678 -C root .; blkctl import folder root;"
		"cat root.tgz | blkctl import tar - --size 32M; blkctl export folder f; blkctl export tar t;"
		"e2fsck -fn f; e2fsck -fn t; test $(stat -c %%s t) = 33554432");
	assert_string_equal(SHELL_OK(node, dir, "debugfs -R 'cat sbin/tool' f; debugfs -R 'cat bin/tool' t"),
			    "hello\nhello\n");
	assert_contains(squeezed(SHELL_OK(node, dir, "debugfs -R 'ls -p bin' t")), "/104751/1234/5678/tool/");
	assert_string_equal(RUN_OK("find", dir, "-mindepth", "1", "-name", "blkctl-*"), "");
}

static void holes_cost_nothing_and_odd_sizes_are_padded(void)
{
	struct node *node = NODE();
	const char *dir = dir_with_image();
	struct stat file;

	SHELL_OK(node, dir,
		 "dd if=raw of=huge bs=1M seek=500000 status=none; truncate -s 1T huge;"
		 "blkctl import huge huge; blkctl export huge out; cmp -i 500000M:0 -n 4M out raw");
	assert_int_equal(stat(rig_format("%s/out", dir), &file), 0);
	assert_int_equal(file.st_size, TIB);
	assert_true(file.st_blocks * 512 < 2 * 1024 * 1024);
	assert_contains(SHELL(node, dir, "head -c 1000 raw | blkctl import odd -").err, "padded");
	assert_int_equal(CTL(node, "export", "odd", "-").out_len, 1024);
	assert_int_equal(json_integer_at(CTL_JSON(node, "import", "grown", rig_format("%s/raw", dir),
						  "--size", "1G", "--label", "a=b&c d", "--expires", "1h"),
					 "size_bytes"),
			 GIB);
	assert_string_equal(json_text_at(CTL_JSON(node, "info", "grown"), "labels.a"), "b&c d");
}

static void a_bad_image_is_refused_and_leaves_nothing(void)
{
	static const char *const cases[][2] = {
		{ "blkctl import a absent", "cannot open absent" },
		{ "blkctl import a /dev/null", "empty" },
		{ "blkctl import a raw --size 1M", "larger than" },
		{ "yes | blkctl import a - --size 1M", "larger than" },
		{ "blkctl import a raw --format qcow2", "not a qcow2 image" },
		{ "gzip <raw | head -c 350000 | blkctl import a -", "cut short" },
		{ "qemu-img convert -O qcow2 raw in; truncate -s 500K in; blkctl import a in", "cut short" },
		{ "qemu-img convert -O vmdk raw in; truncate -s 300K in; blkctl import a in",
		  "cannot import" },
		{ "qemu-img create -q -f qcow2 -b raw -F raw in; blkctl import a in", "never followed" },
		{ "qemu-img create -q -f qcow2 -o data_file=data in 1M; blkctl import a in",
		  "never followed" },
		{ "qemu-img create -q -f vmdk -o subformat=monolithicFlat in 1M; blkctl import a in",
		  "never followed" },
		{ "qemu-img convert -O vmdk raw p; qemu-img create -q -f vmdk -b $PWD/p -F vmdk in; blkctl "
		  "import a in",
		  "never followed" },
		{ "qemu-img convert -O vpc raw in; blkctl import a in", "--format raw" },
		{ "qemu-img convert -O vhdx raw in; truncate -s 8500K in; blkctl import a in",
		  "cannot import" },
		{ "qemu-img convert -O vdi raw in; blkctl import a in", "looks like vdi" },
		{ "qemu-img convert -O vmdk -o subformat=streamOptimized raw in; truncate -s 300K in; blkctl "
		  "import a in",
		  "cannot import" },
		{ "tar -cf - raw | head -c 300000 | blkctl import a -", "cut short" },
	};
	struct node *node = NODE();
	const char *dir = dir_with_image();

	for (size_t i = 0; i < ARRAY_LEN(cases); i++)
		expect_exit(SHELL(node, dir, "rm -f in; %s", cases[i][0]), 1, cases[i][1]);
	expect_nothing_left(node, dir);
}

/* Starts an import that has read all of `start`, and is waiting for more. */
static struct process *begin_import(struct node *node, const char *dir, const char *start, int *write_end)
{
	struct process_spec command = shell_command(node, dir, "exec blkctl import a -");
	char *data = rig_keep(mem_zalloc(4 * MIB, 1));
	struct process *import;
	int ends[2];

	assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
	command.stdin_fd = ends[0];
	import = process_start(command);
	close(ends[0]);
	str_copy(data, MIB, start);
	assert_int_equal(fd_write_all(ends[1], data, 4 * MIB), 0);
	*write_end = ends[1];
	return import;
}

static void an_interrupted_import_leaves_nothing(void)
{
	struct node *node = NODE();
	const char *dir = dir_with_image();
	int fd;

	assert_int_equal(process_stop(begin_import(node, dir, "QFI\xfb", &fd), SIGINT), 128 + SIGINT);
	close(fd);
	assert_int_equal(process_stop(begin_import(node, dir, "raw bytes", &fd), SIGKILL), 128 + SIGKILL);
	close(fd);
	expect_nothing_left(node, dir);
	WAIT_UNTIL(SHELL(node, dir, "blkctl import a raw").status == 0);
}

static void a_failed_export_keeps_the_old_file(void)
{
	struct node *node = NODE(.store = store_dir_url()), *cold = NODE(.store = node->spec.store);
	const char *dir = dir_with_image(), *pack;

	SHELL_OK(node, dir, "blkctl import a raw; echo old >out");
	expect_exit(SHELL(node, dir, "blkctl export a - >/dev/full"), 1, "No space left");
	expect_exit(SHELL(node, dir, "blkctl export a absent/out"), 1, "cannot write absent/out");
	pack = json_text_at(CTL_JSON(node, "extents", "a"), "extents.0.pack");
	SHELL_OK(node, node->spec.store + strlen("file://"),
		 "printf damage | dd of=%s bs=1 seek=100000 conv=notrunc", pack);
	expect_exit(SHELL(cold, dir, "blkctl export a out"), 1, "checksum");
	assert_string_equal(SHELL_OK(node, dir, "cat out; ls"), "old\nout\nraw\n");
	assert_int_not_equal(
		RUN("curl", "-fs", "--unix-socket", cold->socket, "http://blkd/v1/volumes/a/image").status,
		0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(every_form_imports_to_the_same_bytes),
		rig_test(folders_and_tar_files_become_ext4),
		rig_test(holes_cost_nothing_and_odd_sizes_are_padded),
		rig_test(a_bad_image_is_refused_and_leaves_nothing),
		rig_test(an_interrupted_import_leaves_nothing),
		rig_test(a_failed_export_keeps_the_old_file),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
