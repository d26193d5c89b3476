/* The bookkeeping of the log's streams and entries: which are alive, and which slot each entry is in. */
#include "base/check.h"
#include "cache/log_state.h"

uint64_t log_next_seq(struct log *log)
{
	return log->next_seq++;
}

struct log_stream *log_stream_new(uint64_t id)
{
	struct log_stream *stream = NEW(struct log_stream);

	stream->id = id;
	stream->refcount = 1;
	return stream;
}

void log_stream_decref(struct log_stream *stream)
{
	if (stream && --stream->refcount == 0)
		free(stream);
}

static struct log_segment *segment_of(const struct log *log, uint32_t slot)
{
	return log->by_place[slot / log->space->segment_blocks];
}

struct log_entry *log_entry_new(struct log *log, struct log_stream *stream, const struct record *record,
				uint64_t word)
{
	struct log_entry *entry;

	if (record->kind == RECORD_ZERO) {
		entry = &NEW(struct log_zero)->entry;
		log->zero_count++;
		stream->live_zeroes++;
	} else {
		entry = slab_take(&log->entries);
		log->live_blocks++;
		stream->live_blocks++;
	}
	*entry = (struct log_entry){
		.seq = record->seq,
		.at = record->at,
		.word = word,
		.stream = stream,
		.refcount = 1,
		.kind = (uint8_t)record->kind,
		.sectors = record->sectors,
	};
	stream->refcount++;
	return entry;
}

void log_entry_place(struct log *log, struct log_entry *entry, uint32_t slot)
{
	struct log_segment *segment = segment_of(log, slot);

	SHARED_STORE(entry->slot, slot);
	if (entry->kind == RECORD_ZERO) {
		list_push(&segment->zeroes, &container_of(entry, struct log_zero, entry)->link);
		return;
	}
	segment->entries[slot % log->space->segment_blocks] = entry;
	segment->live_blocks++;
}

void log_entry_unplace(struct log *log, struct log_entry *entry)
{
	struct log_segment *segment = segment_of(log, entry->slot);

	if (entry->kind == RECORD_ZERO) {
		link_remove(&container_of(entry, struct log_zero, entry)->link);
		return;
	}
	ASSERT(segment->live_blocks > 0 &&
	       segment->entries[entry->slot % log->space->segment_blocks] == entry);
	segment->entries[entry->slot % log->space->segment_blocks] = NULL;
	segment->live_blocks--;
}

static void release_entry(void *arg, void *object)
{
	struct log *log = arg;
	struct log_entry *entry = object;

	if (entry->kind == RECORD_ZERO)
		free(entry);
	else
		slab_give(&log->entries, entry);
}

void log_entry_free(struct log *log, struct log_entry *entry)
{
	struct log_stream *stream = entry->stream;

	ASSERT_ON_LOOP(log->loop);
	ASSERT(entry->refcount == 0);
	log_entry_unplace(log, entry);
	if (entry->kind == RECORD_ZERO) {
		log->zero_count--;
		stream->live_zeroes--;
	} else {
		log->live_blocks--;
		stream->live_blocks--;
	}
	grace_defer(log->grace, release_entry, log, entry);
	log_stream_decref(stream);
	log_notify(log);
}

uint64_t log_entries_memory_bytes(const struct log *log)
{
	return log->live_blocks * sizeof(struct log_entry) + log->zero_count * sizeof(struct log_zero) +
	       grace_backlog(log->grace) * (sizeof(struct log_entry) + sizeof(struct grace_release));
}

bool log_slot_holds(const struct log *log, uint32_t slot, uint64_t sum)
{
	const struct log_segment *segment = segment_of(log, slot);
	const struct log_entry *entry = segment ? segment->entries[slot % log->space->segment_blocks] : NULL;

	return entry && entry->word == sum;
}
