/* The body is a random nonce, which makes the bytes of each write unique, and then the entries. */
#include "blkd/schema/forward.h"

static const struct object_format format = { "BKW", '1', "forwarding object" };

void forward_decode(struct reader *in, struct forward *out)
{
	for (struct forward_entry entry = { 0 }; in->left && !in->bad;) {
		entry.offset = read_u32(in);
		entry.to = ptr_decode(in, &entry.to);
		in->bad |= !ptr_is_stored(&entry.to);
		if (!in->bad)
			vec_push(&out->entries, entry);
	}
}

int forward_open(const struct buf *bytes, const char *key, struct forward *out, struct err *err)
{
	struct reader in;
	int rc = object_open(bytes, &format, key, &in, err);

	if (rc < 0)
		return rc;
	read_u64(&in);
	forward_decode(&in, out);
	return in.bad ? object_damaged(&format, key, err) : 0;
}

int forward_get(struct bucket *bucket, struct pack_id pack, struct forward *out, struct err *err)
{
	struct object_key key = pack_key(FORWARDS_PREFIX, pack);
	AUTO_BUF struct buf bytes = { 0 };
	int rc = object_fetch(bucket, key.text, &bytes, &out->etag, err);

	out->entries.len = 0;
	return rc < 0 ? rc : forward_open(&bytes, key.text, out, err);
}

int forward_swap(struct bucket *bucket, struct pack_id pack, struct forward *forward, struct err *err)
{
	struct object_key key = pack_key(FORWARDS_PREFIX, pack);
	AUTO_BUF struct buf out = { 0 };

	object_begin(&out, &format);
	buf_put_u64(&out, loop_random_u64(fiber_loop()));
	for (size_t i = 0; i < forward->entries.len; i++) {
		buf_put_u32(&out, forward->entries.items[i].offset);
		ptr_encode(&out, &forward->entries.items[i].to,
			   i ? &forward->entries.items[i - 1].to : &PTR_HOLE);
	}
	object_end(&out, key.text);
	return object_swap(bucket, key.text, &out, &forward->etag, err);
}

static int compare_entries(const void *a, const void *b)
{
	return compare_u64(((const struct forward_entry *)a)->offset,
			   ((const struct forward_entry *)b)->offset);
}

struct forward_entry *forward_find(const struct forward *forward, uint32_t offset)
{
	struct forward_entry wanted = { .offset = offset };

	return forward->entries.len ? bsearch(&wanted, forward->entries.items, forward->entries.len,
					      sizeof(wanted), compare_entries)
				    : NULL;
}
