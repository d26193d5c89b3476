/* Joins the HTTP server to the routes and to the monitor. */
#include "vmm-shim/api/service.h"

#include <string.h>

#include "base/mem.h"
#include "vmm-shim/api/routes.h"
#include "vmm-shim/vm/bridge.h"

struct vm_service {
	struct monitor *monitor;
	struct server *server;
};

struct loop_call {
	struct monitor *monitor;
	struct vm_request *request;
};

static void serve_on_loop(void *arg)
{
	struct loop_call *call = arg;

	vm_request_serve(call->monitor, call->request);
}

static void serve(void *owner, struct vm_request *request)
{
	struct monitor *monitor = owner;

	if (monitor->machine)
		bridge_call(monitor->loop, serve_on_loop, &(struct loop_call){ monitor, request });
	else
		vm_request_serve(monitor, request);
}

static struct long_route find_exchange(void *monitor, const char *method, const char *path)
{
	const struct vm_route *route = vm_route_find(method, path);

	return route && ((struct monitor *)monitor)->machine ? route->exchange : (struct long_route){ 0 };
}

static int dial_vsock(void *owner, struct err *err)
{
	struct monitor *monitor = owner;
	int fd;

	if (machine_is_paused(monitor->machine))
		return err_set(err, -EBUSY, "the machine is not running: its state is \"Paused\"");
	fd = privileged_dial_guest(&monitor->privileged);
	if (fd < 0 && fd != -EAGAIN)
		return err_set(err, -ECONNRESET, "cannot reach the guest through its vsock socket %s: %s",
			       monitor->spec.vsock_path, strerror(-fd));
	return fd;
}

int vm_service_new(struct monitor *monitor, const char *path, struct vm_service **out, struct err *err)
{
	int fd = monitor_listen(monitor, path, err);
	struct server *server =
		fd < 0 ? NULL
		       : server_new(fd,
				    &(struct server_host){ { monitor, dial_vsock }, find_exchange, serve },
				    err);

	if (!server)
		return err->code;
	*out = NEW(struct vm_service);
	**out = (struct vm_service){ monitor, server };
	return 0;
}

void vm_service_run_until_boot(struct vm_service *service)
{
	while (!service->monitor->machine)
		server_turn(service->server, true);
}

static void *service_main(void *arg)
{
	struct vm_service *service = arg;

	pthread_setname_np(pthread_self(), "api");
	for (;;)
		server_turn(service->server, true);
	return NULL;
}

int vm_service_start_thread(struct vm_service *service, struct err *err)
{
	pthread_t thread;
	int failure = pthread_create(&thread, NULL, service_main, service);

	return failure ? err_set(err, -failure, "cannot start the API's thread: %s", strerror(failure)) : 0;
}
