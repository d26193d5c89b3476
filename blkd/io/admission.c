/* Three limits bound a volume's room, and two paces spread that room over the time until more comes. */
#include "blkd/io/admission.h"

#include "blkd/volume/committer.h"

/* A volume with less than this in the log is no cause of the pressure, and is spared the stricter limits. */
#define LIGHT_WRITER_BYTES MIB
/* A slowed volume may run this far ahead of its pace, so that a short burst of writes is not delayed. */
#define PACED_BURST_NS (10 * NS_PER_MS)
/* The slowest pace, about 8 MB/s. It keeps a poor estimate from stopping a guest that still has room. */
#define PACED_BLOCK_MAX_NS (500 * NS_PER_US)
enum {
	/*
	 * One volume can fill at most 15/16 of the log space that the others leave, so they can still write.
	 */
	SHARE_OF_THE_REST = 15,
	/*
	 * The time between the uploads of two checkpoints grows with their size, and is taken to be 1 s for 4
	 * GB.
	 */
	TURNAROUND_BYTES_PER_NS = 4
};

/*
 * A volume may have at most 15 times the log space that is free. Appending x bytes takes them from the free
 * space too, so own + x <= 15 * (free - x), which gives x <= (15 * free - own) / 16. A volume that has
 * nothing in the log is limited only by the log itself.
 */
static uint64_t room_in_log(uint64_t own, const struct log_usage *usage)
{
	uint64_t share =
		(usage->live_max_bytes - MIN(usage->live_bytes, usage->live_max_bytes)) * SHARE_OF_THE_REST;

	return own ? div_round_up(share - MIN(own, share), SHARE_OF_THE_REST + 1) : UINT64_MAX;
}

/*
 * Heavy writers stop when the deltas fill 6/8 of their memory, and light ones at 7/8. The rest is a margin
 * for the writes that have been admitted already. From half of its limit on, a heavy writer may grow only by
 * the ratio of the free memory to the used: if all do so, the memory is just filled.
 */
static uint64_t room_in_deltas(const struct io *io, uint64_t own)
{
	uint64_t used = deltas_memory_bytes(&io->layers->deltas);
	uint64_t limit = io->pressure->delta_memory_max_bytes / 8 * (own < LIGHT_WRITER_BYTES ? 7 : 6);

	if (used >= limit)
		return 0;
	if (own < LIGHT_WRITER_BYTES || used <= limit / 2)
		return UINT64_MAX;
	return own / BLOCK_BYTES * (limit - used) / used * BLOCK_BYTES + 1;
}

/*
 * The dirty limit bounds what the store lacks, and an uploaded pack is of no use there until a head names it.
 */
static uint64_t unnamed_bytes(const struct volume *volume)
{
	return volume->state.ownership == OWNERSHIP_OWNED ? volume->uploaded_bytes : 0;
}

/* The stricter of the user's limit and a handover's; 0 if there is neither. */
static uint64_t dirty_limit_bytes(const struct volume *volume)
{
	uint64_t of_user = volume->head.attrs.settings.dirty_limit_bytes;
	uint64_t of_handover = volume->handover.dirty_limit_bytes;

	return of_user && of_handover ? MIN(of_user, of_handover) : MAX(of_user, of_handover);
}

static uint64_t room_under_dirty_limit(const struct volume *volume, uint64_t own)
{
	uint64_t limit = dirty_limit_bytes(volume);

	return limit ? limit - MIN(own + unnamed_bytes(volume), limit) : UINT64_MAX;
}

static bool store_is_failing(const struct io *io)
{
	return bucket_stats(io->layers->packs.bucket)->failing_since_ns;
}

/*
 * Room comes back only when a whole checkpoint has been uploaded. So a volume that has used half of its room
 * spreads the other half over the time that the uploads will take. Returns the time for each block.
 */
static uint64_t block_ns_for_uploads(struct io *io, uint64_t own, uint64_t room)
{
	if (room > own || store_is_failing(io))
		return 0;
	pace_hurry(&io->layers->pace, loop_now_ns(io->loop));
	return (pace_backlog_ns(&io->layers->pace) + own / TURNAROUND_BYTES_PER_NS) /
	       div_round_up(room, BLOCK_BYTES);
}

/*
 * Reclaim gives segments back only at the end of a round, and nobody knows how long its syncs will take. Once
 * the headroom is down to a quarter of what the log may hold, it is made to last twice as long as the round
 * has taken so far.
 */
static uint64_t block_ns_for_reclaim(uint64_t own, const struct log_usage *usage)
{
	if (own < LIGHT_WRITER_BYTES || usage->headroom_bytes > usage->live_max_bytes / 4)
		return 0;
	return 2 * usage->stuck_ns / (usage->headroom_bytes / BLOCK_BYTES + 1);
}

/*
 * Every block takes headroom, but one that replaces a block in the log takes none of the volume's room. So
 * the uploads' pace counts only the blocks by which the volume has grown, and those show at its next write.
 */
static bool take_paced_time(struct volume *volume, uint64_t now_ns, uint64_t uploads_ns, uint64_t reclaim_ns,
			    uint64_t len)
{
	uint64_t own = pressure_own_bytes(volume) / BLOCK_BYTES, blocks = div_round_up(len, BLOCK_BYTES);
	uint64_t grown = MIN(own - MIN(volume->paced.own_blocks, own), volume->paced.added_blocks);

	if ((uploads_ns || reclaim_ns) && volume->paced.until_ns > now_ns + PACED_BURST_NS)
		return false;
	volume->paced.until_ns =
		MAX(volume->paced.until_ns, now_ns) + MAX(uploads_ns * grown, reclaim_ns * blocks);
	volume->paced.own_blocks = own;
	volume->paced.added_blocks = blocks;
	return true;
}

bool admission_allows(struct io *io, struct volume *volume, uint64_t len)
{
	struct log_usage usage = pressure_log_usage(io->layers);
	uint64_t limit = dirty_limit_bytes(volume), own = pressure_own_bytes(volume);
	uint64_t in_log = room_in_log(own, &usage), in_deltas = room_in_deltas(io, own);
	uint64_t room = MIN(in_log, in_deltas), under_limit = room_under_dirty_limit(volume, own);
	uint64_t now_ns = loop_now_ns(io->loop), uploads_ns, reclaim_ns;

	room = MIN(room, under_limit);
	/*
	 * Rather than push pinned blocks out of the read cache, wait for uploads and reclaim to shrink the
	 * log.
	 */
	if (read_cache_pins_are_crowded(io->layers->cache->read_cache) && !store_is_failing(io) &&
	    (own >= LIGHT_WRITER_BYTES || usage.reclaiming))
		room = 0;
	/* An upload that starts at half of the dirty limit leaves the guest the other half while it runs. */
	if ((!room || (limit && own >= limit / 2)) && pressure_upload_would_help(volume))
		volume_want_space(volume);
	/* After a restart, nothing else may be due to write the head that the uploaded packs wait for. */
	if (!room && limit && unnamed_bytes(volume) && !volume->committer.round)
		volume_want_space(volume);
	if (!room) {
		pace_hurry(&io->layers->pace, now_ns);
		return false;
	}
	uploads_ns = block_ns_for_uploads(io, own, room);
	reclaim_ns = block_ns_for_reclaim(own, &usage);
	return take_paced_time(volume, now_ns, MIN(uploads_ns, PACED_BLOCK_MAX_NS),
			       MIN(reclaim_ns, PACED_BLOCK_MAX_NS), len);
}
