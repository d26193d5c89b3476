/* Walks and fills split rings (virtio 1.2, section 2.7) on the loop's thread. A bad ring gives an error. */
#include "vhost/virtq.h"

#include <inttypes.h>
#include <string.h>

#define LOAD(place, order) __atomic_load_n(&(place), __ATOMIC_##order)
#define STORE(place, value, order) __atomic_store_n(&(place), value, __ATOMIC_##order)

enum {
	/* Requests prefetched at once: enough to overlap their cache misses, and half of a turn's budget. */
	PREFETCH_MAX = 32
};

/* The ring's descriptors, or an indirect table. */
struct descriptor_table {
	const uint8_t *data; /* NULL if the table spans memory regions */
	uint64_t guest_address;
	uint32_t count;
	bool indirect;
};

int virtq_map(struct virtq *virtq, struct memory *memory, const struct vhost_ring_addresses *addresses,
	      uint32_t size, struct err *err)
{
	/* Both rings have flags and an index in front, and an event index behind. */
	const uint64_t fixed_bytes = 3 * sizeof(uint16_t);
	void *desc = memory_at_front_address(memory, addresses->desc, size * sizeof(struct vring_desc));
	void *avail =
		memory_at_front_address(memory, addresses->avail, fixed_bytes + size * sizeof(uint16_t));
	void *used = memory_at_front_address(memory, addresses->used,
					     fixed_bytes + size * sizeof(struct vring_used_elem));

	if (!desc || !avail || !used)
		return err_set(err, -EFAULT, "the ring is outside the guest's memory");
	if ((uintptr_t)desc % VRING_DESC_ALIGN_SIZE || (uintptr_t)avail % VRING_AVAIL_ALIGN_SIZE ||
	    (uintptr_t)used % VRING_USED_ALIGN_SIZE)
		return err_set(err, -EINVAL, "the ring is misaligned");
	memory_incref(memory);
	memory_decref(virtq->memory);
	virtq->memory = memory;
	virtq->vring = (struct vring){ size, desc, avail, used };
	virtq->used_guest_address = addresses->used_guest_address;
	return 0;
}

void virtq_unmap(struct virtq *virtq)
{
	memory_decref(virtq->memory);
	virtq->memory = NULL;
	virtq->vring = (struct vring){ 0 };
}

uint16_t virtq_read_used_index(const struct virtq *virtq)
{
	return LOAD(virtq->vring.used->idx, RELAXED);
}

uint16_t virtq_read_avail_index(const struct virtq *virtq)
{
	return LOAD(virtq->vring.avail->idx, ACQUIRE);
}

static uint16_t head_at(const struct virtq *virtq, uint32_t index)
{
	return LOAD(virtq->vring.avail->ring[index & (virtq->vring.num - 1)], RELAXED);
}

/* The guest wrote the requests' headers on another core. Prefetching them together overlaps the misses. */
static void prefetch_requests(const struct virtq *virtq, uint32_t count)
{
	for (uint32_t i = 0; i < count; i++) {
		uint32_t head = head_at(virtq, virtq->next_avail + i) & (virtq->vring.num - 1);
		uint64_t len = 1;

		__builtin_prefetch(
			memory_at(virtq->memory, LOAD(virtq->vring.desc[head].addr, RELAXED), &len));
	}
}

int virtq_peek(struct virtq *virtq, uint16_t *head, struct err *err)
{
	if (virtq->known_avail == virtq->next_avail) {
		uint16_t waiting = (uint16_t)(virtq_read_avail_index(virtq) - virtq->next_avail);

		if (!waiting)
			return 0;
		if (waiting > virtq->vring.num)
			return err_set(err, -EINVAL, "the guest offers %u requests in a ring of %u", waiting,
				       virtq->vring.num);
		waiting = MIN(waiting, PREFETCH_MAX);
		virtq->known_avail = (uint16_t)(virtq->next_avail + waiting);
		prefetch_requests(virtq, waiting);
	}
	*head = head_at(virtq, virtq->next_avail);
	return 1;
}

static int outside_memory(uint64_t guest_address, struct err *err)
{
	return err_set(err, -EFAULT, "address %#" PRIx64 " is outside the guest's memory", guest_address);
}

static int too_long(const struct chain *chain, struct err *err)
{
	return err_set(err, -E2BIG, "a descriptor chain loops, or has over %u buffers", chain->capacity);
}

static int read_descriptor(const struct memory *memory, const struct descriptor_table *table, uint32_t index,
			   struct vring_desc *desc, struct err *err)
{
	uint64_t within = index * sizeof(*desc);

	if (index >= table->count)
		return err_set(err, -EINVAL, "descriptor %u is outside a table of %u", index, table->count);
	if (table->data)
		memcpy(desc, table->data + within, sizeof(*desc));
	else if (!memory_read(memory, table->guest_address + within, desc, sizeof(*desc)))
		return outside_memory(table->guest_address + within, err);
	/* Keeps the compiler from reading the guest's copy again after we have checked ours. */
	__atomic_signal_fence(__ATOMIC_SEQ_CST);
	return 0;
}

static int enter_table(const struct memory *memory, const struct vring_desc *desc,
		       struct descriptor_table *table, struct err *err)
{
	uint64_t len = desc->len;
	const uint8_t *data = memory_at(memory, desc->addr, &len);

	if (table->indirect || (desc->flags & VRING_DESC_F_NEXT))
		return err_set(err, -EINVAL,
			       "an indirect descriptor is nested, or not the last of its chain");
	if (!desc->len || desc->len % sizeof(*desc))
		return err_set(err, -EINVAL, "an indirect table cannot have %u bytes", desc->len);
	if (!data)
		return outside_memory(desc->addr, err);
	*table = (struct descriptor_table){ len == desc->len ? data : NULL, desc->addr,
					    (uint32_t)(desc->len / sizeof(*desc)), true };
	return 0;
}

static int add_buffer(const struct memory *memory, const struct vring_desc *desc, struct chain *chain,
		      struct err *err)
{
	bool writable = desc->flags & VRING_DESC_F_WRITE;

	if (!writable && chain->writable_bytes)
		return err_set(err, -EINVAL, "a readable descriptor follows a writable one");
	for (uint64_t done = 0, step; done < desc->len; done += step) {
		uint8_t *data;

		step = desc->len - done;
		data = memory_at(memory, desc->addr + done, &step);
		if (!data)
			return outside_memory(desc->addr + done, err);
		if (chain->count == chain->capacity)
			return too_long(chain, err);
		chain->iov[chain->count++] = (struct iovec){ data, step };
	}
	if (writable) {
		chain->writable_bytes += desc->len;
	} else {
		chain->readable_bytes += desc->len;
		chain->readable_count = chain->count;
	}
	return 0;
}

int virtq_walk(const struct virtq *virtq, uint16_t head, struct chain *chain, struct err *err)
{
	struct descriptor_table table = { .data = (const uint8_t *)virtq->vring.desc,
					  .count = virtq->vring.num };
	uint32_t index = head;

	chain->readable_count = chain->count = 0;
	chain->readable_bytes = chain->writable_bytes = 0;
	for (unsigned steps = 0; steps <= chain->capacity; steps++) {
		struct vring_desc desc;
		int rc = read_descriptor(virtq->memory, &table, index, &desc, err);

		if (rc < 0)
			return rc;
		if (desc.flags & VRING_DESC_F_INDIRECT) {
			rc = enter_table(virtq->memory, &desc, &table, err);
			index = 0;
		} else {
			rc = add_buffer(virtq->memory, &desc, chain, err);
			if (!(desc.flags & VRING_DESC_F_NEXT))
				return rc;
			index = desc.next;
		}
		if (rc < 0)
			return rc;
	}
	return too_long(chain, err);
}

static void log_used(const struct virtq *virtq, const void *field, size_t len)
{
	if (virtq->log)
		dirty_log_set(virtq->log,
			      virtq->used_guest_address + ((uintptr_t)field - (uintptr_t)virtq->vring.used),
			      len);
}

void virtq_push(struct virtq *virtq, uint16_t head, uint32_t written_bytes)
{
	struct vring_used_elem *used = &virtq->vring.used->ring[virtq->next_used++ & (virtq->vring.num - 1)];

	*used = (struct vring_used_elem){ head, written_bytes };
	log_used(virtq, used, sizeof(*used));
}

/*
 * Stores to the used ring. The store and the caller's next load are sequentially consistent, so either the
 * guest sees our store or we see the guest's. Otherwise a kick or an interrupt could be lost.
 */
static void store_used(const struct virtq *virtq, uint16_t *field, uint16_t value)
{
	STORE(*field, value, SEQ_CST);
	log_used(virtq, field, sizeof(*field));
}

bool virtq_publish(struct virtq *virtq)
{
	uint16_t before = virtq->published_used;

	virtq->published_used = virtq->next_used;
	store_used(virtq, &virtq->vring.used->idx, virtq->next_used);
	if (virtq->event_index)
		return vring_need_event(LOAD(vring_used_event(&virtq->vring), SEQ_CST), virtq->next_used,
					before);
	return !(LOAD(virtq->vring.avail->flags, SEQ_CST) & VRING_AVAIL_F_NO_INTERRUPT);
}

/* With an event index there is nothing to do: the guest kicks only when it passes the index we last set. */
void virtq_refuse_kicks(struct virtq *virtq)
{
	if (!virtq->event_index)
		store_used(virtq, &virtq->vring.used->flags, VRING_USED_F_NO_NOTIFY);
}

bool virtq_ask_for_kicks(struct virtq *virtq)
{
	if (virtq->event_index)
		store_used(virtq, (uint16_t *)&virtq->vring.used->ring[virtq->vring.num], virtq->next_avail);
	else
		store_used(virtq, &virtq->vring.used->flags, 0);
	return LOAD(virtq->vring.avail->idx, SEQ_CST) != virtq->next_avail;
}
