/* The server lives as long as the fuzzer. Its RAM disk asserts that every io keeps the server's promises. */
#include "tests/fuzz/vhost_target.h"

#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/check.h"
#include "base/diag.h"
#include "tests/rig/temp.h"
#include "tests/vhost/ramdisk.h"
#include "vhost/backend.h"

static struct vhost_target target;
static struct ramdisk_host host;
static struct ramdisk *disk;

static uint8_t *share(int *fd)
{
	*fd = memfd_create("fuzz", MFD_CLOEXEC);
	ASSERT(ftruncate(*fd, TARGET_MEMORY_BYTES) == 0);
	return mmap(NULL, TARGET_MEMORY_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, *fd, 0);
}

static void make_channels(void)
{
	int ends[2];

	ASSERT(pipe(ends) == 0 && close(ends[1]) == 0);
	target.ended_pipe_fd = ends[0];
	ASSERT(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0 && pipe(target.open_pipe_fds) == 0);
	for (size_t i = 0; i < ARRAY_LEN(ends); i++) {
		while (send(ends[i], "state", 5, MSG_DONTWAIT) > 0)
			continue;
	}
	target.full_socket_fd = ends[0];
}

static void set_up(void)
{
	struct err err;

	diag_configure(DIAG_SILENT, false);
	disk = ramdisk_new((struct ramdisk_spec){ .size_bytes = 3 * VHOST_IO_BYTES_MAX,
						  .path = temp_path("disk.sock") });
	ASSERT(loop_new(&host.loop, &err) == 0 && ramdisk_serve(disk, &host, &err) == 0);
	target.memory = share(&target.memory_fd);
	target.inflight = share(&target.inflight_fd);
	target.event_fd = eventfd(0, EFD_CLOEXEC);
	make_channels();
}

const struct vhost_target *vhost_target_connect(bool slow)
{
	int ends[2];

	if (!disk)
		set_up();
	memset(target.memory, 0, TARGET_MEMORY_BYTES);
	memset(target.inflight, 0, TARGET_MEMORY_BYTES);
	disk->state->stall_below_bytes = slow ? 4 * KIB : 0;
	ASSERT(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) == 0);
	target.socket_fd = ends[0];
	connection_open(disk->server, ends[1]);
	return &target;
}

void vhost_target_run(void)
{
	for (int repeat = 0; repeat < 3; repeat++)
		loop_turn(host.loop, 0);
}

void vhost_target_send(uint32_t id, uint32_t flags, const void *payload, uint32_t len, int fd)
{
	char reply[512];

	vhost_message_send_now(target.socket_fd, (struct vhost_header){ id, flags, len }, payload, fd, NULL);
	vhost_target_run();
	recv(target.socket_fd, reply, sizeof(reply), 0);
}

static void tell(uint32_t id, union vhost_payload payload, int fd)
{
	vhost_target_send(id, VHOST_FLAG_VERSION, &payload, sizeof(payload.addresses), fd);
}

void vhost_target_start_ring(uint64_t features, bool with_inflight)
{
	const struct vhost_ring_addresses addresses = { .flags = VHOST_RING_FLAG_LOG,
							.avail = 128,
							.used = 152 };
	const uint64_t half = TARGET_MEMORY_BYTES / 2;

	tell(VHOST_USER_SET_FEATURES, (union vhost_payload){ .number = features }, -1);
	for (uint64_t at = 0; at < TARGET_MEMORY_BYTES; at += half)
		tell(VHOST_USER_ADD_MEM_REG, (union vhost_payload){ .slot.region = { at, half, at, at } },
		     target.memory_fd);
	if (features & VHOST_BIT(VHOST_FEATURE_LOG_ALL))
		tell(VHOST_USER_SET_LOG_BASE, (union vhost_payload){ .log = { 1, TARGET_MEMORY_BYTES - 1 } },
		     target.inflight_fd);
	if (with_inflight)
		tell(VHOST_USER_SET_INFLIGHT_FD,
		     (union vhost_payload){ .inflight = { TARGET_MEMORY_BYTES, 0, 1, TARGET_RING_SIZE, 0 } },
		     target.inflight_fd);
	tell(VHOST_USER_SET_VRING_NUM, (union vhost_payload){ .state = { 0, TARGET_RING_SIZE } }, -1);
	tell(VHOST_USER_SET_VRING_ADDR, (union vhost_payload){ .addresses = addresses }, -1);
	tell(VHOST_USER_SET_VRING_KICK, (union vhost_payload){ .number = 0 }, target.event_fd);
}

void vhost_target_hang_up(void)
{
	close(target.socket_fd);
	disk->state->stall_below_bytes = 0;
	while (!list_is_empty(&disk->server->connections) || disk->server->account.count)
		loop_turn(host.loop, NS_PER_MS);
	ASSERT(!disk->server->inflight_count && !disk->server->inflight_bytes && !disk->server->active);
}
