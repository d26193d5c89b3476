/* Frames messages on a unix stream socket, for any thread. Nothing that arrives is trusted. */
#include "vhost/protocol.h"

#include <string.h>
#include <sys/socket.h>

#include "base/check.h"
#include "base/mem.h"

union fd_space {
	struct cmsghdr aligned;
	char bytes[CMSG_SPACE(VHOST_FDS_MAX * sizeof(int))];
};

/* Adds the received descriptors to the message. Returns false if some did not fit. */
static bool collect_fds(struct vhost_message *message, struct msghdr *received)
{
	bool all = !(received->msg_flags & MSG_CTRUNC);

	for (struct cmsghdr *part = CMSG_FIRSTHDR(received); part; part = CMSG_NXTHDR(received, part)) {
		if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS)
			continue;
		for (size_t i = 0; i < (part->cmsg_len - CMSG_LEN(0)) / sizeof(int); i++) {
			int fd;

			memcpy(&fd, CMSG_DATA(part) + i * sizeof(int), sizeof(fd));
			if (message->fd_count < VHOST_FDS_MAX) {
				message->fds[message->fd_count++] = fd;
			} else {
				cleanup_close(&fd);
				all = false;
			}
		}
	}
	return all;
}

/* Reads the part of the message that begins at start, and never past it into the next message. */
static int receive_part(int socket_fd, struct vhost_message *message, void *part, size_t start, size_t len,
			struct err *err)
{
	while (message->received_bytes < start + len) {
		size_t done = message->received_bytes - start;
		union fd_space space;
		struct iovec iov = { (char *)part + done, len - done };
		struct msghdr received = { .msg_iov = &iov,
					   .msg_iovlen = 1,
					   .msg_control = &space,
					   .msg_controllen = sizeof(space) };
		ssize_t step = recvmsg(socket_fd, &received, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);

		if (step < 0 && (errno == EAGAIN || errno == EINTR))
			return -EAGAIN;
		if (step <= 0)
			return err_set(err, -ECONNRESET, "the other end closed the connection");
		if (!collect_fds(message, &received))
			return err_set(
				err, -EPROTO,
				"a message carries more than %d descriptors, or too many files are open",
				VHOST_FDS_MAX);
		message->received_bytes += (size_t)step;
	}
	return 0;
}

int vhost_message_receive(int socket_fd, struct vhost_message *message, struct err *err)
{
	struct vhost_header *header = &message->header;
	int rc = receive_part(socket_fd, message, header, 0, sizeof(*header), err);

	if (rc < 0)
		return rc;
	if ((header->flags & VHOST_FLAG_VERSION_MASK) != VHOST_FLAG_VERSION)
		return err_set(err, -EPROTO, "the other end does not speak vhost-user version 1");
	if (header->payload_bytes > sizeof(message->payload))
		return err_set(err, -EPROTO, "message %u claims %u bytes; the limit is %zu", header->id,
			       header->payload_bytes, sizeof(message->payload));
	return receive_part(socket_fd, message, &message->payload, sizeof(*header), header->payload_bytes,
			    err);
}

void vhost_message_clear(struct vhost_message *message)
{
	for (size_t i = 0; i < message->fd_count; i++)
		cleanup_close(&message->fds[i]);
	memset(message, 0, sizeof(*message));
}

static int transmit(int socket_fd, struct vhost_header header, const void *payload, const int *fds,
		    size_t fd_count, int flags, struct err *err)
{
	union fd_space space = { 0 };
	struct iovec iov[] = { { &header, sizeof(header) }, { (void *)payload, header.payload_bytes } };
	struct msghdr message = { .msg_iov = iov, .msg_iovlen = ARRAY_LEN(iov) };
	ssize_t sent;

	ASSERT(fd_count <= VHOST_FDS_MAX);
	if (fd_count) {
		space.aligned = (struct cmsghdr){ .cmsg_len = CMSG_LEN(fd_count * sizeof(int)),
						  .cmsg_level = SOL_SOCKET,
						  .cmsg_type = SCM_RIGHTS };
		memcpy(space.bytes + CMSG_LEN(0), fds, fd_count * sizeof(int));
		message.msg_control = &space;
		message.msg_controllen = CMSG_SPACE(fd_count * sizeof(int));
	}
	do
		sent = sendmsg(socket_fd, &message, flags | MSG_NOSIGNAL);
	while (sent < 0 && errno == EINTR);
	if (sent == (ssize_t)(sizeof(header) + header.payload_bytes))
		return 0;
	if (sent >= 0 || errno == EAGAIN)
		return err_set(err, -ETIMEDOUT, "the other end does not read its socket");
	if (errno == EPIPE || errno == ECONNRESET)
		return err_set(err, -ECONNRESET, "the other end closed the connection");
	return err_sys(err, "cannot send message %u", header.id);
}

int vhost_message_send(int socket_fd, struct vhost_header header, const void *payload, const int *fds,
		       size_t fd_count, struct err *err)
{
	return transmit(socket_fd, header, payload, fds, fd_count, 0, err);
}

int vhost_message_send_now(int socket_fd, struct vhost_header header, const void *payload, int fd,
			   struct err *err)
{
	return transmit(socket_fd, header, payload, &fd, fd >= 0, MSG_DONTWAIT, err);
}

int vhost_socket_address(const char *path, struct sockaddr_un *out, struct err *err)
{
	*out = (struct sockaddr_un){ .sun_family = AF_UNIX };
	if (!*path)
		return err_set(err, -EINVAL, "the socket path is empty");
	if (!STR_SET(out->sun_path, path))
		return err_set(err, -ENAMETOOLONG,
			       "a socket path has at most %zu bytes, and this one has %zu: %s",
			       sizeof(out->sun_path) - 1, strlen(path), path);
	return 0;
}
