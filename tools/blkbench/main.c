/* blkbench: a load generator for any vhost-user-blk socket. A first Ctrl-C ends the load and reports. */
#include <stdio.h>
#include <sys/resource.h>

#include "tools/blkbench/load.h"

enum {
	EXIT_USAGE = 2
};

static volatile sig_atomic_t stop;

static void on_signal(int number)
{
	(void)number;
	stop = 1;
}

/* Each disk takes several descriptors, and there may be a thousand disks. */
static void raise_file_limit(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
		limit.rlim_cur = limit.rlim_max;
		setrlimit(RLIMIT_NOFILE, &limit);
	}
}

static int run(const struct plan *plan)
{
	struct sigaction once = { .sa_handler = on_signal, .sa_flags = (int)SA_RESETHAND };
	struct tally tally = { 0 };
	struct err err;
	int rc;

	raise_file_limit();
	sigaction(SIGINT, &once, NULL);
	sigaction(SIGTERM, &once, NULL);
	rc = load_run(plan, &stop, &tally, &err);
	if (rc == 0) {
		tally_print(&tally, plan);
		if (fflush(stdout) != 0)
			rc = err_sys(&err, "cannot print the result");
	}
	if (rc < 0)
		fprintf(stderr, "blkbench: %s\n", err.text);
	tally_release(&tally);
	return rc < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
	struct plan plan;
	struct err err;

	if (plan_parse(argc, argv, &plan, &err) < 0) {
		fprintf(stderr, "blkbench: %s\nTry blkbench --help.\n", err.text);
		return EXIT_USAGE;
	}
	if (!plan.help)
		return run(&plan);
	plan_print_help();
	return EXIT_SUCCESS;
}
