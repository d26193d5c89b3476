/* Freeing a store that has no room: a directory on a small tmpfs, and a bucket that is over its quota. */
#include <fcntl.h>
#include <sched.h>
#include <string.h>
#include <sys/mount.h>
#include <unistd.h>

#include "base/file.h"
#include "base/mem.h"
#include "tests/promises/cluster.h"

#define GC "gc", "--grace", "0", "--timeout", "60s"

static bool can_mount;

static bool write_text(const char *path, const char *text)
{
	AUTO_CLOSE int fd = open(path, O_WRONLY | O_CLOEXEC);

	return fd >= 0 && write(fd, text, strlen(text)) > 0;
}

/* Mounts are then seen only by this program and its children, and end with them. */
static bool enter_mount_namespace(void)
{
	const char *users = rig_format("0 %u 1", getuid()), *groups = rig_format("0 %u 1", getgid());

	return (unshare(CLONE_NEWNS) == 0 ||
		(unshare(CLONE_NEWUSER | CLONE_NEWNS) == 0 && write_text("/proc/self/setgroups", "deny") &&
		 write_text("/proc/self/uid_map", users) && write_text("/proc/self/gid_map", groups))) &&
	       mount("none", "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0;
}

static struct cluster *cluster_on_tmpfs(void)
{
	struct cluster *cluster = cluster_on_dir();

	if (!can_mount)
		rig_skip("this user may not make a mount namespace");
	RUN_OK("mkdir", cluster->dir);
	assert_int_equal(mount("none", cluster->dir, "tmpfs", 0, "size=24m"), 0);
	return cluster;
}

/* Unmounts the store, so that its folder can be removed at exit. */
static void unmount(const struct cluster *cluster)
{
	assert_int_equal(umount2(cluster->dir, MNT_DETACH), 0);
}

/* Takes all the room that is left but spare_bytes, as another user of the filesystem would. */
static void fill_up(const struct cluster *cluster, uint64_t spare_bytes)
{
	static const char block[4096];
	AUTO_CLOSE int fd =
		open(rig_format("%s/.filler", cluster->dir), O_WRONLY | O_CREAT | O_CLOEXEC, 0600);

	while (write(fd, block, sizeof(block)) > 0)
		;
	assert_int_equal(errno, ENOSPC);
	assert_int_equal(ftruncate(fd, lseek(fd, 0, SEEK_CUR) - (off_t)spare_bytes), 0);
}

static struct replica *make_volume(struct node *node, const char *name, uint64_t size_bytes)
{
	struct replica *replica = sandbox_close(sandbox_create(node, name, size_bytes, size_bytes));

	CTL_OK(node, "detach", name);
	return replica;
}

static void rm_and_gc_free_a_full_directory(void)
{
	struct cluster *cluster = cluster_on_tmpfs();
	struct node *node = cluster_node(cluster, NULL);
	struct replica *kept = make_volume(node, "kept", MIB);

	make_volume(node, "big", 8 * MIB);
	CTL_OK(node, "snapshot", "big@s", "--wait");
	fill_up(cluster, 0);
	node_crash_and_restart(node);
	CTL_OK(node, "rm", "big@s", "--timeout", "60s");
	CTL_OK(node, "rm", "big", "--timeout", "60s");
	assert_true(json_integer_at(CTL_JSON(node, GC), "freed_bytes") >= 8 * (int64_t)MIB);
	make_volume(node, "next", 4 * MIB);
	cluster_check_cold(cluster, "kept", kept);
	unmount(cluster);
}

static void a_checkpoint_that_filled_the_directory_succeeds_after_rm_and_gc(void)
{
	struct cluster *cluster = cluster_on_tmpfs();
	struct node *node = cluster_node(cluster, NULL);
	struct sandbox *disk;

	make_volume(node, "old", 12 * MIB);
	disk = sandbox_create(node, "disk", 12 * MIB, 12 * MIB);
	CTL_REFUSED(node, "blkctl gc", "checkpoint", "disk", "--timeout", "1h");
	CTL_OK(node, "rm", "old");
	CTL_OK(node, GC);
	/* An attempt that began before the room was there may fail once more. */
	WAIT_UNTIL(CTL(node, "checkpoint", "disk").status == 0);
	cluster_check_cold(cluster, "disk", disk->replica);
	unmount(cluster);
}

static void gc_frees_a_full_directory_that_has_no_reserve(void)
{
	struct cluster *cluster = cluster_on_tmpfs();
	struct node *node = cluster_node(cluster, NULL);
	struct replica *kept = make_volume(node, "kept", MIB);
	json_t *report;

	make_volume(node, "garbage", 8 * MIB);
	CTL_OK(node, "rm", "garbage");
	CTL_OK(node, "gc", "--grace", "1h");
	temp_remove(rig_format("%s/.reserve", cluster->dir));
	fill_up(cluster, 0);
	report = CTL_JSON(node, GC);
	assert_true(json_integer_at(report, "freed_bytes") >= 8 * (int64_t)MIB);
	assert_int_equal(json_array_size(json_at(report, "warnings")), 0);
	cluster_check_cold(cluster, "kept", kept);
	unmount(cluster);
}

static void gc_compacts_in_steps_when_there_is_little_room_and_says_so_when_there_is_none(void)
{
	struct cluster *cluster = cluster_on_tmpfs();
	struct node *node = cluster_node(cluster, NULL);
	struct sandbox *sandbox = sandbox_create(node, "disk", 12 * MIB, 12 * MIB);

	CTL_OK(node, "checkpoint", "disk");
	sandbox_scatter(sandbox, &(struct prng){ 1 }, 50);
	CTL_OK(node, "detach", "disk");
	fill_up(cluster, 0);
	assert_contains(json_text_at(CTL_JSON(node, GC), "warnings.0"), "shares packs with live data");
	CTL_REFUSED(node, "shares packs with live data", GC);
	fill_up(cluster, 3 * MIB);
	assert_true(json_integer_at(CTL_JSON(node, GC), "freed_bytes") >= 5 * (int64_t)MIB);
	cluster_check_cold(cluster, "disk", sandbox->replica);
	unmount(cluster);
}

/* Refuses the writes of the nodes behind the proxy, as a bucket does that is at its quota. */
static struct proxy_rule *exceed_quota(struct cluster *cluster)
{
	return PROXY_RULE(cluster->proxy, PROXY_ANSWER, .verbs = PROXY_PUT, .status = 400,
			  .body = "<Error><Code>XMinioAdminBucketQuotaExceeded</Code></Error>");
}

static void gc_frees_a_bucket_over_its_quota_also_after_a_restart(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct node *node = cluster_node(cluster, NULL), *other = cluster_direct_node(cluster);
	struct replica *kept = make_volume(node, "kept", MIB), *pinned = make_volume(node, "image", MIB);
	json_t *report;

	CTL_OK(other, "fork", "image", "scratch", "--ephemeral");
	make_volume(node, "garbage", 2 * MIB);
	CTL_OK(node, "rm", "garbage", "image");
	CTL_OK(node, "gc", "--grace", "1h");
	minio_set_quota(cluster->site, 1);
	node_crash_and_restart(node);

	CTL_REFUSED(node, "--grace 0", "gc", "--timeout", "60s");
	report = CTL_JSON(node, GC);
	assert_in_range(json_integer_at(report, "freed_bytes"), 2 * MIB, 3 * MIB - 1);
	assert_contains(json_text_at(report, "warnings.0"), "full");
	CTL_REFUSED(node, "quota", GC);
	minio_set_quota(cluster->site, 0);
	cluster_check_cold(cluster, "kept", kept);
	replica_check_export(pinned, other, "scratch");
}

/* Refuses writes until the command has deleted the reserve, as a bucket would that counts exactly. */
static void run_in_a_bucket_just_at_its_quota(struct cluster *cluster, struct node *node,
					      const char *const *args)
{
	struct proxy_rule *full = exceed_quota(cluster);
	struct proxy_rule *held =
		PROXY_RULE(cluster->proxy, PROXY_HOLD, .verbs = PROXY_DELETE, .prefix = "reserve");
	struct process *command = node_begin(node, args);

	WAIT_UNTIL(proxy_hits(held) > 0 || !process_is_running(command));
	proxy_remove(full);
	proxy_remove(held);
	assert_int_equal(process_wait(command), 0);
}

/* The watermark in the node's record spares the garbage, so nothing can be freed without a write. */
static void gc_uses_the_reserve_of_a_bucket_and_then_puts_it_back(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct node *node = cluster_node(cluster, NULL);
	struct sandbox *disk;

	assert_int_equal(proxy_count(cluster->proxy, PROXY_PUT, "reserve").bytes_up, MIB);
	disk = sandbox_create(node, "disk", MIB, MIB);
	for (int repeat = 0; repeat < 3; repeat++) {
		sandbox_write(disk, 0, MIB);
		CTL_OK(node, "checkpoint", "disk");
	}
	proxy_reset_counts(cluster->proxy);
	run_in_a_bucket_just_at_its_quota(cluster, node, LIST(GC));
	assert_int_equal(proxy_count(cluster->proxy, PROXY_DELETE, "packs/").requests, 2);
	assert_int_equal(json_integer_at(CTL_JSON(node, GC), "freed_bytes"), 0);
	assert_int_equal(proxy_count(cluster->proxy, PROXY_PUT, "reserve").bytes_up, MIB);
	cluster_check_cold(cluster, "disk", disk->replica);
}

static void rm_uses_the_reserve_of_a_bucket(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct node *node = cluster_node(cluster, NULL);

	make_volume(node, "disk", MIB);
	run_in_a_bucket_just_at_its_quota(cluster, node, LIST("rm", "disk"));
	assert_int_equal(json_array_size(json_at(CTL_JSON(node, "list"), "items")), 0);
}

static void gc_frees_what_a_busy_disk_overwrote_in_a_bucket_far_over_its_quota(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct node *node = cluster_node(cluster, NULL);
	struct sandbox *disk = sandbox_create(node, "disk", 8 * MIB, MIB);

	CTL_OK(node, "checkpoint", "disk");
	for (int repeat = 0; repeat < 2; repeat++) {
		sandbox_write(disk, 0, 8 * MIB);
		CTL_OK(node, "checkpoint", "disk");
	}
	minio_set_quota(cluster->site, 1);
	assert_true(json_integer_at(CTL_JSON(node, GC), "freed_bytes") >= 9 * (int64_t)MIB);
	minio_set_quota(cluster->site, 0);
	cluster_check_cold(cluster, "disk", disk->replica);
}

/* Not even a tombstone can be written. The test fails if `rm` waits for its timeout before it says so. */
static void rm_in_a_bucket_over_its_quota_says_what_to_do(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct node *node = cluster_node(cluster, NULL);

	make_volume(node, "detached", MIB);
	sandbox_create(node, "attached", MIB, MIB);
	CTL_OK(node, "checkpoint", "attached");
	minio_set_quota(cluster->site, 1);
	CTL_REFUSED(node, "raise its quota", "rm", "detached", "--timeout", "1h");
	CTL_REFUSED(node, "raise its quota", "rm", "--force", "attached", "--timeout", "1h");
	minio_set_quota(cluster->site, 0);
	CTL_OK(node, "rm", "detached");
	WAIT_UNTIL(json_array_size(json_at(CTL_JSON(node, "list"), "items")) == 0);
}

static void gc_that_cannot_write_misses_no_fork_that_is_made_while_it_reads(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct node *node = cluster_node(cluster, NULL), *writer = cluster_direct_node(cluster);
	struct replica *replica = make_volume(writer, "disk", MIB);
	struct proxy_rule *held;
	struct process *gc;

	make_volume(writer, "garbage", MIB);
	CTL_OK(writer, "rm", "garbage");
	CTL_OK(writer, "gc", "--grace", "1h");
	exceed_quota(cluster);
	held = PROXY_RULE(cluster->proxy, PROXY_HOLD, .verbs = PROXY_GET, .prefix = "heads/disk");
	gc = node_begin(node, LIST(GC));
	WAIT_UNTIL(proxy_hits(held) > 0 || !process_is_running(gc));
	CTL_OK(writer, "fork", "disk", "clone", "--wait");
	CTL_OK(writer, "rm", "disk");
	CTL_OK(writer, "drain");
	proxy_remove(held);
	assert_int_equal(process_wait(gc), 0);
	cluster_check_cold(cluster, "clone", replica);
}

/* The paused run is on a retired node, so no watermark spares its copy. */
static void gc_that_cannot_write_spares_the_copy_of_a_paused_compaction(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct proxy *slow_proxy = proxy_start(cluster->site);
	struct node *slow = NODE(.store = cluster->url, .env = proxy_site(slow_proxy).env);
	struct node *node = cluster_node(cluster, NULL);
	struct sandbox *sandbox = sandbox_create(node, "disk", MIB, MIB);
	struct proxy_rule *held = PROXY_RULE(slow_proxy, PROXY_HOLD, .verbs = PROXY_PUT, .prefix = "moved/");
	struct process *gc;

	CTL_OK(node, "checkpoint", "disk");
	sandbox_scatter(sandbox, &(struct prng){ 1 }, 50);
	CTL_OK(node, "detach", "disk");
	make_volume(node, "garbage", MIB);
	CTL_OK(node, "rm", "garbage");
	gc = node_begin(slow, LIST("gc", "--grace", "0"));
	WAIT_UNTIL(proxy_hits(held) > 0);
	CTL_OK(node, "retire", slow->spec.name);
	exceed_quota(cluster);
	assert_true(json_integer_at(CTL_JSON(node, GC), "freed_bytes") >= (int64_t)MIB);
	proxy_remove(held);
	assert_int_equal(process_wait(gc), 0);
	cluster_check_cold(cluster, "disk", sandbox->replica);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(rm_and_gc_free_a_full_directory),
		rig_test(a_checkpoint_that_filled_the_directory_succeeds_after_rm_and_gc),
		rig_test(gc_frees_a_full_directory_that_has_no_reserve),
		rig_test(gc_compacts_in_steps_when_there_is_little_room_and_says_so_when_there_is_none),
		rig_test(gc_frees_a_bucket_over_its_quota_also_after_a_restart),
		rig_test(gc_uses_the_reserve_of_a_bucket_and_then_puts_it_back),
		rig_test(rm_uses_the_reserve_of_a_bucket),
		rig_test(gc_frees_what_a_busy_disk_overwrote_in_a_bucket_far_over_its_quota),
		rig_test(rm_in_a_bucket_over_its_quota_says_what_to_do),
		rig_test(gc_that_cannot_write_misses_no_fork_that_is_made_while_it_reads),
		rig_test(gc_that_cannot_write_spares_the_copy_of_a_paused_compaction),
	};

	can_mount = enter_mount_namespace();
	return cmocka_run_group_tests(tests, NULL, NULL);
}
