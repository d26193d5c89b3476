/*
 * A thread takes a slot, submits its request, and sleeps. One of the sleepers is the poller: it waits for the
 * daemon, reaps for everyone, and passes its job on when its own request is done. The lock guards the driver
 * and the lists, and is released to copy data and to sleep.
 */
#include "tools/nbd/channel.h"

#include <inttypes.h>
#include <poll.h>
#include <pthread.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/check.h"
#include "base/list.h"
#include "base/mem.h"
#include "tools/nbd/backend.h"
#include "vhost/driver.h"

enum {
	SLOTS = 64 /* the 16 threads that nbdkit gives a connection, for the 4 connections that nbdcopy opens
		    */
};

struct slot {
	struct link link; /* in `free` or `in_flight`, or in neither while its data is copied */
	struct vhost_request request;
	pthread_cond_t changed;
	uint8_t *buffer;
};

struct channel {
	pthread_mutex_t lock;
	pthread_cond_t slot_freed;
	struct vhost_driver *driver;
	struct list free, in_flight;
	bool has_poller;
	bool is_broken; /* the daemon broke the protocol, so nothing that it says can be believed */
	struct slot slots[SLOTS];
};

int channel_open(const char *path, struct channel **out, uint64_t *size_bytes, struct err *err)
{
	/* An NBD export cannot change its size, so it wants no notice of that. */
	const struct vhost_driver_options options = { .buffer_bytes = SLOTS * BACKEND_DATA_BYTES_MAX,
						      .without_protocol =
							      VHOST_BIT(VHOST_PROTOCOL_BACKEND_REQ) };
	struct vhost_driver *driver;
	struct channel *channel;
	int rc = vhost_driver_open(path, &options, &driver, err);

	if (rc < 0)
		return rc;
	*out = channel = NEW(struct channel);
	*size_bytes = driver->size_bytes;
	channel->driver = driver;
	pthread_mutex_init(&channel->lock, NULL);
	pthread_cond_init(&channel->slot_freed, NULL);
	for (size_t i = 0; i < SLOTS; i++) {
		channel->slots[i].buffer = driver->buffer + i * BACKEND_DATA_BYTES_MAX;
		pthread_cond_init(&channel->slots[i].changed, NULL);
		list_push(&channel->free, &channel->slots[i].link);
	}
	return 0;
}

static struct slot *slot_take(struct channel *channel)
{
	struct slot *slot;

	pthread_mutex_lock(&channel->lock);
	while (!(slot = list_pop(&channel->free, struct slot, link)))
		pthread_cond_wait(&channel->slot_freed, &channel->lock);
	pthread_mutex_unlock(&channel->lock);
	return slot;
}

/* It goes to the front, so that a light load touches few buffers. */
static void slot_return(struct channel *channel, struct slot *slot)
{
	pthread_mutex_lock(&channel->lock);
	list_push_front(&channel->free, &slot->link);
	pthread_cond_signal(&channel->slot_freed);
	pthread_mutex_unlock(&channel->lock);
}

static void finish(struct slot *slot)
{
	link_remove(&slot->link);
	pthread_cond_signal(&slot->changed);
}

static void reap(struct channel *channel)
{
	struct vhost_request *request;
	int rc;

	while ((rc = vhost_driver_reap(channel->driver, 0, &request)) > 0)
		finish(container_of(request, struct slot, request));
	if (rc == 0)
		return;
	channel->is_broken = true;
	list_each(slot, &channel->in_flight, struct slot, link) {
		slot->request.res = rc;
		finish(slot);
	}
}

/* It keeps the lock, since no other thread can get anywhere meanwhile. */
static void reconnect(struct channel *channel)
{
	struct err ignored;

	while (vhost_driver_try_reconnect(channel->driver, VHOST_RECONNECT_LIKE_QEMU, &ignored) < 0)
		usleep(BACKEND_RETRY_US);
}

/* Sleeps, without the lock, until the daemon has finished a request or has gone. */
static void poll_daemon(struct channel *channel)
{
	struct driver_ring *ring = &channel->driver->rings[0];
	struct pollfd fds[] = { { ring->call_fd, POLLIN }, { channel->driver->front.fd, POLLRDHUP } };
	eventfd_t calls;

	if (driver_ring_arm(ring))
		return;
	channel->has_poller = true;
	pthread_mutex_unlock(&channel->lock);
	if (poll(fds, ARRAY_LEN(fds), -1) > 0 && fds[0].revents)
		eventfd_read(ring->call_fd, &calls);
	pthread_mutex_lock(&channel->lock);
	channel->has_poller = false;
	if (fds[1].revents)
		reconnect(channel);
}

static void await(struct channel *channel, struct slot *slot)
{
	struct slot *next_poller;

	while (link_is_listed(&slot->link)) {
		if (channel->has_poller) {
			pthread_cond_wait(&slot->changed, &channel->lock);
			continue;
		}
		poll_daemon(channel);
		reap(channel);
	}
	next_poller = list_first(&channel->in_flight, struct slot, link);
	if (next_poller && !channel->has_poller)
		pthread_cond_signal(&next_poller->changed);
}

static int exchange(struct channel *channel, struct slot *slot)
{
	int rc = -EPROTO;

	pthread_mutex_lock(&channel->lock);
	if (!channel->is_broken) {
		rc = vhost_driver_submit(channel->driver, 0, &slot->request);
		ASSERT(rc == 0); /* the ring has room for every slot */
		vhost_driver_kick(channel->driver, 0);
		list_push(&channel->in_flight, &slot->link);
		await(channel, slot);
		rc = slot->request.res;
	}
	pthread_mutex_unlock(&channel->lock);
	return rc;
}

int channel_run(struct channel *channel, uint32_t type, uint64_t offset_bytes, void *data, size_t len,
		struct err *err)
{
	struct slot *slot = slot_take(channel);
	int rc;

	ASSERT(!data || len <= BACKEND_DATA_BYTES_MAX);
	slot->request = (struct vhost_request){ type, offset_bytes, len, slot->buffer };
	if (data && type == VIRTIO_BLK_T_OUT)
		memcpy(slot->buffer, data, len);
	rc = exchange(channel, slot);
	if (rc == 0 && data && type == VIRTIO_BLK_T_IN)
		memcpy(data, slot->buffer, len);
	slot_return(channel, slot);
	if (rc == 0)
		return 0;
	if (type == VIRTIO_BLK_T_FLUSH)
		return err_set(err, rc, "the daemon failed a flush; see its log");
	return err_set(err, rc, "the daemon failed a %s of %zu bytes at offset %" PRIu64 "; see its log",
		       type == VIRTIO_BLK_T_IN ? "read" : "write", len, offset_bytes);
}
