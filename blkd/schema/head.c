/* docs/formats.md has the layout of a head, and docs/collection.md the rules for changing one. */
#include "blkd/schema/head.h"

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

/*
 * The first release would drop a new field when it rewrites a head, and so turn deduplication back on. It
 * keeps the request, which is 0 or odd. So an even value there says that deduplication is off.
 */
enum {
	NO_REQUEST_AND_NO_DEDUP = 2
};

static uint64_t request_encode(const struct attributes *attrs)
{
	if (!attrs->settings.no_dedup)
		return attrs->request;
	return MAX(attrs->request & ~UINT64_C(1), NO_REQUEST_AND_NO_DEDUP);
}

static void request_decode(uint64_t stored, struct attributes *out)
{
	out->settings.no_dedup = stored && stored % 2 == 0;
	out->request = !stored || stored == NO_REQUEST_AND_NO_DEDUP ? 0 : stored | 1;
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
	buf_put_varint(out, request_encode(attrs));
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
	request_decode(read_varint(in), out);
	out->deduplicated_bytes = 0;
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
	out->offered_by = 0;
	out->committed_unix_ns = read_varint(in);
	out->root = root_decode(in);
	out->snapshots = root_decode(in);
	out->hot = root_decode(in);
	out->snapshot_count = read_varint(in);
	in->bad |= out->state > HEAD_TOMBSTONE || out->snapshots.height > 1;
}

void head_encode_stored(struct buf *out, const struct head *head)
{
	head_encode(out, head);
	if (head->attrs.deduplicated_bytes || head->offered_by)
		buf_put_varint(out, head->attrs.deduplicated_bytes);
	if (head->offered_by)
		buf_put_varint(out, head->offered_by);
}

void head_decode_stored(struct reader *in, struct head *out)
{
	head_decode(in, out);
	if (in->left)
		out->attrs.deduplicated_bytes = read_varint(in);
	if (in->left)
		out->offered_by = read_varint(in);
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
	head->fenced_epochs = head->fenced_epochs << 1 | (head->owner_id && !head_is_offer(head));
	head->owner_id = head->offered_by = 0;
	head->owner[0] = '\0';
	head->attached = false;
}

void head_release(struct head *head, const struct successor *successor)
{
	uint64_t releaser_id = head->owner_id;

	head->owner_id = 0;
	head->owner[0] = '\0';
	if (!successor->id)
		return;
	head_next_epoch(head);
	head->owner_id = successor->id;
	STR_SET(head->owner, successor->name);
	head->attached = successor->has_guest;
	head->offered_by = releaser_id;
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
