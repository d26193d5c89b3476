/* blkd: reads its options and runs the daemon. Exit 2 is wrong usage. */
#include <malloc.h>

#include "base/diag.h"
#include "base/version.h"
#include "blkd/daemon/daemon.h"

/*
 * Packs' buffers are a few MiB, and pass from thread to thread. By default each thread's arena would keep
 * its own, or each use would fault its pages in afresh.
 */
static void tune_malloc(void)
{
	mallopt(M_ARENA_MAX, 1);
	mallopt(M_MMAP_THRESHOLD, 16 * MIB);
	mallopt(M_TRIM_THRESHOLD, 64 * MIB);
}

int main(int argc, char **argv)
{
	static struct config config;
	struct err err;

	tune_malloc();
	if (config_load(&config, argc, argv, &err) < 0) {
		diag_error("%s", err.text);
		return 2;
	}
	if (config.help)
		config_print_help(stdout);
	else if (config.version)
		puts("blkd " BLKD_VERSION);
	else if (config.capabilities)
		puts("{\"type\": \"block\", \"features\": []}");
	else
		daemon_run(&config);
	return 0;
}
