/* Data that does not compress, and that can be checked knowing only where it belongs. */
#pragma once

#include "base/util.h"

/* len is a multiple of 512. The stamp tells one write of a place from another, and is stored first. */
void content_fill(void *out, size_t len, uint64_t offset_bytes, uint64_t stamp);
uint64_t content_stamp(const void *data);
/* Returns the place of the first wrong word, or len. */
size_t content_check(const void *data, size_t len, uint64_t offset_bytes, uint64_t stamp);
