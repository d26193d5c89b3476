/*
 * Tests sandbox snapshots on real KVM with real daemons. Booting is slow under emulation, so there is one
 * boot: the guest is saved on node A, that node is destroyed, and the guest goes on from node B.
 * long_snapshots has the other cases.
 */
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "tests/rig/rig.h"
#include "tests/rig/temp.h"
#include "tests/vmm-shim/roots.h"
#include "tests/vmm-shim/saving.h"
#include "vmm-shim/snapshot/saved.h"

#define NEW_ADDRESS "192.0.2.3"
#define READ_MAC "cat /sys/class/net/eth0/address"

static const char *store;

static uint64_t stored_bytes(void)
{
	return strtoull(RUN_OK("du", "-sb", store + strlen("file://")), NULL, 10);
}

static struct sandbox boot(struct node *node)
{
	const char *image = sandbox_root_image(NULL);
	struct sandbox box;

	root_put_config(image, &(struct image_config){ { (char *[]){ "A=b" }, 1 },
						       { (char *[]){ "sh", "-c", "echo $A $PWD" }, 3 },
						       "/work" });
	CTL_OK(node, "import", "root", image, "--label", "job=7");
	CTL_OK(node, "create", "counts", "--size", "1G");
	sandbox_make_tap();
	box = sandbox_run((struct process_spec){ 0 },
			  LIST("--cpus", "2", "--cpu", "x86-64-v2", "--memory", "512M", "--socket",
			       node->socket, "--volume", "root", "--disk", node_attach(node, "counts", NULL),
			       "--tap", "tap0", "--cmdline",
			       (SANDBOX_CMDLINE " ip=" GUEST_ADDRESS "::" HOST_ADDRESS ":255.255.255.0")));
	sandbox_await_boot(&box);
	sandbox_check(&box, "grep -qw sse4_2 /proc/cpuinfo && ! grep -qw bmi2 /proc/cpuinfo");
	sandbox_check(&box, "date -s 2001-01-01");
	counter_start(&box);
	process_start(sandbox_command(&box, "exec", LIST("sleep", "9999")));
	return box;
}

static void uploads_only_what_has_changed(const struct sandbox *box)
{
	uint64_t empty = stored_bytes(), whole, change;

	SNAPSHOT(box, "first", "--wait");
	whole = stored_bytes() - empty;
	sandbox_check(box, "cd /dev/shm; dd if=/dev/urandom of=noise bs=1M count=8; md5sum noise >sums");
	SNAPSHOT(box, "second", "--wait");
	change = stored_bytes() - empty - whole;
	printf("    %.1f MiB for the first, %.1f MiB for the next\n", (double)whole / MIB,
	       (double)change / MIB);
	assert_in_range(change, 8 * MIB, 24 * MIB);
	assert_contains(command_run(snapshot_command(box, LIST("second"))).err, "exists");
}

static void is_destroyed_with_its_node(const struct sandbox *box, struct node *node)
{
	process_stop(box->process, SIGKILL);
	node_wipe(node);
	WAIT_UNTIL(!path_exists(box->api));
	WAIT_UNTIL(!path_exists(rig_format("%s.snap", box->api)));
}

static void has_a_new_identity(const struct sandbox *box, const char *old_mac)
{
	time_t before = time(NULL), now = strtoll(sandbox_check(box, "date +%s"), NULL, 10);
	const char *mac = sandbox_check(box, READ_MAC);

	/* Under emulation the guest hears of the time a little late. */
	assert_in_range(now, before - 60, time(NULL) + 60);
	assert_string_not_equal(mac, old_mac);
	assert_contains(sandbox_request(box, "GET", "/vm/config", NULL), mac);
	RUN_OK("busybox", "ping", "-c", "1", "-W", "60", NEW_ADDRESS);
}

/* Its restore is lazy and its disks are busy, so its first requests pass through the shadow rings. */
static void counts_on_elsewhere(struct node *node, unsigned count, const char *old_mac)
{
	struct sandbox box = RESTORE(node, "second", "--json", "--cpu", "x86-64-v2", "--tap", "tap0", "--ip",
				     (NEW_ADDRESS "::" HOST_ADDRESS ":255.255.255.0"));
	const char *printed;
	json_t *next, *result, *disk;

	assert_true(counter_await_progress(&box) > count);
	STEP(has_a_new_identity(&box, old_mac));
	assert_string_equal(BLKVM_OK(&box, "exec", NULL), "b /work\n");
	counter_stop(&box);
	/* The command's client stayed on the old node, so the command is killed. */
	WAIT_UNTIL(BLKVM(&box, "exec", "pidof", "sleep").status == 1);
	next = SNAPSHOT(&box, "quiet");
	printf("    %.1f MiB of memory for its next snapshot\n",
	       (double)json_integer_at(next, "memory_written_bytes") / MIB);
	assert_in_range(json_integer_at(next, "memory_written_bytes"), 1, 24 * MIB);
	sandbox_stop(&box);
	if (access("/dev/userfaultfd", R_OK | W_OK) == 0)
		assert_null(strstr(process_log(box.process), "userfaultfd"));

	printed = strstr(process_log(box.process), "{\"ref\": \"second@1\"");
	assert_non_null(printed);
	result = json_loads(printed, JSON_DISABLE_EOF_CHECK, NULL);
	assert_string_equal(json_text_at(result, "api_socket"), box.api);
	assert_contains(process_log(box.process),
			rig_format("disk vda is the volume %s\n", json_text_at(result, "disks.0.volume")));
	disk = CTL_JSON(node, "info", json_text_at(result, "disks.0.volume"));
	assert_true(json_is_null(json_at(disk, "attachment")));
	assert_string_equal(json_text_at(disk, "labels.job"), "7");
}

static void another_cpu_is_refused_by_name(struct node *node)
{
	AUTO_BUF struct buf bytes = { 0 };
	struct saved_machine *saved;
	const char *volumes;
	struct sandbox box;
	size_t len;
	const char *state = temp_read(FIXTURE_STATE, &len);

	assert_return_code(saved_decode(state, len, &saved, NULL), 0);
	memcpy(&saved->cpus[0].leaves.each[0].ebx, "Odd!", 4);
	saved_encode(saved, &bytes);
	saved_free(saved);
	snapshot_assemble(node, "odd", bytes.data, bytes.len);
	volumes = CTL_OK(node, "list");
	box = RESTORE(node, "odd");
	assert_int_equal(process_wait(box.process), 1);
	assert_contains(process_log(box.process),
			"cannot restore odd@1: it was taken on an incompatible CPU: that was Odd!");
	assert_int_equal(count_lines(CTL_OK(node, "list")), count_lines(volumes));
}

static void a_sandbox_outlives_its_node_with_its_memory(void)
{
	struct node *node = NODE(.name = "a", .store = store = store_dir_url(), .cache_size = "256M");
	struct sandbox box = STEP(boot(node));
	const char *mac = sandbox_check(&box, READ_MAC);
	unsigned count = counter_await_progress(&box);

	STEP(uploads_only_what_has_changed(&box));
	STEP(is_destroyed_with_its_node(&box, node));
	node = NODE(.name = "b", .store = store, .cache_size = "256M");
	STEP(counts_on_elsewhere(node, count, mac));
	STEP(another_cpu_is_refused_by_name(node));
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_sandbox_outlives_its_node_with_its_memory),
	};

	(void)argc;
	kvm_enter(argv);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
