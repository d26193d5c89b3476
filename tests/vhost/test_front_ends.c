/*
 * Replays the messages by which five front ends start, stop, save and restore a disk, in their order and with
 * their flags.
 */
#include <fcntl.h>
#include <linux/virtio_config.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tests/vhost/bed.h"

#define VIRTIO(name) VHOST_BIT(VIRTIO_##name)
#define PROTOCOL(name) VHOST_BIT(VHOST_PROTOCOL_##name)
#define FIRMWARE (VIRTIO(F_VERSION_1) | VIRTIO(BLK_F_BLK_SIZE) | VHOST_BIT(VHOST_FEATURE_PROTOCOL))
#define PLAIN \
	(FIRMWARE | VIRTIO(RING_F_EVENT_IDX) | VIRTIO(BLK_F_FLUSH) | VIRTIO(BLK_F_SEG_MAX) | VIRTIO(BLK_F_MQ))
#define LINUX (PLAIN | VIRTIO(RING_F_INDIRECT_DESC))
#define ALL_PROTOCOL (VHOST_FRONT_PROTOCOL | PROTOCOL(DEVICE_STATE))
#define CLOUD_HYPERVISOR (ALL_PROTOCOL & ~PROTOCOL(BACKEND_REQ))

struct step {
	enum vhost_message_id id;
	uint64_t value;
	uint32_t len; /* of GET_CONFIG */
};

struct vmm {
	struct vhost_driver *driver;
	bool always_asks_for_reply;
	bool has_acks;
	int state_fd; /* its end of the channel for the device's state */
};

#define DO(name, ...)                          \
	{                                      \
		VHOST_USER_##name, __VA_ARGS__ \
	}
#define PLAY(vmm, queue, ...) play(vmm, queue, (const struct step[]){ __VA_ARGS__, { 0 } })

static const uint32_t reply_bytes[] = {
	[VHOST_USER_GET_FEATURES] = 8,	     [VHOST_USER_GET_PROTOCOL_FEATURES] = 8,
	[VHOST_USER_GET_QUEUE_NUM] = 8,	     [VHOST_USER_GET_VRING_BASE] = 8,
	[VHOST_USER_GET_MAX_MEM_SLOTS] = 8,  [VHOST_USER_GET_CONFIG] = 12,
	[VHOST_USER_GET_INFLIGHT_FD] = 24,   [VHOST_USER_SET_DEVICE_STATE_FD] = 8,
	[VHOST_USER_CHECK_DEVICE_STATE] = 8,
};

/* Returns the payload's length. */
static uint32_t compose(struct vmm *vmm, unsigned queue, const struct step *step,
			union vhost_payload *payload, int *fd)
{
	struct vhost_driver *driver = vmm->driver;
	struct vhost_front_ring ring = vhost_driver_describe_ring(driver, queue);
	int ends[2];

	switch (step->id) {
	case VHOST_USER_SET_FEATURES:
		driver->features = step->value;
		/* fall through */
	case VHOST_USER_SET_PROTOCOL_FEATURES:
		payload->number = step->value;
		return 8;
	case VHOST_USER_SET_VRING_NUM:
		payload->state = (struct vhost_ring_state){ queue, ring.size };
		return 8;
	case VHOST_USER_SET_VRING_BASE:
		payload->state = (struct vhost_ring_state){ queue, driver->rings[queue].next_avail };
		return 8;
	case VHOST_USER_GET_VRING_BASE:
	case VHOST_USER_SET_VRING_ENABLE:
		payload->state = (struct vhost_ring_state){ queue, step->value };
		return 8;
	case VHOST_USER_SET_VRING_ADDR:
		payload->addresses = ring.addresses;
		return 40;
	case VHOST_USER_SET_VRING_KICK:
	case VHOST_USER_SET_VRING_CALL:
	case VHOST_USER_SET_VRING_ERR:
		payload->number = queue | step->value;
		*fd = step->value ? -1
				  : dup(step->id == VHOST_USER_SET_VRING_KICK ? ring.kick_fd : ring.call_fd);
		return 8;
	case VHOST_USER_SET_MEM_TABLE:
	case VHOST_USER_ADD_MEM_REG:
	case VHOST_USER_REM_MEM_REG:
		payload->table.count = step->id == VHOST_USER_SET_MEM_TABLE;
		payload->table.regions[0] = driver->memory.region;
		*fd = dup(driver->memory.fd);
		return 40;
	case VHOST_USER_GET_CONFIG:
		payload->config.offset = step->value;
		payload->config.size = step->len;
		return 12 + step->len;
	case VHOST_USER_GET_INFLIGHT_FD:
		payload->inflight.queue_count = driver->options.queue_count;
		payload->inflight.queue_size = 128;
		return 24;
	case VHOST_USER_SET_INFLIGHT_FD:
		payload->inflight = driver->inflight.shape;
		*fd = dup(driver->inflight.fd);
		return 24;
	case VHOST_USER_SET_BACKEND_REQ_FD:
		assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), 0);
		driver->front.backend_fd = ends[0];
		*fd = ends[1];
		return 0;
	case VHOST_USER_SET_DEVICE_STATE_FD:
		/* Cloud Hypervisor, which asks for every reply, uses a socket; the others use a pipe. */
		assert_int_equal(vmm->always_asks_for_reply
					 ? socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends)
					 : pipe2(ends, O_CLOEXEC),
				 0);
		payload->transfer.direction = step->value;
		*fd = ends[step->value == VHOST_STATE_SAVE];
		vmm->state_fd = ends[step->value != VHOST_STATE_SAVE];
		return 8;
	default:
		return 0;
	}
}

static void check_reply(struct vhost_driver *driver, unsigned queue, const struct step *step,
			struct vhost_message *reply)
{
	const union vhost_payload *payload = &reply->payload;

	switch (step->id) {
	case VHOST_USER_GET_FEATURES:
		assert_int_equal(payload->number & LINUX, LINUX);
		break;
	case VHOST_USER_GET_PROTOCOL_FEATURES:
		assert_int_equal(payload->number, ALL_PROTOCOL);
		break;
	case VHOST_USER_SET_DEVICE_STATE_FD:
		assert_int_equal(payload->number, 0x100);
		break;
	case VHOST_USER_GET_QUEUE_NUM:
	case VHOST_USER_GET_MAX_MEM_SLOTS:
		assert_int_equal(payload->number, 256);
		break;
	case VHOST_USER_GET_VRING_BASE:
		assert_int_equal(payload->state.index, queue);
		assert_int_equal(payload->state.value, driver->rings[queue].next_avail);
		break;
	case VHOST_USER_GET_CONFIG:
		assert_int_equal(payload->config.offset, step->value);
		assert_int_equal(payload->config.size, step->len);
		break;
	case VHOST_USER_GET_INFLIGHT_FD:
		assert_int_equal(reply->fd_count, 1);
		vhost_inflight_release(&driver->inflight);
		driver->inflight = (struct vhost_inflight){ payload->inflight, dup(reply->fds[0]) };
		break;
	default:
		assert_int_equal(payload->number, 0);
	}
}

static void play(struct vmm *vmm, unsigned queue, const struct step *steps)
{
	struct vhost_front *front = &vmm->driver->front;

	for (const struct step *step = steps; step->id; step++) {
		bool asks = vmm->always_asks_for_reply && vmm->has_acks;
		uint32_t expected = reply_bytes[step->id] ? reply_bytes[step->id] + step->len : asks * 8;
		struct vhost_header header = { step->id,
					       VHOST_FLAG_VERSION | (asks ? VHOST_FLAG_NEED_REPLY : 0) };
		struct vhost_message reply = { 0 };
		union vhost_payload payload = { .table = { 0 } };
		int fd = -1;

		header.payload_bytes = compose(vmm, queue, step, &payload, &fd);
		MUST(vhost_message_send(front->fd, header, &payload, &fd, fd >= 0, &why));
		if (fd >= 0)
			close(fd);
		if (step->id == VHOST_USER_SET_PROTOCOL_FEATURES)
			vmm->has_acks = step->value & PROTOCOL(REPLY_ACK);
		if (!expected)
			continue;
		MUST(vhost_front_await(front, step->id, expected, &reply, &why));
		assert_int_equal(reply.header.payload_bytes, expected);
		check_reply(vmm->driver, queue, step, &reply);
		vhost_message_clear(&reply);
	}
}

/* A save reads to the end of the channel; a load writes what the save gave, which is nothing. */
static void transfer_state(struct vmm *vmm, uint32_t direction)
{
	char state;

	PLAY(vmm, 0, DO(SET_DEVICE_STATE_FD, direction));
	if (direction == VHOST_STATE_SAVE) {
		WAIT_UNTIL(fd_is_readable(vmm->state_fd));
		assert_int_equal(read(vmm->state_fd, &state, 1), 0);
	}
	close(vmm->state_fd);
	PLAY(vmm, 0, DO(CHECK_DEVICE_STATE));
}

static void connect_again(struct vmm *vmm, struct ramdisk *disk)
{
	struct vhost_front *front = &vmm->driver->front;

	vhost_front_close(front);
	vmm->has_acks = false;
	MUST(vhost_front_connect(front, disk->config.path, front->timeout_ns, &why));
}

/* Pauses for longer than the back end takes to notice a guest whose rings were left stopped. */
static void stay_paused(struct vmm *vmm)
{
	rig_sleep_ms(700);
	PLAY(vmm, 0, DO(GET_FEATURES));
}

static void expect_clean_end(struct ramdisk *disk, struct vmm *vmm)
{
	struct vhost_server_status status;

	PLAY(vmm, 0, DO(GET_FEATURES));
	assert_false(fd_is_readable(vmm->driver->front.fd));
	bed_close(vmm->driver);
	WAIT_UNTIL(bed_status(disk).connections == 0);
	status = bed_status(disk);
	assert_string_equal(status.last_fault, "");
}

/* Of four queues, the guest sets up only the first few. */
static void qemu_start(struct vmm *vmm, uint64_t features, unsigned used_queues)
{
	PLAY(vmm, 0, DO(SET_FEATURES, features), DO(GET_INFLIGHT_FD), DO(SET_INFLIGHT_FD));
	for (unsigned queue = 0; queue < 4; queue++)
		PLAY(vmm, queue, DO(SET_VRING_CALL, VHOST_RING_NO_FD));
	PLAY(vmm, 0, DO(SET_FEATURES, features), DO(ADD_MEM_REG));
	for (unsigned queue = 0; queue < used_queues; queue++)
		PLAY(vmm, queue, DO(SET_VRING_NUM), DO(SET_VRING_BASE), DO(SET_VRING_ADDR),
		     DO(SET_VRING_KICK));
	for (unsigned queue = 0; queue < 4; queue++)
		PLAY(vmm, queue, DO(SET_VRING_ENABLE, 1), DO(SET_VRING_CALL));
	for (unsigned queue = 0; queue < used_queues; queue++)
		bed_check_io(vmm->driver, queue);
}

static void qemu_stop(struct vmm *vmm, unsigned used_queues)
{
	for (unsigned queue = 0; queue < 4; queue++)
		PLAY(vmm, queue, DO(SET_VRING_ENABLE, 0));
	for (unsigned queue = 0; queue < used_queues; queue++)
		PLAY(vmm, queue, DO(GET_VRING_BASE));
}

static void qemu_boots_through_firmware_into_linux(void)
{
	struct ramdisk *disk = DISK();
	struct vmm vmm = { MUTE_DRIVER(disk, .queue_count = 4, .queue_size = 16) };
	struct vhost_driver *firmware = vmm.driver;
	size_t ring_bytes = driver_ring_bytes(16);
	uint8_t *old_ring = firmware->mapping;

	PLAY(&vmm, 0, DO(GET_FEATURES), DO(GET_PROTOCOL_FEATURES), DO(SET_PROTOCOL_FEATURES, ALL_PROTOCOL),
	     DO(GET_QUEUE_NUM), DO(GET_MAX_MEM_SLOTS), DO(SET_BACKEND_REQ_FD), DO(SET_OWNER),
	     DO(GET_FEATURES));
	for (unsigned queue = 0; queue < 4; queue++)
		PLAY(&vmm, queue, DO(SET_VRING_CALL), DO(SET_VRING_ERR));
	PLAY(&vmm, 0, DO(GET_CONFIG, 0, 57));
	qemu_start(&vmm, FIRMWARE, 1);
	qemu_stop(&vmm, 1);
	PLAY(&vmm, 0, DO(RESET_OWNER), DO(REM_MEM_REG));
	memset(old_ring, 0xee, ring_bytes);

	/*
	 * Linux sets up new rings, larger than the in-flight region's, and sends a bit that was never
	 * offered.
	 */
	vmm.driver = bed_driver(disk->config.path, (struct vhost_driver_options){ 4, 1024 }, false);
	vmm.driver->front = firmware->front;
	firmware->front = VHOST_FRONT_CLOSED;
	qemu_start(&vmm, LINUX | VIRTIO(F_ANY_LAYOUT), 3);
	assert_int_equal(bed_status(disk).running_queues, 3);
	qemu_stop(&vmm, 3);
	assert_int_equal(bed_status(disk).running_queues, 0);
	assert_true(old_ring[0] == 0xee && memcmp(old_ring, old_ring + 1, ring_bytes - 1) == 0);
	expect_clean_end(disk, &vmm);
}

static void cloud_hypervisor_activate(struct vmm *vmm, bool first)
{
	PLAY(vmm, 0, DO(SET_FEATURES, LINUX), DO(SET_MEM_TABLE), DO(SET_VRING_NUM));
	PLAY(vmm, 1, DO(SET_VRING_NUM));
	if (first)
		PLAY(vmm, 0, DO(GET_INFLIGHT_FD));
	PLAY(vmm, 0, DO(SET_INFLIGHT_FD));
	for (unsigned queue = 0; queue < 2; queue++)
		PLAY(vmm, queue, DO(SET_VRING_ADDR), DO(SET_VRING_BASE), DO(SET_VRING_CALL),
		     DO(SET_VRING_KICK));
	for (unsigned queue = 0; queue < 2; queue++)
		PLAY(vmm, queue, DO(SET_VRING_ENABLE, 1));
	for (unsigned queue = 0; queue < 2; queue++) {
		while (vmm->driver->rings[queue].inflight_count)
			assert_int_equal(bed_reap(vmm->driver, queue)->res, 0);
		bed_check_io(vmm->driver, queue);
	}
}

static void cloud_hypervisor_connect(struct vmm *vmm, struct ramdisk *disk)
{
	connect_again(vmm, disk);
	PLAY(vmm, 0, DO(SET_OWNER), DO(GET_FEATURES), DO(SET_PROTOCOL_FEATURES, CLOUD_HYPERVISOR));
}

static void cloud_hypervisor_pause_and_save(struct vmm *vmm)
{
	for (unsigned queue = 0; queue < 2; queue++)
		PLAY(vmm, queue, DO(SET_VRING_ENABLE, 0));
	for (unsigned queue = 0; queue < 2; queue++)
		PLAY(vmm, queue, DO(GET_VRING_BASE));
	transfer_state(vmm, VHOST_STATE_SAVE);
}

static void cloud_hypervisor_pauses_reconnects_and_resets(void)
{
	struct ramdisk *disk = DISK();
	struct vmm vmm = { MUTE_DRIVER(disk, .queue_count = 2, .queue_size = 128), true };

	PLAY(&vmm, 0, DO(SET_OWNER), DO(GET_FEATURES), DO(GET_PROTOCOL_FEATURES),
	     DO(SET_PROTOCOL_FEATURES, CLOUD_HYPERVISOR), DO(GET_QUEUE_NUM), DO(GET_CONFIG, 0x100, 60));
	cloud_hypervisor_activate(&vmm, true);
	PLAY(&vmm, 0, DO(SET_VRING_ENABLE, 0), DO(SET_VRING_ENABLE, 1));
	bed_check_io(vmm.driver, 0);

	cloud_hypervisor_connect(&vmm, disk);
	cloud_hypervisor_activate(&vmm, false);
	for (unsigned queue = 0; queue < 2; queue++)
		PLAY(&vmm, queue, DO(SET_VRING_ENABLE, 0), DO(GET_VRING_BASE));
	expect_clean_end(disk, &vmm);
}

static void cloud_hypervisor_saves_resumes_and_restores(void)
{
	struct ramdisk *disk = DISK(), *restored = DISK();
	struct vmm vmm = { MUTE_DRIVER(disk, .queue_count = 2, .queue_size = 128), true };

	cloud_hypervisor_connect(&vmm, disk);
	cloud_hypervisor_activate(&vmm, true);

	/* Versions 52 and 53 resume the guest without a message, and reconnect after a hang-up. */
	cloud_hypervisor_pause_and_save(&vmm);
	stay_paused(&vmm);
	bed_submit(vmm.driver, 1, VIRTIO_BLK_T_IN, 0);
	WAIT_UNTIL(bed_status(disk).connections == 0);
	assert_int_equal(vmm.driver->rings[1].vring.used->idx, 2);
	cloud_hypervisor_connect(&vmm, disk);
	cloud_hypervisor_activate(&vmm, false);

	/*
	 * Later versions start the rings again. A plain pause with requests waiting is then no reason to hang
	 * up.
	 */
	cloud_hypervisor_pause_and_save(&vmm);
	cloud_hypervisor_activate(&vmm, false);
	PLAY(&vmm, 0, DO(SET_VRING_ENABLE, 0));
	bed_submit(vmm.driver, 0, VIRTIO_BLK_T_IN, 0);
	stay_paused(&vmm);

	/* A restore loads the state before it has said anything of features or memory. */
	cloud_hypervisor_connect(&vmm, restored);
	transfer_state(&vmm, VHOST_STATE_LOAD);
	cloud_hypervisor_activate(&vmm, true);
	expect_clean_end(restored, &vmm);
}

static void firecracker_kicks_early_and_never_stops(void)
{
	struct ramdisk *disk = DISK();
	struct vmm vmm = { MUTE_DRIVER(disk) };

	PLAY(&vmm, 0, DO(SET_OWNER), DO(GET_FEATURES), DO(GET_PROTOCOL_FEATURES),
	     DO(SET_PROTOCOL_FEATURES, PROTOCOL(CONFIG)), DO(GET_CONFIG, 0, 60));
	PLAY(&vmm, 0, DO(SET_FEATURES, FIRMWARE | VIRTIO(RING_F_EVENT_IDX)), DO(SET_MEM_TABLE),
	     DO(SET_VRING_NUM), DO(SET_VRING_ADDR), DO(SET_VRING_BASE), DO(SET_VRING_CALL),
	     DO(SET_VRING_KICK));
	bed_submit(vmm.driver, 0, VIRTIO_BLK_T_OUT, 0);
	bed_let_loop_run();
	assert_int_equal(disk->state->submitted, 0);
	PLAY(&vmm, 0, DO(SET_VRING_ENABLE, 1));
	assert_int_equal(bed_reap(vmm.driver, 0)->res, 0);
	assert_int_equal(disk->state->durable_writes, 1);
	PLAY(&vmm, 0, DO(GET_CONFIG, 0, 60));
	bed_check_io(vmm.driver, 0);
	expect_clean_end(disk, &vmm);
}

static void crosvm_connect(struct vmm *vmm, struct ramdisk *disk)
{
	connect_again(vmm, disk);
	PLAY(vmm, 0, DO(SET_OWNER), DO(GET_FEATURES), DO(GET_PROTOCOL_FEATURES),
	     DO(SET_PROTOCOL_FEATURES, PROTOCOL(CONFIG) | PROTOCOL(MQ) | PROTOCOL(BACKEND_REQ) |
					       PROTOCOL(REPLY_ACK) | PROTOCOL(DEVICE_STATE)),
	     DO(SET_BACKEND_REQ_FD), DO(GET_QUEUE_NUM), DO(GET_CONFIG, 34, 2), DO(GET_CONFIG, 4, 4),
	     DO(SET_FEATURES, PLAIN));
}

static void crosvm_wake_and_sleep(struct vmm *vmm)
{
	PLAY(vmm, 0, DO(SET_MEM_TABLE));
	for (unsigned queue = 0; queue < 2; queue++) {
		PLAY(vmm, queue, DO(SET_VRING_NUM), DO(SET_VRING_ADDR), DO(SET_VRING_BASE),
		     DO(SET_VRING_CALL), DO(SET_VRING_KICK), DO(SET_VRING_ENABLE, 1));
		while (vmm->driver->rings[queue].inflight_count)
			assert_int_equal(bed_reap(vmm->driver, queue)->res, 0);
		bed_check_io(vmm->driver, queue);
	}
	for (unsigned queue = 0; queue < 2; queue++)
		PLAY(vmm, queue, DO(SET_VRING_ENABLE, 0), DO(GET_VRING_BASE));
}

static void crosvm_sleeps_saves_wakes_and_restores(void)
{
	struct ramdisk *disk = DISK(), *restored = DISK();
	struct vmm vmm = { MUTE_DRIVER(disk, .queue_count = 2, .queue_size = VHOST_RING_SIZE_MAX) };

	crosvm_connect(&vmm, disk);
	crosvm_wake_and_sleep(&vmm);
	bed_submit(vmm.driver, 0, VIRTIO_BLK_T_IN, 0);
	transfer_state(&vmm, VHOST_STATE_SAVE);
	stay_paused(&vmm);
	crosvm_wake_and_sleep(&vmm);

	bed_submit(vmm.driver, 1, VIRTIO_BLK_T_IN, 0);
	transfer_state(&vmm, VHOST_STATE_SAVE);
	crosvm_connect(&vmm, restored);
	transfer_state(&vmm, VHOST_STATE_LOAD);
	crosvm_wake_and_sleep(&vmm);
	expect_clean_end(restored, &vmm);
}

static void libblkio_adds_buffers_while_queues_run(void)
{
	struct ramdisk *disk = DISK();
	struct vmm vmm = { MUTE_DRIVER(disk), true };
	struct vhost_driver *driver = vmm.driver;
	struct vhost_region rings = driver->memory.region, buffer;
	uint64_t skip = driver->buffer - driver->mapping + 100;

	/* Guest addresses are its own virtual ones, and regions are not whole pages. */
	driver->rings[0].guest_minus_host = 0;
	buffer = (struct vhost_region){ rings.front_address + skip, rings.size_bytes - skip - 1,
					rings.front_address + skip, skip };
	rings.guest_address = rings.front_address;
	rings.size_bytes = skip - 50;
	driver->memory.region = rings;
	PLAY(&vmm, 0, DO(SET_OWNER), DO(GET_FEATURES), DO(SET_FEATURES, PLAIN), DO(GET_PROTOCOL_FEATURES),
	     DO(SET_PROTOCOL_FEATURES,
		PROTOCOL(REPLY_ACK) | PROTOCOL(CONFIG) | PROTOCOL(MEM_SLOTS) | PROTOCOL(MQ)),
	     DO(GET_QUEUE_NUM), DO(GET_MAX_MEM_SLOTS), DO(GET_CONFIG, 0, 60), DO(ADD_MEM_REG),
	     DO(SET_VRING_NUM), DO(SET_VRING_BASE), DO(SET_VRING_ADDR), DO(SET_VRING_KICK),
	     DO(SET_VRING_CALL), DO(SET_VRING_ENABLE, 1));
	driver->memory.region = buffer;
	for (int repeat = 0; repeat < 2; repeat++) {
		PLAY(&vmm, 0, DO(ADD_MEM_REG));
		bed_check_io(driver, 0);
		PLAY(&vmm, 0, DO(REM_MEM_REG));
	}
	driver->memory.region.size_bytes = skip + buffer.size_bytes + 1; /* what the driver will unmap */
	expect_clean_end(disk, &vmm);
}

static void without_protocol_features_rings_begin_enabled(void)
{
	struct ramdisk *disk = DISK();
	struct vmm vmm = { MUTE_DRIVER(disk) };

	PLAY(&vmm, 0, DO(SET_FEATURES, VIRTIO(F_VERSION_1)), DO(SET_VRING_KICK), DO(SET_VRING_CALL),
	     DO(SET_VRING_ADDR), DO(SET_VRING_NUM), DO(SET_MEM_TABLE));
	bed_check_io(vmm.driver, 0);
	expect_clean_end(disk, &vmm);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		bed_test(qemu_boots_through_firmware_into_linux),
		bed_test(cloud_hypervisor_pauses_reconnects_and_resets),
		bed_test(cloud_hypervisor_saves_resumes_and_restores),
		bed_test(firecracker_kicks_early_and_never_stops),
		bed_test(crosvm_sleeps_saves_wakes_and_restores),
		bed_test(libblkio_adds_buffers_while_queues_run),
		bed_test(without_protocol_features_rings_begin_enabled),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
