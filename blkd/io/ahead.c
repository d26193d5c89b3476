/* Reading ahead goes in steps, each of which is a read with no buffers that only fills the read cache. */
#include "blkd/io/ahead.h"

#include "blkd/io/attachment.h"
#include "blkd/layer/read.h"

/* A run of two frames is taken for sequential. Shorter ones are common in random reads of files. */
#define RUN_BYTES_MIN (128 * KIB)
/* A step is at most one pack, and so usually one request. */
#define AHEAD_STEP_BYTES (4 * MIB)
/*
 * Files that a boot reads together mostly lie together. This is what one leaf of the map covers, so it takes
 * no further page, and usually one request.
 */
#define AROUND_BYTES (1 * MIB)
/* For each attach. It covers a distribution's boot, and bounds what random reads can waste. */
#define AROUND_BUDGET_BYTES (64 * MIB)

struct step {
	struct read read;
	struct link link;
	struct ahead *ahead;
};

void run_add(struct run *run, uint64_t offset, uint64_t len)
{
	bool goes_on = offset == run->next_offset;

	*run = (struct run){ MAX(run->number + !goes_on, 1), offset + len, goes_on ? run->bytes + len : 0 };
}

bool ahead_is_following(const struct ahead *ahead, const struct run *run)
{
	return run->bytes >= RUN_BYTES_MIN && SHARED_LOAD(ahead->missed_run) == run->number;
}

static void step_done(struct read *read, int res)
{
	struct step *step = container_of(read, struct step, read);

	(void)res;
	step->ahead->read_count--;
	link_remove(&step->link);
	free(step);
}

static void step_start(struct attachment *attachment, uint64_t offset, uint64_t len)
{
	struct step *step = NEW(struct step);

	step->read = attachment_read_of(attachment, offset, len);
	step->read.priority = BUCKET_PREFETCH;
	step->read.done = step_done;
	step->ahead = &attachment->ahead;
	step->ahead->read_count++;
	list_push(&step->ahead->reads, &step->link);
	read_start(&step->read);
}

/*
 * The window is four times the run so far, so that what is fetched in vain stays in proportion to what was
 * read. It is at most an eighth of the cache, or blocks could be evicted before the guest gets to them, and
 * has no more steps than keep the link full.
 */
static void read_ahead(struct attachment *attachment, const struct run *run)
{
	struct ahead *ahead = &attachment->ahead;
	uint64_t size = attachment_size_bytes(attachment);
	unsigned steps_max = fetcher_window(attachment->io->layers->fetcher);
	uint64_t window =
		MIN(MIN(run->bytes * 4, steps_max * AHEAD_STEP_BYTES), attachment->io->cache_bytes / 8);
	uint64_t step = MIN(window / 4, AHEAD_STEP_BYTES) / BLOCK_BYTES * BLOCK_BYTES;

	ahead->offset = MAX(ahead->offset, run->next_offset);
	while (ahead->offset + step <= run->next_offset + window && ahead->offset < size &&
	       ahead->read_count < steps_max) {
		uint64_t offset = ahead->offset,
			 len = step - offset % step; /* so that steps line up with packs */

		COVER("a sequential read fetched ahead");
		ahead->offset += len;
		step_start(attachment, offset, MIN(len, size - offset));
	}
}

void ahead_follow(struct attachment *attachment, const struct run *run, bool has_missed)
{
	struct ahead *ahead = &attachment->ahead;

	if (has_missed && run->number > ahead->missed_run) {
		SHARED_STORE(ahead->missed_run, run->number);
		ahead->offset = 0;
	}
	if (ahead_is_following(ahead, run) && !attachment->closing)
		read_ahead(attachment, run);
}

void ahead_allow_around(struct attachment *attachment)
{
	attachment->ahead.around_bytes = MIN(AROUND_BUDGET_BYTES, attachment->io->cache_bytes / 8);
}

static bool is_on_its_way(const struct ahead *ahead, uint64_t offset)
{
	list_each(step, &ahead->reads, struct step, link) {
		if (offset >= step->read.offset && offset - step->read.offset < step->read.len)
			return true;
	}
	return false;
}

void ahead_fetch_around(struct attachment *attachment, const struct run *run, uint64_t offset)
{
	struct ahead *ahead = &attachment->ahead;
	/* Even a small cache has a budget for several misses. */
	uint64_t len =
		MIN(AROUND_BYTES, div_round_up(attachment->io->cache_bytes / 32, BLOCK_BYTES) * BLOCK_BYTES);
	uint64_t first = offset - offset % len;

	if (ahead->around_bytes < len || prefetch_covers_start_up(attachment->prefetch) ||
	    run->bytes >= len || attachment->closing || is_on_its_way(ahead, offset))
		return;
	COVER("a miss was fetched around");
	ahead->around_bytes -= len;
	step_start(attachment, first, MIN(len, attachment_size_bytes(attachment) - first));
}

void ahead_abort(struct ahead *ahead)
{
	list_each(step, &ahead->reads, struct step, link)
		read_abort(&step->read);
}
