/* Early boot of the guest: mounts the kernel's filesystems, reads its command line and loads modules. */
#include <err.h>
#include <fcntl.h>
#include <glob.h>
#include <linux/virtio_ids.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "base/mem.h"
#include "vmm-shim/agent/agent.h"

#define NO_DRIVER "this kernel has not loaded the driver "
#define DRIVER_REMEDY "; give `blkvm setup` the kernel's modules, or another kernel"

static VEC(char *) options;

/* Like strsep, but as in the kernel, double quotes keep spaces in a word and are dropped. */
static char *next_word(char **rest)
{
	char *word = *rest, *from = word, *to = word;
	bool is_quoted = false;

	if (!word)
		return NULL;
	for (; *from && (is_quoted || !strchr(" \t\n", *from)); from++) {
		if (*from == '"')
			is_quoted = !is_quoted;
		else
			*to++ = *from;
	}
	*rest = *from ? from + 1 : NULL;
	*to = '\0';
	return word;
}

static void read_options(void)
{
	static struct buf cmdline;
	char *rest, *word;

	if (file_read("/proc/cmdline", 64 * KIB, &cmdline, NULL) < 0)
		return;
	rest = (char *)cmdline.data;
	while ((word = next_word(&rest)) && strcmp(word, "--") != 0)
		vec_push(&options, word);
}

size_t agent_option_position(const char *name)
{
	size_t position = options.len, len = strlen(name);

	for (; position > 0; position--) {
		const char *word = options.items[position - 1];

		if (str_starts(word, name) && (word[len] == '=' || word[len] == '\0'))
			break;
	}
	return position;
}

const char *agent_option(const char *name)
{
	size_t position = agent_option_position(name);
	const char *rest = position ? options.items[position - 1] + strlen(name) : NULL;

	return rest && rest[0] ? rest + 1 : rest;
}

/* A module that is seldom needed is packed, to keep the initramfs small. The initramfs has busybox. */
static void unpack(const char *module)
{
	AUTO_FREE char *packed = str_format("%s.gz", module);
	pid_t pid = access(packed, F_OK) == 0 ? fork() : -1;

	if (pid == 0) {
		execl("/bin/busybox", "gunzip", packed, NULL);
		_exit(EXIT_FAILURE);
	}
	if (pid > 0)
		waitpid(pid, NULL, 0);
}

/* The list has lines of "insmod PATH". */
static void load_modules(const char *list_path)
{
	AUTO_BUF struct buf list = { 0 };
	char *rest, *word;

	if (file_read(list_path, MIB, &list, NULL) < 0)
		return;
	for (rest = (char *)list.data; (word = strsep(&rest, " \n"));) {
		AUTO_CLOSE int fd = -1;

		if (word[0] != '/')
			continue;
		unpack(word);
		fd = open(word, O_RDONLY | O_CLOEXEC);
		/* ENODEV comes from an accelerated variant of a module that this CPU cannot run. */
		if (fd < 0 ||
		    (syscall(SYS_finit_module, fd, "", 0) < 0 && errno != ENODEV && errno != EEXIST))
			warn("cannot load %s", word);
	}
}

void agent_load_filesystem(const char *type)
{
	AUTO_FREE char *list_path = str_format("/modules-on-demand/%s", type);

	load_modules(list_path);
	unlink(list_path);
}

void agent_boot(void)
{
	agent_mount_new("devtmpfs", "/dev", NULL);
	agent_mount_new("proc", "/proc", NULL);
	agent_mount_new("sysfs", "/sys", NULL);
	mkdir("/mnt", 0755);
	chmod("/tmp", 01777);
	read_options();
	load_modules("/load-modules");
}

size_t agent_count_matches(const char *pattern)
{
	glob_t found;
	size_t count = glob(pattern, 0, NULL, &found) == 0 ? found.gl_pathc : 0;

	globfree(&found);
	return count;
}

static bool lacks_driver(unsigned device_id)
{
	glob_t found;
	bool lacks = false;

	if (glob("/sys/bus/virtio/devices/*", 0, NULL, &found) != 0)
		return false;
	for (size_t i = 0; i < found.gl_pathc; i++) {
		AUTO_FREE char *id_path = str_format("%s/device", found.gl_pathv[i]);
		AUTO_FREE char *driver_path = str_format("%s/driver", found.gl_pathv[i]);
		AUTO_BUF struct buf id = { 0 };

		lacks |= file_read(id_path, 4 * KIB, &id, NULL) == 0 &&
			 strtoul((char *)id.data, NULL, 16) == device_id && access(driver_path, F_OK) < 0;
	}
	globfree(&found);
	return lacks;
}

int agent_check_drivers(struct err *err)
{
	const char *root = agent_option("root");

	if (agent_count_matches("/sys/bus/platform/devices/LNRO0005:*") &&
	    !agent_count_matches("/sys/bus/virtio/devices/*"))
		return err_set(err, -ENODEV, NO_DRIVER "virtio_mmio, so it finds no device" DRIVER_REMEDY);
	if (lacks_driver(VIRTIO_ID_BLOCK) && !(root && strcmp(root, "none") == 0))
		return err_set(err, -ENODEV, NO_DRIVER "virtio_blk, so it finds no disk" DRIVER_REMEDY);
	if (lacks_driver(VIRTIO_ID_VSOCK))
		warnx(NO_DRIVER "vmw_vsock_virtio_transport, so the agent cannot be reached" DRIVER_REMEDY);
	if (lacks_driver(VIRTIO_ID_NET))
		warnx(NO_DRIVER "virtio_net, so it has no network" DRIVER_REMEDY);
	return 0;
}
