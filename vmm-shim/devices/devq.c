/* Walks descriptor chains. Each descriptor is copied out of guest memory once, and then checked. */
#include "vmm-shim/devices/devq.h"

static bool refuse(struct devq *queue, const char *fault)
{
	queue->fault = fault;
	return false;
}

bool devq_open(struct devq *queue, const struct ram *ram)
{
	const struct devq_state *state = &queue->state;
	uint64_t size = state->size;
	struct vring_desc *desc;

	if (size == 0 || size > DEVQ_SIZE_MAX || !powerof2(size))
		return refuse(queue, "a queue's size is not a power of two within the limit");
	if (state->desc_addr % VRING_DESC_ALIGN_SIZE || state->avail_addr % VRING_AVAIL_ALIGN_SIZE ||
	    state->used_addr % VRING_USED_ALIGN_SIZE)
		return refuse(queue, "a ring is misaligned");
	desc = ram_at(ram, state->desc_addr, size * sizeof(*desc));
	queue->avail = ram_at(ram, state->avail_addr, devq_avail_bytes(queue));
	queue->used = ram_at(ram, state->used_addr, devq_used_bytes(queue));
	if (!desc || !queue->avail || !queue->used)
		return refuse(queue, "a ring lies outside guest memory");
	queue->desc = desc;
	queue->ram = ram;
	queue->published = state->next_used;
	queue->fault = NULL;
	return true;
}

static bool add_buffer(struct devq *queue, struct devq_chain *chain, const struct vring_desc *desc)
{
	struct iovec buffer = { ram_at(queue->ram, desc->addr, desc->len), desc->len };

	if (desc->flags & VRING_DESC_F_INDIRECT)
		return refuse(queue, "an indirect descriptor, which was not offered");
	if (!buffer.iov_base)
		return refuse(queue, "a buffer lies outside guest memory");
	chain->iov[chain->readable.count + chain->writable.count] = buffer;
	if (desc->flags & VRING_DESC_F_WRITE) {
		chain->writable.count++;
		chain->writable_bytes += buffer.iov_len;
		return true;
	}
	if (chain->writable.count)
		return refuse(queue, "a readable buffer follows a writable one");
	chain->readable.count++;
	chain->writable.iov++;
	chain->readable_bytes += buffer.iov_len;
	return true;
}

static bool walk(struct devq *queue, struct devq_chain *chain)
{
	uint16_t index = chain->head;

	chain->readable = chain->writable = iov_cursor_of(chain->iov, 0);
	chain->readable_bytes = chain->writable_bytes = 0;
	for (uint32_t steps = 0; steps < queue->state.size; steps++) {
		struct vring_desc desc;

		if (index >= queue->state.size)
			return refuse(queue, "a descriptor's index is outside the ring");
		desc = *(volatile struct vring_desc *)&queue->desc[index];
		if (!add_buffer(queue, chain, &desc))
			return false;
		if (!(desc.flags & VRING_DESC_F_NEXT))
			return true;
		index = desc.next;
	}
	return refuse(queue, "a descriptor chain loops");
}

bool devq_pop(struct devq *queue, struct devq_chain *chain)
{
	struct devq_state *state = &queue->state;
	uint16_t waiting;

	if (!queue->desc || queue->fault)
		return false;
	waiting = (uint16_t)(__atomic_load_n(&queue->avail->idx, __ATOMIC_ACQUIRE) - state->next_avail);
	if (waiting == 0)
		return false;
	if (waiting > state->size)
		return refuse(queue, "more requests than the ring holds");
	chain->head = __atomic_load_n(&queue->avail->ring[state->next_avail % state->size], __ATOMIC_RELAXED);
	if (!walk(queue, chain))
		return false;
	state->next_avail++;
	return true;
}

void devq_unpop(struct devq *queue)
{
	queue->state.next_avail--;
}

void devq_record_written(const struct devq *queue, const struct devq_chain *chain, size_t written_bytes)
{
	const struct iovec *buffer = chain->iov + chain->readable.count;

	for (size_t left = MIN(written_bytes, chain->writable_bytes); left > 0; buffer++) {
		size_t len = MIN(left, buffer->iov_len);

		ram_record_written(queue->ram, buffer->iov_base, len);
		left -= len;
	}
}

void devq_push(struct devq *queue, const struct devq_chain *chain, size_t written_bytes)
{
	devq_record_written(queue, chain, written_bytes);
	queue->used->ring[queue->state.next_used++ % queue->state.size] =
		(struct vring_used_elem){ .id = chain->head, .len = (uint32_t)written_bytes };
}

void devq_rewind(struct devq *queue, uint16_t count)
{
	queue->state.next_avail -= count;
	queue->state.next_used -= count;
}

bool devq_publish(struct devq *queue)
{
	if (!queue->desc || queue->published == queue->state.next_used)
		return false;
	queue->published = queue->state.next_used;
	/*
	 * The driver clears its flag and then reads the index, so we must store the index before we read the
	 * flag. Otherwise each side could miss the other's write, and an interrupt would be lost.
	 */
	__atomic_store_n(&queue->used->idx, queue->published, __ATOMIC_SEQ_CST);
	return !(__atomic_load_n(&queue->avail->flags, __ATOMIC_SEQ_CST) & VRING_AVAIL_F_NO_INTERRUPT);
}

int devq_slice(const struct iov_cursor *buffers, size_t off, size_t len, struct iovec *out)
{
	int count = 0;

	for (size_t i = 0; i < buffers->count && len > 0; i++) {
		const struct iovec *buffer = &buffers->iov[i];
		size_t skipped = MIN(off, buffer->iov_len);
		size_t taken = MIN(len, buffer->iov_len - skipped);

		if (taken)
			out[count++] = (struct iovec){ (char *)buffer->iov_base + skipped, taken };
		off -= skipped;
		len -= taken;
	}
	return count;
}
