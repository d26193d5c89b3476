/* Starts programs with posix_spawn, and registers them and the scratch folder with teardown.h. */
#include "tools/blkctl/tool.h"

#include <fcntl.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "base/mem.h"
#include "tools/blkctl/teardown.h"

/* Far more than the reports of qemu-img, which are the only output that is captured. */
#define OUTPUT_BYTES_MAX MIB

/* mkfs.ext4 is in sbin, which an ordinary user's PATH lacks. */
static void extend_search_path(void)
{
	const char *old = getenv("PATH");
	AUTO_FREE char *path = str_format("%s:/usr/sbin:/sbin", old ? old : "/usr/bin:/bin");

	setenv("PATH", path, 1);
}

int tool_start(struct tool *tool, const char *const *argv, const char *package, int in_fd, int out_fd,
	       struct err *err)
{
	posix_spawn_file_actions_t actions;
	int error;

	extend_search_path();
	posix_spawn_file_actions_init(&actions);
	if (in_fd < 0)
		posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
	else
		posix_spawn_file_actions_adddup2(&actions, in_fd, STDIN_FILENO);
	posix_spawn_file_actions_adddup2(&actions, out_fd < 0 ? STDERR_FILENO : out_fd, STDOUT_FILENO);
	tool->name = argv[0];
	error = posix_spawnp(&tool->pid, argv[0], &actions, NULL, (char *const *)argv, environ);
	posix_spawn_file_actions_destroy(&actions);
	if (error)
		return err_set(err, -error, "cannot run %s: %s; install the package %s", argv[0],
			       strerror(error), package);
	teardown_add_child(tool->pid);
	return 0;
}

int tool_wait(struct tool *tool, struct err *err)
{
	int status = 0;
	pid_t ended = waitpid(tool->pid, &status, 0);

	teardown_forget_child(tool->pid);
	if (ended < 0)
		return err_sys(err, "cannot wait for %s", tool->name);
	return status ? err_set(err, -EIO, "%s failed", tool->name) : 0;
}

int tool_run(const char *const *argv, const char *package, int in_fd, struct buf *output, struct err *err)
{
	int ends[2] = { -1, -1 }, rc;
	struct tool tool;

	if (output && pipe2(ends, O_CLOEXEC) < 0)
		return err_sys(err, "cannot make a pipe");
	rc = tool_start(&tool, argv, package, in_fd, ends[1], err);
	cleanup_close(&ends[1]);
	if (rc == 0 && output) {
		ssize_t len = fd_read_all(ends[0], buf_reserve(output, OUTPUT_BYTES_MAX), OUTPUT_BYTES_MAX);

		output->len += (size_t)MAX(len, 0);
	}
	cleanup_close(&ends[0]);
	return rc < 0 ? rc : tool_wait(&tool, err);
}

int scratch_path(const char *name, char **path, struct err *err)
{
	static char *folder;

	if (!folder) {
		const char *chosen = getenv("TMPDIR"),
			   *parent = chosen && *chosen == '/' ? chosen : "/var/tmp";

		folder = str_format("%s/blkctl-XXXXXX", parent);
		if (!mkdtemp(folder))
			return err_sys(err,
				       "cannot make a scratch folder in %s (TMPDIR can name another place)",
				       parent);
		teardown_add_path(folder);
	}
	*path = str_format("%s/%s", folder, name);
	return 0;
}
