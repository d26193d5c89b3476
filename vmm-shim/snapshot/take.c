/*
 * One snapshot, on the keeper's thread: reserve the name, have the monitor save memory or the guest freeze
 * its filesystems, have the daemon cut all parts at once, and let go. Until the cut nothing is visible, and
 * the cut is all or nothing, so any of the three processes may die at any point.
 */
#include "vmm-shim/snapshot/keeper.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/file.h"
#include "vmm-shim/channel/frame.h"

#define AGENT_TIMEOUT_NS (120 * NS_PER_S)

static int order_monitor(const struct keeper *keeper, enum capture_order order, void *answer, size_t len,
			 struct err *err)
{
	AUTO_FRAME struct frame frame = { 0 };
	int rc = fd_write_all(keeper->own_fd, &(char){ (char)order }, 1);

	if (rc == 0)
		rc = frame_receive(keeper->own_fd, &frame, err);
	if (rc == -EREMOTEIO)
		return rc;
	if (rc < 0 || frame.payload.len != len)
		return err_set(err, -ECONNRESET, "the machine has ended");
	if (len)
		memcpy(answer, frame.payload.data, len);
	return 0;
}

/* A disk's path is relative to the folder that the warden shares with the monitor. */
static json_t *describe_order(const struct keeper *keeper, const struct snapshot_order *order,
			      bool with_memory)
{
	json_t *parts = json_array(), *body = json_pack("{s:o}", "parts", parts);

	if (with_memory)
		json_array_append_new(parts,
				      json_pack("{s:s s:s}", "name", PART_MEMORY, "ref", keeper->memory));
	for (unsigned i = 0; i < keeper->spec->disk_count; i++) {
		const char *socket = keeper->spec->disks[i].socket;
		AUTO_FREE char *whole = socket[0] == '/' ? NULL : realpath(socket, NULL);

		/* A path that is no UTF-8 makes a null, which the daemon refuses. */
		json_array_append_new(parts, json_pack("{s:o s:o?}", "name", json_sprintf("disk%u", i),
						       "socket", json_string(whole ? whole : socket)));
	}
	if (order->keep)
		json_object_set_new(body, "keep", json_integer((json_int_t)order->keep));
	return body;
}

static int reserve(const struct keeper *keeper, const struct snapshot_order *order, struct err *err)
{
	json_t *body = describe_order(keeper, order, false);

	if (!keeper->spec->disk_count)
		json_object_del(body, "parts");
	return daemon_call(keeper->volumes,
			   &(struct daemon_request){ "POST", "sandboxes", order->name, "/reservation", body },
			   NULL, err);
}

/* We never give up first: a cut that came after the disks were let go would not match the memory. */
static int cut(const struct keeper *keeper, const struct snapshot_order *order, json_t **result,
	       struct err *err)
{
	AUTO_JSON json_t *item = NULL;
	struct daemon_request request = { "POST",
					  "sandboxes",
					  order->name,
					  "",
					  describe_order(keeper, order, !order->disks_only),
					  .is_endless = true };
	AUTO_FREE char *daemon = realpath(keeper->volumes->daemon_socket, NULL);
	int rc = daemon_call(keeper->volumes, &request, &item, err);

	if (rc == 0)
		*result = json_pack("{s:O? s:o?}", "number", json_object_get(item, "number"), "daemon",
				    json_string(daemon ? daemon : ""));
	return rc;
}

static int make_memory_volume(struct keeper *keeper, struct err *err)
{
	char name[NAME_SIZE] = "memory-", socket[UNIX_PATH_BYTES];
	struct daemon_request request = { "PUT", "volumes", name, "" };
	uint8_t random[8];
	int rc;

	if (getrandom(random, sizeof(random), 0) != sizeof(random))
		return err_sys(err, "cannot draw a name");
	hex_encode(name + strlen(name), random, sizeof(random));
	request.body = json_pack("{s:I s:b s:s}", "size_bytes",
				 (json_int_t)saved_volume_bytes(keeper->spec->memory_bytes), "ephemeral",
				 true, "expires_in_seconds", ORPHAN_LIFE);
	rc = daemon_call(keeper->volumes, &request, NULL, err);
	if (rc == 0)
		rc = volume_attach(keeper->volumes, name, false, socket, err);
	if (rc < 0)
		return rc;
	pthread_mutex_lock(&keeper->lock);
	STR_SET(keeper->memory, name);
	STR_SET(keeper->memory_socket, socket);
	pthread_mutex_unlock(&keeper->lock);
	keeper->memory_is_new = true;
	return 0;
}

/* The volume of the last snapshot holds most of the next, unless somebody has removed it. */
static int find_memory_volume(struct keeper *keeper, struct err *err)
{
	int fd = keeper_dial_memory(keeper);

	if (fd < 0 && keeper->forks.memory[0] && !keeper->news->faults.is_complete)
		return err_set(err, fd,
			       "its memory is not all loaded, and the volume %s that has the rest is gone",
			       keeper->memory);
	if (fd < 0) {
		int rc = make_memory_volume(keeper, err);

		if (rc < 0)
			return rc;
		fd = keeper_dial_memory(keeper);
	}
	cleanup_close(&keeper->hold_fd);
	keeper->hold_fd = fd;
	return 0;
}

static int take_all(struct keeper *keeper, const struct snapshot_order *order, json_t **result,
		    struct err *err)
{
	struct capture_report report = { 0 };
	struct err ignored;
	int rc = find_memory_volume(keeper, err);

	if (rc < 0)
		return rc;
	rc = order_monitor(keeper, keeper->memory_is_new ? CAPTURE_ANEW : CAPTURE_CHANGES, NULL, 0, err);
	keeper->memory_is_new = false;
	if (rc < 0)
		return rc;
	rc = cut(keeper, order, result, err);
	order_monitor(keeper, CAPTURE_RELEASE, &report, sizeof(report), &ignored);
	if (rc == 0)
		json_object_update_new(*result,
				       json_pack("{s:I s:f s:f}", "memory_written_bytes",
						 (json_int_t)report.written_bytes, "paused_seconds",
						 (double)report.paused_ns / NS_PER_S, "disks_held_seconds",
						 (double)report.held_ns / NS_PER_S));
	return rc;
}

/* -ECONNREFUSED if there is no agent. */
static int ask_agent(const struct keeper *keeper, enum frame_type request, struct err *err)
{
	AUTO_CLOSE int fd = unix_dial(keeper->spec->vsock_path);

	if (fd >= 0) {
		fcntl(fd, F_SETFL, 0);
		frame_set_timeout(fd, FRAME_CALL_TIMEOUT_NS);
	}
	if (fd < 0 || !frame_call(fd))
		return err_set(err, -ECONNREFUSED, "the guest's agent does not answer");
	frame_set_timeout(fd, AGENT_TIMEOUT_NS);
	frame_send(fd, request, NULL, 0);
	return frame_await_done(fd, err);
}

static int take_disks(struct keeper *keeper, const struct snapshot_order *order, json_t **result,
		      struct err *err)
{
	uint8_t is_paused = 0;
	struct err problem;
	int rc = order_monitor(keeper, CAPTURE_IS_PAUSED, &is_paused, 1, err);
	bool has_agent;

	if (rc < 0)
		return rc;
	rc = is_paused ? -ECONNREFUSED : ask_agent(keeper, FRAME_FREEZE, err);
	has_agent = rc != -ECONNREFUSED;
	if (rc == 0 || !has_agent)
		rc = cut(keeper, order, result, err);
	if (has_agent && ask_agent(keeper, FRAME_THAW, &problem) < 0 && rc == 0)
		return err_set(err, problem.code, "it is taken, but the guest needs `blkvm thaw`: %s",
			       problem.text);
	if (rc == 0)
		json_object_set_new(*result, "frozen", json_boolean(has_agent));
	return rc;
}

int keeper_take(struct keeper *keeper, const struct snapshot_order *order, json_t **result, struct err *err)
{
	int rc;

	if (order->disks_only && !keeper->spec->disk_count)
		return err_set(err, -ENODEV, "this machine has no disk");
	rc = reserve(keeper, order, err);
	if (rc < 0)
		return rc;
	return order->disks_only ? take_disks(keeper, order, result, err)
				 : take_all(keeper, order, result, err);
}
