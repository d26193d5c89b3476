/*
 * Sends one range of an image, a buffer at a time. It reads only the sectors that the range touches. The
 * first buffer is read before the reply begins, so a short range that cannot be read gets a proper error. A
 * later failure can only stop short of the Content-Length.
 */
#include <string.h>

#include "base/diag.h"
#include "blkd/api/image.h"

/* The larger lets several reads from the store overlap. The smaller is for when the API's memory is short. */
#define BUFFER_BYTES_MAX (8 * MIB)
#define BUFFER_BYTES_MIN MIB

struct range_download {
	struct api_stream stream;
	struct export *export;		/* NULL once the last buffer has been read */
	uint64_t next_bytes, end_bytes; /* the part of the disk that is still to be sent */
	uint8_t *buffer;
	size_t room_bytes;
	uint64_t held_start_bytes, held_end_bytes; /* the sectors that are in the buffer */
};

static struct range_download *download_of(const struct api_request *request)
{
	return container_of(request->stream, struct range_download, stream);
}

static uint64_t sector_start(uint64_t offset_bytes)
{
	return offset_bytes - offset_bytes % SECTOR_BYTES;
}

static uint64_t unsent_sector_bytes(const struct range_download *download)
{
	return sector_start(download->end_bytes + SECTOR_BYTES - 1) - sector_start(download->next_bytes);
}

static int run_fill(struct api_call *call, void *arg)
{
	struct range_download *download = arg;
	uint64_t start_bytes = sector_start(download->next_bytes);
	size_t len = MIN(unsent_sector_bytes(download), download->room_bytes);
	int rc = fiber_check_deadline("the export to end", call->err);

	if (rc == 0)
		rc = ops_export_read(download->export, start_bytes, download->buffer, len, call->err);
	if (rc < 0)
		return rc;
	download->held_start_bytes = start_bytes;
	download->held_end_bytes = start_bytes + len;
	/* Closing here saves a small read one more trip to this thread. */
	if (download->held_end_bytes >= download->end_bytes) {
		ops_export_close(download->export);
		download->export = NULL;
	}
	return 0;
}

static ssize_t produce(struct api_request *request, void *out, size_t room)
{
	struct range_download *download = download_of(request);
	size_t len;

	if (download->export && download->next_bytes == download->held_end_bytes &&
	    api_run(request, run_fill, download) < 0) {
		diag_warn("the export of %s failed: %s", ref_text(&request->ref).text, request->err.text);
		return request->err.code;
	}
	len = MIN(room, MIN(download->held_end_bytes, download->end_bytes) - download->next_bytes);
	memcpy(out, download->buffer + (download->next_bytes - download->held_start_bytes), len);
	download->next_bytes += len;
	return (ssize_t)len;
}

static void download_close(struct api_request *request)
{
	struct range_download *download = download_of(request);

	image_close_export(request, download->export);
	request->stream = NULL;
	mem_free(download->buffer);
	free(download);
}

int image_send_range(struct api_request *request, struct export *export, struct byte_range range)
{
	struct range_download *download = NEW(struct range_download);
	int rc;

	*download = (struct range_download){
		.stream = { .produce = produce, .len_bytes = range.len_bytes, .close = download_close },
		.export = export,
		.next_bytes = range.offset_bytes,
		.end_bytes = range.offset_bytes + range.len_bytes,
	};
	request->stream = &download->stream;
	download->room_bytes =
		MIN(unsent_sector_bytes(download),
		    api_budget_is_ample(BUFFER_BYTES_MAX) ? BUFFER_BYTES_MAX : BUFFER_BYTES_MIN);
	rc = api_account_claim(&request->account,
			       download->room_bytes + api_stream_block_bytes(&download->stream),
			       &request->err);
	if (rc < 0)
		return rc;
	download->buffer = mem_alloc_pages(download->room_bytes);
	return api_run(request, run_fill, download);
}
