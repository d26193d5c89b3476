/* Tests blkvm's cgroup limits. It always runs in a guest, whose cgroups it is free to change. */
#include <string.h>

#include "tests/rig/rig.h"
#include "tests/rig/temp.h"
#include "tests/vmm-shim/jailed.h"
#include "tests/vmm-shim/saving.h"

static const char *cgroup_of(pid_t pid)
{
	const char *line = temp_read(rig_format("/proc/%d/cgroup", pid), NULL);

	return rig_format("/sys/fs/cgroup%.*s", (int)strcspn(line + 3, "\n"), line + 3);
}

static void cpu_time_is_capped(void)
{
	struct sandbox box =
		sandbox_run((struct process_spec){ 0 }, LIST("--cpu-limit", "0.1", "--run-as", "1234:99"));
	const char *cgroup;
	pid_t vsock;

	assert_contains(sandbox_request(&box, "GET", "/", NULL), "Running");
	cgroup = cgroup_of(box.process->pid);
	assert_string_equal(temp_read(rig_format("%s/cpu.max", cgroup), NULL), "10000 100000\n");
	WAIT_UNTIL(!strstr(temp_read(rig_format("%s/cpu.stat", cgroup), NULL), "nr_throttled 0"));
	assert_int_equal(process_figure(box.process->pid, "Uid"), 1234);
	assert_int_equal(process_figure(box.process->pid, "Gid"), 99);
	vsock = child_named(box.process->pid, "blkvm-vsock");
	assert_string_equal(cgroup_of(vsock), cgroup);
	assert_int_equal(process_figure(vsock, "Uid"), 1234);
	BLKVM_OK(&box, "stop", "--force");
	assert_int_equal(process_wait(box.process), 0);
	WAIT_UNTIL(!path_exists(cgroup));
}

static void a_guest_over_its_memory_limit_is_killed_with_a_message(void)
{
	struct sandbox box =
		sandbox_run((struct process_spec){ 0 }, LIST("--memory", "512M", "--memory-limit", "160M"));
	const char *cgroup;

	sandbox_await_boot(&box);
	cgroup = cgroup_of(box.process->pid);
	assert_int_equal(
		BLKVM(&box, "exec", "dd", "if=/dev/zero", "of=/dev/shm/fill", "bs=1M", "count=200").status,
		125);
	assert_int_equal(process_wait(box.process), 128 + SIGKILL);
	WAIT_UNTIL(!path_exists(cgroup));
	assert_contains(process_log(box.process), "going over its --memory-limit");
}

static const char *limits_of(const struct sandbox *box)
{
	const char *cgroup;

	assert_contains(sandbox_request(box, "GET", "/", NULL), "Running");
	cgroup = cgroup_of(box->process->pid);
	return RUN("cat", rig_format("%s/cpu.max", cgroup), rig_format("%s/memory.max", cgroup)).out;
}

static void a_restored_machine_keeps_its_limits_unless_given_others(void)
{
	struct node *node = NODE(.cache_size = "256M");
	struct sandbox box =
		sandbox_run((struct process_spec){ 0 },
			    LIST("--socket", node->socket, "--cpu-limit", "1.5", "--memory-limit", "1G"));

	sandbox_await_boot(&box);
	SNAPSHOT(&box, "limited", "--socket", node->socket);
	sandbox_halt(&box);
	box = RESTORE(node, "limited");
	assert_string_equal(limits_of(&box), "150000 100000\n1073741824\n");
	sandbox_halt(&box);
	box = RESTORE(node, "limited", "--cpu-limit", "0", "--memory-limit", "2G");
	assert_string_equal(limits_of(&box), "max 100000\n2147483648\n");
	sandbox_halt(&box);
}

static void a_sandbox_keeps_its_limits_when_it_moves(void)
{
	struct node *node = NODE(.name = "a", .cache_size = "256M");
	struct sandbox box, next;

	CTL_OK(node, "import", "root", sandbox_root_image(NULL));
	box = sandbox_resume(node, LIST("job", "--from", "root", "--memory", "128M", "--cmdline",
					SANDBOX_CMDLINE, "--cpu-limit", "1.5", "--memory-limit", "1G"));
	sandbox_await_boot(&box);
	next = sandbox_resume(node, LIST("job", "--incoming"));
	RUN_OK("blkvm", "migrate", "--api-sock", box.api, "--to", "a", "--max-pause", "0");
	assert_string_equal(limits_of(&next), "150000 100000\n1073741824\n");
	sandbox_halt(&next);
	box = sandbox_resume(node, LIST("job", "--cmdline", SANDBOX_CMDLINE, "--cpu-limit", "0"));
	assert_string_equal(limits_of(&box), "max 100000\n1073741824\n");
	assert_int_equal(process_stop(box.process, SIGTERM), 0);
	box = sandbox_resume(node, LIST("job"));
	assert_string_equal(limits_of(&box), "max 100000\n1073741824\n");
	sandbox_halt(&box);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		rig_test(cpu_time_is_capped),
		rig_test(a_guest_over_its_memory_limit_is_killed_with_a_message),
		rig_test(a_restored_machine_keeps_its_limits_unless_given_others),
		rig_test(a_sandbox_keeps_its_limits_when_it_moves),
	};

	(void)argc;
	kvm_enter_nested(argv);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
