/* An origin is its magic, its fixed fields, and the source's page as that is stored. */
#include "blkd/schema/origin.h"

#include <string.h>

#define ORIGIN_MAGIC "BKR1"

void origin_encode(struct buf *out, const struct origin *origin)
{
	buf_put(out, ORIGIN_MAGIC, 4);
	buf_put_u64(out, origin->addr.node);
	buf_put_u64(out, origin->addr.number);
	buf_put_u64(out, origin->key_id);
	buf_put_u64(out, origin->volume);
	buf_put_u64(out, origin->written_unix_ns);
	page_encode(out, origin->page);
}

void origin_decode(struct reader in, int level, struct origin *out)
{
	const uint8_t *magic = read_span(&in, 4);

	out->addr.node = read_u64(&in);
	out->addr.number = read_u64(&in);
	out->key_id = read_u64(&in);
	out->volume = read_u64(&in);
	out->written_unix_ns = read_u64(&in);
	if (in.bad || memcmp(magic, ORIGIN_MAGIC, 4) != 0 ||
	    page_decode(in.at, in.left, level, &out->page, NULL) < 0)
		*out = (struct origin){ 0 };
}
