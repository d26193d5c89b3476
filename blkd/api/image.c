/*
 * The route that reads an image. It opens the disk, and then follows the request's conditions and its range
 * in the order of RFC 9110, section 13.2.2. An image has no date, so conditions on dates never apply.
 */
#include "blkd/api/image.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "blkd/api/handlers.h"
#include "blkd/api/instants.h"

struct opening {
	const char *instant; /* or NULL */
	struct image_headers *headers;
	struct export *export;
};

static int run_open(struct api_call *call, void *arg)
{
	struct opening *opening = arg;
	int rc = instant_open(call, call->ref, opening->instant, &opening->export);

	if (rc < 0)
		return rc;
	opening->headers->etag = instant_etag(call->api, opening->export);
	opening->headers->disk_bytes = ops_export_size(opening->export);
	return 0;
}

static int run_close(struct api_call *call, void *arg)
{
	(void)call;
	ops_export_close(arg);
	return 0;
}

void image_close_export(struct api_request *request, struct export *export)
{
	if (export)
		api_run_always(request, run_close, export);
}

/* Returns the status of the reply, or a negative errno. *range is set for 206. */
static int choose_status(struct api_request *request, struct byte_range *range)
{
	const struct request_headers *asked = &request->headers;
	struct image_headers *image = &request->image;
	const char *etag = image->etag.text;
	enum range_answer answer;

	if (asked->if_match && !http_etag_is_listed(asked->if_match, etag, ETAG_STRONG))
		return err_set(&request->err, -EBADE,
			       "%s does not have the ETag in If-Match; to read a disk that changes, open an "
			       "instant of it",
			       ref_text(&request->ref).text);
	if (asked->if_none_match && http_etag_is_listed(asked->if_none_match, etag, ETAG_WEAK))
		return 304;
	if (!asked->range || !image->accepts_ranges ||
	    (asked->if_range && strcmp(asked->if_range, etag) != 0))
		return 200;
	answer = http_range_parse(asked->range, image->disk_bytes, range);
	if (answer == RANGE_IGNORED || answer == RANGE_SATISFIABLE)
		return answer == RANGE_IGNORED ? 200 : 206;
	snprintf(image->content_range, sizeof(image->content_range), "bytes */%" PRIu64, image->disk_bytes);
	if (answer == RANGE_MALFORMED)
		return err_set(&request->err, -EDOM,
			       "the Range header is malformed; write bytes=FIRST-LAST, bytes=FIRST- or "
			       "bytes=-COUNT");
	return err_set(&request->err, -EDOM, "the range has none of the %" PRIu64 " bytes of %s",
		       image->disk_bytes, ref_text(&request->ref).text);
}

int handle_export(struct api_request *request)
{
	static const char *const formats[] = { "raw", "sparse", NULL };
	struct image_headers *image = &request->image;
	struct opening opening = { .headers = image };
	struct byte_range range = { 0 };
	unsigned is_sparse = false;
	int status, rc;

	field_choice(&request->query, "format", formats, &is_sparse);
	field_text(&request->query, "instant", &opening.instant);
	image->accepts_ranges = !is_sparse;
	rc = api_run(request, run_open, &opening);
	status = rc < 0 ? rc : choose_status(request, &range);
	if (status < 0) {
		image_close_export(request, opening.export);
		return status;
	}
	/* HEAD and 304 describe the whole body, and the transport leaves it out. */
	rc = status == 206 ? image_send_range(request, opening.export, range)
			   : image_send_whole(request, opening.export, is_sparse);
	if (rc == 0 && status == 206)
		snprintf(image->content_range, sizeof(image->content_range),
			 "bytes %" PRIu64 "-%" PRIu64 "/%" PRIu64, range.offset_bytes,
			 range.offset_bytes + range.len_bytes - 1, image->disk_bytes);
	return rc < 0 ? rc : api_reply(request, (unsigned)status, NULL);
}
