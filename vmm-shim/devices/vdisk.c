/*
 * Events only record what is wanted and start the fiber `reconcile`. That fiber compares the back end's state
 * with the wanted one (choose_step), and runs one blocking step at a time on a worker until they agree.
 */
#include "vmm-shim/devices/vdisk.h"

#include <string.h>
#include <sys/eventfd.h>

#include "base/check.h"
#include "base/diag.h"
#include "base/fiber.h"
#include "base/mem.h"
#include "vhost/front.h"
#include "vmm-shim/devices/shadow.h"

/* A back end that leaves a vhost-user message unanswered for this long is treated as gone. */
#define ANSWER_TIMEOUT_NS (20 * NS_PER_S)
/* A guest notices a restart of its back end for at most this much longer than the restart takes. */
#define REDIAL_NS (100 * NS_PER_MS)
/* After each connection shorter than SHORT_CONNECTION_NS, the delay doubles up to this. See plan_redial. */
#define REDIAL_MAX_NS (3 * NS_PER_S)
#define SHORT_CONNECTION_NS NS_PER_S

/*
 * Features that the guest may use. CONFIG_WCE is left out, as a restart of the back end would lose its
 * setting.
 */
#define FEATURES_PASSED_ON                                                                               \
	(FEATURE(VIRTIO_BLK_F_SIZE_MAX) | FEATURE(VIRTIO_BLK_F_SEG_MAX) | FEATURE(VIRTIO_BLK_F_RO) |     \
	 FEATURE(VIRTIO_BLK_F_BLK_SIZE) | FEATURE(VIRTIO_BLK_F_FLUSH) | FEATURE(VIRTIO_BLK_F_TOPOLOGY) | \
	 FEATURE(VIRTIO_BLK_F_MQ) | FEATURE(VIRTIO_BLK_F_DISCARD) | FEATURE(VIRTIO_BLK_F_WRITE_ZEROES) | \
	 FEATURE(VIRTIO_RING_F_INDIRECT_DESC) | FEATURE(VIRTIO_RING_F_EVENT_IDX) |                       \
	 FEATURE(VIRTIO_F_VERSION_1))

enum {
	CONFIG_BYTES = 60 /* through the WRITE_ZEROES fields; some back ends refuse to send more */
};

struct vdisk;
typedef int step_fn(struct vdisk *disk, struct err *err);

struct vdisk {
	struct virtio device;
	struct vdisk_config config;
	struct virtio_blk_config shown;
	struct watch hangup_watch, notice_watch;
	bool reconciling, stale, disconnected;
	bool rings_shared; /* the back end may be using guest memory */
	/*
	 * The rings are disabled but not stopped, so the back end still keeps other front ends off the disk.
	 */
	bool rings_disabled;
	bool drained; /* no request is in flight, so the rings alone describe the disk's state */
	bool can_log_writes, logs_writes;
	struct waitq rings_returned;
	struct shadow *shadow; /* made and freed only while no request is in flight */
	uint64_t connected_ns, redial_ns;

	/* The worker owns these while a step runs. */
	step_fn *step;
	bool step_logs_writes;
	struct err failure;
	struct vhost_front front;
	struct vhost_inflight inflight;
	struct virtio_blk_config latest;
};

static struct vdisk *vdisk_of(struct virtio *device)
{
	return container_of(device, struct vdisk, device);
}

static int step_read_config(struct vdisk *disk, struct err *err)
{
	return vhost_front_get_config(&disk->front, 0, &disk->latest, CONFIG_BYTES, err);
}

static int step_connect(struct vdisk *disk, struct err *err)
{
	struct vhost_front *front = &disk->front;
	uint64_t promised = disk->device.features | FEATURE(VIRTIO_F_VERSION_1);
	int fd = disk->config.dial(disk->config.owner, disk->config.path);
	int rc;

	if (fd < 0)
		return err_set(err, fd, "cannot connect: %s", strerrordesc_np(-fd));
	vhost_front_adopt(front, fd, ANSWER_TIMEOUT_NS);
	rc = vhost_front_negotiate(front, VHOST_FRONT_PROTOCOL, err);
	if (rc < 0)
		return rc;
	if ((promised & ~front->offered_features) || front->queues_max < disk->device.queue_count)
		return err_set(err, -EPROTO,
			       "the back end lacks features or queues that the guest relies on");
	return step_read_config(disk, err);
}

static int share_memory(struct vdisk *disk, struct err *err)
{
	const struct ram *ram = disk->device.ram;
	struct vhost_front_region regions[ARRAY_LEN(ram->banks) + 1];
	size_t count = ram->bank_count;

	for (unsigned i = 0; i < ram->bank_count; i++)
		regions[i] = (struct vhost_front_region){
			.region = { .guest_address = ram->banks[i].guest_addr,
				    .size_bytes = ram->banks[i].len_bytes,
				    .front_address = (uintptr_t)ram->base + ram->banks[i].offset_bytes,
				    .file_offset = ram->banks[i].offset_bytes },
			.fd = ram->fd,
		};
	if (disk->shadow)
		regions[count++] = shadow_region(disk->shadow);
	return vhost_front_set_memory(&disk->front, regions, count, err);
}

/* Hands a ring to the back end, which finds the unfinished requests in its in-flight region. */
static int start_ring(struct vdisk *disk, unsigned index, struct err *err)
{
	const struct devq *queue = &disk->device.queues[index];
	struct vhost_front_ring ring = {
		.addresses = { .index = index,
			       .desc = (uintptr_t)queue->desc,
			       .avail = (uintptr_t)queue->avail,
			       .used = (uintptr_t)queue->used,
			       .used_guest_address = queue->state.used_addr },
		.size = queue->state.size,
		.kick_fd = disk->device.kicks[index].fd,
		.call_fd = disk->device.irq_fd,
	};
	int rc;

	if (disk->shadow)
		shadow_redirect(disk->shadow, &ring);
	else
		ring.base = __atomic_load_n(&queue->used->idx, __ATOMIC_ACQUIRE);
	rc = vhost_front_start_ring(&disk->front, &ring, err);
	/* A back end that died may have consumed a kick, or not yet sent an interrupt. */
	eventfd_write(ring.kick_fd, 1);
	eventfd_write(ring.call_fd, 1);
	return rc;
}

static int step_start_rings(struct vdisk *disk, struct err *err)
{
	const struct virtio *device = &disk->device;
	const struct shared_file *log = &device->ram->log;
	uint64_t features = device->state.driver_features;
	int rc;

	features &= disk->shadow ? ~FEATURE(VIRTIO_RING_F_EVENT_IDX) : UINT64_MAX;
	features |= disk->step_logs_writes ? FEATURE(VHOST_FEATURE_LOG_ALL) : 0;
	rc = vhost_front_set_features(&disk->front, features, err);
	if (rc == 0 && disk->step_logs_writes)
		rc = vhost_front_set_log(&disk->front, log->fd, log->size_bytes, err);
	if (rc == 0)
		rc = share_memory(disk, err);
	if (rc == 0)
		rc = vhost_front_share_inflight(&disk->front, &disk->inflight, (uint16_t)device->queue_count,
						DEVQ_SIZE_MAX, err);
	for (unsigned i = 0; rc == 0 && i < device->queue_count; i++) {
		if (device->queues[i].desc)
			rc = start_ring(disk, i, err);
	}
	return rc < 0 ? rc : step_read_config(disk, err);
}

/*
 * Waits for the back end to finish its requests. There is no timeout, because a late read from the store must
 * not land in memory that the guest has reused.
 */
static int drain_rings(struct vdisk *disk, bool only_disable, struct err *err)
{
	uint16_t base;
	int rc = 0;

	disk->front.timeout_ns = UINT64_MAX;
	for (unsigned i = 0; rc == 0 && i < disk->device.queue_count; i++) {
		if (disk->device.queues[i].desc)
			rc = only_disable ? vhost_front_enable_ring(&disk->front, i, false, err)
					  : vhost_front_stop_ring(&disk->front, i, &base, err);
	}
	disk->front.timeout_ns = ANSWER_TIMEOUT_NS;
	return rc;
}

static int step_stop_rings(struct vdisk *disk, struct err *err)
{
	return drain_rings(disk, false, err);
}

/*
 * Not every back end drains a ring when it is disabled. blkd does, and only its disks are held or shadowed.
 */
static int step_disable_rings(struct vdisk *disk, struct err *err)
{
	return drain_rings(disk, true, err);
}

static void watch_front(struct vdisk *disk)
{
	watch_start(disk->device.loop, &disk->hangup_watch, disk->front.fd, EPOLLRDHUP);
	if (disk->front.backend_fd >= 0)
		watch_start(disk->device.loop, &disk->notice_watch, disk->front.backend_fd, EPOLLIN);
}

static void unwatch_front(struct vdisk *disk)
{
	watch_stop(disk->device.loop, &disk->hangup_watch);
	watch_stop(disk->device.loop, &disk->notice_watch);
}

static void set_rings_shared(struct vdisk *disk, bool shared)
{
	disk->rings_shared = shared;
	waitq_wake(&disk->rings_returned);
}

/*
 * Backs off after short connections. A back end hangs up each time that it is given a bad ring, and a guest
 * must not be able to make us reconnect in a tight loop.
 */
static void plan_redial(struct vdisk *disk)
{
	bool was_short = disk->connected_ns &&
			 loop_now_ns(disk->device.loop) - disk->connected_ns < SHORT_CONNECTION_NS;

	disk->redial_ns = was_short ? MIN(MAX(2 * disk->redial_ns, REDIAL_NS), REDIAL_MAX_NS) : REDIAL_NS;
	disk->connected_ns = 0;
}

static void hang_up(struct vdisk *disk, const char *reason)
{
	plan_redial(disk);
	if (!disk->disconnected)
		diag_warn("disk %s: %s; its I/O waits until the back end returns", disk->config.path, reason);
	disk->disconnected = true;
	unwatch_front(disk);
	vhost_front_close(&disk->front);
	disk->rings_disabled = false;
	set_rings_shared(disk, false);
}

static void set_drained(struct vdisk *disk)
{
	shadow_free(disk->shadow);
	disk->shadow = NULL;
	disk->drained = true;
}

/*
 * Returns the next step, or NULL if nothing is left to do. After a hang-up, a held disk's rings are started
 * and then disabled again, because only that finishes the requests that were in flight.
 */
static step_fn *choose_step(struct vdisk *disk)
{
	const struct virtio *device = &disk->device;
	bool is_outdated = disk->shadow && !device->ram->is_loading;

	if (disk->front.fd < 0)
		return step_connect;
	if ((disk->rings_shared || disk->rings_disabled) && !device->started)
		return step_stop_rings;
	if (disk->rings_shared && (device->held || is_outdated))
		return step_disable_rings;
	if (!disk->rings_shared && device->started && !(device->held && disk->drained))
		return step_start_rings;
	return disk->stale ? step_read_config : NULL;
}

static int prepare_rings(struct vdisk *disk, struct err *err)
{
	int rc = 0;

	ASSERT(!disk->drained || !disk->shadow);
	if (disk->drained && disk->device.ram->is_loading)
		rc = shadow_new(&disk->device, &disk->shadow, err);
	if (rc < 0)
		return rc;
	disk->step_logs_writes = disk->logs_writes;
	disk->rings_shared = true;
	disk->rings_disabled = disk->drained = false;
	return 0;
}

static void run_step(void *arg)
{
	struct vdisk *disk = arg;

	disk->failure.code = disk->step(disk, &disk->failure);
}

static void show_size(struct vdisk *disk)
{
	if (disk->shown.capacity == disk->latest.capacity)
		return;
	disk->shown.capacity = disk->latest.capacity;
	virtio_set_config(&disk->device, &disk->shown, CONFIG_BYTES);
	virtio_announce_config(&disk->device);
}

/* Runs steps until the back end's state matches what is wanted. */
static void reconcile(void *arg)
{
	struct vdisk *disk = arg;

	while ((disk->step = choose_step(disk))) {
		bool drains = disk->step == step_stop_rings || disk->step == step_disable_rings;

		if (disk->step == step_connect)
			fiber_sleep(disk->redial_ns);
		disk->stale &= drains;
		disk->failure.code = disk->step == step_start_rings ? prepare_rings(disk, &disk->failure) : 0;
		if (disk->failure.code == 0)
			fiber_offload(WORK_BLOCKING, run_step, disk);
		if (disk->failure.code < 0) {
			hang_up(disk, disk->failure.text);
			continue;
		}
		if (disk->step == step_connect)
			disk->connected_ns = loop_now_ns(disk->device.loop);
		if (drains) {
			disk->rings_disabled = disk->step == step_disable_rings;
			set_drained(disk);
			set_rings_shared(disk, false);
		}
		show_size(disk);
	}
	if (disk->disconnected)
		diag_info("disk %s: connected again", disk->config.path);
	disk->disconnected = disk->reconciling = false;
	watch_front(disk);
}

static void reconcile_soon(struct virtio *device)
{
	struct vdisk *disk = vdisk_of(device);

	if (disk->reconciling)
		return;
	disk->reconciling = true;
	unwatch_front(disk);
	fiber_start(device->loop, reconcile, disk);
}

void vdisk_refresh(struct virtio *device)
{
	vdisk_of(device)->stale = true;
	reconcile_soon(device);
}

int vdisk_log_writes(struct virtio *device, struct err *err)
{
	struct vdisk *disk = vdisk_of(device);

	if (!disk->can_log_writes)
		return err_set(err, -ENOTSUP, "the back end of disk %s keeps no dirty log",
			       disk->config.path);
	disk->logs_writes = true;
	return 0;
}

void vdisk_hold(struct virtio *device, bool held)
{
	device->held = held;
	reconcile_soon(device);
}

bool vdisk_await_drained(struct virtio *device, uint64_t max_ns)
{
	struct vdisk *disk = vdisk_of(device);
	uint64_t deadline_ns = loop_now_ns(device->loop) + max_ns;

	while (!disk->drained && loop_now_ns(device->loop) < deadline_ns)
		fiber_wait_for(&disk->rings_returned, deadline_ns - loop_now_ns(device->loop));
	return disk->drained;
}

void vdisk_memory_loaded(struct virtio *device)
{
	reconcile_soon(device);
}

static void hangup_ready(struct watch *watch, uint32_t events)
{
	struct vdisk *disk = container_of(watch, struct vdisk, hangup_watch);

	(void)events;
	hang_up(disk, "the back end has gone");
	reconcile_soon(&disk->device);
}

static void notice_ready(struct watch *watch, uint32_t events)
{
	struct vdisk *disk = container_of(watch, struct vdisk, notice_watch);
	struct err err;
	int rc = vhost_front_take_notice(&disk->front, &err);

	(void)events;
	if (rc < 0)
		hang_up(disk, err.text);
	if (rc != 0)
		vdisk_refresh(&disk->device);
}

static void stop(struct virtio *device)
{
	struct vdisk *disk = vdisk_of(device);

	reconcile_soon(device);
	while (disk->rings_shared || disk->rings_disabled)
		fiber_wait(&disk->rings_returned);
	set_drained(disk);
	waitq_wake(&disk->rings_returned);
	vhost_inflight_release(&disk->inflight);
}

static void restored(struct virtio *device, const struct virtio_saved *saved)
{
	if (memcmp(saved->config, &vdisk_of(device)->shown, CONFIG_BYTES) != 0)
		virtio_announce_config(device);
}

static void release(struct virtio *device)
{
	struct vdisk *disk = vdisk_of(device);

	unwatch_front(disk);
	vhost_front_close(&disk->front);
	vhost_inflight_release(&disk->inflight);
	shadow_free(disk->shadow);
	free(disk);
}

bool vdisk_is_read_only(const struct virtio *device)
{
	return device->features & FEATURE(VIRTIO_BLK_F_RO);
}

static int describe(struct vdisk *disk, struct err *err)
{
	struct virtio *device = &disk->device;
	uint64_t queues = MIN(MIN(disk->front.queues_max, disk->config.queues_max), VIRTIO_QUEUES_MAX);
	int rc;

	device->features = disk->front.offered_features & FEATURES_PASSED_ON;
	queues = device->features & FEATURE(VIRTIO_BLK_F_MQ) ? MIN(queues, disk->latest.num_queues) : 1;
	device->queue_count = (unsigned)MAX(queues, 1);
	rc = virtio_init(device, err);
	if (rc < 0)
		return rc;
	disk->can_log_writes = (disk->front.offered_features & FEATURE(VHOST_FEATURE_LOG_ALL)) &&
			       (disk->front.protocol & FEATURE(VHOST_PROTOCOL_LOG_SHMFD));
	disk->shown = disk->latest;
	disk->shown.num_queues = (uint16_t)device->queue_count;
	virtio_set_config(device, &disk->shown, CONFIG_BYTES);
	watch_front(disk);
	return 0;
}

int vdisk_new(struct loop *loop, const struct ram *ram, const struct vdisk_config *config,
	      struct virtio **out, struct err *err)
{
	static const struct virtio_kind kind = {
		.name = "disk",
		.id = VIRTIO_ID_BLOCK,
		.start = reconcile_soon,
		.stop = stop,
		.restored = restored,
		.free = release,
	};
	struct vdisk *disk = NEW(struct vdisk);
	int rc;

	disk->device = (struct virtio){ .kind = &kind, .loop = loop, .ram = ram };
	disk->config = *config;
	disk->drained = true;
	disk->front = VHOST_FRONT_CLOSED;
	disk->hangup_watch.ready = hangup_ready;
	disk->notice_watch.ready = notice_ready;
	rc = step_connect(disk, err);
	if (rc == 0)
		rc = describe(disk, err);
	if (rc < 0) {
		virtio_free(&disk->device);
		err_prefix(err, "the disk's vhost-user socket %s", config->path);
		return rc;
	}
	*out = &disk->device;
	return 0;
}
