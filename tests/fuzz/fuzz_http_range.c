/* The Range header and lists of ETags. An input is the disk's size in 8 bytes, and then a header's value. */
#include <inttypes.h>
#include <string.h>

#include "base/check.h"
#include "base/mem.h"
#include "base/wire.h"
#include "blkd/api/http_range.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);

static void check_range(const char *value, uint64_t size_bytes)
{
	struct byte_range range, again;
	AUTO_FREE char *plain = NULL;

	if (http_range_parse(value, size_bytes, &range) != RANGE_SATISFIABLE)
		return;
	ASSERT(range.len_bytes > 0 && range_fits(range.offset_bytes, range.len_bytes, size_bytes));
	plain = str_format("bytes=%" PRIu64 "-%" PRIu64, range.offset_bytes,
			   range.offset_bytes + range.len_bytes - 1);
	ASSERT(http_range_parse(plain, size_bytes, &again) == RANGE_SATISFIABLE);
	ASSERT(again.offset_bytes == range.offset_bytes && again.len_bytes == range.len_bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	struct reader in = reader_of(data, len);
	uint64_t size_bytes = read_u64(&in);
	AUTO_FREE char *value = in.bad || !in.left ? str_dup("") : strndup((const char *)in.at, in.left);
	AUTO_FREE char *with_unit = str_format("bytes=%s", value);
	bool is_listed = http_etag_is_listed(value, "\"a\"", ETAG_WEAK);

	check_range(value, size_bytes);
	check_range(with_unit, size_bytes);
	ASSERT(is_listed || !http_etag_is_listed(value, "\"a\"", ETAG_STRONG));
	ASSERT(!is_listed || strstr(value, "\"a\"") || strcmp(value, "*") == 0);
	return 0;
}
