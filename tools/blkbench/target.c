/*
 * Chooses each disk's requests. Writes reuse data that was made beforehand, so that making data does not
 * limit the rate. Only --verify makes new data for each write.
 */
#include "tools/blkbench/target.h"

#include <inttypes.h>
#include <string.h>
#include <sys/random.h>

#include "base/mem.h"
#include "base/table.h"
#include "base/units.h"
#include "tools/blkbench/content.h"

/* Far more than one compressed frame holds, so that the back end cannot compress the repeats away. */
#define NOISE_BYTES (8 * MIB)
/* --verify keeps 4 bytes for each block, so this is 1 GiB of memory for each disk. */
#define VERIFY_BLOCKS_MAX (UINT64_C(1) << 28)

static uint64_t next_random(struct target *target)
{
	target->random_state += UINT64_C(0x9e3779b97f4a7c15);
	return hash_u64(target->random_state);
}

static int connect_to(struct target *target, const char *path, size_t buffer_bytes, struct err *err)
{
	const struct plan *plan = target->plan;
	struct vhost_driver_options options = {
		.queue_count = (uint16_t)plan->queue_count,
		.queue_size = 256,
		.buffer_bytes = buffer_bytes,
		.segment_bytes = (uint32_t)plan->segment_bytes,
		.without_features = plan->firecracker ? VHOST_FIRECRACKER_LACKS : 0,
		.without_protocol =
			plan->firecracker && !plan->reconnect ? ~VHOST_BIT(VHOST_PROTOCOL_CONFIG) : 0,
		.reconnect = plan->reconnect ? VHOST_RECONNECT_LIKE_QEMU : VHOST_RECONNECT_NEVER,
		.timeout_ns = plan->timeout_ns,
	};

	while (options.queue_size < plan->depth)
		options.queue_size *= 2;
	if (vhost_driver_open(path, &options, &target->driver, err) == 0)
		return 0;
	return strstr(err->text, path) ? err->code : err_prefix(err, "%s", path);
}

static int measure_disk(struct target *target, struct err *err)
{
	const struct plan *plan = target->plan;
	const struct vhost_driver *driver = target->driver;
	uint64_t span_bytes = MAX(plan->span_bytes, plan->block_bytes);

	if (!range_fits(plan->offset_bytes, span_bytes, driver->size_bytes))
		return err_set(err, -ERANGE, "%s has %s, too little for this offset, span and block size",
			       driver->path, size_text(driver->size_bytes).text);
	if (plan->read_percent < 100 && (driver->features & VHOST_BIT(VIRTIO_BLK_F_RO)))
		return err_set(err, -EROFS, "%s is read-only", driver->path);
	target->block_count =
		(plan->span_bytes ? span_bytes : driver->size_bytes - plan->offset_bytes) / plan->block_bytes;
	if (plan->verify && target->block_count > VERIFY_BLOCKS_MAX)
		return err_set(err, -ERANGE,
			       "--verify can track at most %s at this block size; give a --span",
			       size_text(VERIFY_BLOCKS_MAX * plan->block_bytes).text);
	return 0;
}

int target_open(struct target *target, const struct plan *plan, size_t index, struct err *err)
{
	uint64_t slot_count = plan->queue_count * plan->depth;
	int rc;

	*target = (struct target){ .plan = plan, .random_state = hash_u64(hash_u64(plan->seed) + index) };
	if (plan->read_percent < 100 && !plan->verify)
		target->noise_blocks = MAX(div_round_up(NOISE_BYTES, plan->block_bytes), slot_count);
	if (getrandom(&target->first_stamp, sizeof(target->first_stamp), 0) < 0)
		return err_sys(err, "cannot get random bytes");
	rc = connect_to(target, plan->sockets[index], (slot_count + target->noise_blocks) * plan->block_bytes,
			err);
	if (rc == 0)
		rc = measure_disk(target, err);
	if (rc < 0)
		return rc;
	target->noise = target->driver->buffer + slot_count * plan->block_bytes;
	if (target->noise_blocks)
		content_fill(target->noise, target->noise_blocks * plan->block_bytes, 0, target->first_stamp);
	if (plan->verify)
		target->blocks = mem_zalloc(target->block_count, sizeof(*target->blocks));
	target->slots = mem_zalloc(slot_count, sizeof(*target->slots));
	target->idle = mem_zalloc(plan->queue_count, sizeof(*target->idle));
	for (uint64_t i = 0; i < slot_count; i++) {
		struct slot *slot = &target->slots[i];

		slot->buffer = target->driver->buffer + i * plan->block_bytes;
		slot->next_idle = target->idle[i / plan->depth];
		target->idle[i / plan->depth] = slot;
	}
	return 0;
}

void target_release(struct target *target)
{
	vhost_driver_close(target->driver);
	free(target->slots);
	free(target->idle);
	free(target->blocks);
}

static void prepare_request(const struct target *target, struct slot *slot, uint32_t type, uint64_t block)
{
	const struct plan *plan = target->plan;

	slot->block = block;
	slot->request =
		(struct vhost_request){ .type = type,
					.offset_bytes = plan->offset_bytes + block * plan->block_bytes,
					.len_bytes = plan->block_bytes,
					.data = slot->buffer };
}

/* Each 4 KiB gets a new number, so that a disk which deduplicates has to store all that is written. */
static uint8_t *next_noise(struct target *target)
{
	uint64_t block_bytes = target->plan->block_bytes, number = target->next_noise++;
	uint8_t *noise = target->noise + number % target->noise_blocks * block_bytes;

	for (uint64_t at = 0; at < block_bytes; at += 4 * KIB)
		*(uint64_t *)(noise + at) = target->first_stamp + number;
	return noise;
}

bool target_choose(struct target *target, struct slot *slot)
{
	const struct plan *plan = target->plan;
	uint64_t block = (plan->random ? next_random(target) : target->next_block) % target->block_count;
	bool reads = next_random(target) % 100 < plan->read_percent;

	if ((plan->total_bytes && target->issued_bytes >= plan->total_bytes) ||
	    (plan->verify && target->blocks[block].busy))
		return false;
	target->next_block++;
	target->issued_bytes += plan->block_bytes;
	prepare_request(target, slot, reads ? VIRTIO_BLK_T_IN : VIRTIO_BLK_T_OUT, block);
	if (plan->verify)
		target->blocks[block].busy = true;
	if (!reads && plan->verify)
		content_fill(slot->buffer, plan->block_bytes, slot->request.offset_bytes,
			     target->first_stamp + ++target->blocks[block].writes);
	else if (!reads)
		slot->request.data = next_noise(target);
	return true;
}

bool target_choose_written(struct target *target, struct slot *slot)
{
	while (target->next_block < target->block_count && !target->blocks[target->next_block].writes)
		target->next_block++;
	if (target->next_block == target->block_count)
		return false;
	prepare_request(target, slot, VIRTIO_BLK_T_IN, target->next_block++);
	return true;
}

int target_verify(struct target *target, const struct slot *slot, struct err *err)
{
	const struct vhost_request *request = &slot->request;
	struct block_state *block = &target->blocks[slot->block];
	size_t good_bytes;

	block->busy = false;
	if (request->type != VIRTIO_BLK_T_IN || (!block->writes && target->plan->read_percent < 100))
		return 0;
	good_bytes = content_check(slot->buffer, request->len_bytes, request->offset_bytes,
				   block->writes ? target->first_stamp + block->writes
						 : content_stamp(slot->buffer));
	if (good_bytes == request->len_bytes)
		return 1;
	return err_set(err, -EBADMSG,
		       "%s: mismatch at byte %" PRIu64 ": it is not what a --verify run last wrote there",
		       target->driver->path, request->offset_bytes + good_bytes);
}
