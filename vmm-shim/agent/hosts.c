/*
 * Makes localhost and the host name resolve. If /etc/hosts lacks them, a copy in memory that has them is
 * mounted over it, as in a container. The disk's file is written only at shutdown, and only if the copy was
 * edited.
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

#define HOSTS "/etc/hosts"
#define COPY "/dev/.hosts"
/* A longer file, such as a list of blocked sites, is left as it is. */
#define HOSTS_BYTES_MAX (16 * MIB)

static struct buf unedited; /* what the copy began as; empty while there is no copy */
static bool is_lent;	    /* the disk had no such file, so an empty one was made to mount on */

static bool lists_name(const char *hosts, const char *name)
{
	AUTO_FREE char *copy = str_dup(hosts);
	char *rest = copy, *line, *word;

	while ((line = strsep(&rest, "\n"))) {
		line[strcspn(line, "#")] = '\0';
		while ((word = strsep(&line, " \t\r"))) {
			if (strcasecmp(word, name) == 0)
				return true;
		}
	}
	return false;
}

void hosts_add_missing(struct buf *hosts, const char *host_name)
{
	const char *gap = hosts->len && hosts->data[hosts->len - 1] != '\n' ? "\n" : "";

	if (!lists_name(hosts->len ? (char *)hosts->data : "", "localhost")) {
		buf_printf(hosts, "%s127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n", gap);
		gap = "";
	}
	if (host_name && !lists_name((char *)hosts->data, host_name))
		buf_printf(hosts, "%s127.0.1.1\t%s\n", gap, host_name);
}

static bool write_file(const char *path, int flags, const struct buf *text)
{
	AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC | flags, 0644);

	return fd >= 0 && fd_write_all(fd, text->data, text->len) == 0;
}

void agent_complete_hosts(const char *host_name)
{
	int rc = file_read(HOSTS, HOSTS_BYTES_MAX, &unedited, NULL);
	size_t old_len = unedited.len;

	if (rc == 0 || rc == -ENOENT)
		hosts_add_missing(&unedited, host_name);
	if (unedited.len > old_len) {
		agent_lend_folder("etc", 0755);
		is_lent = rc == -ENOENT && write_file(HOSTS, O_EXCL, &(struct buf){ 0 });
		if (write_file(COPY, O_EXCL, &unedited) && mount(COPY, HOSTS, NULL, MS_BIND, NULL) == 0)
			return;
		warn("localhost or the host name may not resolve: cannot mount over " HOSTS);
	}
	buf_free(&unedited);
}

void agent_put_back_hosts(void)
{
	AUTO_BUF struct buf now = { 0 };

	/* If the user has unmounted the copy, the disk's file is theirs. */
	if (!unedited.len || umount2(HOSTS, MNT_DETACH) < 0)
		return;
	if (file_read(COPY, HOSTS_BYTES_MAX, &now, NULL) == 0 &&
	    (now.len != unedited.len || memcmp(now.data, unedited.data, now.len) != 0)) {
		if (!write_file(HOSTS, O_TRUNC, &now))
			warn("cannot save " HOSTS);
	} else if (is_lent) {
		unlink(HOSTS);
	}
	buf_free(&unedited);
}
