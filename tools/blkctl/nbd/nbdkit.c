/*
 * nbdkit gets its listening socket as systemd would pass it, and writes its pid to a pipe when it is ready.
 */
#include "tools/blkctl/nbd/nbdkit.h"

#include <fcntl.h>
#include <libgen.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "base/listen.h"
#include "base/mem.h"
#include "tools/blkctl/tool.h"

enum {
	LISTENER_FD = 3, /* fixed by the protocol of socket activation */
	READY_FD = 4
};

static char *plugin_path(void)
{
	AUTO_FREE char *program = realpath("/proc/self/exe", NULL);

	return str_format("%s/libexec/blkd/nbdkit-blkd-plugin.so",
			  program ? dirname(dirname(program)) : "/usr");
}

int nbdkit_check_installed(struct err *err)
{
	AUTO_FREE char *plugin = plugin_path();
	AUTO_BUF struct buf version = { 0 };
	int rc;

	if (access(plugin, R_OK) < 0)
		return err_set(err, -ENOENT,
			       "cannot read the NBD plugin %s: %s; install all of blkd, not only blkctl",
			       plugin, strerror(errno));
	rc = tool_run(ARGV("nbdkit", plugin, "--version"), "nbdkit", -1, &version, err);
	return rc == -EIO ? err_set(err, rc, "nbdkit cannot load the plugin %s", plugin) : rc;
}

/* It gets its own process group, so that Ctrl-C reaches only blkctl. */
static _Noreturn void become_nbdkit(const char *const *parameters, int listener_fd, int ready_fd,
				    pid_t parent)
{
	VEC(const char *) argv = { 0 };

	if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent)
		_exit(1);
	setpgid(0, 0);
	signal(SIGTTOU, SIG_IGN);
	/* Both move out of the way first, as either may have the number that the other needs. */
	listener_fd = fcntl(listener_fd, F_DUPFD_CLOEXEC, READY_FD + 1);
	ready_fd = fcntl(ready_fd, F_DUPFD_CLOEXEC, READY_FD + 1);
	if (dup2(listener_fd, LISTENER_FD) < 0 || dup2(ready_fd, READY_FD) < 0)
		_exit(1);
	dup2(STDERR_FILENO, STDOUT_FILENO);
	setenv("LISTEN_FDS", "1", 1);
	setenv("LISTEN_PID", str_format("%d", getpid()), 1);
	vec_push(&argv, "nbdkit");
	vec_push(&argv, "--foreground");
	vec_push(&argv, str_format("--pidfile=/proc/self/fd/%d", READY_FD));
	vec_push(&argv, plugin_path());
	do
		vec_push(&argv, *parameters);
	while (*parameters++);
	execvp("nbdkit", (char **)argv.items);
	perror("blkctl: cannot run nbdkit");
	_exit(1);
}

int nbdkit_start(struct nbdkit *nbdkit, const char *path, const char *const *parameters, struct err *err)
{
	AUTO_CLOSE int listener_fd = listen_on_path(path, "--path", err), ready_fd = -1;
	pid_t parent = getpid(), child;
	int ends[2];
	char digit;

	if (listener_fd < 0)
		return listener_fd;
	nbdkit->path = path;
	if (pipe2(ends, O_CLOEXEC) < 0)
		return err_sys(err, "cannot make a pipe");
	ready_fd = ends[0];
	child = fork();
	if (child == 0)
		become_nbdkit(parameters, listener_fd, ends[1], parent);
	cleanup_close(&ends[1]);
	if (child < 0)
		return err_sys(err, "cannot start nbdkit");
	nbdkit->pid = child;
	return fd_read_all(ready_fd, &digit, 1) == 1 ? 0 : err_set(err, -EIO, "nbdkit failed to start");
}

int nbdkit_check_running(struct nbdkit *nbdkit, struct err *err)
{
	int status = 0;

	if (waitpid(nbdkit->pid, &status, WNOHANG) == 0)
		return 0;
	nbdkit->pid = 0;
	return WIFSIGNALED(status) ? err_set(err, -EIO, "nbdkit died of signal %d", WTERMSIG(status))
				   : err_set(err, -EIO, "nbdkit exited with status %d", WEXITSTATUS(status));
}

/*
 * Asked nicely, nbdkit would wait for idle clients. It holds no data, so killing it loses no finished write.
 */
void nbdkit_stop(struct nbdkit *nbdkit)
{
	if (nbdkit->path)
		unlink(nbdkit->path);
	if (nbdkit->pid && kill(nbdkit->pid, SIGKILL) == 0)
		waitpid(nbdkit->pid, NULL, 0);
	*nbdkit = (struct nbdkit){ 0 };
}
