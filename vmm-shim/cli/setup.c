/* `blkvm setup`, which hands over to the script that fetches a kernel and builds the initramfs. */
#include <libgen.h>
#include <unistd.h>

#include "base/control.h"
#include "base/mem.h"
#include "base/wire.h"
#include "vmm-shim/cli/args.h"
#include "vmm-shim/cli/commands.h"

char *default_guest_dir(void)
{
	const char *chosen = getenv("BLKVM_GUEST_DIR");
	AUTO_FREE char *data_dir = NULL;

	if (chosen && chosen[0])
		return str_dup(chosen);
	/* Beside the daemon's data directory, since that may be wiped. */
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

int command_setup(int argc, char **argv)
{
	AUTO_BUF struct buf modules = { 0 };
	AUTO_FREE char *default_dir = default_guest_dir();
	AUTO_FREE char *program = realpath("/proc/self/exe", NULL);
	AUTO_FREE char *script = str_format("%s/../libexec/blkvm/guest-image.sh", dirname(program));
	const char *dir = default_dir;
	bool generic = false, keep_kernel = false;
	const struct arg args[] = {
		{ "generic", NULL, "the generic kernel, not the smaller cloud one", .flag = &generic },
		{ "module", "NAME", "one more module to load at boot, such as overlay", .take = take_module,
		  .repeats = true },
		{ "keep-kernel", NULL, "only build the initramfs again", .flag = &keep_kernel },
		{ "dir", "DIR", "where they go ($BLKVM_GUEST_DIR)", .text = &dir },
		{ 0 },
	};
	struct usage usage = {
		"setup [OPTION]...",
		"Fetches Debian's kernel and builds an initramfs with the agent, for `blkvm run`.",
		args,
		&modules,
		0,
		EXIT_USAGE
	};
	struct err err;

	buf_printf(&modules, " ");
	args_parse(&usage, argc, argv);
	execl(script, script, dir, keep_kernel ? "keep" : generic ? "generic" : "cloud", modules.data, NULL);
	err_sys(&err, "cannot run %s", script);
	return args_fail(&err, EXIT_FAILURE);
}
