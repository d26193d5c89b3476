/*
 * Long tests of sandbox snapshots: a chain across nodes with fio running, kills, a series, forks and a hang.
 */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/rig/host.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"
#include "tests/vmm-shim/saving.h"

/* Each pass writes, and reads back into pages that the next pass uses for something else. */
#define FIO_PASS                                                                                             \
	"fio --max-jobs=2 --name=v --filename=/dev/vdc --size=4m --direct=1 --ioengine=libaio --iodepth=16 " \
	"--rw=randwrite "                                                                                    \
	"--bsrange=4k-64k --verify=crc32c --verify_fatal=1 --verify_backlog=32 --verify_state_save=0 "       \
	"--randseed=$pass"

enum {
	FORKS = 4
};

static struct node *start_node(const char *store)
{
	return NODE(.store = store, .cache_size = "256M");
}

static const char *image_with_fio(void)
{
	const char *tree = temp_dir(), *image = temp_path("root.raw");

	RUN_OK("cpio", "--quiet", "-i", "--no-preserve-owner", "-D", tree, "-F", "build/guest/fio.cpio",
	       "--nonmatching", "modules*", "init");
	RUN_OK("mke2fs", "-q", "-t", "ext4", "-d", tree, image, "200M");
	temp_remove(tree);
	return image;
}

static struct sandbox boot(struct node *node, const char *image, const char *memory)
{
	struct sandbox box;

	CTL_OK(node, "import", "root", image);
	temp_remove(image);
	CTL_OK(node, "create", "counts", "--size", "1G");
	CTL_OK(node, "create", "scratch", "--size", "1G");
	box = sandbox_run((struct process_spec){ 0 },
			  LIST("--cpus", "2", "--memory", memory, "--socket", node->socket, "--volume",
			       "root", "--volume", "counts", "--volume", "scratch"));
	sandbox_await_boot(&box);
	counter_start(&box);
	return box;
}

static const char *count_fio_reads(const struct sandbox *box)
{
	return sandbox_check(box, "cat /dev/shm/fio.failure 2>/dev/null && exit 1; read reads rest "
				  "</sys/block/vdc/stat; echo $((reads / 64))");
}

/* Under nested emulation fio may need minutes to start, and each poll takes CPU time from it. */
static void await_fio_progress(const struct sandbox *box)
{
	const char *before = count_fio_reads(box);

	for (unsigned looks = 0; (rig_sleep_ms(3000), strcmp(count_fio_reads(box), before) == 0); looks++)
		assert_true(looks < 100);
}

/* Kills the machine first: the nested rig has one CPU, and the daemon's uploads yield to a busy guest. */
static void destroy_with_its_node(const struct sandbox *box, struct node *node, const char *snapshot)
{
	process_stop(box->process, SIGKILL);
	CTL_OK(node, "checkpoint", snapshot);
	node_wipe(node);
}

static void a_chain_of_ten_keeps_memory_and_disks_in_step(void)
{
	const char *store = store_dir_url();
	struct node *node = start_node(store);
	struct sandbox box = boot(node, image_with_fio(), "256M");
	unsigned count = 0;

	sandbox_check(
		&box,
		"cd /dev/shm; echo 'while " FIO_PASS
		" --loops=1000 >fio.log 2>&1; do pass=$((pass + 1)); done; cp fio.log fio.failure' >verify;"
		"pass=1 setsid sh verify </dev/null >/dev/null 2>&1 &");
	await_fio_progress(&box);
	for (unsigned link = 1; link <= 10; link++) {
		const char *name = rig_format("link%u", link);
		json_t *cost = SNAPSHOT(&box, name);
		unsigned next;

		destroy_with_its_node(&box, node, name);
		node = start_node(store);
		box = RESTORE(node, name);
		next = counter_await_progress(&box);
		await_fio_progress(&box);
		printf("  %s: %.1f MiB of memory written, and the count is %u\n", name,
		       (double)json_integer_at(cost, "memory_written_bytes") / MIB, next);
		fflush(stdout);
		assert_true(next > count);
		count = next;
	}
	assert_string_equal(
		BLKVM(&box, "exec", "sh", "-c", "dmesg | grep -E 'I/O error|EXT4-fs error|not a head|BUG'")
			.out,
		"");
	sandbox_halt(&box);
}

enum victim {
	KILL_MONITOR,
	KILL_DAEMON,
	KILL_CLIENT,
};

static int64_t count_taken(struct node *node)
{
	json_t *latest = CTL_JSON(node, "info", "series");

	assert_int_equal(json_array_size(json_at(latest, "parts")), 4);
	return json_integer_at(latest, "number");
}

/* Takes an undisturbed snapshot, and returns how long that took. */
static uint64_t take_whole(const struct sandbox *box)
{
	uint64_t start_ns;

	sandbox_check(box, "dd if=/dev/urandom of=/dev/shm/noise bs=1M count=2");
	start_ns = rig_now_ns();
	SNAPSHOT(box, "series", "--keep", "2");
	return rig_now_ns() - start_ns;
}

/*
 * Kills a process during a snapshot. A machine that survives must go on, and its next snapshot must be right.
 */
static void kill_during_one(struct node *node, struct sandbox *box, enum victim victim, unsigned percent)
{
	uint64_t whole_ns = take_whole(box);
	int64_t before = count_taken(node), after;
	struct process *client;
	int status;

	sandbox_check(box, "dd if=/dev/urandom of=/dev/shm/noise bs=1M count=2");
	client = process_start(snapshot_command(box, LIST("series", "--keep", "2")));
	rig_sleep_ms(whole_ns / NS_PER_MS * percent / 100);
	if (victim == KILL_DAEMON) {
		node_kill(node);
		node_start(node);
	} else if (victim == KILL_MONITOR || process_is_running(client)) {
		process_stop(victim == KILL_MONITOR ? box->process : client, SIGKILL);
	}
	status = process_wait(client);
	after = count_taken(node);
	printf("  %s killed at %u%%: status %d, %s  %s",
	       (const char *[]){ "blkvm", "blkd", "the client" }[victim], percent, status,
	       after > before ? "taken" : "not taken", status == 1 ? process_log(client) : "\n");
	fflush(stdout);
	assert_in_range(after, before + (status == 0), before + 1);
	if (victim != KILL_MONITOR) {
		struct sandbox latest = RESTORE(node, "series", "--rm");

		counter_await_progress(&latest);
		sandbox_halt(&latest);
		counter_await_progress(box);
		take_whole(box);
		sandbox_halt(box);
	}
	*box = RESTORE(node, "series", "--rm");
	counter_await_progress(box);
	take_whole(box);
}

static struct sandbox lose_the_daemon_while_loading(struct node *node)
{
	struct sandbox box = RESTORE(node, "series", "--rm");

	WAIT_UNTIL(strstr(process_log(box.process), "restored"));
	node_kill(node);
	return box;
}

static void a_restore_waits_for_its_daemon_but_heeds_a_signal(struct node *node)
{
	struct sandbox box = lose_the_daemon_while_loading(node);

	assert_int_equal(process_stop(box.process, SIGTERM), 128 + SIGTERM);
	node_start(node);
	box = lose_the_daemon_while_loading(node);
	node_start(node);
	counter_await_progress(&box);
	sandbox_halt(&box);
}

static void a_kill_at_any_point_leaves_a_whole_snapshot(void)
{
	unsigned points = 8;
	struct node *node = start_node(store_dir_url());
	struct sandbox box = boot(node, sandbox_root_image(NULL), "256M");

	take_whole(&box);
	for (unsigned point = 1; point <= points; point++) {
		kill_during_one(node, &box, KILL_MONITOR, 110 * point / points);
		kill_during_one(node, &box, KILL_DAEMON, 110 * point / points);
	}
	kill_during_one(node, &box, KILL_CLIENT, 60);
	sandbox_halt(&box);
	STEP(a_restore_waits_for_its_daemon_but_heeds_a_signal(node));
	CTL_OK(node, "checkpoint", "series");
	CTL_OK(node, "verify", "series");
}

static void a_snapshot_of_disks_alone_is_booted(void)
{
	struct node *node = start_node(store_dir_url());
	struct sandbox box = boot(node, sandbox_root_image(NULL), "256M");

	sandbox_check(&box, "echo kept >/note");
	SNAPSHOT(&box, "disks", "--scope", "disk");
	sandbox_halt(&box);
	box = RESTORE(node, "disks", "--rm", "--memory", "256M", "--cmdline", SANDBOX_CMDLINE);
	sandbox_await_boot(&box);
	assert_string_equal(sandbox_check(&box, "cat /note; ls /dev/shm"), "kept");
	sandbox_stop(&box);
}

static void saves_only_its_disks(const struct sandbox *box, struct node *node)
{
	const char *image = temp_path("root.raw");

	sandbox_check(box, "echo 'not synced' >/note");
	assert_ptr_equal(json_at(SNAPSHOT(box, "disks", "--scope", "disk"), "frozen"), json_true());
	assert_int_equal(json_array_size(json_at(CTL_JSON(node, "info", "disks"), "parts")), 3);
	CTL_OK(node, "export", "disks@disk0", image);
	assert_string_equal(RUN_OK("debugfs", "-R", "cat /note", image), "not synced\n");
	sandbox_check(box, "echo thawed >/note");
}

static void stays_paused_if_it_was(const struct sandbox *box)
{
	sandbox_tell(box, "PATCH", "/vm", "{'state': 'Paused'}");
	SNAPSHOT(box, "paused", "--wait");
	assert_contains(sandbox_request(box, "GET", "/", NULL), "Paused");
	sandbox_tell(box, "PATCH", "/vm", "{'state': 'Resumed'}");
}

/* Restores without capabilities or /dev/userfaultfd. The kernel may still allow anybody a userfaultfd. */
static struct sandbox restore_without_userfaultfd(struct node *node, const char *name)
{
	struct sandbox box = { .api = temp_path("api.sock") };

	box.process = process_start((struct process_spec){
		.argv = LIST("unshare", "--mount", "sh", "-ec",
			     ("[ ! -e /dev/userfaultfd ] || mount --bind /dev/null /dev/userfaultfd; exec "
			      "setpriv --bounding-set=-all \"$@\""),
			     "sh", program_need("blkvm"), "restore", name, "--rm", "--run-as", "0",
			     "--socket", node->socket, "--api-sock", box.api) });
	WAIT_UNTIL((process_check(box.process), strstr(process_log(box.process), "restored")));
	if (temp_read("/proc/sys/vm/unprivileged_userfaultfd", NULL)[0] == '0')
		assert_contains(process_log(box.process), "userfaultfd is not permitted");
	return box;
}

static void forks_diverge(struct node *node)
{
	const char *volumes = CTL_OK(node, "list"), *drawn[FORKS];
	struct sandbox pool = pool_start(node, "quiet", 1);
	struct sandbox forks[FORKS] = { pool_claim(&pool), pool_claim(&pool), RESTORE(node, "quiet", "--rm"),
					restore_without_userfaultfd(node, "quiet") };

	assert_string_not_equal(forks[0].api, forks[1].api);
	pool_await_ready(&pool, 1);
	sandbox_stop(&pool);
	for (size_t i = 0; i < FORKS; i++) {
		drawn[i] = sandbox_check(&forks[i],
					 "tee -a /drawn /dev/shm/drawn </proc/sys/kernel/random/uuid");
		for (size_t other = 0; other < i; other++)
			assert_string_not_equal(drawn[i], drawn[other]);
	}
	for (size_t i = 0; i < FORKS; i++) {
		assert_string_equal(sandbox_check(&forks[i],
						  "cd /dev/shm; md5sum -cs sums; dd if=/drawn iflag=direct "
						  "status=none | cmp - drawn; cat drawn"),
				    drawn[i]);
		sandbox_halt(&forks[i]);
	}
	assert_int_equal(count_lines(CTL_OK(node, "list")), count_lines(volumes));
}

static void is_saved_again_and_again_until_its_node_dies(const struct sandbox *box, struct node *node)
{
	SNAPSHOT(box, "series", "--every", "1s", "--keep", "2");
	WAIT_UNTIL((rig_sleep_ms(1000), count_taken(node) >= 3));
	destroy_with_its_node(box, node, "series");
	WAIT_UNTIL(!path_exists(box->api) && !path_exists(rig_format("%s.snap", box->api)));
}

static void a_series_is_resumed_and_forked_on_another_node(void)
{
	const char *store = store_dir_url();
	struct node *node = start_node(store);
	struct sandbox box = boot(node, sandbox_root_image(NULL), "256M");
	unsigned count;

	sandbox_check(&box, "cd /dev/shm; dd if=/dev/urandom of=noise bs=1M count=2; md5sum noise >sums");
	STEP(saves_only_its_disks(&box, node));
	STEP(stays_paused_if_it_was(&box));
	count = counter_await_progress(&box);
	STEP(is_saved_again_and_again_until_its_node_dies(&box, node));
	node = start_node(store);
	box = RESTORE(node, "series", "--rm");
	assert_true(counter_await_progress(&box) > count);
	counter_stop(&box);
	SNAPSHOT(&box, "quiet");
	sandbox_halt(&box);
	STEP(forks_diverge(node));
}

static int64_t latest_of_job(struct node *node)
{
	rig_sleep_ms(1000);
	return json_integer_at(CTL_JSON(node, "info", "job"), "number");
}

/* Reads stdout to its end, which must come while the machine runs. */
static json_t *restore_as_json(struct node *node, const char *ref, struct sandbox *box)
{
	int ends[2];
	json_t *result;

	assert_return_code(pipe2(ends, O_CLOEXEC), 0);
	box->api = temp_path("api.sock");
	box->process = process_start(
		(struct process_spec){ .argv = LIST("blkvm", "restore", ref, "--json", "--socket",
						    node->socket, "--api-sock", box->api),
				       .stdout_fd = ends[1] });
	close(ends[1]);
	result = json_loadfd(ends[0], 0, NULL);
	close(ends[0]);
	assert_non_null(result);
	return result;
}

static void a_restored_machine_goes_on_with_its_series_until_another_does(void)
{
	struct node *node = start_node(store_dir_url());
	struct sandbox box = boot(node, sandbox_root_image(NULL), "256M"), branch;
	int64_t latest;

	counter_stop(&box);
	SNAPSHOT(&box, "job", "--every", "5s", "--keep", "9");
	sandbox_halt(&box);
	latest = latest_of_job(node);
	branch = RESTORE(node, "job", "--rm");
	sandbox_await_boot(&branch);
	assert_null(strstr(process_log(branch.process), "series"));

	assert_true(json_number_value(
			    json_at(restore_as_json(node, "job", &box), "snapshot_every_seconds")) == 5);
	WAIT_UNTIL(latest_of_job(node) >= latest + 2);
	assert_int_equal(json_integer_at(CTL_JSON(node, "info", "job"), "snapshot_keep"), 9);
	SNAPSHOT(&branch, "job", "--keep", "9");
	WAIT_UNTIL(strstr(process_log(box.process), "another machine has added to the series"));
	sandbox_halt(&box);
	sandbox_halt(&branch);
}

/* The daemon is stopped, so that the freeze cannot finish before its client has gone. */
static void an_abandoned_freeze_is_undone(struct node *node, const struct sandbox *box)
{
	struct process *client;

	sandbox_check(box, "echo dirty >/note");
	process_signal(node->process, SIGSTOP);
	client = process_start(sandbox_command(box, "freeze", NULL));
	rig_sleep_ms(10000);
	assert_int_equal(process_stop(client, SIGKILL), 128 + SIGKILL);
	rig_sleep_ms(1000);
	process_signal(node->process, SIGCONT);
	BLKVM_OK(box, "exec", "--timeout", "60s", "--", "sh", "-c", "echo thawed >/note");
}

static void a_hung_guest_is_not_waited_for_without_end(void)
{
	struct node *node = start_node(store_dir_url());
	struct sandbox box = boot(node, sandbox_root_image(NULL), "256M");

	STEP(an_abandoned_freeze_is_undone(node, &box));
	process_start(sandbox_command(
		&box, "exec",
		LIST("--", "sh", "-c", "echo 0 >/proc/sys/kernel/panic; echo c >/proc/sysrq-trigger")));
	WAIT_UNTIL(strstr(process_log(box.process), "Kernel panic"));
	SNAPSHOT(&box, "hung");
	process_stop(box.process, SIGKILL);
	box = RESTORE(node, "hung", "--rm");
	rig_sleep_ms(100000);
	process_check(box.process);
	assert_int_equal(process_wait(box.process), 1);
	assert_contains(process_log(box.process), "it has not answered in 120 seconds");
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_chain_of_ten_keeps_memory_and_disks_in_step),
		rig_test(a_kill_at_any_point_leaves_a_whole_snapshot),
		rig_test(a_snapshot_of_disks_alone_is_booted),
		rig_test(a_series_is_resumed_and_forked_on_another_node),
		rig_test(a_restored_machine_goes_on_with_its_series_until_another_does),
		rig_test(a_hung_guest_is_not_waited_for_without_end),
	};

	kvm_enter(argv);
	if (argc > 1)
		cmocka_set_test_filter(argv[1]);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
