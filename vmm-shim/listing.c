/* A record is JSON. Its mode is what a confined process cannot forge, since that may not call fchmod. */
#include "vmm-shim/listing.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/proc.h"
#include "vmm-shim/monitor.h"

#define RECORD_NAME "blkvm-machine"
#define RECORD_LINK "/memfd:" RECORD_NAME " (deleted)"
#define RECORD_MODE 0400

static json_int_t boot_time_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_BOOTTIME, &now);
	return now.tv_sec * 1000 + now.tv_nsec / (long)NS_PER_MS;
}

/* Returns NULL for no path, or for one that is not UTF-8. */
static json_t *absolute(const char *path)
{
	AUTO_FREE char *folder = path && path[0] != '/' ? get_current_dir_name() : NULL;

	if (!path || !path[0])
		return NULL;
	return folder ? json_sprintf("%s/%s", strcmp(folder, "/") == 0 ? "" : folder, path)
		      : json_string(path);
}

/* Until the machine is being built, a restore or a request to the API may still change its size. */
static json_t *describe(const struct monitor *monitor, pid_t pid)
{
	const struct vm_spec *spec = &monitor->spec;
	const char *restored = monitor->snapshots.forks.ref;
	const char *ref = restored[0] ? restored : monitor->root_volume;
	bool is_built = monitor->loop;

	return json_pack("{s:s s:i s:o? s:o? s:o? s:o? s:b s:o s:I}", "id", monitor->id, "pid", pid,
			 "api_socket", absolute(monitor->api_path), "vcpus",
			 is_built ? json_integer(spec->cpu_count) : NULL, "memory_bytes",
			 is_built ? json_integer((json_int_t)spec->memory_bytes) : NULL, "source",
			 ref ? json_string(ref) : absolute(spec->disks[0].socket), "from_pool",
			 monitor->resume && monitor->resume->pool_fd >= 0, "published",
			 is_built ? published_json(&spec->user_net.published) : json_array(), "started_ms",
			 boot_time_ms());
}

int listing_publish(const struct monitor *monitor, pid_t monitor_pid)
{
	AUTO_JSON json_t *record = describe(monitor, monitor_pid);
	AUTO_FREE char *text = json_dumps(record, 0);
	int fd = memfd_create(RECORD_NAME, MFD_CLOEXEC | MFD_ALLOW_SEALING);

	if (text && fd >= 0 && fd_write_all(fd, text, strlen(text)) == 0 &&
	    fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK) == 0 &&
	    fchmod(fd, RECORD_MODE) == 0)
		return fd;
	cleanup_close(&fd);
	return -1;
}

static json_t *read_record(int folder_fd, const char *name)
{
	char link[sizeof(RECORD_LINK) + 1] = "";
	AUTO_CLOSE int fd = -1;
	struct stat status;

	if (readlinkat(folder_fd, name, link, sizeof(link) - 1) < 0 || strcmp(link, RECORD_LINK) != 0)
		return NULL;
	fd = openat(folder_fd, name, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
	if (fd < 0 || fstat(fd, &status) < 0 || status.st_mode != (S_IFREG | RECORD_MODE) ||
	    status.st_uid != geteuid())
		return NULL;
	return json_loadfd(fd, 0, NULL);
}

/* Only blkvm's processes are searched, as others may have very many descriptors. It may run as Firecracker.
 */
static json_t *find_record(pid_t pid)
{
	AUTO_FREE char *path = str_format("/proc/%d/status", pid);
	AUTO_FREE char *fds_path = str_format("/proc/%d/fd", pid);
	AUTO_FREE char *name = proc_field(path, "Name:");
	DIR *fds = name && (strstr(name, "blkvm") || strstr(name, "firecracker")) ? opendir(fds_path) : NULL;
	json_t *record = NULL;

	if (!fds)
		return NULL;
	for (const struct dirent *entry; !record && (entry = readdir(fds));)
		record = read_record(dirfd(fds), entry->d_name);
	closedir(fds);
	return record;
}

static pid_t parent_of(pid_t pid)
{
	AUTO_FREE char *path = str_format("/proc/%d/status", pid);
	AUTO_FREE char *parent = proc_field(path, "PPid:");

	return parent ? (pid_t)strtol(parent, NULL, 10) : 0;
}

/* The privileged process outlives a monitor that was killed, but then has another parent. */
static void add_process(json_t *records, pid_t pid)
{
	AUTO_JSON json_t *record = find_record(pid);
	uint64_t monitor_pid = reply_count(record, "pid");
	size_t at = 0;

	if (!record || (monitor_pid != (uint64_t)pid && monitor_pid != (uint64_t)parent_of(pid)))
		return;
	while (at < json_array_size(records) && reply_count(json_array_get(records, at), "pid") < monitor_pid)
		at++;
	json_object_set_new(
		record, "uptime_seconds",
		json_integer((boot_time_ms() - (json_int_t)reply_count(record, "started_ms")) / 1000));
	json_object_del(record, "started_ms");
	if (reply_count(json_array_get(records, at), "pid") != monitor_pid)
		json_array_insert(records, at, record);
}

json_t *listing_collect(void)
{
	DIR *processes = opendir("/proc");
	json_t *records = processes ? json_array() : NULL;

	if (!processes)
		return NULL;
	for (const struct dirent *entry; (entry = readdir(processes));) {
		pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);

		if (pid > 0)
			add_process(records, pid);
	}
	closedir(processes);
	return records;
}
