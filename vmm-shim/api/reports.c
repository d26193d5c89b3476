/* Redirects stderr to the log file, and maps Firecracker's log levels to ours. */
#include "vmm-shim/api/reports.h"

#include <fcntl.h>
#include <strings.h>
#include <unistd.h>

#include "base/diag.h"
#include "base/mem.h"

static const struct {
	const char *name;
	enum diag_level level;
} levels[] = { { "Off", DIAG_SILENT }, { "Error", DIAG_ERROR }, { "Warning", DIAG_WARN },
	       { "Warn", DIAG_WARN },  { "Info", DIAG_INFO },	{ "Debug", DIAG_DEBUG },
	       { "Trace", DIAG_DEBUG } };

static int metrics_fd = -1;

/* O_RDWR lets a FIFO open before it has a reader. With O_NONBLOCK, lines are dropped while it is full. */
static int open_report(const char *path, const char *role, struct err *err)
{
	int fd = open(path, O_RDWR | O_CREAT | O_APPEND | O_NONBLOCK | O_NOCTTY | O_CLOEXEC, 0600);

	return fd < 0 ? err_sys(err, "cannot open %s for the %s", path, role) : fd;
}

static int parse_level(const char *name, enum diag_level *out, struct err *err)
{
	for (size_t i = 0; i < ARRAY_LEN(levels); i++) {
		*out = levels[i].level;
		if (strcasecmp(name, levels[i].name) == 0)
			return 0;
	}
	return err_set(err, -EINVAL, "the log level must be Off, Error, Warning, Info, Debug or Trace");
}

static int log_to(const char *path, struct err *err)
{
	AUTO_CLOSE int fd = open_report(path, "log", err);

	if (fd < 0)
		return fd;
	return dup2(fd, STDERR_FILENO) < 0 ? err_sys(err, "cannot log to %s", path) : 0;
}

int reports_set_logger(const struct logger_choice *choice, struct err *err)
{
	bool has_level = choice->level && choice->level[0];
	enum diag_level level = DIAG_INFO;
	int rc = has_level ? parse_level(choice->level, &level, err) : 0;

	if (rc == 0 && choice->path && choice->path[0])
		rc = log_to(choice->path, err);
	if (rc == 0 && has_level)
		diag_configure(level, false);
	return rc;
}

int reports_set_metrics(const char *path, struct err *err)
{
	int fd = open_report(path, "metrics", err);

	if (fd < 0)
		return fd;
	cleanup_close(&metrics_fd);
	metrics_fd = fd;
	diag_warn("blkvm writes no metrics to %s; its disks' metrics are at blkd's /metrics", path);
	return 0;
}
