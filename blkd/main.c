/* blkd: reads its options and runs the daemon, or --check. Exit 2 is wrong usage. */
#include "base/diag.h"
#include "base/version.h"
#include "blkd/check/check.h"
#include "blkd/daemon/daemon.h"
#include "blkd/daemon/heap.h"
#include "blkd/daemon/supervisor.h"

static void run(struct config *config)
{
	diag_configure(config->log_level, config->log_json);
	for (size_t i = 0; i < config->warnings.len; i++)
		diag_warn("%s", config->warnings.items[i]);
	daemon_run(config);
}

int main(int argc, char **argv)
{
	static struct config config;
	struct err err;

	heap_configure();
	if (config_load(&config, argc, argv, &err) < 0) {
		diag_error("%s", err.text);
		return supervisor_failure_status(&err, STATUS_WRONG_SETTING);
	}
	if (config.help)
		config_print_help();
	else if (config.version)
		puts("blkd " BLKD_VERSION);
	else if (config.capabilities)
		puts("{\"type\": \"block\", \"features\": []}");
	else if (config.check)
		check_run(&config);
	else
		run(&config);
	return 0;
}
