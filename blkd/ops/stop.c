/*
 * The last checkpoint before a stop. It runs on a fiber, while a timer watches the store and decides when to
 * give up.
 */
#include "blkd/ops/stop.h"

#include "base/diag.h"
#include "base/units.h"
#include "blkd/ops/lesson.h"
#include "blkd/volume/lookup.h"
#include "blkd/volume/sweep.h"

/* How often the timer checks the store, and renews the request for uploads at full speed. */
#define REVIEW_NS (100 * NS_PER_MS)
/*
 * Give up once the store has failed for this long. It allows several retries, so a brief failure costs
 * nothing.
 */
#define OUTAGE_NS (5 * NS_PER_S)
/*
 * But go on while uploads have made progress this recently: a store that fails some requests may take others.
 */
#define NO_UPLOAD_NS (2 * NS_PER_S)
enum {
	/*
	 * Each pass sends what guests wrote during the one before. With a busy guest, that would never end.
	 */
	PASSES_MAX = 3,
	/* As many as can commit at once, so that volumes which are stuck do not hold up the others. */
	VOLUMES_AT_ONCE = 256,
	NAMES_SHOWN = 10, /* in the warning, to keep it to one line */
};

struct last_checkpoint {
	struct node *node;
	VEC(struct volume *) volumes; /* of this pass, each with a reference */
	struct deadline deadline;
	struct timer review;
	uint64_t uploaded_bytes, uploaded_ns; /* the store's count, and when it last rose */
	struct err failure;		      /* the first failure */
};

/* Such as the parent of a lesson that was cut short. Other nodes cannot change it until it is released. */
static bool is_held_for_nothing(const struct volume *volume)
{
	return volume_is_unused(volume) && volume->head.state == HEAD_LIVE && !volume->ephemeral &&
	       (volume->state.ownership == OWNERSHIP_ACQUIRING || volume->state.ownership == OWNERSHIP_OWNED);
}

/* An ephemeral volume goes to the store only for the sake of its snapshots. */
static bool is_owed_to_store(const struct volume *volume)
{
	if (volume_is_gone(volume) || !volume_has_head(volume) || volume->state.life == LIFE_CREATING ||
	    attributes_are_reservation(&volume->head.attrs))
		return false;
	return !list_is_empty(&volume->snapshot_changes) || volume->state.life == LIFE_DETACHING ||
	       volume->handover.successor.id || (volume_is_dirty(volume) && !volume->ephemeral) ||
	       is_held_for_nothing(volume);
}

static void review_fire(struct timer *timer)
{
	struct last_checkpoint *last = container_of(timer, struct last_checkpoint, review);
	struct node *node = last->node;
	const struct bucket_stats *store = bucket_stats(node->bucket);
	uint64_t now_ns = loop_now_ns(node->loop);

	if (store->bytes_up != last->uploaded_bytes) {
		last->uploaded_bytes = store->bytes_up;
		last->uploaded_ns = now_ns;
	}
	if (store->failing_since_ns && now_ns - store->failing_since_ns >= OUTAGE_NS &&
	    now_ns - last->uploaded_ns >= NO_UPLOAD_NS) {
		err_format(&last->failure, -EAGAIN, "the store has been failing for %s: %s",
			   duration_text(now_ns - store->failing_since_ns).text, store->last_error.text);
		last->deadline.cancelled = true;
		return;
	}
	pace_hurry(&node->layers.pace, now_ns);
	timer_start(node->loop, timer, REVIEW_NS);
}

/* One volume's failure does not end the wait for the others. */
static int checkpoint_one(void *arg, size_t index, struct err *err)
{
	struct last_checkpoint *last = arg;
	struct volume *volume = last->volumes.items[index];
	struct err failure;
	int rc = fiber_check_deadline("the store", err);

	if (rc < 0 || !is_owed_to_store(volume))
		return rc;
	rc = volume_wait_durable(volume, &failure);
	if (rc == -ETIMEDOUT || rc == -ECANCELED)
		return rc;
	if (rc < 0 && !volume_is_gone(volume) && !last->failure.code)
		err_format(&last->failure, rc, "%s: %s", volume->name, failure.text);
	return 0;
}

static int checkpoint_all(struct last_checkpoint *last, struct err *err)
{
	int rc;

	last->volumes.len = 0;
	list_each(volume, &last->node->volumes, struct volume, link) {
		if (is_owed_to_store(volume))
			vec_push(&last->volumes, volume_incref(volume));
	}
	rc = fiber_each(last->volumes.len, VOLUMES_AT_ONCE, checkpoint_one, last, err);
	for (size_t i = 0; i < last->volumes.len; i++)
		volume_decref(last->volumes.items[i]);
	return rc;
}

int node_checkpoint_last(struct node *node, uint64_t timeout_ns, struct err *err)
{
	uint64_t now_ns = loop_now_ns(node->loop);
	struct last_checkpoint last = {
		.node = node,
		.deadline.at_ns = now_ns + MIN(timeout_ns, UINT64_MAX - now_ns),
		.review.fire = review_fire,
		.uploaded_ns = now_ns,
	};
	struct deadline *before = fiber_set_deadline(&last.deadline);
	int rc = 0;

	review_fire(&last.review);
	lessons_pause(node);
	for (int pass = 0; pass < PASSES_MAX && rc == 0; pass++)
		rc = checkpoint_all(&last, err);
	/* A sweep that is cut short may leave a name that can never be used again. */
	if (rc == 0)
		sweep_wait(node, NULL);
	timer_stop(node->loop, &last.review);
	fiber_set_deadline(before);
	free(last.volumes.items);
	if (rc == -ETIMEDOUT)
		return err_set(err, rc, "it took longer than the --stop-timeout of %s",
			       duration_text(timeout_ns).text);
	return last.failure.code ? err_set(err, last.failure.code, "%s", last.failure.text) : rc;
}

void node_log_unsent(struct node *node)
{
	AUTO_BUF struct buf names = { 0 };
	struct node_status status;
	size_t count = 0;

	list_each(volume, &node->volumes, struct volume, link) {
		if (is_owed_to_store(volume) && count++ < NAMES_SHOWN)
			buf_printf(&names, "%s%s", count > 1 ? ", " : "", volume->name);
	}
	if (count > NAMES_SHOWN)
		buf_printf(&names, " and %zu more", count - NAMES_SHOWN);
	ops_status(node, &status);
	if (count)
		diag_warn("the store lacks changes to %.*s; %s of writes are only in the data directory, "
			  "so keep it and start blkd again to upload them",
			  (int)names.len, (const char *)names.data, size_text(status.unsent_bytes).text);
	else if (status.unsent_bytes)
		diag_info("%s of writes to volumes that are not checkpointed, such as ephemeral ones, "
			  "are only in the data directory",
			  size_text(status.unsent_bytes).text);
}
