/*
 * Hands a request that is too large for one vhost_io to the owner in pieces, on the loop's thread. A request
 * has one piece under way, and a connection starts one piece in a round, so neither the daemon's memory nor
 * the length of a turn depends on a request's size. The pieces point into guest memory; no data is copied.
 *
 * To the ring it stays one request: it is marked as in flight, and keeps its queue from stopping, until its
 * last piece is done or one fails. After a crash it is replayed from its first byte.
 */
#include "vhost/backend.h"

#include <inttypes.h>
#include <string.h>

#include "base/diag.h"
#include "base/mem.h"

struct pieces {
	uint64_t end_bytes; /* of the whole request, on the disk */
	bool write_through;
	struct iovec *next;	/* the first buffer of the next piece */
	struct iovec remainder; /* what the present piece left of its last buffer */
	struct iovec iov[];
};

/* Shortens the piece's last buffer in place, and keeps the rest of that buffer for the next piece. */
static void take_buffers(struct pieces *pieces, struct vhost_io *io)
{
	if (pieces->remainder.iov_len)
		*--pieces->next = pieces->remainder;
	io->iov = pieces->next;
	for (uint64_t left = io->len_bytes; left; pieces->next++) {
		struct iovec *buffer = pieces->next;
		size_t len = MIN(left, buffer->iov_len);

		pieces->remainder =
			(struct iovec){ (uint8_t *)buffer->iov_base + len, buffer->iov_len - len };
		buffer->iov_len = len;
		left -= len;
	}
	io->iov_count = (size_t)(pieces->next - io->iov);
}

/* Pieces end at multiples of their size, so that no block of the disk is written in two parts. */
static void describe_piece(struct pieces *pieces, struct vhost_io *io)
{
	uint64_t piece_bytes = io_bytes_max(io->kind), left = pieces->end_bytes - io->offset_bytes;

	io->len_bytes = MIN(left, piece_bytes - io->offset_bytes % piece_bytes);
	io->has_next = io->len_bytes < left;
	io->write_through = pieces->write_through && !io->has_next;
	if (io->kind != VHOST_IO_ZERO)
		take_buffers(pieces, io);
}

void pieces_begin(struct request *request, const struct iovec *iov, size_t iov_count)
{
	struct pieces *pieces = mem_alloc(sizeof(*pieces) + iov_count * sizeof(*iov));
	struct vhost_io *io = &request->io;

	diag_debug("%s: splitting a request of %" PRIu64 " bytes",
		   request->queue->connection->server->config.name, io->len_bytes);
	*pieces = (struct pieces){ io->offset_bytes + io->len_bytes, io->write_through, pieces->iov };
	if (iov_count)
		memcpy(pieces->iov, iov, iov_count * sizeof(*iov));
	request->pieces = pieces;
	describe_piece(pieces, io);
}

void pieces_continue(struct request *request)
{
	struct connection *connection = request->queue->connection;

	/*
	 * Each piece is marked as it ends, since marking gigabytes at once would be a long turn. A dirty log
	 * that begins later needs no mark for it.
	 */
	request_log_data(request, connection_dirty_log(connection));
	list_push(&connection->between_pieces, &request->link);
	poller_start(connection->server->loop, &connection->piece_poller);
}

/*
 * The rest of a request whose connection is ending could keep the disk from its next user for minutes. A
 * front end with an in-flight region of its own gets the request replayed if it comes back. For any other,
 * the request must fail, since its ring's position could not be told otherwise.
 */
static void give_up(struct request *request)
{
	struct queue *queue = request->queue;

	if (connection_has_protocol(queue->connection, VHOST_PROTOCOL_INFLIGHT) && queue->inflight.block)
		queue_drop_request(queue, request);
	else
		vhost_io_done(&request->io, -ECANCELED);
}

void pieces_poll(struct poller *poller)
{
	struct connection *connection = container_of(poller, struct connection, piece_poller);
	struct request *request = list_pop(&connection->between_pieces, struct request, link);
	const struct vhost_server_config *config = &connection->server->config;

	if (list_is_empty(&connection->between_pieces))
		poller_stop(poller);
	if (connection_check_lost(connection, request) || connection->ending) {
		give_up(request);
		return;
	}
	request->io.offset_bytes += request->io.len_bytes;
	request->io.has_previous = true;
	describe_piece(request->pieces, &request->io);
	config->submit(config->owner, &request->io);
}
