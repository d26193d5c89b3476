/*
 * Catalogue records, and the reservation of room for them. Each live record is kept in memory, and listed in
 * the segment that has its latest version, so that reclaim can find it.
 */
#include "base/check.h"
#include "cache/log_state.h"

static struct catalogue_record *catalogue_find(const struct log *log, uint64_t key)
{
	table_each(record, &log->catalogue, hash_u64(key), struct catalogue_record, by_key)
		return record;
	return NULL;
}

void log_catalogue_forget(struct log *log, uint64_t key)
{
	struct catalogue_record *record = catalogue_find(log, key);

	ASSERT_ON_LOOP(log->loop);
	if (!record)
		return;
	log->catalogue_bytes -= RECORD_HEADER_BYTES + record->value.len;
	table_remove(&log->catalogue, &record->by_key);
	link_remove(&record->link);
	buf_free(&record->value);
	free(record);
}

void log_catalogue_remember(struct log *log, struct log_segment *segment, uint64_t key, const void *value,
			    size_t len)
{
	struct catalogue_record *record = NEW(struct catalogue_record);

	/* Copy first, because reclaim passes the value of the very record that is being replaced. */
	record->key = key;
	buf_put(&record->value, value, len);
	log_catalogue_forget(log, key);
	table_add(&log->catalogue, &record->by_key, hash_u64(key));
	list_push(&segment->catalogue, &record->link);
	log->catalogue_bytes += RECORD_HEADER_BYTES + len;
}

static void catalogue_append(struct log *log, uint64_t key, const void *value, size_t len)
{
	ASSERT(len <= CATALOGUE_RECORD_BYTES_MAX && log->started);
	if (!log->failed)
		manifest_add_catalogue(&log_batch_for(log, RECORD_HEADER_BYTES + len, false)->writer, key,
				       value, len);
}

bool log_try_reserve(struct log *log)
{
	if (!log_has_room(log, LOG_CONTROL))
		return false;
	log->reserved_run = fiber_run_id();
	return true;
}

int log_reserve(struct log *log, struct err *err)
{
	int rc = 0;

	while (rc == 0 && !log_try_reserve(log)) {
		if (log->failed)
			return err_set(err, -EIO, "%s", log->problem);
		rc = fiber_wait_until_deadline(&log->changed, "room in the log", err);
	}
	return rc;
}

int log_reserve_unless_failed(struct log *log, struct err *err)
{
	int rc = log_reserve(log, err);

	return log->failed ? 0 : rc;
}

void log_reserve_without_deadline(struct log *log)
{
	struct deadline *before = fiber_set_deadline(NULL);

	log_reserve(log, NULL);
	fiber_set_deadline(before);
}

/* Whether the calling fiber may append records now. */
static bool is_reserved(const struct log *log)
{
	return log->reserved_run == fiber_run_id() || log->failed;
}

void log_catalogue_put(struct log *log, uint64_t key, const struct buf *value)
{
	ASSERT(is_reserved(log));
	log_catalogue_move(log, key, value);
}

void log_catalogue_move(struct log *log, uint64_t key, const struct buf *value)
{
	catalogue_append(log, key, value->data, value->len);
	log_catalogue_remember(log, log->newest, key, value->data, value->len);
}

void log_catalogue_erase(struct log *log, uint64_t key)
{
	if (!catalogue_find(log, key))
		return;
	ASSERT(is_reserved(log));
	catalogue_append(log, key, NULL, 0);
	log_catalogue_forget(log, key);
}

static int compare_keys(const void *a, const void *b)
{
	return compare_u64((*(struct catalogue_record *const *)a)->key,
			   (*(struct catalogue_record *const *)b)->key);
}

void log_catalogue_each(struct log *log, void (*visit)(void *arg, uint64_t key, struct reader value),
			void *arg)
{
	VEC(struct catalogue_record *) catalogue = { 0 };

	ASSERT_ON_LOOP(log->loop);
	list_each(segment, &log->segments, struct log_segment, link) {
		list_each(record, &segment->catalogue, struct catalogue_record, link)
			vec_push(&catalogue, record);
	}
	vec_sort(&catalogue, compare_keys);
	for (size_t i = 0; i < catalogue.len; i++)
		visit(arg, catalogue.items[i]->key,
		      reader_of(catalogue.items[i]->value.data, catalogue.items[i]->value.len));
	free(catalogue.items);
}

/*
 * Records may take four times their bytes in the log (see weight_blocks in log_append.c). So an eighth of the
 * limit on live data, in bytes, keeps the catalogue to half of that limit.
 */
bool log_catalogue_fits(const struct log *log, size_t more_bytes)
{
	return log->catalogue_bytes + more_bytes <= log->live_blocks_max * BLOCK_BYTES / 8;
}
