/* Rings, descriptors, block requests and the in-flight region, as a guest and its front end may fill them. */
#include <string.h>

#include "tests/fuzz/vhost_target.h"
#include "vhost/server.h"

enum {
	SLOW = 1,
	EVENT_INDEX = 2,
	LOGGED = 4,
	WITH_INFLIGHT = 8,
	LARGE = 16,
	TABLE_AT = 2048,
	INFLIGHT_BYTES = 16 + 16 * TARGET_RING_SIZE,
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);

/* One read in a chain of three, which the input changes by XOR: so even a short input is nearly valid. */
static void offer_a_read(uint8_t *memory)
{
	const struct vring_desc chain[] = { { 256, 16, VRING_DESC_F_NEXT, 1 },
					    { 288, 512, VRING_DESC_F_NEXT | VRING_DESC_F_WRITE, 2 },
					    { 1024, 1, VRING_DESC_F_WRITE, 0 } };

	memcpy(memory, chain, sizeof(chain));
	memory[128 + offsetof(struct vring_avail, idx)] = 1;
}

/* Replaces that read with an indirect table, whose buffers overlap and add up to two pieces. */
static void enlarge_the_read(uint8_t *memory)
{
	const uint32_t buffer_bytes = TARGET_MEMORY_BYTES / 2,
		       buffers = VHOST_IO_BYTES_MAX / buffer_bytes + 1;
	struct vring_desc *ring = (void *)memory, *table = (void *)(memory + TABLE_AT);

	for (uint16_t i = 0; i < buffers; i++)
		table[i] = (struct vring_desc){ buffer_bytes - 512, buffer_bytes,
						VRING_DESC_F_NEXT | VRING_DESC_F_WRITE, i + 1 };
	table[buffers] = ring[2];
	ring[1] = (struct vring_desc){ TABLE_AT, (buffers + 1) * sizeof(*table), VRING_DESC_F_INDIRECT, 0 };
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	uint8_t options = len ? data[0] : 0;
	const struct vhost_target *target = vhost_target_connect(options & SLOW);
	size_t at = 1;

	offer_a_read(target->memory);
	if (options & LARGE)
		enlarge_the_read(target->memory);
	for (size_t i = 0; (options & WITH_INFLIGHT) && i < INFLIGHT_BYTES && at < len; i++)
		target->inflight[i] = data[at++];
	for (size_t i = 0; i < TARGET_MEMORY_BYTES && at < len; i++)
		target->memory[i] ^= data[at++];
	vhost_target_start_ring((options & EVENT_INDEX ? VHOST_BIT(VIRTIO_RING_F_EVENT_IDX) : 0) |
					(options & LOGGED ? VHOST_BIT(VHOST_FEATURE_LOG_ALL) : 0),
				options & WITH_INFLIGHT);
	vhost_target_run();
	vhost_target_hang_up();
	return 0;
}
