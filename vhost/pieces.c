/*
 * Splits a request that is too large for one vhost_io into pieces, on the loop's thread. A request has one
 * piece under way at a time, and a connection continues one request in each turn of the loop. So neither the
 * daemon's memory nor the length of a turn depends on a request's size. The pieces point into guest memory,
 * and no data is copied.
 *
 * To the ring it stays one request. It remains in the in-flight region, and keeps its queue from stopping,
 * until its last piece is done or a piece fails. After a crash it is replayed from its first byte.
 */
#include "vhost/backend.h"

#include <inttypes.h>
#include <string.h>

#include "base/diag.h"
#include "base/mem.h"

struct pieces {
	uint64_t end_bytes; /* the disk offset at which the whole request ends */
	bool write_through;
	struct iovec *next;	/* the first buffer of the next piece */
	struct iovec remainder; /* the part of the current piece's last buffer that it did not use */
	struct iovec iov[];
};

/* Gives io its buffers. The last is shortened in place, and the rest of it starts the next piece. */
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
	 * Each piece goes into the dirty log as it ends, since gigabytes at once would hold up the loop. A
	 * dirty log that starts later need not show this piece, which was written before it.
	 */
	request_log_data(request, connection_dirty_log(connection));
	list_push(&connection->between_pieces, &request->link);
	poller_start(connection->server->loop, &connection->piece_poller);
}

/*
 * Abandons a split request whose connection is ending, since finishing it could keep the next front end from
 * the disk for minutes. A front end with its own in-flight region gets the request replayed if it comes back.
 * For any other the request must fail, so that used.idx still gives the ring's position.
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
