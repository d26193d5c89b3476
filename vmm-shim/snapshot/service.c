/* The snapshot service's start and end, its clients and its timers. take.c takes the snapshots. */
#include "vmm-shim/snapshot/service.h"

#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/diag.h"
#include "client/control.h"
#include "vmm-shim/api/fields.h"
#include "vmm-shim/channel/frame.h"
#include "vmm-shim/snapshot/lasting.h"

/* A hot set is for start-up, so it is saved this long after a restore, or at exit if that is sooner. */
#define SAVE_HOT_SETS_AFTER_NS (15 * NS_PER_S)
/* Clients are served one at a time, so one that sends nothing must not block the others for long. */
#define CLIENT_TIMEOUT_NS (10 * NS_PER_S)
/* The value of every_ns for a request that leaves the periodic snapshots as they are. */
#define UNCHANGED INT64_MAX

enum {
	/* How often to try to renew keepalive_fd. It is far below EPHEMERAL_EXPIRY. */
	REDIAL_MS = 500,
	/* How often a sandbox with a lasting name looks whether the monitor has had a signal. */
	ATTEND_MS = 100
};

int snapshot_service_open(struct snapshot_service *service, const char *api_path, struct err *err)
{
	AUTO_FREE char *path = api_path ? str_format("%s" SNAPSHOT_SOCKET_SUFFIX, api_path) : NULL;
	void *progress = mmap(NULL, sizeof(*service->progress), PROT_READ | PROT_WRITE,
			      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	int pair[2];

	service->progress = progress == MAP_FAILED ? NULL : progress;
	if (!service->progress || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
		return err_sys(err, "cannot make a socket for the snapshot service");
	service->own_fd = pair[0];
	service->monitor_fd = pair[1];
	if (!path)
		return 0;
	service->listen_fd = unix_listen(path, err);
	return service->listen_fd < 0 ? service->listen_fd : unix_set_path(service->path, path, err);
}

void snapshot_service_close_own_fds(struct snapshot_service *service)
{
	cleanup_close(&service->listen_fd);
	cleanup_close(&service->own_fd);
	service->listen_fd = service->own_fd = -1;
}

void snapshot_service_close(struct snapshot_service *service)
{
	snapshot_service_close_own_fds(service);
	cleanup_close(&service->monitor_fd);
	if (service->path[0])
		unlink(service->path);
	if (service->progress)
		munmap(service->progress, sizeof(*service->progress));
	service->path[0] = '\0';
	service->monitor_fd = -1;
	service->progress = NULL;
}

int snapshot_service_dial_memory(struct snapshot_service *service)
{
	int fd;

	pthread_mutex_lock(&service->lock);
	fd = service->memory_socket[0] ? unix_dial(service->memory_socket) : -ENOENT;
	pthread_mutex_unlock(&service->lock);
	return fd;
}

static void save_hot_sets_once(struct snapshot_service *service)
{
	if (service->forks.ref[0] && !atomic_exchange(&service->has_saved_hot_sets, true))
		forks_save_hot_sets(&service->forks, service->volumes, service->spec->memory_bytes,
				    &service->progress->faults);
}

/* Returns with the lock held, so that a snapshot in progress cannot switch to a new memory volume. */
static void remove_volumes(struct snapshot_service *service, bool has_run)
{
	const char *memory;

	pthread_mutex_lock(&service->lock);
	memory = service->memory[0] ? service->memory : service->forks.memory;
	if (memory[0])
		volume_remove(service->volumes, memory);
	if (service->forks.ref[0] && (service->forks.are_temporary || !has_run)) {
		forks_remove_disks(&service->forks, service->volumes);
		service->volumes->count = 0;
	}
}

void snapshot_service_clean_up(struct snapshot_service *service)
{
	bool has_run = service->progress && service->progress->guest_has_run;

	if (service->path[0])
		unlink(service->path);
	if (has_run)
		save_hot_sets_once(service);
	lasting_finish(service, has_run && service->progress->exit_status == EXIT_SUCCESS);
	remove_volumes(service, has_run);
}

/* A new monitor may be listening on the path already, so the socket is removed only if it is stale. */
void snapshot_service_clean_up_after_kill(struct snapshot_service *service)
{
	shutdown(service->listen_fd, SHUT_RDWR);
	unix_remove_stale(service->path);
	if (is_lasting(service)) {
		lasting_finish(service, false);
		remove_volumes(service, true);
	}
}

/* A second SIGINT is someone's impatience, but programs such as timeout send SIGTERM twice. */
bool snapshot_service_defer_signal(struct snapshot_service *service, int signal)
{
	return is_lasting(service) && service->progress->guest_has_run &&
	       !(atomic_exchange(&service->progress->wants_to_stop, true) && signal == SIGINT);
}

/* A machine that uses no daemon yet takes the daemon's socket from the client's request. */
static void choose_daemon(struct snapshot_service *service, const char *socket)
{
	pthread_mutex_lock(&service->lock);
	if (!service->volumes->is_in_use && !service->memory[0] && !service->periodic.every_ns) {
		STR_SET(service->clients_daemon, socket);
		service->volumes->daemon_socket = socket[0] ? service->clients_daemon : service->own_daemon;
	}
	pthread_mutex_unlock(&service->lock);
}

static bool is_periodic(const struct snapshot_service *service, const char *name)
{
	return service->periodic.every_ns && strcmp(service->periodic.name, name) == 0;
}

static int take_and_note(struct snapshot_service *service, const struct snapshot_params *params,
			 json_t **result, struct err *err)
{
	int rc = snapshot_service_take(service, params, result, err);

	if (*result && service->expected_id[0] && is_periodic(service, params->name))
		STR_SET(service->expected_id, reply_text(*result, "id"));
	if (rc == -EIDRM)
		service->check_due_ns = 0;
	return rc;
}

/* Other snapshots must not take the place of those that the sandbox goes on from. */
static int fit_to_lasting(const struct snapshot_service *service, struct snapshot_params *params,
			  bool sets_interval, struct err *err)
{
	bool is_own = strcmp(params->name, service->writer.name) == 0;

	if (is_own && params->disks_only)
		return err_set(err, -EINVAL, "the sandbox goes on from this series, so it needs --scope all");
	if (!is_own && sets_interval)
		return err_set(err, -EINVAL,
			       "this sandbox takes periodic snapshots only under its own name, %s",
			       service->writer.name);
	if (is_own && !params->keep)
		params->keep = service->periodic.keep;
	return 0;
}

static int carry_out(struct snapshot_service *service, json_t *request, json_t **result, struct err *err)
{
	struct snapshot_params params = { 0 };
	char daemon[UNIX_PATH_BYTES] = "";
	uint64_t every_ns = UNCHANGED;
	const struct field fields[] = {
		{ FIELD_TEXT("name", params.name), .required = true },
		{ FIELD_FLAG("disks_only", &params.disks_only) },
		{ FIELD_NUMBER("keep", &params.keep, 0, KEEP_MAX) },
		{ FIELD_NUMBER("every_ns", &every_ns, 0, UNCHANGED - 1) },
		{ FIELD_TEXT("daemon", daemon) },
		{ 0 },
	};
	int rc = fields_read(request, fields, err);

	if (rc == 0)
		rc = name_check(params.name, "snapshot", err);
	if (rc == 0 && is_lasting(service))
		rc = fit_to_lasting(service, &params, every_ns != UNCHANGED, err);
	if (rc < 0)
		return rc;
	if (every_ns == 0) {
		if (!is_periodic(service, params.name))
			return err_set(err, -ENOENT, "this machine takes no periodic snapshots named %s",
				       params.name);
		service->periodic.every_ns = 0;
		*result = json_object();
		return 0;
	}
	choose_daemon(service, daemon);
	params.every_ns = every_ns != UNCHANGED		      ? every_ns
			  : is_periodic(service, params.name) ? service->periodic.every_ns
							      : 0;
	rc = take_and_note(service, &params, result, err);
	if (rc == 0 && strcmp(params.name, service->writer.name) == 0)
		rc = lasting_confirm(service, *result, err);
	if (rc == 0 && every_ns != UNCHANGED) {
		service->periodic = params;
		service->expected_id[0] = '\0';
		service->periodic_due_ns = clock_now_ns() + every_ns;
	}
	return rc;
}

static void serve_client(struct snapshot_service *service)
{
	AUTO_CLOSE int fd = accept4(service->listen_fd, NULL, NULL, SOCK_CLOEXEC);
	AUTO_FRAME struct frame frame = { 0 };
	AUTO_JSON json_t *request = NULL;
	AUTO_JSON json_t *result = NULL;
	AUTO_FREE char *text = NULL;
	struct err err;
	bool is_move;
	int rc;

	if (fd < 0)
		return;
	frame_set_timeout(fd, CLIENT_TIMEOUT_NS);
	if (frame_receive(fd, &frame, &err) < 0)
		return;
	request = json_loads(frame_text(&frame), 0, NULL);
	is_move = json_object_get(request, "to");
	rc = is_move ? lasting_move(service, request, fd, &result, &err)
		     : carry_out(service, request, &result, &err);
	if (rc == 0)
		text = json_dumps(result, 0);
	frame_send_text(fd, text ? FRAME_DONE : FRAME_FAILED, text ? text : err.text);
	if (is_move && rc == -EIDRM)
		diag_error("%s", err.text);
	if (is_move && (rc == 0 || rc == -EIDRM))
		lasting_end(service, rc == 0 ? EXIT_SUCCESS : EXIT_SUPERSEDED);
}

/*
 * The machine that was saved may still run, or several may have been restored. Only the first of them to add
 * to the series may go on, or they would push out each other's snapshots.
 */
static int take_periodic(struct snapshot_service *service, struct err *err)
{
	struct snapshot_params params = service->periodic;
	AUTO_JSON json_t *result = NULL;
	int rc;

	params.if_latest = service->expected_id[0] ? service->expected_id : NULL;
	rc = take_and_note(service, &params, &result, err);
	if (rc != -EIDRM || is_lasting(service))
		return rc;
	diag_warn("%s, so this machine takes no more periodic snapshots; `blkvm snapshot --every` starts "
		  "them again",
		  err->text);
	service->periodic.every_ns = 0;
	return 0;
}

/*
 * The interval runs from the end of the last snapshot, so that slow snapshots leave the guest time to work.
 */
static void do_what_is_due(struct snapshot_service *service)
{
	if (is_lasting(service))
		lasting_attend(service);
	if (clock_now_ns() >= service->hot_sets_due_ns)
		save_hot_sets_once(service);
	if (service->periodic.every_ns && clock_now_ns() >= service->periodic_due_ns) {
		struct err err;

		if (take_periodic(service, &err) < 0)
			diag_warn("cannot take the periodic snapshot %s: %s", service->periodic.name,
				  err.text);
		service->periodic_due_ns = clock_now_ns() + service->periodic.every_ns;
	}
}

static int choose_wait_ms(const struct snapshot_service *service)
{
	uint64_t now_ns = clock_now_ns(), due_ns = now_ns + 3600 * NS_PER_S;

	if (service->memory[0] && service->keepalive_fd < 0)
		due_ns = now_ns + REDIAL_MS * NS_PER_MS;
	if (is_lasting(service))
		due_ns = now_ns + ATTEND_MS * NS_PER_MS;
	if (service->forks.ref[0] && !service->has_saved_hot_sets)
		due_ns = MIN(due_ns, service->hot_sets_due_ns);
	if (service->periodic.every_ns)
		due_ns = MIN(due_ns, service->periodic_due_ns);
	return due_ns > now_ns ? (int)div_round_up(due_ns - now_ns, NS_PER_MS) : 0;
}

static void *service_main(void *arg)
{
	struct snapshot_service *service = arg;

	pthread_setname_np(pthread_self(), "snapshots");
	for (;;) {
		struct pollfd fds[] = { { .fd = service->listen_fd, .events = POLLIN },
					{ .fd = service->keepalive_fd, .events = POLLRDHUP } };

		poll(fds, ARRAY_LEN(fds), choose_wait_ms(service));
		if (fds[1].revents) {
			close(service->keepalive_fd);
			service->keepalive_fd = -1;
		} else if (service->memory[0] && service->keepalive_fd < 0) {
			service->keepalive_fd = snapshot_service_dial_memory(service);
		}
		/* An incoming sandbox is not the writer before then. */
		if (is_lasting(service) && !service->progress->guest_has_run) {
			usleep(ATTEND_MS * 1000);
			continue;
		}
		if (fds[0].revents)
			serve_client(service);
		do_what_is_due(service);
	}
	return NULL;
}

void snapshot_service_start(struct snapshot_service *service)
{
	pthread_t thread;
	int failure;

	STR_SET(service->memory, service->forks.memory);
	if (!service->volumes->daemon_socket)
		service->volumes->daemon_socket = control_default_socket();
	service->own_daemon = service->volumes->daemon_socket;
	service->keepalive_fd = -1;
	/* The series' own snapshots are soon replaced, and a superseded copy must leave its head alone. */
	service->has_saved_hot_sets = is_lasting(service);
	service->hot_sets_due_ns = clock_now_ns() + SAVE_HOT_SETS_AFTER_NS;
	service->periodic_due_ns = clock_now_ns() + service->periodic.every_ns;
	failure = pthread_create(&thread, NULL, service_main, service);
	if (failure) {
		diag_warn("snapshots are not possible: cannot start a thread: %s", strerror(failure));
		close(service->listen_fd);
	}
}
