/* The step for io_uring and libaio. It sets up each engine that the daemon would, with the daemon's code. */
#include <fcntl.h>
#include <inttypes.h>

#include "base/proc.h"
#include "blkd/check/steps.h"
#include "blkd/check/trial.h"
#include "cache/engine.h"

static int try_engine(int (*open_engine)(int fd, struct engine **out, struct err *err), struct err *err)
{
	AUTO_CLOSE int fd = open("/dev/null", O_RDONLY | O_CLOEXEC);
	struct engine *engine = NULL;
	int rc = fd < 0 ? err_sys(err, "cannot open /dev/null") : open_engine(fd, &engine, err);

	if (engine)
		engine->close(engine);
	return rc;
}

static int try_uring(struct err *err)
{
	return try_engine(engine_open_uring, err);
}

static int try_aio(struct err *err)
{
	return try_engine(engine_open_aio, err);
}

static bool has_seccomp_filter(void)
{
	AUTO_FREE char *mode = proc_field("/proc/self/status", "Seccomp:");

	return mode && strtol(mode, NULL, 10) != 0;
}

static const char *uring_remedy(int rc)
{
	if (rc == -EPERM && proc_sysctl("kernel/io_uring_disabled") > 0)
		return "set the sysctl kernel.io_uring_disabled to 0";
	if (rc == -ENOMEM)
		return "raise the limit on locked memory";
	if (rc == -EMFILE)
		return "raise the limit on open files";
	if (rc != -EINVAL && has_seccomp_filter())
		return "allow io_uring_setup, io_uring_register and io_uring_enter in the seccomp profile of "
		       "the container or unit";
	if (rc == -EPERM || rc == -EACCES)
		return "allow io_uring in the SELinux or AppArmor policy";
	return "use Linux 5.10 or later, built with io_uring";
}

/* Returns whether the daemon would fall back to libaio. */
static bool check_uring(struct check_state *state)
{
	struct err err;
	int rc = trial_run(try_uring, &err);
	bool falls_back = rc < 0 && rc != TRIAL_KILLED && state->config->io_engine == DISK_ENGINE_AUTO;

	state->has_uring = rc == 0;
	state->uring_lacks_memory = rc == -ENOMEM;
	if (rc == 0)
		report(FINDING_OK, "engine.io_uring", "the daemon will use io_uring");
	else if (falls_back)
		report(FINDING_WARNING, "engine.io_uring",
		       "%s, so the daemon will use libaio, and threads for the page cache; %s", err.text,
		       uring_remedy(rc));
	else
		report(FINDING_FAILURE, "engine.io_uring",
		       "%s, so the daemon cannot start; %s, or give --io-engine aio", err.text,
		       uring_remedy(rc));
	return falls_back;
}

static void report_aio_failure(enum finding_status status, const struct err *err)
{
	if (err->code == -EAGAIN)
		report(status, "engine.aio",
		       "%s, as it needs %d more requests and %" PRId64 " of %" PRId64
		       " are taken; raise the sysctl fs.aio-max-nr",
		       err->text, ENGINE_DEPTH, proc_sysctl("fs/aio-nr"), proc_sysctl("fs/aio-max-nr"));
	else
		report_err(status, "engine.aio", err,
			   has_seccomp_filter() ? "allow io_setup in the seccomp profile, or use io_uring"
						: "use a kernel that is built with AIO, or use io_uring");
}

/* Where io_uring works, libaio and its limit do not matter. */
void check_engines(struct check_state *state)
{
	bool is_needed = state->config->io_engine == DISK_ENGINE_AIO || check_uring(state);
	struct err err;

	if (state->has_uring)
		return;
	state->has_aio = trial_run(try_aio, &err) == 0;
	if (state->has_aio)
		report(FINDING_OK, "engine.aio", "libaio can be set up, within fs.aio-max-nr");
	else
		report_aio_failure(is_needed ? FINDING_FAILURE : FINDING_WARNING, &err);
}
