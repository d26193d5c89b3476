/* The entry point of blkvm, the virtual machine monitor: picks the command and runs it. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/version.h"
#include "vmm-shim/cli/args.h"
#include "vmm-shim/cli/commands.h"

static const struct {
	const char *name, *help;
	int (*run)(int argc, char **argv);
} commands[] = {
	{ "setup", "get a kernel and build an initramfs with the agent", command_setup },
	{ "run", "boot a machine, with its console on this terminal", command_run_machine },
	{ "exec", "run a command in the guest", command_exec },
	{ "cp", "copy files and folders to or from the guest", command_copy },
	{ "freeze", "flush the guest's filesystems and block writes to them", command_freeze },
	{ "thaw", "allow writes to frozen filesystems again", command_thaw },
	{ "stop", "shut the guest down", command_stop },
	{ "list", "show this user's machines", command_list },
	{ "snapshot", "save a running machine's memory and disks", command_snapshot },
	{ "restore", "start a new machine from a snapshot", command_restore },
	{ "resume", "run a sandbox with a lasting name, from its latest snapshot", command_resume },
	{ "migrate", "move such a sandbox to another node while it runs", command_migrate },
	{ "pool", "keep restored machines ready", command_pool },
	{ "claim", "take a ready machine from a pool", command_claim },
};

static void print_usage(FILE *to)
{
	fputs("usage: blkvm COMMAND [OPTION]...\n"
	      "       blkvm --api-sock PATH      wait to be configured through Firecracker's API\n"
	      "       blkvm --version\n\n"
	      "Boots Linux under KVM on blkd's disks. Each command takes --help.\n\n",
	      to);
	for (size_t i = 0; i < ARRAY_LEN(commands); i++)
		fprintf(to, "  %-10s%s\n", commands[i].name, commands[i].help);
}

/* Opens /dev/null in place of closed standard streams, so that no other descriptor is used as the console. */
static void fill_closed_streams(void)
{
	int fd;

	while ((fd = open("/dev/null", O_RDWR)) >= 0 && fd <= STDERR_FILENO)
		continue;
	if (fd >= 0)
		close(fd);
}

int main(int argc, char **argv)
{
	const char *first = argc > 1 ? argv[1] : "";

	fill_closed_streams();
	for (size_t i = 0; i < ARRAY_LEN(commands); i++) {
		if (strcmp(first, commands[i].name) == 0)
			return commands[i].run(argc - 1, argv + 1);
	}
	if (strcmp(first, "--help") == 0 || strcmp(first, "-h") == 0 || strcmp(first, "help") == 0) {
		print_usage(stdout);
		return 0;
	}
	if (strcmp(first, "--version") == 0) {
		puts("blkvm " BLKD_VERSION);
		return 0;
	}
	if (first[0] == '-')
		return command_await_api(argc, argv);
	if (first[0])
		fprintf(stderr, "blkvm: there is no command \"%s\"\n", first);
	print_usage(stderr);
	return EXIT_USAGE;
}
