/* Builds descriptor chains as Linux does. A completion for a request that is not in flight is an error. */
#include "vhost/driver_ring.h"

#include <sys/eventfd.h>

#include "base/mem.h"

enum {
	PAGE_BYTES = 4096,
	CHAIN_MAX = DRIVER_SEGMENTS_MAX + 2,
	STATUS_UNSET = 0xff,
};

/* The parts of a request, other than its data, that must be in guest memory. */
struct driver_slot {
	_Alignas(64) struct virtio_blk_outhdr header;
	struct virtio_blk_discard_write_zeroes range;
	uint8_t status;
	_Alignas(64) struct vring_desc table[CHAIN_MAX];
};

/* The driver's own record of a descriptor. Only `next` is used unless it is the head of a chain. */
struct driver_head {
	struct vhost_request *request;
	uint16_t next; /* in its chain or the free list */
	uint16_t last, count;
};

static size_t whole_pages(size_t len)
{
	return div_round_up(len, PAGE_BYTES) * PAGE_BYTES;
}

size_t driver_ring_bytes(uint16_t size)
{
	return whole_pages(vring_size(size, PAGE_BYTES)) + whole_pages(size * sizeof(struct driver_slot));
}

int driver_ring_init(struct driver_ring *ring, uint8_t *memory, uint64_t guest_address, uint16_t size,
		     uint16_t first_index, struct err *err)
{
	*ring = (struct driver_ring){
		.slots = (void *)(memory + whole_pages(vring_size(size, PAGE_BYTES))),
		.heads = mem_zalloc(size, sizeof(*ring->heads)),
		.guest_minus_host = guest_address - (uintptr_t)memory,
		.next_avail = first_index,
		.kicked_avail = first_index,
		.next_used = first_index,
		.free_count = size,
		.kick_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
		.call_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
	};
	vring_init(&ring->vring, size, memory, PAGE_BYTES);
	ring->vring.avail->idx = ring->vring.used->idx = first_index;
	for (uint16_t i = 0; i < size; i++)
		ring->heads[i].next = (uint16_t)(i + 1);
	return ring->kick_fd < 0 || ring->call_fd < 0 ? err_sys(err, "cannot make an eventfd") : 0;
}

void driver_ring_release(struct driver_ring *ring)
{
	if (!ring->heads)
		return;
	cleanup_close(&ring->kick_fd);
	cleanup_close(&ring->call_fd);
	free(ring->heads);
}

static struct vring_desc describe(const struct driver_ring *ring, const void *data, uint64_t len,
				  uint16_t flags)
{
	return (struct vring_desc){ (uintptr_t)data + ring->guest_minus_host, (uint32_t)len, flags, 0 };
}

/* Fills in the slot and an unlinked chain. Returns the chain's length. */
static uint16_t lay_out(const struct driver_ring *ring, const struct vhost_request *request,
			struct driver_shape shape, struct driver_slot *slot, struct vring_desc *chain)
{
	uint64_t sector = request->offset_bytes / VHOST_SECTOR_BYTES;
	uint16_t count = 0;

	slot->header = (struct virtio_blk_outhdr){ .type = request->type, .sector = sector };
	slot->status = STATUS_UNSET;
	chain[count++] = describe(ring, &slot->header, sizeof(slot->header), 0);
	if (request->type == VIRTIO_BLK_T_DISCARD || request->type == VIRTIO_BLK_T_WRITE_ZEROES) {
		slot->header.sector = 0;
		slot->range = (struct virtio_blk_discard_write_zeroes){
			.sector = sector, .num_sectors = (uint32_t)(request->len_bytes / VHOST_SECTOR_BYTES)
		};
		chain[count++] = describe(ring, &slot->range, sizeof(slot->range), 0);
	} else if (request->type != VIRTIO_BLK_T_FLUSH) {
		uint16_t flags = request->type == VIRTIO_BLK_T_OUT ? 0 : VRING_DESC_F_WRITE;

		for (uint64_t done = 0, step; done < request->len_bytes; done += step) {
			step = request->len_bytes - done;
			if (shape.segment_bytes && count < shape.segments_max)
				step = MIN(step, shape.segment_bytes);
			chain[count++] = describe(ring, (uint8_t *)request->data + done, step, flags);
		}
	}
	chain[count++] = describe(ring, &slot->status, 1, VRING_DESC_F_WRITE);
	return count;
}

static void link_to(struct vring_desc *desc, uint16_t next)
{
	desc->flags |= VRING_DESC_F_NEXT;
	desc->next = next;
}

int driver_ring_add(struct driver_ring *ring, struct vhost_request *request, struct driver_shape shape)
{
	uint16_t head = ring->free_head, last = head, count;
	struct vring_desc chain[CHAIN_MAX];

	if (!ring->free_count)
		return -EAGAIN;
	count = lay_out(ring, request, shape, &ring->slots[head], chain);
	if (shape.indirect) {
		struct vring_desc *table = ring->slots[head].table;

		for (uint16_t i = 0; i < count; i++) {
			if (i + 1 < count)
				link_to(&chain[i], (uint16_t)(i + 1));
			table[i] = chain[i];
		}
		chain[0] = describe(ring, table, count * sizeof(*table), VRING_DESC_F_INDIRECT);
		count = 1;
	}
	if (count > ring->free_count)
		return -EAGAIN;
	for (uint16_t i = 0; i < count; i++) {
		last = ring->free_head;
		ring->free_head = ring->heads[last].next;
		if (i + 1 < count)
			link_to(&chain[i], ring->free_head);
		ring->vring.desc[last] = chain[i];
	}
	ring->heads[head].request = request;
	ring->heads[head].last = last;
	ring->heads[head].count = count;
	ring->free_count -= count;
	ring->inflight_count++;
	ring->vring.avail->ring[ring->next_avail++ & (ring->vring.num - 1)] = head;
	return 0;
}

bool driver_ring_publish(struct driver_ring *ring, bool event_index)
{
	uint16_t before = ring->kicked_avail,
		 *wanted_at = (uint16_t *)&ring->vring.used->ring[ring->vring.num];

	if (before == ring->next_avail)
		return false;
	ring->kicked_avail = ring->next_avail;
	/* Sequentially consistent: either the back end sees the index, or we see that it sleeps. */
	__atomic_store_n(&ring->vring.avail->idx, ring->next_avail, __ATOMIC_SEQ_CST);
	if (event_index)
		return vring_need_event(__atomic_load_n(wanted_at, __ATOMIC_SEQ_CST), ring->next_avail,
					before);
	return !(__atomic_load_n(&ring->vring.used->flags, __ATOMIC_SEQ_CST) & VRING_USED_F_NO_NOTIFY);
}

static int result_of(uint8_t status)
{
	switch (status) {
	case VIRTIO_BLK_S_OK:
		return 0;
	case VIRTIO_BLK_S_IOERR:
		return -EIO;
	case VIRTIO_BLK_S_UNSUPP:
		return -EOPNOTSUPP;
	default:
		return -EPROTO;
	}
}

int driver_ring_take(struct driver_ring *ring, struct vhost_request **out)
{
	struct vring_used_elem used;
	struct driver_head *head;

	if (__atomic_load_n(&ring->vring.used->idx, __ATOMIC_ACQUIRE) == ring->next_used)
		return 0;
	used = ring->vring.used->ring[ring->next_used++ & (ring->vring.num - 1)];
	if (used.id >= ring->vring.num || !ring->heads[used.id].request)
		return -EPROTO;
	head = &ring->heads[used.id];
	*out = head->request;
	head->request->res = result_of(ring->slots[used.id].status);
	head->request->used_bytes = used.len;
	head->request = NULL;
	ring->heads[head->last].next = ring->free_head;
	ring->free_head = (uint16_t)used.id;
	ring->free_count += head->count;
	ring->inflight_count--;
	return 1;
}

bool driver_ring_arm(struct driver_ring *ring)
{
	__atomic_store_n(&vring_used_event(&ring->vring), ring->next_used, __ATOMIC_SEQ_CST);
	return __atomic_load_n(&ring->vring.used->idx, __ATOMIC_SEQ_CST) != ring->next_used;
}
