/* Notes: each living one is kept in memory, and listed in the segment that has its latest version. */
#include "base/check.h"
#include "cache/log_state.h"

static struct log_note *note_find(const struct log *log, uint64_t key)
{
	table_each(note, &log->notes, hash_u64(key), struct log_note, by_key)
		return note;
	return NULL;
}

void log_note_forget(struct log *log, uint64_t key)
{
	struct log_note *note = note_find(log, key);

	if (!note)
		return;
	log->note_bytes -= RECORD_HEAD_BYTES + note->value.len;
	table_remove(&log->notes, &note->by_key);
	link_remove(&note->link);
	buf_free(&note->value);
	free(note);
}

void log_note_keep(struct log *log, struct log_segment *segment, uint64_t key, const void *value, size_t len)
{
	struct log_note *note = NEW(struct log_note);

	/* Copied first, since the value may be the one that it replaces. */
	note->key = key;
	buf_put(&note->value, value, len);
	log_note_forget(log, key);
	table_add(&log->notes, &note->by_key, hash_u64(key));
	list_push(&segment->notes, &note->link);
	log->note_bytes += RECORD_HEAD_BYTES + len;
}

static void note_append(struct log *log, uint64_t key, const void *value, size_t len)
{
	ASSERT(len <= NOTE_BYTES_MAX && log->started);
	if (!log->failed)
		manifest_add_note(&log_batch_for(log, RECORD_HEAD_BYTES + len, false)->writer, key, value,
				  len);
}

void log_note_put(struct log *log, uint64_t key, const struct buf *value)
{
	note_append(log, key, value->data, value->len);
	log_note_keep(log, log->head, key, value->data, value->len);
}

void log_note_erase(struct log *log, uint64_t key)
{
	if (!note_find(log, key))
		return;
	note_append(log, key, NULL, 0);
	log_note_forget(log, key);
}

static int compare_notes(const void *a, const void *b)
{
	return compare_u64((*(struct log_note *const *)a)->key, (*(struct log_note *const *)b)->key);
}

void log_notes_each(struct log *log, void (*visit)(void *arg, uint64_t key, struct reader value), void *arg)
{
	VEC(struct log_note *) notes = { 0 };

	list_each(segment, &log->segments, struct log_segment, link) {
		list_each(note, &segment->notes, struct log_note, link)
			vec_push(&notes, note);
	}
	vec_sort(&notes, compare_notes);
	for (size_t i = 0; i < notes.len; i++)
		visit(arg, notes.items[i]->key,
		      reader_of(notes.items[i]->value.data, notes.items[i]->value.len));
	free(notes.items);
}

/* A note fills at least a quarter of its block on average, so this holds them to half of the log. */
bool log_notes_fit(const struct log *log, size_t more_bytes)
{
	return log->note_bytes + more_bytes <= log->live_blocks_max * BLOCK_BYTES / 8;
}
