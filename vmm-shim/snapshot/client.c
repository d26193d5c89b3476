/* Each request has a connection of its own, to the socket beside the API's. */
#include "vmm-shim/snapshot/client.h"

#include <fcntl.h>

#include "vmm-shim/channel/frame.h"

int snapshot_client_send(const char *api_path, const json_t *request, struct err *err)
{
	AUTO_FREE char *path = str_format("%s" SNAPSHOT_SOCKET_SUFFIX, api_path);
	AUTO_FREE char *text = json_dumps(request, 0);
	int fd = unix_dial(path);

	if (fd < 0)
		return err_set(err, fd, "no machine has started there, or its socket %s is gone", path);
	fcntl(fd, F_SETFL, 0);
	frame_send_text(fd, FRAME_DATA, text ? text : "");
	return fd;
}

int snapshot_client_await(int fd, json_t **result, struct err *err)
{
	AUTO_FRAME struct frame answer = { 0 };
	int rc = frame_receive(fd, &answer, err);

	if (rc == -ECONNRESET)
		return err_set(err, rc, "the machine has ended");
	if (rc == 0)
		*result = json_loads(frame_text(&answer), 0, NULL);
	return rc == 0 && !json_is_object(*result) ? frame_refuse(&answer, err) : rc;
}

static json_t *compose(const struct snapshot_order *order)
{
	const struct snapshot_params *params = &order->params;
	const char *named = order->daemon_socket;
	bool has_every = order->every_ns != SNAPSHOT_NOT_GIVEN;
	AUTO_FREE char *whole = named ? realpath(named, NULL) : NULL;
	json_t *request =
		json_pack("{s:s s:b s:I}", "name", params->name, "disks_only", params->disks_only, "keep",
			  (json_int_t)(has_every && !params->keep ? KEEP_DEFAULT : params->keep));

	if (named)
		json_object_set_new(request, "daemon", json_string(whole && named[0] != '/' ? whole : named));
	if (has_every)
		json_object_set_new(request, "every_ns", json_integer((json_int_t)order->every_ns));
	return request;
}

/* Like blkctl, this has no timeout, and so waits through an outage of the store. */
static int await_durable(const char *name, json_t *result, struct err *err)
{
	struct volume_set daemon = { json_string_value(json_object_get(result, "daemon")) };
	struct daemon_request request = { "POST", "volumes", name, "/checkpoint", .is_endless = true };
	int rc = daemon_call(&daemon, &request, NULL, err);

	return rc < 0 ? err_prefix(err, "%s is taken, but may not be durable", name) : 0;
}

int snapshot_client_take(const char *api_path, const struct snapshot_order *order, json_t **result,
			 struct err *err)
{
	const char *name = order->params.name;
	AUTO_JSON json_t *request = compose(order);
	AUTO_JSON json_t *answer = NULL;
	AUTO_CLOSE int fd = snapshot_client_send(api_path, request, err);
	int rc = fd < 0 ? fd : snapshot_client_await(fd, &answer, err);

	if (order->every_ns == 0)
		return rc;
	if (rc < 0)
		return err_prefix(err, "cannot take the snapshot %s", name);
	rc = order->wait ? await_durable(name, answer, err) : 0;
	if (rc < 0)
		return rc;
	json_object_del(answer, "daemon");
	json_object_set_new(answer, "ref",
			    json_sprintf("%s@%ju", name, (uintmax_t)reply_count(answer, "number")));
	*result = json_incref(answer);
	return 0;
}
