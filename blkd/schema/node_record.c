/* The body begins with a random nonce, which makes the bytes of each write unique. */
#include "blkd/schema/node_record.h"

#include <endian.h>
#include <inttypes.h>
#include <string.h>

static const struct object_format record_format = { "BKN", '1', "node record" };

void gc_root_encode(struct buf *out, const struct gc_root *gc_root)
{
	root_encode(out, &gc_root->root);
	buf_put_u8(out, gc_root->is_index);
	buf_put_varint(out, gc_root->released_in);
}

void gc_roots_decode(struct reader *in, struct node_record *out)
{
	for (uint64_t count = read_varint(in); count && !in->bad; count--) {
		struct gc_root gc_root = { .root = root_decode(in) };

		gc_root.is_index = read_u8(in);
		gc_root.released_in = read_varint(in);
		vec_push(&out->gc_roots, gc_root);
	}
}

void node_record_decode(struct reader *in, struct node_record *out)
{
	read_u64(in);
	out->state = read_u8(in);
	read_str(in, out->name, sizeof(out->name));
	out->watermark = read_u64(in);
	out->written_unix_ns = read_u64(in);
	gc_roots_decode(in, out);
	out->stamp = in->left ? read_u64(in) : 0;
	out->counter_limit = in->left ? read_u64(in) : 0;
	in->bad |= out->state > RECORD_RETIRED;
}

int node_record_get(struct bucket *bucket, uint64_t id, struct node_record *out, struct err *err)
{
	AUTO_FREE char *key = str_format(NODES_PREFIX "%016" PRIx64, id);
	AUTO_BUF struct buf bytes = { 0 };
	struct reader in;
	int rc = object_get(bucket, &record_format, key, &bytes, &in, &out->etag, err);

	out->id = id;
	out->gc_roots.len = 0;
	if (rc < 0)
		return rc;
	node_record_decode(&in, out);
	return in.bad ? object_damaged(&record_format, key, err) : 0;
}

int node_record_swap(struct bucket *bucket, struct node_record *record, struct err *err)
{
	AUTO_FREE char *key = str_format(NODES_PREFIX "%016" PRIx64, record->id);
	AUTO_BUF struct buf out = { 0 };

	object_begin(&out, &record_format);
	buf_put_u64(&out, loop_random_u64(fiber_loop()));
	buf_put_u8(&out, (uint8_t)record->state);
	buf_put_str(&out, record->name);
	buf_put_u64(&out, record->watermark);
	buf_put_u64(&out, record->written_unix_ns = loop_wall_ns(fiber_loop()));
	buf_put_varint(&out, record->gc_roots.len);
	for (size_t i = 0; i < record->gc_roots.len; i++)
		gc_root_encode(&out, &record->gc_roots.items[i]);
	buf_put_u64(&out, record->stamp);
	buf_put_u64(&out, record->counter_limit);
	object_end(&out, key);
	return object_swap(bucket, key, &out, &record->etag, err);
}

struct reading {
	struct bucket *bucket;
	struct node_record *into;
};

static int get_listed_record(void *arg, size_t index, struct err *err)
{
	struct reading *reading = arg;

	return node_record_get(reading->bucket, reading->into[index].id, &reading->into[index], err);
}

int node_records_get(struct bucket *bucket, struct node_records *out, struct err *err)
{
	struct store_reply listing = { 0 };
	int rc = bucket_list(bucket, NODES_PREFIX, &listing, err);

	for (size_t i = 0; i < listing.objects.len; i++) {
		const char *digits = listing.objects.items[i].key + strlen(NODES_PREFIX);
		uint64_t id;

		if (strlen(digits) == NODE_ID_DIGITS && hex_decode(&id, sizeof(id), digits))
			vec_push(&out->list, (struct node_record){ .id = be64toh(id) });
	}
	store_reply_free(&listing);
	if (rc < 0)
		return rc;
	return fiber_each(out->list.len, RECORD_GETS_AT_ONCE, get_listed_record,
			  &(struct reading){ bucket, out->list.items }, err);
}

void node_records_free(struct node_records *records)
{
	for (size_t i = 0; i < records->list.len; i++)
		free(records->list.items[i].gc_roots.items);
	free(records->list.items);
	*records = (struct node_records){ 0 };
}
