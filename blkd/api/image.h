/* The two bodies that the image route can send. image.c chooses one. */
#pragma once

#include "blkd/api/http_range.h"
#include "blkd/api/request.h"

/*
 * Both take over the export, even if they fail, and set request->stream. The request's timeout applies to all
 * of the body.
 */
int image_send_whole(struct api_request *request, struct export *export, bool is_sparse);
int image_send_range(struct api_request *request, struct export *export, struct byte_range range);

/* Closes the export from the request's thread. Accepts NULL. */
void image_close_export(struct api_request *request, struct export *export);
