/* Makes the in-flight region and recovers from it, on the loop's thread. */
#include "vhost/inflight.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/mem.h"

enum {
	VERSION = 1,
	/* Over virtio-mmio, QEMU lets the guest make a ring this large, whatever size QEMU gave us. */
	ENTRIES_MIN = 1024,
};

static uint32_t entry_count(const struct vhost_inflight_shape *shape)
{
	return MAX(shape->queue_size, ENTRIES_MIN);
}

static uint64_t block_bytes(const struct vhost_inflight_shape *shape)
{
	uint64_t len = sizeof(struct inflight_block) + entry_count(shape) * sizeof(struct inflight_entry);

	return div_round_up(len, 64) * 64;
}

int inflight_check_shape(const struct vhost_inflight_shape *shape, struct err *err)
{
	if (!shape->queue_count || shape->queue_count > VHOST_QUEUES_MAX || !shape->queue_size ||
	    shape->queue_size > VHOST_RING_SIZE_MAX)
		return err_set(err, -EINVAL, "no in-flight region can have %u queues of %u entries",
			       shape->queue_count, shape->queue_size);
	if (shape->size_bytes < shape->queue_count * block_bytes(shape) || shape->file_offset % 8)
		return err_set(err, -EINVAL, "the in-flight region is not one that this back end made");
	return 0;
}

int inflight_create(struct vhost_inflight_shape *shape, struct err *err)
{
	int fd, rc;

	shape->size_bytes = shape->queue_count * block_bytes(shape);
	shape->file_offset = 0;
	rc = inflight_check_shape(shape, err);
	if (rc < 0)
		return rc;
	fd = memfd_create("vhost-inflight", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	if (fd >= 0 && ftruncate(fd, (off_t)shape->size_bytes) == 0 &&
	    fcntl(fd, F_ADD_SEALS, F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL) == 0)
		return fd;
	rc = err_sys(err, "cannot make an in-flight region");
	cleanup_close(&fd);
	return rc;
}

void inflight_record_published(struct inflight *inflight, uint32_t ring_size, uint16_t used_index)
{
	volatile struct inflight_block *block = inflight->block;
	uint32_t left;

	if (!block)
		return;
	left = (uint16_t)(used_index - block->used_index);
	left = MIN(left, ring_size);
	for (uint16_t head = block->last_finished; left && head < ring_size; left--) {
		block->entries[head].in_flight = 0;
		head = block->entries[head].next;
	}
	block->used_index = used_index;
}

static int compare_replays(const void *a, const void *b)
{
	return compare_u64(((const struct inflight_replay *)a)->order,
			   ((const struct inflight_replay *)b)->order);
}

static void list_replays(struct inflight *inflight, uint32_t ring_size)
{
	VEC(struct inflight_replay) found = { 0 };

	for (uint32_t head = 0; head < ring_size; head++) {
		if (inflight->block->entries[head].in_flight)
			vec_push(&found, (struct inflight_replay){ inflight->block->entries[head].order,
								   (uint16_t)head });
	}
	vec_sort(&found, compare_replays);
	inflight->replays = found.items;
	inflight->replay_count = (uint32_t)found.len;
	inflight->next_order = found.len ? found.items[found.len - 1].order + 1 : 0;
}

int inflight_recover(struct inflight *inflight, const struct mapping *region,
		     const struct vhost_inflight_shape *shape, uint32_t queue, uint32_t ring_size,
		     uint16_t used_index, struct err *err)
{
	volatile struct inflight_block *block;
	uint16_t version;

	if (queue >= shape->queue_count || ring_size > entry_count(shape))
		return err_set(err, -EINVAL, "the in-flight region has no room for a ring of %u", ring_size);
	block = (void *)(region->data + queue * block_bytes(shape));
	version = block->version;
	if (version > VERSION)
		return err_set(err, -EINVAL, "the in-flight region has version %u; this build knows %d",
			       version, VERSION);
	if (version == 0) {
		/* After a migration or a restore, the region is new but the ring's indexes are not 0. */
		block->used_index = used_index;
		block->entry_count = (uint16_t)entry_count(shape);
		block->version = VERSION;
	}
	inflight->block = block;
	/* The last back end may have died after it advanced used.idx and before it cleared the flags. */
	inflight_record_published(inflight, ring_size, used_index);
	list_replays(inflight, ring_size);
	return 0;
}

void inflight_forget(struct inflight *inflight)
{
	free(inflight->replays);
	*inflight = (struct inflight){ 0 };
}
