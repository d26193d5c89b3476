/* Starts the guest, and talks to init.sh over the guest's second serial port. The first is the console. */
#include "tests/guest/guest.h"

#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/mem.h"
#include "base/wire.h"
#include "tests/guest/user_mode.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"

/*
 * While it emulates SVM, QEMU sometimes overlooks an interrupt until the next one arrives. With a one-shot
 * timer there would be no next one.
 */
#define PERIODIC_TICK " nohz=off highres=off"

enum {
	OUTPUT_END = 1, /* the exit status follows */
	ANSWER_END = 2,
	ANSWER_TIMEOUT_S = 3 * RIG_TIMEOUT_S
};

struct guest {
	struct process *process;
	int port_fd;
	bool booted;
	struct buf answer;

	/* Only for a guest that migrates. */
	struct guest_spec spec;
	int serial_fd; /* QEMU's end of the port, which each new QEMU inherits */
	const char *monitor;
	struct process *destination;
	const char *destination_monitor;
};

static const char *initramfs(const struct guest_spec *spec)
{
	const char *path = rig_format("build/guest/%s.cpio", spec->user_mode  ? "uml"
							     : spec->with_kvm ? "kvm"
							     : spec->with_fio ? "fio"
									      : "plain");

	path = spec->initramfs ? spec->initramfs : path;
	if (!path_exists(path))
		rig_fail("run `make %s` first", path);
	return path;
}

static const char *const *qemu_command(const struct guest_spec *spec)
{
	/* clang-format off */
	static const char *const machine[] = {
		"qemu-system-x86_64",
		"-accel", "tcg",
		/* With these two features, Linux copies by an instruction that is emulated byte by byte. */
		"-cpu", "max,-erms,-fsrm",
		"-nodefaults", "-no-user-config", "-no-reboot",
		"-display", "none",
		"-numa", "node,memdev=memory",
		"-chardev", "file,id=console,path=/dev/stdout,append=on",
		"-serial", "chardev:console",
		"-chardev", "socket,id=commands,fd=0",
		"-serial", "chardev:commands",
		NULL,
	};
	/* clang-format on */
	/* A loaded host must not look like a broken timer, and emulated CPUs need no mitigations. */
	const char *cmdline =
		rig_format("console=ttyS0 quiet panic=-1 no_timer_check mitigations=off "
			   "cryptomgr.notests%s%s",
			   spec->root_on_disk ? " root=/dev/vda" : "", spec->with_kvm ? PERIODIC_TICK : "");
	const char *const *argv = list_join(machine, LIST("-smp", rig_format("%u", MAX(spec->cpus, 1)),
							  "-initrd", initramfs(spec), "-append", cmdline));
	const char *memory = spec->with_kvm ? "3G" : spec->migrates ? GUEST_MIGRATING_MEMORY : "512M";

	memory = spec->memory ? spec->memory : memory;
	/* Only the generic kernel has 9p. */
	argv = list_join(
		argv, LIST("-m", memory, "-object",
			   rig_format("memory-backend-memfd,id=memory,share=on,size=%s", memory), "-kernel",
			   rig_format("build/kernel/%s/vmlinuz", spec->with_kvm ? "generic" : "cloud")));
	if (spec->with_kvm)
		argv = list_join(
			argv,
			LIST("-virtfs",
			     "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap"));
	for (size_t i = 0; spec->disks && spec->disks[i]; i++)
		argv = list_join(argv, LIST("-chardev",
					    rig_format("socket,id=disk%zu,path=%s,reconnect=%d", i,
						       spec->disks[i], spec->reconnect),
					    "-device", rig_format("vhost-user-blk-pci,chardev=disk%zu", i)));
	return list_join(argv, spec->qemu_options);
}

static struct process *start_with_monitor(const struct guest *guest, const char *const *options,
					  const char **monitor)
{
	*monitor = temp_path("monitor.sock");
	options = list_join(options, LIST("-monitor", rig_format("unix:%s,server=on,wait=off", *monitor)));
	return process_start((struct process_spec){ .argv = list_join(qemu_command(&guest->spec), options),
						    .stdin_fd = guest->serial_fd });
}

struct guest *guest_start(struct guest_spec spec)
{
	struct guest *guest = rig_keep(NEW(struct guest));
	int pair[2];

	assert_return_code(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair), 0);
	guest->port_fd = pair[0];
	if (spec.migrates) {
		guest->spec = spec;
		guest->serial_fd = pair[1];
		guest->process = start_with_monitor(guest, NULL, &guest->monitor);
		return guest;
	}
	guest->process = spec.user_mode ? user_mode_start(initramfs(&spec), spec.disks, pair[1])
					: process_start((struct process_spec){ .argv = qemu_command(&spec),
									       .stdin_fd = pair[1] });
	close(pair[1]);
	return guest;
}

/* Reads more of the guest's answer. Returns whether the answer is complete. */
static bool receive(struct guest *guest, int wait_ms)
{
	struct pollfd port = { .fd = guest->port_fd, .events = POLLIN };
	struct buf *answer = &guest->answer;

	for (; poll(&port, 1, wait_ms) > 0; wait_ms = 0) {
		ssize_t len = read(port.fd, buf_reserve(answer, 4096), 4096);

		if (len <= 0)
			rig_fail("the guest ended unexpectedly, with status %d",
				 process_wait(guest->process));
		answer->len += len;
	}
	return answer->len && answer->data[answer->len - 1] == ANSWER_END;
}

struct output guest_finish(struct guest *guest)
{
	uint64_t deadline_ns = rig_now_ns() + ANSWER_TIMEOUT_S * NS_PER_S;

	for (int wait_ms = 0; !receive(guest, wait_ms); wait_ms = 1000) {
		/* The test holds the other end of this guest's port, so the port never closes. */
		if (guest->spec.migrates)
			process_check(guest->process);
		if (rig_now_ns() > deadline_ns)
			rig_fail("the guest gave no answer in %d s. So far: %.*s", ANSWER_TIMEOUT_S,
				 (int)guest->answer.len,
				 (char *)buf_reserve(&guest->answer, 1) - guest->answer.len);
	}

	char *text = rig_keep(guest->answer.data);
	char *end = memrchr(text, OUTPUT_END, guest->answer.len);

	assert_non_null(end);
	*end = '\0';
	guest->answer = (struct buf){ 0 };
	guest->booted = true;
	return (struct output){
		.status = (int)strtol(end + 1, NULL, 10), .out = text, .out_len = end - text, .err = ""
	};
}

int guest_relay(struct guest *guest, const char *line)
{
	const struct buf *answer = &guest->answer;
	size_t shown = 0;

	guest_begin(guest, line);
	for (bool whole = false; !whole; fflush(stdout)) {
		whole = receive(guest, 1000);
		for (; shown < answer->len && answer->data[shown] != OUTPUT_END; shown++)
			putchar(answer->data[shown]);
	}
	return guest_finish(guest).status;
}

void guest_begin(struct guest *guest, const char *line)
{
	const char *message = rig_format("%s\n", line);

	assert_null(strchr(line, '\n'));
	if (!guest->booted)
		guest_finish(guest);
	assert_int_equal(send(guest->port_fd, message, strlen(message), MSG_NOSIGNAL), strlen(message));
}

struct output guest_run(struct guest *guest, const char *line)
{
	guest_begin(guest, line);
	return guest_finish(guest);
}

const char *guest_check(struct guest *guest, const char *format, ...)
{
	va_list args;
	char *line;

	va_start(args, format);
	assert_return_code(vasprintf(&line, format, args), 0);
	va_end(args);

	struct output output = guest_run(guest, rig_keep(line));
	bool ends_line = output.out_len && output.out[output.out_len - 1] == '\n';

	if (output.status != 0)
		rig_fail("in the guest, `%s` exited with %d:\n%s", line, output.status, output.out);
	return rig_format("%.*s", (int)output.out_len - ends_line, output.out);
}

/* The monitor prompts once when it is opened, and again after its answer. */
static const char *ask_monitor(const char *path, const char *command)
{
	struct sockaddr_un address = { AF_UNIX };
	AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	const char *text = "", *prompt;

	STR_SET(address.sun_path, path);
	WAIT_UNTIL(connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0);
	assert_true(dprintf(fd, "%s\n", command) > 0);
	while (!(prompt = strstr(text, "(qemu)")) || !strstr(prompt + 1, "(qemu)")) {
		char part[4096];
		ssize_t len = read(fd, part, sizeof(part));

		assert_true(len > 0);
		text = rig_format("%s%.*s", text, (int)len, part);
	}
	return text;
}

const char *guest_monitor(struct guest *guest, const char *command)
{
	return ask_monitor(guest->monitor, command);
}

void guest_migrate_begin(struct guest *guest, const char *const *disks)
{
	const char *channel = temp_path("migration.sock");

	guest->spec.disks = disks;
	guest->destination = start_with_monitor(guest, LIST("-incoming", rig_format("unix:%s", channel)),
						&guest->destination_monitor);
	/* The monitor answers only once QEMU listens on the channel. */
	assert_contains(ask_monitor(guest->destination_monitor, "info status"), "inmigrate");
	guest_monitor(guest, rig_format("migrate -d unix:%s", channel));
}

void guest_migrate_await(struct guest *guest, const char *status)
{
	WAIT_UNTIL(strstr(guest_monitor(guest, "info migrate"), rig_format("Migration status: %s", status)));
}

void guest_migrate_end(struct guest *guest, bool has_moved)
{
	process_stop(has_moved ? guest->process : guest->destination, SIGKILL);
	if (has_moved) {
		guest->process = guest->destination;
		guest->monitor = guest->destination_monitor;
	}
}

void guest_kill(struct guest *guest)
{
	process_check(guest->process);
	process_stop(guest->process, SIGKILL);
	close(guest->port_fd);
}

void guest_power_off(struct guest *guest)
{
	guest_begin(guest, "poweroff -fn");
	assert_int_equal(process_wait(guest->process), 0);
	close(guest->port_fd);
}

void guest_check_no_disk_errors(struct guest *guest)
{
	assert_string_equal(guest_run(guest, "dmesg | grep -E 'I/O error|EXT4-fs error|is not a head'").out,
			    "");
}

const char *guest_root_image(void)
{
	const char *tree = temp_dir(), *image = temp_path("root.raw");

	RUN_OK("cpio", "--quiet", "-i", "--no-preserve-owner", "-D", tree, "-F",
	       initramfs(&(struct guest_spec){ 0 }));
	RUN_OK("mke2fs", "-q", "-t", "ext4", "-d", tree, image, "64M");
	return image;
}
