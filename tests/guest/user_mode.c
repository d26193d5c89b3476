/*
 * Starts Debian's linux.uml so that it behaves alike on every CPU.
 *
 * Version 6.1 moves its processes' registers through a buffer of 2,696 bytes, and panics where the XSAVE
 * area is larger, as on Xeons with AMX. If PTRACE_GETREGSET fails, it moves only the SSE registers instead.
 * So we make that call fail, and tell the guest's C library to use no wider ones.
 */
#include "tests/guest/user_mode.h"

#include <errno.h>
#include <linux/virtio_ids.h>
#include <seccomp.h>
#include <stdlib.h>
#include <sys/ptrace.h>
#include <unistd.h>

#include "tests/rig/rig.h"
#include "tests/rig/temp.h"

#define ONLY_SSE "GLIBC_TUNABLES=glibc.cpu.hwcaps=-AVX,-AVX2,-AVX512F,-AVX512VL,-AVX_Fast_Unaligned_Load"

static void hide_xsave(void *unused)
{
	scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);

	(void)unused;
	if (seccomp_rule_add(filter, SCMP_ACT_ERRNO(EIO), SCMP_SYS(ptrace), 1,
			     SCMP_A0(SCMP_CMP_EQ, PTRACE_GETREGSET)) < 0 ||
	    seccomp_load(filter) < 0)
		_exit(127);
}

/* The kernel leads a process group of helper processes, which it ends only if it powers off. */
static void end_helpers(int status, void *argument)
{
	const struct process *kernel = argument;

	(void)status;
	if (!kernel->ended || kernel->status != 0)
		kill(-kernel->pid, SIGKILL);
}

struct process *user_mode_start(const char *initramfs, const char *const *disks, int port_fd)
{
	/* Without a root= option the kernel invents one, which init.sh would try to mount. */
	const char *const *argv =
		LIST("linux.uml", "mem=128M", "quiet", "root=", ONLY_SSE, rig_format("initrd=%s", initramfs),
		     rig_format("uml_dir=%s", temp_dir()), "con=null", "con0=null,fd:1", "ssl=null",
		     "ssl1=fd:0,fd:0");
	struct process *kernel;

	for (; *disks; disks++)
		argv = list_join(argv, LIST(rig_format("virtio_uml.device=%s:%d", *disks, VIRTIO_ID_BLOCK)));
	kernel = process_start(
		(struct process_spec){ .argv = argv, .stdin_fd = port_fd, .prepare.run = hide_xsave });
	on_exit(end_helpers, kernel);
	return kernel;
}
