#include "blkd/volume/record.h"

#include <endian.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define HOLDS_PREFIX "holds/"
#define COLLECTOR_KEY NODES_PREFIX "collector"
enum {
	ID_DIGITS = 16,
	GETS_AT_ONCE = 32
};

static const struct object_format record_format = { "BKN", '1', "node record" };
static const struct object_format hold_format = { "BKO", '1', "hold" };
static const struct object_format collector_format = { "BKG", '1', "collector's record" };

static void pin_encode(struct buf *out, const struct pin *pin)
{
	root_encode(out, &pin->root);
	buf_put_u8(out, pin->is_index);
	buf_put_varint(out, pin->released_in);
}

static void pins_decode(struct reader *in, struct node_record *out)
{
	for (uint64_t count = read_varint(in); count && !in->bad; count--) {
		struct pin pin = { .root = root_decode(in) };

		pin.is_index = read_u8(in);
		pin.released_in = read_varint(in);
		vec_push(&out->pins, pin);
	}
}

void node_record_decode(struct reader *in, struct node_record *out)
{
	read_u64(in);
	out->state = read_u8(in);
	read_str(in, out->name, sizeof(out->name));
	out->watermark = read_u64(in);
	out->written_unix_ns = read_u64(in);
	pins_decode(in, out);
	out->stamp = in->left ? read_u64(in) : 0;
	out->counter_limit = in->left ? read_u64(in) : 0;
	in->bad |= out->state > RECORD_RETIRED;
}

int record_get(struct bucket *bucket, uint64_t id, struct node_record *out, struct err *err)
{
	AUTO_FREE char *key = str_format(NODES_PREFIX "%016" PRIx64, id);
	AUTO_BUF struct buf bytes = { 0 };
	struct reader in;
	int rc = object_get(bucket, &record_format, key, &bytes, &in, &out->etag, err);

	out->id = id;
	out->pins.len = 0;
	if (rc < 0)
		return rc;
	node_record_decode(&in, out);
	return in.bad ? object_damaged(&record_format, key, err) : 0;
}

int record_swap(struct bucket *bucket, struct node_record *record, struct err *err)
{
	AUTO_FREE char *key = str_format(NODES_PREFIX "%016" PRIx64, record->id);
	AUTO_BUF struct buf out = { 0 };

	object_begin(&out, &record_format);
	buf_put_u64(&out, loop_random_u64(fiber_loop()));
	buf_put_u8(&out, (uint8_t)record->state);
	buf_put_str(&out, record->name);
	buf_put_u64(&out, record->watermark);
	buf_put_u64(&out, record->written_unix_ns = loop_wall_ns(fiber_loop()));
	buf_put_varint(&out, record->pins.len);
	for (size_t i = 0; i < record->pins.len; i++)
		pin_encode(&out, &record->pins.items[i]);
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

	return record_get(gathering->bucket, gathering->into[index].id, &gathering->into[index], err);
}

int records_get(struct bucket *bucket, struct node_records *out, struct err *err)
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

void records_free(struct node_records *records)
{
	for (size_t i = 0; i < records->list.len; i++)
		free(records->list.items[i].pins.items);
	free(records->list.items);
	*records = (struct node_records){ 0 };
}

int hold_put(struct bucket *bucket, uint64_t node_id, struct id volume, const struct hold *hold,
	     struct hold_key *key, struct err *err)
{
	AUTO_BUF struct buf out = { 0 };
	char digits[2 * sizeof(volume) + 1];

	hex_encode(digits, &volume, sizeof(volume));
	snprintf(key->text, sizeof(key->text), HOLDS_PREFIX "%016" PRIx64 "/%s-%016" PRIx64, node_id, digits,
		 loop_random_u64(fiber_loop()));
	object_begin(&out, &hold_format);
	buf_put_varint(&out, 2);
	pin_encode(&out, &(struct pin){ .root = hold->index, .is_index = true });
	pin_encode(&out, &(struct pin){ .root = hold->root });
	buf_put_varint(&out, hold->serial);
	object_end(&out, key->text);
	return bucket_call(bucket,
			   &(struct store_request){
				   .verb = STORE_PUT, .key = key->text, .data = out.data, .len = out.len },
			   BUCKET_DEMAND, NULL, err);
}

/* One that is gone since the listing has become a pin, or was never needed. */
static int hold_get(struct bucket *bucket, const char *key, struct node_record *into, uint64_t *serial,
		    struct err *err)
{
	AUTO_BUF struct buf bytes = { 0 };
	struct reader in;
	int rc = object_get(bucket, &hold_format, key, &bytes, &in, NULL, err);

	if (rc < 0)
		return rc == -ENOENT ? 0 : rc;
	pins_decode(&in, into);
	*serial = in.left ? read_varint(&in) : 0;
	return in.bad ? object_damaged(&hold_format, key, err) : 0;
}

static int get_listed_hold(void *arg, size_t index, struct err *err)
{
	struct gathering *gathering = arg;
	uint64_t serial;

	return hold_get(gathering->bucket, gathering->listing.objects.items[index].key,
			&gathering->into[index], &serial, err);
}

int holds_get(struct bucket *bucket, struct node_records *out, struct err *err)
{
	struct gathering gathering = { .bucket = bucket };
	size_t first = out->list.len;
	int rc = bucket_list(bucket, HOLDS_PREFIX, &gathering.listing, err);

	for (size_t i = 0; i < gathering.listing.objects.len; i++) {
		const char *digits = gathering.listing.objects.items[i].key + strlen(HOLDS_PREFIX);

		vec_push(&out->list, (struct node_record){ .id = strtoull(digits, NULL, 16) });
	}
	gathering.into = out->list.len ? out->list.items + first : NULL;
	if (rc == 0)
		rc = fiber_each(gathering.listing.objects.len, GETS_AT_ONCE, get_listed_hold, &gathering,
				err);
	store_reply_free(&gathering.listing);
	return rc;
}

int holds_list(struct bucket *bucket, uint64_t node_id, struct store_reply *out, struct err *err)
{
	AUTO_FREE char *prefix = str_format(HOLDS_PREFIX "%016" PRIx64 "/", node_id);

	return bucket_list(bucket, prefix, out, err);
}

int holds_get_of(struct bucket *bucket, uint64_t node_id, struct id volume, struct holds *out,
		 struct err *err)
{
	AUTO_REPLY struct store_reply holds = { 0 };
	int rc = holds_list(bucket, node_id, &holds, err);
	struct id held;

	for (size_t i = 0; i < holds.objects.len && rc == 0; i++) {
		struct node_record read = { 0 };
		uint64_t serial = 0;

		if (hold_volume(holds.objects.items[i].key, &held) && id_equal(held, volume))
			rc = hold_get(bucket, holds.objects.items[i].key, &read, &serial, err);
		if (rc == 0 && read.pins.len >= 2)
			vec_push(&out->list,
				 (struct hold){ read.pins.items[0].root, read.pins.items[1].root, serial });
		free(read.pins.items);
	}
	return rc;
}

bool hold_volume(const char *key, struct id *out)
{
	size_t skip = strlen(HOLDS_PREFIX) + ID_DIGITS + 1;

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
