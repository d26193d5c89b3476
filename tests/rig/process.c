/* Starts, watches and ends child processes by pid. Runs on the test's main thread. */
#include "tests/rig/process.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/mem.h"
#include "tests/rig/host.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"

enum {
	LOG_TAIL_BYTES = 12000
};

/* The processes of the running test, and the shared ones. */
static VEC(struct process *) known;

static size_t list_len(const char *const *list)
{
	size_t len = 0;

	while (list && list[len])
		len++;
	return len;
}

const char *const *list_join(const char *const *first, const char *const *second)
{
	const char **all = rig_keep(mem_zalloc(list_len(first) + list_len(second) + 1, sizeof(*all)));
	size_t len = 0;

	for (; first && *first; first++)
		all[len++] = *first;
	for (; second && *second; second++)
		all[len++] = *second;
	return all;
}

static bool names_variable(const char *const *list, const char *entry)
{
	size_t len = strcspn(entry, "=");

	for (; *list; list++)
		if (strcspn(*list, "=") == len && !strncmp(*list, entry, len))
			return true;
	return false;
}

static const char **child_environment(const char *const *extra)
{
	const char *const *changes =
		list_join(LIST("AWS_SHARED_CREDENTIALS_FILE=/dev/null", "AWS_CONFIG_FILE=/dev/null",
			       "TSAN_OPTIONS=halt_on_error=1 suppressions=tests/rig/tsan.supp",
			       "UBSAN_OPTIONS=print_stacktrace=1"),
			  extra);
	size_t room = list_len((const char *const *)environ) + list_len(changes) + 1, len = 0;
	const char **env = mem_zalloc(room, sizeof(*env));

	for (char **entry = environ; *entry; entry++)
		if (!variable_leads_outside(*entry) && !names_variable(changes, *entry))
			env[len++] = *entry;
	for (; *changes; changes++)
		if (strchr(*changes, '=') && !names_variable(changes + 1, *changes))
			env[len++] = *changes;
	return env;
}

static int open_output(const char *path)
{
	int fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);

	if (fd < 0)
		rig_fail("cannot open %s: %s", path, strerror(errno));
	return fd;
}

static const char *new_output_path(void)
{
	static const char *dir;
	static unsigned count;

	if (!dir)
		dir = temp_dir();
	return rig_format("%s/%u.log", dir, count++);
}

static _Noreturn void become_child(const struct process_spec *spec, const char *path, const char **env,
				   int log_fd, pid_t parent)
{
	sigset_t none;

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (getppid() != parent)
		_exit(127);
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	signal(SIGPIPE, SIG_DFL);
	dup2(spec->stdin_fd ? spec->stdin_fd : open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
	dup2(spec->stdout_fd ? spec->stdout_fd : log_fd, STDOUT_FILENO);
	dup2(log_fd, STDERR_FILENO);
	if (spec->prepare.run)
		spec->prepare.run(spec->prepare.arg);
	execve(path, (char *const *)spec->argv, (char *const *)env);
	_exit(127);
}

struct process *process_start(struct process_spec spec)
{
	const char *path = strchr(spec.argv[0], '/') ? spec.argv[0] : program_need(spec.argv[0]);
	struct process *process = rig_keep(NEW(struct process));
	AUTO_FREE const char **env = child_environment(spec.env);
	pid_t parent = getpid();

	process->name = rig_format("%s", basename(path));
	process->log_path = new_output_path();
	process->shared = spec.shared;
	process->graceful = spec.graceful;

	AUTO_CLOSE int log_fd = open_output(process->log_path);

	process->pid = fork();
	if (process->pid < 0)
		rig_fail("cannot start %s: %s", path, strerror(errno));
	if (process->pid == 0)
		become_child(&spec, path, env, log_fd, parent);
	vec_push(&known, process);
	return process;
}

static bool reap(struct process *process, int flags)
{
	int status;

	if (!process->ended && waitpid(process->pid, &status, flags) == process->pid) {
		process->ended = true;
		process->status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
	}
	return process->ended;
}

const char *process_log(const struct process *process)
{
	return temp_read(process->log_path, NULL);
}

bool process_is_running(struct process *process)
{
	return !reap(process, WNOHANG);
}

void process_check(struct process *process)
{
	if (!process_is_running(process))
		rig_fail("%s (pid %d) ended unexpectedly, with status %d:\n%s", process->name, process->pid,
			 process->status, process_log(process));
}

void process_signal(struct process *process, int signal)
{
	if (!process->ended)
		kill(process->pid, signal);
}

int process_wait(struct process *process)
{
	for (uint64_t since_ns = rig_now_ns(); process_is_running(process);)
		rig_wait_more(since_ns, rig_format("the end of %s", process->name));
	process->graceful = false;

	const char *log = process_log(process);

	if (strstr(log, "Sanitizer: ") || strstr(log, ": runtime error: "))
		rig_fail("a sanitizer reported on %s:\n%s", process->name, log);
	return process->status;
}

int process_wait_long(struct process *process)
{
	while (process_is_running(process))
		rig_sleep_ms(20);
	return process_wait(process);
}

int process_stop(struct process *process, int signal)
{
	/* Send SIGCONT first: later, it could undo the stop by which the leak checker halts threads. */
	if (signal != SIGKILL)
		process_signal(process, SIGCONT);
	process_signal(process, signal);
	return process_wait(process);
}

int process_stop_twice(struct process *process)
{
	siginfo_t info;

	/* The process is stopped meanwhile, so that it cannot act between the two signals. */
	process_signal(process, SIGSTOP);
	if (!process->ended)
		waitid(P_PID, (id_t)process->pid, &info, WSTOPPED | WEXITED | WNOWAIT);
	process_signal(process, SIGTERM);
	process_signal(process, SIGINT);
	process_signal(process, SIGCONT);
	return process_wait(process);
}

static void forget(const struct process *process)
{
	size_t len = 0;

	for (size_t i = 0; i < known.len; i++)
		if (known.items[i] != process)
			known.items[len++] = known.items[i];
	known.len = len;
}

struct output command_run(struct process_spec spec)
{
	const char *out_path = new_output_path();
	AUTO_CLOSE int out_fd = open_output(out_path);
	struct output output;

	if (!spec.stdout_fd)
		spec.stdout_fd = out_fd;

	struct process *process = process_start(spec);

	output.status = process_wait(process);
	output.out = temp_read(out_path, &output.out_len);
	output.err = process_log(process);
	forget(process);
	unlink(out_path);
	unlink(process->log_path);
	return output;
}

const char *command_check(struct process_spec spec)
{
	struct output output = command_run(spec);
	const char *line = "";

	if (output.status == 0)
		return output.out;
	for (const char *const *word = spec.argv; *word; word++)
		line = rig_format("%s%s ", line, *word);
	rig_fail("%sexited with %d:\n%s%s", line, output.status, output.out, output.err);
}

/* The newest process is stopped first, since it may depend on the others. */
void processes_stop_all(void)
{
	for (size_t i = known.len; i-- > 0;) {
		struct process *process = known.items[i];

		if (process->shared)
			continue;
		if (!process->graceful) {
			process_stop(process, SIGKILL);
			continue;
		}
		process_check(process);
		if ((process->lingers ? process_stop_twice(process) : process_stop(process, SIGTERM)) != 0)
			rig_fail("%s answered SIGTERM with status %d", process->name, process->status);
	}
}

static void print_log(const struct process *process)
{
	const char *log = process_log(process);
	size_t len = strlen(log);

	if (len)
		fprintf(stderr, "--- log of %s (pid %d)\n%s", process->name, process->pid,
			log + len - MIN(len, LOG_TAIL_BYTES));
}

static void kill_and_reap(struct process *process)
{
	process_signal(process, SIGKILL);
	reap(process, 0);
}

void processes_forget_all(bool print_logs)
{
	size_t len = 0;

	for (size_t i = 0; i < known.len; i++) {
		if (print_logs)
			print_log(known.items[i]);
		if (known.items[i]->shared)
			known.items[len++] = known.items[i];
		else
			kill_and_reap(known.items[i]);
	}
	known.len = len;
}

void processes_kill_all(void)
{
	for (size_t i = known.len; i-- > 0;)
		kill_and_reap(known.items[i]);
}
