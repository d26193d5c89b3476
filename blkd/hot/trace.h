/*
 * A trace records the blocks that a guest reads just after attach, until a commit merges them into the
 * volume's hot set. It belongs to the owner thread.
 */
#pragma once

#include "blkd/hot/set.h"
#include "blkd/layer/layer.h"

/* From the first read. A longer window catches slower start-ups, but also reads that are not part of one. */
#define TRACE_WINDOW_NS (120 * NS_PER_S)
enum {
	TRACE_COUNT_BITS = 16 /* leaves 48 bits for a block's number */
};

/* A zeroed struct is closed and empty. */
struct trace {
	VEC(uint64_t) runs;	/* each is a first block, shifted left, and a count in the low bits */
	size_t saved_runs;	/* how many of the runs a commit has saved */
	uint64_t room_blocks;	/* how many more blocks it may record; 0 once it is closed */
	uint64_t until_ns;	/* the end of the window, set by the first read */
	uint64_t first_counter; /* this node's packs from here up hold what the guest itself wrote */
	bool aged;		/* a save has already aged the hot set for this start-up */
	bool is_guess;		/* no guest has read these runs: they were predicted from the disk's files */
	uint64_t last_read_ns;
	size_t taught_runs; /* how many of the runs the volume has offered to its parent */
};

/* Starts recording. Runs from earlier attachments that no commit has saved are kept. */
void trace_open(struct trace *trace, const struct packs *packs, uint64_t blocks_max);
void trace_add(struct trace *trace, uint64_t offset, uint64_t len, uint64_t now_ns);
/*
 * Records that a commit has saved the first `runs` runs. A trace that is finished and wholly saved is freed.
 */
void trace_saved(struct trace *trace, size_t runs, uint64_t now_ns);

static inline bool trace_is_open(const struct trace *trace)
{
	return trace->room_blocks != 0;
}

static inline void trace_close(struct trace *trace)
{
	trace->room_blocks = 0;
}

static inline bool trace_has_unsaved(const struct trace *trace)
{
	return trace->runs.len > trace->saved_runs;
}

/* The disk whose hot set is saved. */
struct hot_save {
	struct layers *layers;
	struct layer *layer; /* published, and referenced by the caller */
	uint64_t key_id, blocks_max;
	bool recopy; /* the old set has an unreadable bundle, so copy every block again */
};

/*
 * In save.c: merges the trace into the set *hot, and replaces *hot if that changes enough. May wait for the
 * store. The caller holds a pack lease.
 */
int hot_save(const struct hot_save *save, const struct trace *trace, struct map_root *hot, struct err *err);

/* What hot_save would gain from a trace, in blocks. */
struct hot_gain {
	uint64_t old_blocks;
	uint64_t new_blocks; /* not counting what the guest itself wrote */
	bool replaces_guess;
};

/* Works that out, and uploads nothing. May wait for the store. */
int hot_measure(const struct hot_save *save, const struct trace *trace, const struct map_root *hot,
		struct hot_gain *out, struct err *err);
