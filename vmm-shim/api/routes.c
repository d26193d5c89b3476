/* The table of routes and their handlers. A route may change the spec, act on the machine, or do both. */
#include "vmm-shim/api/routes.h"

#include <string.h>

#include "base/mem.h"
#include "client/client.h"
#include "vmm-shim/api/long_routes.h"
#include "vmm-shim/api/reports.h"
#include "vmm-shim/devices/proxy.h"
#include "vmm-shim/devices/vdisk.h"

/* The Firecracker release whose requests we accept. Clients choose their request format by this number. */
#define API_VERSION "1.14.0"

struct vm_call {
	struct vm_request *request;
	struct monitor *monitor;
	const char *id;
	json_t *body;
};

static void add_stopped_devices(json_t *instance, const struct machine_parts *parts)
{
	AUTO_JSON json_t *names = json_array();

	for (unsigned slot = 0; slot < parts->device_count; slot++) {
		struct virtio *device = parts->devices[slot];

		if (virtio_is_proxy(device) && proxy_has_stopped(device))
			json_array_append_new(names, json_string(device->kind->name));
	}
	if (json_array_size(names))
		json_object_set(instance, "stopped_devices", names);
}

static int get_instance(const struct vm_call *call, struct err *err)
{
	struct machine *machine = call->monitor->machine;
	const char *state = !machine ? "Not started" : machine_is_paused(machine) ? "Paused" : "Running";

	(void)err;
	call->request->reply = json_pack("{s:s s:s s:s s:s}", "id", call->monitor->id, "state", state,
					 "vmm_version", API_VERSION, "app_name", "blkvm");
	if (vm_has_user_net(&call->monitor->spec))
		json_object_set_new(call->request->reply, "published",
				    published_json(&call->monitor->spec.user_net.published));
	if (machine)
		add_stopped_devices(call->request->reply, machine_parts(machine));
	return 0;
}

static int get_version(const struct vm_call *call, struct err *err)
{
	(void)err;
	call->request->reply = json_pack("{s:s}", "firecracker_version", API_VERSION);
	return 0;
}

static int get_config(const struct vm_call *call, struct err *err)
{
	(void)err;
	call->request->reply = describe_all(&call->monitor->spec);
	return 0;
}

static int get_part(const struct vm_call *call, struct err *err)
{
	AUTO_JSON json_t *all = describe_all(&call->monitor->spec);
	const char *name = call->request->path + 1;
	json_t *part = json_object_get(all, name);

	if (json_is_null(part))
		return err_set(err, -ENODEV, "this machine has no %s", name);
	call->request->reply = json_incref(part);
	return 0;
}

static int get_balloon_statistics(const struct vm_call *call, struct err *err)
{
	struct virtio *balloon = machine_device(call->monitor->machine, VIRTIO_ID_BALLOON, 0);
	json_int_t target, actual;

	if (!balloon)
		return err_set(err, -ENODEV, "this machine has no balloon");
	target = (json_int_t)call->monitor->spec.balloon.target_bytes;
	actual = (json_int_t)balloon_actual_bytes(balloon);
	call->request->reply =
		json_pack("{s:I s:I s:I s:I}", "target_pages", target >> 12, "actual_pages", actual >> 12,
			  "target_mib", target >> 20, "actual_mib", actual >> 20);
	return 0;
}

static int move_balloon(const struct vm_call *call, struct err *err)
{
	(void)err;
	balloon_set_target(machine_device(call->monitor->machine, VIRTIO_ID_BALLOON, 0),
			   call->monitor->spec.balloon.target_bytes);
	return 0;
}

static int patch_drive(const struct vm_call *call, struct err *err)
{
	char id[VM_ID_BYTES], path[PATH_MAX] = "";
	const struct field fields[] = {
		{ FIELD_TEXT("drive_id", id), .required = true },
		{ FIELD_TEXT("path_on_host", path) },
		{ FIELD_DISK_LIMITER },
		{ 0 },
	};
	unsigned index = describe_find_drive(&call->monitor->spec, call->id);
	struct virtio *disk = machine_device(call->monitor->machine, VIRTIO_ID_BLOCK, index);
	int rc = fields_read(call->body, fields, err);

	if (rc < 0)
		return rc;
	if (!disk || strcmp(id, call->id) != 0)
		return err_set(err, -ENOENT,
			       "the path and drive_id must name the same drive of this machine");
	if (path[0] && strcmp(path, call->monitor->spec.disks[index].socket) != 0)
		return err_set(err, -ENOTSUP,
			       "a running machine's drive cannot move to another socket; path_on_host must "
			       "stay %s",
			       call->monitor->spec.disks[index].socket);
	vdisk_refresh(disk);
	return 0;
}

static int put_logger(const struct vm_call *call, struct err *err)
{
	char path[PATH_MAX] = "", level[16] = "";
	const struct field fields[] = {
		{ FIELD_TEXT("log_path", path) },
		{ FIELD_TEXT("level", level) },
		{ "show_level", .only = "true", .warning = "every log line has its level" },
		{ "show_log_origin", .only = "false", .warning = "log lines name no source file" },
		{ "module", .only = "null", .warning = "the log is filtered only by level" },
		{ 0 },
	};
	int rc = fields_read(call->body, fields, err);

	return rc < 0 ? rc : reports_set_logger(&(struct logger_choice){ path, level }, err);
}

static int put_metrics(const struct vm_call *call, struct err *err)
{
	char path[PATH_MAX];
	const struct field fields[] = { { FIELD_TEXT("metrics_path", path), .required = true }, { 0 } };
	int rc = fields_read(call->body, fields, err);

	return rc < 0 ? rc : reports_set_metrics(path, err);
}

static int patch_vm(const struct vm_call *call, struct err *err)
{
	char state[32];
	int rc = fields_read(
		call->body, (struct field[]){ { FIELD_TEXT("state", state), .required = true }, { 0 } }, err);

	if (rc < 0)
		return rc;
	if (strcmp(state, "Paused") == 0)
		return machine_pause(call->monitor->machine, PAUSE_FOR_USER, err);
	if (strcmp(state, "Resumed") != 0)
		return err_set(err, -EINVAL, "state must be Paused or Resumed");
	machine_resume(call->monitor->machine, PAUSE_FOR_USER);
	return 0;
}

static int check_stage(const struct monitor *monitor, enum vm_stage stage, struct err *err)
{
	if (stage == BEFORE_BOOT && monitor->machine)
		return err_set(err, -EBUSY, "this is not possible after the machine has started");
	if (stage == AFTER_BOOT && !monitor->machine)
		return err_set(err, -EAGAIN, "this is not possible before the machine has started");
	return 0;
}

static int start_instance(struct monitor *monitor, struct err *err)
{
	int rc = check_stage(monitor, BEFORE_BOOT, err);

	if (rc == 0 && !monitor->spec.kernel[0])
		return err_set(err, -EINVAL, "there is no kernel to start; PUT /boot-source first");
	return rc < 0 ? rc : monitor_boot(monitor, err);
}

static void halt(void *owner)
{
	struct monitor *monitor = owner;

	if (!monitor->machine)
		monitor_exit(monitor, EXIT_SUCCESS);
	machine_cut_power(monitor->machine);
}

static int stop_before_boot(const struct vm_call *call, struct err *err)
{
	(void)err;
	call->request->reply = json_pack("{s:b s:i}", "graceful", false, "exit_status", EXIT_SUCCESS);
	call->request->then = halt;
	return 0;
}

static int put_action(const struct vm_call *call, struct err *err)
{
	char action[32];
	int rc = fields_read(
		call->body,
		(struct field[]){ { FIELD_TEXT("action_type", action), .required = true }, { 0 } }, err);

	if (rc < 0)
		return rc;
	if (strcmp(action, "InstanceStart") == 0)
		return start_instance(call->monitor, err);
	if (strcmp(action, "SendCtrlAltDel") == 0) {
		rc = check_stage(call->monitor, AFTER_BOOT, err);
		return rc < 0 ? rc : monitor_request_shutdown(call->monitor, err);
	}
	if (strcmp(action, "InstanceHalt") != 0)
		return err_set(err, -ENOTSUP,
			       "blkvm's actions are InstanceStart, SendCtrlAltDel and InstanceHalt");
	call->request->then = halt;
	return 0;
}

const struct vm_route vm_routes[] = {
	{ "GET", "/", ANY_TIME, NULL, get_instance },
	{ "GET", "/version", ANY_TIME, NULL, get_version },
	{ "GET", "/vm/config", ANY_TIME, NULL, get_config },
	{ "GET", "/machine-config", ANY_TIME, NULL, get_part },
	{ "PUT", "/machine-config", BEFORE_BOOT, describe_put_machine, NULL },
	{ "PATCH", "/machine-config", BEFORE_BOOT, describe_patch_machine, NULL },
	{ "PUT", "/logger", BEFORE_BOOT, NULL, put_logger },
	{ "PUT", "/metrics", BEFORE_BOOT, NULL, put_metrics },
	{ "PUT", "/boot-source", BEFORE_BOOT, describe_put_boot_source, NULL },
	{ "PUT", "/drives/", BEFORE_BOOT, describe_put_drive, NULL },
	{ "PATCH", "/drives/", AFTER_BOOT, NULL, patch_drive },
	{ "PUT", "/network-interfaces/", BEFORE_BOOT, describe_put_nic, NULL },
	{ "PUT", "/vsock", BEFORE_BOOT, describe_put_vsock, NULL },
	{ "GET", "/balloon", ANY_TIME, NULL, get_part },
	{ "PUT", "/balloon", BEFORE_BOOT, describe_put_balloon, NULL },
	{ "PATCH", "/balloon", AFTER_BOOT, describe_patch_balloon, move_balloon },
	{ "GET", "/balloon/statistics", AFTER_BOOT, NULL, get_balloon_statistics },
	{ "PUT", "/actions", ANY_TIME, NULL, put_action },
	{ "PATCH", "/vm", AFTER_BOOT, NULL, patch_vm },
	{ "POST", "/exec", AFTER_BOOT, .exchange = { api_exec } },
	{ "POST", "/exec/stream", AFTER_BOOT, .exchange = { api_exec_stream } },
	{ "GET", "/files", AFTER_BOOT, .exchange = { api_get_file } },
	{ "PUT", "/files", AFTER_BOOT, .exchange = { api_put_file } },
	{ "GET", "/archive", AFTER_BOOT, .exchange = { api_get_archive } },
	{ "PUT", "/archive", AFTER_BOOT, .exchange = { api_put_archive } },
	{ "POST", "/freeze", AFTER_BOOT, .exchange = { api_freeze, .is_urgent = true } },
	{ "POST", "/thaw", AFTER_BOOT, .exchange = { api_thaw, .is_urgent = true } },
	{ "POST", "/snapshots", AFTER_BOOT, .exchange = { api_snapshot, .is_urgent = true } },
	{ "POST", "/stop", ANY_TIME, NULL, stop_before_boot, { api_stop, .is_urgent = true } },
	{ 0 },
};

/* Returns the id in the path, "" if the route takes no id, or NULL if the route does not match. */
static const char *match(const struct vm_route *route, const char *method, const char *path)
{
	size_t len = strlen(route->path);
	bool takes_id = len > 1 && route->path[len - 1] == '/';
	const char *rest;

	if (strcmp(route->method, method) != 0 || !str_starts(path, route->path))
		return NULL;
	rest = path + len;
	return takes_id == (rest[0] != '\0') && !strchr(rest, '/') ? rest : NULL;
}

const struct vm_route *vm_route_find(const char *method, const char *path)
{
	for (const struct vm_route *route = vm_routes; route->path; route++) {
		if (match(route, method, path))
			return route;
	}
	return NULL;
}

static int follow(const struct vm_route *route, struct monitor *monitor, struct vm_request *request,
		  struct err *err)
{
	const char *id = match(route, request->method, request->path);
	AUTO_JSON json_t *body = NULL;
	json_error_t problem;
	int rc = check_stage(monitor, route->stage, err);

	/* The server has read it as a small request, so no exchange can serve it. */
	if (route->exchange.run && monitor->machine)
		return err_set(err, -EAGAIN,
			       "this request began before the machine had started; send it again");
	if (rc == 0 && strcmp(route->method, "GET") != 0 && !route->exchange.run) {
		body = json_loadb(request->body, request->body_len, JSON_REJECT_DUPLICATES, &problem);
		if (!body)
			return err_set(err, -EINVAL, "the body is not JSON: %s", problem.text);
	}
	if (rc == 0 && route->describe)
		rc = route->describe(&monitor->spec, id, body, err);
	if (rc == 0 && route->act)
		rc = route->act(&(struct vm_call){ request, monitor, id, body }, err);
	return rc;
}

void vm_request_serve(struct monitor *monitor, struct vm_request *request)
{
	const struct vm_route *route = vm_route_find(request->method, request->path);
	struct err err;

	if (!route)
		err_format(
			&err, -ENOTSUP, "blkvm does not support %s %.200s%s", request->method, request->path,
			str_starts(request->path, "/snapshot/") ? "; use POST /snapshots and `blkvm restore`"
								: "");
	if (!route || follow(route, monitor, request, &err) < 0) {
		request->status = 400;
		request->reply = http_fault(&err);
	} else {
		request->status = request->reply ? 200 : 204;
	}
}
