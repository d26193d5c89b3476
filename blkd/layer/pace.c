/*
 * Beside busy guests, packs are filled one at a time, and each is followed by a pause in proportion to
 * what it took. That scales with the machine, and leaves the store's latency out of it.
 */
#include "blkd/layer/pace.h"

#include "base/check.h"

#define URGENT_NS (2 * NS_PER_S)
#define YIELD_MAX_NS (60 * NS_PER_S) /* which bounds what pacing adds to the time not yet durable */
#define SAMPLE_NS (10 * NS_PER_MS)
#define BUSY_WORK_PER_S 2000
#define BUSY_LINGERS_NS (250 * NS_PER_MS) /* a guest that an upload has stalled looks idle */
#define PAUSE_MAX_NS (100 * NS_PER_MS)
#define PAUSE_PER_FILL 12

static uint64_t now_ns(void)
{
	return loop_now_ns(fiber_loop());
}

void pace_hurry(struct pace *pace, uint64_t at_ns)
{
	pace->urgent_until_ns = at_ns + URGENT_NS;
}

static bool must_yield(struct pace *pace)
{
	uint64_t since_ns = now_ns() - pace->sampled_ns;

	if (since_ns >= SAMPLE_NS) {
		if (pace->guest_work - pace->sampled_work >= since_ns / (NS_PER_S / BUSY_WORK_PER_S))
			pace->busy_until_ns = now_ns() + BUSY_LINGERS_NS;
		pace->sampled_ns = now_ns();
		pace->sampled_work = pace->guest_work;
	}
	return (now_ns() < pace->busy_until_ns && now_ns() >= pace->urgent_until_ns &&
		now_ns() - pace->backlog_since_ns < YIELD_MAX_NS) ||
	       ONE_TIME_IN(8);
}

int pace_begin_fill(struct pace *pace, uint64_t *began_ns, struct err *err)
{
	while (must_yield(pace) && (pace->filling || now_ns() < pace->next_fill_ns)) {
		int rc = fiber_check_deadline("its turn to upload", err);

		if (rc < 0)
			return rc;
		fiber_sleep(pace->filling ? SAMPLE_NS : MIN(pace->next_fill_ns - now_ns(), SAMPLE_NS));
	}
	*began_ns = pace->filling++ ? 0 : now_ns();
	return 0;
}

void pace_end_fill(struct pace *pace, uint64_t began_ns)
{
	if (--pace->filling == 0 && began_ns)
		pace->next_fill_ns = now_ns() + MIN((now_ns() - began_ns) * PAUSE_PER_FILL, PAUSE_MAX_NS);
}

void pace_add_backlog(struct pace *pace, uint64_t packs)
{
	if (!pace->backlog_packs)
		pace->backlog_since_ns = pace->last_pack_ns = now_ns();
	pace->backlog_packs += packs;
}

/* One long outage must not weigh on writers after it has ended. */
void pace_count_upload(struct pace *pace)
{
	pace->pack_ns = (pace->pack_ns * 31 + MIN(now_ns() - pace->last_pack_ns, NS_PER_S)) / 32;
	pace->last_pack_ns = now_ns();
	pace->backlog_packs--;
}

void pace_drop_backlog(struct pace *pace, uint64_t packs)
{
	pace->backlog_packs -= packs;
}
