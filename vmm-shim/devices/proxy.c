/* Turns the transport's calls into orders, and watches the process through its socket and its pidfd. */
#include "vmm-shim/devices/proxy.h"

#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/diag.h"
#include "base/fiber.h"
#include "base/mem.h"
#include "base/units.h"
#include "vmm-shim/unix.h"

/* Rare enough to cost an idle machine nothing. */
#define PING_NS (5 * NS_PER_S)

enum {
	/*
	 * A process has hung after this many intervals without an answer, which is less than a pause waits
	 * for a vCPU. We count intervals and not time, as the whole machine may have been suspended
	 * meanwhile.
	 */
	SILENT_INTERVALS_MAX = 5,
	LINES_PER_INTERVAL_MAX = 20, /* so that a process cannot flood the host's log */
	/* A killed process ends at once, unless it is stuck in the kernel. */
	END_TIMEOUT_MS = 5000,
	NAME_BYTES = 16,
};

enum proxy_state {
	PROXY_RUNNING, /* -> KILLED, or GONE if the process dies */
	PROXY_KILLED,  /* the process may still touch guest memory -> GONE */
	PROXY_GONE,
};

struct proxy {
	struct virtio device;
	struct virtio_kind kind;
	char name[NAME_BYTES];
	pid_t pid;
	int link_fd, pid_fd, fault_fd;
	struct watch link, exit;
	enum proxy_state state;
	const char *offence; /* why we killed the process, or NULL */
	atomic_bool is_ending;
	struct device_jail jail;

	struct timer interval;
	uint64_t pings, pongs;
	unsigned silent_intervals, lines;
	struct waitq answered;
};

static struct proxy *proxy_of(struct virtio *device)
{
	return container_of(device, struct proxy, device);
}

static void send_kill(const struct proxy *proxy)
{
	syscall(SYS_pidfd_send_signal, proxy->pid_fd, SIGKILL, NULL, 0);
}

static void give_up(struct proxy *proxy, const char *offence)
{
	if (proxy->state != PROXY_RUNNING)
		return;
	proxy->state = PROXY_KILLED;
	proxy->offence = offence;
	watch_stop(proxy->device.loop, &proxy->link);
	timer_stop(proxy->device.loop, &proxy->interval);
	send_kill(proxy);
}

static int try_order(struct proxy *proxy, const struct device_order *order, int fd)
{
	if (proxy->state != PROXY_RUNNING)
		return -EPIPE;
	return unix_send(proxy->link_fd, order, sizeof(*order), &fd, fd >= 0, MSG_DONTWAIT);
}

static void give_order(struct proxy *proxy, const struct device_order *order)
{
	int rc = try_order(proxy, order, -1);

	if (rc < 0)
		give_up(proxy, rc == -EAGAIN ? "does not read its socket" : NULL);
}

static void ping(struct proxy *proxy)
{
	proxy->pings++;
	give_order(proxy, &(struct device_order){ .type = ORDER_PING });
}

/* Waits until the process has carried out every order so far, or is gone. */
static void await_orders(struct proxy *proxy)
{
	ping(proxy);
	for (uint64_t awaited = proxy->pings; proxy->state != PROXY_GONE && proxy->pongs < awaited;)
		fiber_wait(&proxy->answered);
}

/* While memory is loading, the process may be waiting for a page, for as long as the store takes. */
static void interval_passed(struct timer *timer)
{
	struct proxy *proxy = container_of(timer, struct proxy, interval);

	timer_start(proxy->device.loop, timer, proxy->jail.ping_ns ?: PING_NS);
	proxy->lines = 0;
	if (proxy->pongs == proxy->pings)
		ping(proxy);
	else if (!proxy->device.ram->is_loading && ++proxy->silent_intervals == SILENT_INTERVALS_MAX)
		give_up(proxy, "has hung");
}

/* Returns -EPROTO if the message is not a whole report. Up to fd_count descriptors are taken with it. */
static int receive(struct proxy *proxy, struct device_report *report, int *fds, size_t fd_count, int flags)
{
	ssize_t got = unix_receive(proxy->link_fd, report, sizeof(*report), fds, fd_count, flags);

	if (got != sizeof(*report))
		return got < 0 ? (int)got : got == 0 ? -ECONNRESET : -EPROTO;
	report->text[sizeof(report->text) - 1] = '\0';
	return 0;
}

/* Returns false if the process should not have sent this. */
static bool take_report(struct proxy *proxy, const struct device_report *report)
{
	if (report->type == REPORT_PONG && proxy->pongs < proxy->pings) {
		proxy->pongs++;
		proxy->silent_intervals = 0;
		waitq_wake(&proxy->answered);
	} else if (report->type == REPORT_NEEDS_RESET) {
		if (proxy->device.started)
			virtio_ask_for_reset(&proxy->device);
	} else if (report->type == REPORT_LOG && report->value <= DIAG_ERROR) {
		if (proxy->lines < LINES_PER_INTERVAL_MAX) {
			proxy->lines++;
			diag_print((enum diag_level)report->value, "%s: %s", proxy->name, report->text);
		}
	} else {
		return false;
	}
	return true;
}

/* Returns whether there was a report to take. */
static bool read_link(struct proxy *proxy)
{
	struct device_report report;
	int rc = receive(proxy, &report, NULL, 0, MSG_DONTWAIT);

	if (rc == 0 && !take_report(proxy, &report))
		rc = -EPROTO;
	if (rc < 0 && rc != -EAGAIN)
		give_up(proxy, rc == -EPROTO ? "has sent a bad message" : NULL);
	return rc == 0;
}

static void link_ready(struct watch *watch, uint32_t events)
{
	(void)events;
	read_link(container_of(watch, struct proxy, link));
}

static char *describe_end(const struct proxy *proxy, int status)
{
	if (proxy->offence)
		return str_format("%s, and was killed", proxy->offence);
	if (WIFSIGNALED(status))
		return str_format("was ended by signal %d", WTERMSIG(status));
	return str_format("has exited with status %d", WEXITSTATUS(status));
}

static void exit_ready(struct watch *watch, uint32_t events)
{
	struct proxy *proxy = container_of(watch, struct proxy, exit);
	AUTO_FREE char *end = NULL;
	int status = 0;

	(void)events;
	/* Its last lines may say why it ended. */
	while (proxy->state == PROXY_RUNNING && read_link(proxy))
		continue;
	give_up(proxy, NULL);
	watch_stop(proxy->device.loop, watch);
	waitpid(proxy->pid, &status, WNOHANG);
	proxy->state = PROXY_GONE;
	waitq_wake(&proxy->answered);
	end = describe_end(proxy, status);
	if (proxy->is_ending)
		return;
	if (proxy->jail.stopped)
		proxy->jail.stopped(proxy->jail.owner);
	diag_error("the guest's %s device has stopped: its process %s. The machine runs on without it",
		   proxy->name, end);
}

static void start(struct virtio *device)
{
	struct device_order order = { .type = ORDER_START };

	virtio_save(device, &order.saved);
	give_order(proxy_of(device), &order);
}

static void restored(struct virtio *device, const struct virtio_saved *saved)
{
	give_order(proxy_of(device), &(struct device_order){ .type = ORDER_RESTORED, .saved = *saved });
}

static void stop(struct virtio *device)
{
	give_order(proxy_of(device), &(struct device_order){ .type = ORDER_RESET });
	await_orders(proxy_of(device));
}

/*
 * Requests are completed in order, so a used ring alone says where its queue goes on. That holds even if the
 * process has died, and so we need not ask it.
 */
static void hold(struct virtio *device, bool held)
{
	give_order(proxy_of(device), &(struct device_order){ .type = ORDER_HOLD, .value = held });
	if (!held)
		return;
	await_orders(proxy_of(device));
	for (struct devq *queue = device->queues; queue < device->queues + device->queue_count; queue++) {
		if (queue->desc)
			queue->state.next_avail = queue->state.next_used =
				__atomic_load_n(&queue->used->idx, __ATOMIC_ACQUIRE);
	}
}

void proxy_command(struct virtio *device, uint32_t verb, uint32_t value, int fd)
{
	try_order(proxy_of(device), &(struct device_order){ ORDER_COMMAND, verb, value }, fd);
	cleanup_close(&fd);
}

bool proxy_has_stopped(struct virtio *device)
{
	const struct proxy *proxy = proxy_of(device);

	/* A caller may learn of the end from one of the process's other sockets, before the loop does. */
	return proxy->state != PROXY_RUNNING ||
	       poll(&(struct pollfd){ .fd = proxy->link_fd, .events = POLLRDHUP }, 1, 0) > 0;
}

int proxy_take_fault_fd(struct virtio *device)
{
	int fd = proxy_of(device)->fault_fd;

	proxy_of(device)->fault_fd = -1;
	return fd;
}

void proxy_end(struct virtio *device)
{
	struct proxy *proxy = proxy_of(device);

	proxy->is_ending = true;
	if (proxy->pid_fd < 0)
		return;
	send_kill(proxy);
	poll(&(struct pollfd){ .fd = proxy->pid_fd, .events = POLLIN }, 1, END_TIMEOUT_MS);
	waitpid(proxy->pid, NULL, WNOHANG);
}

static void release(struct virtio *device)
{
	struct proxy *proxy = proxy_of(device);

	give_up(proxy, NULL);
	watch_stop(device->loop, &proxy->exit);
	proxy_end(device);
	cleanup_close(&proxy->link_fd);
	cleanup_close(&proxy->pid_fd);
	cleanup_close(&proxy->fault_fd);
	free(proxy);
}

bool virtio_is_proxy(const struct virtio *device)
{
	return device->kind->free == release;
}

/* Blocks for the next report of the process's start-up. */
static int expect(struct proxy *proxy, enum report_type type, struct device_report *report, int *fds,
		  size_t fd_count, struct err *err)
{
	int rc;

	while ((rc = receive(proxy, report, fds, fd_count, 0)) == 0 && report->type == REPORT_LOG)
		take_report(proxy, report);
	if (rc == 0 && report->type == REPORT_FAILED)
		return err_set(err, -(int)MAX(report->value % 4096, 1), "the %s device: %s", proxy->name,
			       report->text);
	if (rc < 0 || report->type != type)
		return err_set(err, -ECHILD, "the process of the %s device has ended before the guest began",
			       proxy->name);
	return 0;
}

int proxy_await_confined(struct virtio *device, struct err *err)
{
	struct proxy *proxy = proxy_of(device);
	struct device_report report;
	int rc = expect(proxy, REPORT_CONFINED, &report, NULL, 0, err);

	if (rc < 0)
		return rc;
	if (watch_start(device->loop, &proxy->link, proxy->link_fd, EPOLLIN) < 0 ||
	    watch_start(device->loop, &proxy->exit, proxy->pid_fd, EPOLLIN) < 0)
		return err_sys(err, "cannot watch the process of the %s device", proxy->name);
	timer_start(device->loop, &proxy->interval, 0);
	return 0;
}

static void replace_fd(int *own, int *given)
{
	cleanup_close(own);
	*own = *given;
	*given = -1;
}

/* Gives the proxy the features, configuration and eventfds of the device that the process has made. */
static int mirror(struct proxy *proxy, const struct device_report *report, int *fds, struct err *err)
{
	struct virtio *device = &proxy->device;
	unsigned count = report->made.queue_count;
	int rc;

	if (count > VIRTIO_QUEUES_MAX || fds[count] < 0)
		return err_set(err, -EMFILE, "cannot take the queues of the %s device", proxy->name);
	proxy->kind.id = report->made.id;
	device->features = report->made.features;
	device->queue_count = count;
	rc = virtio_init(device, err);
	if (rc < 0)
		return rc;
	virtio_set_config(device, report->made.config, VIRTIO_CONFIG_BYTES);
	replace_fd(&device->irq_fd, fds++);
	for (unsigned i = 0; i < count; i++)
		replace_fd(&device->kicks[i].fd, fds++);
	replace_fd(&proxy->fault_fd, fds);
	return 0;
}

static int spawn(struct proxy *proxy, const struct device_recipe *recipe, const struct device_jail *jail,
		 struct err *err)
{
	int pair[2], rc = 0;

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
		return err_sys(err, "cannot make a socket for the %s device", proxy->name);
	proxy->link_fd = pair[0];
	proxy->pid = fork();
	if (proxy->pid == 0)
		device_process_main(pair[1], proxy->device.ram, recipe, jail);
	if (proxy->pid < 0 || (proxy->pid_fd = (int)syscall(SYS_pidfd_open, proxy->pid, 0)) < 0)
		rc = err_sys(err, "cannot start a process for the %s device%s", proxy->name,
			     errno == ENOSYS ? ", which needs Linux 5.3" : "");
	if (rc < 0 && proxy->pid > 0) {
		kill(proxy->pid, SIGKILL);
		waitpid(proxy->pid, NULL, 0);
	}
	close(pair[1]);
	return rc;
}

int proxy_new(struct loop *loop, const struct ram *ram, const struct device_recipe *recipe,
	      const struct device_jail *jail, struct virtio **out, struct err *err)
{
	struct proxy *proxy = NEW(struct proxy);
	struct device_report report;
	int fds[VIRTIO_QUEUES_MAX + 2], rc;

	memset(fds, -1, sizeof(fds));
	STR_SET(proxy->name, recipe->name);
	proxy->kind = (struct virtio_kind){ .name = proxy->name,
					    .start = start,
					    .stop = stop,
					    .hold = hold,
					    .restored = restored,
					    .free = release };
	proxy->device = (struct virtio){ .kind = &proxy->kind, .loop = loop, .ram = ram };
	proxy->link_fd = proxy->pid_fd = proxy->fault_fd = -1;
	proxy->link.ready = link_ready;
	proxy->exit.ready = exit_ready;
	proxy->interval.fire = interval_passed;
	proxy->jail = *jail;
	rc = spawn(proxy, recipe, jail, err);
	if (rc == 0)
		rc = expect(proxy, REPORT_MADE, &report, fds, ARRAY_LEN(fds), err);
	if (rc == 0)
		rc = mirror(proxy, &report, fds, err);
	for (size_t i = 0; i < ARRAY_LEN(fds); i++)
		cleanup_close(&fds[i]);
	if (rc < 0)
		virtio_free(&proxy->device);
	else
		*out = &proxy->device;
	return rc;
}
