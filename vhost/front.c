/*
 * The blocking vhost-user client. Each reply is checked, and a back end that dies or stalls gives an error.
 */
#include "vhost/front.h"

#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#include "base/mem.h"
#include "base/poll.h"
#include "base/units.h"

#define AUTO_CLEAR __attribute__((cleanup(vhost_message_clear)))

static bool has_protocol(const struct vhost_front *front, unsigned number)
{
	return front->protocol & VHOST_BIT(number);
}

void vhost_front_adopt(struct vhost_front *front, int fd, uint64_t timeout_ns)
{
	*front =
		(struct vhost_front){ .fd = fd, .backend_fd = -1, .timeout_ns = timeout_ns, .queues_max = 1 };
}

int vhost_front_connect(struct vhost_front *front, const char *path, uint64_t timeout_ns, struct err *err)
{
	struct timeval limit = { (time_t)(timeout_ns / NS_PER_S), (long)(timeout_ns % NS_PER_S / NS_PER_US) };
	struct sockaddr_un address;
	int rc = vhost_socket_address(path, &address, err);

	vhost_front_adopt(front, -1, timeout_ns);
	if (rc < 0)
		return rc;
	front->fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	if (front->fd < 0 || setsockopt(front->fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit)) < 0 ||
	    connect(front->fd, (struct sockaddr *)&address, sizeof(address)) < 0) {
		rc = err_sys(err, "cannot connect to %s", path);
		vhost_front_close(front);
	}
	return rc;
}

void vhost_front_close(struct vhost_front *front)
{
	cleanup_close(&front->fd);
	cleanup_close(&front->backend_fd);
	front->fd = front->backend_fd = -1;
}

int vhost_front_await(struct vhost_front *front, enum vhost_message_id id, uint32_t min_bytes,
		      struct vhost_message *reply, struct err *err)
{
	uint64_t start_ns = clock_now_ns();
	int rc;

	while ((rc = vhost_message_receive(front->fd, reply, err)) == -EAGAIN) {
		struct pollfd wanted = { .fd = front->fd, .events = POLLIN };
		uint64_t waited_ns = clock_now_ns() - start_ns;

		if (waited_ns >= front->timeout_ns)
			return err_set(err, -ETIMEDOUT, "the back end did not answer message %u within %s",
				       id, duration_text(front->timeout_ns).text);
		poll(&wanted, 1, (int)div_round_up(MIN(front->timeout_ns - waited_ns, NS_PER_S), NS_PER_MS));
	}
	if (rc < 0)
		return rc;
	if (reply->header.id != id || reply->header.flags != (VHOST_FLAG_VERSION | VHOST_FLAG_REPLY) ||
	    reply->header.payload_bytes < min_bytes)
		return err_set(err, -EPROTO,
			       "the back end answered message %u with id %u, flags %#x, %u bytes", id,
			       reply->header.id, reply->header.flags, reply->header.payload_bytes);
	return 0;
}

/* Sends a message and waits for its reply, which must be at least as long as the message. */
static int ask(struct vhost_front *front, enum vhost_message_id id, const void *payload, uint32_t len,
	       struct vhost_message *reply, struct err *err)
{
	struct vhost_header header = { id, VHOST_FLAG_VERSION, len };
	int rc = vhost_message_send(front->fd, header, payload, NULL, 0, err);

	return rc < 0 ? rc : vhost_front_await(front, id, MAX(len, (uint32_t)sizeof(uint64_t)), reply, err);
}

int vhost_front_tell(struct vhost_front *front, enum vhost_message_id id, const void *payload, uint32_t len,
		     const int *fds, size_t fd_count, struct err *err)
{
	bool acked = has_protocol(front, VHOST_PROTOCOL_REPLY_ACK);
	struct vhost_header header = { id, VHOST_FLAG_VERSION | (acked ? VHOST_FLAG_NEED_REPLY : 0), len };
	AUTO_CLEAR struct vhost_message reply = { 0 };
	int rc = vhost_message_send(front->fd, header, payload, fds, fd_count, err);

	if (rc < 0 || !acked)
		return rc;
	rc = vhost_front_await(front, id, sizeof(uint64_t), &reply, err);
	if (rc == 0 && reply.payload.number != 0)
		return err_set(err, -EREMOTEIO, "the back end refused message %u; its log says why", id);
	return rc;
}

int vhost_front_set_number(struct vhost_front *front, enum vhost_message_id id, uint64_t number,
			   struct err *err)
{
	return vhost_front_tell(front, id, &number, sizeof(number), NULL, 0, err);
}

int vhost_front_get_number(struct vhost_front *front, enum vhost_message_id id, uint64_t *number,
			   struct err *err)
{
	AUTO_CLEAR struct vhost_message reply = { 0 };
	int rc = ask(front, id, NULL, 0, &reply, err);

	*number = reply.payload.number;
	return rc;
}

int vhost_front_set_state(struct vhost_front *front, enum vhost_message_id id, uint32_t index, uint32_t value,
			  struct err *err)
{
	struct vhost_ring_state state = { index, value };

	return vhost_front_tell(front, id, &state, sizeof(state), NULL, 0, err);
}

int vhost_front_set_ring_fd(struct vhost_front *front, enum vhost_message_id id, uint32_t index, int fd,
			    struct err *err)
{
	uint64_t number = index | (fd < 0 ? VHOST_RING_NO_FD : 0);

	return vhost_front_tell(front, id, &number, sizeof(number), &fd, fd >= 0, err);
}

static int open_backend_channel(struct vhost_front *front, struct err *err)
{
	int ends[2], rc;

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return err_sys(err, "cannot make the backend channel");
	front->backend_fd = ends[0];
	rc = vhost_front_tell(front, VHOST_USER_SET_BACKEND_REQ_FD, NULL, 0, &ends[1], 1, err);
	cleanup_close(&ends[1]);
	return rc;
}

int vhost_front_negotiate(struct vhost_front *front, uint64_t wanted_protocol, struct err *err)
{
	uint64_t offered = 0;
	int rc = vhost_front_tell(front, VHOST_USER_SET_OWNER, NULL, 0, NULL, 0, err);

	if (rc == 0)
		rc = vhost_front_get_number(front, VHOST_USER_GET_FEATURES, &front->offered_features, err);
	if (rc < 0 || !(front->offered_features & VHOST_BIT(VHOST_FEATURE_PROTOCOL)))
		return rc;
	rc = vhost_front_get_number(front, VHOST_USER_GET_PROTOCOL_FEATURES, &offered, err);
	if (rc == 0)
		rc = vhost_front_set_number(front, VHOST_USER_SET_PROTOCOL_FEATURES,
					    offered & wanted_protocol, err);
	front->protocol = offered & wanted_protocol;
	if (rc == 0 && has_protocol(front, VHOST_PROTOCOL_MQ))
		rc = vhost_front_get_number(front, VHOST_USER_GET_QUEUE_NUM, &front->queues_max, err);
	if (rc == 0 && has_protocol(front, VHOST_PROTOCOL_MEM_SLOTS))
		rc = vhost_front_get_number(front, VHOST_USER_GET_MAX_MEM_SLOTS, &front->mem_slots_max, err);
	if (rc == 0 && has_protocol(front, VHOST_PROTOCOL_BACKEND_REQ))
		rc = open_backend_channel(front, err);
	return rc;
}

int vhost_front_set_features(struct vhost_front *front, uint64_t features, struct err *err)
{
	features |= front->offered_features & VHOST_BIT(VHOST_FEATURE_PROTOCOL);
	return vhost_front_set_number(front, VHOST_USER_SET_FEATURES, features, err);
}

int vhost_front_get_config(struct vhost_front *front, uint32_t offset, void *out, uint32_t len,
			   struct err *err)
{
	union vhost_payload wanted = { .config = { .offset = offset, .size = len } };
	AUTO_CLEAR struct vhost_message reply = { 0 };
	int rc;

	if (len > VHOST_CONFIG_BYTES_MAX)
		return err_set(err, -EINVAL, "a configuration has at most %d bytes", VHOST_CONFIG_BYTES_MAX);
	rc = ask(front, VHOST_USER_GET_CONFIG, &wanted, VHOST_CONFIG_HEADER_BYTES + len, &reply, err);
	if (rc < 0)
		return rc;
	if (reply.payload.config.offset != offset || reply.payload.config.size != len)
		return err_set(err, -EPROTO, "the back end sent another part of the configuration");
	memcpy(out, reply.payload.config.bytes, len);
	return 0;
}

int vhost_front_set_memory(struct vhost_front *front, const struct vhost_front_region *regions, size_t count,
			   struct err *err)
{
	union vhost_payload payload = { .table.count = (uint32_t)count };
	int fds[VHOST_FDS_MAX];

	if (count > VHOST_FDS_MAX)
		return err_set(err, -EINVAL, "a memory table has at most %d regions", VHOST_FDS_MAX);
	for (size_t i = 0; i < count; i++) {
		payload.table.regions[i] = regions[i].region;
		fds[i] = regions[i].fd;
	}
	return vhost_front_tell(front, VHOST_USER_SET_MEM_TABLE, &payload,
				VHOST_TABLE_HEADER_BYTES + (uint32_t)(count * sizeof(struct vhost_region)),
				fds, count, err);
}

int vhost_front_add_region(struct vhost_front *front, const struct vhost_front_region *region,
			   struct err *err)
{
	union vhost_payload payload = { .slot.region = region->region };

	return vhost_front_tell(front, VHOST_USER_ADD_MEM_REG, &payload, sizeof(payload.slot), &region->fd, 1,
				err);
}

int vhost_front_remove_region(struct vhost_front *front, const struct vhost_region *region, struct err *err)
{
	union vhost_payload payload = { .slot.region = *region };

	return vhost_front_tell(front, VHOST_USER_REM_MEM_REG, &payload, sizeof(payload.slot), NULL, 0, err);
}

int vhost_front_share_inflight(struct vhost_front *front, struct vhost_inflight *inflight,
			       uint16_t queue_count, uint16_t queue_size, struct err *err)
{
	if (!has_protocol(front, VHOST_PROTOCOL_INFLIGHT))
		return 0;
	if (!inflight->shape.size_bytes) {
		struct vhost_inflight_shape wanted = { .queue_count = queue_count, .queue_size = queue_size };
		AUTO_CLEAR struct vhost_message reply = { 0 };
		int rc = ask(front, VHOST_USER_GET_INFLIGHT_FD, &wanted, sizeof(wanted), &reply, err);

		if (rc < 0 || !reply.payload.inflight.size_bytes)
			return rc;
		if (reply.fd_count != 1)
			return err_set(err, -EPROTO, "the back end's in-flight region came without its file");
		*inflight = (struct vhost_inflight){ reply.payload.inflight, reply.fds[0] };
		reply.fds[0] = -1;
	}
	return vhost_front_tell(front, VHOST_USER_SET_INFLIGHT_FD, &inflight->shape, sizeof(inflight->shape),
				&inflight->fd, 1, err);
}

void vhost_inflight_release(struct vhost_inflight *inflight)
{
	if (inflight->shape.size_bytes)
		cleanup_close(&inflight->fd);
	*inflight = (struct vhost_inflight){ 0 };
}

int vhost_front_set_addresses(struct vhost_front *front, const struct vhost_ring_addresses *addresses,
			      struct err *err)
{
	return vhost_front_tell(front, VHOST_USER_SET_VRING_ADDR, addresses, sizeof(*addresses), NULL, 0,
				err);
}

int vhost_front_enable_ring(struct vhost_front *front, uint32_t index, bool enable, struct err *err)
{
	if (!(front->offered_features & VHOST_BIT(VHOST_FEATURE_PROTOCOL)))
		return 0;
	return vhost_front_set_state(front, VHOST_USER_SET_VRING_ENABLE, index, enable, err);
}

int vhost_front_start_ring(struct vhost_front *front, const struct vhost_front_ring *ring, struct err *err)
{
	uint32_t index = ring->addresses.index;
	int rc = vhost_front_set_state(front, VHOST_USER_SET_VRING_NUM, index, ring->size, err);

	if (rc == 0)
		rc = vhost_front_set_state(front, VHOST_USER_SET_VRING_BASE, index, ring->base, err);
	if (rc == 0)
		rc = vhost_front_set_addresses(front, &ring->addresses, err);
	if (rc == 0)
		rc = vhost_front_set_ring_fd(front, VHOST_USER_SET_VRING_CALL, index, ring->call_fd, err);
	if (rc == 0)
		rc = vhost_front_set_ring_fd(front, VHOST_USER_SET_VRING_KICK, index, ring->kick_fd, err);
	return rc < 0 ? rc : vhost_front_enable_ring(front, index, true, err);
}

int vhost_front_stop_ring(struct vhost_front *front, uint32_t index, uint16_t *base, struct err *err)
{
	struct vhost_ring_state state = { .index = index };
	AUTO_CLEAR struct vhost_message reply = { 0 };
	int rc = vhost_front_enable_ring(front, index, false, err);

	if (rc == 0)
		rc = ask(front, VHOST_USER_GET_VRING_BASE, &state, sizeof(state), &reply, err);
	if (rc == 0)
		*base = (uint16_t)reply.payload.state.value;
	return rc;
}

int vhost_front_set_log(struct vhost_front *front, int fd, uint64_t size_bytes, struct err *err)
{
	union vhost_payload payload = { .log.size_bytes = size_bytes };
	struct vhost_header header = { VHOST_USER_SET_LOG_BASE, VHOST_FLAG_VERSION, sizeof(payload.log) };
	AUTO_CLEAR struct vhost_message reply = { 0 };
	int rc;

	if (!has_protocol(front, VHOST_PROTOCOL_LOG_SHMFD))
		return err_set(err, -EOPNOTSUPP, "the back end has no dirty log");
	rc = vhost_message_send(front->fd, header, &payload, &fd, 1, err);
	return rc < 0 ? rc : vhost_front_await(front, VHOST_USER_SET_LOG_BASE, 0, &reply, err);
}

int vhost_front_take_notice(struct vhost_front *front, struct err *err)
{
	AUTO_CLEAR struct vhost_message notice = { 0 };
	int rc = vhost_message_receive(front->backend_fd, &notice, err);
	bool changed = notice.header.id == VHOST_BACKEND_CONFIG_CHANGE;

	if (rc == -EAGAIN)
		return notice.received_bytes ? err_set(err, -EPROTO, "the back end sent half a notice") : 0;
	if (rc == 0 && (notice.header.flags & VHOST_FLAG_NEED_REPLY)) {
		uint64_t refused = !changed;
		struct vhost_header ack = { notice.header.id, VHOST_FLAG_VERSION | VHOST_FLAG_REPLY,
					    sizeof(refused) };

		rc = vhost_message_send(front->backend_fd, ack, &refused, NULL, 0, err);
	}
	return rc < 0 ? rc : changed;
}
