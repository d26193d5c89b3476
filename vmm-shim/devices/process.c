/* Sheds what the fork inherited, makes the device, enters the jail, and then serves the guest and the
 * monitor. */
#include "vmm-shim/devices/process.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/diag.h"
#include "base/mem.h"
#include "vmm-shim/unix.h"

static struct {
	const struct device_recipe *recipe;
	struct watch link;
	struct virtio *device;
	bool is_pinged;
	bool has_reported_fault;
} self;

static void report(const struct device_report *message, const int *fds, size_t fd_count)
{
	if (unix_send(self.link.fd, message, sizeof(*message), fds, fd_count, 0) < 0)
		_exit(EXIT_FAILURE);
}

static void report_text(enum report_type type, uint32_t value, const char *text)
{
	struct device_report message = { .type = type, .value = value };

	STR_SET(message.text, text);
	report(&message, NULL, 0);
}

static void report_line(enum diag_level level, const char *text)
{
	report_text(REPORT_LOG, level, text);
}

static void report_any_fault(void)
{
	bool has_fault = self.device->state.status & VIRTIO_CONFIG_S_NEEDS_RESET;

	if (has_fault && !self.has_reported_fault)
		report_text(REPORT_NEEDS_RESET, 0, "");
	self.has_reported_fault = has_fault;
}

static void obey(int flags)
{
	struct virtio *device = self.device;
	struct device_order order;
	int fd;
	ssize_t got = unix_receive(self.link.fd, &order, sizeof(order), &fd, 1, flags);

	if (got == -EAGAIN)
		return;
	if (got != sizeof(order))
		_exit(EXIT_SUCCESS);
	report_any_fault();
	switch (order.type) {
	case ORDER_START:
		virtio_load(device, &order.saved);
		break;
	case ORDER_RESTORED:
		if (device->kind->restored)
			device->kind->restored(device, &order.saved);
		break;
	case ORDER_RESET:
		virtio_write(device, VIRTIO_MMIO_STATUS, 0);
		break;
	case ORDER_HOLD:
		virtio_hold(device, order.value);
		break;
	case ORDER_COMMAND:
		self.recipe->command(device, order.verb, order.value, fd);
		break;
	case ORDER_PING:
		self.is_pinged = true;
		report_text(REPORT_PONG, 0, "");
	}
}

static void link_ready(struct watch *watch, uint32_t events)
{
	(void)watch;
	(void)events;
	obey(MSG_DONTWAIT);
}

/*
 * The standard streams go too, as they may be the user's terminal, and so does the environment, which may
 * hold secrets. A signal to the whole process group is meant for the monitor, which may still need the
 * device.
 */
static int shed_inheritance(struct err *err)
{
	static const int ignored[] = { SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGPIPE };
	const int kept_fds[] = { self.link.fd, self.recipe->fds[0], self.recipe->fds[1] };
	char name[16];
	int null_fd;

	for (size_t i = 0; i < ARRAY_LEN(ignored); i++)
		signal(ignored[i], SIG_IGN);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	snprintf(name, sizeof(name), "blkvm-%s", self.recipe->name);
	prctl(PR_SET_NAME, name);
	for (char **variable = environ; variable && *variable; variable++)
		explicit_bzero(*variable, strlen(*variable));
	diag_divert(DIAG_DEBUG, report_line);
	null_fd = open("/dev/null", O_RDWR);
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
		if (null_fd < 0 || dup2(null_fd, fd) < 0)
			return err_sys(err, "cannot open /dev/null");
	}
	close_all_but(kept_fds, ARRAY_LEN(kept_fds));
	return 0;
}

static void report_made(const struct ram *ram, bool watches_faults)
{
	const struct virtio *device = self.device;
	struct device_report message = {
		.type = REPORT_MADE, .made = { device->features, device->kind->id, device->queue_count }
	};
	AUTO_CLOSE int fault_fd = watches_faults ? ram_watch_faults(ram) : -1;
	int fds[VIRTIO_QUEUES_MAX + 2] = { device->irq_fd };
	size_t count = 1;

	memcpy(message.made.config, (const uint8_t *)device->page + VIRTIO_MMIO_CONFIG, VIRTIO_CONFIG_BYTES);
	for (unsigned i = 0; i < device->queue_count; i++)
		fds[count++] = device->kicks[i].fd;
	if (fault_fd >= 0)
		fds[count++] = fault_fd;
	report(&message, fds, count);
}

/* The device is reported before the jail is entered, so that the monitor can go on meanwhile. */
static int set_up(const struct ram *ram, const struct device_jail *jail, struct err *err)
{
	struct loop *loop = NULL;
	int rc = shed_inheritance(err);

	if (rc == 0)
		rc = loop_new(&loop, err);
	if (rc == 0)
		rc = self.recipe->make(self.recipe->arg, loop, ram, &self.device, err);
	if (rc == 0 && watch_start(loop, &self.link, self.link.fd, EPOLLIN) < 0)
		rc = err_sys(err, "cannot watch the monitor's socket");
	if (rc < 0)
		return rc;
	report_made(ram, jail->watches_faults);
	return jail->enter(jail->owner, self.device->kind->id, err);
}

void device_process_main(int link_fd, const struct ram *ram, const struct device_recipe *recipe,
			 const struct device_jail *jail)
{
	struct err err;
	int rc;

	self.recipe = recipe;
	self.link = (struct watch){ .ready = link_ready, .fd = link_fd };
	rc = set_up(ram, jail, &err);
	if (rc < 0) {
		report_text(REPORT_FAILED, (uint32_t)-rc, err.text);
		_exit(EXIT_FAILURE);
	}
	report_text(REPORT_CONFINED, 0, "");
	/* Callers from the host wait in the socket's backlog until a restore has given all of its orders. */
	while (!self.is_pinged)
		obey(0);
	for (;;) {
		loop_turn(self.device->loop, UINT64_MAX);
		report_any_fault();
	}
}
