/* Data goes straight between guest memory and the socket, and is buffered only while the socket is full. */
#include "vmm-shim/devices/vsock_stream.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <sys/socket.h>

#include "base/file.h"
#include "base/mem.h"
#include "base/units.h"
#include "vmm-shim/devices/vsock.h"

enum {
	HEADER_BYTES = sizeof(struct virtio_vsock_hdr),
	/* The largest packet of Linux's driver. */
	PAYLOAD_BYTES_MAX = 64 * 1024,
	NO_MORE_RECEIVING = VIRTIO_VSOCK_SHUTDOWN_RCV,
	NO_MORE_SENDING = VIRTIO_VSOCK_SHUTDOWN_SEND,
	CLOSED = NO_MORE_RECEIVING | NO_MORE_SENDING,
};

static bool parse_greeting(struct vsock_stream *stream)
{
	static const char verb[] = "CONNECT ";
	uint64_t port;

	if (strncasecmp(stream->greeting, verb, strlen(verb)) != 0 ||
	    count_parse(str_trim(stream->greeting + strlen(verb)), 0, UINT32_MAX, &port, NULL) < 0)
		return false;
	stream->guest_port = (uint32_t)port;
	return true;
}

/* Reads byte by byte, since anything after the line is data for the guest. */
static void read_greeting(struct vsock_stream *stream)
{
	while (stream->greeting_len + 1 < sizeof(stream->greeting)) {
		char *next = &stream->greeting[stream->greeting_len];
		ssize_t got = recv(stream->fd, next, 1, MSG_DONTWAIT);

		if (got < 0 && errno == EAGAIN)
			return;
		if (got <= 0)
			break;
		stream->greeting_len++;
		if (*next == '\n') {
			stream->phase = parse_greeting(stream) ? VSOCK_REQUESTING : VSOCK_DRAINING;
			return;
		}
	}
	stream->phase = VSOCK_DRAINING;
}

/*
 * Sends data to the host. Returns the bytes consumed: all of them, discarded, if the host has stopped
 * reading.
 */
static size_t forward(struct vsock_stream *stream, struct iovec *iov, int count, size_t len)
{
	struct msghdr message = { .msg_iov = iov, .msg_iovlen = (size_t)count };
	ssize_t sent = sendmsg(stream->fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL);

	if (sent < 0 && errno == EAGAIN)
		return 0;
	if (sent < 0)
		stream->host_shutdown |= NO_MORE_RECEIVING;
	else
		len = (size_t)sent;
	stream->forwarded += (uint32_t)len;
	return len;
}

static void flush_backlog(struct vsock_stream *stream)
{
	if (stream->backlog_len) {
		struct iovec all = { stream->backlog, stream->backlog_len };
		size_t done = forward(stream, &all, 1, all.iov_len);

		stream->backlog_len -= done;
		memmove(stream->backlog, stream->backlog + done, stream->backlog_len);
	}
	if (stream->backlog_len)
		return;
	free(stream->backlog);
	stream->backlog = NULL;
	if (stream->guest_shutdown & NO_MORE_SENDING)
		shutdown(stream->fd, SHUT_WR);
}

void vsock_stream_poke(struct vsock_stream *stream, uint32_t events)
{
	if (events & (EPOLLIN | EPOLLHUP | EPOLLERR))
		stream->readable = true;
	if (events & (EPOLLHUP | EPOLLERR))
		stream->host_shutdown |= NO_MORE_RECEIVING;
	if (stream->phase == VSOCK_READING_CONNECT)
		read_greeting(stream);
	else if (stream->phase == VSOCK_AWAITING_RESPONSE && (events & EPOLLHUP))
		stream->phase = VSOCK_RESETTING;
	else if (stream->backlog_len)
		flush_backlog(stream);
}

static bool take_data(struct vsock_stream *stream, struct iov_cursor *packet, size_t len)
{
	struct iovec iov[DEVQ_SIZE_MAX];
	size_t done = 0;

	if (len > VSOCK_WINDOW_BYTES - stream->backlog_len || (stream->guest_shutdown & NO_MORE_SENDING))
		return false;
	if (stream->backlog_len == 0)
		done = forward(stream, iov, devq_slice(packet, HEADER_BYTES, len, iov), len);
	if (done == len)
		return true;
	if (!stream->backlog)
		stream->backlog = mem_alloc(VSOCK_WINDOW_BYTES);
	iov_gather(packet, HEADER_BYTES + done, stream->backlog + stream->backlog_len, len - done);
	stream->backlog_len += len - done;
	return true;
}

static bool take_response(struct vsock_stream *stream)
{
	char line[32];
	int len = snprintf(line, sizeof(line), "OK %u\n", stream->host_port);

	stream->phase = VSOCK_OPEN;
	return send(stream->fd, line, (size_t)len, MSG_DONTWAIT | MSG_NOSIGNAL) == len;
}

static bool take_while_open(struct vsock_stream *stream, const struct virtio_vsock_hdr *header,
			    struct iov_cursor *packet)
{
	switch (header->op) {
	case VIRTIO_VSOCK_OP_RW:
		return take_data(stream, packet, header->len);
	case VIRTIO_VSOCK_OP_CREDIT_REQUEST:
		stream->credit_asked = true;
		return true;
	case VIRTIO_VSOCK_OP_CREDIT_UPDATE:
		return true;
	case VIRTIO_VSOCK_OP_SHUTDOWN:
		stream->guest_shutdown |= header->flags & CLOSED;
		if (stream->guest_shutdown & NO_MORE_RECEIVING)
			shutdown(stream->fd, SHUT_RD);
		flush_backlog(stream);
		return stream->guest_shutdown != CLOSED;
	default:
		return false;
	}
}

void vsock_stream_take(struct vsock_stream *stream, const struct virtio_vsock_hdr *header,
		       struct iov_cursor *packet)
{
	bool goes_on = false;

	stream->guest_window = header->buf_alloc;
	stream->guest_consumed = header->fwd_cnt;
	if (header->op == VIRTIO_VSOCK_OP_RST) {
		stream->phase = VSOCK_DRAINING;
		return;
	}
	if (stream->phase == VSOCK_AWAITING_RESPONSE && header->op == VIRTIO_VSOCK_OP_RESPONSE)
		goes_on = take_response(stream);
	else if (stream->phase == VSOCK_OPEN)
		goes_on = take_while_open(stream, header, packet);
	if (!goes_on)
		stream->phase = VSOCK_RESETTING;
}

/* Returns how many bytes we may read from the socket for the next packet, given the guest's credit. */
static uint32_t sendable_bytes(const struct vsock_stream *stream)
{
	uint32_t unread = stream->sent - stream->guest_consumed;

	if (!stream->readable || (stream->host_shutdown & NO_MORE_SENDING) ||
	    (stream->guest_shutdown & NO_MORE_RECEIVING) || unread >= stream->guest_window)
		return 0;
	return MIN(stream->guest_window - unread, (uint32_t)PAYLOAD_BYTES_MAX);
}

/*
 * Credit is sent after a quarter of the smaller window, as a guest may limit itself to its own window and
 * would stall if we waited for ours to fill.
 */
static bool owes_credit(const struct vsock_stream *stream)
{
	uint32_t step = MAX(MIN(stream->guest_window, (uint32_t)VSOCK_WINDOW_BYTES) / 4, 1);

	return stream->credit_asked || stream->forwarded - stream->forwarded_told >= step;
}

bool vsock_stream_has_packet(const struct vsock_stream *stream)
{
	if (stream->phase == VSOCK_OPEN)
		return sendable_bytes(stream) || stream->host_shutdown != stream->host_shutdown_told ||
		       owes_credit(stream);
	return stream->phase == VSOCK_REQUESTING || stream->phase == VSOCK_RESPONDING ||
	       stream->phase == VSOCK_RESETTING;
}

static uint32_t read_payload(struct vsock_stream *stream, const struct iov_cursor *packet)
{
	struct iovec iov[DEVQ_SIZE_MAX];
	struct msghdr message = { .msg_iov = iov };
	ssize_t got;

	message.msg_iovlen = (size_t)devq_slice(packet, HEADER_BYTES, sendable_bytes(stream), iov);
	if (message.msg_iovlen == 0)
		return 0;
	got = recvmsg(stream->fd, &message, MSG_DONTWAIT);
	if (got > 0) {
		stream->sent += (uint32_t)got;
		return (uint32_t)got;
	}
	stream->readable = false;
	if (got == 0 || errno != EAGAIN)
		stream->host_shutdown |= NO_MORE_SENDING;
	return 0;
}

static uint16_t give_while_open(struct vsock_stream *stream, struct virtio_vsock_hdr *header,
				const struct iov_cursor *packet)
{
	header->len = read_payload(stream, packet);
	if (header->len)
		return VIRTIO_VSOCK_OP_RW;
	if (stream->host_shutdown == CLOSED ||
	    (stream->host_shutdown & stream->guest_shutdown & NO_MORE_RECEIVING)) {
		stream->phase = VSOCK_DRAINING;
		return VIRTIO_VSOCK_OP_RST;
	}
	if (stream->host_shutdown != stream->host_shutdown_told) {
		header->flags = stream->host_shutdown_told = stream->host_shutdown;
		return VIRTIO_VSOCK_OP_SHUTDOWN;
	}
	return owes_credit(stream) ? VIRTIO_VSOCK_OP_CREDIT_UPDATE : VIRTIO_VSOCK_OP_INVALID;
}

bool vsock_stream_give(struct vsock_stream *stream, struct virtio_vsock_hdr *header,
		       const struct iov_cursor *packet)
{
	switch (stream->phase) {
	case VSOCK_REQUESTING:
		header->op = VIRTIO_VSOCK_OP_REQUEST;
		stream->phase = VSOCK_AWAITING_RESPONSE;
		break;
	case VSOCK_RESPONDING:
		header->op = VIRTIO_VSOCK_OP_RESPONSE;
		stream->phase = VSOCK_OPEN;
		break;
	case VSOCK_OPEN:
		header->op = give_while_open(stream, header, packet);
		break;
	case VSOCK_RESETTING:
		header->op = VIRTIO_VSOCK_OP_RST;
		stream->phase = VSOCK_DRAINING;
		break;
	default:
		header->op = VIRTIO_VSOCK_OP_INVALID;
	}
	if (header->op == VIRTIO_VSOCK_OP_INVALID)
		return false;
	header->buf_alloc = VSOCK_WINDOW_BYTES;
	header->fwd_cnt = stream->forwarded_told = stream->forwarded;
	stream->credit_asked = false;
	return true;
}
