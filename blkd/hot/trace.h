/* What a guest reads just after attach, until a commit folds it into the volume's hot set. */
#pragma once

#include "blkd/hot/set.h"
#include "blkd/layer/layer.h"

#define TRACE_WINDOW_NS (120 * NS_PER_S)
enum {
	TRACE_COUNT_BITS = 16
};

/* Zero is closed and empty. */
struct trace {
	VEC(uint64_t) runs; /* the first block, then a count in the low bits */
	size_t saved_runs;
	uint64_t room_blocks;	/* 0 once it is closed */
	uint64_t until_ns;	/* set by the first read */
	uint64_t first_counter; /* this node's packs from here up hold what the guest itself wrote */
	bool aged;		/* the set has counted this start-up */
};

/* What earlier guests read, and no commit has saved, stays. */
void trace_open(struct trace *trace, const struct packs *packs, uint64_t blocks_max);
void trace_add(struct trace *trace, uint64_t offset, uint64_t len, uint64_t now_ns);
/* A commit has saved that many runs. */
void trace_saved(struct trace *trace, size_t runs, uint64_t now_ns);

static inline bool trace_is_open(const struct trace *trace)
{
	return trace->room_blocks != 0;
}

static inline bool trace_has_unsaved(const struct trace *trace)
{
	return trace->runs.len > trace->saved_runs;
}

/* What to fold a trace into. */
struct hot_save {
	struct layers *layers;
	struct layer *layer; /* held and published */
	uint64_t key_id, blocks_max;
	bool recopy; /* the old set's bundles are of no use */
};

/* Waits. Replaces *hot if the trace adds enough to it. The caller holds a pack lease. */
int hot_save(const struct hot_save *save, const struct trace *trace, struct map_root *hot, struct err *err);
