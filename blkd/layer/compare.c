/*
 * A few fibers each take the next chunk of matches. The build's own blocks come from the log, and a donor's
 * from the read cache or the store.
 */
#include "blkd/layer/compare.h"

#include <string.h>

#include "base/check.h"
#include "blkd/layer/gather.h"
#include "blkd/layer/read.h"

/* Beside busy guests, this leaves them about nine tenths of the owner thread. */
#define PAUSE_NS (4 * NS_PER_MS)
enum {
	CHUNK_BLOCKS = 64,    /* 256 KiB, which the owner thread copies in about 50 microseconds */
	CHUNKS_PER_BUILD = 4, /* at once */
	CHUNKS_PER_NODE = 12, /* at once; their buffers take 6 MiB */
	SKIPS_PER_TURN = 4096 /* blocks with no match that are passed over between yields */
};

struct comparison {
	struct matches *matches;
	struct patience *patience;
	uint64_t began_ns;
	size_t next;
};

/* Matches that all have one donor, or are all repeats. */
struct chunk {
	size_t indexes[CHUNK_BLOCKS], count;
	size_t donor;
};

static void next_chunk(struct comparison *comparison, struct chunk *chunk)
{
	const struct matches *matches = comparison->matches;
	size_t end = MIN(comparison->next + SKIPS_PER_TURN, matches->blocks.len);

	for (chunk->count = 0; comparison->next < end && chunk->count < CHUNK_BLOCKS; comparison->next++) {
		size_t donor = matches->blocks.items[comparison->next].donor;

		if (donor == MATCH_NONE)
			continue;
		if (chunk->count && donor != chunk->donor)
			break;
		chunk->donor = donor;
		chunk->indexes[chunk->count++] = comparison->next;
	}
}

/* Reads the chunk's own blocks, or the earlier ones that they repeat. */
static int read_log(const struct matches *matches, const struct chunk *chunk, bool earlier, uint8_t *out)
{
	struct gather_block blocks[CHUNK_BLOCKS];
	struct err err;
	int rc;

	for (size_t i = 0; i < chunk->count; i++) {
		const struct match *match = &matches->blocks.items[chunk->indexes[i]];

		if (earlier)
			match = &matches->blocks.items[match->from];
		blocks[i] = (struct gather_block){ matches->targets[match->target],
						   match_change(matches, match)->first };
	}
	rc = gather_blocks(matches->layers, blocks, chunk->count, out, &err);
	for (size_t i = 0; i < chunk->count && rc == 0; i++)
		rc = blocks[i].outcome == GATHER_DATA ? 0 : -EBADMSG;
	return rc;
}

static int read_donor(const struct matches *matches, const struct chunk *chunk, uint8_t *out)
{
	const struct match *blocks = matches->blocks.items;
	struct err err;
	int rc = 0;

	for (size_t i = 0, run; i < chunk->count && rc == 0; i += run) {
		uint64_t first = blocks[chunk->indexes[i]].from;

		for (run = 1; i + run < chunk->count && blocks[chunk->indexes[i + run]].from == first + run;)
			run++;
		rc = layer_read(matches->layers, matches->donors[chunk->donor], first * BLOCK_BYTES,
				out + i * BLOCK_BYTES, run * BLOCK_BYTES, BUCKET_BULK, &err);
	}
	return rc;
}

static void compare_chunk(const struct comparison *comparison, const struct chunk *chunk)
{
	struct matches *matches = comparison->matches;
	AUTO_FREE uint8_t *own = mem_alloc_pages(2 * chunk->count * BLOCK_BYTES);
	uint8_t *other = own + chunk->count * BLOCK_BYTES;
	int rc = patience_renew(comparison->patience) ? read_log(matches, chunk, false, own) : -ECANCELED;

	if (rc == 0)
		rc = chunk->donor == MATCH_REPEAT ? read_log(matches, chunk, true, other)
						  : read_donor(matches, chunk, other);
	patience_note(comparison->patience, rc);
	for (size_t i = 0; i < chunk->count; i++) {
		if (rc < 0 || memcmp(own + i * BLOCK_BYTES, other + i * BLOCK_BYTES, BLOCK_BYTES) != 0)
			matches_clear(matches, chunk->indexes[i]);
	}
}

/*
 * Reading a donor from the store can be far slower than uploading. So a checkpoint that the log is waiting
 * for compares only for a short time. An import holds up no guest, and goes on.
 */
static void heed_guests(const struct comparison *comparison)
{
	const struct matches *matches = comparison->matches;
	struct pace *pace = &matches->layers->pace;
	uint64_t now_ns = loop_now_ns(fiber_loop());

	if (now_ns < pace->urgent_until_ns)
		comparison->patience->deadline.cancelled |=
			*matches->targets[0]->sharing.volume && now_ns - comparison->began_ns > PATIENCE_NS;
	else if (pace_are_guests_busy(pace) && !comparison->patience->deadline.cancelled)
		fiber_sleep(PAUSE_NS);
}

/* A chunk holds its place for one step at most, so the wait for a place needs no deadline. */
static int compare_chunks(void *arg, size_t index, struct err *err)
{
	struct comparison *comparison = arg;
	struct node_sharing *sharing = &comparison->matches->layers->sharing;
	struct chunk chunk;

	(void)index;
	(void)err;
	for (; comparison->next < comparison->matches->blocks.len; fiber_yield()) {
		next_chunk(comparison, &chunk);
		if (!chunk.count)
			continue;
		while (sharing->comparing == CHUNKS_PER_NODE)
			fiber_wait(&sharing->compared);
		sharing->comparing++;
		compare_chunk(comparison, &chunk);
		sharing->comparing--;
		waitq_wake(&sharing->compared);
		heed_guests(comparison);
	}
	return 0;
}

void compare_matches(struct matches *matches, struct patience *patience)
{
	fiber_each(CHUNKS_PER_BUILD, CHUNKS_PER_BUILD, compare_chunks,
		   &(struct comparison){ matches, patience, loop_now_ns(fiber_loop()) }, NULL);
}
