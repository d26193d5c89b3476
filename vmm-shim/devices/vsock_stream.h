/*
 * One vsock connection: its handshake, flow control and shutdown, between a host socket and the guest's
 * packets. vsock.c owns the streams and drives them on the loop's thread. No call blocks or frees the stream.
 */
#pragma once

#include <linux/virtio_vsock.h>

#include "vmm-shim/devices/devq.h"

enum vsock_phase {
	VSOCK_READING_CONNECT,	 /* reading the host's CONNECT line -> REQUESTING */
	VSOCK_REQUESTING,	 /* must send the guest a request -> AWAITING_RESPONSE */
	VSOCK_AWAITING_RESPONSE, /* waiting for the guest's response -> OPEN */
	VSOCK_RESPONDING,	 /* must answer the guest's request -> OPEN */
	VSOCK_OPEN,		 /* -> RESETTING, or DRAINING if the guest resets it */
	VSOCK_RESETTING,	 /* must send the guest a reset -> DRAINING */
	VSOCK_DRAINING,		 /* closed for the guest; the host may still read the backlog */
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

	uint8_t *backlog; /* data that the socket has not yet accepted; NULL while there is none */
	size_t backlog_len;
	uint32_t forwarded, forwarded_told;
	bool credit_asked;
};

/* Handles the socket's edge-triggered EPOLL* events. */
void vsock_stream_poke(struct vsock_stream *stream, uint32_t events);
/* Handles a packet from the guest. In `packet`, header->len bytes of payload follow the header. */
void vsock_stream_take(struct vsock_stream *stream, const struct virtio_vsock_hdr *header,
		       struct iov_cursor *packet);
bool vsock_stream_has_packet(const struct vsock_stream *stream);
/*
 * Makes the next packet for the guest: fills in the header except for its addresses, and writes any payload
 * to `packet`, after the room for the header. Returns false if there was nothing to send after all.
 */
bool vsock_stream_give(struct vsock_stream *stream, struct virtio_vsock_hdr *header,
		       const struct iov_cursor *packet);

static inline bool vsock_stream_is_over(const struct vsock_stream *stream)
{
	return stream->phase == VSOCK_DRAINING && stream->backlog_len == 0;
}
