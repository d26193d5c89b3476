/*
 * Sets up what a container runtime would, whatever the init. An init that sets these things up too finds them
 * done, as it would after any other initramfs. Folders that the disk lacks are lent: a clean shutdown removes
 * them again, so that a fork differs from its source only by what its user did.
 */
#include <err.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/mem.h"
#include "vmm-shim/agent/agent.h"

#define DEFAULT_HOST_NAME "blkvm"

static VEC(const char *) lent_folders;

void agent_mount_new(const char *type, const char *path, const char *data)
{
	mkdir(path, 0755);
	if (mount(type, path, type, MS_NOSUID, data) < 0)
		warn("cannot mount %s", path);
}

void agent_lend_folder(const char *name, mode_t mode)
{
	if (mkdir(name, 0) == 0 && chmod(name, mode) == 0)
		vec_push(&lent_folders, name);
}

void agent_take_back_folders(void)
{
	for (size_t i = 0; i < lent_folders.len; i++) {
		AUTO_FREE char *path = str_format("/%s", lent_folders.items[i]);

		umount2(path, MNT_DETACH | UMOUNT_NOFOLLOW);
		rmdir(path);
	}
}

static void fill_dev(void)
{
	static const char *const links[][2] = { { "/proc/self/fd", "/dev/fd" },
						{ "/proc/self/fd/0", "/dev/stdin" },
						{ "/proc/self/fd/1", "/dev/stdout" },
						{ "/proc/self/fd/2", "/dev/stderr" } };

	agent_mount_new("devpts", "/dev/pts", "gid=5,mode=620,ptmxmode=666");
	agent_mount_new("tmpfs", "/dev/shm", NULL);
	agent_mount_new("mqueue", "/dev/mqueue", NULL);
	for (size_t i = 0; i < ARRAY_LEN(links); i++) {
		if (symlink(links[i][0], links[i][1]) < 0)
			warn("cannot make %s", links[i][1]);
	}
}

/* An init is likely to set the name in /etc/hostname, so that is the one that has to resolve. */
static void choose_host_name(bool has_init, char out[HOST_NAME_MAX + 1])
{
	AUTO_BUF struct buf text = { 0 };
	char *rest = NULL, *line;

	if (has_init && file_read_text("/etc/hostname", 4 * KIB, &text, NULL) == 0)
		rest = (char *)text.data;
	while ((line = strsep(&rest, "\n")) && (line = str_trim(line), line[0] == '#' || !line[0]))
		continue;
	str_copy(out, HOST_NAME_MAX + 1, line ?: DEFAULT_HOST_NAME);
}

static bool is_systemd(const char *init)
{
	AUTO_FREE char *target = init ? realpath(init, NULL) : NULL;

	return target && strcmp(basename(target), "systemd") == 0;
}

void agent_set_up_system(const char *init)
{
	char host_name[HOST_NAME_MAX + 1];

	fill_dev();
	agent_lend_folder("tmp", 01777);
	choose_host_name(init != NULL, host_name);
	if (sethostname(host_name, strlen(host_name)) < 0)
		warn("cannot set the host name");
	/* Under systemd, resolving the host name is the business of the distribution. */
	agent_complete_hosts(is_systemd(init) ? NULL : host_name);
	if (agent_booted_on_user_net())
		agent_cover_resolver();
}
