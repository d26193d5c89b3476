/*
 * Records come in order of key, so a layer comes before its children, and a volume before its snapshot
 * changes and its attachment. A volume's active layer is newer than the volume, so a first pass restores all
 * layers.
 */
#include "blkd/catalogue/recover.h"

#include "base/diag.h"

struct restored {
	uint64_t key;
	void *object;
};

struct restored_list {
	VEC(struct restored) by_key;
};

struct pass {
	struct recovery *recovery;
	struct restored_list layers, volumes;
	VEC(uint64_t) useless;
	bool is_for_layers;
};

static int compare_keys(const void *a, const void *b)
{
	return compare_u64(((const struct restored *)a)->key, ((const struct restored *)b)->key);
}

static void *find(const struct restored_list *list, uint64_t key)
{
	const struct restored *found = list->by_key.len
					       ? bsearch(&(struct restored){ key }, list->by_key.items,
							 list->by_key.len, sizeof(*found), compare_keys)
					       : NULL;

	return found ? found->object : NULL;
}

static void *restore(struct pass *pass, const struct saved *record)
{
	struct dependencies found = { find(&pass->layers, record->layer_key),
				      find(&pass->volumes, record->volume_key) };

	if ((record->layer_key && !found.layer) || (record->volume_key && !found.volume))
		return NULL;
	return pass->recovery->restore(pass->recovery, record, found);
}

static void visit_record(void *arg, uint64_t key, struct reader bytes)
{
	struct pass *pass = arg;
	struct recovery *recovery = pass->recovery;
	struct saved record;
	int rc = catalogue_decode(&bytes, &record, &recovery->failure);
	struct restored made = { key };

	if (rc == -EBADMSG && record.kind == CATALOGUE_NODE)
		err_format(&recovery->failure, rc, "the log's record of this node's identity is malformed");
	if (recovery->failure.code || (record.kind == CATALOGUE_LAYER) != pass->is_for_layers)
		return;
	record.key = key;
	made.object = rc == 0 ? restore(pass, &record) : NULL;
	if (made.object && record.kind == CATALOGUE_LAYER)
		vec_push(&pass->layers.by_key, made);
	if (made.object && record.kind == CATALOGUE_VOLUME)
		vec_push(&pass->volumes.by_key, made);
	if (made.object)
		return;
	if (record.kind == CATALOGUE_VOLUME)
		diag_error("a volume's records are missing from the log; attach it again to get its last "
			   "checkpoint");
	/* These two have no name of their own, so they do no harm if they come back. */
	if (record.kind == CATALOGUE_LAYER || record.kind == CATALOGUE_SNAPSHOT_CHANGE)
		vec_push(&pass->useless, key);
	else
		buf_put_u64(recovery->refused, key);
}

int catalogue_recover(struct log *log, struct recovery *recovery, struct err *err)
{
	struct pass pass = { .recovery = recovery, .is_for_layers = true };

	log_catalogue_each(log, visit_record, &pass);
	pass.is_for_layers = false;
	log_catalogue_each(log, visit_record, &pass);
	for (size_t i = 0; i < pass.useless.len; i++)
		log_catalogue_forget(log, pass.useless.items[i]);
	free(pass.useless.items);
	free(pass.layers.by_key.items);
	free(pass.volumes.by_key.items);
	return recovery->failure.code ? err_set(err, recovery->failure.code, "%s", recovery->failure.text)
				      : 0;
}

void catalogue_erase_refused(struct log *log, const struct buf *refused)
{
	struct reader keys = reader_of(refused->data, refused->len);

	while (keys.left) {
		log_reserve_without_deadline(log);
		log_catalogue_erase(log, read_u64(&keys));
	}
}
