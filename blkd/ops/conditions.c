/* One timer, which also runs on a read-only node. */
#include "blkd/ops/conditions.h"

#include "blkd/volume/standing.h"

/* Each review visits every volume, like the housekeeper's scan. */
#define REVIEW_NS (250 * NS_PER_MS)

static void compare(struct node *node, bool *announced, bool holds, enum event_type begins,
		    enum event_type ends, const char *reason)
{
	if (holds != *announced)
		events_add(&node->events,
			   &(struct event){ holds ? begins : ends, .reason = holds ? reason : NULL });
	*announced = holds;
}

void conditions_review(struct node *node)
{
	const struct bucket_stats *store = bucket_stats(node->bucket);
	struct standing standing = node_standing(node);
	struct node_conditions *announced = &node->conditions;

	compare(node, &announced->has_outage, store->failing_since_ns != 0, EVENT_OUTAGE, EVENT_OUTAGE_ENDED,
		store->last_error.text);
	compare(node, &announced->cannot_commit, standing.cannot_commit, EVENT_CANNOT_COMMIT,
		EVENT_CAN_COMMIT, standing.problem.text);
	compare(node, &announced->is_cordoned, node_is_cordoned(node), EVENT_CORDONED, EVENT_UNCORDONED,
		NULL);
}

static void review_fire(struct timer *timer)
{
	struct node *node = container_of(timer, struct node, conditions.review);

	conditions_review(node);
	if (!node->stopping)
		timer_start(node->loop, timer, REVIEW_NS);
}

void conditions_start(struct node *node)
{
	node->conditions.review.fire = review_fire;
	review_fire(&node->conditions.review);
}
