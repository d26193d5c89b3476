/* Rings, descriptors, block requests and the in-flight region, as a guest and its front end may fill them. */
#include <string.h>

#include "tests/fuzz/vhost_target.h"

enum {
	SLOW = 1,
	EVENT_INDEX = 2,
	LOGGED = 4,
	WITH_INFLIGHT = 8,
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

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	uint8_t options = len ? data[0] : 0;
	const struct vhost_target *target = vhost_target_connect(options & SLOW);
	size_t at = 1;

	offer_a_read(target->memory);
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
