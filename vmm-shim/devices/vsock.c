/* Moves packets between the virtqueues and the connections. vsock_stream.c has each connection's protocol. */
#include "vmm-shim/devices/vsock.h"

#include <sys/socket.h>
#include <unistd.h>

#include "base/mem.h"
#include "vmm-shim/devices/vsock_stream.h"

enum {
	QUEUE_RECEIVE,
	QUEUE_TRANSMIT,
	QUEUE_EVENT,
	QUEUES
};

enum {
	HEADER_BYTES = sizeof(struct virtio_vsock_hdr),
	/* Connections from the host get ports from here up, far above those that services listen on. */
	HOST_PORT_FIRST = 1 << 30,
	/* When this many resets are waiting to be sent, we stop taking the guest's packets. */
	REFUSALS_MAX = 64,
};

struct port_pair {
	uint32_t host, guest;
};

struct vsock {
	struct virtio device;
	struct vsock_config config;
	struct watch listener;
	struct list connections;
	size_t connection_count;
	uint32_t calls_made;
	struct list senders; /* connections with a packet for the guest, in round-robin order */
	struct port_pair refusals[REFUSALS_MAX]; /* resets to send for packets of unknown connections */
	size_t refusal_count;
	struct task pump;
	bool is_deferring;
	uint32_t deferred_port;
	bool is_resetting; /* the guest has yet to drop the connections from before a restore */
	uint16_t events_offered;
};

struct connection {
	struct vsock_stream stream;
	struct vsock *vsock;
	struct watch watch;
	struct link link, sender_link;
	bool is_never_deferred;
};

static struct vsock *vsock_of(struct virtio *device)
{
	return container_of(device, struct vsock, device);
}

static void connection_free(struct connection *connection)
{
	watch_stop(connection->vsock->device.loop, &connection->watch);
	close(connection->stream.fd);
	link_remove(&connection->link);
	link_remove(&connection->sender_link);
	connection->vsock->connection_count--;
	free(connection->stream.backlog);
	free(connection);
}

static bool is_deferred(const struct connection *connection)
{
	return connection->vsock->is_deferring && !connection->is_never_deferred &&
	       connection->stream.phase == VSOCK_REQUESTING &&
	       connection->stream.guest_port == connection->vsock->deferred_port;
}

/* Call it after each change to a stream. It updates the list of senders, and may free the connection. */
static void connection_settle(struct connection *connection)
{
	const struct vsock_stream *stream = &connection->stream;
	bool waits = is_deferred(connection);

	if (vsock_stream_is_over(stream) || (waits && stream->host_shutdown))
		connection_free(connection);
	else if (waits || !vsock_stream_has_packet(stream))
		link_remove(&connection->sender_link);
	else if (!link_is_listed(&connection->sender_link))
		list_push(&connection->vsock->senders, &connection->sender_link);
}

static void connection_ready(struct watch *watch, uint32_t events)
{
	struct connection *connection = container_of(watch, struct connection, watch);
	struct vsock *vsock = connection->vsock;

	vsock_stream_poke(&connection->stream, events);
	connection_settle(connection);
	loop_defer(vsock->device.loop, &vsock->pump);
}

/* Takes over the stream's socket. Returns NULL if there is no room for it. */
static struct connection *connection_new(struct vsock *vsock, const struct vsock_stream *stream)
{
	struct connection *connection = NEW(struct connection);

	connection->stream = *stream;
	connection->vsock = vsock;
	connection->watch.ready = connection_ready;
	list_push(&vsock->connections, &connection->link);
	if (++vsock->connection_count > VSOCK_STREAMS_MAX ||
	    watch_start(vsock->device.loop, &connection->watch, stream->fd, EPOLLIN | EPOLLOUT | EPOLLET) <
		    0) {
		connection_free(connection);
		return NULL;
	}
	return connection;
}

static struct connection *connection_find(struct vsock *vsock, struct port_pair ports)
{
	list_each(connection, &vsock->connections, struct connection, link) {
		const struct vsock_stream *stream = &connection->stream;

		if (stream->host_port == ports.host && stream->guest_port == ports.guest &&
		    stream->phase != VSOCK_READING_CONNECT && stream->phase != VSOCK_DRAINING)
			return connection;
	}
	return NULL;
}

static bool host_port_is_used(struct vsock *vsock, uint32_t port)
{
	list_each(connection, &vsock->connections, struct connection, link) {
		if (connection->stream.host_port == port)
			return true;
	}
	return false;
}

static struct connection *adopt(struct virtio *device, int fd)
{
	struct vsock *vsock = vsock_of(device);
	struct vsock_stream stream = { .fd = fd, .phase = VSOCK_READING_CONNECT };

	if (!virtio_is_running(device)) {
		close(fd);
		return NULL;
	}
	do
		stream.host_port = HOST_PORT_FIRST + vsock->calls_made++ % HOST_PORT_FIRST;
	while (host_port_is_used(vsock, stream.host_port));
	return connection_new(vsock, &stream);
}

void vsock_adopt(struct virtio *device, int fd)
{
	adopt(device, fd);
}

void vsock_adopt_undeferred(struct virtio *device, int fd)
{
	struct connection *connection = adopt(device, fd);

	if (connection)
		connection->is_never_deferred = true;
}

void vsock_defer_port(struct virtio *device, uint32_t port)
{
	vsock_of(device)->is_deferring = true;
	vsock_of(device)->deferred_port = port;
}

void vsock_admit_deferred(struct virtio *device)
{
	struct vsock *vsock = vsock_of(device);

	vsock->is_deferring = false;
	list_each(connection, &vsock->connections, struct connection, link)
		connection_settle(connection);
	loop_defer(device->loop, &vsock->pump);
}

static void listener_ready(struct watch *watch, uint32_t events)
{
	struct vsock *vsock = container_of(watch, struct vsock, listener);
	int fd;

	(void)events;
	while ((fd = accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC)) >= 0)
		vsock_adopt(&vsock->device, fd);
}

static struct connection *answer(struct vsock *vsock, const struct virtio_vsock_hdr *request)
{
	struct vsock_stream stream = {
		.fd = vsock->config.dial(vsock->config.owner, request->dst_port),
		.phase = VSOCK_RESPONDING,
		.host_port = request->dst_port,
		.guest_port = request->src_port,
		.guest_window = request->buf_alloc,
		.guest_consumed = request->fwd_cnt,
	};

	return stream.fd < 0 ? NULL : connection_new(vsock, &stream);
}

static void route(struct vsock *vsock, const struct virtio_vsock_hdr *header, struct iov_cursor *packet)
{
	struct port_pair ports = { .host = header->dst_port, .guest = header->src_port };
	struct connection *connection = NULL;

	if (header->src_cid != vsock->config.guest_cid || header->dst_cid != VSOCK_HOST_CID)
		return;
	if (header->type == VIRTIO_VSOCK_TYPE_STREAM) {
		connection = connection_find(vsock, ports);
		if (connection)
			vsock_stream_take(&connection->stream, header, packet);
		else if (header->op == VIRTIO_VSOCK_OP_REQUEST)
			connection = answer(vsock, header);
	}
	if (connection)
		connection_settle(connection);
	else if (header->op != VIRTIO_VSOCK_OP_RST)
		vsock->refusals[vsock->refusal_count++] = ports;
}

/* take_packet and give_packet each move one packet, and return false when they cannot. */
static bool take_packet(struct vsock *vsock)
{
	struct virtio_vsock_hdr header = { 0 };
	struct devq_chain chain;

	if (vsock->refusal_count == REFUSALS_MAX || !virtio_pop(&vsock->device, QUEUE_TRANSMIT, &chain))
		return false;
	iov_gather(&chain.readable, 0, &header, MIN(sizeof(header), chain.readable_bytes));
	if (!range_fits(HEADER_BYTES, header.len, chain.readable_bytes)) {
		virtio_fail(&vsock->device, "a packet is shorter than its header says");
		return false;
	}
	route(vsock, &header, &chain.readable);
	devq_push(&vsock->device.queues[QUEUE_TRANSMIT], &chain, 0);
	return true;
}

static bool compose(struct vsock *vsock, struct virtio_vsock_hdr *header, const struct iov_cursor *packet)
{
	struct connection *connection;
	bool composed;

	if (vsock->refusal_count) {
		struct port_pair ports = vsock->refusals[--vsock->refusal_count];

		header->src_port = ports.host;
		header->dst_port = ports.guest;
		header->op = VIRTIO_VSOCK_OP_RST;
		return true;
	}
	connection = list_pop(&vsock->senders, struct connection, sender_link);
	header->src_port = connection->stream.host_port;
	header->dst_port = connection->stream.guest_port;
	composed = vsock_stream_give(&connection->stream, header, packet);
	connection_settle(connection);
	return composed;
}

static bool give_packet(struct vsock *vsock)
{
	struct devq *queue = &vsock->device.queues[QUEUE_RECEIVE];
	struct virtio_vsock_hdr header = { .src_cid = VSOCK_HOST_CID,
					   .dst_cid = vsock->config.guest_cid,
					   .type = VIRTIO_VSOCK_TYPE_STREAM };
	struct devq_chain chain;

	if ((!vsock->refusal_count && list_is_empty(&vsock->senders)) ||
	    !virtio_pop(&vsock->device, QUEUE_RECEIVE, &chain))
		return false;
	if (chain.writable_bytes <= HEADER_BYTES) {
		virtio_fail(&vsock->device, "a receive buffer has no room for data");
		return false;
	}
	if (compose(vsock, &header, &chain.writable)) {
		iov_scatter(&chain.writable, 0, &header, sizeof(header));
		devq_push(queue, &chain, HEADER_BYTES + header.len);
	} else {
		devq_unpop(queue);
	}
	return true;
}

static uint16_t count_events_offered(const struct vsock *vsock)
{
	return __atomic_load_n(&vsock->device.queues[QUEUE_EVENT].avail->idx, __ATOMIC_ACQUIRE);
}

static void pump(struct task *task)
{
	struct vsock *vsock = container_of(task, struct vsock, pump);
	bool moved = true;

	/* Wait until the guest has handled the reset event, which would drop any newer connection too. */
	if (vsock->is_resetting && count_events_offered(vsock) == vsock->events_offered)
		return;
	vsock->is_resetting = false;
	for (unsigned turn = 0; turn < DEVQ_SIZE_MAX && moved; turn++) {
		moved = take_packet(vsock);
		moved |= give_packet(vsock);
	}
	virtio_publish(&vsock->device);
	if (moved)
		loop_defer(vsock->device.loop, &vsock->pump);
}

static void kicked(struct virtio *device, unsigned queue)
{
	(void)queue;
	loop_defer(device->loop, &vsock_of(device)->pump);
}

static void stop(struct virtio *device)
{
	struct vsock *vsock = vsock_of(device);

	list_each(connection, &vsock->connections, struct connection, link)
		connection_free(connection);
	vsock->refusal_count = 0;
	vsock->is_resetting = false;
	task_cancel(&vsock->pump);
}

/*
 * Sends the reset event, which makes the guest drop its connections and read its new CID. The guest then
 * offers the event's buffer again, which is how `pump` knows that it has done so.
 */
static void restored(struct virtio *device, const struct virtio_saved *saved)
{
	struct virtio_vsock_event event = { VIRTIO_VSOCK_EVENT_TRANSPORT_RESET };
	struct vsock *vsock = vsock_of(device);
	struct devq_chain chain;
	size_t len;

	(void)saved;
	/* Start at a random host port, since the guest may remember the ports of old connections. */
	loop_random(device->loop, &vsock->calls_made, sizeof(vsock->calls_made));
	if (!virtio_pop(device, QUEUE_EVENT, &chain))
		return;
	len = MIN(sizeof(event), chain.writable_bytes);
	iov_scatter(&chain.writable, 0, &event, len);
	devq_push(&device->queues[QUEUE_EVENT], &chain, len);
	vsock->is_resetting = true;
	vsock->events_offered = count_events_offered(vsock);
	virtio_publish(device);
}

static void release(struct virtio *device)
{
	stop(device);
	watch_stop(device->loop, &vsock_of(device)->listener);
	free(vsock_of(device));
}

int vsock_new(struct loop *loop, const struct ram *ram, const struct vsock_config *config,
	      struct virtio **out, struct err *err)
{
	static const struct virtio_kind kind = {
		.name = "vsock",
		.id = VIRTIO_ID_VSOCK,
		.stop = stop,
		.kicked = kicked,
		.restored = restored,
		.free = release,
	};
	struct virtio_vsock_config space = { .guest_cid = config->guest_cid };
	struct vsock *vsock = NEW(struct vsock);
	int rc;

	vsock->device = (struct virtio){ .kind = &kind, .loop = loop, .ram = ram, .queue_count = QUEUES };
	vsock->config = *config;
	vsock->listener.ready = listener_ready;
	vsock->pump.run = pump;
	rc = virtio_init(&vsock->device, err);
	if (rc == 0 && config->listen_fd >= 0 &&
	    watch_start(loop, &vsock->listener, config->listen_fd, EPOLLIN | EPOLLET) < 0)
		rc = err_sys(err, "cannot watch the vsock socket");
	if (rc < 0) {
		virtio_free(&vsock->device);
		return rc;
	}
	virtio_set_config(&vsock->device, &space, sizeof(space));
	*out = &vsock->device;
	return 0;
}
