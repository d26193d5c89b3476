/*
 * A device that holds something else is closed here, before queue threads get handles on it, so that the
 * daemon does not keep it from its rightful user. The node reports why it does without.
 */
#include "blkd/daemon/cache_devices.h"

#include "cache/super.h"

uint64_t cache_devices_open(const struct paths *paths, struct disk_config like, struct node_config *node)
{
	struct device_config *devices;
	uint64_t bytes = 0;
	struct super super;

	if (!paths->list.len)
		return 0;
	/* The file is new, or the node will report what is wrong with it. */
	if (super_load(node->disk, &super, NULL) < 0)
		super = (struct super){ 0 };
	node->devices = devices = mem_zalloc(paths->list.len, sizeof(*devices));
	node->device_count = paths->list.len;
	for (size_t i = 0; i < paths->list.len; i++) {
		struct device_config *device = &devices[i];

		like.path = device->path = paths->list.items[i];
		if (disk_open_device(fiber_loop(), like, false, &device->disk, &device->problem) < 0)
			continue;
		if (device_examine(device, super.identity, super.segment_blocks, &device->problem) == 0) {
			bytes += disk_size_bytes(device->disk);
			continue;
		}
		disk_close(device->disk);
		device->disk = NULL;
	}
	return bytes;
}
