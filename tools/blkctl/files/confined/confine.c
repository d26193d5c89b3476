/* Sets resource limits, drops capabilities, and installs a seccomp allow-list. blkctl limits the CPU time. */
#include "tools/blkctl/files/confined/confine.h"

#include <linux/capability.h>
#include <linux/futex.h>
#include <seccomp.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/mem.h"
#include "base/proc.h"

/* qsort asks sysinfo how much memory there is, and AddressSanitizer asks sigaltstack where the stack is. */
static const int allowed_calls[] = { SCMP_SYS(brk),	  SCMP_SYS(munmap),	 SCMP_SYS(mremap),
				     SCMP_SYS(sysinfo),	  SCMP_SYS(sigaltstack), SCMP_SYS(rt_sigreturn),
				     SCMP_SYS(exit_group) };

/* The limit on memory is on top of what the libraries have mapped already. */
static int set_limits(struct err *err)
{
	AUTO_FREE char *mapped_kib = proc_field("/proc/self/status", "VmSize:");
	struct rlimit memory;

	if (!mapped_kib || getrlimit(RLIMIT_AS, &memory) < 0)
		return err_set(err, -ENOENT, "cannot read /proc/self/status");
	memory.rlim_cur = MIN(memory.rlim_cur, strtoull(mapped_kib, NULL, 10) * KIB + CONFINED_MEMORY_BYTES);
	memory.rlim_max = memory.rlim_cur;
	if (setrlimit(RLIMIT_AS, &memory) < 0 || setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 }) < 0)
		return err_sys(err, "cannot set resource limits");
	return 0;
}

/* Returns whether all the rules were added. */
static bool add_rules(scmp_filter_ctx filter)
{
	const struct scmp_arg_cmp on_channel = SCMP_A0(SCMP_CMP_EQ, STDIN_FILENO);
	const struct scmp_arg_cmp not_executable = SCMP_A2(SCMP_CMP_MASKED_EQ, PROT_EXEC, 0);
	int rc = 0;

	for (size_t i = 0; i < ARRAY_LEN(allowed_calls); i++)
		rc |= seccomp_rule_add(filter, SCMP_ACT_ALLOW, allowed_calls[i], 0);
	rc |= seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(read), 1, on_channel);
	rc |= seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(write), 1, on_channel);
	rc |= seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(mmap), 1, not_executable);
	rc |= seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(mprotect), 1, not_executable);
	/* pthread_once makes this call even if there is only one thread. */
	rc |= seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(futex), 1,
			       SCMP_A1(SCMP_CMP_EQ, FUTEX_WAKE_PRIVATE));
	return rc == 0;
}

int confine_reader(struct err *err)
{
	struct __user_cap_header_struct version = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = { 0 };
	scmp_filter_ctx filter;
	int rc = set_limits(err);

	if (rc < 0)
		return rc;
	if (syscall(SYS_capset, &version, none) < 0 || prctl(PR_SET_PDEATHSIG, SIGKILL) < 0)
		return err_sys(err, "cannot drop capabilities");
	/* Other calls fail and do not kill, since libraries try some that they can do without. */
	filter = seccomp_init(SCMP_ACT_ERRNO(EPERM));
	rc = filter && add_rules(filter) ? seccomp_load(filter) : -ENOMEM;
	seccomp_release(filter);
	return rc < 0 ? err_set(err, rc, "cannot install the seccomp filter: %s", strerror(-rc)) : 0;
}
