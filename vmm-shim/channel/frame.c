/* Sends and receives frames on a blocking socket. */
#include "vmm-shim/channel/frame.h"

#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <unistd.h>

#include "base/file.h"

enum {
	HEADER_BYTES = 5
};

void frame_free(struct frame *frame)
{
	buf_free(&frame->payload);
}

int frame_send_connect(int fd)
{
	char line[32];

	return fd_write_all(fd, line, (size_t)snprintf(line, sizeof(line), "CONNECT %d\n", AGENT_PORT));
}

/* The vsock device answers with a line "OK PORT", or hangs up if nothing in the guest listens. */
bool frame_connect(int fd)
{
	char byte = 0;

	if (frame_send_connect(fd) < 0)
		return false;
	while (byte != '\n' && read(fd, &byte, 1) == 1)
		continue;
	return byte == '\n';
}

void frame_set_timeout(int fd, uint64_t timeout_ns)
{
	struct timeval limit = { (time_t)(timeout_ns / NS_PER_S), (long)(timeout_ns % NS_PER_S / NS_PER_US) };

	setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit));
}

int frame_send(int fd, enum frame_type type, const void *payload, size_t len)
{
	AUTO_BUF struct buf whole = { 0 };

	if (len > FRAME_BYTES_MAX)
		return -E2BIG;
	buf_put_u8(&whole, (uint8_t)type);
	buf_put_u32(&whole, (uint32_t)len);
	if (len)
		buf_put(&whole, payload, len);
	return fd_write_all(fd, whole.data, whole.len);
}

int frame_send_text(int fd, enum frame_type type, const char *text)
{
	return frame_send(fd, type, text, strlen(text));
}

static int read_exactly(int fd, void *out, size_t len, struct err *err)
{
	ssize_t got = fd_read_all(fd, out, len);

	if (got == -EAGAIN)
		return err_set(err, -ETIMEDOUT, "the guest has stopped answering");
	if (got < 0 || (size_t)got != len)
		return err_set(err, -ECONNRESET, "the connection to the guest ended early");
	return 0;
}

int frame_receive(int fd, struct frame *frame, struct err *err)
{
	uint8_t header[HEADER_BYTES], *payload;
	struct reader in = reader_of(header, sizeof(header));
	int rc = read_exactly(fd, header, sizeof(header), err);
	uint32_t len;

	if (rc < 0)
		return rc;
	frame->type = read_u8(&in);
	len = read_u32(&in);
	if (len > FRAME_BYTES_MAX)
		return err_set(err, -EPROTO, "the other end sent a frame of %u bytes, which is too long",
			       len);
	frame->payload.len = 0;
	payload = buf_reserve(&frame->payload, len + 1);
	payload[len] = '\0';
	frame->payload.len = len;
	rc = read_exactly(fd, payload, len, err);
	if (rc < 0 || frame->type != FRAME_FAILED)
		return rc;
	for (uint32_t i = 0; i < len; i++)
		payload[i] = payload[i] < ' ' || payload[i] == 0x7f ? '?' : payload[i];
	return err_set(err, -EREMOTEIO, "%s", frame_text(frame));
}

int frame_refuse(const struct frame *frame, struct err *err)
{
	return err_set(err, -EPROTO,
		       "frame type %u was not expected; are blkvm and its agent the same version?",
		       frame->type);
}

int frame_await_done(int fd, struct err *err)
{
	AUTO_FRAME struct frame frame = { 0 };
	int rc = frame_receive(fd, &frame, err);

	return rc == 0 && frame.type != FRAME_DONE ? frame_refuse(&frame, err) : rc;
}
