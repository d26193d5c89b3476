/* The keeper's life, its clients and its timers. take.c takes the snapshots. */
#include "vmm-shim/snapshot/keeper.h"

#include <poll.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/diag.h"
#include "client/control.h"
#include "vmm-shim/api/fields.h"
#include "vmm-shim/channel/frame.h"

#define TEACH_AFTER_NS (15 * NS_PER_S)
#define CLIENT_TIMEOUT_NS (10 * NS_PER_S)
#define UNCHANGED INT64_MAX

enum {
	REDIAL_MS = 500
};

int keeper_open(struct keeper *keeper, const char *api_path, struct err *err)
{
	AUTO_FREE char *path = api_path ? str_format("%s" KEEPER_SOCKET_SUFFIX, api_path) : NULL;
	void *news =
		mmap(NULL, sizeof(*keeper->news), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	int pair[2];

	keeper->news = news == MAP_FAILED ? NULL : news;
	if (!keeper->news || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
		return err_sys(err, "cannot make a link to the keeper");
	keeper->own_fd = pair[0];
	keeper->monitor_fd = pair[1];
	if (!path)
		return 0;
	keeper->listen_fd = unix_listen(path, err);
	return keeper->listen_fd < 0 ? keeper->listen_fd : unix_set_path(keeper->path, path, err);
}

void keeper_hand_over(struct keeper *keeper)
{
	cleanup_close(&keeper->listen_fd);
	cleanup_close(&keeper->own_fd);
	keeper->listen_fd = keeper->own_fd = -1;
}

void keeper_close(struct keeper *keeper)
{
	keeper_hand_over(keeper);
	cleanup_close(&keeper->monitor_fd);
	if (keeper->path[0])
		unlink(keeper->path);
	if (keeper->news)
		munmap(keeper->news, sizeof(*keeper->news));
	keeper->path[0] = '\0';
	keeper->monitor_fd = -1;
	keeper->news = NULL;
}

int keeper_dial_memory(struct keeper *keeper)
{
	int fd;

	pthread_mutex_lock(&keeper->lock);
	fd = keeper->memory_socket[0] ? unix_dial(keeper->memory_socket) : -ENOENT;
	pthread_mutex_unlock(&keeper->lock);
	return fd;
}

static void teach_once(struct keeper *keeper)
{
	if (keeper->forks.ref[0] && !atomic_exchange(&keeper->has_taught, true))
		forks_teach_hot(&keeper->forks, keeper->volumes, keeper->spec->memory_bytes,
				&keeper->news->faults);
}

/* The lock is kept, so that a snapshot under way makes no new volume. */
void keeper_leave(struct keeper *keeper)
{
	bool has_run = keeper->news && keeper->news->guest_has_run;
	const char *memory;

	if (keeper->path[0])
		unlink(keeper->path);
	if (has_run)
		teach_once(keeper);
	pthread_mutex_lock(&keeper->lock);
	memory = keeper->memory[0] ? keeper->memory : keeper->forks.memory;
	if (memory[0])
		volume_remove(keeper->volumes, memory);
	if (keeper->forks.ref[0] && (keeper->forks.are_temporary || !has_run)) {
		forks_remove_disks(&keeper->forks, keeper->volumes);
		keeper->volumes->count = 0;
	}
}

/* A successor may have taken the path, if it was quick. */
void keeper_sweep_up(struct keeper *keeper)
{
	shutdown(keeper->listen_fd, SHUT_RDWR);
	unix_remove_stale(keeper->path);
}

/* A machine that has no volume of the daemon's yet takes the client's word for where that is. */
static void choose_daemon(struct keeper *keeper, const char *socket)
{
	pthread_mutex_lock(&keeper->lock);
	if (!keeper->volumes->is_in_use && !keeper->memory[0] && !keeper->every_ns) {
		STR_SET(keeper->clients_daemon, socket);
		keeper->volumes->daemon_socket = socket[0] ? keeper->clients_daemon : keeper->own_daemon;
	}
	pthread_mutex_unlock(&keeper->lock);
}

static int carry_out(struct keeper *keeper, json_t *request, json_t **result, struct err *err)
{
	struct snapshot_order order = { 0 };
	char daemon[UNIX_PATH_BYTES] = "";
	uint64_t every_ns = UNCHANGED;
	const struct field fields[] = {
		{ FIELD_TEXT("name", order.name), .required = true },
		{ FIELD_FLAG("disks_only", &order.disks_only) },
		{ FIELD_NUMBER("keep", &order.keep, 0, KEEP_MAX) },
		{ FIELD_NUMBER("every_ns", &every_ns, 0, UNCHANGED - 1) },
		{ FIELD_TEXT("daemon", daemon) },
		{ 0 },
	};
	int rc = fields_read(request, fields, err);

	if (rc == 0)
		rc = name_check(order.name, "snapshot", err);
	if (rc < 0)
		return rc;
	if (every_ns == 0) {
		if (!keeper->every_ns || strcmp(keeper->periodic.name, order.name) != 0)
			return err_set(err, -ENOENT, "this machine takes no periodic snapshots named %s",
				       order.name);
		keeper->every_ns = 0;
		*result = json_object();
		return 0;
	}
	choose_daemon(keeper, daemon);
	rc = keeper_take(keeper, &order, result, err);
	if (rc == 0 && every_ns != UNCHANGED) {
		keeper->periodic = order;
		keeper->every_ns = every_ns;
		keeper->periodic_due_ns = clock_now_ns() + every_ns;
	}
	return rc;
}

static void serve_client(struct keeper *keeper)
{
	AUTO_CLOSE int fd = accept4(keeper->listen_fd, NULL, NULL, SOCK_CLOEXEC);
	AUTO_FRAME struct frame frame = { 0 };
	AUTO_JSON json_t *request = NULL;
	AUTO_JSON json_t *result = NULL;
	AUTO_FREE char *text = NULL;
	struct err err;

	if (fd < 0)
		return;
	frame_set_timeout(fd, CLIENT_TIMEOUT_NS);
	if (frame_receive(fd, &frame, &err) < 0)
		return;
	request = json_loads(frame_text(&frame), 0, NULL);
	if (carry_out(keeper, request, &result, &err) == 0)
		text = json_dumps(result, 0);
	frame_send_text(fd, text ? FRAME_DONE : FRAME_FAILED, text ? text : err.text);
}

/* The interval runs from the end of the last one, so that slow snapshots leave the guest time to work. */
static void do_what_is_due(struct keeper *keeper)
{
	if (clock_now_ns() >= keeper->teach_due_ns)
		teach_once(keeper);
	if (keeper->every_ns && clock_now_ns() >= keeper->periodic_due_ns) {
		AUTO_JSON json_t *result = NULL;
		struct err err;

		if (keeper_take(keeper, &keeper->periodic, &result, &err) < 0)
			diag_warn("cannot take the periodic snapshot %s: %s", keeper->periodic.name,
				  err.text);
		keeper->periodic_due_ns = clock_now_ns() + keeper->every_ns;
	}
}

static int choose_wait_ms(const struct keeper *keeper)
{
	uint64_t now_ns = clock_now_ns(), due_ns = now_ns + 3600 * NS_PER_S;

	if (keeper->memory[0] && keeper->hold_fd < 0)
		due_ns = now_ns + REDIAL_MS * NS_PER_MS;
	if (keeper->forks.ref[0] && !keeper->has_taught)
		due_ns = MIN(due_ns, keeper->teach_due_ns);
	if (keeper->every_ns)
		due_ns = MIN(due_ns, keeper->periodic_due_ns);
	return due_ns > now_ns ? (int)div_round_up(due_ns - now_ns, NS_PER_MS) : 0;
}

static void *keeper_main(void *arg)
{
	struct keeper *keeper = arg;

	pthread_setname_np(pthread_self(), "keeper");
	for (;;) {
		struct pollfd fds[] = { { .fd = keeper->listen_fd, .events = POLLIN },
					{ .fd = keeper->hold_fd, .events = POLLRDHUP } };

		poll(fds, ARRAY_LEN(fds), choose_wait_ms(keeper));
		if (fds[1].revents) {
			close(keeper->hold_fd);
			keeper->hold_fd = -1;
		} else if (keeper->memory[0] && keeper->hold_fd < 0) {
			keeper->hold_fd = keeper_dial_memory(keeper);
		}
		if (fds[0].revents)
			serve_client(keeper);
		do_what_is_due(keeper);
	}
	return NULL;
}

void keeper_start(struct keeper *keeper)
{
	pthread_t thread;
	int failure;

	STR_SET(keeper->memory, keeper->forks.memory);
	if (!keeper->volumes->daemon_socket)
		keeper->volumes->daemon_socket = control_default_socket();
	keeper->own_daemon = keeper->volumes->daemon_socket;
	keeper->hold_fd = -1;
	keeper->teach_due_ns = clock_now_ns() + TEACH_AFTER_NS;
	failure = pthread_create(&thread, NULL, keeper_main, keeper);
	if (failure) {
		diag_warn("snapshots are not possible: cannot start a thread: %s", strerror(failure));
		close(keeper->listen_fd);
	}
}
