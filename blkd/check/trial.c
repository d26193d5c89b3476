/* The child passes its result back through shared memory. */
#include "blkd/check/trial.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

struct outcome {
	int result;
	struct err err;
};

static int run_child(int (*attempt)(struct err *err), struct outcome *shared, struct err *err)
{
	pid_t child = fork();
	int status;

	if (child == 0) {
		prctl(PR_SET_DUMPABLE, 0); /* so that being killed leaves no core file */
		shared->result = attempt(&shared->err);
		_exit(0);
	}
	if (child < 0 || waitpid(child, &status, 0) < 0)
		return err_sys(err, "cannot run a process for the test");
	if (WIFSIGNALED(status))
		return err_set(err, TRIAL_KILLED, "a process that tries it is killed (%s)",
			       strsignal(WTERMSIG(status)));
	*err = shared->err;
	return shared->result;
}

int trial_run(int (*attempt)(struct err *err), struct err *err)
{
	struct outcome *shared =
		mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	int rc;

	if (shared == MAP_FAILED)
		return err_sys(err, "cannot map memory for the test");
	shared->result = err_set(&shared->err, -EIO, "the test's process ended early");
	rc = run_child(attempt, shared, err);
	munmap(shared, sizeof(*shared));
	return rc;
}
