/*
 * Starts blkvm and its clients through the rig, and moves a test into a nested guest if the host lacks KVM.
 */
#include "tests/vmm-shim/sandbox.h"

#include <asm/bootparam.h>
#include <fcntl.h>
#include <libgen.h>
#include <sched.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

#include "base/mem.h"
#include "tests/guest/guest.h"
#include "tests/rig/host.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"

static bool put(const char *path, const char *text)
{
	AUTO_CLOSE int fd = open(path, O_WRONLY);

	return write(fd, text, strlen(text)) > 0;
}

bool sandbox_enter_namespaces(void)
{
	const char *uid_map = rig_format("0 %u 1", geteuid()), *gid_map = rig_format("0 %u 1", getegid());

	if (geteuid() != 0 && (unshare(CLONE_NEWUSER) < 0 || !put("/proc/self/setgroups", "deny") ||
			       !put("/proc/self/uid_map", uid_map) || !put("/proc/self/gid_map", gid_map)))
		return false;
	return unshare(CLONE_NEWNET) == 0;
}

/*
 * Whether this host has hardware KVM and namespaces. The namespaces are tried in a child, as there is no way
 * back.
 */
static bool host_will_do(void)
{
	int status = 1;
	pid_t pid;

	if (RUN("grep", "-qwE", "vmx|svm", "/proc/cpuinfo").status != 0 ||
	    access("/dev/kvm", R_OK | W_OK) < 0 || access("/dev/net/tun", R_OK | W_OK) < 0)
		return false;
	pid = fork();
	if (pid == 0)
		_exit(!sandbox_enter_namespaces());
	return waitpid(pid, &status, 0) == pid && status == 0;
}

static const char *quoted(const char *word)
{
	const char *quote = strchr(word, '\'');

	return quote ? rig_format("'%.*s'\\'%s", (int)(quote - word), word, quoted(quote + 1))
		     : rig_format("'%s'", word);
}

/* The root is moved, because a process in a plain chroot may not make a user namespace, as passt does. */
const char *nested_line(const char *const *argv)
{
	const char *line = rig_format("cd /mnt && mount --move . / && chroot . /usr/bin/env -C %s "
				      "PATH=/usr/bin:/usr/sbin:/bin:/sbin "
				      "TMPDIR=/dev/shm " RIG_NESTED_MARK "=1",
				      quoted(rig_keep(get_current_dir_name())));

	for (; *argv; argv++)
		line = rig_format("%s %s", line, quoted(*argv));
	return line;
}

void kvm_enter_nested(char **argv)
{
	if (!getenv(RIG_NESTED_MARK))
		exit(guest_relay(GUEST(.with_kvm = true), nested_line((const char *const *)argv)));
	assert_true(sandbox_enter_namespaces());
}

void kvm_enter(char **argv)
{
	if (!getenv(RIG_NESTED_MARK) && host_will_do())
		assert_true(sandbox_enter_namespaces());
	else
		kvm_enter_nested(argv);
}

const char *sandbox_file(const char *flavour, const char *name)
{
	const char *path = rig_format("%s/../blkvm-guest/%s/%s",
				      dirname(rig_format("%s", program_need("blkvm"))), flavour, name);

	if (!path_exists(path))
		rig_fail("%s is missing; run the test through make", path);
	return path;
}

/* The cloud kernel's payload is its vmlinux in LZ4 or, in later versions, zstd, and then a 4-byte length. */
const char *sandbox_extract_vmlinux(void)
{
	const char *image = temp_read(sandbox_file("cloud", "vmlinuz"), NULL);
	const struct setup_header *header = &((const struct boot_params *)image)->hdr;
	const char *payload = image + (header->setup_sects + 1) * 512 + header->payload_offset;
	const char *packed = temp_path("vmlinux.packed"), *vmlinux = temp_path("vmlinux");

	temp_write(packed, payload, header->payload_length - 4);
	RUN_OK("sh", "-c", "$0 -dc <\"$1\" >\"$2\"", memcmp(payload, "\x28\xb5", 2) == 0 ? "zstd" : "lz4",
	       packed, vmlinux);
	return vmlinux;
}

const char *sandbox_root_image(const char *init_script)
{
	const char *tree = temp_dir(), *image = temp_path("root.raw");
	const char *init = rig_format("%s/sbin/init", tree);

	RUN_OK("cpio", "--quiet", "-i", "--no-preserve-owner", "-D", tree, "-F",
	       sandbox_file("cloud", "initrd.cpio"), "--nonmatching", "modules*", "init");
	chmod(rig_format("%s/tmp", tree), 01777);
	if (init_script) {
		mkdir(rig_format("%s/sbin", tree), 0755);
		temp_write(init, init_script, strlen(init_script));
		chmod(init, 0755);
	}
	RUN_OK("mke2fs", "-q", "-t", "ext4", "-d", tree, image, "32M");
	return image;
}

const char *sandbox_serve_image(const char *image)
{
	const char *socket = temp_path("disk.sock"), *ready = temp_path("pid");

	process_start((struct process_spec){
		.argv = LIST("qemu-storage-daemon", "--pidfile", ready, "--blockdev",
			     rig_format("driver=file,node-name=d,filename=%s", image), "--export",
			     rig_format("vhost-user-blk,id=e,node-name=d,writable=on,num-queues=2,addr.type="
					"unix,addr.path=%s",
					socket)) });
	WAIT_UNTIL(path_exists(ready));
	return socket;
}

void sandbox_make_tap(void)
{
	RUN_OK("ip", "tuntap", "add", "tap0", "mode", "tap");
	RUN_OK("ip", "address", "add", (HOST_ADDRESS "/24"), "dev", "tap0");
	RUN_OK("ip", "link", "set", "tap0", "up");
}

struct sandbox sandbox_run(struct process_spec spec, const char *const *options)
{
	struct sandbox box = { .api = temp_path("api.sock") };

	spec.argv = list_join(
		LIST("blkvm", "run", "--api-sock", box.api, "--memory", "256M", "--cmdline", SANDBOX_CMDLINE),
		options);
	spec.env = list_join(LIST(rig_format("BLKVM_GUEST_DIR=%s", sandbox_file("cloud", "."))), spec.env);
	box.process = process_start(spec);
	WAIT_UNTIL(path_exists(box.api) || !process_is_running(box.process));
	return box;
}

/* QEMU at its fastest: the smallest firmware, and no legacy device but the serial port. */
const char *const *sandbox_qemu_command(const char *disk)
{
	/* clang-format off */
	return list_join(LIST("qemu-system-x86_64",
		"-machine", "microvm,accel=kvm,acpi=on,pit=off,pic=off,rtc=off,x-option-roms=off,memory-backend=ram",
		"-bios", "qboot.rom", "-cpu", "host", "-m", "256M",
		"-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-serial", "stdio",
		"-object", "memory-backend-memfd,id=ram,size=256M,share=on",
		"-global", "virtio-mmio.force-legacy=false",
		"-chardev", rig_format("socket,id=disk,path=%s", disk), "-device", "vhost-user-blk,chardev=disk",
		"-device", "virtio-balloon-device,free-page-reporting=on",
		"-kernel", sandbox_file("cloud", "vmlinuz"), "-initrd", sandbox_file("cloud", "initrd.cpio"),
		"-append", ("console=ttyS0 pci=off panic=-1 " SANDBOX_CMDLINE)), NULL);
	/* clang-format on */
}

struct sandbox sandbox_await_requests(void)
{
	struct sandbox box = { .api = temp_path("api.sock") };

	box.process = process_start((struct process_spec){ .argv = LIST("blkvm", "--api-sock", box.api) });
	WAIT_UNTIL(RUN("curl", "-s", "--unix-socket", box.api, "http://localhost/").status == 0);
	return box;
}

struct process_spec sandbox_command(const struct sandbox *box, const char *verb, const char *const *args)
{
	return (struct process_spec){
		.argv = list_join(LIST("blkvm", verb, "--api-sock", box->api, "--wait", "5m"), args)
	};
}

void sandbox_await_boot(const struct sandbox *box)
{
	for (int tries = 0; BLKVM(box, "exec", "--wait", "30s", "true").status != 0; tries++) {
		process_check(box->process);
		assert_true(tries < 10);
	}
}

const char *sandbox_check(const struct sandbox *box, const char *script)
{
	const char *out = BLKVM_OK(box, "exec", "--", "sh", "-ec", script);
	size_t len = strlen(out);

	return rig_format("%.*s", (int)(len - (len && out[len - 1] == '\n')), out);
}

const char *sandbox_request(const struct sandbox *box, const char *method, const char *path, const char *body)
{
	char *json = rig_format("%s", body ? body : "");
	const char *const *curl =
		LIST("curl", "-sS", "--unix-socket", box->api, "-X", method, "-w", "%{http_code}", "-H",
		     "Content-Type: application/json", rig_format("http://localhost%s", path));

	for (char *quote = json; (quote = strchr(quote, '\''));)
		*quote = '"';
	return command_check(
		(struct process_spec){ .argv = list_join(curl, body ? LIST("--data-raw", json) : NULL) });
}

void sandbox_tell(const struct sandbox *box, const char *method, const char *path, const char *body)
{
	assert_string_equal(sandbox_request(box, method, path, body), "204");
}

void sandbox_stop(const struct sandbox *box)
{
	struct output stop = BLKVM(box, "stop", NULL);

	assert_string_equal(stop.err, "");
	assert_int_equal(stop.status, 0);
	assert_int_equal(process_wait(box->process), 0);
}

bool terminal_is_raw(int terminal_fd)
{
	struct termios settings;

	assert_return_code(tcgetattr(terminal_fd, &settings), 0);
	return !(settings.c_lflag & ICANON);
}

uint64_t process_figure(pid_t pid, const char *name)
{
	const char *status = temp_read(rig_format("/proc/%d/status", pid), NULL);
	const char *line = strstr(status, rig_format("\n%s:", name));

	assert_non_null(line);
	return strtoull(strchr(line, ':') + 1, NULL, 10);
}
