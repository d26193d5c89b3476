/* Keeps a few requests in flight through the user-space driver, and reports each to the ledger. */
#include "tests/e2e/model.h"

#include "tests/e2e/ledger.h"
#include "tests/rig/prng.h"
#include "tests/rig/rig.h"
#include "vhost/driver.h"

enum {
	QUEUES = 4,
	SLOTS = 16,
	SLOT_SECTORS = 1024,
	BLOCK_SECTORS = 8,
	HOT_SECTORS = 4096, /* half of all requests go here, so that they overwrite each other */
	ZERO_SECTORS_MAX = 8192
};
#define SLOT_BYTES ((size_t)SLOT_SECTORS * LEDGER_SECTOR)
#define TIMEOUT_NS (RIG_TIMEOUT_S * NS_PER_S)

struct slot {
	struct vhost_request request;
	bool busy;
	uint32_t first, count; /* sectors */
	uint32_t change;
	uint64_t tick; /* when it was submitted */
};

struct model {
	struct ledger ledger;
	struct prng prng;
	struct vhost_driver *driver;
	struct slot slots[SLOTS];
	bool recovering, powerless;
	size_t older_sectors;
};

struct model *model_new(uint64_t size_bytes, uint64_t seed)
{
	struct model *model = rig_keep(NEW(struct model));

	ledger_init(&model->ledger, size_bytes);
	model->prng.state = seed;
	return model;
}

static void open_driver(struct model *model, const char *socket, struct vhost_driver_options options)
{
	struct err err;

	options.queue_count = QUEUES;
	options.buffer_bytes = SLOTS * SLOT_BYTES;
	options.timeout_ns = TIMEOUT_NS;
	if (vhost_driver_open(socket, &options, &model->driver, &err) < 0)
		rig_fail("%s", err.text);
	assert_int_equal(model->driver->size_bytes, (uint64_t)model->ledger.sector_count * LEDGER_SECTOR);
}

void model_connect(struct model *model, const char *socket)
{
	struct vhost_driver_options options = { .segment_bytes =
							prng_one_in(&model->prng, 2) ? 64 * KIB : 0 };

	options.reconnect = prng_one_in(&model->prng, 2) ? VHOST_RECONNECT_LIKE_QEMU
							 : VHOST_RECONNECT_LIKE_CLOUD_HYPERVISOR;
	open_driver(model, socket, options);
}

void model_connect_for_good(struct model *model, const char *socket, uint64_t without_protocol)
{
	open_driver(model, socket, (struct vhost_driver_options){ .without_protocol = without_protocol });
}

static void check_read(struct model *model, const struct slot *slot)
{
	const uint8_t *data = slot->request.data;

	for (uint32_t sector = slot->first; sector < slot->first + slot->count; sector++) {
		if (model->recovering)
			model->older_sectors += ledger_adopt(&model->ledger, sector, data);
		else
			ledger_check(&model->ledger, sector, data);
		data += LEDGER_SECTOR;
	}
}

static void complete(struct model *model, struct slot *slot)
{
	slot->busy = false;
	if (slot->request.res < 0) {
		if (!model->powerless)
			rig_fail("a request of type %u for %u sectors at %u failed: %s", slot->request.type,
				 slot->count, slot->first, strerror(-slot->request.res));
	} else if (slot->request.type == VIRTIO_BLK_T_IN) {
		check_read(model, slot);
	} else if (slot->request.type == VIRTIO_BLK_T_FLUSH) {
		ledger_flush(&model->ledger, slot->tick);
	} else {
		ledger_acknowledge(&model->ledger, slot->change);
	}
}

static void reap(struct model *model)
{
	struct vhost_request *request;
	int rc;

	for (unsigned queue = 0; queue < QUEUES; queue++) {
		while ((rc = vhost_driver_reap(model->driver, queue, &request)) == 1)
			complete(model, container_of(request, struct slot, request));
		if (rc < 0)
			rig_fail("queue %u completed a request that was not in flight", queue);
	}
}

static void wait_for_any(struct model *model)
{
	struct err err;

	if (vhost_driver_wait(model->driver, TIMEOUT_NS, &err) < 0)
		rig_fail("%s", err.text);
	reap(model);
}

/* Returns a free slot, or NULL if there is none or a request in flight overlaps the range. */
static struct slot *slot_for(struct model *model, uint32_t first, uint32_t count)
{
	struct slot *vacant = NULL;

	for (struct slot *slot = model->slots; slot < model->slots + SLOTS; slot++) {
		if (!slot->busy)
			vacant = slot;
		else if (first < slot->first + slot->count && slot->first < first + count)
			return NULL;
	}
	return vacant;
}

static void submit(struct model *model, uint32_t type, uint32_t first, uint32_t count)
{
	unsigned queue = prng_below(&model->prng, QUEUES);
	struct slot *slot;

	while (!(slot = slot_for(model, first, count)))
		wait_for_any(model);

	uint8_t *data = model->driver->buffer + (slot - model->slots) * SLOT_BYTES;

	*slot = (struct slot){ .busy = true, .first = first, .count = count, .tick = model->ledger.tick };
	slot->request = (struct vhost_request){ .type = type,
						.offset_bytes = (uint64_t)first * LEDGER_SECTOR,
						.len_bytes = (uint64_t)count * LEDGER_SECTOR,
						.data = data };
	if (type == VIRTIO_BLK_T_IN)
		memset(data, 0xee, slot->request.len_bytes);
	else if (type != VIRTIO_BLK_T_FLUSH)
		slot->change =
			ledger_begin(&model->ledger, first, count, type == VIRTIO_BLK_T_OUT ? data : NULL);
	assert_int_equal(vhost_driver_submit(model->driver, queue, &slot->request), 0);
	vhost_driver_kick(model->driver, queue);
}

static void submit_somewhere(struct model *model, uint32_t type, uint32_t longest)
{
	struct prng *prng = &model->prng;
	uint32_t span = prng_one_in(prng, 2) ? HOT_SECTORS : model->ledger.sector_count;
	uint32_t first = prng_below(prng, span);
	uint32_t count = 1 + prng_below(prng, prng_one_in(prng, 10) ? longest : 3 * BLOCK_SECTORS);

	if (prng_one_in(prng, 2)) {
		first -= first % BLOCK_SECTORS;
		count = roundup(count, BLOCK_SECTORS);
	}
	submit(model, type, first, MIN(count, model->ledger.sector_count - first));
}

void model_run(struct model *model, unsigned requests)
{
	while (requests-- > 0) {
		uint64_t percent = prng_below(&model->prng, 100);

		if (percent < 55)
			submit_somewhere(model, VIRTIO_BLK_T_OUT, SLOT_SECTORS);
		else if (percent < 93)
			submit_somewhere(model, VIRTIO_BLK_T_IN, SLOT_SECTORS);
		else if (percent < 95)
			submit_somewhere(model, VIRTIO_BLK_T_DISCARD, ZERO_SECTORS_MAX);
		else if (percent < 97)
			submit_somewhere(model, VIRTIO_BLK_T_WRITE_ZEROES, ZERO_SECTORS_MAX);
		else
			submit(model, VIRTIO_BLK_T_FLUSH, 0, 0);
	}
}

static void sweep(struct model *model, uint32_t type, uint64_t offset_bytes, uint64_t len_bytes)
{
	uint32_t end = (offset_bytes + len_bytes) / LEDGER_SECTOR;

	for (uint32_t first = offset_bytes / LEDGER_SECTOR; first < end; first += SLOT_SECTORS)
		submit(model, type, first, MIN(SLOT_SECTORS, end - first));
}

void model_write(struct model *model, uint64_t offset_bytes, uint64_t len_bytes)
{
	sweep(model, VIRTIO_BLK_T_OUT, offset_bytes, len_bytes);
}

void model_read(struct model *model, uint64_t offset_bytes, uint64_t len_bytes)
{
	sweep(model, VIRTIO_BLK_T_IN, offset_bytes, len_bytes);
}

void model_drain(struct model *model)
{
	for (size_t i = 0; i < SLOTS; i++)
		while (model->slots[i].busy)
			wait_for_any(model);
}

void model_flush(struct model *model)
{
	model_drain(model);
	submit(model, VIRTIO_BLK_T_FLUSH, 0, 0);
	model_drain(model);
}

void model_verify(struct model *model)
{
	model_read(model, 0, model->driver->size_bytes);
	model_drain(model);
}

static void hang_up(struct model *model)
{
	vhost_driver_close(model->driver);
	model->driver = NULL;
	memset(model->slots, 0, sizeof(model->slots));
}

void model_disconnect(struct model *model)
{
	model_drain(model);
	hang_up(model);
}

void model_lose_power(struct model *model)
{
	model->powerless = true;
	reap(model);
	model->powerless = false;
	hang_up(model);
}

size_t model_recover(struct model *model)
{
	model->older_sectors = 0;
	model->recovering = true;
	model_verify(model);
	model->recovering = false;
	model->ledger.unflushed.len = 0;
	return model->older_sectors;
}
