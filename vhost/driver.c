/* The driver's memory, its connection, and waiting for interrupts. driver_calls.c has the blocking calls. */
#include "vhost/driver.h"

#include <linux/virtio_config.h>
#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/mem.h"
#include "base/poll.h"
#include "base/units.h"

/* Guest memory starts neither at 0 nor at its address here, so a back end that confuses the two fails. */
#define GUEST_ADDRESS (4 * GIB)
#define RETRY_PAUSE_US 5000 /* between reconnects; short, since it adds to a guest's stall */
#define CONFIG_BYTES 57	    /* what QEMU asks for, and so what every back end serves */
#define KNOWN_FEATURES                                                                                       \
	(VHOST_BIT(VIRTIO_F_VERSION_1) | VHOST_BIT(VIRTIO_RING_F_INDIRECT_DESC) |                            \
	 VHOST_BIT(VIRTIO_RING_F_EVENT_IDX) | VHOST_BIT(VIRTIO_BLK_F_SEG_MAX) | VHOST_BIT(VIRTIO_BLK_F_RO) | \
	 VHOST_BIT(VIRTIO_BLK_F_BLK_SIZE) | VHOST_BIT(VIRTIO_BLK_F_TOPOLOGY) |                               \
	 VHOST_BIT(VIRTIO_BLK_F_FLUSH) | VHOST_BIT(VIRTIO_BLK_F_MQ) | VHOST_BIT(VIRTIO_BLK_F_DISCARD) |      \
	 VHOST_BIT(VIRTIO_BLK_F_WRITE_ZEROES))

static int make_memory(struct vhost_driver *driver, struct err *err)
{
	const struct vhost_driver_options *options = &driver->options;
	size_t ring_bytes = driver_ring_bytes(options->queue_size);
	size_t len = options->queue_count * ring_bytes + VHOST_DRIVER_BOUNCE_BYTES +
		     div_round_up(options->buffer_bytes, 4096) * 4096;
	uint8_t *memory;
	int rc = 0;

	driver->memory.fd = memfd_create("guest", MFD_CLOEXEC);
	if (driver->memory.fd < 0 || ftruncate(driver->memory.fd, (off_t)len) < 0)
		return err_sys(err, "cannot make %s of guest memory", size_text(len).text);
	memory = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_SHARED, driver->memory.fd, 0);
	if (memory == MAP_FAILED)
		return err_sys(err, "cannot map %s of guest memory", size_text(len).text);
	driver->mapping = memory;
	driver->memory.region = (struct vhost_region){ GUEST_ADDRESS, len, (uintptr_t)memory, 0 };
	driver->bounce = memory + options->queue_count * ring_bytes;
	driver->buffer = driver->bounce + VHOST_DRIVER_BOUNCE_BYTES;
	for (size_t i = 0; i < options->queue_count && rc == 0; i++)
		rc = driver_ring_init(&driver->rings[i], memory + i * ring_bytes,
				      GUEST_ADDRESS + i * ring_bytes, options->queue_size,
				      options->first_index, err);
	return rc;
}

int vhost_driver_new(const char *path, const struct vhost_driver_options *options, struct vhost_driver **out,
		     struct err *err)
{
	struct vhost_driver_options chosen = options ? *options : (struct vhost_driver_options){ 0 };
	struct vhost_driver *driver;
	int rc;

	chosen.queue_count = chosen.queue_count ? chosen.queue_count : 1;
	chosen.queue_size = chosen.queue_size ? chosen.queue_size : 256;
	chosen.timeout_ns = chosen.timeout_ns ? chosen.timeout_ns : 60 * NS_PER_S;
	if (chosen.queue_size < 4 || !powerof2(chosen.queue_size))
		return err_set(err, -EINVAL, "the queue size must be a power of two, 4 or more");
	driver = NEW(struct vhost_driver);
	driver->options = chosen;
	driver->path = str_dup(path);
	driver->front = VHOST_FRONT_CLOSED;
	driver->rings = mem_zalloc(chosen.queue_count, sizeof(*driver->rings));
	rc = make_memory(driver, err);
	if (rc < 0)
		vhost_driver_close(driver);
	else
		*out = driver;
	return rc;
}

void vhost_driver_close(struct vhost_driver *driver)
{
	if (!driver)
		return;
	vhost_front_close(&driver->front);
	vhost_inflight_release(&driver->inflight);
	for (size_t i = 0; i < driver->options.queue_count; i++)
		driver_ring_release(&driver->rings[i]);
	if (driver->mapping)
		munmap(driver->mapping, driver->memory.region.size_bytes);
	cleanup_close(&driver->memory.fd);
	free(driver->rings);
	free(driver->path);
	free(driver);
}

struct vhost_front_ring vhost_driver_describe_ring(const struct vhost_driver *driver, unsigned queue)
{
	const struct driver_ring *ring = &driver->rings[queue];

	return (struct vhost_front_ring){
		.addresses = { .index = queue,
			       .desc = (uintptr_t)ring->vring.desc,
			       .used = (uintptr_t)ring->vring.used,
			       .avail = (uintptr_t)ring->vring.avail,
			       .used_guest_address = (uintptr_t)ring->vring.used + ring->guest_minus_host },
		.size = ring->vring.num,
		.base = __atomic_load_n(&ring->vring.used->idx, __ATOMIC_ACQUIRE),
		.kick_fd = ring->kick_fd,
		.call_fd = ring->call_fd,
	};
}

int vhost_driver_read_config(struct vhost_driver *driver, struct err *err)
{
	int rc = vhost_front_get_config(&driver->front, 0, &driver->config, CONFIG_BYTES, err);

	driver->size_bytes = driver->config.capacity * VHOST_SECTOR_BYTES;
	return rc;
}

static int connect_front(struct vhost_driver *driver, struct err *err)
{
	const struct vhost_driver_options *options = &driver->options;
	int fd;

	if (!options->dial)
		return vhost_front_connect(&driver->front, driver->path, options->timeout_ns, err);
	fd = options->dial(options->owner);
	if (fd < 0)
		return err_set(err, fd, "cannot connect to %s: %s", driver->path, strerrordesc_np(-fd));
	vhost_front_adopt(&driver->front, fd, options->timeout_ns);
	return 0;
}

static int negotiate(struct vhost_driver *driver, struct err *err)
{
	const struct vhost_driver_options *options = &driver->options;
	struct vhost_front *front = &driver->front;
	int rc = connect_front(driver, err);

	if (rc == 0)
		rc = vhost_front_negotiate(front, VHOST_FRONT_PROTOCOL & ~options->without_protocol, err);
	if (rc < 0)
		return rc;
	if (options->queue_count > front->queues_max)
		return err_set(err, -ERANGE, "%s cannot serve %u queues; its limit is %u", driver->path,
			       options->queue_count, (unsigned)front->queues_max);
	if (!driver->features)
		driver->features = front->offered_features & KNOWN_FEATURES & ~options->without_features;
	rc = vhost_driver_read_config(driver, err);
	return rc < 0 ? rc : vhost_front_set_features(front, driver->features, err);
}

static int start(struct vhost_driver *driver, enum vhost_reconnect way, struct err *err)
{
	struct vhost_front *front = &driver->front;
	int rc = negotiate(driver, err);

	if (rc == 0)
		rc = vhost_front_set_memory(front, &driver->memory, 1, err);
	if (rc == 0)
		rc = vhost_front_share_inflight(front, &driver->inflight, driver->options.queue_count,
						driver->options.queue_size, err);
	for (unsigned queue = 0; queue < driver->options.queue_count && rc == 0; queue++) {
		struct vhost_front_ring ring = vhost_driver_describe_ring(driver, queue);

		if (way == VHOST_RECONNECT_LIKE_CLOUD_HYPERVISOR)
			ring.base = driver->rings[queue].kicked_avail;
		rc = vhost_front_start_ring(front, &ring, err);
	}
	return rc;
}

int vhost_driver_open(const char *path, const struct vhost_driver_options *options, struct vhost_driver **out,
		      struct err *err)
{
	struct vhost_driver *driver = NULL;
	int rc = vhost_driver_new(path, options, &driver, err);

	if (rc == 0)
		rc = start(driver, VHOST_RECONNECT_NEVER, err);
	if (rc < 0)
		vhost_driver_close(driver);
	else
		*out = driver;
	return rc;
}

int vhost_driver_try_reconnect(struct vhost_driver *driver, enum vhost_reconnect way, struct err *err)
{
	int rc;

	vhost_front_close(&driver->front);
	rc = start(driver, way, err);
	driver->reconnects += rc == 0;
	return rc;
}

int vhost_driver_reconnect(struct vhost_driver *driver, enum vhost_reconnect way, struct err *err)
{
	uint64_t start_ns = clock_now_ns();

	for (;; usleep(RETRY_PAUSE_US)) {
		int rc = vhost_driver_try_reconnect(driver, way, err);

		if (rc == 0 || clock_now_ns() - start_ns >= driver->options.timeout_ns)
			return rc;
	}
}

int vhost_driver_submit(struct vhost_driver *driver, unsigned queue, struct vhost_request *request)
{
	struct driver_shape shape = { .indirect = driver->features & VHOST_BIT(VIRTIO_RING_F_INDIRECT_DESC) };

	if (driver->features & VHOST_BIT(VIRTIO_BLK_F_SEG_MAX)) {
		shape.segment_bytes = driver->options.segment_bytes;
		shape.segments_max = MIN(MIN(driver->config.seg_max, DRIVER_SEGMENTS_MAX),
					 driver->options.queue_size - 2u);
	}
	return driver_ring_add(&driver->rings[queue], request, shape);
}

void vhost_driver_kick(struct vhost_driver *driver, unsigned queue)
{
	struct driver_ring *ring = &driver->rings[queue];

	if (driver_ring_publish(ring, driver->features & VHOST_BIT(VIRTIO_RING_F_EVENT_IDX)))
		eventfd_write(ring->kick_fd, 1);
}

int vhost_driver_reap(struct vhost_driver *driver, unsigned queue, struct vhost_request **out)
{
	return driver_ring_take(&driver->rings[queue], out);
}

/*
 * Asks for interrupts, and lists in fds each driver's socket followed by its call descriptors. Returns true,
 * with the list unfinished, if a request has finished already.
 */
static bool arm_all(struct vhost_driver *const *drivers, size_t count, struct pollfd *fds)
{
	for (size_t i = 0; i < count; i++) {
		*fds++ = (struct pollfd){ .fd = drivers[i]->front.fd, .events = POLLRDHUP };
		for (size_t queue = 0; queue < drivers[i]->options.queue_count; queue++) {
			if (driver_ring_arm(&drivers[i]->rings[queue]))
				return true;
			*fds++ = (struct pollfd){ .fd = drivers[i]->rings[queue].call_fd, .events = POLLIN };
		}
	}
	return false;
}

static int handle_wakeup(struct vhost_driver *driver, const struct pollfd *fds, struct err *err)
{
	bool interrupted = false;

	for (size_t queue = 0; queue < driver->options.queue_count; queue++) {
		eventfd_t calls;

		if (fds[1 + queue].revents)
			interrupted |= eventfd_read(fds[1 + queue].fd, &calls) == 0;
	}
	/* If the back end has gone, the requests that it finished are reaped before that is reported. */
	if (!fds[0].revents || interrupted)
		return 0;
	if (driver->options.reconnect == VHOST_RECONNECT_NEVER)
		return err_set(err, -ECONNRESET, "the back end at %s closed the connection", driver->path);
	return vhost_driver_reconnect(driver, driver->options.reconnect, err);
}

int vhost_driver_wait_any(struct vhost_driver *const *drivers, size_t count, uint64_t timeout_ns,
			  struct err *err)
{
	AUTO_FREE struct pollfd *fds = NULL;
	uint64_t start_ns = clock_now_ns();
	size_t fd_count = 0;
	int rc = 0;

	for (size_t i = 0; i < count; i++)
		fd_count += 1u + drivers[i]->options.queue_count;
	fds = mem_zalloc(fd_count, sizeof(*fds));
	while (rc == 0 && !arm_all(drivers, count, fds)) {
		uint64_t left_ns = timeout_ns - MIN(timeout_ns, clock_now_ns() - start_ns);
		struct timespec limit = { (time_t)(left_ns / NS_PER_S), (long)(left_ns % NS_PER_S) };

		/* The rings are not checked again after a timeout, so that a lost interrupt is an error. */
		if (ppoll(fds, fd_count, &limit, NULL) == 0)
			return err_set(err, -ETIMEDOUT, "no request finished within %s",
				       duration_text(timeout_ns).text);
		for (size_t i = 0, at = 0; i < count && rc == 0; at += 1u + drivers[i++]->options.queue_count)
			rc = handle_wakeup(drivers[i], fds + at, err);
	}
	return rc;
}
