/* The reserve is all zeroes. A read of its first byte tells whether it exists. */
#include "blkd/gc/reserve.h"

#include "blkd/schema/object.h"

#define RESERVE_KEY "reserve"

static bool is_s3(const char *store_url)
{
	return str_starts(store_url, "s3://");
}

void reserve_object_ensure(struct bucket *bucket, const char *store_url)
{
	struct store_request look = { STORE_GET, RESERVE_KEY, .len = 1 };
	struct store_request put = { STORE_PUT, RESERVE_KEY, .len = RESERVE_OBJECT_BYTES };
	AUTO_FREE void *zeroes = NULL;

	if (!is_s3(store_url) || bucket_call(bucket, &look, BUCKET_BULK, NULL, NULL) != -ENOENT)
		return;
	zeroes = mem_zalloc(RESERVE_OBJECT_BYTES, 1);
	put.data = zeroes;
	bucket_call(bucket, &put, BUCKET_BULK, NULL, NULL);
}

bool reserve_object_delete(struct bucket *bucket, const char *store_url)
{
	return is_s3(store_url) && object_delete(bucket, RESERVE_KEY, NULL) == 0;
}
