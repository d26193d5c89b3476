/*
 * An instant is an export that stays open between requests, under a random id. All requests that name it see
 * the same disk, whatever has happened to the REF since. Only the owner thread calls these functions.
 */
#pragma once

#include "blkd/api/request.h"

/*
 * Opens the instant of the REF that has this id, or the REF as it is now if id is NULL. Only the latter may
 * wait. The caller closes the export.
 */
int instant_open(struct api_call *call, const struct ref_name *ref, const char *id, struct export **out);

/* The export's version as an ETag, with its quotes. */
struct short_text instant_etag(struct api *api, const struct export *export);
