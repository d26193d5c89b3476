/*
 * The time from starting blkvm to the end of a first `exec`: by a boot, by a restore at two sizes of memory,
 * and by a claim from a pool. Then the pause of a snapshot after the guest has changed 1 MiB, beside QEMU's
 * stop and save of the same guest to a file in memory. All data is on the node. The figures are medians.
 *
 * Given the path of another build of blkvm, it instead compares the two builds' restores by turns. Each
 * restores a snapshot of its own, of a machine with a tap.
 *
 * Usage: bench_restore [REPEATS [OTHER_BLKVM]]
 */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/mem.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"
#include "tests/vmm-shim/builds.h"
#include "tests/vmm-shim/saving.h"
#include "vmm-shim/unix.h"

enum {
	REPEATS_MAX = 99
};

struct series {
	double seconds[REPEATS_MAX];
	size_t count;
};

static struct node *node;
static struct series boots, small, large, claims, pauses, holds, qemu_pauses;

static void record_since(struct series *series, uint64_t start_ns)
{
	series->seconds[series->count++] = (double)(rig_now_ns() - start_ns) / NS_PER_S;
}

static double report(const char *what, struct series *series)
{
	double *seconds = series->seconds, median = median_of(seconds, series->count);

	printf("%-34s %8.4f s  (%.4f to %.4f)\n", what, median, seconds[0], seconds[series->count - 1]);
	return median;
}

static const char *fork_root(void)
{
	const char *line = CTL_OK(node, "fork", "root@clean", "--count", "1");

	return rig_format("%.*s", (int)strcspn(line, "\n"), line);
}

static struct sandbox boot(const char *memory, struct series *series)
{
	const char *root = fork_root();
	uint64_t start_ns = rig_now_ns();
	struct sandbox box = sandbox_run((struct process_spec){ 0 }, LIST("--memory", memory, "--socket",
									  node->socket, "--volume", root));

	sandbox_await_boot(&box);
	if (series)
		record_since(series, start_ns);
	return box;
}

static void restore(const char *name, struct series *series)
{
	uint64_t start_ns = rig_now_ns();
	struct sandbox box = RESTORE(node, name, "--rm");

	BLKVM_OK(&box, "exec", "true");
	if (series)
		record_since(series, start_ns);
	sandbox_halt(&box);
}

/* Makes a snapshot, and restores it once so that it has a hot set. */
static void prepare(const char *name, const char *memory)
{
	struct sandbox box = boot(memory, NULL);

	SNAPSHOT(&box, name, "--wait");
	sandbox_halt(&box);
	restore(name, NULL);
}

static void claim(const struct sandbox *pool)
{
	uint64_t start_ns = rig_now_ns();
	struct sandbox box = pool_claim(pool);

	BLKVM_OK(&box, "exec", "true");
	record_since(&claims, start_ns);
	sandbox_halt(&box);
	pool_await_ready(pool, 2);
}

static void pause_blkvm(const struct sandbox *box)
{
	json_t *result;

	SNAPSHOT(box, "pauses", "--keep", "1", "--wait");
	sandbox_check(box, "dd if=/dev/urandom of=/dev/shm/change bs=1M count=1");
	result = SNAPSHOT(box, "pauses", "--keep", "1", "--wait");
	pauses.seconds[pauses.count++] = json_number_value(json_at(result, "paused_seconds"));
	holds.seconds[holds.count++] = json_number_value(json_at(result, "disks_held_seconds"));
}

static void tell_qemu(FILE *monitor, const char *command, const char *awaited)
{
	AUTO_FREE char *line = NULL;
	size_t room = 0;

	dprintf(fileno(monitor), "%s\n", command);
	do {
		if (getline(&line, &room, monitor) < 0 || strstr(line, "\"error\"") ||
		    strstr(line, "\"failed\""))
			rig_fail("QEMU answers %s with %s", command, line ? line : "nothing");
	} while (!strstr(line, awaited));
}

/* QEMU's usual bandwidth limit is lifted, and it reports the end of the save by an event. */
static void pause_qemu(void)
{
	const char *socket = temp_path("qmp.sock"), *file = temp_path("saved");
	struct process *qemu = process_start((struct process_spec){
		.argv = list_join(sandbox_qemu_command(node_attach(node, fork_root(), NULL)),
				  LIST("-qmp", rig_format("unix:%s,server=on,wait=off", socket))) });
	uint64_t start_ns;
	FILE *monitor;

	WAIT_UNTIL((process_check(qemu), rig_sleep_ms(500), strstr(process_log(qemu), "/ # ")));
	monitor = fdopen(unix_dial(socket), "r");
	assert_non_null(monitor);
	fcntl(fileno(monitor), F_SETFL, 0);
	tell_qemu(monitor, "{'execute': 'qmp_capabilities'}", "return");
	tell_qemu(monitor,
		  "{'execute': 'migrate-set-capabilities', 'arguments': {'capabilities': [{'capability': "
		  "'events', 'state': true}]}}",
		  "return");
	tell_qemu(monitor,
		  "{'execute': 'migrate-set-parameters', 'arguments': {'max-bandwidth': 1000000000000}}",
		  "return");
	start_ns = rig_now_ns();
	tell_qemu(monitor, "{'execute': 'stop'}", "return");
	tell_qemu(monitor, rig_format("{'execute': 'migrate', 'arguments': {'uri': 'exec:cat >%s'}}", file),
		  "completed");
	record_since(&qemu_pauses, start_ns);
	fclose(monitor);
	process_stop(qemu, SIGTERM);
	unlink(file);
}

static bool judge(void)
{
	double boot_s = report("boot to exec, 256 MiB", &boots),
	       small_s = report("restore to exec, 256 MiB", &small);
	double large_s = report("restore to exec, 2 GiB", &large), claim_s = report("claim to exec", &claims);
	double pause_s = report("blkvm's pause", &pauses),
	       hold_s = report("blkvm's hold on the disks", &holds);
	double qemu_s = report("QEMU's stop and save", &qemu_pauses);

	printf("boot / restore %.1f (goal: at least 10); 2 GiB / 256 MiB %.2f (goal: about 1)\n",
	       boot_s / small_s, large_s / small_s);
	printf("claim / restore %.2f (goal: under 1); pause / QEMU's %.3f (goal: at most 0.1); hold / QEMU's "
	       "%.3f\n",
	       claim_s / small_s, pause_s / qemu_s, hold_s / qemu_s);
	return boot_s >= 10 * small_s && large_s <= 1.25 * small_s && claim_s < small_s &&
	       pause_s <= qemu_s / 10;
}

static void restore_by(struct build build, const char *name, struct series *series)
{
	uint64_t start_ns = rig_now_ns();
	struct sandbox box = build_start(build, node, LIST("restore", name, "--rm", "--tap", "tap0"));

	RUN_OK(build.blkvm, "exec", "--api-sock", box.api, "--wait", "5m", "true");
	if (series)
		record_since(series, start_ns);
	sandbox_halt(&box);
}

static bool compare_builds(const char *other_blkvm, size_t repeats)
{
	static const char *const names[] = { "ours", "theirs" };
	struct build builds[] = { build_of_this_tree(), build_at(other_blkvm) };
	struct series times[2] = { 0 };
	bool keeps_up;

	sandbox_make_tap();
	for (size_t i = 0; i < 2; i++) {
		struct sandbox box = build_start(builds[i], node,
						 LIST("run", "--memory", "256M", "--cmdline", SANDBOX_CMDLINE,
						      "--volume", fork_root(), "--tap", "tap0"));

		RUN_OK(builds[i].blkvm, "exec", "--api-sock", box.api, "--wait", "5m", "true");
		RUN_OK(builds[i].blkvm, "snapshot", "--api-sock", box.api, names[i], "--wait");
		sandbox_halt(&box);
		restore_by(builds[i], names[i], NULL);
	}
	/* The order is 0 1, 1 0, 0 1 and so on. */
	for (size_t turn = 0; turn < 2 * repeats; turn++) {
		size_t i = (turn + 1) / 2 % 2;

		restore_by(builds[i], names[i], &times[i]);
	}
	keeps_up = build_keeps_up("restore to exec", times[0].seconds, times[1].seconds, repeats);
	report("restore to exec, this build", &times[0]);
	report("restore to exec, the other", &times[1]);
	return keeps_up;
}

int main(int argc, char **argv)
{
	size_t repeats = argc > 1 ? MIN(MAX(strtoul(argv[1], NULL, 10), 1), REPEATS_MAX) : 3;
	struct sandbox pool;

	kvm_enter(argv);
	node = NODE(.cache_size = "512M");
	CTL_OK(node, "import", "root", sandbox_root_image(NULL));
	CTL_OK(node, "snapshot", "root@clean");
	if (argc > 2)
		return compare_builds(argv[2], repeats) ? EXIT_SUCCESS : EXIT_FAILURE;
	prepare("small", "256M");
	prepare("large", "2G");
	for (size_t repeat = 0; repeat < repeats; repeat++) {
		struct sandbox box = boot("256M", &boots);

		pause_blkvm(&box);
		sandbox_halt(&box);
		restore("small", &small);
		restore("large", &large);
		pause_qemu();
		printf("repeat %zu of %zu is done\n", repeat + 1, repeats);
		fflush(stdout);
	}
	pool = pool_start(node, "small", 2);
	for (size_t repeat = 0; repeat < repeats; repeat++)
		claim(&pool);
	sandbox_stop(&pool);
	return judge() ? EXIT_SUCCESS : EXIT_FAILURE;
}
