/*
 * Many nodes may have the same schedule, and the first to come does the work. A node skips its turn if it has
 * seen the collector's record change recently. It measures that on its own monotonic clock, so no wall clock
 * matters.
 */
#include "blkd/ops/gc_schedule.h"

#include <string.h>

#include "base/diag.h"
#include "base/units.h"
#include "blkd/ops/ops.h"
#include "blkd/schema/collector_record.h"

/*
 * A running collector rewrites its record every few seconds, but not while it lists a bucket, which can take
 * long. So a run counts as dead only after an hour of silence.
 */
#define COLLECTOR_PRESUMED_DEAD_NS (3600 * NS_PER_S)

struct watch {
	struct collector seen;
	uint64_t changed_ns; /* when this version was first seen; 0 before the first look */
};

static int look(struct node *node, struct watch *watch, struct err *err)
{
	struct collector now;
	int rc = collector_get(node->bucket, &now, err);

	if (rc == 0 && (!watch->changed_ns || strcmp(now.etag.text, watch->seen.etag.text) != 0))
		*watch = (struct watch){ now, loop_now_ns(node->loop) };
	return rc;
}

/*
 * Sleeps for one interval, and reads the record halfway and at the end. Then it collects, if the record has
 * not changed since halfway.
 */
static int wait_and_collect(struct node *node, struct watch *watch, struct err *err)
{
	uint64_t half_interval_ns = node->config.gc_interval_ns / 2;
	struct gc_report report;
	int rc = 0;

	for (int half = 0; half < 2 && !node->stopping; half++) {
		fiber_sleep(half_interval_ns);
		rc = node->stopping ? 0 : look(node, watch, err);
	}
	if (rc < 0 || node->stopping ||
	    loop_now_ns(node->loop) - watch->changed_ns <
		    (watch->seen.running ? COLLECTOR_PRESUMED_DEAD_NS : half_interval_ns))
		return rc;
	rc = ops_gc(node, node->config.gc_grace_ns, false, &report, NULL, err);
	if (rc == 0 && report.freed_bytes)
		diag_info("gc freed %s", size_text(report.freed_bytes).text);
	return rc;
}

static void collect_on_schedule(void *arg)
{
	struct node *node = arg;
	struct deadline no_deadline = { 0 };
	struct watch watch = { 0 };
	struct err err;

	/* A full store is reported only to a fiber that has a deadline. Other fibers retry for ever. */
	fiber_set_deadline(&no_deadline);
	while (!node->stopping) {
		if (wait_and_collect(node, &watch, &err) < 0)
			diag_warn("the scheduled gc failed: %s", err.text);
	}
	fiber_set_deadline(NULL);
}

void gc_schedule_start(struct node *node)
{
	if (node->config.gc_interval_ns)
		fiber_start(node->loop, collect_on_schedule, node);
}
