/* A key is holds/NODE/VOLUME_ID-RANDOM, so each attempt at a takeover has an object of its own. */
#include "blkd/schema/takeover_root.h"

#include <endian.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static const struct object_format takeover_root_format = { "BKO", '1', "takeover root" };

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

/*
 * An object that was deleted since the listing yields nothing: a GC root has replaced it, or none was needed.
 */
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

struct reading {
	struct bucket *bucket;
	struct store_reply listing;
	struct node_record *into;
};

static int get_listed_takeover_root(void *arg, size_t index, struct err *err)
{
	struct reading *reading = arg;
	uint64_t serial;

	return takeover_root_get(reading->bucket, reading->listing.objects.items[index].key,
				 &reading->into[index], &serial, err);
}

int takeover_roots_get(struct bucket *bucket, struct node_records *out, struct err *err)
{
	struct reading reading = { .bucket = bucket };
	size_t first = out->list.len;
	int rc = bucket_list(bucket, TAKEOVER_ROOTS_PREFIX, &reading.listing, err);

	for (size_t i = 0; i < reading.listing.objects.len; i++) {
		const char *digits = reading.listing.objects.items[i].key + strlen(TAKEOVER_ROOTS_PREFIX);

		vec_push(&out->list, (struct node_record){ .id = strtoull(digits, NULL, 16) });
	}
	reading.into = out->list.len ? out->list.items + first : NULL;
	if (rc == 0)
		rc = fiber_each(reading.listing.objects.len, RECORD_GETS_AT_ONCE, get_listed_takeover_root,
				&reading, err);
	store_reply_free(&reading.listing);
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
	struct id named;

	for (size_t i = 0; i < takeover_roots.objects.len && rc == 0; i++) {
		struct node_record read = { 0 };
		uint64_t serial = 0;

		if (takeover_root_volume(takeover_roots.objects.items[i].key, &named) &&
		    id_equal(named, volume))
			rc = takeover_root_get(bucket, takeover_roots.objects.items[i].key, &read, &serial,
					       err);
		if (rc == 0 && read.gc_roots.len >= 2)
			vec_push(&out->list, (struct takeover_root){ read.gc_roots.items[0].root,
								     read.gc_roots.items[1].root, serial });
		free(read.gc_roots.items);
	}
	return rc;
}

bool takeover_root_node(const char *key, uint64_t *out)
{
	uint64_t bytes;

	if (strlen(key) <= strlen(TAKEOVER_ROOTS_PREFIX) + NODE_ID_DIGITS ||
	    !hex_decode(&bytes, sizeof(bytes), key + strlen(TAKEOVER_ROOTS_PREFIX)))
		return false;
	*out = be64toh(bytes);
	return true;
}

bool takeover_root_volume(const char *key, struct id *out)
{
	size_t skip = strlen(TAKEOVER_ROOTS_PREFIX) + NODE_ID_DIGITS + 1;

	return strlen(key) > skip && hex_decode(out, sizeof(*out), key + skip);
}
