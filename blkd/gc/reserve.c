#include "blkd/gc/reserve.h"

#include "blkd/schema/object.h"

#define RESERVE_KEY "reserve"

static bool is_bucket(const struct node *node)
{
	return str_starts(node->config.store_url, "s3://");
}

void reserve_object_ensure(struct node *node)
{
	struct store_request look = { STORE_GET, RESERVE_KEY, .len = 1 };
	struct store_request put = { STORE_PUT, RESERVE_KEY, .len = RESERVE_OBJECT_BYTES };
	AUTO_FREE void *zeroes = NULL;

	if (!is_bucket(node) || bucket_call(node->bucket, &look, BUCKET_BULK, NULL, NULL) != -ENOENT)
		return;
	zeroes = mem_zalloc(RESERVE_OBJECT_BYTES, 1);
	put.data = zeroes;
	bucket_call(node->bucket, &put, BUCKET_BULK, NULL, NULL);
}

bool reserve_object_delete(struct node *node)
{
	return is_bucket(node) && object_delete(node->bucket, RESERVE_KEY, NULL) == 0;
}
