/* Assembles a machine from its spec, and routes the vCPUs' port and MMIO accesses to the devices. */
#include "vmm-shim/vm/machine.h"

#include <stdatomic.h>
#include <sys/eventfd.h>

#include "base/diag.h"
#include "base/fiber.h"
#include "base/mem.h"
#include "base/wire.h"
#include "vmm-shim/devices/vdisk.h"
#include "vmm-shim/devices/vsock_proxy.h"
#include "vmm-shim/vm/bridge.h"
#include "vmm-shim/vm/processors.h"
#include "vmm-shim/x86/acpi.h"
#include "vmm-shim/x86/cpu.h"
#include "vmm-shim/x86/linux.h"

_Static_assert(VM_DISKS_MAX + VM_NICS_MAX + 2 <= VIRTIO_SLOTS, "each device needs an interrupt line");

/*
 * These make a panic restart the guest at once and warmly, which is how we tell it from an orderly restart.
 */
#define CMDLINE_START "console=ttyS0 pci=off panic=-1 reboot=panic_warm"
/* A vCPU cannot pause while it waits for a back end or the console, which may never answer. */
#define PAUSE_TIMEOUT_NS (30 * NS_PER_S)

enum {
	NOT_ENDED = -1
};

struct machine {
	const struct vm_spec *spec;
	struct machine_host host;
	struct machine_parts parts;
	int ack_fd;		    /* absorbs the guest's interrupt acknowledgements, which we do not need */
	pthread_mutex_t store_lock; /* lets one vCPU at a time write to a device */
	_Atomic unsigned pause_reasons;
	atomic_int exit_status;
	atomic_bool is_power_cut;
};

void machine_end(struct machine *machine, int exit_status, const char *error_text)
{
	int expected = NOT_ENDED;

	vcpus_pause(machine->parts.vcpus);
	if (!atomic_compare_exchange_strong(&machine->exit_status, &expected, exit_status))
		return;
	if (error_text)
		diag_error("%s", error_text);
	loop_stop(machine->host.loop);
}

void machine_cut_power(struct machine *machine)
{
	if (machine_exit_status(machine) >= 0)
		return;
	machine->is_power_cut = true;
	machine_end(machine, EXIT_SUCCESS, NULL);
}

bool machine_is_power_cut(const struct machine *machine)
{
	return machine->is_power_cut;
}

int machine_exit_status(struct machine *machine)
{
	return machine->exit_status;
}

static void bus_crashed(void *owner, const char *cause)
{
	machine_end(owner, EXIT_FAILURE, cause);
}

static void guest_restarted(struct machine *machine)
{
	const volatile uint16_t *mode = ram_at(&machine->parts.ram, BOOT_MODE_ADDR, sizeof(*mode));

	if (*mode == BOOT_MODE_WARM)
		machine_end(machine, EXIT_FAILURE, "the guest's kernel panicked; its console says why");
	else
		machine_end(machine, EXIT_SUCCESS, NULL);
}

static bool is_serial(uint16_t port)
{
	return port >= PORT_SERIAL && port < PORT_SERIAL + SERIAL_PORTS;
}

static uint8_t bus_port_read(void *owner, uint16_t port)
{
	struct machine *machine = owner;

	if (is_serial(port))
		return uart_read(&machine->parts.uart, port - (unsigned)PORT_SERIAL);
	/* Linux waits for the keyboard controller to be idle before it asks it for a reset. */
	return port == PORT_KEYBOARD || port == PORT_SLEEP ? 0 : UINT8_MAX;
}

static void bus_port_write(void *owner, uint16_t port, uint8_t value)
{
	struct machine *machine = owner;

	if (is_serial(port) && uart_write(&machine->parts.uart, port - (unsigned)PORT_SERIAL, value))
		machine->host.print(value);
	else if (port == PORT_SLEEP && value == SLEEP_POWER_OFF)
		machine_end(machine, EXIT_SUCCESS, NULL);
	else if ((port == PORT_RESET && value == RESET_VALUE) ||
		 (port == PORT_KEYBOARD && value == KEYBOARD_RESET))
		guest_restarted(machine);
}

struct register_write {
	struct virtio *device;
	uint64_t offset;
	uint32_t value;
};

static void write_register(void *arg)
{
	const struct register_write *write = arg;

	virtio_write(write->device, write->offset, write->value);
}

static void bus_store(void *owner, uint64_t guest_addr, uint32_t value)
{
	struct machine *machine = owner;
	uint64_t slot = (guest_addr - VIRTIO_ADDR) / GUEST_PAGE_BYTES;

	if (slot >= machine->parts.device_count)
		return;
	pthread_mutex_lock(&machine->store_lock);
	bridge_call(machine->host.loop, write_register,
		    &(struct register_write){ machine->parts.devices[slot], guest_addr % GUEST_PAGE_BYTES,
					      value });
	pthread_mutex_unlock(&machine->store_lock);
}

int machine_pause(struct machine *machine, enum pause_reason reason, struct err *err)
{
	uint64_t deadline_ns = loop_now_ns(machine->host.loop) + PAUSE_TIMEOUT_NS;

	machine->pause_reasons |= reason;
	vcpus_pause(machine->parts.vcpus);
	while ((machine->pause_reasons & reason) && !vcpus_are_paused(machine->parts.vcpus)) {
		if (loop_now_ns(machine->host.loop) >= deadline_ns) {
			machine_resume(machine, reason);
			return err_set(err, -ETIMEDOUT,
				       "cannot pause: a vCPU is waiting for a disk's back end, or for the "
				       "console's output to be read");
		}
		fiber_sleep(NS_PER_MS);
	}
	return 0;
}

void machine_resume(struct machine *machine, enum pause_reason reason)
{
	machine->pause_reasons &= ~(unsigned)reason;
	if (!machine->pause_reasons && machine->exit_status == NOT_ENDED)
		vcpus_resume(machine->parts.vcpus);
}

bool machine_is_paused(const struct machine *machine)
{
	return machine->pause_reasons & PAUSE_FOR_USER;
}

struct machine_parts *machine_parts(struct machine *machine)
{
	return &machine->parts;
}

struct virtio *machine_device(struct machine *machine, uint32_t id, unsigned index)
{
	for (unsigned slot = 0; slot < machine->parts.device_count; slot++) {
		if (machine->parts.devices[slot]->kind->id == id && index-- == 0)
			return machine->parts.devices[slot];
	}
	return NULL;
}

static struct virtio **next_slot(struct machine *machine)
{
	return &machine->parts.devices[machine->parts.device_count++];
}

static int add_disk(struct machine *machine, const struct vm_disk_spec *disk, struct err *err)
{
	struct vdisk_config config = { disk->socket, machine->spec->cpu_count, machine->host.owner,
				       machine->host.dial_disk };
	struct virtio **slot = next_slot(machine);
	int rc = vdisk_new(machine->host.loop, &machine->parts.ram, &config, slot, err);

	if (rc == 0 && disk->read_only && !vdisk_is_read_only(*slot))
		return err_set(err, -EINVAL,
			       "drive %s is to be read-only, but its back end takes writes; attach it with "
			       "--read-only",
			       disk->id);
	return rc;
}

struct nic_source {
	const struct vm_nic_spec *spec;
	int fd;
	const struct net_policy *policy;
};

static int make_nic(const void *arg, struct loop *loop, const struct ram *ram, struct virtio **out,
		    struct err *err)
{
	const struct nic_source *source = arg;

	return nic_new(loop, ram, source->fd, source->policy, source->spec->mac, out, err);
}

static int add_nic(struct machine *machine, const struct vm_nic_spec *nic, struct err *err)
{
	bool has_tap = !nic->is_user && (nic->tap[0] || !machine->spec->is_restored);
	AUTO_CLOSE int tap_fd = has_tap ? tap_open(nic->tap, err) : -1;
	int fd = nic->is_user ? machine->host.passt_fd : tap_fd;
	AUTO_FREE char *name = str_format("net%td", nic - machine->spec->nics);
	struct nic_source source = { nic, fd, nic->is_user ? &machine->spec->user_net.policy : NULL };
	struct device_recipe recipe = { name, { fd, -1 }, &source, make_nic };

	if (has_tap && fd < 0)
		return fd;
	return proxy_new(machine->host.loop, &machine->parts.ram, &recipe, &machine->host.jail,
			 next_slot(machine), err);
}

static int add_devices(struct machine *machine, struct err *err)
{
	const struct vm_spec *spec = machine->spec;
	const struct machine_host *host = &machine->host;
	struct vsock_config vsock = { spec->guest_cid, host->vsock_listen_fd, host->owner, host->dial_vsock };
	int rc = 0;

	for (unsigned i = 0; rc == 0 && i < spec->disk_count; i++)
		rc = add_disk(machine, &spec->disks[i], err);
	for (unsigned i = 0; rc == 0 && i < spec->nic_count; i++)
		rc = add_nic(machine, &spec->nics[i], err);
	if (rc == 0 && spec->has_vsock)
		rc = vsock_proxy_new(host->loop, &machine->parts.ram, &vsock, host->vsock_dial_fd,
				     &host->jail, next_slot(machine), err);
	if (rc == 0 && spec->has_balloon)
		rc = balloon_new(host->loop, &machine->parts.ram, &spec->balloon, next_slot(machine), err);
	return rc;
}

static int wire_device(struct machine *machine, unsigned slot, struct err *err)
{
	const struct virtio *device = machine->parts.devices[slot];
	struct kvm *kvm = &machine->parts.kvm;
	uint64_t addr = virtio_slot_addr(slot);
	int rc = kvm_map_read_only(kvm, addr, device->page, err);

	if (rc == 0)
		rc = kvm_add_irqfd(kvm, GSI_VIRTIO + slot, device->irq_fd, err);
	if (rc == 0)
		rc = kvm_add_ioeventfd(kvm, addr + VIRTIO_MMIO_INTERRUPT_ACK, VIRTIO_MMIO_INT_VRING,
				       machine->ack_fd, err);
	for (unsigned i = 0; rc == 0 && i < device->queue_count; i++)
		rc = kvm_add_ioeventfd(kvm, addr + VIRTIO_MMIO_QUEUE_NOTIFY, i, device->kicks[i].fd, err);
	return rc;
}

static int add_processors(struct machine *machine, struct err *err)
{
	struct vcpu_bus bus = { machine, bus_port_read, bus_port_write, bus_store, bus_crashed };
	int rc = kvm_open(&machine->parts.kvm, &machine->parts.ram, err);

	if (rc == 0)
		rc = kvm_add_irqfd(&machine->parts.kvm, GSI_SERIAL, machine->parts.uart.irq_fd, err);
	for (unsigned slot = 0; rc == 0 && slot < machine->parts.device_count; slot++)
		rc = wire_device(machine, slot, err);
	return rc < 0 ? rc
		      : processors_new(&machine->parts.kvm, machine->spec, machine->host.saved_cpus, &bus,
				       &machine->parts.vcpus, err);
}

/* The user's command line comes last, so that it overrides ours. */
static int load_linux(struct machine *machine, uint64_t *entry, struct err *err)
{
	const struct vm_spec *spec = machine->spec;
	const struct vm_disk_spec *first = &spec->disks[0];
	AUTO_BUF struct buf cmdline = { 0 };

	buf_printf(&cmdline, CMDLINE_START);
	if (spec->disk_count && first->is_root)
		buf_printf(&cmdline, " root=%s%s %s", first->partuuid[0] ? "PARTUUID=" : "/dev/vda",
			   first->partuuid, vdisk_is_read_only(machine->parts.devices[0]) ? "ro" : "rw");
	buf_printf(&cmdline, " %s", spec->cmdline);
	return linux_load(&machine->parts.ram,
			  &(struct linux_files){ spec->kernel, spec->initrd, (char *)cmdline.data }, entry,
			  err);
}

/*
 * KVM is opened last, so that no device process inherits its mappings, and so that mistakes in the spec are
 * reported even on a host without KVM.
 */
static int assemble(struct machine *machine, struct err *err)
{
	uint64_t entry = 0;
	int rc = ram_init(&machine->parts.ram, machine->spec->memory_bytes, err);

	if (rc == 0)
		rc = add_devices(machine, err);
	if (rc == 0 && !machine->spec->is_restored)
		rc = load_linux(machine, &entry, err);
	if (rc == 0)
		rc = add_processors(machine, err);
	if (rc < 0 || machine->spec->is_restored)
		return rc;
	acpi_install(&machine->parts.ram, machine->spec->cpu_count, machine->parts.device_count);
	return cpu_enter_linux(vcpus_fd(machine->parts.vcpus, 0), &machine->parts.ram, entry, err);
}

int machine_new(const struct vm_spec *spec, const struct machine_host *host, struct machine **out,
		struct err *err)
{
	struct machine *machine = NEW(struct machine);
	int rc;

	machine->spec = spec;
	machine->host = *host;
	machine->parts.kvm = KVM_CLOSED;
	machine->exit_status = NOT_ENDED;
	machine->ack_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	pthread_mutex_init(&machine->store_lock, NULL);
	uart_init(&machine->parts.uart, eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
	if (machine->ack_fd < 0 || machine->parts.uart.irq_fd < 0)
		rc = err_sys(err, "cannot make an eventfd");
	else
		rc = assemble(machine, err);
	if (rc < 0) {
		machine_free(machine);
		return rc;
	}
	*out = machine;
	return 0;
}

void machine_free(struct machine *machine)
{
	vcpus_free(machine->parts.vcpus);
	kvm_close(&machine->parts.kvm);
	for (unsigned slot = 0; slot < machine->parts.device_count && machine->parts.devices[slot]; slot++)
		virtio_free(machine->parts.devices[slot]);
	cleanup_close(&machine->parts.uart.irq_fd);
	cleanup_close(&machine->ack_fd);
	ram_destroy(&machine->parts.ram);
	free(machine);
}

int machine_start(struct machine *machine, struct err *err)
{
	int rc = 0;

	for (unsigned slot = 0; rc == 0 && slot < machine->parts.device_count; slot++) {
		if (virtio_is_proxy(machine->parts.devices[slot]))
			rc = proxy_await_confined(machine->parts.devices[slot], err);
	}
	return rc < 0 ? rc : vcpus_start(machine->parts.vcpus, err);
}

void machine_end_processes(struct machine *machine)
{
	for (unsigned slot = 0; slot < machine->parts.device_count; slot++) {
		if (virtio_is_proxy(machine->parts.devices[slot]))
			proxy_end(machine->parts.devices[slot]);
	}
}
