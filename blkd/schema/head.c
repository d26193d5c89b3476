/* docs/formats.md has the layout of a head, and docs/collection.md the rules for changing one. */
#include "blkd/schema/head.h"

#include <string.h>

#include "base/bulk.h"

static const struct object_format format = { "BKH", '1', "head" };

static void settings_encode(struct buf *out, const struct settings *settings)
{
	buf_put_u8(out, (uint8_t)settings->durability);
	buf_put_varint(out, settings->key_id);
	buf_put_varint(out, settings->expires_unix_ns);
	buf_put_varint(out, settings->snapshot_every_ns);
	buf_put_varint(out, settings->snapshot_keep);
	buf_put_varint(out, settings->iops_limit);
	buf_put_varint(out, settings->bandwidth_limit_bytes);
	buf_put_varint(out, settings->dirty_limit_bytes);
	buf_put_str(out, settings->labels);
}

static void settings_decode(struct reader *in, struct settings *out)
{
	out->durability = read_u8(in) ? DURABILITY_STORE : DURABILITY_LOCAL;
	out->key_id = read_varint(in);
	out->expires_unix_ns = read_varint(in);
	out->snapshot_every_ns = read_varint(in);
	out->snapshot_keep = (uint32_t)read_varint(in);
	out->iops_limit = read_varint(in);
	out->bandwidth_limit_bytes = read_varint(in);
	out->dirty_limit_bytes = read_varint(in);
	read_str(in, out->labels, sizeof(out->labels));
}

static void attributes_encode(struct buf *out, const struct attributes *attrs)
{
	buf_put(out, &attrs->id, sizeof(struct id));
	buf_put(out, &attrs->parent_id, sizeof(struct id));
	buf_put_str(out, attrs->parent);
	buf_put(out, &attrs->basis_id, sizeof(struct id));
	buf_put_str(out, attrs->basis);
	buf_put_varint(out, attrs->size_bytes);
	buf_put_varint(out, attrs->created_unix_ns);
	buf_put_varint(out, attrs->request);
	settings_encode(out, &attrs->settings);
	buf_put_u8(out, attrs->is_sandbox);
}

static void attributes_decode(struct reader *in, struct attributes *out)
{
	read_bytes(in, &out->id, sizeof(struct id));
	read_bytes(in, &out->parent_id, sizeof(struct id));
	read_str(in, out->parent, sizeof(out->parent));
	read_bytes(in, &out->basis_id, sizeof(struct id));
	read_str(in, out->basis, sizeof(out->basis));
	out->size_bytes = read_varint(in);
	out->created_unix_ns = read_varint(in);
	out->request = read_varint(in);
	settings_decode(in, &out->settings);
	out->is_sandbox = read_u8(in);
	in->bad |= out->size_bytes > VOLUME_BYTES_MAX || out->size_bytes % SECTOR_BYTES;
}

void head_encode(struct buf *out, const struct head *head)
{
	buf_put_u8(out, (uint8_t)head->state);
	attributes_encode(out, &head->attrs);
	buf_put_varint(out, head->epoch);
	buf_put_varint(out, head->fenced_epochs);
	buf_put_varint(out, head->serial);
	buf_put_u64(out, head->commit_id);
	buf_put_u64(out, head->owner_id);
	buf_put_str(out, head->owner);
	buf_put_u8(out, head->attached);
	buf_put_varint(out, head->committed_unix_ns);
	root_encode(out, &head->root);
	root_encode(out, &head->snapshots);
	root_encode(out, &head->hot);
	buf_put_varint(out, head->snapshot_count);
}

void head_decode(struct reader *in, struct head *out)
{
	out->state = read_u8(in);
	attributes_decode(in, &out->attrs);
	out->epoch = read_varint(in);
	out->fenced_epochs = read_varint(in);
	out->serial = read_varint(in);
	out->commit_id = read_u64(in);
	out->owner_id = read_u64(in);
	read_str(in, out->owner, sizeof(out->owner));
	out->attached = read_u8(in);
	out->committed_unix_ns = read_varint(in);
	out->root = root_decode(in);
	out->snapshots = root_decode(in);
	out->hot = root_decode(in);
	out->snapshot_count = read_varint(in);
	in->bad |= out->state > HEAD_TOMBSTONE || out->snapshots.height > 1;
}

int head_get(struct bucket *bucket, const char *name, struct head *out, struct etag *etag, struct err *err)
{
	AUTO_FREE char *key = str_format(HEADS_PREFIX "%s", name);
	AUTO_BUF struct buf bytes = { 0 };
	struct reader in;
	int rc = object_get(bucket, &format, key, &bytes, &in, etag, err);

	*out = (struct head){ .state = HEAD_TOMBSTONE };
	if (rc < 0)
		return rc == -ENOENT ? 0 : rc;
	head_decode(&in, out);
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
	head_encode(&out, head);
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

enum item_state head_item_state(const struct head *head)
{
	if (head->state == HEAD_PENDING)
		return ITEM_PENDING;
	return head->attached ? ITEM_ATTACHED : head->owner_id ? ITEM_OWNED : ITEM_DURABLE;
}

void head_next_epoch(struct head *head)
{
	head->epoch++;
	head->fenced_epochs = head->fenced_epochs << 1 | (head->owner_id != 0);
	head->owner_id = 0;
	head->owner[0] = '\0';
	head->attached = false;
}

void head_succeed(struct head *head, const struct head *tombstone)
{
	head->epoch = tombstone->epoch + 1;
	head->fenced_epochs = tombstone->fenced_epochs << 1;
	head->serial = tombstone->serial;
}

void head_make_tombstone(struct head *head)
{
	*head = (struct head){
		.state = HEAD_TOMBSTONE,
		.attrs.id = head->attrs.id,
		.epoch = head->epoch,
		.fenced_epochs = head->fenced_epochs,
		.serial = head->serial,
	};
}

bool head_was_released(const struct head *head, uint64_t epoch)
{
	if (head->epoch <= epoch)
		return head->epoch == epoch && head->owner_id == 0;
	return head->epoch - epoch <= 64 && !(head->fenced_epochs >> (head->epoch - epoch - 1) & 1);
}
