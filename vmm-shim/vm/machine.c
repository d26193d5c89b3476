#include "vmm-shim/vm/machine.h"

#include <stdatomic.h>
#include <sys/eventfd.h>

#include "base/diag.h"
#include "base/fiber.h"
#include "base/mem.h"
#include "base/wire.h"
#include "vmm-shim/devices/vdisk.h"
#include "vmm-shim/devices/vsock.h"
#include "vmm-shim/vm/bridge.h"
#include "vmm-shim/vm/vcpus.h"
#include "vmm-shim/x86/acpi.h"
#include "vmm-shim/x86/cpu.h"
#include "vmm-shim/x86/layout.h"
#include "vmm-shim/x86/linux.h"

_Static_assert(VM_DISKS_MAX + VM_NICS_MAX + 2 <= VIRTIO_SLOTS, "each device needs an interrupt line");

/* A panic restarts at once, and warmly, which tells it from an orderly restart. */
#define CMDLINE_START "console=ttyS0 pci=off panic=-1 reboot=panic_warm"
#define PAUSE_TIMEOUT_NS (30 * NS_PER_S)

enum {
	NOT_ENDED = -1
};

struct machine {
	const struct vm_spec *spec;
	struct machine_host host;
	struct ram ram;
	struct kvm kvm;
	struct vcpus *vcpus;
	struct uart uart;
	struct virtio *devices[VIRTIO_SLOTS];
	unsigned device_count;
	int ack_fd;		    /* takes acknowledgements of interrupts, which nobody needs */
	pthread_mutex_t store_lock; /* lets one vCPU at a time write to a device */
	bool paused;
	atomic_int exit_status;
};

void machine_end(struct machine *machine, int exit_status, const char *complaint)
{
	int expected = NOT_ENDED;

	vcpus_pause(machine->vcpus);
	if (!atomic_compare_exchange_strong(&machine->exit_status, &expected, exit_status))
		return;
	if (complaint)
		diag_error("%s", complaint);
	loop_stop(machine->host.loop);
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
	const volatile uint16_t *mode = ram_at(&machine->ram, BOOT_MODE_ADDR, sizeof(*mode));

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
		return uart_read(&machine->uart, port - (unsigned)PORT_SERIAL);
	/* Linux waits for the keyboard controller to be idle before it asks it for a reset. */
	return port == PORT_KEYBOARD || port == PORT_SLEEP ? 0 : UINT8_MAX;
}

static void bus_port_write(void *owner, uint16_t port, uint8_t value)
{
	struct machine *machine = owner;

	if (is_serial(port) && uart_write(&machine->uart, port - (unsigned)PORT_SERIAL, value))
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

	if (slot >= machine->device_count)
		return;
	pthread_mutex_lock(&machine->store_lock);
	bridge_call(machine->host.loop, write_register,
		    &(struct register_write){ machine->devices[slot], guest_addr % GUEST_PAGE_BYTES, value });
	pthread_mutex_unlock(&machine->store_lock);
}

int machine_pause(struct machine *machine, struct err *err)
{
	uint64_t deadline_ns = loop_now_ns(machine->host.loop) + PAUSE_TIMEOUT_NS;

	vcpus_pause(machine->vcpus);
	while (!vcpus_are_paused(machine->vcpus)) {
		if (loop_now_ns(machine->host.loop) >= deadline_ns) {
			machine_resume(machine);
			return err_set(err, -ETIMEDOUT,
				       "cannot pause: a vCPU waits for a disk's back end, or for the "
				       "console's reader");
		}
		fiber_sleep(NS_PER_MS);
	}
	machine->paused = true;
	return 0;
}

void machine_resume(struct machine *machine)
{
	machine->paused = false;
	if (machine->exit_status == NOT_ENDED)
		vcpus_resume(machine->vcpus);
}

bool machine_is_paused(const struct machine *machine)
{
	return machine->paused;
}

struct uart *machine_uart(struct machine *machine)
{
	return &machine->uart;
}

struct virtio *machine_device(struct machine *machine, uint32_t id, unsigned index)
{
	for (unsigned slot = 0; slot < machine->device_count; slot++) {
		if (machine->devices[slot]->kind->id == id && index-- == 0)
			return machine->devices[slot];
	}
	return NULL;
}

static struct virtio **next_slot(struct machine *machine)
{
	return &machine->devices[machine->device_count++];
}

static int add_disk(struct machine *machine, const struct vm_disk_spec *disk, struct err *err)
{
	struct vdisk_config config = { disk->socket, machine->spec->cpu_count, machine->host.owner,
				       machine->host.dial_disk };
	struct virtio **slot = next_slot(machine);
	int rc = vdisk_new(machine->host.loop, &machine->ram, &config, slot, err);

	if (rc == 0 && disk->read_only && !vdisk_is_read_only(*slot))
		return err_set(err, -EINVAL,
			       "drive %s is to be read-only, but its back end takes writes; attach it with "
			       "--read-only",
			       disk->id);
	return rc;
}

static int add_nic(struct machine *machine, const struct vm_nic_spec *nic, struct err *err)
{
	int fd = tap_open(nic->tap, err);

	return fd < 0 ? fd
		      : nic_new(machine->host.loop, &machine->ram, fd, nic->mac, next_slot(machine), err);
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
	if (rc == 0 && spec->vsock_path[0])
		rc = vsock_new(host->loop, &machine->ram, &vsock, next_slot(machine), err);
	if (rc == 0 && spec->has_balloon)
		rc = balloon_new(host->loop, &machine->ram, &spec->balloon, next_slot(machine), err);
	return rc;
}

static int wire_device(struct machine *machine, unsigned slot, struct err *err)
{
	const struct virtio *device = machine->devices[slot];
	struct kvm *kvm = &machine->kvm;
	uint64_t addr = virtio_slot_addr(slot);
	int rc = kvm_show_page(kvm, addr, device->page, err);

	if (rc == 0)
		rc = kvm_wire_interrupt(kvm, GSI_VIRTIO + slot, device->irq_fd, err);
	if (rc == 0)
		rc = kvm_catch_store(kvm, addr + VIRTIO_MMIO_INTERRUPT_ACK, VIRTIO_MMIO_INT_VRING,
				     machine->ack_fd, err);
	for (unsigned i = 0; rc == 0 && i < device->queue_count; i++)
		rc = kvm_catch_store(kvm, addr + VIRTIO_MMIO_QUEUE_NOTIFY, i, device->kicks[i].fd, err);
	return rc;
}

static int add_processors(struct machine *machine, struct err *err)
{
	struct vcpu_bus bus = { machine, bus_port_read, bus_port_write, bus_store, bus_crashed };
	int rc = kvm_open(&machine->kvm, &machine->ram, err);

	if (rc == 0)
		rc = kvm_wire_interrupt(&machine->kvm, GSI_SERIAL, machine->uart.irq_fd, err);
	for (unsigned slot = 0; rc == 0 && slot < machine->device_count; slot++)
		rc = wire_device(machine, slot, err);
	return rc < 0 ? rc : vcpus_new(&machine->kvm, machine->spec->cpu_count, &bus, &machine->vcpus, err);
}

/* The user's words come last, so that they win. */
static int load_linux(struct machine *machine, uint64_t *entry, struct err *err)
{
	const struct vm_spec *spec = machine->spec;
	const struct vm_disk_spec *first = &spec->disks[0];
	AUTO_BUF struct buf cmdline = { 0 };

	buf_printf(&cmdline, CMDLINE_START);
	if (spec->disk_count && first->is_root)
		buf_printf(&cmdline, " root=%s%s %s", first->partuuid[0] ? "PARTUUID=" : "/dev/vda",
			   first->partuuid, vdisk_is_read_only(machine->devices[0]) ? "ro" : "rw");
	buf_printf(&cmdline, " %s", spec->cmdline);
	return linux_load(&machine->ram,
			  &(struct linux_files){ spec->kernel, spec->initrd, (char *)cmdline.data }, entry,
			  err);
}

/* KVM comes last, so that mistakes in the spec are reported on any host. */
static int assemble(struct machine *machine, struct err *err)
{
	uint64_t entry = 0;
	int rc = ram_init(&machine->ram, machine->spec->memory_bytes, err);

	if (rc == 0)
		rc = add_devices(machine, err);
	if (rc == 0)
		rc = load_linux(machine, &entry, err);
	if (rc == 0)
		rc = add_processors(machine, err);
	if (rc < 0)
		return rc;
	acpi_install(&machine->ram, machine->spec->cpu_count, machine->device_count);
	return cpu_enter_linux(vcpus_fd(machine->vcpus, 0), &machine->ram, entry, err);
}

int machine_new(const struct vm_spec *spec, const struct machine_host *host, struct machine **out,
		struct err *err)
{
	struct machine *machine = NEW(struct machine);
	int rc;

	machine->spec = spec;
	machine->host = *host;
	machine->kvm = KVM_CLOSED;
	machine->exit_status = NOT_ENDED;
	machine->ack_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	pthread_mutex_init(&machine->store_lock, NULL);
	uart_init(&machine->uart, eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
	if (machine->ack_fd < 0 || machine->uart.irq_fd < 0)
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
	vcpus_free(machine->vcpus);
	kvm_close(&machine->kvm);
	for (unsigned slot = 0; slot < machine->device_count && machine->devices[slot]; slot++)
		virtio_free(machine->devices[slot]);
	cleanup_close(&machine->uart.irq_fd);
	cleanup_close(&machine->ack_fd);
	ram_destroy(&machine->ram);
	free(machine);
}

int machine_start(struct machine *machine, struct err *err)
{
	return vcpus_start(machine->vcpus, err);
}
