/* `blkvm setup`: parses the options and runs guest-image.sh, which gets a kernel and builds the initramfs. */
#include <libgen.h>
#include <stdio.h>
#include <unistd.h>

#include "base/mem.h"
#include "base/wire.h"
#include "client/control.h"
#include "vmm-shim/cli/args.h"
#include "vmm-shim/cli/commands.h"

char *default_guest_dir(void)
{
	const char *chosen = getenv("BLKVM_GUEST_DIR");
	AUTO_FREE char *data_dir = NULL;

	if (chosen && chosen[0])
		return str_dup(chosen);
	/* Use a folder beside the daemon's data directory, not inside it, since that may be wiped. */
	data_dir =
		geteuid() == 0 ? str_dup("/var/lib/blkd") : control_user_dir("XDG_DATA_HOME", ".local/share");
	return str_format("%s/blkvm", dirname(data_dir));
}

static int take_module(void *modules, const char *value, struct err *err)
{
	(void)err;
	buf_printf(modules, " %s", value);
	return 0;
}

struct kernel_choice {
	bool generic, host, keep;
	const char *package, *file, *module_dir;
};

/* Returns the SOURCE argument for guest-image.sh. */
static const char *kernel_source(const struct usage *usage, const struct kernel_choice *choice)
{
	if ((choice->generic || choice->keep) + choice->host + !!choice->package + !!choice->file > 1)
		args_refuse(usage, "give only one of --generic, --kernel-package, --host-kernel, --kernel "
				   "and --keep-kernel");
	if (choice->module_dir && !choice->file)
		args_refuse(usage, "--module-dir needs --kernel");
	if (choice->keep && choice->generic)
		fputs("blkvm: --generic has no effect with --keep-kernel\n", stderr);
	if (choice->keep)
		return "keep";
	if (choice->package)
		return "package";
	if (choice->file)
		return "file";
	return choice->host ? "host" : choice->generic ? "generic" : "cloud";
}

int command_setup(int argc, char **argv)
{
	AUTO_BUF struct buf modules = { 0 };
	AUTO_FREE char *default_dir = default_guest_dir();
	AUTO_FREE char *program = realpath("/proc/self/exe", NULL);
	AUTO_FREE char *script = str_format("%s/../libexec/blkvm/guest-image.sh", dirname(program));
	const char *dir = default_dir;
	struct kernel_choice choice = { 0 };
	const struct arg args[] = {
		{ "generic", NULL, "Debian's generic kernel, not the smaller cloud one",
		  .flag = &choice.generic },
		{ "kernel-package", "NAME", "another kernel package from apt", .text = &choice.package },
		{ "host-kernel", NULL, "this host's kernel (the default, except on Debian)",
		  .flag = &choice.host },
		{ "kernel", "FILE", "a bzImage or vmlinux", .text = &choice.file },
		{ "module-dir", "DIR", "the modules for --kernel (/lib/modules/VERSION)",
		  .text = &choice.module_dir },
		{ "keep-kernel", NULL, "keep the kernel, and only rebuild the initramfs",
		  .flag = &choice.keep },
		{ "module", "NAME", "one more module to load at boot, such as overlay", .take = take_module,
		  .repeats = true },
		{ "dir", "DIR", "where to put the files ($BLKVM_GUEST_DIR)", .text = &dir },
		{ 0 },
	};
	struct usage usage = { "setup [OPTION]...",
			       "Gets a kernel and builds an initramfs with the agent, for `blkvm run`.",
			       args,
			       &modules,
			       0,
			       EXIT_USAGE };
	struct err err;

	buf_printf(&modules, " ");
	args_parse(&usage, argc, argv);
	if (!dir[0])
		args_refuse(&usage, "--dir is empty");
	execl(script, script, dir, modules.data, kernel_source(&usage, &choice),
	      choice.package ? choice.package : choice.file, choice.module_dir, NULL);
	err_sys(&err, "cannot run %s", script);
	return args_fail(&err, EXIT_FAILURE);
}
