/* Changes the user, drops capabilities, and installs a seccomp allow-list. */
#include "vmm-shim/jail/confine.h"

#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <linux/if_tun.h>
#include <linux/kvm.h>
#include <linux/userfaultfd.h>
#include <pwd.h>
#include <sched.h>
#include <seccomp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/diag.h"
#include "base/file.h"
#include "base/mem.h"
#include "base/units.h"

enum {
	NOBODY = 65534,
	SOCKET_TYPE_MASK = 0xf,
	/* The system calls that Linux has added since 5.3, and the numbers that are left for more. */
	FIRST_NEW_CALL = 435,
	LAST_NEW_CALL = 511,
};

/* clang-format off */
static const int common_calls[] = {
	/* descriptors that are open already */
	SCMP_SYS(read), SCMP_SYS(write), SCMP_SYS(readv), SCMP_SYS(writev), SCMP_SYS(close), SCMP_SYS(epoll_wait),
	SCMP_SYS(epoll_pwait), SCMP_SYS(epoll_ctl), SCMP_SYS(recvfrom), SCMP_SYS(recvmsg), SCMP_SYS(sendto),
	SCMP_SYS(sendmsg), SCMP_SYS(shutdown),
	/* memory */
	SCMP_SYS(brk), SCMP_SYS(munmap), SCMP_SYS(mremap), SCMP_SYS(madvise),
	/* signals, time and randomness; since glibc 2.41, getrandom blocks signals for a moment */
	SCMP_SYS(rt_sigreturn), SCMP_SYS(rt_sigprocmask), SCMP_SYS(sigaltstack), SCMP_SYS(restart_syscall),
	SCMP_SYS(exit_group), SCMP_SYS(clock_gettime), SCMP_SYS(getrandom),
};

static const int monitor_calls[] = {
	/* the API's socket, guest memory as a file, and waiting outside the loop */
	SCMP_SYS(accept4), SCMP_SYS(fallocate), SCMP_SYS(pread64), SCMP_SYS(lseek), SCMP_SYS(poll), SCMP_SYS(ppoll),
	/* rings of our own, for the memory volume and in front of disks */
	SCMP_SYS(memfd_create), SCMP_SYS(ftruncate), SCMP_SYS(eventfd2),
	/* the device processes */
	SCMP_SYS(wait4),
	/* threads and fibers */
	SCMP_SYS(futex), SCMP_SYS(rseq), SCMP_SYS(set_robust_list),
	SCMP_SYS(rt_sigaction), SCMP_SYS(sched_getaffinity), SCMP_SYS(sched_yield), SCMP_SYS(getpid),
	SCMP_SYS(gettid), SCMP_SYS(exit),
	/* time; and qsort asks how much memory there is */
	SCMP_SYS(gettimeofday), SCMP_SYS(time), SCMP_SYS(clock_nanosleep), SCMP_SYS(nanosleep), SCMP_SYS(sysinfo),
};

/*
 * In the monitor these fail with ENOSYS, because the C library tries them and can do without. So does every new call, as on
 * an older kernel, so that a newer library falls back and the machine survives. That includes clone3, whose
 * flags a filter cannot inspect.
 */
static const int absent_calls[] = { SCMP_SYS(openat), SCMP_SYS(newfstatat), SCMP_SYS(fstat), SCMP_SYS(statx) };

/*
 * No KVM_SET of a vCPU's state is needed: a snapshot only reads it, and a restore sets it before the filter.
 */
static const uint32_t monitor_ioctls[] = {
	KVM_RUN, KVM_KVMCLOCK_CTRL, FIONREAD,
	KVM_GET_CPUID2, KVM_GET_TSC_KHZ, KVM_GET_MP_STATE, KVM_GET_REGS, KVM_GET_SREGS, KVM_GET_XSAVE, KVM_GET_XCRS,
	KVM_GET_DEBUGREGS, KVM_GET_LAPIC, KVM_GET_MSRS, KVM_GET_VCPU_EVENTS, KVM_GET_IRQCHIP, KVM_GET_CLOCK,
	KVM_GET_DIRTY_LOG, KVM_SET_USER_MEMORY_REGION, /* turns the dirty log on */
	UFFDIO_COPY, UFFDIO_ZEROPAGE, UFFDIO_WAKE,
};
/* clang-format on */

static int find_by_number(const char *user, struct identity *out)
{
	AUTO_FREE char *uid_text = str_dup(user);
	char *colon = strchr(uid_text, ':');
	uint64_t uid, gid;

	if (colon)
		*colon = '\0';
	if (count_parse(uid_text, 0, UINT32_MAX - 1, &uid, NULL) < 0 ||
	    count_parse(colon ? colon + 1 : uid_text, 0, UINT32_MAX - 1, &gid, NULL) < 0)
		return -EINVAL;
	*out = (struct identity){ (uid_t)uid, (gid_t)gid };
	return 0;
}

/*
 * Whether root is the only user of this user namespace. Then there is no `nobody` to become, and root is an
 * ordinary user of the host already.
 */
static bool is_only_user_of_namespace(void)
{
	AUTO_BUF struct buf map = { 0 };
	char *at;

	if (file_read("/proc/self/uid_map", 4 * KIB, &map, NULL) < 0)
		return false;
	return strtoul((char *)map.data, &at, 10) == 0 && strtoul(at, &at, 10) != 0 &&
	       strtoul(at, &at, 10) == 1 && !*str_trim(at);
}

int identity_find(const char *user, struct identity *out, struct err *err)
{
	const struct passwd *entry;

	*out = (struct identity){ geteuid(), getegid() };
	if (!user && out->uid == 0 && !is_only_user_of_namespace())
		*out = (struct identity){ NOBODY, NOBODY };
	if (!user)
		return 0;
	if (find_by_number(user, out) < 0) {
		entry = getpwnam(user);
		if (!entry)
			return err_set(err, -ENOENT, "there is no user %s to run as", user);
		*out = (struct identity){ entry->pw_uid, entry->pw_gid };
	}
	if (geteuid() != 0 && (out->uid != geteuid() || out->gid != getegid()))
		return err_set(err, -EPERM, "only root can run as another user, such as %s", user);
	return 0;
}

static int drop_privileges(const struct identity *identity, struct err *err)
{
	struct __user_cap_header_struct version = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = { 0 };
	uid_t uid = identity->uid;
	gid_t gid = identity->gid;
	int death_signal = 0;

	prctl(PR_GET_PDEATHSIG, &death_signal);
	if ((uid != geteuid() || gid != getegid()) &&
	    (setgroups(0, NULL) < 0 || setresgid(gid, gid, gid) < 0 || setresuid(uid, uid, uid) < 0))
		return err_sys(err, "cannot become user %u; name another with --run-as", uid);
	if (syscall(SYS_capset, &version, none) < 0)
		return err_sys(err, "cannot drop capabilities");
	/* Changing the user clears the parent-death signal, on which whoever started us may rely. */
	prctl(PR_SET_PDEATHSIG, death_signal);
	return 0;
}

static int allow_if(scmp_filter_ctx filter, int call, unsigned arg, uint64_t mask, uint64_t value)
{
	return seccomp_rule_add(filter, SCMP_ACT_ALLOW, call, 1,
				SCMP_CMP(arg, SCMP_CMP_MASKED_EQ, mask, value));
}

static int add_calls(scmp_filter_ctx filter, uint32_t action, const int *calls, size_t count)
{
	int rc = 0;

	for (size_t i = 0; i < count; i++)
		rc |= seccomp_rule_add(filter, action, calls[i], 0);
	return rc;
}

static int add_monitor_rules(scmp_filter_ctx filter)
{
	/* Build the filter as a binary tree, so that KVM_RUN is not compared with every rule. */
	int rc = seccomp_attr_set(filter, SCMP_FLTATR_CTL_OPTIMIZE, 2);

	rc |= add_calls(filter, SCMP_ACT_ALLOW, monitor_calls, ARRAY_LEN(monitor_calls));
	rc |= add_calls(filter, SCMP_ACT_ERRNO(ENOSYS), absent_calls, ARRAY_LEN(absent_calls));
	for (int call = FIRST_NEW_CALL; call <= LAST_NEW_CALL; call++)
		rc |= seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), call, 0);
	for (size_t i = 0; i < ARRAY_LEN(monitor_ioctls); i++)
		rc |= allow_if(filter, SCMP_SYS(ioctl), 1, UINT32_MAX, monitor_ioctls[i]);
	rc |= allow_if(filter, SCMP_SYS(fcntl), 1, UINT32_MAX, F_ADD_SEALS);
	rc |= allow_if(filter, SCMP_SYS(mprotect), 2, PROT_EXEC, 0);
	rc |= allow_if(filter, SCMP_SYS(clone), 0, CLONE_THREAD, CLONE_THREAD);
	rc |= allow_if(filter, SCMP_SYS(prctl), 0, UINT32_MAX, PR_SET_NAME);
	rc |= allow_if(filter, SCMP_SYS(tgkill), 0, UINT32_MAX, (uint64_t)getpid());
	/* We have pidfds only for the device processes. But with a flag, this could reach our process group.
	 */
	rc |= seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(pidfd_send_signal), 2,
			       SCMP_A1(SCMP_CMP_MASKED_EQ, UINT32_MAX, SIGKILL),
			       SCMP_A3(SCMP_CMP_MASKED_EQ, UINT32_MAX, 0));
	/* A datagram socket could send to any path, and another family would have the kernel load its module.
	 */
	rc |= seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(socketpair), 2,
			       SCMP_A0(SCMP_CMP_MASKED_EQ, UINT32_MAX, AF_UNIX),
			       SCMP_A1(SCMP_CMP_MASKED_EQ, SOCKET_TYPE_MASK, SOCK_STREAM));
	return rc;
}

/*
 * Returns whether all the rules were added. A device process has no thread, fiber or stream, and so needs
 * little of the C library. It gets no fcntl, with which it could make the monitor's eventfds block.
 */
static bool add_rules(scmp_filter_ctx filter, enum confine_role role)
{
	int rc = add_calls(filter, SCMP_ACT_ALLOW, common_calls, ARRAY_LEN(common_calls));

	rc |= allow_if(filter, SCMP_SYS(mmap), 2, PROT_EXEC, 0);
	if (role == CONFINE_MONITOR)
		rc |= add_monitor_rules(filter);
	else if (role == CONFINE_VSOCK)
		rc |= seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(accept4), 0);
	else
		rc |= allow_if(filter, SCMP_SYS(ioctl), 1, UINT32_MAX, TUNSETOFFLOAD);
	return rc == 0;
}

/* A device process has no stderr, and logs through the monitor. */
static void on_forbidden_device_call(int signal, siginfo_t *info, void *context)
{
	(void)context;
	diag_error("ended by seccomp, for system call %d", info->si_syscall);
	_exit(128 + signal);
}

static void on_forbidden_call(int signal, siginfo_t *info, void *context)
{
	char line[80];
	int len = snprintf(line, sizeof(line), "blkvm: ended by seccomp, for system call %d\n",
			   info->si_syscall);

	(void)context;
	fd_write_all(STDERR_FILENO, line, (size_t)len);
	_exit(128 + signal);
}

int confine(const struct identity *identity, enum confine_role role, struct err *err)
{
	struct sigaction trap = { .sa_flags = SA_SIGINFO };
	scmp_filter_ctx filter;
	int rc = drop_privileges(identity, err);

	if (rc < 0)
		return rc;
	trap.sa_sigaction = role == CONFINE_MONITOR ? on_forbidden_call : on_forbidden_device_call;
	sigaction(SIGSYS, &trap, NULL);
	filter = seccomp_init(SCMP_ACT_TRAP);
	rc = filter && add_rules(filter, role) ? seccomp_load(filter) : -ENOMEM;
	seccomp_release(filter);
	return rc < 0 ? err_set(err, rc, "cannot install the seccomp filter: %s", strerror(-rc)) : 0;
}
