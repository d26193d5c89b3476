/* Serves HTTP with libevent, and passes each request to routes.c. */
#include "vmm-shim/api/service.h"

#include <event2/buffer.h>
#include <event2/event.h>
#include <event2/http.h>
#include <string.h>

#include "base/mem.h"
#include "vmm-shim/api/routes.h"
#include "vmm-shim/vm/bridge.h"

enum {
	BODY_BYTES_MAX = 50 * 1024, /* as in Firecracker */
	HEADER_BYTES_MAX = 8 * 1024,
};

struct vm_service {
	struct monitor *monitor;
	struct event_base *events;
	struct evhttp *http;
};

static const char *method_name(enum evhttp_cmd_type method)
{
	switch (method) {
	case EVHTTP_REQ_GET:
		return "GET";
	case EVHTTP_REQ_PUT:
		return "PUT";
	case EVHTTP_REQ_PATCH:
		return "PATCH";
	case EVHTTP_REQ_POST:
		return "POST";
	default:
		return "DELETE";
	}
}

static void serve_on_loop(void *request)
{
	vm_request_serve(request);
}

static void halt(struct evhttp_request *http, void *arg)
{
	struct monitor *monitor = arg;

	(void)http;
	if (!monitor->machine)
		monitor_exit(monitor, EXIT_SUCCESS);
	machine_end(monitor->machine, EXIT_SUCCESS, NULL);
}

static void send_reply(struct evhttp_request *http, const struct vm_request *request)
{
	if (request->reply) {
		AUTO_FREE char *text = json_dumps(request->reply, 0);

		evhttp_add_header(evhttp_request_get_output_headers(http), "Content-Type",
				  "application/json");
		evbuffer_add_printf(evhttp_request_get_output_buffer(http), "%s\n", text ? text : "null");
		json_decref(request->reply);
	}
	if (request->then_halt)
		evhttp_request_set_on_complete_cb(http, halt, request->monitor);
	evhttp_send_reply(http, request->status, NULL, NULL);
}

static void on_request(struct evhttp_request *http, void *arg)
{
	struct vm_service *service = arg;
	struct monitor *monitor = service->monitor;
	struct evbuffer *input = evhttp_request_get_input_buffer(http);
	const char *path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(http));
	const char *body = (const char *)evbuffer_pullup(input, -1);
	struct vm_request request = { .monitor = monitor,
				      .method = method_name(evhttp_request_get_command(http)),
				      .path = path && path[0] ? path : "/",
				      .body = body ? body : "",
				      .body_len = evbuffer_get_length(input) };

	if (monitor->machine) {
		bridge_call(monitor->loop, serve_on_loop, &request);
	} else {
		vm_request_serve(&request);
		if (monitor->machine)
			event_base_loopbreak(service->events);
	}
	send_reply(http, &request);
}

int vm_service_new(struct monitor *monitor, const char *path, struct vm_service **out, struct err *err)
{
	struct vm_service *service;
	int fd = monitor_listen(monitor, path, err);

	if (fd < 0)
		return fd;
	service = *out = NEW(struct vm_service);
	service->monitor = monitor;
	service->events = event_base_new();
	service->http = service->events ? evhttp_new(service->events) : NULL;
	if (!service->http || evhttp_accept_socket(service->http, fd) < 0)
		return err_sys(err, "cannot serve the API on %s", path);
	evhttp_set_allowed_methods(service->http, EVHTTP_REQ_GET | EVHTTP_REQ_PUT | EVHTTP_REQ_PATCH |
							  EVHTTP_REQ_POST | EVHTTP_REQ_DELETE);
	evhttp_set_max_body_size(service->http, BODY_BYTES_MAX);
	evhttp_set_max_headers_size(service->http, HEADER_BYTES_MAX);
	evhttp_set_gencb(service->http, on_request, service);
	return 0;
}

void vm_service_run_until_boot(struct vm_service *service)
{
	while (!service->monitor->machine)
		event_base_dispatch(service->events);
}

static void *service_main(void *arg)
{
	struct vm_service *service = arg;

	pthread_setname_np(pthread_self(), "api");
	event_base_dispatch(service->events);
	return NULL;
}

int vm_service_start_thread(struct vm_service *service, struct err *err)
{
	pthread_t thread;
	int failure = pthread_create(&thread, NULL, service_main, service);

	return failure ? err_set(err, -failure, "cannot start the API's thread: %s", strerror(failure)) : 0;
}
