/* The two commands that boot a machine: `blkvm run`, configured by options, and `blkvm --api-sock`. */
#include "vmm-shim/cli/commands.h"
#include "vmm-shim/cli/firecracker.h"
#include "vmm-shim/cli/launch.h"

int command_run_machine(int argc, char **argv)
{
	struct launch launch = { 0 };
	const struct arg args[] = {
		BOOT_ARGS(launch),
		{ "volume", "REF", "add a blkd volume as the next disk; the first disk is the root",
		  .take = launch_take_volume, .repeats = true },
		{ "disk", "SOCKET", "add a vhost-user-blk socket as the next disk", .take = launch_take_disk,
		  .repeats = true },
		DAEMON_ARG(launch),
		LINK_ARGS,
		{ "no-balloon", NULL, "do not return the guest's free memory to the host",
		  .flag = &launch.no_balloon },
		API_ARGS(launch),
		JAIL_ARGS(launch),
		{ 0 },
	};
	struct usage usage = { "run [OPTION]...",
			       "Boots a machine, with its console on this terminal. Ctrl-A x cuts the power.",
			       args,
			       &launch,
			       0,
			       EXIT_USAGE };
	struct err err;
	int rc;

	monitor_init(&launch.monitor);
	args_parse(&usage, argc, argv);
	rc = launch_open_host(&launch, &err);
	launch_finish(&launch, rc < 0 ? rc : launch_boot(&launch, &err), &err);
}

int command_await_api(int argc, char **argv)
{
	struct launch launch = { 0 };
	struct firecracker_options options = { 0 };
	const struct arg args[] = {
		CPU_MODEL_ARG, API_ARGS(launch), JAIL_ARGS(launch), FIRECRACKER_ARGS(options), { 0 }
	};
	struct usage usage = { "--api-sock PATH [OPTION]...",
			       "Waits to be configured and started through Firecracker's API.",
			       args,
			       &launch,
			       0,
			       EXIT_USAGE };
	struct err err;
	int rc;

	monitor_init(&launch.monitor);
	args_parse(&usage, argc, argv);
	if (!launch.api_path)
		args_refuse(&usage, "give a command, or --api-sock");
	firecracker_options_apply(&options, &usage);
	rc = launch_open_host(&launch, &err);
	if (rc == 0)
		vm_service_run_until_boot(launch.service);
	launch_finish(&launch, rc, &err);
}
