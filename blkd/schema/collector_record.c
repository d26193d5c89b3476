/* The body begins with a random nonce, which makes the bytes of each write unique. */
#include "blkd/schema/collector_record.h"

#define COLLECTOR_KEY NODES_PREFIX "collector"

static const struct object_format collector_format = { "BKG", '1', "collector's record" };

int collector_get(struct bucket *bucket, struct collector *out, struct err *err)
{
	AUTO_BUF struct buf bytes = { 0 };
	struct reader in;
	int rc;

	*out = (struct collector){ 0 };
	rc = object_get(bucket, &collector_format, COLLECTOR_KEY, &bytes, &in, &out->etag, err);
	if (rc < 0)
		return rc == -ENOENT ? 0 : rc;
	read_u64(&in);
	out->run = read_u64(&in);
	out->running = read_u8(&in);
	out->compacting = read_u8(&in);
	out->written_unix_ns = read_u64(&in);
	return in.bad ? object_damaged(&collector_format, COLLECTOR_KEY, err) : 0;
}

int collector_swap(struct bucket *bucket, struct collector *collector, struct err *err)
{
	AUTO_BUF struct buf out = { 0 };

	object_begin(&out, &collector_format);
	buf_put_u64(&out, loop_random_u64(fiber_loop()));
	buf_put_u64(&out, collector->run);
	buf_put_u8(&out, collector->running);
	buf_put_u8(&out, collector->compacting);
	buf_put_u64(&out, collector->written_unix_ns = loop_wall_ns(fiber_loop()));
	object_end(&out, COLLECTOR_KEY);
	return object_swap(bucket, COLLECTOR_KEY, &out, &collector->etag, err);
}
