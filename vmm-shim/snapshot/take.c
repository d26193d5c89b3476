/*
 * Takes one snapshot, on the snapshot service's thread:
 *
 *   1. Reserve the name with the daemon.
 *   2. Have the monitor save memory and hold the disks or, for disks alone, have the guest freeze them.
 *   3. Have the daemon snapshot all the parts at once.
 *   4. Release or thaw the disks.
 *
 * Nothing is visible before step 3, and that step is atomic, so any of the processes may die at any point.
 */
#include "vmm-shim/snapshot/service.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/file.h"
#include "vmm-shim/channel/frame.h"

/* Generous, since a freeze has to write out all of the guest's dirty data. */
#define AGENT_TIMEOUT_NS (120 * NS_PER_S)

int snapshot_service_command(const struct snapshot_service *service, enum capture_command command,
			     void *answer, size_t len, struct err *err)
{
	AUTO_FRAME struct frame frame = { 0 };
	int rc = fd_write_all(service->own_fd, &(char){ (char)command }, 1);

	if (rc == 0)
		rc = frame_receive(service->own_fd, &frame, err);
	if (rc == -EREMOTEIO)
		return rc;
	if (rc < 0 || frame.payload.len != len)
		return err_set(err, -ECONNRESET, "the machine has ended");
	if (len)
		memcpy(answer, frame.payload.data, len);
	return 0;
}

static bool is_own_series(const struct snapshot_service *service, const struct snapshot_params *params)
{
	return strcmp(service->writer.name, params->name) == 0;
}

/* A disk's path may be relative to our working folder, so it is made absolute for the daemon. */
static json_t *describe_snapshot(const struct snapshot_service *service, const struct snapshot_params *params,
				 bool with_memory)
{
	json_t *parts = json_array(), *body = json_pack("{s:o}", "parts", parts);

	if (with_memory)
		json_array_append_new(parts,
				      json_pack("{s:s s:s}", "name", PART_MEMORY, "ref", service->memory));
	for (unsigned i = 0; i < service->spec->disk_count; i++) {
		const char *socket = service->spec->disks[i].socket;
		AUTO_FREE char *whole = socket[0] == '/' ? NULL : realpath(socket, NULL);

		/* A path that is not UTF-8 becomes null, which the daemon refuses. */
		json_array_append_new(parts, json_pack("{s:o s:o?}", "name", json_sprintf("disk%u", i),
						       "socket", json_string(whole ? whole : socket)));
	}
	if (params->keep)
		json_object_set_new(body, "keep", json_integer((json_int_t)params->keep));
	if (params->if_latest)
		json_object_set_new(body, "if_latest", json_string(params->if_latest));
	if (is_own_series(service, params))
		json_object_set_new(body, "writer", json_string(service->writer.id));
	return body;
}

static int reserve(const struct snapshot_service *service, const struct snapshot_params *params,
		   struct err *err)
{
	json_t *body = describe_snapshot(service, params, false);

	if (!service->spec->disk_count)
		json_object_del(body, "parts");
	return daemon_call(
		service->volumes,
		&(struct daemon_request){ "POST", "sandboxes", params->name, "/reservation", body }, NULL,
		err);
}

/* There is no timeout. If we gave up and released the disks, a late snapshot would not match the memory. */
int snapshot_service_create(struct snapshot_service *service, const struct snapshot_params *params,
			    json_t **result, struct err *err)
{
	AUTO_JSON json_t *item = NULL;
	struct daemon_request request = { "POST",
					  "sandboxes",
					  params->name,
					  "",
					  describe_snapshot(service, params, !params->disks_only),
					  .is_endless = true };
	AUTO_FREE char *daemon = realpath(service->volumes->daemon_socket, NULL);
	struct inherited settings = { service->limits->cpu_percent, service->limits->memory_bytes,
				      params->every_ns };
	bool is_own = is_own_series(service, params);
	int rc;

	if (is_own) {
		settings.cpu_count = service->spec->cpu_count;
		settings.memory_bytes = service->spec->memory_bytes;
		json_object_update_new(request.body, json_pack("{s:s* s:s* s:b}", "state", params->state,
							       "to", params->to, "wait", params->waits));
	}
	json_object_set_new(request.body, "labels", inherited_to_labels(&settings, is_own));
	service->has_sent_snapshot = true;
	rc = daemon_call(service->volumes, &request, &item, err);
	if (rc == 0)
		*result = json_pack("{s:O? s:O? s:o?}", "number", json_object_get(item, "number"), "id",
				    json_object_get(item, "id"), "daemon", json_string(daemon ? daemon : ""));
	return rc;
}

static int make_memory_volume(struct snapshot_service *service, struct err *err)
{
	char name[NAME_SIZE], socket[UNIX_PATH_BYTES];
	struct daemon_request request = { "PUT", "volumes", name, "" };
	uint8_t random[8];
	int rc;

	if (getrandom(random, sizeof(random), 0) != sizeof(random))
		return err_sys(err, "cannot generate a name for the memory volume");
	rc = volume_name_own(service->volumes, "memory-", name, err);
	if (rc < 0)
		return rc;
	hex_encode(name + strlen(name), random, sizeof(random));
	request.body = json_pack("{s:I s:b s:s}", "size_bytes",
				 (json_int_t)saved_volume_bytes(service->spec->memory_bytes), "ephemeral",
				 true, "expires_in_seconds", EPHEMERAL_EXPIRY);
	rc = daemon_call(service->volumes, &request, NULL, err);
	if (rc == 0)
		rc = volume_attach(service->volumes, name, false, socket, err);
	if (rc < 0)
		return rc;
	pthread_mutex_lock(&service->lock);
	STR_SET(service->memory, name);
	STR_SET(service->memory_socket, socket);
	pthread_mutex_unlock(&service->lock);
	service->memory_is_new = true;
	return 0;
}

/*
 * Reuses the last snapshot's memory volume, which has most pages already. If that is gone, makes a new one.
 */
static int find_memory_volume(struct snapshot_service *service, struct err *err)
{
	int fd = snapshot_service_dial_memory(service);

	if (fd < 0 && service->forks.memory[0] && !service->progress->faults.is_complete)
		return err_set(err, fd,
			       "its memory is not all loaded, and the volume %s that has the rest is gone",
			       service->memory);
	if (fd < 0) {
		int rc = make_memory_volume(service, err);

		if (rc < 0)
			return rc;
		fd = snapshot_service_dial_memory(service);
	}
	cleanup_close(&service->keepalive_fd);
	service->keepalive_fd = fd;
	return 0;
}

static int take_all(struct snapshot_service *service, const struct snapshot_params *params, json_t **result,
		    struct err *err)
{
	struct capture_report report = { 0 };
	struct err ignored;
	int rc = find_memory_volume(service, err);

	if (rc == 0 && params->stays_paused)
		rc = snapshot_service_command(service, CAPTURE_STAY_PAUSED, NULL, 0, err);
	if (rc < 0)
		return rc;
	rc = snapshot_service_command(service, service->memory_is_new ? CAPTURE_ALL : CAPTURE_CHANGES, NULL,
				      0, err);
	service->memory_is_new = false;
	if (rc < 0)
		return rc;
	rc = snapshot_service_create(service, params, result, err);
	snapshot_service_command(service, CAPTURE_RELEASE, &report, sizeof(report), &ignored);
	if (rc == 0)
		json_object_update_new(*result,
				       json_pack("{s:I s:f s:f}", "memory_written_bytes",
						 (json_int_t)report.written_bytes, "paused_seconds",
						 (double)report.paused_ns / NS_PER_S, "disks_held_seconds",
						 (double)report.held_ns / NS_PER_S));
	return rc;
}

/* Returns -ECONNREFUSED if the guest has no agent. */
static int ask_agent(const struct snapshot_service *service, enum frame_type request, struct err *err)
{
	AUTO_CLOSE int fd = unix_dial(service->spec->vsock_path);

	if (fd >= 0) {
		fcntl(fd, F_SETFL, 0);
		frame_set_timeout(fd, FRAME_CONNECT_TIMEOUT_NS);
	}
	if (fd < 0 || !frame_connect(fd))
		return err_set(err, -ECONNREFUSED, "the guest's agent does not answer");
	frame_set_timeout(fd, AGENT_TIMEOUT_NS);
	frame_send(fd, request, NULL, 0);
	return frame_await_done(fd, err);
}

static int take_disks(struct snapshot_service *service, const struct snapshot_params *params, json_t **result,
		      struct err *err)
{
	uint8_t is_paused = 0;
	struct err problem;
	int rc = snapshot_service_command(service, CAPTURE_IS_PAUSED, &is_paused, 1, err);
	bool has_agent;

	if (rc < 0)
		return rc;
	rc = is_paused ? -ECONNREFUSED : ask_agent(service, FRAME_FREEZE, err);
	has_agent = rc != -ECONNREFUSED;
	if (rc == 0 || !has_agent)
		rc = snapshot_service_create(service, params, result, err);
	if (has_agent && ask_agent(service, FRAME_THAW, &problem) < 0 && rc == 0)
		return err_set(err, problem.code,
			       "the snapshot is taken, but the guest needs `blkvm thaw`: %s", problem.text);
	if (rc == 0)
		json_object_set_new(*result, "frozen", json_boolean(has_agent));
	return rc;
}

int snapshot_service_take(struct snapshot_service *service, const struct snapshot_params *params,
			  json_t **result, struct err *err)
{
	int rc;

	if (params->disks_only && !service->spec->disk_count)
		return err_set(err, -ENODEV, "this machine has no disk");
	rc = reserve(service, params, err);
	if (rc < 0)
		return rc;
	return params->disks_only ? take_disks(service, params, result, err)
				  : take_all(service, params, result, err);
}
