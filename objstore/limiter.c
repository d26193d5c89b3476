/* Hands out slots and retry credit, on the loop's thread. A wait for a slot fails only at the deadline. */
#include "objstore/limiter.h"

enum {
	/* Each request in flight needs a connection, and s3/http.c keeps this many open. */
	DEFAULT_SLOTS = 128,
	/* The largest burst of retries that a lane can send when a healthy store begins to fail. */
	CREDIT_MAX = 32,
	/* Time alone refills a lane this far, so that a quiet node retries a few failures without delay. */
	CREDIT_AT_REST = 8,
	/* Each answer releases two retries, so after an outage their rate doubles with each round trip. */
	CREDIT_PER_ANSWER = 2,
};
/* During an outage each lane sends five retries a second. */
#define REFILL_NS (200 * NS_PER_MS)
/* The backoff doubles between these. The upper bounds how long a request sleeps after an outage ends. */
#define BACKOFF_FIRST_NS (50 * NS_PER_MS)
#define BACKOFF_MAX_NS (2 * NS_PER_S)

/*
 * In 32nds of the slots. Of the default 128, requests that someone waits for are assured 40, read-ahead and
 * uploads 4 each, and background work one, so that none starves. Uploads may use at most 64, as their
 * requests are large, and background work 32.
 */
static const struct fair_share slot_shares[BUCKET_PRIORITIES] = {
	[BUCKET_DEMAND] = { .assured = 10, .most = FAIR_WHOLE },
	[BUCKET_PREFETCH] = { .assured = 1, .most = FAIR_WHOLE },
	[BUCKET_BULK] = { .assured = 1, .most = 16 },
	[BUCKET_BACKGROUND] = { .assured = 0, .most = 8 },
};

/* A request that failed once is likelier to succeed than those that keep failing, so it goes first. */
enum retry_class {
	RETRY_FIRST,
	RETRY_LATER,
	RETRY_CLASSES
};

static const struct fair_share retry_shares[RETRY_CLASSES];

struct slot_waiter {
	struct fair_ticket ticket;
	struct fair_grant *slot;
	struct waitq admitted;
};

static void admit(struct limiter *limiter)
{
	for (struct fair_ticket *ticket; (ticket = fair_next(&limiter->slots));) {
		struct slot_waiter *slot_waiter = container_of(ticket, struct slot_waiter, ticket);

		*slot_waiter->slot = fair_take(ticket, 1);
		waitq_wake(&slot_waiter->admitted);
	}
}

static int acquire(struct limiter *limiter, enum bucket_priority priority, struct fair_grant *slot,
		   bool may_wait)
{
	struct slot_waiter slot_waiter = { .slot = slot };
	int rc = 0;

	fair_enqueue(&limiter->slots, &slot_waiter.ticket, priority, fiber_owner());
	admit(limiter);
	while (rc == 0 && fair_is_waiting(&slot_waiter.ticket))
		rc = may_wait ? fiber_wait_until_deadline(&slot_waiter.admitted, "the store", NULL) : -EBUSY;
	fair_withdraw(&slot_waiter.ticket);
	return rc;
}

int limiter_acquire(struct limiter *limiter, enum bucket_priority priority, struct fair_grant *slot)
{
	return acquire(limiter, priority, slot, true);
}

bool limiter_try_acquire(struct limiter *limiter, enum bucket_priority priority, struct fair_grant *slot)
{
	return acquire(limiter, priority, slot, false) == 0;
}

void limiter_release(struct limiter *limiter, struct fair_grant *slot)
{
	fair_release(slot);
	admit(limiter);
}

static void lane_spend(struct retry_lane *lane)
{
	for (struct fair_ticket *ticket; lane->credit > 0 && (ticket = fair_next(&lane->turns));) {
		struct bucket_retry *retry = container_of(ticket, struct bucket_retry, ticket);
		struct fair_grant turn = fair_take(ticket, 1);

		fair_release(&turn);
		lane->credit--;
		retry->ready(retry);
	}
	if (lane->credit < CREDIT_AT_REST && !timer_is_running(&lane->refill))
		timer_start(lane->loop, &lane->refill, REFILL_NS);
}

static void lane_refill(struct timer *timer)
{
	struct retry_lane *lane = container_of(timer, struct retry_lane, refill);

	lane->credit++;
	lane_spend(lane);
}

void limiter_record_answer(struct limiter *limiter, enum direction direction)
{
	for (size_t priority = 0; priority < BUCKET_PRIORITIES; priority++) {
		struct retry_lane *lane = &limiter->lanes[direction][priority];

		lane->credit = MIN(lane->credit + CREDIT_PER_ANSWER, CREDIT_MAX);
		lane_spend(lane);
	}
}

static void backoff_over(struct timer *timer)
{
	struct bucket_retry *retry = container_of(timer, struct bucket_retry, backoff);

	fair_enqueue(&retry->lane->turns, &retry->ticket, retry->failures == 1 ? RETRY_FIRST : RETRY_LATER,
		     retry->owner);
	lane_spend(retry->lane);
}

void limiter_pace_retry(struct limiter *limiter, enum direction direction, enum bucket_priority priority,
			struct bucket_retry *retry)
{
	struct retry_lane *lane = &limiter->lanes[direction][priority];
	uint64_t span_ns = MIN(BACKOFF_FIRST_NS << MIN(retry->failures - 1, 16), BACKOFF_MAX_NS);

	limiter_cancel_retry(retry);
	retry->lane = lane;
	retry->backoff.fire = backoff_over;
	/*
	 * A random delay in the span's upper half keeps requests that failed together from retrying together.
	 */
	timer_start(lane->loop, &retry->backoff, span_ns / 2 + loop_random_u64(lane->loop) % (span_ns / 2));
}

void limiter_cancel_retry(struct bucket_retry *retry)
{
	if (retry->lane)
		timer_stop(retry->lane->loop, &retry->backoff);
	fair_withdraw(&retry->ticket);
}

void limiter_init(struct limiter *limiter, struct loop *loop, unsigned slots)
{
	fair_init(&limiter->slots, slots ? slots : DEFAULT_SLOTS, slot_shares, BUCKET_PRIORITIES);
	for (size_t direction = 0; direction < DIRECTIONS; direction++) {
		for (size_t priority = 0; priority < BUCKET_PRIORITIES; priority++) {
			struct retry_lane *lane = &limiter->lanes[direction][priority];

			*lane = (struct retry_lane){ .loop = loop,
						     .credit = CREDIT_AT_REST,
						     .refill.fire = lane_refill };
			fair_init(&lane->turns, RETRY_CLASSES, retry_shares, RETRY_CLASSES);
		}
	}
}

void limiter_stop(struct limiter *limiter)
{
	fair_free(&limiter->slots);
	for (size_t direction = 0; direction < DIRECTIONS; direction++) {
		for (size_t priority = 0; priority < BUCKET_PRIORITIES; priority++) {
			struct retry_lane *lane = &limiter->lanes[direction][priority];

			timer_stop(lane->loop, &lane->refill);
			fair_free(&lane->turns);
		}
	}
}
