/* Frees the pages that the guest names by punching holes in its memory file. */
#include "vmm-shim/devices/balloon.h"

#include <linux/virtio_balloon.h>
#include <string.h>

#include "base/mem.h"
#include "vmm-shim/kvm/layout.h"

/* The queues of features that we do not offer get no number, so the reporting queue is the third. */
enum {
	QUEUE_INFLATE,
	QUEUE_DEFLATE,
	QUEUE_REPORT,
	QUEUES
};

enum {
	PAGES_PER_REQUEST_MAX = 1024 /* Linux sends 256 */
};

struct balloon {
	struct virtio device;
	struct virtio_balloon_config config;
};

static struct balloon *balloon_of(struct virtio *device)
{
	return container_of(device, struct balloon, device);
}

static int compare_pages(const void *a, const void *b)
{
	return compare_u64(*(const uint32_t *)a, *(const uint32_t *)b);
}

static void inflate(struct virtio *device, struct devq_chain *chain)
{
	uint32_t pages[PAGES_PER_REQUEST_MAX];
	size_t count = chain->readable_bytes / sizeof(*pages);

	if (count > ARRAY_LEN(pages)) {
		virtio_fail(device, "too many pages in one request");
		return;
	}
	iov_gather(&chain->readable, 0, pages, count * sizeof(*pages));
	qsort(pages, count, sizeof(*pages), compare_pages);
	for (size_t first = 0, run; first < count; first += run) {
		void *start;

		for (run = 1; first + run < count && pages[first + run] == pages[first] + run;)
			run++;
		start = ram_at(device->ram, pages[first] * GUEST_PAGE_BYTES, run * GUEST_PAGE_BYTES);
		if (!start) {
			virtio_fail(device, "a page lies outside guest memory");
			return;
		}
		ram_release(device->ram, start, run * GUEST_PAGE_BYTES);
	}
}

static void release_reported(struct virtio *device, const struct iov_cursor *ranges)
{
	for (size_t i = 0; i < ranges->count; i++)
		ram_release(device->ram, ranges->iov[i].iov_base, ranges->iov[i].iov_len);
}

static void kicked(struct virtio *device, unsigned queue)
{
	struct devq_chain chain;

	/* Deflating needs no work: a page comes back when the guest touches it. */
	for (unsigned i = 0; i < DEVQ_SIZE_MAX && virtio_pop(device, queue, &chain); i++) {
		if (queue == QUEUE_INFLATE)
			inflate(device, &chain);
		else if (queue == QUEUE_REPORT)
			release_reported(device, &chain.writable);
		devq_push(&device->queues[queue], &chain, 0);
	}
	virtio_publish(device);
}

static void config_written(struct virtio *device, uint64_t offset, uint32_t value)
{
	struct virtio_balloon_config *config = &balloon_of(device)->config;

	if (offset != offsetof(struct virtio_balloon_config, actual))
		return;
	config->actual = value;
	virtio_set_config(device, config, sizeof(*config));
}

static void stop(struct virtio *device)
{
	config_written(device, offsetof(struct virtio_balloon_config, actual), 0);
}

static void restored(struct virtio *device, const struct virtio_saved *saved)
{
	uint32_t actual;

	memcpy(&actual, saved->config + offsetof(struct virtio_balloon_config, actual), sizeof(actual));
	config_written(device, offsetof(struct virtio_balloon_config, actual), actual);
}

static void release(struct virtio *device)
{
	free(balloon_of(device));
}

void balloon_set_target(struct virtio *device, uint64_t target_bytes)
{
	struct virtio_balloon_config *config = &balloon_of(device)->config;

	config->num_pages = (uint32_t)(target_bytes / GUEST_PAGE_BYTES);
	virtio_set_config(device, config, sizeof(*config));
	virtio_announce_config(device);
}

uint64_t balloon_actual_bytes(struct virtio *device)
{
	return balloon_of(device)->config.actual * GUEST_PAGE_BYTES;
}

int balloon_new(struct loop *loop, const struct ram *ram, const struct balloon_spec *spec,
		struct virtio **out, struct err *err)
{
	static const struct virtio_kind kind = {
		.name = "balloon",
		.id = VIRTIO_ID_BALLOON,
		.stop = stop,
		.kicked = kicked,
		.config_written = config_written,
		.restored = restored,
		.free = release,
	};
	struct virtio *device = &NEW(struct balloon)->device;
	int rc;

	*device = (struct virtio){
		.kind = &kind,
		.loop = loop,
		.ram = ram,
		.features = (spec->deflate_on_oom ? FEATURE(VIRTIO_BALLOON_F_DEFLATE_ON_OOM) : 0) |
			    (spec->free_page_reporting ? FEATURE(VIRTIO_BALLOON_F_REPORTING) : 0),
		.queue_count = spec->free_page_reporting ? QUEUES : QUEUE_REPORT,
	};
	rc = virtio_init(device, err);
	if (rc < 0) {
		virtio_free(device);
		return rc;
	}
	balloon_set_target(device, spec->target_bytes);
	*out = device;
	return 0;
}
