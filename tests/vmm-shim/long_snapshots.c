/* Sandbox snapshots under strain: a chain of them across nodes with fio running, and kills all through one.
 */
#include <stdlib.h>
#include <string.h>

#include "tests/rig/rig.h"
#include "tests/rig/temp.h"
#include "tests/vmm-shim/saving.h"

/* Each pass writes, and reads back into pages that the next pass uses for something else. */
#define FIO_PASS                                                                                       \
	"fio --name=v --filename=/dev/vdc --size=4m --direct=1 --ioengine=libaio --iodepth=16 "        \
	"--rw=randwrite "                                                                              \
	"--bsrange=4k-64k --verify=crc32c --verify_fatal=1 --verify_backlog=32 --verify_state_save=0 " \
	"--randseed=$pass"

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

static void await_fio_progress(const struct sandbox *box)
{
	const char *before = count_fio_reads(box);

	WAIT_UNTIL(strcmp(count_fio_reads(box), before) != 0);
}

static void a_chain_of_ten_keeps_memory_and_disks_in_step(void)
{
	const char *store = store_dir_url();
	struct node *node = start_node(store);
	struct sandbox box = boot(node, image_with_fio(), "4G");
	unsigned count = 0;

	sandbox_check(
		&box,
		"cd /dev/shm; echo 'while " FIO_PASS
		" --loops=1000 >fio.log 2>&1; do pass=$((pass + 1)); done; cp fio.log fio.failure' >verify;"
		"pass=1 setsid sh verify </dev/null >/dev/null 2>&1 &");
	await_fio_progress(&box);
	for (unsigned link = 1; link <= 10; link++) {
		const char *name = rig_format("link%u", link);
		json_t *cost = SNAPSHOT(&box, name, "--wait");
		unsigned next;

		process_stop(box.process, SIGKILL);
		node_wipe(node);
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

/* Returns how long that took. */
static uint64_t take_whole(const struct sandbox *box)
{
	uint64_t start_ns;

	sandbox_check(box, "dd if=/dev/urandom of=/dev/shm/noise bs=1M count=2");
	start_ns = rig_now_ns();
	SNAPSHOT(box, "series", "--keep", "2");
	return rig_now_ns() - start_ns;
}

/* A machine that survives must go on, and its next snapshot must be right too. */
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

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_chain_of_ten_keeps_memory_and_disks_in_step),
		rig_test(a_kill_at_any_point_leaves_a_whole_snapshot),
		rig_test(a_snapshot_of_disks_alone_is_booted),
	};

	kvm_enter(argv);
	if (argc > 1)
		cmocka_set_test_filter(argv[1]);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
