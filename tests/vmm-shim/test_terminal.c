/* Tests the terminal and the signals of `blkvm exec`, against the agent's code on the host. */
#include <fcntl.h>
#include <string.h>
#include <termios.h>
#include <unistd.h>

#include "base/mem.h"
#include "tests/rig/temp.h"
#include "tests/vmm-shim/bare_machine.h"
#include "tests/vmm-shim/harness.h"
#include "vmm-shim/agent/agent.h"

static void a_terminal_has_keys_sizes_and_job_control(void)
{
	struct sandbox box = bare_machine_start(agent_answer);
	struct tty_session session;
	struct termios settings;

	harness_check_tty(&box);
	session = tty_start(&box, LIST("sh", "-c", "echo ready; exec sleep 1000"));
	harness_read(session.keyboard_fd, "ready");
	/* A shell would set its own mode while the job is stopped. */
	assert_return_code(tcgetattr(session.terminal_fd, &settings), 0);
	settings.c_lflag |= ICANON;
	assert_return_code(tcsetattr(session.terminal_fd, TCSANOW, &settings), 0);
	process_signal(session.process, SIGCONT);
	WAIT_UNTIL(terminal_is_raw(session.terminal_fd));
	process_signal(session.process, SIGTERM);
	assert_int_equal(tty_finish(&session), 128 + SIGTERM);
	bare_machine_stop();
}

static void input_that_is_no_terminal_ends_as_usual(void)
{
	struct sandbox box = bare_machine_start(agent_answer);
	struct process_spec spec = sandbox_command(
		&box, "exec",
		LIST("--tty", "sh", "-c", "wc -c; cat; stty size >&2; echo $TERM; seq 20000; exit 3"));
	AUTO_CLOSE int fd = spec.stdin_fd = open(temp_file("no newline"), O_RDONLY | O_CLOEXEC);
	struct output output;

	spec.env = LIST("TERM");
	output = command_run(spec);
	assert_contains(output.out, "10\r\n24 80\r\nxterm\r\n1\r\n");
	assert_contains(output.out, "\r\n20000\r\n");
	assert_int_equal(output.status, 3);
	assert_int_equal(BLKVM(&box, "exec", "--tty", "bash", "--norc").status, 0);
	assert_int_equal(BLKVM(&box, "exec", "--tty", "--timeout", "100ms", "sleep", "1000").status, 124);
	assert_contains(BLKVM_OK(&box, "exec", "--tty", "--env", "TERM=mine", "env"), "TERM=mine\r\n");
	bare_machine_stop();
}

/* The script prints the pid of a process in its group, once it is ready for signals. */
static struct process *start_script(const struct sandbox *box, const char *script, int stdin_fd,
				    const char **stat_path)
{
	struct process_spec spec = sandbox_command(box, "exec", LIST("sh", "-c", script));
	struct process *process;

	spec.stdin_fd = stdin_fd;
	process = process_start(spec);
	WAIT_UNTIL(strchr(process_log(process), '\n'));
	*stat_path = rig_format("/proc/%ld/stat", strtol(process_log(process), NULL, 10));
	return process;
}

static bool has_ended(const char *stat_path)
{
	return RUN("grep", "-qs", ") [^Z]", stat_path).status != 0;
}

static void signals_reach_the_command_and_still_end_its_group(void)
{
	struct sandbox box = bare_machine_start(agent_answer);
	AUTO_CLOSE int endless_fd = open("/dev/zero", O_RDONLY | O_CLOEXEC);
	const char *child, *deaf_child;
	struct process *deaf =
		start_script(&box, "trap '' TERM; sleep 1000 & echo $!; wait", endless_fd, &deaf_child);
	struct process *process = start_script(&box,
					       "trap '' TERM USR1; sleep 1000 & trap 'echo usr1' USR1; trap "
					       "'echo bye; exit 9' TERM; echo $!; while :; do wait; done",
					       0, &child);

	process_signal(deaf, SIGTERM);
	process_signal(process, SIGUSR1);
	WAIT_UNTIL(strstr(process_log(process), "usr1"));
	assert_false(has_ended(child));
	assert_int_equal(process_stop(process, SIGTERM), 9);
	assert_contains(process_log(process), "bye");
	WAIT_UNTIL(has_ended(child));
	assert_int_equal(process_wait(deaf), 128 + SIGTERM);
	WAIT_UNTIL(has_ended(deaf_child));
	bare_machine_stop();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_terminal_has_keys_sizes_and_job_control),
		rig_test(input_that_is_no_terminal_ends_as_usual),
		rig_test(signals_reach_the_command_and_still_end_its_group),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
