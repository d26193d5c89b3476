/* Slots and retry credit for requests to the store. On the loop's thread; only patience can fail a wait. */
#include "objstore/gate.h"

enum {
	SLOTS_ASSURED = 4, /* for each priority, so that a flood of reads cannot stop uploads */
	SLOTS_SHARED = 120,
	SLOTS_BACKGROUND = 88, /* the rest is for demand alone */
	SLOTS_BULK = 32,
	CREDIT_MAX = 32,
	CREDIT_AT_REST = 8,
	CREDIT_PER_ANSWER = 2,
};
#define TRICKLE_NS (200 * NS_PER_MS)
#define BACKOFF_FIRST_NS (50 * NS_PER_MS)
#define BACKOFF_MAX_NS (2 * NS_PER_S)
#define NAP_MAX_NS (100 * NS_PER_MS)

struct ticket {
	struct link link; /* listed until granted */
	struct waitq granted;
};

static int ticket_wait(struct ticket *ticket, struct err *err)
{
	int rc = 0;

	while (rc == 0 && link_is_listed(&ticket->link))
		rc = fiber_wait_patiently(&ticket->granted, "the store", err);
	link_remove(&ticket->link);
	return rc;
}

static void grant_first(struct list *waiting)
{
	waitq_wake(&list_pop(waiting, struct ticket, link)->granted);
}

static bool has_slot(const struct gate *gate, enum bucket_priority priority)
{
	const unsigned *used = gate->in_flight;
	unsigned total = used[BUCKET_DEMAND] + used[BUCKET_PREFETCH] + used[BUCKET_BULK];

	if (used[priority] < SLOTS_ASSURED)
		return true;
	if (priority == BUCKET_BULK && used[priority] >= SLOTS_BULK)
		return false;
	return total < (priority == BUCKET_DEMAND ? SLOTS_SHARED : SLOTS_BACKGROUND);
}

bool gate_try_enter(struct gate *gate, enum bucket_priority priority)
{
	if (!has_slot(gate, priority))
		return false;
	gate->in_flight[priority]++;
	return true;
}

int gate_enter(struct gate *gate, enum bucket_priority priority, struct err *err)
{
	AUTO_FREE struct ticket *ticket = NULL;

	if (gate_try_enter(gate, priority))
		return 0;
	ticket = NEW(struct ticket);
	list_push(&gate->waiting[priority], &ticket->link);
	return ticket_wait(ticket, err);
}

void gate_leave(struct gate *gate, enum bucket_priority priority)
{
	gate->in_flight[priority]--;
	for (enum bucket_priority next = 0; next < BUCKET_PRIORITIES; next++) {
		while (!list_is_empty(&gate->waiting[next]) && gate_try_enter(gate, next))
			grant_first(&gate->waiting[next]);
	}
}

static void lane_spend(struct retry_lane *lane)
{
	for (; lane->credit > 0 && !list_is_empty(&lane->waiting); lane->credit--)
		grant_first(&lane->waiting);
	if (lane->credit < CREDIT_AT_REST && !timer_is_running(&lane->trickle))
		timer_start(lane->loop, &lane->trickle, TRICKLE_NS);
}

static void lane_trickle(struct timer *timer)
{
	struct retry_lane *lane = container_of(timer, struct retry_lane, trickle);

	lane->credit++;
	lane_spend(lane);
}

void gate_note_answer(struct gate *gate, enum direction direction)
{
	for (size_t priority = 0; priority < BUCKET_PRIORITIES; priority++) {
		struct retry_lane *lane = &gate->lanes[direction][priority];

		lane->credit = MIN(lane->credit + CREDIT_PER_ANSWER, CREDIT_MAX);
		lane_spend(lane);
	}
}

static int back_off(struct loop *loop, unsigned failures, struct err *err)
{
	uint64_t span_ns = MIN(BACKOFF_FIRST_NS << MIN(failures - 1, 16), BACKOFF_MAX_NS);
	uint64_t due_ns = loop_now_ns(loop) + span_ns / 2 + loop_random_u64(loop) % (span_ns / 2);

	while (loop_now_ns(loop) < due_ns) {
		int rc = fiber_check_patience("the store", err);

		if (rc < 0)
			return rc;
		fiber_sleep(MIN(due_ns - loop_now_ns(loop), fiber_patience() ? NAP_MAX_NS : UINT64_MAX));
	}
	return 0;
}

int gate_pace_retry(struct gate *gate, enum direction direction, enum bucket_priority priority,
		    unsigned failures, struct err *err)
{
	struct retry_lane *lane = &gate->lanes[direction][priority];
	AUTO_FREE struct ticket *ticket = NEW(struct ticket);
	int rc = back_off(lane->loop, failures, err);

	if (rc < 0)
		return rc;
	/* A request that failed once is likelier to succeed than those that keep failing. */
	if (failures == 1)
		list_push_front(&lane->waiting, &ticket->link);
	else
		list_push(&lane->waiting, &ticket->link);
	lane_spend(lane);
	return ticket_wait(ticket, err);
}

void gate_init(struct gate *gate, struct loop *loop)
{
	for (size_t direction = 0; direction < DIRECTIONS; direction++) {
		for (size_t priority = 0; priority < BUCKET_PRIORITIES; priority++)
			gate->lanes[direction][priority] = (struct retry_lane){
				.loop = loop, .credit = CREDIT_AT_REST, .trickle.fire = lane_trickle
			};
	}
}

void gate_stop(struct gate *gate)
{
	for (size_t direction = 0; direction < DIRECTIONS; direction++) {
		for (size_t priority = 0; priority < BUCKET_PRIORITIES; priority++) {
			struct retry_lane *lane = &gate->lanes[direction][priority];

			timer_stop(lane->loop, &lane->trickle);
		}
	}
}
