/*
 * Points the guest's resolver at the name server of a user network. As in a container, a file in memory is
 * mounted over /etc/resolv.conf, and the disk's file is never written. Any of the agent's processes may do
 * this and undo it, so the state is kept in /dev.
 */
#include <err.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/mem.h"
#include "vmm-shim/agent/agent.h"
#include "vmm-shim/channel/user_net.h"

#define RESOLV_CONF "/etc/resolv.conf"
#define COPY "/dev/.resolv.conf"
/* It exists if the disk had no resolv.conf, so that an empty one was made to mount on. */
#define LENT_MARK "/dev/.resolv.conf.lent"

/* The host may have a name server in only one family. With edns0, long answers need no TCP. */
static const char text[] = "nameserver " USER_NET_NAME_SERVER4 "\n"
			   "nameserver " USER_NET_NAME_SERVER6 "\n"
			   "options edns0\n";

/* The mode is set in full, since every user must be able to read the file. */
static bool create(const char *path, const char *content)
{
	AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);

	return fd >= 0 && fchmod(fd, 0644) == 0 && fd_write_all(fd, content, strlen(content)) == 0;
}

/* The file is often a symbolic link into /run, with no target yet, so the mount goes on the link itself. */
static bool mount_copy(void)
{
	AUTO_CLOSE int fd = open(RESOLV_CONF, O_PATH | O_NOFOLLOW | O_CLOEXEC);
	AUTO_FREE char *target = str_format("/proc/self/fd/%d", fd);

	return fd >= 0 && mount(COPY, target, NULL, MS_BIND, NULL) == 0;
}

void agent_cover_resolver(void)
{
	if (access(COPY, F_OK) == 0)
		return;
	agent_lend_folder("etc", 0755);
	if (create(RESOLV_CONF, ""))
		create(LENT_MARK, "");
	if (!create(COPY, text) || !mount_copy())
		warn("names may not resolve: cannot mount over " RESOLV_CONF);
}

/* If the user has unmounted the copy, the disk's file is theirs. */
void agent_uncover_resolver(void)
{
	bool was_covered = unlink(COPY) == 0 && umount2(RESOLV_CONF, MNT_DETACH | UMOUNT_NOFOLLOW) == 0;

	if (unlink(LENT_MARK) == 0 && was_covered)
		unlink(RESOLV_CONF);
}
