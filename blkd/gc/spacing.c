/* The gap is between the beginnings of steps, so steps that mostly wait for a distant store lose little. */
#include "blkd/gc/spacing.h"

/* Steps then take an eighth of the time. `make bench BENCH=gc` shows what guests keep. */
#define GAP_PER_STEP 8
/* A step that was slow because it had to wait must not cause a long gap too. */
#define GAP_MAX_NS (60 * NS_PER_MS)

uint64_t spacing_begin(struct spacing *spacing)
{
	struct loop *loop = fiber_loop();

	while (spacing->are_guests_busy && spacing->are_guests_busy(spacing->arg) &&
	       loop_now_ns(loop) < spacing->began_ns + spacing->gap_ns)
		fiber_sleep(spacing->began_ns + spacing->gap_ns - loop_now_ns(loop));
	spacing->began_ns = loop_now_ns(loop);
	return spacing->began_ns;
}

void spacing_end(struct spacing *spacing, uint64_t began_ns)
{
	spacing->gap_ns = MIN((loop_now_ns(fiber_loop()) - began_ns) * GAP_PER_STEP, GAP_MAX_NS);
}
