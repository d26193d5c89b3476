/*
 * Handles SET_DEVICE_STATE_FD and CHECK_DEVICE_STATE, on the loop's thread. A ring stops only when it has
 * drained, so the guest's memory and the disk hold everything, and our own state is empty. To save it, we
 * close the channel. To load it, we expect the channel to end without a byte. Any data must come from another
 * back end or a later version, and is refused.
 *
 * So the channel is never read or written. It cannot block the loop or raise SIGPIPE, whatever the front end
 * does to its flags or to the other end.
 */
#include "vhost/backend.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "base/diag.h"
#include "base/mem.h"

/*
 * A guest counts as stranded when two checks this far apart find it so, with no message between them. The
 * interval gives a VMM time to restart the rings itself, and keeps the guest's stall to about half a second.
 */
#define STRANDED_LOOK_NS (250 * NS_PER_MS)

static void end_transfer(struct connection *connection, enum transfer_stage stage)
{
	struct device_state *state = &connection->device_state;

	watch_stop(connection->server->loop, &state->channel);
	cleanup_close(&state->channel.fd);
	state->channel.fd = -1;
	state->stage = stage;
	timer_stop(connection->server->loop, &state->stranded);
}

static bool refuse(struct connection *connection, const char *why)
{
	AUTO_FREE char *line = str_format("refused a transfer of the device's state: %s", why);

	server_warn(connection->server, line);
	end_transfer(connection, TRANSFER_REFUSED);
	return false;
}

/* Ends a load if the channel has data or has ended. Closing it also unblocks a front end that is writing. */
static void look_at_channel(struct connection *connection)
{
	struct pollfd channel = { .fd = connection->device_state.channel.fd, .events = POLLIN };
	int unread = 0;

	if (poll(&channel, 1, 0) != 1)
		return;
	if (ioctl(channel.fd, FIONREAD, &unread) < 0 || (channel.revents & POLLERR))
		refuse(connection, "the channel cannot be read");
	else if (unread)
		refuse(connection,
		       "another back end or a later blkd saved it; restore the guest with that back end");
	else
		end_transfer(connection, TRANSFER_LOADED);
}

static void channel_ready(struct watch *watch, uint32_t events)
{
	struct connection *connection = container_of(watch, struct connection, device_state.channel);

	(void)events;
	look_at_channel(connection);
	connection_save(connection);
}

/* Avoids fstat and poll, which for other kinds of file would call into a filesystem that may hang. */
static bool is_pipe_or_socket(int fd)
{
	int type;

	return fcntl(fd, F_GETPIPE_SZ) >= 0 ||
	       getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){ sizeof(type) }) == 0;
}

static bool begin_load(struct connection *connection)
{
	struct watch *channel = &connection->device_state.channel;

	connection->device_state.stage = TRANSFER_LOADING;
	if (!is_pipe_or_socket(channel->fd))
		return refuse(connection, "the channel is neither a pipe nor a socket");
	return watch_start(connection->server->loop, channel, channel->fd, EPOLLIN) == 0 ||
	       refuse(connection, "the daemon cannot watch another descriptor");
}

static bool has_waiting_requests(const struct connection *connection)
{
	list_each(queue, &connection->queues, struct queue, link) {
		struct virtq ring = { 0 };
		bool waits =
			queue->size && queue->has_addresses &&
			virtq_map(&ring, connection->memory, &queue->addresses, queue->size, NULL) == 0 &&
			virtq_read_avail_index(&ring) != queue->virtq.next_avail;

		virtq_unmap(&ring);
		if (waits)
			return true;
	}
	return false;
}

/*
 * Cloud Hypervisor 52 and 53 stop the rings to save our state, and do not start them again when the guest
 * resumes, so its disk would hang. They do start them on a new connection. So once the guest has requests
 * waiting, we hang up. If it is still paused, Cloud Hypervisor reconnects when it resumes.
 */
static void look_for_stranded_guest(struct timer *timer)
{
	struct connection *connection = container_of(timer, struct connection, device_state.stranded);
	struct device_state *state = &connection->device_state;
	bool seems_stranded = has_waiting_requests(connection);

	if (seems_stranded && state->seemed_stranded) {
		diag_info("%s: hanging up on a front end that left its rings stopped after a snapshot, so "
			  "that it reconnects",
			  connection->server->config.name);
		connection_end(connection);
		return;
	}
	state->seemed_stranded = seems_stranded;
	timer_start(connection->server->loop, timer, STRANDED_LOOK_NS);
}

/*
 * Recognises Cloud Hypervisor, since a hang-up would make crosvm end its VM. The other VMMs that save state,
 * crosvm and QEMU, both negotiate a backend channel.
 */
static bool is_cloud_hypervisor(const struct connection *connection)
{
	return connection_has_protocol(connection, VHOST_PROTOCOL_INFLIGHT) &&
	       !connection_has_protocol(connection, VHOST_PROTOCOL_BACKEND_REQ);
}

static void watch_for_stranding(struct connection *connection)
{
	if (connection->device_state.stage == TRANSFER_SAVED && is_cloud_hypervisor(connection))
		timer_start(connection->server->loop, &connection->device_state.stranded, STRANDED_LOOK_NS);
}

bool device_state_begin(struct connection *connection, uint32_t direction, uint32_t phase, int fd)
{
	end_transfer(connection, TRANSFER_NONE);
	connection->device_state.channel.fd = fd;
	if (direction > VHOST_STATE_LOAD || phase != VHOST_STATE_PHASE_STOPPED)
		return refuse(connection, "its direction or its phase is unknown");
	list_each(queue, &connection->queues, struct queue, link) {
		if (queue->state != QUEUE_STOPPED)
			return refuse(connection, "the front end must stop every ring first");
	}
	if (direction == VHOST_STATE_LOAD)
		return begin_load(connection);
	end_transfer(connection, TRANSFER_SAVED);
	return true;
}

bool device_state_check(struct connection *connection)
{
	const struct device_state *state = &connection->device_state;

	/* The loop may tell us of this message before it tells us of the channel's end. */
	if (state->stage == TRANSFER_LOADING)
		look_at_channel(connection);
	if (state->stage == TRANSFER_LOADING)
		return refuse(connection,
			      "the front end must close the channel before it asks for the result");
	if (state->stage == TRANSFER_NONE)
		return refuse(connection,
			      "the front end asks for the result of a transfer that it did not begin");
	watch_for_stranding(connection);
	return state->stage != TRANSFER_REFUSED;
}

void device_state_ring_started(struct connection *connection)
{
	if (connection->device_state.stage == TRANSFER_SAVED)
		end_transfer(connection, TRANSFER_NONE);
}

void device_state_resume(struct connection *connection, enum transfer_stage stage, int fd)
{
	connection->device_state.channel.fd = fd;
	if (stage == TRANSFER_LOADING)
		begin_load(connection);
	else
		end_transfer(connection, MIN(stage, TRANSFER_REFUSED));
	watch_for_stranding(connection);
}

void device_state_init(struct connection *connection)
{
	connection->device_state = (struct device_state){ .channel = { .ready = channel_ready, .fd = -1 },
							  .stranded.fire = look_for_stranded_guest };
}

void device_state_release(struct connection *connection)
{
	end_transfer(connection, TRANSFER_NONE);
}
