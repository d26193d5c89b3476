/* Tests `blkvm list` on machines that have not booted, and on children that publish a record as one would. */
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/poll.h"
#include "tests/rig/host.h"
#include "tests/rig/temp.h"
#include "tests/vmm-shim/harness.h"
#include "vmm-shim/listing.h"
#include "vmm-shim/monitor.h"

static const char *state_of(pid_t pid)
{
	json_t *entry = harness_find_listed(pid);

	return entry ? json_text_at(entry, "state") : "absent";
}

static void a_machine_is_listed_for_as_long_as_it_lives(void)
{
	const char *folder = rig_format("%s/%0120d", temp_dir(), 0);
	struct process *process;

	assert_return_code(mkdir(folder, 0700), 0);
	process = process_start((struct process_spec){
		.argv = LIST("sh", "-c", "cd \"$1\" && exec \"$0\" --api-sock a.sock --id listed",
			     program_need("blkvm"), folder) });
	WAIT_UNTIL(strcmp(state_of(process->pid), "starting") == 0);
	assert_string_equal(json_text_at(harness_find_listed(process->pid), "api_socket"),
			    rig_format("%s/a.sock", (char *)rig_keep(realpath(folder, NULL))));
	assert_contains(RUN_OK("blkvm", "list"), "\nlisted  ");
	process_signal(process, SIGSTOP);
	WAIT_UNTIL(strcmp(state_of(process->pid), "suspended") == 0);
	process_stop(process, SIGKILL);
	assert_string_equal(state_of(process->pid), "absent");
}

enum impostor {
	STUCK_MACHINE,
	OTHER_USER,
	CONFINED_FORGER, /* it cannot set the record's mode */
	ORPHANED_PRIVILEGED_PROCESS,
};

static pid_t start_impostor(enum impostor kind, const char *api_path)
{
	static struct monitor monitor;
	int ready[2], fd;
	pid_t pid;

	assert_return_code(pipe(ready), 0);
	pid = fork();
	if (pid != 0) {
		close(ready[1]);
		assert_int_equal(read(ready[0], &(char){ 0 }, 1), 1);
		close(ready[0]);
		return pid;
	}
	monitor_init(&monitor);
	monitor.api_path = api_path;
	monitor.root_volume = "box";
	if ((kind == OTHER_USER && setuid(65534) < 0) || loop_new(&monitor.loop, NULL) < 0 ||
	    published_add(&monitor.spec.user_net.published, "8080:80", NULL) < 0)
		_exit(1);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	prctl(PR_SET_DUMPABLE, 1);
	prctl(PR_SET_NAME, "blkvm");
	fd = listing_publish(&monitor, kind == ORPHANED_PRIVILEGED_PROCESS ? INT32_MAX : getpid());
	if (fd >= 0 && (kind != CONFINED_FORGER || fchmod(fd, 0777) == 0) && write(ready[1], "", 1) == 1)
		pause();
	_exit(1);
}

static void end(pid_t pid)
{
	kill(pid, SIGKILL);
	waitpid(pid, NULL, 0);
}

static void a_stuck_machine_does_not_hang_the_list(void)
{
	const char *api_path = temp_path("api.sock");
	AUTO_CLOSE int listen_fd = unix_listen(api_path, NULL);
	pid_t pid = start_impostor(STUCK_MACHINE, api_path);
	json_t *entry = harness_find_listed(pid);

	end(pid);
	assert_string_equal(json_text_at(entry, "state"), "unresponsive");
	assert_string_equal(json_text_at(entry, "source"), "box");
	assert_int_equal(json_integer_at(entry, "memory_bytes"), 512 * MIB);
	pid = start_impostor(STUCK_MACHINE, NULL);
	assert_string_equal(state_of(pid), "running");
	assert_contains(RUN_OK("blkvm", "list"), "127.0.0.1:8080:80");
	end(pid);
}

static void only_this_user_s_living_machines_are_listed(void)
{
	pid_t pid = start_impostor(CONFINED_FORGER, NULL);

	assert_string_equal(state_of(pid), "absent");
	end(pid);
	pid = start_impostor(ORPHANED_PRIVILEGED_PROCESS, NULL);
	assert_string_equal(state_of(INT32_MAX), "absent");
	end(pid);
	/* Only root can start a process of another user, and only root could see into one. */
	if (geteuid() == 0) {
		pid = start_impostor(OTHER_USER, NULL);
		assert_string_equal(state_of(pid), "absent");
		end(pid);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_machine_is_listed_for_as_long_as_it_lives),
		rig_test(a_stuck_machine_does_not_hang_the_list),
		rig_test(only_this_user_s_living_machines_are_listed),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
