/*
 * The handlers of vhost-user messages, on the loop's thread. A handler that needs a stopped queue halts it
 * and returns MESSAGE_WAITS before it changes any setting, and is called again once the queue has drained. An
 * error ends the connection.
 */
#include "vhost/backend.h"

#include <inttypes.h>
#include <string.h>

#include "base/mem.h"

#define OFFERED_PROTOCOL                                                               \
	(VHOST_BIT(VHOST_PROTOCOL_MQ) | VHOST_BIT(VHOST_PROTOCOL_LOG_SHMFD) |          \
	 VHOST_BIT(VHOST_PROTOCOL_REPLY_ACK) | VHOST_BIT(VHOST_PROTOCOL_BACKEND_REQ) | \
	 VHOST_BIT(VHOST_PROTOCOL_CONFIG) | VHOST_BIT(VHOST_PROTOCOL_INFLIGHT) |       \
	 VHOST_BIT(VHOST_PROTOCOL_MEM_SLOTS) | VHOST_BIT(VHOST_PROTOCOL_DEVICE_STATE))
#define CONFIG_ALIAS_OFFSET 0x100 /* where Cloud Hypervisor, up to version 50, looks for offset 0 */
#define PAYLOAD_BYTES(member) ((uint32_t)sizeof(((union vhost_payload *)NULL)->member))
#define INFLIGHT_UNPADDED_BYTES ((uint32_t)offsetof(struct vhost_inflight_shape, padding))

/* The message that is being handled. A handler writes its reply over the payload. */
struct exchange {
	struct connection *connection;
	struct vhost_message *message;
	union vhost_payload *payload;
	struct queue *queue; /* the queue that the message names, if any */
	uint32_t reply_bytes;
	int reply_fd;
	struct err *err;
};

static int reply_number(struct exchange *x, uint64_t number)
{
	x->payload->number = number;
	x->reply_bytes = sizeof(number);
	return 0;
}

static int need_fds(struct exchange *x, size_t count)
{
	if (x->message->fd_count != count)
		return err_set(x->err, -EINVAL, "it came with %zu descriptors instead of %zu",
			       x->message->fd_count, count);
	return 0;
}

static int take_fd(struct exchange *x)
{
	int fd = x->message->fd_count ? x->message->fds[0] : -1;

	x->message->fds[0] = -1;
	return fd;
}

static int ignore(struct exchange *x)
{
	(void)x;
	return 0;
}

static int get_features(struct exchange *x)
{
	return reply_number(x, disk_features(x->connection->server));
}

/* QEMU passes on feature bits from the guest that we never offered, so those are ignored. */
static int set_features(struct exchange *x)
{
	x->connection->features = x->payload->number & disk_features(x->connection->server);
	return 0;
}

static int get_protocol(struct exchange *x)
{
	return reply_number(x, OFFERED_PROTOCOL);
}

static int set_protocol(struct exchange *x)
{
	x->connection->protocol = x->payload->number & OFFERED_PROTOCOL;
	return 0;
}

static int get_queue_count(struct exchange *x)
{
	return reply_number(x, VHOST_QUEUES_MAX);
}

static int get_slot_count(struct exchange *x)
{
	return reply_number(x, MEMORY_REGIONS_MAX);
}

static int set_backend_channel(struct exchange *x)
{
	if (need_fds(x, 1) < 0)
		return x->err->code;
	cleanup_close(&x->connection->backend_fd);
	x->connection->backend_fd = take_fd(x);
	return 0;
}

static int get_config(struct exchange *x)
{
	struct vhost_server *server = x->connection->server;
	struct virtio_blk_config config = disk_config(server);
	uint32_t offset = x->payload->config.offset, size = x->payload->config.size;

	if (size > VHOST_CONFIG_BYTES_MAX)
		return err_set(x->err, -EINVAL, "it asks for %u bytes; the limit is %d", size,
			       VHOST_CONFIG_BYTES_MAX);
	if (offset == CONFIG_ALIAS_OFFSET)
		offset = 0;
	memset(x->payload->config.bytes, 0, size);
	if (offset < sizeof(config))
		memcpy(x->payload->config.bytes, (uint8_t *)&config + offset,
		       MIN(size, sizeof(config) - offset));
	if (offset == 0)
		x->connection->told_size_bytes = SHARED_LOAD(server->config.size_bytes);
	x->reply_bytes = VHOST_CONFIG_HEADER_BYTES + size;
	return 0;
}

static int set_memory_table(struct exchange *x)
{
	struct connection *connection = x->connection;
	uint32_t count = x->payload->table.count;
	struct memory *memory;
	int rc = need_fds(x, count);

	if (rc < 0)
		return rc;
	if (x->message->header.payload_bytes < VHOST_TABLE_HEADER_BYTES + count * sizeof(struct vhost_region))
		return err_set(x->err, -EINVAL, "it is too short for %u regions", count);
	memory = memory_new();
	for (uint32_t i = 0; i < count && rc == 0; i++)
		rc = memory_add(&memory, &connection->server->account, &x->payload->table.regions[i],
				x->message->fds[i], x->err);
	memory_decref(rc < 0 ? memory : connection->memory);
	if (rc == 0)
		connection->memory = memory;
	return rc;
}

static int add_region(struct exchange *x)
{
	if (need_fds(x, 1) < 0)
		return x->err->code;
	return memory_add(&x->connection->memory, &x->connection->server->account, &x->payload->slot.region,
			  x->message->fds[0], x->err);
}

static int remove_region(struct exchange *x)
{
	connection_expect_remap(x->connection);
	return memory_remove(&x->connection->memory, &x->payload->slot.region, x->err);
}

static int replace_mapping(struct exchange *x, struct mapping **mapping, uint64_t file_offset,
			   uint64_t size_bytes)
{
	struct mapping *fresh = NULL;

	if (size_bytes &&
	    (need_fds(x, 1) < 0 || mapping_open(&x->connection->server->account, x->message->fds[0],
						file_offset, size_bytes, &fresh, x->err) < 0))
		return x->err->code;
	mapping_decref(*mapping);
	*mapping = fresh;
	return 0;
}

static int set_log(struct exchange *x)
{
	list_each(queue, &x->connection->queues, struct queue, link)
		queue->virtq.log = NULL; /* connection_update, which follows every message, sets it again */
	x->reply_bytes = PAYLOAD_BYTES(log);
	return replace_mapping(x, &x->connection->log, x->payload->log.file_offset,
			       x->payload->log.size_bytes);
}

static int get_inflight(struct exchange *x)
{
	x->reply_fd = inflight_create(&x->payload->inflight, x->err);
	x->reply_bytes = PAYLOAD_BYTES(inflight);
	return MIN(x->reply_fd, 0);
}

static int set_inflight(struct exchange *x)
{
	const struct vhost_inflight_shape *shape = &x->payload->inflight;
	bool stopped = true;
	int rc = inflight_check_shape(shape, x->err);

	if (rc < 0)
		return rc;
	list_each(queue, &x->connection->queues, struct queue, link)
		stopped &= queue_halt(queue);
	if (!stopped)
		return MESSAGE_WAITS;
	x->connection->inflight_shape = *shape;
	return replace_mapping(x, &x->connection->inflight, shape->file_offset, shape->size_bytes);
}

static int set_ring_size(struct exchange *x)
{
	uint32_t size = x->payload->state.value;

	if (!size || size > VHOST_RING_SIZE_MAX || !powerof2(size))
		return err_set(x->err, -EINVAL, "a ring's size must be a power of two up to %d, not %u",
			       VHOST_RING_SIZE_MAX, size);
	if (!queue_halt(x->queue))
		return MESSAGE_WAITS;
	x->queue->size = size;
	return 0;
}

/* A front end switches logging by sending a running ring's addresses again. That must not stop the ring. */
static int set_ring_addresses(struct exchange *x)
{
	const struct vhost_ring_addresses *fresh = &x->payload->addresses, *old = &x->queue->addresses;

	if ((fresh->desc != old->desc || fresh->avail != old->avail || fresh->used != old->used) &&
	    !queue_halt(x->queue))
		return MESSAGE_WAITS;
	x->queue->addresses = *fresh;
	x->queue->has_addresses = true;
	return 0;
}

static int set_ring_base(struct exchange *x)
{
	if (x->queue->state == QUEUE_STOPPED)
		x->queue->virtq.next_avail = (uint16_t)x->payload->state.value;
	return 0;
}

static int stop_ring(struct exchange *x)
{
	if (!queue_halt(x->queue))
		return MESSAGE_WAITS;
	x->queue->claims_disk = false;
	x->payload->state.value = x->queue->virtq.next_avail;
	x->reply_bytes = PAYLOAD_BYTES(state);
	return queue_replace_kick(x->queue, -1, x->err);
}

/* Disabling drains the ring, since Cloud Hypervisor saves guest memory as soon as its rings are disabled. */
static int enable_ring(struct exchange *x)
{
	if (!x->payload->state.value && !queue_halt(x->queue))
		return MESSAGE_WAITS;
	x->queue->enable = x->payload->state.value ? ENABLE_ON : ENABLE_OFF;
	return 0;
}

static int set_kick(struct exchange *x)
{
	if (x->payload->number & VHOST_RING_NO_FD)
		return err_set(x->err, -EOPNOTSUPP, "a ring needs a kick descriptor");
	return need_fds(x, 1) < 0 ? x->err->code : queue_replace_kick(x->queue, take_fd(x), x->err);
}

static int set_call(struct exchange *x)
{
	int rc = need_fds(x, !(x->payload->number & VHOST_RING_NO_FD));

	if (rc == 0)
		rc = interrupt_replace(&x->queue->call, take_fd(x), x->err);
	/* An interrupt may have gone to the old descriptor, or been lost for lack of one. */
	if (x->queue->state != QUEUE_STOPPED)
		interrupt_signal(&x->queue->call);
	return rc;
}

/* A refused transfer does not end the connection: a failed snapshot must not cost the guest its disk. */
static int begin_transfer(struct exchange *x)
{
	bool begun;

	if (need_fds(x, 1) < 0)
		return x->err->code;
	begun = device_state_begin(x->connection, x->payload->transfer.direction, x->payload->transfer.phase,
				   take_fd(x));
	return reply_number(x, VHOST_STATE_NO_FD | (begun ? 0 : VHOST_STATE_FAILED));
}

static int check_transfer(struct exchange *x)
{
	return reply_number(x, device_state_check(x->connection) ? 0 : VHOST_STATE_FAILED);
}

static const struct handler {
	const char *name;
	int (*handle)(struct exchange *x);
	uint32_t min_bytes;
	uint32_t queue_mask; /* the bits of the payload's first word that name a queue */
} handlers[] = {
#define ON(id, ...) [VHOST_USER_##id] = { #id, __VA_ARGS__ }
	ON(GET_FEATURES, get_features, 0, 0),
	ON(SET_FEATURES, set_features, PAYLOAD_BYTES(number), 0),
	ON(SET_OWNER, ignore, 0, 0),
	ON(RESET_OWNER, ignore, 0, 0),
	ON(SET_MEM_TABLE, set_memory_table, VHOST_TABLE_HEADER_BYTES, 0),
	ON(SET_LOG_BASE, set_log, PAYLOAD_BYTES(log), 0),
	ON(SET_LOG_FD, ignore, 0, 0),
	ON(SET_VRING_NUM, set_ring_size, PAYLOAD_BYTES(state), UINT32_MAX),
	ON(SET_VRING_ADDR, set_ring_addresses, PAYLOAD_BYTES(addresses), UINT32_MAX),
	ON(SET_VRING_BASE, set_ring_base, PAYLOAD_BYTES(state), UINT32_MAX),
	ON(GET_VRING_BASE, stop_ring, PAYLOAD_BYTES(state), UINT32_MAX),
	ON(SET_VRING_KICK, set_kick, PAYLOAD_BYTES(number), VHOST_RING_INDEX_MASK),
	ON(SET_VRING_CALL, set_call, PAYLOAD_BYTES(number), VHOST_RING_INDEX_MASK),
	ON(SET_VRING_ERR, ignore, PAYLOAD_BYTES(number), 0),
	ON(GET_PROTOCOL_FEATURES, get_protocol, 0, 0),
	ON(SET_PROTOCOL_FEATURES, set_protocol, PAYLOAD_BYTES(number), 0),
	ON(GET_QUEUE_NUM, get_queue_count, 0, 0),
	ON(SET_VRING_ENABLE, enable_ring, PAYLOAD_BYTES(state), UINT32_MAX),
	ON(SET_BACKEND_REQ_FD, set_backend_channel, 0, 0),
	ON(GET_CONFIG, get_config, VHOST_CONFIG_HEADER_BYTES, 0),
	ON(SET_CONFIG, ignore, VHOST_CONFIG_HEADER_BYTES, 0), /* without CONFIG_WCE no field is writable */
	ON(GET_INFLIGHT_FD, get_inflight, INFLIGHT_UNPADDED_BYTES, 0),
	ON(SET_INFLIGHT_FD, set_inflight, INFLIGHT_UNPADDED_BYTES, 0),
	ON(GET_MAX_MEM_SLOTS, get_slot_count, 0, 0),
	ON(ADD_MEM_REG, add_region, PAYLOAD_BYTES(slot), 0),
	ON(REM_MEM_REG, remove_region, PAYLOAD_BYTES(slot), 0),
	ON(SET_DEVICE_STATE_FD, begin_transfer, PAYLOAD_BYTES(transfer), 0),
	ON(CHECK_DEVICE_STATE, check_transfer, 0, 0),
#undef ON
};

static struct queue *find_or_make_queue(struct connection *connection, uint32_t index)
{
	list_each(queue, &connection->queues, struct queue, link) {
		if (queue->index == index)
			return queue;
	}
	return queue_new(connection, index);
}

static int dispatch(const struct handler *handler, struct exchange *x)
{
	uint32_t index = x->payload->state.index & handler->queue_mask;

	if (x->message->header.payload_bytes < handler->min_bytes)
		return err_set(x->err, -EINVAL, "it has %u bytes instead of %u",
			       x->message->header.payload_bytes, handler->min_bytes);
	if (index >= VHOST_QUEUES_MAX)
		return err_set(x->err, -EINVAL, "it names queue %u; a disk has %d", index, VHOST_QUEUES_MAX);
	if (handler->queue_mask)
		x->queue = find_or_make_queue(x->connection, index);
	return handler->handle(x);
}

int message_handle(struct connection *connection, struct err *err)
{
	struct vhost_message *message = &connection->message;
	struct exchange x = { connection, message, &message->payload, .reply_fd = -1, .err = err };
	uint32_t id = message->header.id;
	int rc;

	if (id >= ARRAY_LEN(handlers) || !handlers[id].handle)
		return err_set(err, -EOPNOTSUPP, "message %" PRIu32 " is not supported", id);
	rc = dispatch(&handlers[id], &x);
	if (rc != 0)
		return rc < 0 ? err_prefix(err, "%s", handlers[id].name) : rc;
	if (!x.reply_bytes && (message->header.flags & VHOST_FLAG_NEED_REPLY) &&
	    connection_has_protocol(connection, VHOST_PROTOCOL_REPLY_ACK))
		reply_number(&x, 0);
	if (x.reply_bytes) {
		struct vhost_header header = { id, VHOST_FLAG_VERSION | VHOST_FLAG_REPLY, x.reply_bytes };

		rc = vhost_message_send_now(connection->socket.fd, header, x.payload, x.reply_fd, err);
	}
	cleanup_close(&x.reply_fd);
	return rc;
}
