/* In a shard each record follows its length, so a search decodes only names, and records can gain fields. */
#include "blkd/schema/snapshot.h"

#include "base/mem.h"

enum {
	FLAG_AUTOMATIC = 1,
	FLAG_STORE_DURABILITY = 2,
	FLAG_NO_DEDUP = 4,
	FLAG_HAS_POLICY = 8
};

struct disk_policy disk_policy_of(const struct settings *settings)
{
	return (struct disk_policy){ settings->iops_limit, settings->bandwidth_limit_bytes,
				     settings->dirty_limit_bytes, settings->snapshot_every_ns,
				     settings->snapshot_keep };
}

void disk_policy_apply(const struct disk_policy *policy, struct settings *settings)
{
	settings->iops_limit = policy->iops_limit;
	settings->bandwidth_limit_bytes = policy->bandwidth_limit_bytes;
	settings->dirty_limit_bytes = policy->dirty_limit_bytes;
	settings->snapshot_every_ns = policy->snapshot_every_ns;
	settings->snapshot_keep = (uint32_t)policy->snapshot_keep;
}

static void policy_encode(struct buf *out, const struct disk_policy *policy)
{
	buf_put_varint(out, policy->iops_limit);
	buf_put_varint(out, policy->bandwidth_limit_bytes);
	buf_put_varint(out, policy->dirty_limit_bytes);
	buf_put_varint(out, policy->snapshot_every_ns);
	buf_put_varint(out, policy->snapshot_keep);
}

static void policy_decode(struct reader *in, struct disk_policy *out)
{
	out->iops_limit = read_varint(in);
	out->bandwidth_limit_bytes = read_varint(in);
	out->dirty_limit_bytes = read_varint(in);
	out->snapshot_every_ns = read_varint(in);
	out->snapshot_keep = read_varint(in);
}

void snapshot_encode(struct buf *out, const struct snapshot *snapshot)
{
	bool has_policy = !mem_is_zero(&snapshot->policy, sizeof(snapshot->policy));

	buf_put_str(out, snapshot->name);
	buf_put(out, &snapshot->id, sizeof(struct id));
	buf_put(out, &snapshot->parent_id, sizeof(struct id));
	buf_put_str(out, snapshot->parent);
	buf_put_varint(out, snapshot->size_bytes);
	buf_put_varint(out, snapshot->created_unix_ns);
	buf_put_varint(out, snapshot->key_id);
	buf_put_u8(out, (snapshot->automatic ? FLAG_AUTOMATIC : 0) |
				(snapshot->store_durability ? FLAG_STORE_DURABILITY : 0) |
				(snapshot->no_dedup ? FLAG_NO_DEDUP : 0) |
				(has_policy ? FLAG_HAS_POLICY : 0));
	root_encode(out, &snapshot->root);
	root_encode(out, &snapshot->hot);
	buf_put_str(out, snapshot->labels);
	buf_put_u8(out, snapshot->part_count);
	buf_put(out, snapshot->parts, snapshot->part_count * sizeof(struct id));
	if (has_policy)
		policy_encode(out, &snapshot->policy);
}

void snapshot_decode(struct reader *in, struct snapshot *out)
{
	uint8_t flags;

	read_str(in, out->name, sizeof(out->name));
	read_bytes(in, &out->id, sizeof(struct id));
	read_bytes(in, &out->parent_id, sizeof(struct id));
	read_str(in, out->parent, sizeof(out->parent));
	out->size_bytes = read_varint(in);
	out->created_unix_ns = read_varint(in);
	out->key_id = read_varint(in);
	flags = read_u8(in);
	out->automatic = flags & FLAG_AUTOMATIC;
	out->store_durability = flags & FLAG_STORE_DURABILITY;
	out->no_dedup = flags & FLAG_NO_DEDUP;
	out->root = root_decode(in);
	out->hot = root_decode(in);
	read_str(in, out->labels, sizeof(out->labels));
	out->part_count = read_u8(in);
	in->bad |= out->part_count > SANDBOX_PARTS_MAX;
	if (!in->bad)
		read_bytes(in, out->parts, out->part_count * sizeof(struct id));
	out->policy = (struct disk_policy){ 0 };
	if (flags & FLAG_HAS_POLICY)
		policy_decode(in, &out->policy);
	in->bad |= out->size_bytes > VOLUME_BYTES_MAX || out->size_bytes % SECTOR_BYTES;
}

void index_record_put(struct buf *out, const void *record, size_t len)
{
	buf_put_varint(out, len);
	buf_put(out, record, len);
}

bool index_record_next(struct reader *blob, struct reader *record, char name[NAME_SIZE])
{
	size_t len = blob->left ? read_varint(blob) : 0;
	struct reader start;

	if (len == 0)
		return false;
	start = *record = reader_of(read_span(blob, len), len);
	read_str(&start, name, NAME_SIZE);
	blob->bad |= start.bad;
	return !blob->bad;
}

int index_malformed(struct err *err)
{
	return err_set(err, -EBADMSG, "the index of snapshots is malformed");
}

int index_shard_each(const struct page *page, void (*visit)(void *arg, const struct snapshot *snapshot),
		     void *arg, struct err *err)
{
	struct reader blob = page_blob(page), record;
	struct snapshot snapshot;

	while (index_record_next(&blob, &record, snapshot.name)) {
		snapshot_decode(&record, &snapshot);
		if (record.bad)
			return index_malformed(err);
		visit(arg, &snapshot);
	}
	return blob.bad ? index_malformed(err) : 0;
}
