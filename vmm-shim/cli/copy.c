/* `blkvm cp`. The agent does the guest's half of the copy, so the guest needs no tool of its own. */
#include <string.h>
#include <unistd.h>

#include "base/mem.h"
#include "vmm-shim/channel/frame.h"
#include "vmm-shim/channel/tree.h"
#include "vmm-shim/cli/commands.h"
#include "vmm-shim/cli/remote.h"

#define GUEST_PREFIX "guest:"

static bool is_stream(const char *path)
{
	return strcmp(path, "-") == 0;
}

static int copy_in(int fd, const char *source, const char *dest, struct err *err)
{
	/* Standard input has no name to use in a folder, so send ".", which the agent refuses for a file. */
	AUTO_FREE char *name = tree_name_of(is_stream(source) ? "." : source);
	int rc;

	guest_begin_put(fd, dest, name);
	rc = is_stream(source) ? tree_send_stream(fd, STDIN_FILENO, "standard input", err)
			       : tree_send(fd, source, err);
	return guest_end_put(fd, rc, err);
}

static int copy_out(int fd, const char *source, const char *dest, struct err *err)
{
	AUTO_FREE char *name = tree_name_of(source);
	int rc;

	frame_send_text(fd, FRAME_GET, source);
	rc = is_stream(dest) ? tree_receive_stream(fd, STDOUT_FILENO, "standard output", err)
			     : tree_receive(fd, &(struct tree_target){ .path = dest, .name = name }, err);
	return rc < 0 ? rc : frame_await_done(fd, err);
}

int command_copy(int argc, char **argv)
{
	struct remote remote = REMOTE_DEFAULT;
	const struct arg args[] = { REMOTE_ARGS(remote), { 0 } };
	struct usage usage = {
		"cp --api-sock PATH SOURCE DEST",
		"Copies a file or folder to or from the guest, whose path starts with \"guest:\".\n"
		"For one file, the other path may be -, which is standard input or output.",
		args,
		NULL,
		2,
		EXIT_USAGE
	};
	char **paths = remote_parse(&remote, &usage, argc, argv);
	bool inward = str_starts(paths[1], GUEST_PREFIX);
	AUTO_CLOSE int fd = -1;
	struct err err;
	int rc;

	if (inward == str_starts(paths[0], GUEST_PREFIX))
		args_refuse(&usage, "exactly one of the paths must start with \"" GUEST_PREFIX "\"");
	rc = fd = remote_dial_agent(&remote, &err);
	if (fd >= 0)
		rc = inward ? copy_in(fd, paths[0], paths[1] + strlen(GUEST_PREFIX), &err)
			    : copy_out(fd, paths[0] + strlen(GUEST_PREFIX), paths[1], &err);
	if (rc == -EREMOTEIO)
		err_prefix(&err, "in the guest");
	return rc < 0 ? args_fail(&err, EXIT_FAILURE) : EXIT_SUCCESS;
}
