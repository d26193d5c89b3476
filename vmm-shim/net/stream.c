#include "vmm-shim/net/stream.h"

#include <arpa/inet.h>
#include <errno.h>
#include <net/ethernet.h>
#include <string.h>
#include <unistd.h>

#include "base/check.h"

struct __attribute__((packed)) start {
	uint32_t len;
	struct ethhdr header;
};

static int read_up_to(struct stream_buffer *in, int fd, size_t end)
{
	while (in->done_bytes < end) {
		ssize_t got = read(fd, in->bytes + in->done_bytes, end - in->done_bytes);

		if (got <= 0)
			return got < 0 ? -errno : -EPIPE;
		in->done_bytes += (size_t)got;
	}
	return 0;
}

/*
 * When the socket is full, Debian 12's passt can write a length and then drop its frame. So bytes are skipped
 * until a frame starts.
 */
static int find_start(struct stream_buffer *in, int fd)
{
	while (!in->total_bytes) {
		struct start start;
		int rc = read_up_to(in, fd, sizeof(start));
		uint32_t len;
		uint16_t type;

		if (rc < 0)
			return rc;
		memcpy(&start, in->bytes, sizeof(start));
		len = ntohl(start.len);
		type = ntohs(start.header.h_proto);
		if (len >= ETH_HLEN && len <= STREAM_FRAME_BYTES_MAX &&
		    (type == ETH_P_IP || type == ETH_P_IPV6 || type == ETH_P_ARP))
			in->total_bytes = STREAM_PREFIX_BYTES + len;
		else
			memmove(in->bytes, in->bytes + 1, --in->done_bytes);
	}
	return 0;
}

int stream_read_frame(struct stream_buffer *in, int fd)
{
	int rc = find_start(in, fd);

	if (rc == 0)
		rc = read_up_to(in, fd, in->total_bytes);
	if (rc < 0)
		return rc;
	rc = (int)(in->total_bytes - STREAM_PREFIX_BYTES);
	in->done_bytes = in->total_bytes = 0;
	return rc;
}

void stream_queue_frame(struct stream_buffer *out, size_t len)
{
	uint32_t prefix = htonl((uint32_t)len);

	ASSERT(out->done_bytes == out->total_bytes && len <= STREAM_FRAME_BYTES_MAX);
	memcpy(out->bytes, &prefix, sizeof(prefix));
	out->done_bytes = 0;
	out->total_bytes = STREAM_PREFIX_BYTES + len;
}

/*
 * Each frame has a write of its own, which the kernel splits into at most two pieces. Debian 12's passt loses
 * its place in the stream if a frame comes in more.
 */
bool stream_flush_frame(struct stream_buffer *out, int fd)
{
	while (out->done_bytes < out->total_bytes) {
		ssize_t sent = write(fd, out->bytes + out->done_bytes, out->total_bytes - out->done_bytes);

		if (sent < 0 && errno == EAGAIN)
			return false;
		out->done_bytes = sent < 0 ? out->total_bytes : out->done_bytes + (size_t)sent;
	}
	return true;
}
