/*
 * A boot has two stages. `prepare` builds the machine and can be undone. `commit` confines the process and
 * starts the guest, and a failure there ends the process. The confined monitor cannot clean up the host, so
 * the privileged process runs the clean_up functions.
 */
#include "vmm-shim/monitor.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/diag.h"
#include "base/fiber.h"
#include "base/mem.h"
#include "base/units.h"
#include "vmm-shim/channel/frame.h"
#include "vmm-shim/devices/vsock_proxy.h"
#include "vmm-shim/listing.h"
#include "vmm-shim/snapshot/route.h"

#define NO_AGENT                                                                                            \
	"a shutdown needs the guest's agent, but it is not running; it comes with the initramfs of `blkvm " \
	"setup`. InstanceHalt cuts the power"

enum {
	/* The passt of a machine that has just ended needs a moment to close its ports. */
	PORT_WAIT_S = 2
};

static const int ending_signals[] = { SIGINT, SIGTERM, SIGHUP };

/* For the signal handler. */
static const char *early_api_path;

static void on_early_signal(int signal)
{
	if (early_api_path)
		unlink(early_api_path);
	_exit(128 + signal);
}

/* The kernel may back a stack of the usual size with a huge page, and each would add 2 MiB to our memory. */
static void choose_small_stacks(void)
{
	pthread_attr_t attributes;

	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, MIB);
	pthread_setattr_default_np(&attributes);
	pthread_attr_destroy(&attributes);
}

void monitor_init(struct monitor *monitor)
{
	*monitor = (struct monitor){ .spec = VM_SPEC_DEFAULT,
				     .id = "anonymous-instance",
				     .limits.parent = "/sys/fs/cgroup",
				     .snapshots = { .spec = &monitor->spec,
						    .volumes = &monitor->volumes,
						    .limits = &monitor->limits,
						    .listen_fd = -1,
						    .own_fd = -1,
						    .monitor_fd = -1,
						    .lock = PTHREAD_MUTEX_INITIALIZER },
				     .passt_pid_fd = -1,
				     .vsock_fd = -1,
				     .shutdown_fd = -1,
				     .listing_fd = -1 };
	signal(SIGPIPE, SIG_IGN);
	choose_small_stacks();
}

/* A signal that we inherited as ignored, as under nohup, stays ignored. */
static bool is_ignored(int signal)
{
	struct sigaction action;

	return sigaction(signal, NULL, &action) == 0 && action.sa_handler == SIG_IGN;
}

void monitor_exit_on_early_signals(void)
{
	for (size_t i = 0; i < ARRAY_LEN(ending_signals); i++) {
		if (!is_ignored(ending_signals[i]))
			signal(ending_signals[i], on_early_signal);
	}
}

int monitor_listen(struct monitor *monitor, const char *api_path, struct err *err)
{
	AUTO_FREE char *vsock_path = str_format("%s.vsock", api_path);
	int fd = monitor->spec.vsock_path[0] ? 0 : unix_set_path(monitor->spec.vsock_path, vsock_path, err);

	if (fd == 0)
		fd = unix_listen(api_path, err);
	if (fd < 0)
		return fd;
	early_api_path = monitor->api_path = api_path;
	monitor->listing_fd = listing_publish(monitor, getpid());
	monitor_exit_on_early_signals();
	return fd;
}

/* The API's socket goes last, because `blkvm stop` takes its removal to mean that all is done. */
static void clean_up_before_exit(void *owner)
{
	struct monitor *monitor = owner;

	console_restore_terminal(&monitor->console);
	passt_kill(monitor->passt_pid_fd);
	snapshot_service_clean_up(&monitor->snapshots);
	volume_set_detach(&monitor->volumes);
	if (monitor->vsock_fd >= 0)
		unlink(monitor->spec.vsock_path);
	if (monitor->api_path)
		unlink(monitor->api_path);
}

/* If the monitor was killed, a new one may have taken over, so volumes and live sockets are left alone. */
static void clean_up_after_exit(void *owner, bool announced)
{
	struct monitor *monitor = owner;

	if (!announced) {
		console_restore_terminal(&monitor->console);
		passt_kill(monitor->passt_pid_fd);
		unix_remove_dying(monitor->spec.vsock_path);
		unix_remove_stale(monitor->api_path ? monitor->api_path : "");
		snapshot_service_clean_up_after_kill(&monitor->snapshots);
		if (cgroup_ran_out_of_memory(&monitor->cgroup))
			diag_error("the machine was killed for going over its --memory-limit of %s",
				   size_text(monitor->limits.memory_bytes).text);
	}
	cgroup_remove(&monitor->cgroup);
}

void monitor_exit(struct monitor *monitor, int status)
{
	struct monitor_progress *progress = monitor->snapshots.progress;

	if (monitor->machine)
		machine_end_processes(monitor->machine);
	if (progress && !progress->is_ended_by_service)
		progress->exit_status = status;
	if (monitor->privileged.pid)
		privileged_announce_exit(&monitor->privileged);
	else
		clean_up_before_exit(monitor);
	if (progress)
		status = progress->exit_status;
	if (monitor->last_words)
		monitor->last_words(monitor, status);
	/*
	 * Skip the exit handlers: other threads still run, and the seccomp filter would not allow their
	 * calls.
	 */
	_exit(status);
}

static void start_in_privileged(void *owner)
{
	struct monitor *monitor = owner;

	monitor->passt_pid_fd = passt_hold(&monitor->spec.user_net);
	snapshot_service_start(&monitor->snapshots);
	listing_publish(monitor, getppid());
}

static void take_client(void *monitor, int fd)
{
	snapshot_route_take(((struct monitor *)monitor)->api_path, fd);
}

static int dial_memory(void *monitor)
{
	return snapshot_service_dial_memory(&((struct monitor *)monitor)->snapshots);
}

static int start_privileged(struct monitor *monitor, struct err *err)
{
	struct snapshot_service *snapshots = &monitor->snapshots;
	struct privileged_hooks hooks = { monitor,
					  clean_up_before_exit,
					  clean_up_after_exit,
					  start_in_privileged,
					  { snapshots->listen_fd, snapshots->own_fd },
					  dial_memory,
					  take_client };
	int rc = privileged_start(&monitor->privileged, &monitor->spec, &hooks, err);

	snapshot_service_close_own_fds(snapshots);
	/* The device processes must not share this with the privileged one. */
	madvise(snapshots->progress, sizeof(*snapshots->progress), MADV_DONTFORK);
	return rc;
}

/* Runs in a device process. The guest's pages that it touches first are charged to its cgroup. */
static int enter_device_jail(void *owner, uint32_t id, struct err *err)
{
	const struct monitor *monitor = owner;
	int rc = cgroup_join(&monitor->cgroup, err);

	return rc < 0 ? rc
		      : confine(&monitor->identity, id == VIRTIO_ID_VSOCK ? CONFINE_VSOCK : CONFINE_NIC, err);
}

static void device_stopped(void *owner)
{
	const struct monitor *monitor = owner;

	if (monitor->resume)
		resume_leave_pool(monitor->resume);
}

static int join_cgroup(void *cgroup, struct err *err)
{
	return cgroup_join(cgroup, err);
}

/* passt works for the guest, so it counts towards the machine's limits. */
static int start_passt(struct monitor *monitor, int *fd, struct err *err)
{
	bool replaces = monitor->snapshots.may_be_writer && !monitor->snapshots.is_incoming;
	struct passt_host host = { monitor->identity.uid, monitor->identity.gid, join_cgroup,
				   &monitor->cgroup, replaces ? EARLIER_COPY_WAIT_S : PORT_WAIT_S };

	if (!vm_has_user_net(&monitor->spec))
		return 0;
	*fd = passt_start(&monitor->spec.user_net, &host, err);
	return MIN(*fd, 0);
}

static int prepare(struct monitor *monitor, struct err *err)
{
	struct machine_host host = { .owner = &monitor->privileged,
				     .dial_disk = privileged_dial_disk,
				     .dial_vsock = privileged_dial_vsock,
				     .jail = { monitor, enter_device_jail, .watches_faults = monitor->resume,
					       .stopped = device_stopped },
				     .print = console_print };
	/* If we fail, closing this ends passt, which would keep the cgroup from being removed. */
	AUTO_CLOSE int passt_fd = -1;
	int rc = loop_new(&monitor->loop, err);

	if (!monitor->resume)
		monitor->spec.has_vsock = monitor->spec.vsock_path[0];
	if (rc == 0)
		rc = snapshot_service_open(&monitor->snapshots, monitor->api_path, err);
	if (rc == 0)
		rc = cgroup_make(&monitor->cgroup, &monitor->limits, err);
	if (rc == 0)
		rc = start_passt(monitor, &passt_fd, err);
	if (rc == 0 && monitor->spec.has_vsock && monitor->spec.vsock_path[0])
		rc = monitor->vsock_fd = unix_listen(monitor->spec.vsock_path, err);
	if (rc < 0)
		return rc;
	console_init(&monitor->console);
	rc = start_privileged(monitor, err);
	host.loop = monitor->loop;
	host.vsock_listen_fd = monitor->vsock_fd;
	host.vsock_dial_fd = monitor->privileged.vsock_fd;
	host.passt_fd = passt_fd;
	host.saved_cpus = monitor->resume ? monitor->resume->saved->cpus : NULL;
	return rc < 0 ? rc : machine_new(&monitor->spec, &host, &monitor->machine, err);
}

static void undo_prepare(struct monitor *monitor)
{
	privileged_kill(&monitor->privileged);
	snapshot_service_close(&monitor->snapshots);
	if (monitor->vsock_fd >= 0) {
		unlink(monitor->spec.vsock_path);
		close(monitor->vsock_fd);
	}
	monitor->vsock_fd = -1;
	cgroup_remove(&monitor->cgroup);
	loop_free(monitor->loop);
	monitor->loop = NULL;
}

static void signal_ready(struct watch *watch, uint32_t events)
{
	struct monitor *monitor = container_of(watch, struct monitor, signal_watch);
	struct signalfd_siginfo info;

	(void)events;
	if (read(watch->fd, &info, sizeof(info)) == sizeof(info) &&
	    !snapshot_service_defer_signal(&monitor->snapshots, (int)info.ssi_signo))
		machine_end(monitor->machine, 128 + (int)info.ssi_signo, NULL);
}

void monitor_block_ending_signals(sigset_t *set)
{
	sigemptyset(set);
	for (size_t i = 0; i < ARRAY_LEN(ending_signals); i++) {
		if (!is_ignored(ending_signals[i]))
			sigaddset(set, ending_signals[i]);
	}
	sigprocmask(SIG_BLOCK, set, NULL);
}

void monitor_exit_if_signalled(struct monitor *monitor)
{
	sigset_t set;
	int signal;

	monitor_block_ending_signals(&set);
	signal = sigtimedwait(&set, NULL, &(struct timespec){ 0 });
	if (signal > 0)
		monitor_exit(monitor, 128 + signal);
}

static int watch_signals(struct monitor *monitor, struct err *err)
{
	sigset_t set;
	int fd;

	monitor_block_ending_signals(&set);
	fd = signalfd(-1, &set, SFD_NONBLOCK | SFD_CLOEXEC);
	monitor->signal_watch.ready = signal_ready;
	if (fd < 0 || watch_start(monitor->loop, &monitor->signal_watch, fd, EPOLLIN) < 0)
		return err_sys(err, "cannot watch for signals");
	return 0;
}

static void loading_failed(void *owner, const struct err *err)
{
	struct monitor *monitor = owner;

	machine_end(monitor->machine, EXIT_FAILURE, err->text);
	monitor_exit(monitor, machine_exit_status(monitor->machine));
}

/* Runs on the pager's thread, and handles signals for the loop, which may be blocked on an absent page. */
static void loading_tick(void *owner)
{
	struct monitor *monitor = owner;

	signal_ready(&monitor->signal_watch, EPOLLIN);
	if (machine_exit_status(monitor->machine) >= 0 || monitor->snapshots.progress->is_ended_by_service)
		monitor_exit(monitor, machine_exit_status(monitor->machine));
}

static int prepare_snapshots(struct monitor *monitor, struct err *err)
{
	struct image_source source = { &monitor->privileged, privileged_dial_memory };
	struct resume *resume = monitor->resume;
	int rc;

	monitor->capture = (struct capture){ monitor->loop, monitor->machine, &monitor->spec,
					     .needs_service = monitor->snapshots.writer.name[0] };
	rc = capture_init(&monitor->capture, source, monitor->snapshots.monitor_fd, err);
	if (rc < 0 || !resume)
		return rc;
	resume->faults = &monitor->snapshots.progress->faults;
	resume->owner = monitor;
	resume->failed = loading_failed;
	resume->tick = loading_tick;
	rc = resume_load(resume, &monitor->capture, err);
	return rc < 0 ? err_prefix(err, "cannot restore %s", monitor->snapshots.forks.ref) : 0;
}

/* None of this can be undone. The cgroup is joined first, so that the loaded memory is charged to it. */
static int commit(struct monitor *monitor, struct err *err)
{
	int rc = cgroup_join(&monitor->cgroup, err);

	/* From now on only the vsock's process has these. */
	cleanup_close(&monitor->vsock_fd);
	cleanup_close(&monitor->privileged.vsock_fd);
	monitor->vsock_fd = monitor->privileged.vsock_fd = -1;
	cleanup_close(&monitor->listing_fd);
	monitor->listing_fd = listing_publish(monitor, getpid());
	if (rc == 0)
		rc = watch_signals(monitor, err);
	if (rc == 0)
		rc = prepare_snapshots(monitor, err);
	if (rc < 0)
		return rc;
	monitor_exit_if_signalled(monitor);
	if (monitor->before_start && (rc = monitor->before_start(monitor, err)) < 0)
		return rc;
	console_take_terminal(&monitor->console);
	rc = confine(&monitor->identity, CONFINE_MONITOR, err);
	if (rc == 0 && monitor->resume)
		rc = resume_start(monitor->resume, err);
	if (rc == 0)
		rc = console_start_input(&monitor->console, monitor->machine, err);
	monitor->snapshots.progress->guest_has_run = rc == 0;
	return rc < 0 ? rc : machine_start(monitor->machine, err);
}

int monitor_boot(struct monitor *monitor, struct err *err)
{
	int rc = prepare(monitor, err);

	if (rc < 0) {
		undo_prepare(monitor);
		return rc;
	}
	if (commit(monitor, err) < 0) {
		diag_error("%s", err->text);
		monitor_exit(monitor, EXIT_FAILURE);
	}
	return 0;
}

void monitor_run(struct monitor *monitor)
{
	loop_run(monitor->loop);
	monitor_exit(monitor, machine_exit_status(monitor->machine));
}

/* Waits up to a second. Silence is not a refusal, since a paused or busy guest may accept the call later. */
static bool call_is_refused(struct loop *loop, int fd)
{
	uint64_t deadline_ns = loop_now_ns(loop) + NS_PER_S;
	char first;
	ssize_t got;

	while ((got = recv(fd, &first, 1, MSG_PEEK | MSG_DONTWAIT)) < 0 && errno == EAGAIN) {
		if (loop_now_ns(loop) >= deadline_ns)
			return false;
		fiber_sleep(NS_PER_MS);
	}
	return got <= 0;
}

int monitor_request_shutdown(struct monitor *monitor, struct err *err)
{
	struct virtio *vsock = machine_device(monitor->machine, VIRTIO_ID_VSOCK, 0);
	int pair[2];

	if (vsock && proxy_has_stopped(vsock))
		return err_set(
			err, -ENOTCONN,
			"a shutdown needs the vsock device, which has stopped. InstanceHalt cuts the power");
	if (!vsock || !virtio_is_running(vsock))
		return err_set(err, -ENOTCONN, NO_AGENT);
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
		return err_sys(err, "cannot reach the guest's agent");
	frame_send_connect(pair[0]);
	frame_send(pair[0], FRAME_SHUT_DOWN, NULL, 0);
	vsock_proxy_adopt(vsock, pair[1]);
	/* Keep our end open, or the connection would be dropped before the guest accepts it. */
	cleanup_close(&monitor->shutdown_fd);
	monitor->shutdown_fd = pair[0];
	return call_is_refused(monitor->loop, pair[0]) ? err_set(err, -ENOTCONN, NO_AGENT) : 0;
}
