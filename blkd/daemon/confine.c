/* The lists of allowed system calls, and a thread that the kernel notifies of each call that it refuses. */
#include "blkd/daemon/confine.h"

#include <asm/termbits.h>
#include <linux/fs.h>
#include <linux/seccomp.h>
#include <linux/sockios.h>
#include <pthread.h>
#include <sched.h>
#include <seccomp.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/diag.h"
#include "base/mem.h"

/* The daemon's own calls. They are listed by name, since not every architecture has all of them. */
static const char daemon_calls[] =
	/* Memory and threads. */
	"brk mmap munmap mremap mprotect madvise mincore msync mlock munlock memfd_create membarrier futex "
	"set_robust_list rseq sched_yield sched_getaffinity sched_setaffinity sched_getparam "
	"sched_getscheduler sched_setscheduler sched_get_priority_min sched_get_priority_max getpriority "
	"setpriority ioprio_get ioprio_set getcpu exit exit_group restart_syscall "
	/* Signals, time and identity. */
	"rt_sigaction rt_sigprocmask rt_sigreturn rt_sigpending rt_sigtimedwait sigaltstack clock_gettime "
	"clock_getres clock_nanosleep nanosleep gettimeofday time timerfd_create timerfd_settime setitimer "
	"getpid gettid getppid getuid geteuid getgid getegid getrandom getrlimit prlimit64 getrusage uname "
	"sysinfo "
	/* Files. */
	"open openat close read readv pread64 preadv preadv2 write writev pwrite64 pwritev pwritev2 lseek "
	"dup dup2 dup3 fcntl flock fsync fdatasync sync_file_range fallocate ftruncate fadvise64 readahead "
	"stat lstat fstat newfstatat statx statfs fstatfs access faccessat faccessat2 readlink readlinkat "
	"getcwd getdents64 mkdir mkdirat rmdir rename renameat renameat2 link linkat unlink unlinkat "
	"chmod fchmod fchmodat chown lchown fchown fchownat umask utimensat "
	/* Waiting, the two disk engines, and interrupts for guests. */
	"epoll_create1 epoll_ctl epoll_wait epoll_pwait epoll_pwait2 poll ppoll select pselect6 eventfd2 "
	"pipe pipe2 io_uring_enter io_setup io_destroy io_submit io_getevents io_pgetevents "
	/* Sockets. */
	"socketpair bind listen accept accept4 connect shutdown getsockname getpeername getsockopt "
	"setsockopt sendto sendmsg sendmmsg recvfrom recvmsg recvmmsg";

/*
 * Newer forms of the calls above, to which C libraries move. They go by number, since an older libseccomp
 * does not know their names. From 424 on, the numbers are the same on all architectures.
 */
static const int newer_calls[] = {
	437, /* openat2 */
	449, /* futex_waitv */
	451, /* cachestat */
	452, /* fchmodat2 */
	454, /* futex_wake */
	455, /* futex_wait */
	456, /* futex_requeue */
	462, /* mseal */
};

/*
 * These fail without a warning, because libraries try them and then do without. They cannot be allowed: a
 * filter sees neither the flags of clone3 nor the requests in an io_uring that RocksDB would create for
 * itself.
 */
static const int absent_calls[] = { SCMP_SYS(clone3), SCMP_SYS(io_uring_setup) };

/* What a credential_process, and starting one, needs in addition. */
static const char program_calls[] =
	"clone fork vfork execve execveat wait4 waitid kill tgkill tkill close_range pidfd_open "
	"pidfd_send_signal arch_prctl set_tid_address prctl ioctl chdir fchdir getpgrp getpgid setpgid "
	"getsid setsid getgroups getresuid getresgid capget rt_sigsuspend pause alarm times timer_create "
	"timer_settime timer_delete setrlimit sendfile splice copy_file_range getxattr lgetxattr fgetxattr "
	"symlink symlinkat get_mempolicy";

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
/* The leak checker stops the threads from a process of its own. */
static const char sanitizer_calls[] = "clone ptrace wait4 prctl getdents";
#else
static const char sanitizer_calls[] = "";
#endif

/* Calls that are allowed only with one of these values in an argument. */
static const struct {
	int call;
	unsigned argument;
	uint32_t value;
} narrow_calls[] = {
	{ SCMP_SYS(socket), 0, AF_UNIX },
	{ SCMP_SYS(socket), 0, AF_INET },
	{ SCMP_SYS(socket), 0, AF_INET6 },
	{ SCMP_SYS(socket), 0, AF_NETLINK }, /* getaddrinfo asks for the machine's addresses */
	{ SCMP_SYS(ioctl), 1, FIONREAD },
	{ SCMP_SYS(ioctl), 1, FIONBIO },
	{ SCMP_SYS(ioctl), 1, TCGETS },
	{ SCMP_SYS(ioctl), 1, TCGETS2 }, /* isatty, since glibc 2.42 */
	{ SCMP_SYS(ioctl), 1, SIOCGIFINDEX },
	{ SCMP_SYS(ioctl), 1, FS_IOC_GETVERSION }, /* RocksDB's ids of files */
	{ SCMP_SYS(ioctl), 1, SECCOMP_IOCTL_NOTIF_RECV },
	{ SCMP_SYS(ioctl), 1, SECCOMP_IOCTL_NOTIF_SEND },
	{ SCMP_SYS(prctl), 0, PR_SET_NAME },
	{ SCMP_SYS(prctl), 0, PR_GET_NAME },
	{ SCMP_SYS(prctl), 0, PR_SET_TIMERSLACK },
	{ SCMP_SYS(prctl), 0, PR_CAPBSET_READ }, /* libcap, which systemd's resolver modules load */
};

enum {
	CALL_NUMBERS = 1024 /* above the highest system call number */
};

static atomic_bool has_refused;
static int refusals_fd;

static int allow_all(scmp_filter_ctx filter, const char *names)
{
	AUTO_FREE char *copy = str_dup(names);
	int rc = 0;

	for (char *rest = copy; rc == 0 && rest;) {
		int call = seccomp_syscall_resolve_name(strsep(&rest, " "));

		if (call >= 0)
			rc = seccomp_rule_add(filter, SCMP_ACT_ALLOW, call, 0);
	}
	return rc;
}

static int allow_if(scmp_filter_ctx filter, int call, unsigned argument, uint64_t mask, uint64_t value)
{
	return seccomp_rule_add(filter, SCMP_ACT_ALLOW, call, 1,
				SCMP_CMP(argument, SCMP_CMP_MASKED_EQ, mask, value));
}

static int refuse_quietly(scmp_filter_ctx filter, int call)
{
	int rc = seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), call, 0);

	/* libseccomp rejects a rule that repeats the filter's default. */
	return rc == -EACCES ? 0 : rc;
}

static int add_rules(scmp_filter_ctx filter, bool may_run_programs)
{
	int rc = 0;

	for (size_t i = 0; rc == 0 && i < ARRAY_LEN(absent_calls); i++)
		rc = refuse_quietly(filter, absent_calls[i]);
	for (size_t i = 0; rc == 0 && i < ARRAY_LEN(newer_calls); i++)
		rc = seccomp_rule_add(filter, SCMP_ACT_ALLOW, newer_calls[i], 0);
	for (size_t i = 0; rc == 0 && i < ARRAY_LEN(narrow_calls); i++)
		rc = allow_if(filter, narrow_calls[i].call, narrow_calls[i].argument, UINT32_MAX,
			      narrow_calls[i].value);
	if (rc == 0)
		rc = allow_if(filter, SCMP_SYS(clone), 0, CLONE_THREAD, CLONE_THREAD);
	if (rc == 0)
		rc = allow_if(filter, SCMP_SYS(tgkill), 0, UINT32_MAX, (uint64_t)getpid());
	if (rc == 0)
		rc = allow_all(filter, daemon_calls);
	if (rc == 0)
		rc = allow_all(filter, sanitizer_calls);
	return rc == 0 && may_run_programs ? allow_all(filter, program_calls) : rc;
}

static void log_refusal(const struct seccomp_notif *call, bool is_ours)
{
	static bool logged[2][CALL_NUMBERS];
	bool *was_logged = &logged[is_ours][(unsigned)call->data.nr % CALL_NUMBERS];
	AUTO_FREE char *name =
		*was_logged ? NULL : seccomp_syscall_resolve_num_arch(call->data.arch, call->data.nr);

	if (!*was_logged)
		diag_print(is_ours ? DIAG_WARN : DIAG_DEBUG,
			   "the seccomp filter refused the system call %s(%#llx, %#llx); --no-seccomp turns "
			   "it off",
			   name ? name : "?", call->data.args[0], call->data.args[1]);
	*was_logged = true;
}

/*
 * The kernel suspends a refused call until this thread answers. A handler for SIGSYS could not do this job,
 * because some threads block signals.
 */
static void *answer_refusals(void *arg)
{
	for (;;) {
		struct seccomp_notif call = { 0 };
		bool is_ours;

		if (ioctl(refusals_fd, SECCOMP_IOCTL_NOTIF_RECV, &call) < 0) {
			if (errno == EINTR || errno == ENOENT)
				continue;
			close(refusals_fd); /* from now on the kernel answers ENOSYS itself */
			return arg;
		}
		is_ours = tgkill(getpid(), (pid_t)call.pid, 0) == 0;
		if (is_ours)
			atomic_store(&has_refused, true);
		ioctl(refusals_fd, SECCOMP_IOCTL_NOTIF_SEND,
		      &(struct seccomp_notif_resp){ .id = call.id, .error = -ENOSYS });
		log_refusal(&call, is_ours);
	}
}

static int load_filter(uint32_t refusal, bool may_run_programs)
{
	scmp_filter_ctx filter = seccomp_init(refusal);
	int rc = filter ? seccomp_attr_set(filter, SCMP_FLTATR_CTL_TSYNC, 1) : -EOPNOTSUPP;

	if (rc == 0) {
		seccomp_attr_set(filter, SCMP_FLTATR_API_SYSRAWRC, 1);
		seccomp_attr_set(filter, SCMP_FLTATR_CTL_OPTIMIZE, 2);
		rc = add_rules(filter, may_run_programs);
	}
	if (rc == 0)
		rc = seccomp_load(filter);
	refusals_fd = rc == 0 ? seccomp_notify_fd(filter) : -1;
	seccomp_release(filter);
	return rc;
}

int confine_process(bool may_run_programs, struct err *err)
{
	pthread_t thread;
	int rc = load_filter(SCMP_ACT_NOTIFY, may_run_programs);

	/*
	 * Notification fails on an old kernel, and in a container that listens for refusals itself. Then
	 * refuse calls without logging them.
	 */
	if (rc < 0)
		rc = load_filter(SCMP_ACT_ERRNO(ENOSYS), may_run_programs);
	if (rc < 0)
		return err_set(err, rc, "cannot install the seccomp filter: %s; --no-seccomp runs without it",
			       strerror(-rc));
	if (refusals_fd < 0)
		return 0;
	if (pthread_create(&thread, NULL, answer_refusals, NULL) == 0)
		pthread_detach(thread);
	else
		close(refusals_fd);
	return 0;
}

bool confine_has_refused(void)
{
	return atomic_load(&has_refused);
}
