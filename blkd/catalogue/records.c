/* Later releases add fields at the end of a record, where an earlier reader ignores them. */
#include "blkd/catalogue/records.h"

#include <string.h>

enum {
	NODE_KEY = 1,
	VERSION = 1,
	NODE_VERSION_MAX = 2,

	FLAG_REGISTERED = 1,
	FLAG_STOPPED_CLEANLY = 2,
	FLAG_MAY_OWN_UNKNOWN_HEADS = 4,
	FLAG_CORDONED = 8
};

static void node_encode(struct buf *out, const struct saved_node *node)
{
	const struct identity *identity = &node->identity;

	buf_put_u64(out, identity->counter_limit);
	buf_put_u64(out, identity->handled_gap);
	buf_put_str(out, node->store);
	buf_put_u64(out, node->id);
	buf_put_u64(out, identity->stamp);
	buf_put_u64(out, identity->next_stamp);
	buf_put_u64(out, identity->first_seq);
	buf_put_u64(out, identity->name_hash);
	buf_put_u64(out, identity->files.created_ns);
	buf_put_u64(out, identity->files.changed_ns);
	buf_put_u8(out, (identity->is_registered ? FLAG_REGISTERED : 0) |
				(identity->stopped_cleanly ? FLAG_STOPPED_CLEANLY : 0) |
				(identity->may_own_unknown_heads ? FLAG_MAY_OWN_UNKNOWN_HEADS : 0) |
				(identity->is_cordoned ? FLAG_CORDONED : 0));
}

static void node_decode(struct reader *in, struct saved_node *out)
{
	struct identity *identity = &out->identity;
	uint8_t flags = FLAG_REGISTERED;

	identity->counter_limit = read_u64(in);
	identity->handled_gap = read_u64(in);
	read_str(in, out->store, sizeof(out->store));
	if (in->left) {
		out->id = read_u64(in);
		identity->stamp = read_u64(in);
		identity->next_stamp = read_u64(in);
		identity->first_seq = read_u64(in);
		identity->name_hash = read_u64(in);
		identity->files.created_ns = read_u64(in);
		identity->files.changed_ns = read_u64(in);
		flags = read_u8(in);
	}
	identity->is_registered = flags & FLAG_REGISTERED;
	identity->stopped_cleanly = flags & FLAG_STOPPED_CLEANLY;
	identity->may_own_unknown_heads = flags & FLAG_MAY_OWN_UNKNOWN_HEADS;
	identity->is_cordoned = flags & FLAG_CORDONED;
}

static void volume_encode(struct buf *out, const struct saved_volume *volume, uint64_t layer_key)
{
	buf_put_str(out, volume->name);
	buf_put_u8(out, volume->ownership);
	buf_put_varint(out, volume->flags);
	buf_put_varint(out, layer_key);
	buf_put_str(out, volume->fenced_from);
	root_encode(out, &volume->open_commit.root);
	root_encode(out, &volume->open_commit.index);
	head_encode(out, &volume->head);
	buf_put_varint(out, volume->open_commit.id);
	buf_put_varint(out, volume->uploaded_bytes);
	buf_put_varint(out, volume->head.attrs.deduplicated_bytes);
	if (!volume->successor.id)
		return;
	buf_put_u64(out, volume->successor.id);
	buf_put_str(out, volume->successor.name);
	buf_put_u8(out, volume->successor.has_guest);
}

static void volume_decode(struct reader *in, struct saved_volume *out, uint64_t *layer_key)
{
	read_str(in, out->name, sizeof(out->name));
	out->ownership = read_u8(in);
	out->flags = read_varint(in);
	*layer_key = read_varint(in);
	read_str(in, out->fenced_from, sizeof(out->fenced_from));
	out->open_commit.root = root_decode(in);
	out->open_commit.index = root_decode(in);
	head_decode(in, &out->head);
	out->open_commit.id = in->left ? read_varint(in) : 0;
	out->uploaded_bytes = in->left ? read_varint(in) : 0;
	out->head.attrs.deduplicated_bytes = in->left ? read_varint(in) : 0;
	if (!in->left)
		return;
	out->successor.id = read_u64(in);
	read_str(in, out->successor.name, sizeof(out->successor.name));
	out->successor.has_guest = read_u8(in);
}

/*
 * The first release reads the node's record only up to the store's URL, and takes the id from the cache file.
 * The record says version 2, which that release refuses, only when this would mislead it. So an upgrade can
 * usually be undone.
 */
static uint8_t version_of(const struct saved *record)
{
	const struct identity *identity = &record->node.identity;

	return record->kind == CATALOGUE_NODE && (!identity->is_registered || identity->first_seq)
		       ? NODE_VERSION_MAX
		       : VERSION;
}

void catalogue_put(struct log *log, const struct saved *record)
{
	AUTO_BUF struct buf out = { 0 };

	buf_put_u8(&out, (uint8_t)record->kind);
	buf_put_u8(&out, version_of(record));
	switch (record->kind) {
	case CATALOGUE_NODE:
		node_encode(&out, &record->node);
		break;
	case CATALOGUE_LAYER:
		buf_put_varint(&out, record->layer_key);
		if (record->layer_key)
			buf_put_varint(&out, record->layer.key_id);
		else
			root_encode(&out, &record->layer.root);
		break;
	case CATALOGUE_VOLUME:
		volume_encode(&out, &record->volume, record->layer_key);
		break;
	case CATALOGUE_SNAPSHOT_CHANGE:
		buf_put_varint(&out, record->volume_key);
		buf_put_varint(&out, record->layer_key);
		snapshot_encode(&out, &record->snapshot);
		break;
	case CATALOGUE_ATTACHMENT:
		buf_put_str(&out, record->attachment.name.volume);
		buf_put_str(&out, record->attachment.name.snapshot);
		buf_put_varint(&out, record->volume_key);
		buf_put_varint(&out, record->layer_key);
		buf_put_varint(&out, record->attachment.size_bytes);
		buf_put_str(&out, record->attachment.path);
		buf_put_u32(&out, record->attachment.mode);
		buf_put_u32(&out, record->attachment.group);
		if (record->attachment.standby)
			buf_put_u8(&out, (uint8_t)record->attachment.standby);
		break;
	case CATALOGUE_TEMPLATE:
		buf_put_str(&out, record->template.pin_name);
		buf_put_str(&out, record->template.volume);
		buf_put(&out, &record->template.source_id, sizeof(struct id));
		buf_put_varint(&out, record->layer_key);
		head_encode(&out, &record->template.head);
		break;
	}
	log_catalogue_put(log, record->kind == CATALOGUE_NODE ? NODE_KEY : record->key, &out);
}

int catalogue_decode(struct reader *in, struct saved *out, struct err *err)
{
	uint8_t version;

	memset(out, 0, sizeof(*out));
	out->kind = read_u8(in);
	version = read_u8(in);
	if (version != VERSION && !(out->kind == CATALOGUE_NODE && version == NODE_VERSION_MAX))
		return err_set(err, -EPROTO,
			       "the log has records of format version %d, which needs a newer blkd", version);
	switch (out->kind) {
	case CATALOGUE_NODE:
		node_decode(in, &out->node);
		break;
	case CATALOGUE_LAYER:
		out->layer_key = read_varint(in);
		if (out->layer_key)
			out->layer.key_id = read_varint(in);
		else
			out->layer.root = root_decode(in);
		break;
	case CATALOGUE_VOLUME:
		volume_decode(in, &out->volume, &out->layer_key);
		break;
	case CATALOGUE_SNAPSHOT_CHANGE:
		out->volume_key = read_varint(in);
		out->layer_key = read_varint(in);
		snapshot_decode(in, &out->snapshot);
		break;
	case CATALOGUE_ATTACHMENT:
		read_str(in, out->attachment.name.volume, NAME_SIZE);
		read_str(in, out->attachment.name.snapshot, NAME_SIZE);
		out->volume_key = read_varint(in);
		out->layer_key = read_varint(in);
		out->attachment.size_bytes = read_varint(in);
		read_str(in, out->attachment.path, sizeof(out->attachment.path));
		out->attachment.mode = read_u32(in);
		out->attachment.group = read_u32(in);
		out->attachment.standby = in->left ? read_u8(in) : STANDBY_NONE;
		in->bad |= out->attachment.standby > STANDBY_OUTGOING;
		break;
	case CATALOGUE_TEMPLATE:
		read_str(in, out->template.pin_name, sizeof(out->template.pin_name));
		read_str(in, out->template.volume, sizeof(out->template.volume));
		read_bytes(in, &out->template.source_id, sizeof(struct id));
		out->layer_key = read_varint(in);
		head_decode(in, &out->template.head);
		break;
	default:
		return -EBADMSG;
	}
	return in->bad ? -EBADMSG : 0;
}
