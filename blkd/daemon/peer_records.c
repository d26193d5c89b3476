/*
 * A refresh is one listing, and a read of each new record. A busy node's record changes all the time and its
 * URL hardly ever, so only a few of the changed records are read again: first those whose peers fail, and
 * then those that were read longest ago.
 */
#include "blkd/daemon/peer_records.h"

#include <string.h>

#include "base/diag.h"
#include "blkd/api/peer_url.h"

#define HURRY_GAP_NS (60 * NS_PER_S)
enum {
	REREADS_MAX = 16 /* in one refresh, so that its cost does not grow with the fleet */
};

struct reading {
	struct peer_record *record;
	uint64_t order;
};

struct refresh {
	struct peer_records *records;
	VEC(struct reading) readings;
};

static int compare_ids(const void *a, const void *b)
{
	return compare_u64(((const struct peer_record *)a)->id, ((const struct peer_record *)b)->id);
}

static int compare_readings(const void *a, const void *b)
{
	return compare_u64(((const struct reading *)a)->order, ((const struct reading *)b)->order);
}

static void take_listing(struct peer_records *records, const struct store_reply *listing)
{
	typeof(records->list) before = records->list;

	records->list = (typeof(before)){ 0 };
	for (size_t i = 0; i < listing->objects.len; i++) {
		const struct store_object *object = &listing->objects.items[i];
		struct peer_record record = { 0 }, *known;

		if (!node_record_key_parse(object->key, &record.id) || record.id == records->node->id)
			continue;
		known = before.len ? bsearch(&record, before.items, before.len, sizeof(record), compare_ids)
				   : NULL;
		if (known) {
			record = *known;
			known->url = NULL;
		}
		record.listed_version = object->version ?: object->modified_unix_ns;
		vec_push(&records->list, record);
	}
	vec_sort(&records->list, compare_ids);
	for (size_t i = 0; i < before.len; i++)
		free(before.items[i].url);
	free(before.items);
}

static void take_record(const struct peer_records *records, struct peer_record *known,
			const struct node_record *record)
{
	const struct node_profile *profile = &record->profile;
	struct err err;

	known->written_unix_ns = record->written_unix_ns;
	known->is_far = strcmp(profile->zone, records->node->config.zone ?: "") != 0;
	if (record->state != RECORD_ACTIVE || !*profile->url)
		return;
	if (peer_url_check_stored(profile->url, records->trusts_tls, &err) == 0)
		known->url = str_dup(profile->url);
	else if (!known->read_ns)
		diag_warn("node %s is not used as a peer: %s", record->name, err.text);
}

/* A record that is damaged, or of a later format, keeps no other from being used. */
static int read_one(void *arg, size_t index, struct err *err)
{
	const struct refresh *refresh = arg;
	struct peer_record *known = refresh->readings.items[index].record;
	struct node *node = refresh->records->node;
	struct node_record record = { 0 };
	int rc = node_record_get(node->bucket, known->id, &record, err);

	free(record.gc_roots.items);
	if (rc < 0 && rc != -EBADMSG && rc != -EPROTO && rc != -ENOENT)
		return rc;
	free(known->url);
	known->url = NULL;
	if (rc == 0)
		take_record(refresh->records, known, &record);
	known->read_version = known->listed_version;
	known->read_ns = loop_now_ns(node->loop);
	return 0;
}

/* Returns how many of the readings, which it sorts, are to be made now. */
static size_t plan(struct refresh *refresh)
{
	const struct peer_records *records = refresh->records;
	size_t new_count = 0;

	for (size_t i = 0; i < records->list.len; i++) {
		struct peer_record *record = &records->list.items[i];
		struct peer_address address = peer_record_address(record);
		/* A peer that has just been read and still fails is unreachable, and has not moved. */
		bool may_have_moved = record->url && peers_doubt(records->node->layers.peers, &address) &&
				      record->read_ns + HURRY_GAP_NS < loop_now_ns(records->node->loop);

		new_count += !record->read_ns;
		if (!record->read_ns || record->read_version != record->listed_version)
			vec_push(&refresh->readings,
				 (struct reading){ record, may_have_moved ? 1 : record->read_ns });
	}
	vec_sort(&refresh->readings, compare_readings);
	return MIN(refresh->readings.len, new_count + REREADS_MAX);
}

int peer_records_refresh(struct peer_records *records, struct err *err)
{
	AUTO_REPLY struct store_reply listing = { 0 };
	struct refresh refresh = { records };
	int rc = bucket_list(records->node->bucket, NODES_PREFIX, &listing, err);

	if (rc < 0)
		return rc;
	take_listing(records, &listing);
	rc = fiber_each(plan(&refresh), RECORD_GETS_AT_ONCE, read_one, &refresh, err);
	free(refresh.readings.items);
	return rc;
}
