/* docs/collection.md has the rules for changing a head, and docs/names.md those for deleting one. */
#include "blkd/schema/heads.h"

#include <string.h>

#include "base/bulk.h"
#include "base/check.h"
#include "base/diag.h"
#include "blkd/schema/guard.h"

/* The DELETE follows a final tombstone at once, so one that is there after these pauses is likely to stay. */
#define FINAL_PAUSE_NS (500 * NS_PER_MS)

enum {
	/* A tombstone whose epoch, forced epochs and serial take one byte each. */
	TOMBSTONE_BYTES_MIN = 105,
	/*
	 * Those three may take this much more. Any other head is larger still: its time of creation alone
	 * takes eight more bytes, and each map that it names at least ten.
	 */
	TOMBSTONE_SLACK_BYTES = 4,
	FINAL_TOMBSTONE_BYTES = 20,
	FINAL_PAUSES = 10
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

static bool is_same(const struct buf *a, const struct buf *b)
{
	return a->len == b->len && memcmp(a->data, b->data, a->len) == 0;
}

/* One write of a head. */
struct swap {
	struct bucket *bucket;
	const char *name, *key;
	const struct buf *bytes;
	struct etag *etag; /* the version that it replaces, and once it has landed, its own */
	bool was_in_doubt; /* an attempt has had no clear answer */
};

enum finding {
	FOUND_OURS,
	FOUND_UNCHANGED,
	FOUND_FINAL,
	FOUND_OTHER,
};

static int changed(const struct swap *swap, struct err *err)
{
	return err_set(err, -ESTALE, "another node changed %s", swap->key);
}

/* Reads the head after a write that failed. Returns an enum finding, or a negative errno. */
static int read_back(const struct swap *swap, struct err *err)
{
	AUTO_BUF struct buf found = { 0 };
	struct etag now;
	int rc = object_fetch(swap->bucket, swap->key, &found, &now, err);

	if (rc < 0 && rc != -ENOENT)
		return rc;
	if (is_same(&found, swap->bytes)) {
		*swap->etag = now;
		return FOUND_OURS;
	}
	if (strcmp(now.text, swap->etag->text) == 0)
		return FOUND_UNCHANGED;
	return is_final(&found, swap->key) ? FOUND_FINAL : FOUND_OTHER;
}

/* Returns 0, -ESTALE, or an error after which the write may land yet. */
static int send_once(const struct swap *swap, struct err *err)
{
	struct store_request request = object_swap_request(swap->key, swap->bytes, swap->etag);
	AUTO_REPLY struct store_reply reply = { 0 };
	int rc;

	request.at_most_once = true;
	rc = bucket_call(swap->bucket, &request, BUCKET_DEMAND, &reply, err);
	if (rc == 0)
		STR_SET(swap->etag->text, reply.etag);
	return rc == -ENOENT || rc == -ESTALE ? changed(swap, err) : rc;
}

/*
 * Of two attempts at one write, one could land after the other's volume has been removed and its head
 * deleted. So a guard comes before the second. The head is read once more, since it may be gone by then.
 */
static int swap_guarded(struct swap *swap, bool needs_guard, struct err *err)
{
	int rc = send_once(swap, err);

	if (rc != -EAGAIN)
		return rc;
	swap->was_in_doubt = true;
	if (!needs_guard)
		return object_swap(swap->bucket, swap->key, swap->bytes, swap->etag, err);
	rc = read_back(swap, err);
	if (rc > FOUND_OURS) {
		COVER("a write in doubt left a guard");
		rc = PLANTED("late create")
			     ? 0
			     : guard_put(swap->bucket, swap->name,
					 *swap->etag->text ? GUARD_WRITE : GUARD_CREATION, err);
		rc = rc < 0 ? rc : read_back(swap, err);
	}
	if (rc == FOUND_UNCHANGED)
		return object_swap(swap->bucket, swap->key, swap->bytes, swap->etag, err);
	return rc > FOUND_OURS ? changed(swap, err) : rc;
}

/* After a creation was refused, waits until no final tombstone is in its way. Returns -ESTALE then. */
static int outwait_final(const struct swap *swap, struct err *err)
{
	int rc = read_back(swap, err);

	for (int pauses = 0; rc == FOUND_FINAL && pauses < FINAL_PAUSES; pauses++) {
		COVER("a new volume waited for its name to be deleted");
		fiber_sleep(FINAL_PAUSE_NS);
		rc = read_back(swap, err);
	}
	if (rc == FOUND_FINAL)
		return err_set(
			err, -EEXIST,
			"the name %s cannot be used again, since the store has yet to delete its last head; "
			"choose another",
			swap->name);
	return rc > FOUND_OURS ? changed(swap, err) : rc;
}

int head_swap(struct bucket *bucket, const char *name, struct head *head, struct etag *etag, struct err *err)
{
	return head_swap_as(bucket, name, head, loop_random_u64(fiber_loop()), etag, NULL, err);
}

int head_swap_as(struct bucket *bucket, const char *name, struct head *head, uint64_t commit_id,
		 struct etag *etag, bool *was_refused, struct err *err)
{
	AUTO_FREE char *key = str_format(HEADS_PREFIX "%s", name);
	AUTO_BUF struct buf out = { 0 };
	/* The name is taken from the key, since a volume that is fenced during a wait is renamed. */
	struct swap swap = { bucket, key + strlen(HEADS_PREFIX), key, &out, etag };
	bool creates = !*etag->text, is_generated = name_is_generated(name);
	int rc;

	head->serial++;
	head->commit_id = commit_id;
	object_begin(&out, &format);
	head_encode_stored(&out, head);
	/* Readers skip the padding. Only a clock near 1970 makes it necessary. */
	while (head->state != HEAD_TOMBSTONE &&
	       out.len + sizeof(uint64_t) <= TOMBSTONE_BYTES_MIN + TOMBSTONE_SLACK_BYTES)
		buf_put_u8(&out, 0);
	object_end(&out, key);
	/* A late tombstone does no harm, and a chosen name is deleted only where a late If-Match fails. */
	rc = swap_guarded(&swap, head->state != HEAD_TOMBSTONE && (creates || is_generated), err);
	if (was_refused)
		*was_refused = rc == -ESTALE && !swap.was_in_doubt;
	return rc == -ESTALE && creates && is_generated ? outwait_final(&swap, err) : rc;
}

int head_delete_if_match(struct bucket *bucket, const char *name, const struct etag *etag, struct err *err)
{
	AUTO_FREE char *key = str_format(HEADS_PREFIX "%s", name);
	struct store_request request = { STORE_DELETE, key, .condition = STORE_IF_MATCH, .etag = etag->text };

	return bucket_call(bucket, &request, BUCKET_BULK, NULL, err);
}

/*
 * Whoever writes the final tombstone has the only right to delete it, and tries only once. So when the name
 * is seen to be free, no DELETE is still on its way.
 */
int head_delete_finally(struct bucket *bucket, const char *name, const struct etag *etag, struct err *err)
{
	AUTO_FREE char *key = str_format(HEADS_PREFIX "%s", name);
	struct store_request request = { STORE_DELETE, key, .at_most_once = !PLANTED("late delete") };
	AUTO_BUF struct buf out = { 0 };
	struct deadline endless = { 0 }, *before;
	struct etag version = *etag;
	struct swap swap = { bucket, name, key, &out, &version };
	int rc;

	object_begin(&out, &final_format);
	buf_put_u64(&out, loop_random_u64(fiber_loop()));
	object_end(&out, key);
	ASSERT(out.len == FINAL_TOMBSTONE_BYTES && *etag->text && name_is_generated(name));
	/* A command that is cancelled between the two requests would leave the name unusable. */
	before = fiber_set_deadline(&endless);
	rc = send_once(&swap, err);
	if (rc == -EAGAIN && read_back(&swap, NULL) == FOUND_OURS)
		rc = 0;
	if (rc == 0 && (rc = bucket_call(bucket, &request, BUCKET_BULK, NULL, err)) < 0)
		diag_warn("the name %s cannot be used again unless its head has been deleted after all: %s",
			  name, err->text);
	fiber_set_deadline(before);
	return rc;
}

int head_take_from(struct bucket *bucket, const char *name, uint64_t owner_id, struct head *before,
		   struct err *err)
{
	bool needs_guard = name_is_generated(name);
	int rc = -ESTALE;

	while (rc == -ESTALE) {
		struct etag etag;
		struct head head;

		rc = head_get(bucket, name, before, &etag, err);
		if (rc < 0 || before->owner_id != owner_id)
			return rc;
		/* The owner may yet remove the volume, so the guard must precede the read that counts. */
		if (needs_guard) {
			rc = guard_put(bucket, name, GUARD_WRITE, err);
			rc = rc < 0 ? rc : -ESTALE;
			needs_guard = false;
			continue;
		}
		head = *before;
		head_next_epoch(&head);
		/* The node that made an offer can still take the volume back. */
		head.offered_by = head_is_offer(before) ? before->offered_by : 0;
		if (head.state == HEAD_PENDING)
			head_make_tombstone(&head);
		rc = head_swap(bucket, name, &head, &etag, err);
	}
	return rc < 0 ? rc : 1;
}

int head_remove(struct bucket *bucket, const char *name, struct head *head, struct etag *etag,
		struct err *err)
{
	/* The owner may not know that its claim has landed, and would claim a free name again. */
	int rc = head->state == HEAD_PENDING ? guard_put(bucket, name, GUARD_CREATION, err) : 0;

	if (head->owner_id)
		head_next_epoch(head);
	head_make_tombstone(head);
	return rc < 0 ? rc : head_swap(bucket, name, head, etag, err);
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
