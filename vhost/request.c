/*
 * The virtio-blk device (virtio 1.2, section 5.2): turns a descriptor chain into a checked vhost_io, on the
 * loop's thread. The chain is read as a stream of bytes, wherever its descriptors begin and end. An invalid
 * request gets an error status, and the connection goes on.
 */
#include "vhost/backend.h"

#include <linux/virtio_config.h>
#include <string.h>

#include "base/check.h"
#include "base/iov.h"
#include "base/mem.h"

enum {
	SEG_MAX = 126,		    /* with the header and the status, fits QEMU's default ring of 128 */
	SECTORS_PER_BLOCK_LOG2 = 3, /* guests are told to prefer blocks of 4 KiB */
	GOES_TO_OWNER = 0xff,	    /* request->status until the owner has completed the request */
};

/* Some of a chain's buffers. */
struct span {
	struct iovec *iov;
	size_t count;
	uint64_t len;
};

uint64_t disk_features(const struct vhost_server *server)
{
	/*
	 * A read-only disk offers the features for writing too, since Cloud Hypervisor sends the features
	 * that it negotiated before when it reconnects.
	 */
	return VHOST_BIT(VIRTIO_F_VERSION_1) | VHOST_BIT(VIRTIO_RING_F_INDIRECT_DESC) |
	       VHOST_BIT(VIRTIO_RING_F_EVENT_IDX) | VHOST_BIT(VIRTIO_BLK_F_SEG_MAX) |
	       VHOST_BIT(VIRTIO_BLK_F_BLK_SIZE) | VHOST_BIT(VIRTIO_BLK_F_TOPOLOGY) |
	       VHOST_BIT(VIRTIO_BLK_F_FLUSH) | VHOST_BIT(VIRTIO_BLK_F_MQ) | VHOST_BIT(VIRTIO_BLK_F_DISCARD) |
	       VHOST_BIT(VIRTIO_BLK_F_WRITE_ZEROES) | VHOST_BIT(VHOST_FEATURE_PROTOCOL) |
	       VHOST_BIT(VHOST_FEATURE_LOG_ALL) | (server->config.read_only ? VHOST_BIT(VIRTIO_BLK_F_RO) : 0);
}

struct virtio_blk_config disk_config(const struct vhost_server *server)
{
	return (struct virtio_blk_config){
		.capacity = SHARED_LOAD(server->config.size_bytes) / VHOST_SECTOR_BYTES,
		.seg_max = SEG_MAX,
		.blk_size = VHOST_SECTOR_BYTES, /* SeaBIOS skips a disk with any other size */
		.physical_block_exp = SECTORS_PER_BLOCK_LOG2,
		.min_io_size = 1 << SECTORS_PER_BLOCK_LOG2,
		.wce = 1,
		.num_queues = VHOST_QUEUES_MAX,
		.max_discard_sectors = VHOST_ZERO_BYTES_MAX / VHOST_SECTOR_BYTES,
		.max_discard_seg = 1,
		.discard_sector_alignment = 1 << SECTORS_PER_BLOCK_LOG2,
		.max_write_zeroes_sectors = VHOST_ZERO_BYTES_MAX / VHOST_SECTOR_BYTES,
		.max_write_zeroes_seg = 1,
		.write_zeroes_may_unmap = 1,
	};
}

int request_check(const struct chain *chain, struct err *err)
{
	if (chain->readable_bytes < sizeof(struct virtio_blk_outhdr) || !chain->writable_bytes)
		return err_set(err, -EINVAL, "a request lacks its header or its status byte");
	return 0;
}

static inline void take_front(struct span *span, void *out, size_t len)
{
	span->len -= len;
	if (span->iov->iov_len == len) {
		memcpy(out, span->iov->iov_base, len);
		span->iov++;
		span->count--;
		len = 0;
	}
	for (size_t done = 0, step; done < len; done += step) {
		step = MIN(len - done, span->iov->iov_len);
		memcpy((uint8_t *)out + done, span->iov->iov_base, step);
		*span->iov =
			(struct iovec){ (uint8_t *)span->iov->iov_base + step, span->iov->iov_len - step };
		if (!span->iov->iov_len) {
			span->iov++;
			span->count--;
		}
	}
	/* Keeps the compiler from reading the guest's copy again after we have checked ours. */
	__atomic_signal_fence(__ATOMIC_SEQ_CST);
}

static uint8_t *take_last_byte(struct span *span)
{
	struct iovec *last = &span->iov[span->count - 1];

	span->len--;
	span->count -= --last->iov_len == 0;
	return (uint8_t *)last->iov_base + last->iov_len;
}

static void copy_buffer_list(struct vhost_server *server, struct request *request, struct span data)
{
	struct iovec *iov = request->inline_iov;

	if (data.count > REQUEST_POOLED_IOVS)
		iov = mem_alloc(data.count * sizeof(*iov));
	else if (data.count > REQUEST_INLINE_IOVS)
		iov = pool_take(&server->long_iovs);
	for (size_t i = 0; i < data.count; i++)
		iov[i] = data.iov[i];
	request->io.iov = iov;
	request->io.iov_count = data.count;
}

static uint8_t set_range(const struct vhost_server *server, struct vhost_io *io, enum vhost_io_kind kind,
			 uint64_t sector, uint64_t len)
{
	if (len % VHOST_SECTOR_BYTES ||
	    !range_fits(sector, len / VHOST_SECTOR_BYTES,
			SHARED_LOAD(server->config.size_bytes) / VHOST_SECTOR_BYTES) ||
	    (kind != VHOST_IO_READ && server->config.read_only))
		return VIRTIO_BLK_S_IOERR;
	io->kind = kind;
	io->offset_bytes = sector * VHOST_SECTOR_BYTES;
	io->len_bytes = len;
	return len ? GOES_TO_OWNER : VIRTIO_BLK_S_OK;
}

static inline uint8_t parse_transfer(struct vhost_server *server, struct request *request,
				     enum vhost_io_kind kind, uint64_t sector, struct span data)
{
	uint8_t status;

	/* Section 2.7.5.2 forbids a longer chain, and the used ring could not report its length. */
	if (data.len > UINT32_MAX)
		return VIRTIO_BLK_S_IOERR;
	status = set_range(server, &request->io, kind, sector, data.len);
	if (status != GOES_TO_OWNER)
		return status;
	if (data.len > VHOST_IO_BYTES_MAX)
		pieces_begin(request, data.iov, data.count);
	else
		copy_buffer_list(server, request, data);
	request->charged_bytes = (uint32_t)MIN(data.len, VHOST_IO_BYTES_MAX);
	request->fills_data = kind == VHOST_IO_READ;
	if (request->fills_data)
		request->written_bytes = (uint32_t)data.len + 1;
	return status;
}

static uint8_t parse_zero(const struct vhost_server *server, struct request *request, uint32_t type,
			  struct span data)
{
	uint32_t known_flags = type == VIRTIO_BLK_T_WRITE_ZEROES ? VIRTIO_BLK_WRITE_ZEROES_FLAG_UNMAP : 0;
	struct virtio_blk_discard_write_zeroes range;
	uint8_t status;

	if (!data.len || data.len % sizeof(range))
		return VIRTIO_BLK_S_IOERR;
	if (data.len > sizeof(range))
		return VIRTIO_BLK_S_UNSUPP;
	take_front(&data, &range, sizeof(range));
	if (range.flags & ~known_flags)
		return VIRTIO_BLK_S_UNSUPP;
	status = set_range(server, &request->io, VHOST_IO_ZERO, range.sector,
			   (uint64_t)range.num_sectors * VHOST_SECTOR_BYTES);
	/* The standard holds a driver to the number of ranges that we advertise, but not to their length. */
	if (request->io.len_bytes > VHOST_ZERO_BYTES_MAX)
		pieces_begin(request, NULL, 0);
	return status;
}

static uint8_t answer_id(struct vhost_server *server, struct request *request, struct span room)
{
	struct iov_cursor cursor = iov_cursor_of(room.iov, room.count);
	size_t len = MIN(room.len, sizeof(server->id));

	if (room.len > VHOST_IO_BYTES_MAX)
		return VIRTIO_BLK_S_IOERR;
	iov_scatter(&cursor, 0, server->id, len);
	copy_buffer_list(server, request, room);
	request->fills_data = true;
	request->written_bytes = (uint32_t)len + (len == room.len);
	return VIRTIO_BLK_S_OK;
}

static uint8_t parse(struct vhost_server *server, struct request *request, struct span readable,
		     struct span writable)
{
	struct virtio_blk_outhdr header;

	take_front(&readable, &header, sizeof(header));
	switch (header.type) {
	case VIRTIO_BLK_T_IN:
		return readable.len ? VIRTIO_BLK_S_IOERR
				    : parse_transfer(server, request, VHOST_IO_READ, header.sector, writable);
	case VIRTIO_BLK_T_OUT:
		return writable.len
			       ? VIRTIO_BLK_S_IOERR
			       : parse_transfer(server, request, VHOST_IO_WRITE, header.sector, readable);
	case VIRTIO_BLK_T_FLUSH:
		request->io.kind = VHOST_IO_FLUSH;
		return server->config.read_only ? VIRTIO_BLK_S_OK : GOES_TO_OWNER;
	case VIRTIO_BLK_T_DISCARD:
	case VIRTIO_BLK_T_WRITE_ZEROES:
		return parse_zero(server, request, header.type, readable);
	case VIRTIO_BLK_T_GET_ID:
		return answer_id(server, request, writable);
	default:
		return VIRTIO_BLK_S_UNSUPP;
	}
}

uint64_t request_start(struct queue *queue, uint16_t head, struct chain *chain)
{
	struct vhost_server *server = queue->connection->server;
	struct request *request = pool_take(&server->requests);
	struct span readable = { chain->iov, chain->readable_count, chain->readable_bytes };
	struct span writable = { chain->iov + chain->readable_count, chain->count - chain->readable_count,
				 chain->writable_bytes };
	uint64_t len;

	request->io = (struct vhost_io){
		.write_through = !connection_has_feature(queue->connection, VIRTIO_BLK_F_FLUSH),
		.scratch = request->scratch,
		.thread = server->config.thread,
	};
	request->queue = queue;
	request->memory = memory_incref(queue->virtq.memory);
	request->head = head;
	request->status_byte = take_last_byte(&writable);
	request->fills_data = false;
	/*
	 * The used length counts from the first writable byte, so it covers the status only if nothing is
	 * skipped.
	 */
	request->written_bytes = writable.len == 0;
	request->charged_bytes = 0;
	request->pieces = NULL;
	if (chain->capacity > CHAIN_USUAL_MAX)
		queue->connection->long_request = request;
	request->status = parse(server, request, readable, writable);
	len = request->charged_bytes;
	queue->request_count++;
	server->inflight_count++;
	server->inflight_bytes += len;
	if (request->status == GOES_TO_OWNER)
		server->config.submit(server->config.owner, &request->io);
	else
		queue_finish_request(queue, request);
	return len;
}

void vhost_io_done(struct vhost_io *io, int res)
{
	struct request *request = container_of(io, struct request, io);

	ASSERT(request->status == GOES_TO_OWNER);
	if (res >= 0 && io->has_next) {
		pieces_continue(request);
		return;
	}
	request->status = (uint8_t)(res < 0 ? VIRTIO_BLK_S_IOERR : VIRTIO_BLK_S_OK);
	if (res < 0 && request->fills_data)
		request->written_bytes = 0;
	queue_finish_request(request->queue, request);
}

void request_log_data(const struct request *request, struct mapping *log)
{
	for (size_t i = 0; log && request->fills_data && i < request->io.iov_count; i++)
		dirty_log_set_buffer(log, request->memory, request->io.iov[i].iov_base,
				     request->io.iov[i].iov_len);
}

uint32_t request_answer(struct request *request, struct mapping *log)
{
	*request->status_byte = request->status;
	if (log) {
		/* Even a read that failed may have filled some of its buffers. */
		request_log_data(request, log);
		dirty_log_set_buffer(log, request->memory, request->status_byte, 1);
	}
	return request->written_bytes;
}

void request_free(struct request *request)
{
	struct vhost_server *server = request->queue->connection->server;

	ASSERT(request->queue->request_count > 0 && server->inflight_bytes >= request->charged_bytes);
	request->queue->request_count--;
	server->inflight_count--;
	server->inflight_bytes -= request->charged_bytes;
	if (request->pieces)
		free(request->pieces);
	else if (request->io.iov_count > REQUEST_POOLED_IOVS)
		free((void *)request->io.iov);
	else if (request->io.iov_count > REQUEST_INLINE_IOVS)
		pool_give(&server->long_iovs, (void *)request->io.iov);
	memory_decref(request->memory);
	pool_give(&server->requests, request);
	if (server->move.to.loop && !server->inflight_count)
		timer_start(server->loop, &server->move.deadline, 0);
}
