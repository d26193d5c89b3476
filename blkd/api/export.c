/*
 * Sends a whole image. The owner thread fills a batch with the next pieces of the disk's data, laid out as a
 * sparse stream. The connection's thread then sends the batch as it is, or as a raw image with the holes
 * filled in. After a failure, a sparse stream ends with the message; a raw one can only stop short of its
 * Content-Length.
 */
#include <string.h>

#include "base/diag.h"
#include "blkd/api/image.h"
#include "client/sparse.h"

/* A full batch has room for about PIECES_AT_ONCE of the largest pieces. */
#define PIECE_BYTES_MAX MIB
#define BATCH_BYTES_MAX (16 * MIB)
/* When the API's memory is short, an export gets room for one large piece, and is slower. */
#define BATCH_BYTES_MIN (PIECE_BYTES_MAX + 64 * KIB)
/* Room for a piece's header and the end of the stream, rounded up. */
#define FRAMING_BYTES KIB
enum {
	PIECES_MAX = 256,   /* bounds the work for one batch of a fragmented disk */
	PIECES_AT_ONCE = 16 /* so that reads from the store overlap */
};

struct piece {
	uint64_t offset_bytes;
	size_t len;
	size_t batch_offset; /* where its data lies in the batch */
};

struct download {
	struct api_stream stream;
	struct export *export;
	uint64_t next_offset_bytes; /* where on the disk the next batch starts */
	bool is_last;
	struct buf batch;
	size_t batch_bytes; /* the batch's capacity */
	struct piece pieces[PIECES_MAX];
	size_t piece_count;
	size_t sent;	     /* how much of the batch is sent: in bytes if sparse, in pieces if raw */
	uint64_t sent_bytes; /* how much of a raw image is sent */
};

static struct download *download_of(const struct api_request *request)
{
	return container_of(request->stream, struct download, stream);
}

static int read_piece(void *arg, size_t index, struct err *err)
{
	struct download *download = arg;
	const struct piece *piece = &download->pieces[index];

	return ops_export_read(download->export, piece->offset_bytes,
			       download->batch.data + piece->batch_offset, piece->len, err);
}

static int run_fill(struct api_call *call, void *arg)
{
	struct download *download = arg;
	struct buf *batch = &download->batch;
	int rc = fiber_check_deadline("the export to end", call->err);

	while (rc == 0 && download->piece_count < PIECES_MAX &&
	       batch->len + PIECE_BYTES_MAX + FRAMING_BYTES <= download->batch_bytes) {
		uint64_t len = 0;

		rc = ops_export_seek(download->export, &download->next_offset_bytes, PIECE_BYTES_MAX, &len,
				     call->err);
		download->is_last = len == 0;
		if (rc < 0 || download->is_last)
			break;
		sparse_put_frame(batch, download->next_offset_bytes, len);
		download->pieces[download->piece_count++] =
			(struct piece){ download->next_offset_bytes, len, batch->len };
		buf_reserve(batch, len);
		batch->len += len;
		download->next_offset_bytes += len;
	}
	return rc < 0 ? rc
		      : fiber_each(download->piece_count, PIECES_AT_ONCE, read_piece, download, call->err);
}

static int refill(struct api_request *request)
{
	struct download *download = download_of(request);
	int rc;

	download->piece_count = download->batch.len = download->sent = 0;
	rc = api_run(request, run_fill, download);
	if (rc < 0) {
		AUTO_FREE char *message = access_hide_objects(request->tenant, request->err.text);

		diag_warn("the export of %s failed: %s", ref_text(&request->ref).text, request->err.text);
		download->batch.len = 0;
		download->is_last = true;
		sparse_put_frame(&download->batch, SPARSE_FAILURE, strlen(message));
		buf_printf(&download->batch, "%s", message);
	} else if (download->is_last) {
		sparse_put_frame(&download->batch, request->image.disk_bytes, 0);
	}
	return rc;
}

static ssize_t produce_sparse(struct api_request *request, void *out, size_t room)
{
	struct download *download = download_of(request);
	size_t len;

	if (download->sent == download->batch.len && !download->is_last)
		refill(request);
	len = MIN(room, download->batch.len - download->sent);
	memcpy(out, download->batch.data + download->sent, len);
	download->sent += len;
	return (ssize_t)len;
}

static ssize_t produce_raw(struct api_request *request, void *out, size_t room)
{
	struct download *download = download_of(request);
	int rc = download->sent == download->piece_count && !download->is_last ? refill(request) : 0;
	const struct piece *piece =
		download->sent < download->piece_count ? &download->pieces[download->sent] : NULL;
	uint64_t at = download->sent_bytes;
	size_t len;

	if (rc < 0)
		return rc;
	if (!piece || at < piece->offset_bytes) {
		len = MIN(room, (piece ? piece->offset_bytes : request->image.disk_bytes) - at);
		memset(out, 0, len);
	} else {
		size_t skip = at - piece->offset_bytes;

		len = MIN(room, piece->len - skip);
		memcpy(out, download->batch.data + piece->batch_offset + skip, len);
		download->sent += skip + len == piece->len;
	}
	download->sent_bytes += len;
	return (ssize_t)len;
}

static void download_close(struct api_request *request)
{
	struct download *download = download_of(request);

	image_close_export(request, download->export);
	request->stream = NULL;
	buf_free(&download->batch);
	free(download);
}

int image_send_whole(struct api_request *request, struct export *export, bool is_sparse)
{
	struct download *download = NEW(struct download);
	int rc;

	download->stream = (struct api_stream){ .produce = is_sparse ? produce_sparse : produce_raw,
						.len_bytes = is_sparse ? 0 : request->image.disk_bytes,
						.close = download_close };
	download->export = export;
	request->stream = &download->stream;
	download->batch_bytes = api_budget_is_ample(BATCH_BYTES_MAX) ? BATCH_BYTES_MAX : BATCH_BYTES_MIN;
	rc = api_account_claim(&request->account,
			       download->batch_bytes + api_stream_block_bytes(&download->stream),
			       &request->err);
	if (rc < 0)
		return rc;
	/* Allocate the whole batch here, so that the owner thread never has to grow and copy it. */
	buf_reserve(&download->batch, download->batch_bytes);
	sparse_put_magic(&download->batch);
	return 0;
}
