/* Turns the HTTP request into one for the snapshot service, as `blkvm snapshot` does with its options. */
#include "vmm-shim/snapshot/route.h"

#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "vmm-shim/api/fields.h"
#include "vmm-shim/api/reply.h"
#include "vmm-shim/snapshot/client.h"

/* A client that has not sent its request by then loses its place. */
#define READ_TIMEOUT_NS (10 * NS_PER_S)

enum {
	/* The service takes one snapshot at a time, so more requests would only wait. */
	CALLS_MAX = 16
};

struct call {
	const char *api_path;
	struct http_request request;
};

static atomic_uint call_count;

static int read_order(struct http_request *request, struct snapshot_order *order, struct err *err)
{
	AUTO_JSON json_t *body = NULL;
	char scope[8] = "all";
	const struct field fields[] = {
		{ FIELD_TEXT("name", order->params.name), .required = true },
		{ FIELD_TEXT("scope", scope) },
		{ FIELD_NUMBER("keep", &order->params.keep, 1, KEEP_MAX) },
		{ "every_seconds", .ns = &order->every_ns },
		{ FIELD_FLAG("wait", &order->wait) },
		{ 0 },
	};

	err_format(err, -EINVAL, "the request has not arrived in time");
	if (http_read_head(request, err) < 0)
		return err->code;
	if (strcmp(request->method, "POST") != 0 || strcmp(request->path, "/snapshots") != 0 ||
	    request->query[0])
		return err_set(err, -EINVAL, "POST /snapshots takes its parameters in the body");
	if (!(body = http_read_json(request, err)) || fields_read(body, fields, err) < 0)
		return err->code;
	order->params.disks_only = strcmp(scope, "disk") == 0;
	if (!order->params.disks_only && strcmp(scope, "all") != 0)
		return err_set(err, -EINVAL, "scope must be all or disk");
	return name_check(order->params.name, "snapshot", err);
}

static void *call_main(void *arg)
{
	AUTO_FREE struct call *call = arg;
	AUTO_CLOSE int fd = call->request.fd;
	struct snapshot_order order = { .every_ns = SNAPSHOT_NOT_GIVEN };
	json_t *result = NULL;
	struct err err;
	int rc;

	frame_set_timeout(fd, READ_TIMEOUT_NS);
	rc = read_order(&call->request, &order, &err);
	if (rc == 0)
		rc = snapshot_client_take(call->api_path, &order, &result, &err);
	http_send_last_reply(fd,
			     rc < 0   ? http_status_of(&err)
			     : result ? 200
				      : 204,
			     rc < 0 ? http_fault(&err) : result);
	http_request_reset(&call->request);
	call_count--;
	return NULL;
}

static bool is_connection_to(const char *api_path, int fd)
{
	struct sockaddr_un address = { 0 };

	return api_path &&
	       getsockname(fd, (struct sockaddr *)&address, &(socklen_t){ sizeof(address) }) == 0 &&
	       address.sun_family == AF_UNIX &&
	       strncmp(address.sun_path, api_path, sizeof(address.sun_path)) == 0;
}

void snapshot_route_take(const char *api_path, int fd)
{
	struct call *call;
	pthread_t thread;

	if (!is_connection_to(api_path, fd))
		return;
	call = NEW(struct call);
	*call = (struct call){ api_path, { .fd = fcntl(fd, F_DUPFD_CLOEXEC, 0) } };
	if (call_count++ < CALLS_MAX && call->request.fd >= 0 &&
	    pthread_create(&thread, NULL, call_main, call) == 0) {
		pthread_detach(thread);
		return;
	}
	call_count--;
	cleanup_close(&call->request.fd);
	free(call);
	http_send_last_reply(fd, 429, http_fault(&(struct err){ .text = "too many snapshots are waiting" }));
}
