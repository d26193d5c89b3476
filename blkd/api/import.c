/*
 * The import route. The body arrives in pieces of any length, which are gathered into a window of whole
 * sectors and written a window at a time. The connection is not read during a write, which slows the sender
 * to the node's pace. An import that does not reach its end is aborted when the request is freed.
 */
#include <inttypes.h>
#include <string.h>

#include "base/units.h"
#include "blkd/api/handlers.h"
#include "blkd/api/render.h"
#include "blkd/api/settings.h"
#include "client/sniff.h"
#include "client/sparse.h"

/* Each window costs a round trip to the owner thread, and each import holds one window of memory. */
#define WINDOW_BYTES MIB
/* A smaller hole is cheaper to fill with zeroes than to skip by starting a new window. */
#define HOLE_BYTES_MIN (64 * KIB)

enum format {
	FORMAT_RAW,
	FORMAT_SPARSE,
	FORMAT_UNSTATED,
};

struct upload {
	struct api_stream stream;
	struct api_request *request;
	struct settings settings;
	struct ref_name base; /* empty for none */
	unsigned format;
	uint64_t size_bytes; /* the size asked for, or 0; at the end, the volume's size */
	struct sparse_decoder decoder;
	struct import *import;
	uint8_t *window;
	uint64_t window_offset;
	size_t window_len;
	struct item item;
};

static struct upload *upload_of(const struct api_request *request)
{
	return container_of(request->stream, struct upload, stream);
}

static uint64_t whole_sectors(uint64_t bytes)
{
	return div_round_up(bytes, SECTOR_BYTES) * SECTOR_BYTES;
}

static int run_write(struct api_call *call, void *arg)
{
	struct upload *upload = arg;

	return ops_import_write(upload->import, upload->window_offset, upload->window, upload->window_len,
				call->err);
}

static int refuse_containers(const struct upload *upload, struct err *err)
{
	const char *format = sniff_format(upload->window, upload->window_len);

	if (strcmp(format, "raw") == 0)
		return 0;
	return err_set(err, -EINVAL,
		       "the image looks like %s, not a raw disk; use `blkctl import`, which converts it, "
		       "or add format=raw to store the bytes unchanged",
		       format);
}

static int send_window(struct upload *upload)
{
	size_t padded_len = whole_sectors(upload->window_len);
	int rc = 0;

	if (upload->format == FORMAT_UNSTATED && upload->window_offset == 0)
		rc = refuse_containers(upload, &upload->request->err);
	memset(upload->window + upload->window_len, 0, padded_len - upload->window_len);
	upload->window_len = padded_len;
	if (rc == 0 && padded_len && !mem_is_zero(upload->window, padded_len))
		rc = api_run(upload->request, run_write, upload);
	return rc;
}

static int check_fits(const struct upload *upload, uint64_t end_bytes, struct err *err)
{
	if (upload->size_bytes && end_bytes > upload->size_bytes)
		return err_set(err, -EINVAL,
			       "the image is larger than the size given, %s; raise that or leave it out",
			       size_text(upload->size_bytes).text);
	if (end_bytes > VOLUME_BYTES_MAX)
		return err_set(err, -EINVAL, "the image is larger than the limit of %s",
			       size_text(VOLUME_BYTES_MAX).text);
	return 0;
}

static int gather(void *arg, uint64_t offset_bytes, const void *data, size_t len, struct err *err)
{
	struct upload *upload = arg;
	int rc = check_fits(upload, offset_bytes + len, err);

	for (size_t done = 0; rc == 0 && done < len;) {
		uint64_t at = offset_bytes + done - upload->window_offset;
		size_t step;

		if (at >= WINDOW_BYTES || at - upload->window_len >= HOLE_BYTES_MIN) {
			rc = send_window(upload);
			upload->window_offset = (offset_bytes + done) / BLOCK_BYTES * BLOCK_BYTES;
			upload->window_len = 0;
			continue;
		}
		step = MIN(len - done, WINDOW_BYTES - at);
		memset(upload->window + upload->window_len, 0, at - upload->window_len);
		memcpy(upload->window + at, (const uint8_t *)data + done, step);
		upload->window_len = at + step;
		done += step;
	}
	return rc;
}

static int upload_consume(struct api_request *request, const void *data, size_t len)
{
	struct upload *upload = upload_of(request);

	if (upload->format == FORMAT_SPARSE)
		return sparse_feed(&upload->decoder, data, len, &request->err);
	return gather(upload, upload->window_offset + upload->window_len, data, len, &request->err);
}

static int run_finish(struct api_call *call, void *arg)
{
	struct upload *upload = arg;
	int rc = ops_import_finish(upload->import, upload->size_bytes, call->err);

	upload->import = NULL;
	return rc < 0 ? rc : ops_info(call->node, call->ref, &upload->item, call->err);
}

static int upload_finish(struct api_request *request)
{
	struct upload *upload = upload_of(request);
	uint64_t image_bytes = upload->window_offset + upload->window_len;
	int rc = upload->format == FORMAT_SPARSE
			 ? sparse_finish(&upload->decoder, &image_bytes, &request->err)
			 : 0;

	if (rc == 0)
		rc = check_fits(upload, image_bytes, &request->err);
	if (rc == 0 && image_bytes == 0)
		rc = err_set(&request->err, -EINVAL,
			     "the image is empty; `blkctl create` makes an empty disk");
	if (rc == 0)
		rc = send_window(upload);
	if (rc < 0)
		return rc;
	upload->size_bytes = MAX(upload->size_bytes, whole_sectors(image_bytes));
	rc = api_run(request, run_finish, upload);
	return rc < 0 ? rc : api_reply(request, 201, render_item(&upload->item));
}

static int run_abort(struct api_call *call, void *arg)
{
	(void)call;
	ops_import_abort(arg);
	return 0;
}

static void upload_close(struct api_request *request)
{
	struct upload *upload = upload_of(request);

	if (upload->import)
		api_run_always(request, run_abort, upload->import);
	request->stream = NULL;
	free(upload->window);
	free(upload);
}

static int run_begin(struct api_call *call, void *arg)
{
	struct upload *upload = arg;
	struct import *import = NULL;
	int rc = ops_import_begin(call->node, call->ref->volume, &upload->settings, &import, call->err);

	upload->import = rc == 0 ? import : NULL;
	if (rc == 0)
		rc = ops_import_expect(import, upload->size_bytes, call->err);
	return rc == 0 && *upload->base.volume ? ops_import_set_base(import, &upload->base, call->err) : rc;
}

int handle_import(struct api_request *request)
{
	static const char *const formats[] = { [FORMAT_RAW] = "raw", [FORMAT_SPARSE] = "sparse", NULL };
	struct upload *upload = NEW(struct upload);
	struct fields *query = &request->query;
	int rc;

	upload->stream = (struct api_stream){ .consume = upload_consume,
					      .finish = upload_finish,
					      .close = upload_close };
	upload->request = request;
	upload->format = FORMAT_UNSTATED;
	upload->decoder = (struct sparse_decoder){ .on_data = gather, .arg = upload };
	request->working_bytes = WINDOW_BYTES;
	request->stream = &upload->stream;
	field_choice(query, "format", formats, &upload->format);
	/* The node checks the size only at the end. Check it here too, before the client sends the image. */
	if (field_size(query, "size_bytes", &upload->size_bytes) &&
	    (!upload->size_bytes || upload->size_bytes % SECTOR_BYTES ||
	     upload->size_bytes > VOLUME_BYTES_MAX))
		field_refuse(query, "size_bytes", "%" PRIu64 " is not a multiple of %d bytes, up to %s",
			     upload->size_bytes, SECTOR_BYTES, size_text(VOLUME_BYTES_MAX).text);
	field_ref(query, "base", TENANT_READS, &upload->base);
	field_settings(request, query, &upload->settings);
	rc = api_run(request, run_begin, upload);
	if (rc == 0)
		upload->window = mem_alloc_pages(WINDOW_BYTES);
	return rc;
}
