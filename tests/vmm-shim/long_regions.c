/*
 * A real sandbox, on real KVM, goes on in a second region after the first is lost. The guest counts in memory
 * and on disk, so a replica that mixed two instants would show.
 */
#include <string.h>

#include "tests/fleet/regions.h"
#include "tests/vmm-shim/saving.h"

#define BOOT_ID "cat /proc/sys/kernel/random/boot_id"

static struct region one, two;

static void make_template(void)
{
	struct sandbox box;

	CTL_OK(one.node, "import", "root", sandbox_root_image(NULL));
	CTL_OK(one.node, "create", "counts", "--size", "1G");
	box = sandbox_run((struct process_spec){ 0 }, LIST("--memory", "128M", "--socket", one.node->socket,
							   "--volume", "root", "--volume", "counts"));
	sandbox_await_boot(&box);
	counter_start(&box);
	SNAPSHOT(&box, "ready", "--wait");
	sandbox_halt(&box);
}

static struct sandbox resume(const struct region *region)
{
	struct sandbox box = sandbox_resume(region->node, LIST("job", "--from", "ready", "--every", "0"));

	sandbox_await_boot(&box);
	return box;
}

static void await_ranking(const char *nodes)
{
	WAIT_UNTIL(strcmp(ranked_nodes(regions_place(&one, &two,
						     LIST("job", "--region", "one", "--patience", "10s"))),
			  nodes) == 0);
}

static void a_sandbox_goes_on_in_the_second_region(void)
{
	struct sandbox first, second;
	struct process *follower;
	const char *boot_id;
	unsigned count;

	regions_start(&one, &two);
	STEP(make_template());
	first = STEP(resume(&one));
	follower = process_start(node_command(
		one.node, LIST("copy", "job", "--to", OTHER_STORE, "--follow", "--interval", "1s")));
	boot_id = sandbox_check(&first, BOOT_ID);
	WAIT_UNTIL((process_check(follower), rig_sleep_ms(1000), series_number(two.node, "job") == 1));
	sandbox_check(&first, "echo saved >/dev/shm/mark");
	count = counter_await_progress(&first);
	SNAPSHOT(&first, "job");
	sandbox_check(&first, "echo lost >/dev/shm/mark");
	WAIT_UNTIL((process_check(follower), rig_sleep_ms(1000), series_number(two.node, "job") == 2));
	STEP(await_ranking("one two "));

	process_stop(one.minio.process, SIGKILL);
	process_stop(first.process, SIGKILL);
	process_stop(follower, SIGKILL);
	STEP(await_ranking("two "));
	node_kill(one.node);
	STEP(CTL_OK(two.node, "verify", "job"));
	second = STEP(resume(&two));
	assert_string_equal(sandbox_check(&second, "cat /dev/shm/mark"), "saved");
	assert_string_equal(sandbox_check(&second, BOOT_ID), boot_id);
	assert_true(counter_await_progress(&second) > count);
	assert_int_equal(process_stop(second.process, SIGTERM), 0);
	assert_int_equal(series_number(two.node, "job"), 3);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = { rig_test(a_sandbox_goes_on_in_the_second_region) };

	(void)argc;
	kvm_enter(argv);
	RUN_OK("ip", "link", "set", "lo", "up");
	return cmocka_run_group_tests(tests, NULL, NULL);
}
