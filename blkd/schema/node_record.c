#include "blkd/schema/node_record.h"

#include <endian.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define TAKEOVER_ROOTS_PREFIX "holds/"
#define COLLECTOR_KEY NODES_PREFIX "collector"
enum {
	ID_DIGITS = 16,
	GETS_AT_ONCE = 32
};

static const struct object_format record_format = { "BKN", '1', "node record" };
static const struct object_format takeover_root_format = { "BKO", '1', "hold" };
static const struct object_format collector_format = { "BKG", '1', "collector's record" };

static void gc_root_encode(struct buf *out, const struct gc_root *gc_root)
{
	root_encode(out, &gc_root->root);
	buf_put_u8(out, gc_root->is_index);
	buf_put_varint(out, gc_root->released_in);
}

static void gc_roots_decode(struct reader *in, struct node_record *out)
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

struct gathering {
	struct bucket *bucket;
	struct store_reply listing;
	struct node_record *into;
};

static int get_listed_record(void *arg, size_t index, struct err *err)
{
	struct gathering *gathering = arg;

	return node_record_get(gathering->bucket, gathering->into[index].id, &gathering->into[index], err);
}

int node_records_get(struct bucket *bucket, struct node_records *out, struct err *err)
{
	struct gathering gathering = { .bucket = bucket };
	int rc = bucket_list(bucket, NODES_PREFIX, &gathering.listing, err);

	for (size_t i = 0; i < gathering.listing.objects.len; i++) {
		const char *digits = gathering.listing.objects.items[i].key + strlen(NODES_PREFIX);
		uint64_t id;

		if (strlen(digits) == ID_DIGITS && hex_decode(&id, sizeof(id), digits))
			vec_push(&out->list, (struct node_record){ .id = be64toh(id) });
	}
	store_reply_free(&gathering.listing);
	gathering.into = out->list.items;
	return rc < 0 ? rc : fiber_each(out->list.len, GETS_AT_ONCE, get_listed_record, &gathering, err);
}

void node_records_free(struct node_records *records)
{
	for (size_t i = 0; i < records->list.len; i++)
		free(records->list.items[i].gc_roots.items);
	free(records->list.items);
	*records = (struct node_records){ 0 };
}

int takeover_root_put(struct bucket *bucket, uint64_t node_id, struct id volume,
		      const struct takeover_root *takeover_root, struct takeover_root_key *key,
		      struct err *err)
{
	AUTO_BUF struct buf out = { 0 };
	char digits[2 * sizeof(volume) + 1];

	hex_encode(digits, &volume, sizeof(volume));
	snprintf(key->text, sizeof(key->text), TAKEOVER_ROOTS_PREFIX "%016" PRIx64 "/%s-%016" PRIx64, node_id,
		 digits, loop_random_u64(fiber_loop()));
	object_begin(&out, &takeover_root_format);
	buf_put_varint(&out, 2);
	gc_root_encode(&out, &(struct gc_root){ .root = takeover_root->index, .is_index = true });
	gc_root_encode(&out, &(struct gc_root){ .root = takeover_root->root });
	buf_put_varint(&out, takeover_root->serial);
	object_end(&out, key->text);
	return bucket_call(bucket,
			   &(struct store_request){
				   .verb = STORE_PUT, .key = key->text, .data = out.data, .len = out.len },
			   BUCKET_DEMAND, NULL, err);
}

/* One that is gone since the listing has become a pin, or was never needed. */
static int takeover_root_get(struct bucket *bucket, const char *key, struct node_record *into,
			     uint64_t *serial, struct err *err)
{
	AUTO_BUF struct buf bytes = { 0 };
	struct reader in;
	int rc = object_get(bucket, &takeover_root_format, key, &bytes, &in, NULL, err);

	if (rc < 0)
		return rc == -ENOENT ? 0 : rc;
	gc_roots_decode(&in, into);
	*serial = in.left ? read_varint(&in) : 0;
	return in.bad ? object_damaged(&takeover_root_format, key, err) : 0;
}

static int get_listed_takeover_root(void *arg, size_t index, struct err *err)
{
	struct gathering *gathering = arg;
	uint64_t serial;

	return takeover_root_get(gathering->bucket, gathering->listing.objects.items[index].key,
				 &gathering->into[index], &serial, err);
}

int takeover_roots_get(struct bucket *bucket, struct node_records *out, struct err *err)
{
	struct gathering gathering = { .bucket = bucket };
	size_t first = out->list.len;
	int rc = bucket_list(bucket, TAKEOVER_ROOTS_PREFIX, &gathering.listing, err);

	for (size_t i = 0; i < gathering.listing.objects.len; i++) {
		const char *digits = gathering.listing.objects.items[i].key + strlen(TAKEOVER_ROOTS_PREFIX);

		vec_push(&out->list, (struct node_record){ .id = strtoull(digits, NULL, 16) });
	}
	gathering.into = out->list.len ? out->list.items + first : NULL;
	if (rc == 0)
		rc = fiber_each(gathering.listing.objects.len, GETS_AT_ONCE, get_listed_takeover_root,
				&gathering, err);
	store_reply_free(&gathering.listing);
	return rc;
}

int takeover_roots_list(struct bucket *bucket, uint64_t node_id, struct store_reply *out, struct err *err)
{
	AUTO_FREE char *prefix = str_format(TAKEOVER_ROOTS_PREFIX "%016" PRIx64 "/", node_id);

	return bucket_list(bucket, prefix, out, err);
}

int takeover_roots_get_of(struct bucket *bucket, uint64_t node_id, struct id volume,
			  struct takeover_roots *out, struct err *err)
{
	AUTO_REPLY struct store_reply takeover_roots = { 0 };
	int rc = takeover_roots_list(bucket, node_id, &takeover_roots, err);
	struct id held;

	for (size_t i = 0; i < takeover_roots.objects.len && rc == 0; i++) {
		struct node_record read = { 0 };
		uint64_t serial = 0;

		if (takeover_root_volume(takeover_roots.objects.items[i].key, &held) &&
		    id_equal(held, volume))
			rc = takeover_root_get(bucket, takeover_roots.objects.items[i].key, &read, &serial,
					       err);
		if (rc == 0 && read.gc_roots.len >= 2)
			vec_push(&out->list, (struct takeover_root){ read.gc_roots.items[0].root,
								     read.gc_roots.items[1].root, serial });
		free(read.gc_roots.items);
	}
	return rc;
}

bool takeover_root_volume(const char *key, struct id *out)
{
	size_t skip = strlen(TAKEOVER_ROOTS_PREFIX) + ID_DIGITS + 1;

	return strlen(key) > skip && hex_decode(out, sizeof(*out), key + skip);
}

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
