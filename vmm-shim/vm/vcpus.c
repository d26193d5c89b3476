/* Each thread loops on KVM_RUN. A pause interrupts that call with a signal, and parks the thread. */
#include "vmm-shim/vm/vcpus.h"

#include <linux/kvm.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "base/check.h"
#include "base/mem.h"

#define KICK_SIGNAL SIGRTMIN

struct vcpu {
	struct vcpus *all;
	int fd;
	struct kvm_run *run;
	pthread_t thread;
};

struct vcpus {
	struct vcpu_bus bus;
	size_t run_bytes;
	pthread_mutex_t lock;
	pthread_cond_t resumed;
	bool pausing;
	unsigned count, started, parked;
	struct vcpu each[];
};

/* Our ports are one byte wide, so a wider access uses only its lowest byte. */
static void serve_port(const struct vcpu_bus *bus, struct kvm_run *run)
{
	uint8_t *data = (uint8_t *)run + run->io.data_offset;

	for (uint32_t i = 0; i < run->io.count; i++, data += run->io.size) {
		if (run->io.direction == KVM_EXIT_IO_OUT) {
			bus->port_write(bus->owner, run->io.port, *data);
		} else {
			memset(data, UINT8_MAX, run->io.size);
			*data = bus->port_read(bus->owner, run->io.port);
		}
	}
}

/*
 * The guest reads device registers directly from memory, so a load that gets here is of an unmapped address.
 */
static void serve_mmio(const struct vcpu_bus *bus, struct kvm_run *run)
{
	uint32_t value;

	memcpy(&value, run->mmio.data, sizeof(value));
	if (!run->mmio.is_write)
		memset(run->mmio.data, UINT8_MAX, sizeof(run->mmio.data));
	else if (run->mmio.len == sizeof(value))
		bus->store(bus->owner, run->mmio.phys_addr, value);
}

static int serve_exit(const struct vcpu_bus *bus, struct kvm_run *run, struct err *err)
{
	switch (run->exit_reason) {
	case KVM_EXIT_IO:
		serve_port(bus, run);
		return 0;
	case KVM_EXIT_MMIO:
		serve_mmio(bus, run);
		return 0;
	case KVM_EXIT_SHUTDOWN:
		return err_set(err, -EFAULT, "the guest crashed with a triple fault");
	case KVM_EXIT_FAIL_ENTRY:
		return err_set(err, -EFAULT, "the CPU refuses to run the guest, for hardware reason %#llx",
			       run->fail_entry.hardware_entry_failure_reason);
	case KVM_EXIT_INTERNAL_ERROR:
		return err_set(err, -EFAULT, "the guest did something that KVM cannot emulate (error %u)",
			       run->internal.suberror);
	default:
		return err_set(err, -EFAULT, "the guest stopped with KVM exit reason %u", run->exit_reason);
	}
}

/* Call it only after an interrupted or failed KVM_RUN, which leaves no port or MMIO instruction half done. */
static void park_if_asked(struct vcpu *vcpu)
{
	struct vcpus *all = vcpu->all;

	pthread_mutex_lock(&all->lock);
	/* Tell the guest's watchdog that the gap in time is not a lock-up. */
	if (all->pausing)
		ioctl(vcpu->fd, KVM_KVMCLOCK_CTRL, 0);
	all->parked++;
	while (all->pausing)
		pthread_cond_wait(&all->resumed, &all->lock);
	all->parked--;
	vcpu->run->immediate_exit = 0;
	pthread_mutex_unlock(&all->lock);
}

static void *vcpu_main(void *arg)
{
	struct vcpu *vcpu = arg;
	const struct vcpu_bus *bus = &vcpu->all->bus;

	pthread_setname_np(pthread_self(), "vcpu");
	for (;;) {
		struct err err;
		int rc = ioctl(vcpu->fd, KVM_RUN, 0);

		if (rc == 0)
			rc = serve_exit(bus, vcpu->run, &err);
		else if (errno != EINTR && errno != EAGAIN)
			rc = err_sys(&err, "KVM cannot run the guest");
		else
			rc = 1;
		if (rc < 0)
			bus->crashed(bus->owner, err.text);
		if (rc != 0)
			park_if_asked(vcpu);
	}
	return NULL;
}

void vcpus_pause(struct vcpus *vcpus)
{
	pthread_mutex_lock(&vcpus->lock);
	vcpus->pausing = true;
	for (unsigned i = 0; i < vcpus->count; i++) {
		/*
		 * The flag stops a vCPU that is about to enter the guest, and the signal one that is inside.
		 */
		vcpus->each[i].run->immediate_exit = 1;
		if (i < vcpus->started)
			pthread_kill(vcpus->each[i].thread, KICK_SIGNAL);
	}
	pthread_mutex_unlock(&vcpus->lock);
}

bool vcpus_are_paused(struct vcpus *vcpus)
{
	bool paused;

	pthread_mutex_lock(&vcpus->lock);
	paused = vcpus->pausing && vcpus->parked == vcpus->started;
	pthread_mutex_unlock(&vcpus->lock);
	return paused;
}

void vcpus_resume(struct vcpus *vcpus)
{
	pthread_mutex_lock(&vcpus->lock);
	vcpus->pausing = false;
	pthread_cond_broadcast(&vcpus->resumed);
	pthread_mutex_unlock(&vcpus->lock);
}

int vcpus_start(struct vcpus *vcpus, struct err *err)
{
	int failure = 0;

	pthread_mutex_lock(&vcpus->lock);
	while (!failure && vcpus->started < vcpus->count) {
		struct vcpu *vcpu = &vcpus->each[vcpus->started];

		failure = pthread_create(&vcpu->thread, NULL, vcpu_main, vcpu);
		vcpus->started += !failure;
	}
	pthread_mutex_unlock(&vcpus->lock);
	return failure ? err_set(err, -failure, "cannot start a vCPU's thread: %s", strerror(failure)) : 0;
}

int vcpus_fd(const struct vcpus *vcpus, unsigned index)
{
	return vcpus->each[index].fd;
}

static void on_kick(int signal)
{
	(void)signal;
}

static int add_vcpu(struct vcpus *vcpus, const struct kvm *kvm, struct err *err)
{
	unsigned index = vcpus->count++;
	struct vcpu *vcpu = &vcpus->each[index];
	void *run = MAP_FAILED;

	vcpu->all = vcpus;
	vcpu->fd = ioctl(kvm->vm_fd, KVM_CREATE_VCPU, (unsigned long)index);
	if (vcpu->fd >= 0)
		run = mmap(NULL, vcpus->run_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, vcpu->fd, 0);
	if (run == MAP_FAILED)
		return err_sys(err, "KVM cannot make vCPU %u", index);
	vcpu->run = run;
	return 0;
}

int vcpus_new(const struct kvm *kvm, unsigned count, const struct vcpu_bus *bus, struct vcpus **out,
	      struct err *err)
{
	struct vcpus *vcpus = mem_zalloc(1, sizeof(*vcpus) + count * sizeof(*vcpus->each));
	int rc = 0;

	vcpus->bus = *bus;
	vcpus->run_bytes = (size_t)ioctl(kvm->fd, KVM_GET_VCPU_MMAP_SIZE, 0);
	pthread_mutex_init(&vcpus->lock, NULL);
	pthread_cond_init(&vcpus->resumed, NULL);
	sigaction(KICK_SIGNAL, &(struct sigaction){ .sa_handler = on_kick }, NULL);
	while (rc == 0 && vcpus->count < count)
		rc = add_vcpu(vcpus, kvm, err);
	*out = vcpus;
	return rc;
}

void vcpus_free(struct vcpus *vcpus)
{
	ASSERT(!vcpus || !vcpus->started);
	for (unsigned i = 0; vcpus && i < vcpus->count; i++) {
		if (vcpus->each[i].run)
			munmap(vcpus->each[i].run, vcpus->run_bytes);
		cleanup_close(&vcpus->each[i].fd);
	}
	free(vcpus);
}
