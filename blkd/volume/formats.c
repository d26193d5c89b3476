/*
 * Records change all the time, and their levels hardly ever. So a recent answer stands for as long as a
 * listing shows the same nodes.
 */
#include "blkd/volume/formats.h"

#include <inttypes.h>

/* How long it may go unnoticed that a node has gone back to an older release. */
#define ANSWER_LASTS_NS (5 * NS_PER_S)

static int hash_members(struct bucket *bucket, uint64_t *out, struct err *err)
{
	AUTO_REPLY struct store_reply listing = { 0 };
	int rc = bucket_list(bucket, NODES_PREFIX, &listing, err);
	uint64_t id;

	*out = 0;
	for (size_t i = 0; i < listing.objects.len; i++)
		*out += node_record_key_parse(listing.objects.items[i].key, &id) ? hash_u64(id) : 0;
	return rc;
}

static int read_levels(struct node *node, enum format_level level, struct err *err)
{
	struct store_format found = { FORMAT_LATEST, .checked_ns = loop_now_ns(node->loop) };
	struct node_records records = { 0 };
	int rc = node_records_read(node->bucket, &node->object_cache, &records, err);

	for (size_t i = 0; i < records.list.len && rc == 0; i++) {
		const struct node_record *record = &records.list.items[i];

		found.members += hash_u64(record->id);
		if (record->state == RECORD_ACTIVE)
			found.level = MIN(found.level, record->format);
		if (found.level < level)
			rc = err_set(err, -EPROTO,
				     "node %s runs an older blkd; upgrade it, or if it is gone, run `blkctl "
				     "retire %016" PRIx64 "`",
				     record->name, record->id);
	}
	node->store_format = rc == 0 ? found : (struct store_format){ 0 };
	node_records_free(&records);
	return rc;
}

int formats_allow(struct node *node, enum format_level level, struct err *err)
{
	struct store_format known = node->store_format;
	uint64_t members;
	int rc;

	if (known.level < level || loop_now_ns(node->loop) - known.checked_ns >= ANSWER_LASTS_NS)
		return read_levels(node, level, err);
	rc = hash_members(node->bucket, &members, err);
	return rc < 0 || members == known.members ? rc : read_levels(node, level, err);
}
