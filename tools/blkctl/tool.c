/* Starts programs with posix_spawn, and registers them and the scratch folder with teardown.h. */
#include "tools/blkctl/tool.h"

#include <fcntl.h>
#include <ftw.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "base/mem.h"
#include "base/units.h"
#include "tools/blkctl/teardown.h"

/* Far more than the reports of qemu-img, which are the only output that is captured. */
#define OUTPUT_BYTES_MAX MIB

/* A program can overshoot the limit of the scratch folder by what it writes in this time. */
#define SCRATCH_CHECK_EVERY_US 10000

static struct {
	char *folder;		   /* NULL until it is needed */
	uint64_t max_bytes;	   /* 0 for no limits */
	uint64_t first_free_bytes; /* of its filesystem */
	uint64_t unchecked_bytes;  /* from scratch_write */
	uint64_t used_bytes;	   /* here, as ftw cannot pass an argument to its callback */
} scratch;

int tool_start(struct tool *tool, const char *const *argv, const char *package, int in_fd, int out_fd,
	       struct err *err)
{
	posix_spawn_file_actions_t actions;
	int error;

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
	int status = 0, rc = 0;
	pid_t ended;

	/* The last check is after its end, so that it gives the cause if the program ran out of room. */
	do {
		ended = waitpid(tool->pid, &status, scratch.max_bytes && rc == 0 ? WNOHANG : 0);
		rc = rc ?: scratch_check(err);
		if (ended == 0 && rc < 0)
			kill(tool->pid, SIGKILL);
		else if (ended == 0)
			usleep(SCRATCH_CHECK_EVERY_US);
	} while (ended == 0);
	teardown_forget_child(tool->pid);
	if (rc < 0)
		return rc;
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

static uint64_t scratch_free_bytes(void)
{
	struct statvfs room;

	return statvfs(scratch.folder, &room) == 0 ? (uint64_t)room.f_bavail * room.f_frsize : 0;
}

int scratch_path(const char *name, char **path, struct err *err)
{
	if (!scratch.folder) {
		const char *chosen = getenv("TMPDIR"),
			   *parent = chosen && *chosen == '/' ? chosen : "/var/tmp";

		scratch.folder = str_format("%s/blkctl-XXXXXX", parent);
		if (!mkdtemp(scratch.folder))
			return err_sys(err,
				       "cannot make a scratch folder in %s (TMPDIR can name another place)",
				       parent);
		teardown_add_path(scratch.folder);
		scratch.first_free_bytes = scratch_free_bytes();
	}
	*path = str_format("%s/%s", scratch.folder, name);
	return 0;
}

void scratch_set_limit(uint64_t max_bytes)
{
	scratch.max_bytes = max_bytes;
}

static int count_used(const char *path, const struct stat *file, int kind)
{
	(void)path;
	if (kind == FTW_F)
		scratch.used_bytes += (uint64_t)file->st_blocks * S_BLKSIZE;
	return 0;
}

int scratch_check(struct err *err)
{
	if (!scratch.folder || !scratch.max_bytes)
		return 0;
	scratch.used_bytes = scratch.unchecked_bytes = 0;
	ftw(scratch.folder, count_used, 4);
	if (scratch.used_bytes > scratch.max_bytes)
		return err_set(err, -EFBIG, "it is far larger than --size; raise that or leave it out");
	if (scratch_free_bytes() < scratch.first_free_bytes / 10)
		return err_set(
			err, -ENOSPC,
			"converting it has taken nearly all of the %s that was free for %s; TMPDIR can "
			"name a place with more room",
			size_text(scratch.first_free_bytes).text, scratch.folder);
	return 0;
}

int scratch_write(int fd, uint64_t offset_bytes, const void *data, size_t len, struct err *err)
{
	if (len && mem_is_zero(data, len))
		return 0;
	if (len ? lseek(fd, (off_t)offset_bytes, SEEK_SET) < 0 || fd_write_all(fd, data, len) < 0
		: ftruncate(fd, (off_t)offset_bytes) < 0)
		return err_sys(err, "cannot keep a copy in %s (TMPDIR can name another place)",
			       scratch.folder);
	scratch.unchecked_bytes += len;
	return scratch.unchecked_bytes < SCRATCH_CHECK_EVERY_BYTES ? 0 : scratch_check(err);
}
