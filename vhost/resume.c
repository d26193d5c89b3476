/*
 * Encodes a connection as a saved state, and rebuilds it from that after a restart, on the loop's thread.
 *
 * The saved state has the front end's settings, which only its messages change. All that the guest changes is
 * in the rings and the in-flight region, so requests cost nothing here. If a front end brings no in-flight
 * region, we make one. The saved connection is empty while a message is read and answered. If the daemon dies
 * then, the front end sees a hang-up, and never a lost or repeated reply.
 */
#include "vhost/backend.h"

#include "base/mem.h"

static void put_mapping(struct saved_state *state, const struct mapping *mapping)
{
	saved_state_put_fd(state, mapping ? mapping->fd : -1);
	buf_put_varint(&state->text, mapping ? mapping->file_offset : 0);
	buf_put_varint(&state->text, mapping ? mapping->size_bytes : 0);
}

/* The protocol's own structures go in as they are, since their layout cannot change. */
static void put_memory(struct saved_state *state, const struct connection *connection)
{
	const struct memory *memory = connection->memory;

	buf_put_varint(&state->text, memory->count);
	for (size_t i = 0; i < memory->count; i++) {
		buf_put(&state->text, &memory->regions[i].place, sizeof(struct vhost_region));
		saved_state_put_fd(state, memory->regions[i].mapping->fd);
	}
	put_mapping(state, connection->log);
	put_mapping(state, connection->inflight);
	buf_put(&state->text, &connection->inflight_shape, sizeof(connection->inflight_shape));
	buf_put_u8(&state->text, timer_is_running(&connection->remap_grace));
}

static void put_queues(struct saved_state *state, const struct connection *connection)
{
	struct buf *text = &state->text;

	list_each(queue, &connection->queues, struct queue, link) {
		buf_put_u8(text, true);
		buf_put_u8(text, (uint8_t)queue->index);
		buf_put_u32(text, queue->size);
		buf_put(text, &queue->addresses, sizeof(queue->addresses));
		buf_put_u8(text, queue->has_addresses);
		buf_put_u8(text, (uint8_t)queue->enable);
		buf_put_u8(text, queue->claims_disk);
		buf_put_u16(text, queue->virtq.next_avail);
		saved_state_put_fd(state, queue->kick.fd);
		saved_state_put_fd(state, queue->call.kind == INTERRUPT_NONE ? -1 : queue->call.fd);
	}
	buf_put_u8(text, false);
}

/* Saves a message that has arrived only in part, or that waits for a queue to drain. */
static void put_message(struct saved_state *state, const struct vhost_message *message)
{
	size_t header_bytes = MIN(message->received_bytes, sizeof(message->header));

	buf_put_varint(&state->text, message->received_bytes);
	buf_put(&state->text, &message->header, header_bytes);
	buf_put(&state->text, &message->payload, message->received_bytes - header_bytes);
	buf_put_varint(&state->text, message->fd_count);
	for (size_t i = 0; i < message->fd_count; i++)
		saved_state_put_fd(state, message->fds[i]);
}

static void warn_not_saved(struct vhost_server *server, struct err *err)
{
	err_prefix(err, "a front end's connection will not outlive a restart");
	server_warn(server, err->text);
}

void connection_save(struct connection *connection)
{
	const struct vhost_server_config *config = &connection->server->config;
	struct saved_state state;
	struct err err;

	if (!connection->saved)
		return;
	state = (struct saved_state){ 0 };
	saved_state_begin(&state, config->name, config->path);
	saved_state_put_fd(&state, connection->socket.fd);
	saved_state_put_fd(&state, connection->backend_fd);
	buf_put_u64(&state.text, connection->features);
	buf_put_u64(&state.text, connection->protocol);
	buf_put_u64(&state.text, connection->told_size_bytes);
	buf_put_u8(&state.text, connection->has_spoken);
	put_memory(&state, connection);
	put_queues(&state, connection);
	put_message(&state, &connection->message);
	/* These come last, since the first release neither writes them nor reads beyond the message. */
	buf_put_u8(&state.text, (uint8_t)connection->device_state.stage);
	saved_state_put_fd(&state, connection->device_state.channel.fd);
	saved_connection_clear(connection->saved);
	if (saved_connection_write(connection->saved, &state, &err) < 0)
		warn_not_saved(connection->server, &err);
	buf_free(&state.text);
}

/* The region has room for the most and largest rings. Only the pages that are used take memory. */
static int make_own_inflight(struct connection *connection, struct err *err)
{
	struct vhost_inflight_shape *shape = &connection->inflight_shape;
	AUTO_CLOSE int fd = -1;

	*shape = (struct vhost_inflight_shape){ .queue_count = VHOST_QUEUES_MAX,
						.queue_size = VHOST_RING_SIZE_MAX };
	fd = inflight_create(shape, err);
	if (fd < 0)
		return fd;
	return mapping_open(&connection->server->account, fd, 0, shape->size_bytes, &connection->inflight,
			    err);
}

void connection_start_saving(struct connection *connection)
{
	struct err err;

	if (!saved_connections_are_enabled() || connection->ending)
		return;
	if (make_own_inflight(connection, &err) < 0 || saved_connection_new(&connection->saved, &err) < 0)
		warn_not_saved(connection->server, &err);
	connection_save(connection);
}

struct resumption {
	struct connection *connection;
	struct saved_state state;
	struct reader in;
	struct err err;
};

static int take_fd(struct resumption *r)
{
	return saved_state_take_fd(&r->state, &r->in);
}

static int take_mapping(struct resumption *r, struct mapping **out)
{
	AUTO_CLOSE int fd = take_fd(r);
	uint64_t file_offset = read_varint(&r->in), size_bytes = read_varint(&r->in);

	return fd < 0 ? 0
		      : mapping_open(&r->connection->server->account, fd, file_offset, size_bytes, out,
				     &r->err);
}

static int take_memory(struct resumption *r)
{
	struct connection *connection = r->connection;

	for (uint64_t left = read_varint(&r->in); left; left--) {
		struct vhost_region place;
		AUTO_CLOSE int fd = -1;

		read_bytes(&r->in, &place, sizeof(place));
		fd = take_fd(r);
		if (memory_add(&connection->memory, &connection->server->account, &place, fd, &r->err) < 0)
			return r->err.code;
	}
	if (take_mapping(r, &connection->log) < 0 || take_mapping(r, &connection->inflight) < 0)
		return r->err.code;
	read_bytes(&r->in, &connection->inflight_shape, sizeof(connection->inflight_shape));
	if (read_u8(&r->in))
		connection_expect_remap(connection);
	return 0;
}

static int take_queues(struct resumption *r)
{
	struct reader *in = &r->in;

	while (read_u8(in)) {
		struct queue *queue = queue_new(r->connection, read_u8(in));

		queue->size = read_u32(in);
		read_bytes(in, &queue->addresses, sizeof(queue->addresses));
		queue->has_addresses = read_u8(in);
		queue->enable = read_u8(in);
		queue->claims_disk = read_u8(in);
		queue->virtq.next_avail = read_u16(in);
		if (queue->claims_disk && !r->connection->server->active)
			r->connection->server->active = r->connection;
		if (queue_replace_kick(queue, take_fd(r), &r->err) < 0 ||
		    interrupt_replace(&queue->call, take_fd(r), &r->err) < 0)
			return r->err.code;
	}
	return 0;
}

static void take_message(struct resumption *r, struct vhost_message *message)
{
	uint64_t len = read_varint(&r->in), header_bytes = MIN(len, sizeof(message->header));

	r->in.bad |= len - header_bytes > sizeof(message->payload);
	if (r->in.bad)
		return;
	message->received_bytes = len;
	read_bytes(&r->in, &message->header, header_bytes);
	read_bytes(&r->in, &message->payload, len - header_bytes);
	for (uint64_t left = read_varint(&r->in); left && message->fd_count < VHOST_FDS_MAX; left--)
		message->fds[message->fd_count++] = take_fd(r);
}

static int take_connection(struct resumption *r)
{
	struct connection *connection = r->connection;

	connection->backend_fd = take_fd(r);
	connection->features = read_u64(&r->in);
	connection->protocol = read_u64(&r->in);
	connection->told_size_bytes = read_u64(&r->in);
	connection->has_spoken = read_u8(&r->in);
	if (take_memory(r) < 0 || take_queues(r) < 0)
		return r->err.code;
	take_message(r, &connection->message);
	if (r->in.left) {
		enum transfer_stage stage = read_u8(&r->in);

		device_state_resume(connection, stage, take_fd(r));
	}
	return r->in.bad ? err_set(&r->err, -EBADMSG, "its saved state is truncated") : 0;
}

void server_resume(struct vhost_server *server)
{
	struct resumption r;
	struct saved_connection *saved;

	while ((saved = saved_connection_claim(server->config.name, server->config.path, &r.state))) {
		r.in = reader_of(r.state.text.data, r.state.text.len);
		r.connection = connection_open(server, take_fd(&r));
		r.connection->saved = saved;
		if (r.connection->ending) {
			connection_end(r.connection);
		} else if (take_connection(&r) < 0) {
			err_prefix(&r.err, "cannot resume its connection after the restart");
			connection_fail(r.connection, r.err.text);
		}
		saved_state_release(&r.state);
	}
	/* Rings start only after all connections are rebuilt, when it is known which of them had the disk. */
	list_each(connection, &server->connections, struct connection, link)
		connection_resume(connection);
}
