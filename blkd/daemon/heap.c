/*
 * malloc maps each large buffer separately. Among small, long-lived objects, large buffers would leave holes
 * that the next one does not quite fit, and the heap would grow without end. base/mem keeps a few for reuse.
 *
 * Small objects, such as the nodes of maps, leave free pages in the middle of the heap. A worker thread
 * returns those to the kernel now and then. It holds malloc's lock meanwhile, so it trims only when there is
 * much to gain.
 */
#include "blkd/daemon/heap.h"

#include <malloc.h>

#include "base/diag.h"
#include "base/units.h"
#include "blkd/api/budget.h"
#include "blkd/api/memory.h"

/* How often the heap is measured. An unused spare buffer is freed after one to two of these intervals. */
#define SAMPLE_INTERVAL_NS (2 * NS_PER_S)
/* A smaller gain is not worth the pause, nor the page faults when the memory is used again. */
#define TRIM_BYTES_MIN (32 * MIB)

static struct {
	const struct api *api;
	struct timer timer;
	struct work work;
	uint64_t used_bytes[MEMORY_PARTS];
	uint64_t least_other_bytes; /* the lowest "other" since the last trim of an idle node */
	uint64_t warned_bytes;	    /* the heap's size at the last warning */
} self;

void heap_configure(void)
{
	/* Buffers pass from thread to thread, and each thread's arena would keep free memory of its own. */
	mallopt(M_ARENA_MAX, 1);
	mallopt(M_MMAP_THRESHOLD, MEM_LARGE_BYTES);
	mallopt(M_TRIM_THRESHOLD, TRIM_BYTES_MIN / 2);
	api_budget_count_json();
}

/*
 * The part "other" grows with volumes and guests, and its limit is not enforced, so warn when the heap
 * outgrows --memory. The warning is repeated each time the heap has grown by another quarter.
 */
static void warn_if_over(uint64_t heap_bytes)
{
	const struct memory_plan *plan = &self.api->memory;

	if (heap_bytes <= plan->total_bytes || heap_bytes <= self.warned_bytes + self.warned_bytes / 4)
		return;
	self.warned_bytes = heap_bytes;
	diag_warn("the heap is %s, but --memory is %s: volumes, guests and the like take %s, and have a "
		  "share of %s; raise --memory, or move volumes to another node",
		  size_text(heap_bytes).text, size_text(plan->total_bytes).text,
		  size_text(self.used_bytes[MEMORY_OTHER]).text,
		  size_text(plan->limit_bytes[MEMORY_OTHER]).text);
}

/*
 * Runs on a worker. Free pages count as "other", so growth of that part shows what a trim may gain. A busy
 * node will use those pages again, so it is trimmed only if its heap exceeds --memory.
 */
static void trim(struct work *work)
{
	uint64_t *used = self.used_bytes, heap_bytes;
	bool is_busy = mem_age_spares() || used[MEMORY_UPLOADS] || used[MEMORY_FETCHES] || used[MEMORY_READS];

	(void)work;
	heap_bytes = memory_measure(used);
	if (used[MEMORY_OTHER] >= self.least_other_bytes + TRIM_BYTES_MIN &&
	    (!is_busy || heap_bytes > self.api->memory.total_bytes)) {
		malloc_trim(0);
		heap_bytes = memory_measure(used);
		if (!is_busy)
			self.least_other_bytes = used[MEMORY_OTHER];
	}
	self.least_other_bytes = MIN(self.least_other_bytes, used[MEMORY_OTHER]);
	warn_if_over(heap_bytes);
}

static void sample(struct timer *timer)
{
	(void)timer;
	ops_memory(self.api->node, self.used_bytes);
	loop_offload(self.api->loop, &self.work, WORK_BLOCKING);
}

static void sample_later(struct work *work)
{
	(void)work;
	timer_start(self.api->loop, &self.timer, SAMPLE_INTERVAL_NS);
}

void heap_start_trimming(const struct api *api)
{
	self.api = api;
	self.timer.fire = sample;
	self.work = (struct work){ .run = trim, .done = sample_later };
	mem_keep_spares(api->memory.spare_bytes);
	sample_later(&self.work);
}
