/* Fuzzes a machine's saved state: its decoder, the check of its CPU, and the restore of its devices. */
#include <string.h>

#include "base/check.h"
#include "base/diag.h"
#include "tests/vmm-shim/fake_guest.h"
#include "vmm-shim/devices/vsock.h"
#include "vmm-shim/snapshot/saved.h"
#include "vmm-shim/x86/compat.h"

static int refuse_to_dial(void *owner, uint32_t port)
{
	(void)owner, (void)port;
	return -ECONNREFUSED;
}

/* Moves the rings into the fake guest's small memory, where a real guest's rings would not lie. */
static void restore_device(const struct saved_machine *saved, struct virtio_saved device)
{
	static struct fake_guest guest;
	struct vsock_config vsock = { VM_CID_MIN, -1, NULL, refuse_to_dial };

	if (!guest.loop)
		fake_guest_init(&guest);
	for (unsigned i = 0; i < device.queue_count; i++) {
		device.queues[i].desc_addr %= FAKE_GUEST_RAM_BYTES + 4096;
		device.queues[i].avail_addr %= FAKE_GUEST_RAM_BYTES + 4096;
		device.queues[i].used_addr %= FAKE_GUEST_RAM_BYTES + 4096;
	}
	if (device.id == VIRTIO_ID_VSOCK)
		ASSERT(vsock_new(guest.loop, &guest.ram, &vsock, &guest.device, NULL) == 0);
	else
		ASSERT(balloon_new(guest.loop, &guest.ram, &saved->spec.balloon, &guest.device, NULL) == 0);
	virtio_restore(guest.device, &device, NULL);
	fake_guest_turn(&guest);
	virtio_free(guest.device);
}

/* Uses the last vCPU's features as the host's. */
static void compare_cpus(const struct saved_machine *saved)
{
	static struct cpu_features guest, host;
	AUTO_BUF struct buf warning = { 0 };
	struct err err;

	cpu_features_of(&saved->cpus[0], &guest);
	cpu_features_of(&saved->cpus[saved->spec.cpu_count - 1], &host);
	compat_check(&guest, saved->spec.memory_bytes, &host, &warning, &err);
	compat_is_within(&guest, saved->spec.memory_bytes, CPU_V3);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO_BUF struct buf input = { 0 };
	AUTO_BUF struct buf again = { 0 };
	struct saved_machine *saved;
	struct err err;

	diag_configure(DIAG_SILENT, false);
	if (saved_decode(data, size, &saved, &err) == 0)
		saved_free(saved);
	if (size <= SAVED_HEADER_BYTES)
		return 0;
	/* Add a header with the right length, so that inputs of any size get past it. */
	buf_put(&input, "BKV1", 4);
	buf_put_u32(&input, (uint32_t)(size - SAVED_HEADER_BYTES));
	buf_put(&input, data + SAVED_HEADER_BYTES, size - SAVED_HEADER_BYTES);
	if (saved_decode(input.data, input.len, &saved, &err) < 0)
		return 0;
	compare_cpus(saved);
	for (unsigned i = saved->spec.disk_count + saved->spec.nic_count; i < saved->device_count; i++)
		restore_device(saved, saved->devices[i]);
	saved_encode(saved, &again);
	saved_free(saved);
	ASSERT(saved_decode(again.data, again.len, &saved, &err) == 0);
	saved_free(saved);
	return 0;
}
