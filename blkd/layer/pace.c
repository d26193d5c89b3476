/*
 * While guests are busy, packs are filled one at a time, and each fill is followed by a pause in proportion
 * to the time that it took. So the pause scales with the machine's speed, and not with the store's latency.
 */
#include "blkd/layer/pace.h"

#include "base/check.h"

/* How long one call of pace_hurry lasts. Callers repeat it for as long as they need the room. */
#define URGENT_NS (2 * NS_PER_S)
/* A backlog yields for this long at most, which bounds how much pacing delays durability. */
#define YIELD_MAX_NS (60 * NS_PER_S)
/* Guests are busy if, over a sample of at least 10 ms, their work reaches this rate: 20 requests in 10 ms. */
#define SAMPLE_NS (10 * NS_PER_MS)
#define BUSY_WORK_PER_S 2000
/* A guest that an upload has stalled looks idle, so guests count as busy for a while longer. */
#define BUSY_LINGERS_NS (250 * NS_PER_MS)
/* A fill that was slow because it had to wait must not be followed by a long pause too. */
#define PAUSE_MAX_NS (100 * NS_PER_MS)
/*
 * Filling then takes 1/13 of the time. A longer pause favours guests and delays the checkpoint;
 * docs/performance.md has the aim and the result of `make bench BENCH=pacing`.
 */
#define PAUSE_PER_FILL 12
/*
 * The time for a pack is a moving average over about this many uploads. While uploads yield it is over fewer,
 * so that it soon forgets them when they stop yielding, which is when writers are slowed by it.
 */
#define SAMPLES_MAX 32
#define YIELDING_SAMPLES_MAX 2

static uint64_t now_ns(void)
{
	return loop_now_ns(fiber_loop());
}

void pace_hurry(struct pace *pace, uint64_t at_ns)
{
	pace->urgent_until_ns = at_ns + URGENT_NS;
}

bool pace_are_guests_busy(struct pace *pace)
{
	uint64_t since_ns = now_ns() - pace->sampled_ns;

	if (since_ns >= SAMPLE_NS) {
		if (pace->guest_work - pace->sampled_work >= since_ns / (NS_PER_S / BUSY_WORK_PER_S))
			pace->busy_until_ns = now_ns() + BUSY_LINGERS_NS;
		pace->sampled_ns = now_ns();
		pace->sampled_work = pace->guest_work;
	}
	return now_ns() < pace->busy_until_ns;
}

static bool must_yield(struct pace *pace)
{
	return (pace_are_guests_busy(pace) && now_ns() >= pace->urgent_until_ns &&
		now_ns() - pace->backlog_since_ns < YIELD_MAX_NS) ||
	       ONE_TIME_IN(8);
}

int pace_begin_fill(struct pace *pace, uint64_t *began_ns, struct err *err)
{
	while (must_yield(pace) && (pace->filling || now_ns() < pace->next_fill_ns)) {
		int rc = fiber_check_deadline("its turn to upload", err);

		if (rc < 0)
			return rc;
		pace->samples = MIN(pace->samples, YIELDING_SAMPLES_MAX);
		fiber_sleep(pace->filling ? SAMPLE_NS : MIN(pace->next_fill_ns - now_ns(), SAMPLE_NS));
	}
	/* A fill that starts beside another is not timed, and causes no pause. */
	*began_ns = pace->filling++ ? 0 : now_ns();
	return 0;
}

void pace_end_fill(struct pace *pace, uint64_t began_ns)
{
	ASSERT(pace->filling > 0);
	if (--pace->filling == 0 && began_ns)
		pace->next_fill_ns = now_ns() + MIN((now_ns() - began_ns) * PAUSE_PER_FILL, PAUSE_MAX_NS);
}

void pace_add_backlog(struct pace *pace, uint64_t packs)
{
	if (!pace->backlog_packs)
		pace->backlog_since_ns = pace->last_pack_ns = now_ns();
	pace->backlog_packs += packs;
}

/* A sample counts for one second at most, so that a long outage does not slow writers after it has ended. */
void pace_count_upload(struct pace *pace)
{
	uint64_t sample_ns = MIN(now_ns() - pace->last_pack_ns, NS_PER_S);

	pace->samples = MIN(pace->samples + 1, SAMPLES_MAX);
	pace->pack_ns = (pace->pack_ns * (pace->samples - 1) + sample_ns) / pace->samples;
	pace->last_pack_ns = now_ns();
	pace->backlog_packs--;
}

void pace_drop_backlog(struct pace *pace, uint64_t packs)
{
	ASSERT(pace->backlog_packs >= packs);
	pace->backlog_packs -= packs;
}
