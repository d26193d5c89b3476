/* Asks the machine's API where its vsock is, and retries there until the agent accepts. */
#include "vmm-shim/cli/remote.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "base/mem.h"
#include "base/poll.h"
#include "vmm-shim/channel/frame.h"
#include "vmm-shim/guest.h"
#include "vmm-shim/http.h"
#include "vmm-shim/unix.h"

/* Well above the 30 seconds for which a request may wait for the vCPUs to pause. */
#define API_TIMEOUT_NS (120 * NS_PER_S)
/* How long to wait for the API's socket to appear, so that `blkvm run & blkvm exec` works. */
#define SOCKET_GRACE_NS NS_PER_S

char **remote_parse(struct remote *remote, const struct usage *usage, int argc, char **argv)
{
	char **operands = args_parse(usage, argc, argv);

	if (!remote->api_path)
		args_refuse(usage, "--api-sock is missing");
	signal(SIGPIPE, SIG_IGN);
	return operands;
}

/* A refusal yields -EREMOTEIO, with the server's message. */
static int interpret(const struct transport_call *call, json_t **reply, struct err *err)
{
	AUTO_JSON json_t *json = json_loadb((const char *)call->reply.data, call->reply.len, 0, NULL);
	const char *message = "refused";

	if (call->status / 100 != 2) {
		json_unpack(json, "{s?s s?s}", "message", &message, "fault_message", &message);
		return err_set(err, -EREMOTEIO, "%s", message);
	}
	if (reply)
		*reply = json_incref(json);
	return 0;
}

int remote_call(const struct remote *remote, const char *method, const char *path, const char *body,
		json_t **reply, struct err *err)
{
	struct transport_call call = { method, path, body, .socket_path = remote->api_path,
				       .timeout_ns = remote->timeout_ns ?: API_TIMEOUT_NS };
	uint64_t start_ns = clock_now_ns();
	bool is_absent;
	int rc;

	do {
		rc = small_transport.exchange(NULL, &call, err);
		is_absent = rc == -ECONNREFUSED &&
			    (call.connect_errno == ENOENT || call.connect_errno == ECONNREFUSED);
	} while (is_absent && guest_back_off(start_ns, SOCKET_GRACE_NS));
	if (is_absent)
		err_format(err, rc, "no blkvm listens on the socket %s", remote->api_path);
	if (rc == 0)
		rc = interpret(&call, reply, err);
	buf_free(&call.reply);
	return rc;
}

static int check_running(const struct remote *remote, struct err *err)
{
	AUTO_JSON json_t *instance = NULL;
	const char *state = "";
	int rc = remote_call(remote, "GET", "/", NULL, &instance, err);

	json_unpack(instance, "{s:s}", "state", &state);
	if (rc == 0 && strcmp(state, "Running") != 0)
		return err_set(err, -EAGAIN, "the machine is not running: its state is \"%s\"", state);
	return rc;
}

/*
 * A relative vsock path is relative to the monitor's working folder, which we do not know. In that case we
 * prefer the default path beside the API's socket, if it exists.
 */
static int find_vsock(const struct remote *remote, char path[UNIX_PATH_BYTES], struct err *err)
{
	AUTO_FREE char *usual = str_format("%s.vsock", remote->api_path);
	AUTO_JSON json_t *config = NULL;
	const char *told = usual;
	int rc = remote_call(remote, "GET", "/vm/config", NULL, &config, err);

	json_unpack(config, "{s:{s:s}}", "vsock", "uds_path", &told);
	return rc < 0 ? rc
		      : unix_set_path(path, told[0] != '/' && access(usual, F_OK) == 0 ? usual : told, err);
}

struct attempt {
	char path[UNIX_PATH_BYTES];
	uint64_t timeout_ns;
};

static int try_agent(void *arg, struct err *err)
{
	const struct attempt *attempt = arg;
	int fd = unix_dial(attempt->path);

	if (fd == -EAGAIN)
		return fd;
	if (fd < 0)
		return err_set(
			err, fd,
			"the machine has ended, its vsock device has stopped, or the socket %s is gone: %s",
			attempt->path, strerror(-fd));
	fcntl(fd, F_SETFL, 0);
	frame_set_timeout(fd, attempt->timeout_ns);
	if (!frame_connect(fd)) {
		close(fd);
		return -EAGAIN;
	}
	frame_set_timeout(fd, 0);
	return fd;
}

int remote_dial_agent(const struct remote *remote, struct err *err)
{
	struct attempt attempt = { .timeout_ns = MAX(remote->wait_ns, FRAME_CONNECT_TIMEOUT_NS) };
	int rc = check_running(remote, err);

	if (rc == 0)
		rc = find_vsock(remote, attempt.path, err);
	return rc < 0 ? rc : guest_await_agent(try_agent, &attempt, remote->wait_ns, err);
}
