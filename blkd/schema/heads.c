/* docs/collection.md has the rules for changing a head. */
#include "blkd/schema/heads.h"

#include <string.h>

#include "base/bulk.h"

static const struct object_format format = { "BKH", '1', "head" };

int head_get(struct bucket *bucket, const char *name, struct head *out, struct etag *etag, struct err *err)
{
	AUTO_FREE char *key = str_format(HEADS_PREFIX "%s", name);
	AUTO_BUF struct buf bytes = { 0 };
	struct reader in;
	int rc = object_get(bucket, &format, key, &bytes, &in, etag, err);

	*out = (struct head){ .state = HEAD_TOMBSTONE };
	if (rc < 0)
		return rc == -ENOENT ? 0 : rc;
	head_decode_stored(&in, out);
	return in.bad ? object_damaged(&format, key, err) : 0;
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

		if (str_starts(key, HEADS_PREFIX) &&
		    name_check(key + strlen(HEADS_PREFIX), "volume", NULL) == 0) {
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
