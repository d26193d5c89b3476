/* The body begins with a random nonce, which makes the bytes of each write unique. */
#include "blkd/schema/node_record.h"

#include <endian.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum {
	RECORDS_PER_TURN = 256, /* decoding more at once would hold up guests */
	PROFILE_CORDONED = 1
};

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

static void profile_encode(struct buf *out, const struct node_profile *profile)
{
	buf_put_str(out, profile->version);
	buf_put_u8(out, profile->is_cordoned ? PROFILE_CORDONED : 0);
	buf_put_str(out, profile->zone);
	buf_put_str(out, profile->url);
}

static void profile_decode(struct reader *in, struct node_profile *out)
{
	*out = (struct node_profile){ 0 };
	if (!in->left)
		return;
	read_str(in, out->version, sizeof(out->version));
	out->is_cordoned = read_u8(in) & PROFILE_CORDONED;
	read_str(in, out->zone, sizeof(out->zone));
	read_str(in, out->url, sizeof(out->url));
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
	out->format = in->left ? read_u8(in) : FORMAT_FIRST;
	profile_decode(in, &out->profile);
	in->bad |= out->state > RECORD_RETIRED;
}

static int open_record(const struct buf *bytes, const char *key, struct node_record *out, struct err *err)
{
	struct reader in;
	int rc = object_open(bytes, &record_format, key, &in, err);

	if (rc < 0)
		return rc;
	node_record_decode(&in, out);
	return in.bad ? object_damaged(&record_format, key, err) : 0;
}

static struct object_key retired_key(const char *kind, uint64_t number)
{
	struct object_key key;

	snprintf(key.text, sizeof(key.text), "retired/%s-%016" PRIx64, kind, number);
	return key;
}

static int put_empty(struct bucket *bucket, struct object_key key, struct err *err)
{
	return bucket_call(bucket, &(struct store_request){ STORE_PUT, key.text, .data = "" }, BUCKET_BULK,
			   NULL, err);
}

static int exists(struct bucket *bucket, struct object_key key, bool *out, struct err *err)
{
	int rc =
		bucket_call(bucket, &(struct store_request){ STORE_GET, key.text }, BUCKET_DEMAND, NULL, err);

	*out = rc == 0;
	return rc == -ENOENT ? 0 : rc;
}

int node_id_was_retired(struct bucket *bucket, uint64_t id, bool *out, struct err *err)
{
	return exists(bucket, retired_key("id", id), out, err);
}

int node_record_get(struct bucket *bucket, uint64_t id, struct node_record *out, struct err *err)
{
	AUTO_FREE char *key = str_format(NODES_PREFIX "%016" PRIx64, id);
	AUTO_BUF struct buf bytes = { 0 };
	int rc = object_fetch(bucket, key, &bytes, &out->etag, err);
	bool was_retired;

	out->id = id;
	out->gc_roots.len = 0;
	if (rc != -ENOENT)
		return rc < 0 ? rc : open_record(&bytes, key, out, err);
	rc = node_id_was_retired(bucket, id, &was_retired, err);
	if (rc == 0 && !was_retired)
		return err_set(err, -ENOENT, "the store has no %s", key);
	*out = (struct node_record){ id, RECORD_RETIRED, .gc_roots = out->gc_roots };
	return rc;
}

static void encode(struct buf *out, struct node_record *record, const char *key)
{
	object_begin(out, &record_format);
	buf_put_u64(out, loop_random_u64(fiber_loop()));
	buf_put_u8(out, (uint8_t)record->state);
	buf_put_str(out, record->name);
	buf_put_u64(out, record->watermark);
	buf_put_u64(out, record->written_unix_ns = loop_wall_ns(fiber_loop()));
	buf_put_varint(out, record->gc_roots.len);
	for (size_t i = 0; i < record->gc_roots.len; i++)
		gc_root_encode(out, &record->gc_roots.items[i]);
	buf_put_u64(out, record->stamp);
	buf_put_u64(out, record->counter_limit);
	buf_put_u8(out, FORMAT_LATEST);
	profile_encode(out, &record->profile);
	object_end(out, key);
}

int node_record_guard(struct bucket *bucket, uint64_t id, struct err *err)
{
	return put_empty(bucket, retired_key("guard", id), err);
}

/* Of two attempts, one could land after the other's record has been deleted. So a guard precedes the second.
 */
static int create(struct bucket *bucket, struct node_record *record, const char *key, const struct buf *bytes,
		  struct err *err)
{
	struct store_request request = object_swap_request(key, bytes, &record->etag);
	AUTO_REPLY struct store_reply reply = { 0 };
	int rc;

	request.at_most_once = true;
	rc = bucket_call(bucket, &request, BUCKET_DEMAND, &reply, err);
	if (rc == 0)
		STR_SET(record->etag.text, reply.etag);
	if (rc != -EAGAIN)
		return rc;
	rc = node_record_guard(bucket, record->id, err);
	return rc < 0 ? rc : object_swap(bucket, key, bytes, &record->etag, err);
}

int node_record_check_new(struct bucket *bucket, const struct node_record *record, struct err *err)
{
	struct node_record retired = { record->id, RECORD_RETIRED, .etag = record->etag };
	bool was_retired;
	int rc = node_id_was_retired(bucket, record->id, &was_retired, err);

	if (rc < 0 || !was_retired)
		return rc;
	STR_SET(retired.name, record->name);
	rc = node_record_swap(bucket, &retired, err);
	return rc < 0 ? rc : err_set(err, -ESTALE, "node %s has been retired", record->name);
}

int node_record_swap(struct bucket *bucket, struct node_record *record, struct err *err)
{
	AUTO_FREE char *key = str_format(NODES_PREFIX "%016" PRIx64, record->id);
	AUTO_BUF struct buf bytes = { 0 };
	struct node_record created;
	int rc;

	encode(&bytes, record, key);
	if (*record->etag.text)
		return object_swap(bucket, key, &bytes, &record->etag, err);
	created = *record;
	rc = create(bucket, &created, key, &bytes, err);
	if (rc == 0)
		rc = node_record_check_new(bucket, &created, err);
	if (rc == 0)
		record->etag = created.etag;
	return rc;
}

int node_record_delete(struct bucket *bucket, const struct node_record *record, struct err *err)
{
	AUTO_FREE char *key = str_format(NODES_PREFIX "%016" PRIx64, record->id);
	bool is_guarded;
	int rc = exists(bucket, retired_key("guard", record->id), &is_guarded, err);

	ASSERT(record->state == RECORD_RETIRED);
	if (rc < 0 || is_guarded)
		return rc;
	rc = put_empty(bucket, retired_key("name", hash_str(record->name)), err);
	if (rc == 0)
		rc = put_empty(bucket, retired_key("id", record->id), err);
	return rc < 0 ? rc : object_delete(bucket, key, err);
}

int node_name_was_retired(struct bucket *bucket, const char *name, bool *out, struct err *err)
{
	return exists(bucket, retired_key("name", hash_str(name)), out, err);
}

bool node_is_called(const char *name, uint64_t id, const char *who)
{
	char digits[NODE_ID_DIGITS + 1];

	snprintf(digits, sizeof(digits), "%016" PRIx64, id);
	return strcmp(name, who) == 0 || strcasecmp(digits, who) == 0;
}

bool node_record_is_called(const struct node_record *record, const char *who)
{
	return node_is_called(record->name, record->id, who);
}

bool node_record_key_parse(const char *key, uint64_t *id)
{
	const char *digits = key + strlen(NODES_PREFIX);
	uint64_t bytes;

	if (!str_starts(key, NODES_PREFIX) || strlen(digits) != NODE_ID_DIGITS ||
	    !hex_decode(&bytes, sizeof(bytes), digits))
		return false;
	*id = be64toh(bytes);
	return true;
}

static int read_listed(struct bucket *bucket, struct object_cache *cache, const struct store_object *listed,
		       size_t count, struct node_records *out, struct err *err)
{
	AUTO_FREE struct cached_object *objects = mem_zalloc(count, sizeof(*objects));
	int rc = object_cache_get(cache, bucket, listed, count, objects, err);

	for (size_t i = 0; i < count; i++) {
		struct node_record record = { .etag = objects[i].etag };

		if (rc == 0 && *record.etag.text && node_record_key_parse(listed[i].key, &record.id)) {
			rc = open_record(&objects[i].bytes, listed[i].key, &record, err);
			vec_push(&out->list, record);
		}
		buf_free(&objects[i].bytes);
	}
	return rc;
}

int node_records_read(struct bucket *bucket, struct object_cache *cache, struct node_records *out,
		      struct err *err)
{
	AUTO_REPLY struct store_reply listing = { 0 };
	VEC(struct store_object) records = { 0 };
	int rc = bucket_list(bucket, NODES_PREFIX, &listing, err);
	uint64_t id;

	for (size_t i = 0; i < listing.objects.len; i++) {
		if (node_record_key_parse(listing.objects.items[i].key, &id))
			vec_push(&records, listing.objects.items[i]);
	}
	for (size_t i = 0; i < records.len && rc == 0; i += RECORDS_PER_TURN)
		rc = read_listed(bucket, cache, records.items + i, MIN(records.len - i, RECORDS_PER_TURN),
				 out, err);
	free(records.items);
	return rc;
}

static int compare_ids(const void *a, const void *b)
{
	return compare_u64(((const struct node_record *)a)->id, ((const struct node_record *)b)->id);
}

struct node_record *node_records_find(const struct node_records *records, uint64_t id)
{
	const struct node_record key = { .id = id };

	return records->list.len
		       ? bsearch(&key, records->list.items, records->list.len, sizeof(key), compare_ids)
		       : NULL;
}

void node_records_free(struct node_records *records)
{
	for (size_t i = 0; i < records->list.len; i++)
		free(records->list.items[i].gc_roots.items);
	free(records->list.items);
	*records = (struct node_records){ 0 };
}
