/* Parses the headers of range requests and conditional requests (RFC 9110, sections 13 and 14). */
#pragma once

#include "base/util.h"

enum range_answer {
	RANGE_IGNORED, /* another unit than bytes, or several ranges: the whole is sent */
	RANGE_SATISFIABLE,
	RANGE_UNSATISFIABLE, /* it has none of the bytes */
	RANGE_MALFORMED,
};

struct byte_range {
	uint64_t offset_bytes, len_bytes;
};

/* Reads the value of a Range header. If it is satisfiable, *out is not empty and lies within size_bytes. */
enum range_answer http_range_parse(const char *value, uint64_t size_bytes, struct byte_range *out);

enum etag_comparison {
	ETAG_STRONG, /* for If-Match: a tag with W/ matches nothing */
	ETAG_WEAK,   /* for If-None-Match */
};

/* Whether the value is "*", or a list that has the ETag. etag includes its quotes. */
bool http_etag_is_listed(const char *value, const char *etag, enum etag_comparison comparison);
