/* docs/collection.md has the rules for changing a head. */
#include "blkd/schema/heads.h"

#include <string.h>

#include "base/bulk.h"

enum {
	/* A tombstone whose epoch, forced epochs and serial take one byte each. */
	TOMBSTONE_BYTES_MIN = 105,
	/*
	 * Those three may take this much more. Any other head is larger still: its time of creation alone
	 * takes eight more bytes, and each map that it names at least ten.
	 */
	TOMBSTONE_SLACK_BYTES = 4,
	FINAL_TOMBSTONE_BYTES = 20
};

static const struct object_format format = { "BKH", '1', "head" }, final_format = { "BKH", '2', "head" };

const char *head_name_of(const char *key)
{
	return str_starts(key, HEADS_PREFIX) && name_check(key + strlen(HEADS_PREFIX), "volume", NULL) == 0
		       ? key + strlen(HEADS_PREFIX)
		       : NULL;
}

enum listed_head head_listed_as(const struct store_object *object)
{
	if (object->size_bytes == FINAL_TOMBSTONE_BYTES)
		return LISTED_FINAL;
	return object->size_bytes - TOMBSTONE_BYTES_MIN <= TOMBSTONE_SLACK_BYTES ? LISTED_TOMBSTONE
										 : LISTED_UNKNOWN;
}

static bool is_final(const struct buf *bytes, const char *key)
{
	struct reader in;

	return bytes->len == FINAL_TOMBSTONE_BYTES && object_open(bytes, &final_format, key, &in, NULL) == 0;
}

int head_open(const struct buf *bytes, const char *key, struct head *out, struct err *err)
{
	struct reader in;
	int rc;

	*out = (struct head){ .state = HEAD_TOMBSTONE };
	if (is_final(bytes, key))
		return 0;
	rc = object_open(bytes, &format, key, &in, err);
	if (rc < 0)
		return rc;
	head_decode_stored(&in, out);
	return in.bad ? object_damaged(&format, key, err) : 0;
}

int head_get(struct bucket *bucket, const char *name, struct head *out, struct etag *etag, struct err *err)
{
	AUTO_FREE char *key = str_format(HEADS_PREFIX "%s", name);
	AUTO_BUF struct buf bytes = { 0 };
	int rc = object_fetch(bucket, key, &bytes, etag, err);

	*out = (struct head){ .state = HEAD_TOMBSTONE };
	if (rc < 0)
		return rc == -ENOENT ? 0 : rc;
	if (etag && is_final(&bytes, key))
		*etag = (struct etag){ 0 };
	return head_open(&bytes, key, out, err);
}

int head_swap(struct bucket *bucket, const char *name, struct head *head, struct etag *etag, struct err *err)
{
	return head_swap_as(bucket, name, head, loop_random_u64(fiber_loop()), etag, err);
}

int head_swap_as(struct bucket *bucket, const char *name, struct head *head, uint64_t commit_id,
		 struct etag *etag, struct err *err)
{
	AUTO_FREE char *key = str_format(HEADS_PREFIX "%s", name);
	AUTO_BUF struct buf out = { 0 };

	head->serial++;
	head->commit_id = commit_id;
	object_begin(&out, &format);
	head_encode_stored(&out, head);
	object_end(&out, key);
	return object_swap(bucket, key, &out, etag, err);
}

int head_take_from(struct bucket *bucket, const char *name, uint64_t owner_id, struct head *before,
		   struct err *err)
{
	int rc = -ESTALE;

	while (rc == -ESTALE) {
		struct etag etag;
		struct head head;

		rc = head_get(bucket, name, before, &etag, err);
		if (rc < 0 || before->owner_id != owner_id)
			return rc;
		head = *before;
		head_next_epoch(&head);
		if (head.state == HEAD_PENDING)
			head_make_tombstone(&head);
		rc = head_swap(bucket, name, &head, &etag, err);
	}
	return rc < 0 ? rc : 1;
}

static void keys_to_names(void *arg)
{
	struct store_reply *out = arg;
	size_t kept = 0;

	for (size_t i = 0; i < out->objects.len; i++) {
		char *key = out->objects.items[i].key;

		if (head_name_of(key) && head_listed_as(&out->objects.items[i]) == LISTED_UNKNOWN) {
			memmove(key, key + strlen(HEADS_PREFIX), strlen(key) - strlen(HEADS_PREFIX) + 1);
			out->objects.items[kept++] = out->objects.items[i];
		} else {
			free(key);
		}
	}
	out->objects.len = kept;
}

int heads_list(struct bucket *bucket, const char *prefix, struct store_reply *out, struct err *err)
{
	AUTO_FREE char *start = str_format(HEADS_PREFIX "%s", prefix);
	int rc = bucket_list(bucket, start, out, err);

	bulk_run(out->objects.len, keys_to_names, out);
	return rc;
}
