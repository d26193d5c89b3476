/* One fiber makes the test, so any number of callers share it. */
#include "blkd/volume/traits.h"

static void test_store(void *arg)
{
	struct node *node = arg;
	struct known_traits *traits = &node->traits;
	struct deadline deadline = { 0 }; /* it never expires, but it lets the store's refusals through */
	struct store_traits found;

	fiber_set_deadline(&deadline);
	traits->state = bucket_find_traits(node->bucket, &found, &traits->failure) == 0 ? TRAITS_KNOWN
											: TRAITS_UNKNOWN;
	if (traits->state == TRAITS_KNOWN)
		traits->found = found;
	waitq_wake(&traits->changed);
}

static void start_test(struct node *node)
{
	if (node->traits.state != TRAITS_UNKNOWN)
		return;
	node->traits.state = TRAITS_TESTING;
	fiber_start(node->loop, test_store, node);
}

int traits_wait(struct node *node, struct err *err)
{
	const struct known_traits *traits = &node->traits;
	int rc = 0;

	start_test(node);
	while (rc == 0 && traits->state == TRAITS_TESTING)
		rc = node_wait_for_store(node, &node->traits.changed, err);
	return rc == 0 && traits->state == TRAITS_UNKNOWN
		       ? err_set(err, traits->failure.code, "%s", traits->failure.text)
		       : rc;
}

bool traits_allow_revival(struct node *node, const char *name)
{
	if (!name_is_generated(name))
		return false;
	start_test(node);
	return !node->traits.found.refuses_missing;
}
