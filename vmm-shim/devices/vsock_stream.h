/*
 * One vsock connection: its handshake, credit and shutdown, between a host socket and packets. It is
 * driven by vsock.c, which owns the queues. It never blocks, and never frees itself.
 */
#pragma once

#include <linux/virtio_vsock.h>

#include "vmm-shim/devices/devq.h"

enum vsock_phase {
	VSOCK_READING_CONNECT,	 /* reading the CONNECT line -> CALLING */
	VSOCK_REQUESTING,	 /* owes the guest a request -> RINGING */
	VSOCK_AWAITING_RESPONSE, /* waits for its response -> OPEN */
	VSOCK_RESPONDING,	 /* owes the guest a response -> OPEN */
	VSOCK_OPEN,		 /* -> RESETTING, or DRAINING if the guest resets it */
	VSOCK_RESETTING,	 /* owes the guest a reset -> DRAINING */
	VSOCK_DRAINING,		 /* gone for the guest; the host may have yet to read the backlog */
};

struct vsock_stream {
	int fd;
	enum vsock_phase phase;
	uint32_t host_port, guest_port;
	char greeting[32];
	size_t greeting_len;
	uint32_t host_shutdown, host_shutdown_told, guest_shutdown; /* VIRTIO_VSOCK_SHUTDOWN_* */

	bool readable; /* the socket may have something for the guest */
	uint32_t sent, guest_window, guest_consumed;

	uint8_t *backlog; /* what the socket has not yet taken; NULL while there is nothing */
	size_t backlog_len;
	uint32_t forwarded, forwarded_told;
	bool credit_asked;
};

/* Takes the socket's edge-triggered EPOLL* events. */
void vsock_stream_poke(struct vsock_stream *stream, uint32_t events);
/* Takes a packet whose payload, as long as the header says, follows the header in `packet`. */
void vsock_stream_take(struct vsock_stream *stream, const struct virtio_vsock_hdr *header,
		       struct iov_cursor *packet);
bool vsock_stream_has_packet(const struct vsock_stream *stream);
/*
 * Fills in the header, but for its addresses, and puts any payload after the header's place in `packet`.
 * Returns false if there was nothing to send after all.
 */
bool vsock_stream_give(struct vsock_stream *stream, struct virtio_vsock_hdr *header,
		       const struct iov_cursor *packet);

static inline bool vsock_stream_is_over(const struct vsock_stream *stream)
{
	return stream->phase == VSOCK_DRAINING && stream->backlog_len == 0;
}
