/*
 * The slow tests of `blkd --check`: those that wait out its timeouts, and those that run in a guest, where
 * the test can change sysctls and make filesystems.
 */
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/daemon/findings.h"
#include "tests/guest/guest.h"
#include "tests/objstore/proxy.h"
#include "tests/rig/host.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"

static struct process *start_at(struct proxy *proxy)
{
	return findings_start(
		node_new((struct node_spec){ .store = proxy_site(proxy).url, .env = proxy_site(proxy).env }));
}

/* The cases run in parallel, since each only waits. */
static void it_ends_although_the_store_or_a_file_never_answers(void)
{
	struct proxy *silent = proxy_start(minio_site("")), *refusing = proxy_start(minio_site(""));
	struct proxy *no_listing = proxy_start(minio_site(""));
	const char *pipe_path = temp_path("key");
	struct process *checks[4];
	json_t *report;

	PROXY_RULE(silent, PROXY_SILENCE);
	PROXY_RULE(no_listing, PROXY_SILENCE, PROXY_LIST);
	proxy_refuse(refusing, true);
	assert_int_equal(mkfifo(pipe_path, 0600), 0);
	checks[0] = start_at(silent);
	checks[1] = start_at(refusing);
	checks[2] = start_at(no_listing);
	checks[3] = findings_start(node_new((struct node_spec){ .options = LIST("--key-file", pipe_path) }));
	for (size_t i = 0; i < 2; i++) {
		report = findings_finish(checks[i]);
		expect_finding(report, "store.access", "failure", "timed out");
		expect_finding(report, "store.deletion", "warning", "stays if its write arrived");
		expect_finding(report, "clock.store", "warning", "not tested");
	}
	report = findings_finish(checks[2]);
	expect_finding(report, "store.listing", "failure", "timed out");
	expect_finding(report, "store.deletion", "ok", "");
	assert_int_equal(proxy_count(no_listing, PROXY_DELETE, "probe/").requests, 1);
	expect_finding(findings_finish(checks[3]), "check", "failure", "key and token files has not ended");
}

/* The guest sees the host's root filesystem, read-only, and its /dev/shm is a tmpfs. */
#define CHROOT "chroot /mnt /usr/bin/env PATH=/usr/bin:/usr/sbin:/bin:/sbin "
#define OPTIONS " --socket /dev/shm/api.sock --store file:///dev/shm/store --cache-size 64M --data-dir "
#define OVERWRITE "dd if=/dev/zero bs=1M count=64 conv=notrunc,fsync of=/mnt/dev/shm/b/"

static json_t *findings_in(struct guest *guest, const char *data_dir, const char *options)
{
	struct output output = guest_run(guest, rig_format(CHROOT "%s --check --json" OPTIONS "%s %s",
							   program_need("blkd"), data_dir, options));

	return findings_parse(output.out, output.status);
}

/* Starts a daemon, runs a command beside it, and stops it. Returns all that both printed. */
static const char *beside_daemon(struct guest *guest, const char *data_dir, const char *command)
{
	return guest_check(guest,
			   CHROOT
			   "%s" OPTIONS "%s & daemon=$!; export BLKD_SOCKET=/dev/shm/api.sock; "
			   "until " CHROOT
			   "%s status >/dev/null 2>&1; do kill -0 $daemon || exit; sleep 1; done; " CHROOT
			   "%s; kill $daemon; wait $daemon",
			   program_need("blkd"), data_dir, program_need("blkctl"), command);
}

static struct guest *guest_with_btrfs(void)
{
	const char *modules = rig_keep(realpath("build/kernel/generic", NULL));
	struct guest *guest;

	program_need("mkfs.btrfs");
	guest = GUEST(.with_kvm = true);
	guest_check(guest, CHROOT "modprobe -d %s -a crc32c_generic loop btrfs", modules);
	guest_check(guest, CHROOT "sh -c 'cd /dev/shm && mkdir b && truncate -s 512M image && "
				  "mkfs.btrfs -q image && mount -o loop image b'");
	return guest;
}

static void on_btrfs_the_cache_file_is_not_copied_on_write(void)
{
	struct guest *guest = guest_with_btrfs();
	json_t *report = findings_in(guest, "/dev/shm/b/data", "");
	const char *said;

	expect_finding(report, "kvm.device", "ok", "");
	expect_finding(report, "kvm.hardware", "ok", "svm");
	expect_finding(report, "cache.filesystem", "ok", "btrfs");
	expect_finding(report, "cache.preallocation", "ok", "");
	expect_finding(report, "cache.fast_reads", "ok", "");
	assert_string_equal(guest_check(guest, "ls -A /mnt/dev/shm/b"), "");

	/* The folder passes its flag for compression on to new files. */
	guest_check(guest, CHROOT "chattr +c /dev/shm/b");
	said = beside_daemon(guest, "/dev/shm/b/data",
			     rig_format("%s --check" OPTIONS "/dev/shm/b/data", program_need("blkd")));
	assert_contains(said, "data_dir.in_use");
	assert_null(strstr(said, "on write"));
	assert_contains(guest_check(guest, CHROOT "lsattr -l /dev/shm/b/data/cache"), "No_COW");

	/* A copy is like the file of an earlier release. */
	guest_check(guest, CHROOT "chattr -c /dev/shm/b");
	guest_check(guest, CHROOT "cp -r --reflink=never --sparse=never /dev/shm/b/data /dev/shm/b/copy");
	expect_finding(findings_in(guest, "/dev/shm/b/copy", ""), "cache.preallocation", "warning",
		       "on write");
	assert_contains(beside_daemon(guest, "/dev/shm/b/copy", "true"), "warning: btrfs copies");

	guest_run(guest, "sync; for size in 64M 4M 256K; do while fallocate -l $size "
			 "/mnt/dev/shm/b/filler$((++i)); do :; done; sync; done");
	guest_check(guest, "for i in 1 2; do " OVERWRITE "data/cache || exit; done");
	assert_contains(guest_run(guest, OVERWRITE "copy/cache").out, "No space left");
}

static void the_kernels_own_limits_are_found(void)
{
	struct guest *guest = GUEST(.with_kvm = true);
	json_t *report;

	guest_check(guest, "cd /proc/sys && echo 100 >fs/aio-max-nr && echo 20000 >vm/max_map_count && "
			   "rm /dev/kvm && cd /sys/fs && mount -t cgroup2 none cgroup && cd cgroup && "
			   "echo +memory >cgroup.subtree_control && mkdir small && "
			   "echo 1G >small/memory.max && echo 1 >small/cgroup.procs");
	report = findings_in(guest, "/dev/shm/data", "--io-engine aio --memory 2G");
	expect_finding(report, "kvm.device", "warning", "load kvm_intel or kvm_amd");
	expect_finding(report, "engine.aio", "failure", "0 of 100 are taken; raise the sysctl fs.aio-max-nr");
	expect_finding(report, "limits.mappings", "warning", "only 20000");
	expect_finding(report, "limits.memory", "warning", "its cgroup allows only 1 GiB");
	expect_finding(report, "clock.sync", "warning", "not synchronised");
	expect_finding(findings_in(guest, "/dev/shm/data", ""), "cache.fast_reads", "ok", "");
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		rig_test(on_btrfs_the_cache_file_is_not_copied_on_write),
		rig_test(the_kernels_own_limits_are_found),
		rig_test(it_ends_although_the_store_or_a_file_never_answers),
	};

	if (argc == 2)
		cmocka_set_test_filter(argv[1]);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
