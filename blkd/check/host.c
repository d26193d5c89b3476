/* The steps for KVM, for the daemon's seccomp filter, and for the clock. */
#include <fcntl.h>
#include <linux/kvm.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/timex.h>
#include <unistd.h>

#include "base/proc.h"
#include "blkd/check/steps.h"
#include "blkd/check/trial.h"
#include "blkd/daemon/confine.h"

#define WITHOUT_KVM "blkd itself needs no KVM, but for blkvm and other VMMs "

static void check_kvm_device(void)
{
	AUTO_CLOSE int fd = open("/dev/kvm", O_RDWR | O_CLOEXEC);
	int error = errno;

	if (fd < 0)
		report(FINDING_WARNING, "kvm.device", "cannot open /dev/kvm: %s; " WITHOUT_KVM "%s",
		       strerror(error),
		       error == EACCES ? "add their user to the group kvm"
				       : "load kvm_intel or kvm_amd, or give the container that device");
	else if (ioctl(fd, KVM_GET_API_VERSION, 0) != KVM_API_VERSION)
		report(FINDING_WARNING, "kvm.device",
		       "/dev/kvm does not speak version %d of KVM's API; " WITHOUT_KVM
		       "put the real device there",
		       KVM_API_VERSION);
	else
		report(FINDING_OK, "kvm.device", "this user can open /dev/kvm");
}

/* Some hosts have a /dev/kvm that emulates every instruction, so the device alone proves little. */
static void check_kvm_hardware(void)
{
	const char *flag = proc_virtualisation_flag();

	if (!flag)
		report(FINDING_WARNING, "kvm.hardware",
		       "not tested, as /proc/cpuinfo shows no x86 flags; " WITHOUT_KVM
		       "make sure that the CPU has virtualisation");
	else if (!*flag)
		report(FINDING_WARNING, "kvm.hardware",
		       "the CPU shows neither vmx nor svm, so guests can only be emulated; " WITHOUT_KVM
		       "turn on virtualisation in the firmware, or nested virtualisation in a VM");
	else
		report(FINDING_OK, "kvm.hardware", "the CPU shows %s", flag);
}

/* A container's seccomp filter may refuse the call on any kernel. */
static void check_pidfd(void)
{
	AUTO_CLOSE int fd = (int)syscall(SYS_pidfd_open, getpid(), 0);

	if (fd < 0)
		report(FINDING_WARNING, "kvm.pidfd",
		       "pidfd_open fails: %s; blkd itself does not need it, but for blkvm use Linux 5.3 or "
		       "later, and allow that call",
		       strerror(errno));
	else
		report(FINDING_OK, "kvm.pidfd", "blkvm can watch its device processes");
}

void check_kvm(struct check_state *state)
{
	(void)state;
	check_kvm_device();
	check_kvm_hardware();
	check_pidfd();
}

static int try_confinement(struct err *err)
{
	return confine_process(false, err);
}

void check_seccomp(struct check_state *state)
{
	struct err err;

	if (state->config->no_seccomp)
		report(FINDING_WARNING, "seccomp",
		       "the daemon's system calls are not filtered; leave out --no-seccomp");
	else if (trial_run(try_confinement, &err) < 0)
		report_err(FINDING_FAILURE, "seccomp", &err, "allow seccomp filters, or give --no-seccomp");
	else
		report(FINDING_OK, "seccomp", "the daemon's filter can be installed");
}

/* With no mode set, adjtimex only reads. Returns the clock's state. */
static int read_clock_state(struct err *err)
{
	int state = adjtimex(&(struct timex){ 0 });

	return state < 0 ? err_sys(err, "adjtimex fails") : state;
}

void check_clock(struct check_state *state)
{
	struct err err;
	int clock_state = trial_run(read_clock_state, &err);

	(void)state;
	if (clock_state < 0)
		report(FINDING_WARNING, "clock.sync", "not tested, as %s; run `timedatectl` on the host",
		       err.text);
	else if (clock_state == TIME_ERROR)
		report(FINDING_WARNING, "clock.sync",
		       "the kernel's clock is not synchronised, so snapshots may be dated and expired "
		       "wrongly; "
		       "run chrony or systemd-timesyncd");
	else
		report(FINDING_OK, "clock.sync", "the kernel's clock is synchronised");
}
