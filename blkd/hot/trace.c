/*
 * A trace is only appended to, so that recording costs a read almost nothing. Repeats are removed by a save.
 */
#include "blkd/hot/trace.h"

#define COUNT_MAX ((UINT64_C(1) << TRACE_COUNT_BITS) - 1)

/* The trace has room for twice the set's limit, because it may hold repeats. */
void trace_open(struct trace *trace, const struct packs *packs, uint64_t blocks_max)
{
	if (trace->runs.len > blocks_max)
		return;
	trace->room_blocks = 2 * blocks_max;
	trace->until_ns = 0;
	trace->first_counter = packs->next_counter;
	trace->aged = false;
}

void trace_add(struct trace *trace, uint64_t offset, uint64_t len, uint64_t now_ns)
{
	uint64_t first = offset / BLOCK_BYTES, count = div_round_up(offset + len, BLOCK_BYTES) - first;

	if (!trace->until_ns)
		trace->until_ns = now_ns + TRACE_WINDOW_NS;
	if (now_ns > trace->until_ns) {
		trace_close(trace);
		return;
	}
	count = MIN(MIN(count, COUNT_MAX), trace->room_blocks);
	trace->room_blocks -= count;
	trace->last_read_ns = now_ns;
	if (count)
		vec_push(&trace->runs, first << TRACE_COUNT_BITS | count);
}

void trace_saved(struct trace *trace, size_t runs, uint64_t now_ns)
{
	trace->saved_runs = runs;
	trace->aged = true;
	if (trace_has_unsaved(trace) ||
	    (trace_is_open(trace) && (!trace->until_ns || now_ns <= trace->until_ns)))
		return;
	free(trace->runs.items);
	*trace = (struct trace){ 0 };
}
