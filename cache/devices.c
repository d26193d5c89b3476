/*
 * A device's first block is its label, which names the node that it belongs to. The rest of its first segment
 * and all of its last stay zero. Filesystems, partition tables, RAID and volume managers all put their marks
 * in one of those two places. So zeroes there show that a device is blank, or that nothing has taken it over.
 */
#include "cache/devices.h"

#include <string.h>

#include "base/check.h"
#include "base/checksum.h"
#include "base/diag.h"
#include "base/units.h"
#include "base/wire.h"

#define LABEL_MAGIC "blkdDEV1" /* the last byte is the version */
#define TO_WIPE "if nothing on it is needed, wipe it as blkd(8) describes under --cache-device"
/* Errors count together unless this much time passes between two of them. */
#define ERRORS_APART_NS (60 * NS_PER_S)
enum {
	MAGIC_BYTES = 8,
	LABEL_SUMMED_BYTES = MAGIC_BYTES + 3 * sizeof(uint64_t),
	/* The two that stay empty, and enough for the read cache to fill one for each of its queues. */
	SEGMENTS_MIN = 8,
	/* A few bad blocks cost only themselves. A device that is gone fails every request. */
	ERRORS_MAX = 16
};

struct label {
	uint64_t identity, id, size_bytes;
};

static bool label_decode(const uint8_t *block, struct label *out)
{
	struct reader in = reader_of(block + MAGIC_BYTES, BLOCK_BYTES - MAGIC_BYTES);

	out->identity = read_u64(&in);
	out->id = read_u64(&in);
	out->size_bytes = read_u64(&in);
	return memcmp(block, LABEL_MAGIC, MAGIC_BYTES) == 0 &&
	       read_u64(&in) == checksum(block, LABEL_SUMMED_BYTES);
}

static uint64_t usable_bytes(const struct disk *disk)
{
	return disk_size_bytes(disk) / BLOCK_BYTES * BLOCK_BYTES;
}

/* The last whole segment, and what follows it. */
static size_t tail_bytes(const struct disk *disk, size_t segment_bytes)
{
	return segment_bytes + usable_bytes(disk) % segment_bytes;
}

/* Sets *out to the device's label, or to zeroes if it is blank. */
static int examine(const struct device_config *config, uint64_t identity, size_t segment_bytes,
		   struct label *out, struct err *err)
{
	uint64_t size_bytes = usable_bytes(config->disk);
	size_t tail = tail_bytes(config->disk, segment_bytes), label_bytes;
	AUTO_FREE uint8_t *data = mem_alloc_pages(segment_bytes + tail);
	int rc;

	if (size_bytes < SEGMENTS_MIN * segment_bytes)
		return err_set(err, -EINVAL, "%s has only %s; give a device of %s or more", config->path,
			       size_text(size_bytes).text, size_text(SEGMENTS_MIN * segment_bytes).text);
	rc = disk_call(config->disk, DISK_READ, data, segment_bytes, 0);
	if (rc == 0)
		rc = disk_call(config->disk, DISK_READ, data + segment_bytes, tail, size_bytes - tail);
	if (rc < 0)
		return err_set(err, rc, "cannot read %s: %s; check the device", config->path, strerror(-rc));
	label_bytes = label_decode(data, out) ? LABEL_SUMMED_BYTES + sizeof(uint64_t) : 0;
	if (!label_bytes)
		*out = (struct label){ 0 };
	else if (out->identity != identity)
		return err_set(err, -EEXIST, "%s holds the cache of another data directory; " TO_WIPE,
			       config->path);
	/* A device of ours that has been resized can have anything at its new end. */
	if (label_bytes && out->size_bytes != size_bytes)
		tail = 0;
	if (!mem_is_zero(data + label_bytes, segment_bytes + tail - label_bytes))
		return err_set(err, -EEXIST,
			       "%s is not blank, and may hold a filesystem or a partition table; " TO_WIPE,
			       config->path);
	return 0;
}

int device_examine(const struct device_config *config, uint64_t identity, uint32_t segment_blocks,
		   struct err *err)
{
	struct label label;

	return examine(config, identity,
		       (size_t)(segment_blocks ? segment_blocks : DEFAULT_SEGMENT_BLOCKS) * BLOCK_BYTES,
		       &label, err);
}

/* The end is cleared durably first, since a label with the device's size says that it is. */
static int label_store(struct disk *disk, const struct label *label, size_t segment_bytes)
{
	size_t tail = tail_bytes(disk, segment_bytes);
	AUTO_FREE uint8_t *data = memset(mem_alloc_pages(tail), 0, tail);
	AUTO_BUF struct buf out = { 0 };
	int rc = disk_call(disk, DISK_WRITE, data, tail, label->size_bytes - tail);

	buf_put(&out, LABEL_MAGIC, MAGIC_BYTES);
	buf_put_u64(&out, label->identity);
	buf_put_u64(&out, label->id);
	buf_put_u64(&out, label->size_bytes);
	buf_put_u64(&out, checksum(out.data, out.len));
	memcpy(data, out.data, out.len);
	if (rc == 0)
		rc = disk_call(disk, DISK_SYNC, NULL, 0, 0);
	if (rc == 0)
		rc = disk_call(disk, DISK_WRITE, data, BLOCK_BYTES, 0);
	return rc == 0 ? disk_call(disk, DISK_SYNC, NULL, 0, 0) : rc;
}

/* Two devices have one id if one was copied from the other. */
static bool is_id_in_use(const struct devices *devices, uint64_t id)
{
	for (size_t i = 0; i < devices->count; i++) {
		if (devices->each[i].id == id)
			return true;
	}
	return false;
}

static int claim(struct devices *devices, struct device *device, const struct device_config *config,
		 uint64_t identity)
{
	size_t segment_bytes = space_segment_bytes(devices->space);
	uint64_t size_bytes = usable_bytes(device->disk), segments = size_bytes / segment_bytes;
	struct label label;
	int rc = examine(config, identity, segment_bytes, &label, &device->problem);

	if (rc < 0)
		return rc;
	if ((devices->end_place + segments) * devices->space->segment_blocks > UINT32_MAX)
		return err_set(&device->problem, -EFBIG, DEVICE_TOO_LARGE, device->path);
	device->is_new = !label.id || is_id_in_use(devices, label.id);
	if (device->is_new)
		label.id = loop_random_u64(devices->space->loop) | 1;
	if (device->is_new || label.size_bytes != size_bytes)
		rc = label_store(device->disk, &(struct label){ identity, label.id, size_bytes },
				 segment_bytes);
	if (rc < 0)
		return err_set(&device->problem, rc, "cannot write %s: %s; check the device", device->path,
			       strerror(-rc));
	if (device->is_new)
		diag_info("%s joins the read cache, with %s", device->path, size_text(size_bytes).text);
	device->id = label.id;
	device->end_place = devices->end_place += (uint32_t)segments;
	devices->places += device_places(device);
	return 0;
}

void devices_open(struct devices *devices, const struct device_config *configs, size_t count,
		  struct space *space, uint64_t identity)
{
	ASSERT(count <= DEVICES_MAX);
	*devices = (struct devices){ .space = space, .count = count, .end_place = space->file_segments };
	for (size_t i = 0; i < count; i++) {
		struct device *device = &devices->each[i];

		*device =
			(struct device){ configs[i].path, configs[i].disk, configs[i].problem,
					 .first_place = devices->end_place, .end_place = devices->end_place };
		if (!device->disk || claim(devices, device, &configs[i], identity) < 0)
			diag_warn("the read cache does without a device: %s", device->problem.text);
	}
}

struct cache_disks devices_disks(const struct devices *devices, struct disk *file,
				 struct disk *const *handles)
{
	uint32_t blocks = devices->space->segment_blocks;
	struct cache_disks disks = { file, devices->space->file_segments * blocks };

	for (size_t i = 0; i < devices->count; i++) {
		disks.devices[i].disk = handles ? handles[i] : devices->each[i].disk;
		disks.devices[i].end_slot = devices->each[i].end_place * blocks;
	}
	return disks;
}

struct device *devices_at(struct devices *devices, uint32_t place)
{
	struct device *device = devices->each;

	ASSERT(place < devices->end_place);
	if (place < devices->space->file_segments)
		return NULL;
	while (place >= device->end_place)
		device++;
	return device;
}

uint32_t devices_take(struct devices *devices)
{
	struct device *device;

	ASSERT(devices->free > 0);
	do
		device = &devices->each[devices->next_turn++ % devices->count];
	while (!device->free.len);
	devices->free--;
	loop_defer(devices->space->loop, devices->space->on_taken);
	return device->free.items[--device->free.len];
}

void devices_give(struct devices *devices, uint32_t place)
{
	struct device *device = devices_at(devices, place);

	ASSERT(place > device->first_place && place + 1 < device->end_place);
	if (device->problem.code)
		return;
	vec_push(&device->free, place);
	devices->free++;
	waitq_wake(&devices->space->freed);
}

bool devices_count_error(struct devices *devices, struct device *device, int rc)
{
	uint64_t now_ns = loop_now_ns(devices->space->loop);

	device->errors = now_ns - device->last_error_ns < ERRORS_APART_NS ? device->errors + 1 : 1;
	device->last_error_ns = now_ns;
	if (device->problem.code || (device->errors < ERRORS_MAX && !ONE_TIME_IN(8)))
		return false;
	COVER("a cache device was lost");
	err_format(&device->problem, rc, "%s keeps failing: %s; mend or replace it, and restart the daemon",
		   device->path, strerror(-rc));
	diag_warn("the read cache has lost a device and the blocks on it: %s", device->problem.text);
	devices->places -= device_places(device);
	devices->free -= (uint32_t)device->free.len;
	device->free.len = 0;
	return true;
}
