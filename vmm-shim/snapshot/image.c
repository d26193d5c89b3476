/*
 * Reads dirty pages into a buffer that is shared with the daemon, and writes them in batches over vhost-user.
 */
#include "vmm-shim/snapshot/image.h"

#include <string.h>
#include <unistd.h>

#include "base/check.h"
#include "base/checksum.h"
#include "base/mem.h"

/* This much can be copied during a pause without waiting for the daemon. It costs as much memory. */
#define BUFFER_BYTES (8 * MIB)
/* Enough for the saved state of a small machine, which then takes only one read. */
#define FIRST_READ_BYTES (64 * KIB)

enum {
	/* Requests in a batch. The buffer has 2,048 pages, so it fills first unless most pages lie alone. */
	BATCH_MAX = 1024,
	/* Pages that one system call reads from the memory file. */
	CHUNK_PAGES = 64,
	/* Adjacent pages are merged into requests of up to 1 MiB. */
	WRITE_PAGES_MAX = 256,
};

void image_init(struct image *image, const struct ram *ram, struct image_source source, uint64_t seed)
{
	uint64_t page_count = ram->size_bytes / GUEST_PAGE_BYTES;

	*image = (struct image){ .ram = ram,
				 .source = source,
				 .pages_offset = saved_pages_offset(ram->size_bytes),
				 .stored = pageset_new(page_count),
				 .dirty = pageset_new(page_count),
				 .sums = mem_zalloc(page_count, sizeof(*image->sums)),
				 .seed = seed };
}

void image_destroy(struct image *image)
{
	image_close(image);
	pageset_free(&image->stored);
	pageset_free(&image->dirty);
	free(image->sums);
}

void image_start_over(struct image *image)
{
	struct page_run all = { 0, image->stored.page_count };

	pageset_remove(&image->stored, all);
	pageset_add(&image->dirty, all);
}

static uint64_t sum_of(const struct image *image, const void *data)
{
	uint64_t sum = checksum_seeded(data, GUEST_PAGE_BYTES, image->seed);

	return MAX(sum, 1);
}

void image_record_page(struct image *image, uint64_t page, const void *data)
{
	image->sums[page] = sum_of(image, data);
}

int image_open(struct image *image, struct err *err)
{
	struct vhost_driver_options options = { .queue_size = BATCH_MAX,
						.buffer_bytes = BUFFER_BYTES,
						.dial = image->source.dial,
						.owner = image->source.owner };

	image->written_bytes = 0;
	image->batch = mem_zalloc(BATCH_MAX, sizeof(*image->batch));
	return vhost_driver_open("the memory volume", &options, &image->driver, err);
}

static struct page_run pages_of(const struct image *image, const struct vhost_request *request)
{
	return (struct page_run){ (request->offset_bytes - image->pages_offset) / GUEST_PAGE_BYTES,
				  request->len_bytes / GUEST_PAGE_BYTES };
}

void image_close(struct image *image)
{
	for (size_t i = 0; i < image->batch_count; i++) {
		struct page_run run = pages_of(image, &image->batch[i]);

		pageset_add(&image->dirty, run);
		pageset_add(&image->stored, run);
		memset(image->sums + run.first, 0, run.count * sizeof(*image->sums));
	}
	vhost_driver_close(image->driver);
	free(image->batch);
	image->driver = NULL;
	image->batch = NULL;
	image->batch_count = image->batch_bytes = 0;
}

/* Returns 1 if a request has finished, 0 after waiting for one to finish, or a negative errno. */
static int await_one(struct vhost_driver *driver, struct err *err)
{
	struct vhost_request *finished;
	int rc = vhost_driver_reap(driver, 0, &finished);

	if (rc == 0)
		return vhost_driver_wait(driver, driver->options.timeout_ns, err);
	if (rc < 0 || finished->res < 0)
		return err_set(err, -EIO, "the daemon refuses a write; its log says why");
	return 1;
}

int image_drain(struct image *image, struct err *err)
{
	for (size_t sent = 0, finished = 0; finished < image->batch_count;) {
		size_t sent_before = sent;
		int rc;

		while (sent < image->batch_count &&
		       vhost_driver_submit(image->driver, 0, &image->batch[sent]) == 0)
			sent++;
		if (sent > sent_before)
			vhost_driver_kick(image->driver, 0);
		rc = await_one(image->driver, err);
		if (rc < 0)
			return err_prefix(err, "cannot write the guest's memory");
		finished += (size_t)rc;
	}
	image->batch_count = image->batch_bytes = 0;
	return 0;
}

/* Adds a write of one page, merged with the previous request if possible. NULL `data` writes zeroes. */
static void add_to_batch(struct image *image, uint64_t page, uint8_t *data)
{
	struct vhost_request *last = &image->batch[image->batch_count - (image->batch_count > 0)];
	struct vhost_request next = { .type = data ? VIRTIO_BLK_T_OUT : VIRTIO_BLK_T_WRITE_ZEROES,
				      .offset_bytes = image->pages_offset + page * GUEST_PAGE_BYTES,
				      .len_bytes = GUEST_PAGE_BYTES,
				      .data = data };

	ASSERT(image->batch_count < BATCH_MAX);
	if (image->batch_count && last->type == next.type &&
	    last->offset_bytes + last->len_bytes == next.offset_bytes &&
	    last->len_bytes < WRITE_PAGES_MAX * GUEST_PAGE_BYTES &&
	    (!data || (uint8_t *)last->data + last->len_bytes == data))
		last->len_bytes += GUEST_PAGE_BYTES;
	else
		image->batch[image->batch_count++] = next;
}

/* Queues a write if the page differs from the volume. Returns whether `data` must stay in the buffer. */
static bool update_page(struct image *image, uint64_t page, uint8_t *data)
{
	bool is_stored = pageset_has(&image->stored, page);
	uint64_t sum;

	if (!data || mem_is_zero(data, GUEST_PAGE_BYTES)) {
		if (is_stored) {
			pageset_remove(&image->stored, (struct page_run){ page, 1 });
			add_to_batch(image, page, NULL);
		}
		return false;
	}
	sum = sum_of(image, data);
	if (is_stored && image->sums[page] == sum)
		return false;
	image->sums[page] = sum;
	image->written_bytes += GUEST_PAGE_BYTES;
	pageset_add(&image->stored, (struct page_run){ page, 1 });
	add_to_batch(image, page, data);
	return true;
}

/* Reads through the file, because reading a hole through the mapping would allocate memory for it. */
static int copy_chunk(struct image *image, struct page_run run, struct err *err)
{
	uint8_t *data = image->driver->buffer + image->batch_bytes;
	size_t len = run.count * GUEST_PAGE_BYTES;

	ASSERT(range_fits(image->batch_bytes, len, BUFFER_BYTES));
	if (pread(image->ram->fd, data, len, (off_t)(run.first * GUEST_PAGE_BYTES)) != (ssize_t)len)
		return err_sys(err, "cannot read the guest's memory");
	for (uint64_t i = 0; i < run.count; i++, data += GUEST_PAGE_BYTES) {
		if (update_page(image, run.first + i, data))
			image->batch_bytes = (size_t)(data + GUEST_PAGE_BYTES - image->driver->buffer);
	}
	return 0;
}

/* Returns the first page at or after `page` that is not a hole in the memory file. */
static uint64_t find_data(const struct image *image, uint64_t page)
{
	off_t offset = lseek(image->ram->fd, (off_t)(page * GUEST_PAGE_BYTES), SEEK_DATA);

	if (offset < 0)
		return errno == ENXIO ? image->dirty.page_count : page;
	return (uint64_t)offset / GUEST_PAGE_BYTES;
}

/*
 * Handles the start of a hole that ends at `end`, zeroing its stored pages. Returns the pages that are done.
 */
static struct page_run skip_hole(struct image *image, uint64_t first, uint64_t end)
{
	struct page_run stale = pageset_run(&image->stored, first, end, CHUNK_PAGES);

	for (uint64_t i = 0; i < stale.count; i++)
		update_page(image, stale.first + i, NULL);
	return (struct page_run){ first, stale.first + stale.count - first };
}

int image_copy(struct image *image, struct err *err)
{
	uint64_t end = image->dirty.page_count;

	for (struct page_run run = { 0 };
	     (run = pageset_run(&image->dirty, run.first + run.count, end, CHUNK_PAGES)).count;) {
		uint64_t data_at;
		int rc = 0;

		if (image->batch_count + CHUNK_PAGES > BATCH_MAX ||
		    image->batch_bytes + CHUNK_PAGES * GUEST_PAGE_BYTES > BUFFER_BYTES)
			rc = image_drain(image, err);
		if (rc < 0)
			return rc;
		data_at = run.count == CHUNK_PAGES ? find_data(image, run.first) : run.first;
		if (data_at > run.first)
			run = skip_hole(image, run.first, data_at);
		else
			rc = copy_chunk(image, run, err);
		if (rc < 0)
			return rc;
		pageset_remove(&image->dirty, run);
	}
	return 0;
}

int image_flush(struct image *image, struct err *err)
{
	int rc = image_drain(image, err);

	return rc < 0 ? rc : vhost_driver_flush(image->driver, err);
}

int image_write_state(struct image *image, const struct saved_machine *saved, struct err *err)
{
	AUTO_FREE struct saved_machine *whole = mem_dup(saved, sizeof(*saved));
	AUTO_BUF struct buf bytes = { 0 };
	int rc = image_drain(image, err);

	if (rc < 0)
		return rc;
	whole->stored = image->stored;
	saved_encode(whole, &bytes);
	while (bytes.len % GUEST_PAGE_BYTES)
		buf_put_u8(&bytes, 0);
	ASSERT(bytes.len <= image->pages_offset); /* the state must not overwrite the first pages */
	return vhost_driver_write(image->driver, 0, bytes.data, bytes.len, err);
}

static int read_state(struct vhost_driver *driver, struct saved_machine **out, struct err *err)
{
	AUTO_FREE uint8_t *bytes = mem_zalloc(1, FIRST_READ_BYTES);
	size_t len = 0;
	int rc = vhost_driver_read(driver, 0, bytes, MIN(FIRST_READ_BYTES, driver->size_bytes), err);

	if (rc == 0)
		rc = saved_measure(bytes, &len, err);
	if (rc == 0 && len > FIRST_READ_BYTES) {
		len = roundup(len, GUEST_PAGE_BYTES);
		bytes = mem_resize(bytes, len, 1);
		rc = vhost_driver_read(driver, FIRST_READ_BYTES, bytes + FIRST_READ_BYTES,
				       len - FIRST_READ_BYTES, err);
	}
	if (rc == 0)
		rc = saved_decode(bytes, len, out, err);
	if (rc == 0 && driver->size_bytes < saved_volume_bytes((*out)->spec.memory_bytes)) {
		saved_free(*out);
		*out = NULL;
		return err_set(err, -EBADMSG, "its memory part is smaller than its memory");
	}
	return rc;
}

int image_read_state(const char *socket_path, struct saved_machine **out, struct err *err)
{
	struct vhost_driver *driver = NULL;
	int rc = vhost_driver_open(socket_path, &(struct vhost_driver_options){ .queue_size = 4 }, &driver,
				   err);

	if (rc == 0)
		rc = read_state(driver, out, err);
	vhost_driver_close(driver);
	return rc;
}
