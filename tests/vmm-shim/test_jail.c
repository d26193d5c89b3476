/* What a confined process can no longer do, tried in a child on the test's own files and sockets. */
#include <fcntl.h>
#include <linux/if_tun.h>
#include <linux/kvm.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/diag.h"
#include "base/mem.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"
#include "vmm-shim/jail/confine.h"
#include "vmm-shim/jail/privileged.h"

struct call {
	long number, args[4];
};

/* Returns the child's exit status: the call's errno, unless the filter ends it. */
static int try_confined(enum confine_role role, struct call call)
{
	struct identity identity;
	int status;
	pid_t pid;

	assert_return_code(identity_find(NULL, &identity, NULL), 0);
	pid = fork();
	if (pid == 0) {
		diag_configure(DIAG_SILENT, false);
		if (confine(&identity, role, NULL) < 0)
			_exit(255);
		_exit(syscall(call.number, call.args[0], call.args[1], call.args[2], call.args[3], -1L, 0L) <
				      0
			      ? errno
			      : 0);
	}
	assert_int_equal(waitpid(pid, &status, 0), pid);
	assert_true(WIFEXITED(status));
	return WEXITSTATUS(status);
}

static void nothing_outside_the_process_can_be_named(void **state)
{
	long file = (long)temp_path("file"), scratch[8];
	const struct call forbidden[] = {
		{ SYS_open, { file, O_RDONLY } },
		{ SYS_unlink, { file } },
		{ SYS_execve, { file } },
		{ SYS_clone, { SIGCHLD } },
		{ SYS_socket, { AF_UNIX, SOCK_STREAM } },
		{ SYS_socketpair, { AF_UNIX, SOCK_DGRAM, 0, (long)scratch } },
		{ SYS_socketpair, { AF_INET, SOCK_STREAM, 0, (long)scratch } },
		{ SYS_tgkill, { getpid(), getpid(), 0 } },
		{ SYS_pidfd_send_signal, { -1, SIGSTOP } },
		{ SYS_pidfd_send_signal, { -1, SIGKILL, 0, 4 /* PIDFD_SIGNAL_PROCESS_GROUP */ } },
		{ SYS_ioctl, { -1, TIOCSTI } },
		{ SYS_ioctl, { -1, TUNSETOFFLOAD } },
		{ SYS_kill, { getpid(), 0 } },
		{ SYS_pidfd_open, { getpid() } },
		{ SYS_mmap, { 0, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS } },
	};

	(void)state;
	assert_int_equal(
		try_confined(CONFINE_MONITOR,
			     (struct call){ SYS_mmap, { 0, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS } }),
		0);
	assert_int_equal(
		try_confined(CONFINE_MONITOR, (struct call){ SYS_openat, { AT_FDCWD, file, O_RDONLY } }),
		ENOSYS);
	assert_int_equal(
		try_confined(CONFINE_MONITOR, (struct call){ SYS_pidfd_send_signal, { -1, SIGKILL } }),
		EBADF);
	for (size_t i = 0; i < ARRAY_LEN(forbidden); i++)
		assert_int_equal(try_confined(CONFINE_MONITOR, forbidden[i]), 128 + SIGSYS);
}

/* The other process is this test, and none of the calls would change it if it were allowed. */
static void a_device_process_can_reach_no_file_address_or_other_process(void **state)
{
	long file = (long)temp_file("text"), other = getpid(), scratch[8];
	const struct call forbidden[] = {
		{ SYS_open, { file, O_RDONLY } },
		{ SYS_openat, { AT_FDCWD, file, O_RDONLY } },
		{ SYS_openat2, { AT_FDCWD, file } },
		{ SYS_open_by_handle_at, { -1 } },
		{ SYS_memfd_create, { file } },
		{ SYS_io_uring_setup, { 0 } },
		{ SYS_execve, { file } },
		{ SYS_clone, { SIGCHLD } },
		{ SYS_socket, { AF_UNIX, SOCK_STREAM } },
		{ SYS_socketpair, { AF_UNIX, SOCK_STREAM, 0, (long)scratch } },
		{ SYS_connect, { -1 } },
		{ SYS_kill, { other, 0 } },
		{ SYS_tgkill, { other, other, 0 } },
		{ SYS_rt_sigqueueinfo, { other, 0 } },
		{ SYS_ptrace, { PTRACE_PEEKDATA, other } },
		{ SYS_process_vm_readv, { other } },
		{ SYS_pidfd_open, { other } },
		{ SYS_pidfd_getfd, { -1 } },
		{ SYS_pidfd_send_signal, { -1 } },
		{ SYS_prctl, { PR_SET_PDEATHSIG, 0 } },
		{ SYS_fcntl, { -1, F_SETFL } },
		{ SYS_ioctl, { -1, FIONBIO } },
		{ SYS_ioctl, { -1, KVM_RUN } },
		{ SYS_ioctl, { -1, TUNSETIFF } },
		{ SYS_mmap, { 0, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS } },
		{ SYS_mprotect, { 0, 0, PROT_EXEC } },
	};
	const struct call take_caller = { SYS_accept4, { -1 } },
			  set_up_tap = { SYS_ioctl, { -1, TUNSETOFFLOAD } };

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(forbidden); i++) {
		assert_int_equal(try_confined(CONFINE_VSOCK, forbidden[i]), 128 + SIGSYS);
		assert_int_equal(try_confined(CONFINE_NIC, forbidden[i]), 128 + SIGSYS);
	}
	assert_int_equal(try_confined(CONFINE_VSOCK, take_caller), EBADF);
	assert_int_equal(try_confined(CONFINE_NIC, take_caller), 128 + SIGSYS);
	assert_int_equal(try_confined(CONFINE_NIC, set_up_tap), EBADF);
	assert_int_equal(try_confined(CONFINE_VSOCK, set_up_tap), 128 + SIGSYS);
}

/* glibc 2.39 calls fstat before it first prints to a stream, and tries fchmodat2. */
static void what_a_newer_library_tries_fails_without_ending_the_machine(void **state)
{
	const long calls[] = { SYS_fstat, SYS_statx, SYS_clone3, 452 /* fchmodat2 */, 500 /* none yet */ };

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(calls); i++)
		assert_int_equal(try_confined(CONFINE_MONITOR, (struct call){ calls[i], { -1 } }), ENOSYS);
}

/* The getrandom of glibc 2.41 does that when it is first called, and a restored vsock calls it. */
static void a_device_process_may_block_signals(void **state)
{
	(void)state;
	assert_int_equal(
		try_confined(CONFINE_VSOCK, (struct call){ SYS_rt_sigprocmask, { SIG_BLOCK, 0, 0, 8 } }), 0);
}

static void the_privileged_process_dials_only_the_paths_that_it_started_with(void **state)
{
	struct vm_spec spec = { .disk_count = 1 };
	const char *other = temp_path("other.sock");
	struct privileged privileged, swapped;

	(void)state;
	STR_SET(spec.disks[0].socket, temp_path("disk.sock"));
	STR_SET(spec.vsock_path, temp_path("v.sock"));
	AUTO_CLOSE int disk_fd = unix_listen(spec.disks[0].socket, NULL);
	AUTO_CLOSE int port_fd = unix_listen(rig_format("%s_52", spec.vsock_path), NULL);
	AUTO_CLOSE int other_fd = unix_listen(other, NULL);

	assert_return_code(privileged_start(&privileged, &spec, &(struct privileged_hooks){ 0 }, NULL), 0);
	assert_return_code(close(privileged_dial_disk(&privileged, spec.disks[0].socket)), 0);
	assert_return_code(close(accept(disk_fd, NULL, NULL)), 0);
	assert_return_code(close(privileged_dial_vsock(&privileged, 52)), 0);
	assert_return_code(close(accept(port_fd, NULL, NULL)), 0);
	assert_int_equal(privileged_dial_vsock(&privileged, 53), -ENOENT);
	STR_SET(spec.disks[1].socket, other);
	spec.disk_count++;
	assert_int_equal(privileged_dial_disk(&privileged, other), -EINVAL);
	assert_int_equal(accept(other_fd, NULL, NULL), -1);
	/* Neither socket serves the other's requests. */
	swapped = (struct privileged){ &spec, 0, privileged.vsock_fd, privileged.fd,
				       PTHREAD_MUTEX_INITIALIZER };
	assert_int_equal(privileged_dial_disk(&swapped, spec.disks[0].socket), -EINVAL);
	assert_int_equal(privileged_dial_vsock(&swapped, 52), -EINVAL);
	privileged_kill(&privileged);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(nothing_outside_the_process_can_be_named),
		cmocka_unit_test(a_device_process_can_reach_no_file_address_or_other_process),
		cmocka_unit_test(what_a_newer_library_tries_fails_without_ending_the_machine),
		cmocka_unit_test(a_device_process_may_block_signals),
		cmocka_unit_test(the_privileged_process_dials_only_the_paths_that_it_started_with),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
