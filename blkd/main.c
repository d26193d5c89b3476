/* blkd: reads its options and runs the daemon. Exit 2 is wrong usage. */
#include "base/diag.h"
#include "base/version.h"
#include "blkd/daemon/daemon.h"

int main(int argc, char **argv)
{
	static struct config config;
	struct err err;

	if (config_load(&config, argc, argv, &err) < 0) {
		diag_error("%s", err.text);
		return 2;
	}
	if (config.help)
		config_print_help(stdout);
	else if (config.version)
		puts("blkd " BLKD_VERSION);
	else
		daemon_run(&config);
	return 0;
}
