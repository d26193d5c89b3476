/* `blkvm stop`, `freeze` and `thaw`. */
#include <stdio.h>
#include <unistd.h>

#include "base/mem.h"
#include "base/poll.h"
#include "base/units.h"
#include "vmm-shim/channel/frame.h"
#include "vmm-shim/cli/commands.h"
#include "vmm-shim/cli/remote.h"
#include "vmm-shim/unix.h"

/* How long a machine may take to exit after a power cut. It is long because its volumes must be detached. */
#define EXIT_TIMEOUT_NS (300 * NS_PER_S)
#define POLL_US 20000

static int ask_agent(const struct remote *remote, enum frame_type request, uint64_t timeout_ns,
		     struct err *err)
{
	AUTO_CLOSE int fd = remote_dial_agent(remote, err);

	if (fd < 0)
		return fd;
	frame_set_timeout(fd, timeout_ns);
	frame_send(fd, request, NULL, 0);
	return frame_await_done(fd, err);
}

static bool is_there(const char *api_path)
{
	AUTO_CLOSE int fd = unix_dial(api_path);

	return fd != -ENOENT && fd != -ECONNREFUSED;
}

static int await_exit(const struct remote *remote, uint64_t timeout_ns, struct err *err)
{
	for (uint64_t start_ns = clock_now_ns(); is_there(remote->api_path); usleep(POLL_US)) {
		if (timeout_ns && clock_now_ns() - start_ns >= timeout_ns)
			return err_set(err, -ETIMEDOUT, "the machine is still running after %s",
				       duration_text(timeout_ns).text);
	}
	return 0;
}

static int shut_down(const struct remote *remote, uint64_t timeout_ns, struct err *err)
{
	/* A paused guest cannot shut down. The request fails harmlessly if the machine has not started. */
	int rc = remote_call(remote, "PATCH", "/vm", "{\"state\": \"Resumed\"}", NULL, err);

	if (rc == 0 || rc == -EREMOTEIO)
		rc = ask_agent(remote, FRAME_SHUT_DOWN, timeout_ns, err);
	/* A guest may power off before its answer reaches us. */
	return rc < 0 && rc != -ECONNRESET ? rc : await_exit(remote, timeout_ns, err);
}

static int stop_machine(const struct remote *remote, bool force, uint64_t timeout_ns, struct err *err)
{
	AUTO_JSON json_t *instance = NULL;
	int rc = remote_call(remote, "GET", "/", NULL, &instance, err);

	if (rc < 0)
		return rc;
	if (!force && !json_object_get(instance, "pool")) {
		if (shut_down(remote, timeout_ns, err) == 0 || !is_there(remote->api_path))
			return 0;
		fprintf(stderr, "blkvm: cutting the power: %s\n", err->text);
	}
	rc = remote_call(remote, "PUT", "/actions", "{\"action_type\": \"InstanceHalt\"}", NULL, err);
	return rc == -EREMOTEIO || rc == -ETIMEDOUT ? rc : await_exit(remote, EXIT_TIMEOUT_NS, err);
}

int command_stop(int argc, char **argv)
{
	struct remote remote = { .wait_ns = GUEST_STOP_WAIT_NS };
	uint64_t timeout_ns = GUEST_STOP_TIMEOUT_NS;
	bool force = false;
	const struct arg args[] = {
		REMOTE_ARGS(remote),
		{ "timeout", "TIME", "cut the power after this long (60s)", .duration_ns = &timeout_ns },
		{ "force", NULL, "cut the power at once", .flag = &force },
		{ 0 },
	};
	struct usage usage = { "stop --api-sock PATH [OPTION]...",
			       "Shuts the guest down, and returns when the machine has ended.",
			       args,
			       NULL,
			       0,
			       EXIT_USAGE };
	struct err err;

	remote_parse(&remote, &usage, argc, argv);
	return stop_machine(&remote, force, timeout_ns, &err) < 0 ? args_fail(&err, EXIT_FAILURE)
								  : EXIT_SUCCESS;
}

static int command_ask(int argc, char **argv, const char *synopsis, const char *summary,
		       enum frame_type request)
{
	struct remote remote = REMOTE_DEFAULT;
	const struct arg args[] = { REMOTE_ARGS(remote), { 0 } };
	struct err err;

	remote_parse(&remote, &(struct usage){ synopsis, summary, args, NULL, 0, EXIT_USAGE }, argc, argv);
	return ask_agent(&remote, request, 0, &err) < 0 ? args_fail(&err, EXIT_FAILURE) : EXIT_SUCCESS;
}

int command_freeze(int argc, char **argv)
{
	return command_ask(argc, argv, "freeze --api-sock PATH",
			   "Flushes the guest's filesystems, and blocks writes to them until a thaw.",
			   FRAME_FREEZE);
}

int command_thaw(int argc, char **argv)
{
	return command_ask(argc, argv, "thaw --api-sock PATH", "Lets frozen filesystems take writes again.",
			   FRAME_THAW);
}
