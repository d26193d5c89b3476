/* Starts `blkd --read-only` as a child process, and polls its socket until it answers. */
#include "tools/blkctl/temp_daemon.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "tools/blkctl/run.h"
#include "tools/blkctl/teardown.h"
#include "tools/blkctl/tool.h"

enum {
	/* Short, because every command with --store waits for this start. */
	POLL_US = 5000
};

/* Turns the value of --store into a URL. A plain path means a directory store. The caller frees *out. */
static int store_url(const char *given, char **out, struct err *err)
{
	const char *folder = str_starts(given, "file://") ? given + strlen("file://")
			     : strstr(given, "://")	  ? NULL
							  : given;
	AUTO_FREE char *path = folder ? realpath(folder, NULL) : NULL;

	if (folder && !path)
		return err_sys(err, "cannot open the store %s", given);
	*out = folder == given ? str_format("file://%s", path) : str_dup(given);
	return 0;
}

/*
 * Runs the blkd beside this program, or else the one on PATH. It gets its own process group, so that Ctrl-C
 * reaches only blkctl, which then kills it.
 */
static _Noreturn void become_daemon(const char **argv, pid_t parent)
{
	AUTO_FREE char *self = realpath("/proc/self/exe", NULL);
	char *slash = self ? strrchr(self, '/') : NULL;

	if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent)
		_exit(1);
	setpgid(0, 0);
	signal(SIGTTOU, SIG_IGN);
	unsetenv("NOTIFY_SOCKET");
	dup2(STDERR_FILENO, STDOUT_FILENO);
	if (slash)
		execv(str_format("%.*s/blkd", (int)(slash - self), self), (char **)argv);
	execvp("blkd", (char **)argv);
	perror("blkctl: cannot run blkd");
	_exit(1);
}

static int spawn(const struct cli *cli, const char *url, const char *data_dir, const char *socket,
		 pid_t *child, struct err *err)
{
	const char *const fixed[] = {
		"blkd", "--read-only",	    "--store",		url, "--data-dir", data_dir, "--socket",
		socket, "--cache-size=64M", "--log-level=error"
	};
	VEC(const char *) argv = { 0 };
	AUTO_FREE char *copy_url = copy_destination(cli);
	pid_t parent = getpid();
	json_t *key_file;
	size_t i;

	for (i = 0; i < ARRAY_LEN(fixed); i++)
		vec_push(&argv, fixed[i]);
	json_array_foreach(json_object_get(cli->globals, "key_files"), i, key_file) {
		vec_push(&argv, "--key-file");
		vec_push(&argv, json_string_value(key_file));
	}
	if (json_object_get(cli->globals, "instance_metadata"))
		vec_push(&argv, "--instance-metadata");
	if (copy_url) {
		vec_push(&argv, "--copy-to");
		vec_push(&argv, copy_url);
	}
	vec_push(&argv, NULL);
	*child = fork();
	if (*child == 0)
		become_daemon(argv.items, parent);
	free(argv.items);
	return *child < 0 ? err_sys(err, "cannot start blkd") : 0;
}

int temp_daemon_start(struct cli *cli)
{
	AUTO_FREE char *url = NULL, *data_dir = NULL, *socket = NULL;
	pid_t child = 0;
	int rc = store_url(reply_text(cli->globals, "store"), &url, &cli->err);

	if (rc == 0)
		rc = scratch_path("data", &data_dir, &cli->err);
	if (rc == 0)
		rc = scratch_path("api.sock", &socket, &cli->err);
	if (rc == 0)
		rc = spawn(cli, url, data_dir, socket, &child, &cli->err);
	if (rc < 0)
		return rc;
	teardown_add_child(child);
	cli->client = client_new(socket);
	while (client_call(cli->client, "GET", NULL, NULL, &cli->err, "/v1/status") < 0) {
		if (waitpid(child, NULL, WNOHANG) == child) {
			teardown_forget_child(child);
			return err_set(&cli->err, -EIO, "cannot open the store %s", url);
		}
		usleep(POLL_US);
	}
	return 0;
}
