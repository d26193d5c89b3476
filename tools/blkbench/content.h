/* Makes test data that does not compress, and that can be checked from its offset and its stamp alone. */
#pragma once

#include "base/util.h"

/* len is a multiple of 512. The stamp tells writes to one offset apart, and is stored in the first word. */
void content_fill(void *out, size_t len, uint64_t offset_bytes, uint64_t stamp);
uint64_t content_stamp(const void *data);
/* Returns the byte offset of the first wrong word, or len if all are right. */
size_t content_check(const void *data, size_t len, uint64_t offset_bytes, uint64_t stamp);
