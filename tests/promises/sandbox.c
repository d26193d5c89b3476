/* Drives a disk through the user-space driver. A wrong byte or a stray completion fails the test. */
#include "tests/promises/sandbox.h"

#include <inttypes.h>

#include "base/mem.h"
#include "tests/promises/cluster.h"
#include "tests/rig/rig.h"

enum {
	SWEEP_DEPTH = 16
};

struct sandbox *sandbox_connect(const char *socket, struct replica *replica,
				struct vhost_driver_options options)
{
	struct sandbox *sandbox = rig_keep(NEW(struct sandbox));
	struct err err;

	options.buffer_bytes = SANDBOX_IOS_MAX * SANDBOX_IO_BYTES_MAX;
	options.timeout_ns = RIG_TIMEOUT_S * NS_PER_S;
	options.reconnect = options.reconnect ? options.reconnect : VHOST_RECONNECT_LIKE_QEMU;
	if (vhost_driver_open(socket, &options, &sandbox->driver, &err) < 0)
		rig_fail("%s", err.text);
	assert_int_equal(sandbox->driver->size_bytes, replica->size_bytes);
	sandbox->replica = replica;
	return sandbox;
}

struct sandbox *sandbox_open(struct node *node, const char *ref, struct replica *replica)
{
	return sandbox_connect(node_attach(node, ref, NULL), replica, (struct vhost_driver_options){ 0 });
}

struct sandbox *sandbox_open_on_demand(struct node *node, const char *ref, struct replica *replica)
{
	json_t *reply =
		node_ask(node, "PUT", rig_format("/v1/volumes/%s/attachment", ref), "{\"hot_set\": false}");

	return sandbox_connect(json_text_at(reply, "path"), replica, (struct vhost_driver_options){ 0 });
}

struct sandbox *sandbox_create(struct node *node, const char *name, uint64_t size_bytes, uint64_t data_bytes)
{
	struct sandbox *sandbox;

	CTL_OK(node, "create", name, "--size", rig_format("%" PRIu64, size_bytes));
	sandbox = sandbox_open(node, name, replica_new(size_bytes));
	sandbox_write(sandbox, 0, data_bytes);
	return sandbox;
}

void sandbox_stop_ring(struct sandbox *sandbox)
{
	struct err err;

	if (vhost_front_stop_ring(&sandbox->driver->front, 0, &(uint16_t){ 0 }, &err) < 0)
		rig_fail("%s", err.text);
}

void sandbox_start_ring(struct sandbox *sandbox)
{
	struct vhost_front_ring ring = vhost_driver_describe_ring(sandbox->driver, 0);
	struct err err;

	if (vhost_front_start_ring(&sandbox->driver->front, &ring, &err) < 0)
		rig_fail("%s", err.text);
}

struct replica *sandbox_close(struct sandbox *sandbox)
{
	vhost_driver_close(sandbox->driver);
	sandbox->driver = NULL;
	return sandbox->replica;
}

struct sandbox_io *sandbox_begin(struct sandbox *sandbox, uint32_t type, uint64_t offset_bytes, uint64_t len)
{
	static uint32_t last_version;
	struct sandbox_io *io = sandbox->ios;
	uint64_t first = offset_bytes / REPLICA_BLOCK;
	uint8_t *data;

	while (io->state != SANDBOX_IO_FREE)
		assert_true(++io < sandbox->ios + SANDBOX_IOS_MAX);
	assert_true(len <= SANDBOX_IO_BYTES_MAX);
	data = sandbox->driver->buffer + (io - sandbox->ios) * SANDBOX_IO_BYTES_MAX;
	io->request = (struct vhost_request){ type, offset_bytes, len, data };
	io->state = SANDBOX_IO_IN_FLIGHT;
	io->version = type == VIRTIO_BLK_T_OUT ? ++last_version : 0;
	memcpy(io->before, sandbox->replica->versions + first, len / REPLICA_BLOCK * sizeof(uint32_t));
	if (type == VIRTIO_BLK_T_IN)
		memset(data, 0xee, len);
	for (uint64_t i = 0; io->version && i < len / REPLICA_BLOCK; i++)
		replica_fill(data + i * REPLICA_BLOCK, first + i, io->version);
	assert_int_equal(vhost_driver_submit(sandbox->driver, 0, &io->request), 0);
	vhost_driver_kick(sandbox->driver, 0);
	return io;
}

static void complete(struct sandbox *sandbox, struct sandbox_io *io)
{
	const struct vhost_request *request = &io->request;
	uint64_t first = request->offset_bytes / REPLICA_BLOCK;
	uint32_t *now = sandbox->replica->versions + first;

	io->state = SANDBOX_IO_DONE;
	for (uint64_t i = 0; request->res == 0 && i < request->len_bytes / REPLICA_BLOCK; i++) {
		uint32_t found;

		if (request->type != VIRTIO_BLK_T_IN) {
			now[i] = io->version;
			continue;
		}
		found = replica_version_in((uint8_t *)request->data + i * REPLICA_BLOCK, first + i);
		if (found != now[i] && found != io->before[i])
			rig_fail("block %" PRIu64 " holds write %u, not %u", first + i, found, now[i]);
	}
}

bool sandbox_finishes(struct sandbox *sandbox, const struct sandbox_io *io, unsigned ms)
{
	for (;;) {
		struct vhost_request *request;
		struct err err;
		int rc;

		while ((rc = vhost_driver_reap(sandbox->driver, 0, &request)) == 1)
			complete(sandbox, container_of(request, struct sandbox_io, request));
		if (rc < 0)
			rig_fail("the daemon completed a request that was not in flight");
		if (io->state == SANDBOX_IO_DONE)
			return true;
		rc = vhost_driver_wait(sandbox->driver, ms * NS_PER_MS, &err);
		if (rc == -ETIMEDOUT)
			return false;
		if (rc < 0)
			rig_fail("%s", err.text);
	}
}

int sandbox_finish(struct sandbox *sandbox, struct sandbox_io *io)
{
	if (!sandbox_finishes(sandbox, io, RIG_TIMEOUT_S * 1000))
		rig_fail("a request of type %u at %" PRIu64 " never finished", io->request.type,
			 io->request.offset_bytes);
	io->state = SANDBOX_IO_FREE;
	return io->request.res;
}

static void succeed(struct sandbox *sandbox, struct sandbox_io *io)
{
	if (io && sandbox_finish(sandbox, io) < 0)
		rig_fail("a request of type %u at %" PRIu64 " failed: %s", io->request.type,
			 io->request.offset_bytes, strerror(-io->request.res));
}

void sandbox_drain(struct sandbox *sandbox)
{
	for (size_t i = 0; i < SANDBOX_IOS_MAX; i++)
		succeed(sandbox, sandbox->ios[i].state == SANDBOX_IO_FREE ? NULL : &sandbox->ios[i]);
}

int sandbox_try(struct sandbox *sandbox, uint32_t type, uint64_t offset_bytes, uint64_t len)
{
	return sandbox_finish(sandbox, sandbox_begin(sandbox, type, offset_bytes, len));
}

static void sweep(struct sandbox *sandbox, uint32_t type, uint64_t offset_bytes, uint64_t len)
{
	struct sandbox_io *window[SWEEP_DEPTH] = { 0 };

	for (uint64_t done = 0, i = 0; done < len; done += SANDBOX_IO_BYTES_MAX, i = (i + 1) % SWEEP_DEPTH) {
		succeed(sandbox, window[i]);
		window[i] = sandbox_begin(sandbox, type, offset_bytes + done,
					  MIN(len - done, SANDBOX_IO_BYTES_MAX));
	}
	for (size_t i = 0; i < SWEEP_DEPTH; i++)
		succeed(sandbox, window[i]);
}

void sandbox_write(struct sandbox *sandbox, uint64_t offset_bytes, uint64_t len)
{
	sweep(sandbox, VIRTIO_BLK_T_OUT, offset_bytes, len);
}

void sandbox_read(struct sandbox *sandbox, uint64_t offset_bytes, uint64_t len)
{
	sweep(sandbox, VIRTIO_BLK_T_IN, offset_bytes, len);
}

void sandbox_flush(struct sandbox *sandbox)
{
	succeed(sandbox, sandbox_begin(sandbox, VIRTIO_BLK_T_FLUSH, 0, 0));
}

void sandbox_verify(struct sandbox *sandbox)
{
	sandbox_read(sandbox, 0, sandbox->replica->size_bytes);
}

void sandbox_scatter(struct sandbox *sandbox, struct prng *prng, unsigned percent)
{
	for (uint64_t at = 0, begun = 0; at < sandbox->replica->size_bytes; at += REPLICA_BLOCK) {
		if (prng_below(prng, 100) >= percent)
			continue;
		sandbox_begin(sandbox, VIRTIO_BLK_T_OUT, at, REPLICA_BLOCK);
		if (++begun % SANDBOX_IOS_MAX == 0)
			sandbox_drain(sandbox);
	}
	sandbox_drain(sandbox);
}
