#include "blkd/volume/committer.h"

#include <string.h>

#include "base/check.h"
#include "base/diag.h"
#include "blkd/volume/commit.h"
#include "blkd/volume/own_record.h"
#include "blkd/volume/ownership.h"

enum {
	DEFAULT_SLOTS = 256,
	OVERDUE_IN_OUTAGE_MAX = 256,
	STARTS_PER_TURN = 32
};
#define SLOT_NS (2 * NS_PER_S)
#define NEVER UINT64_MAX
#define COMMIT_GAP_NS NS_PER_S
#define FORK_DELAY_NS (10 * NS_PER_S)
#define RETRY_MIN_NS (500 * NS_PER_MS)

enum commit_class {
	COMMIT_HURRIED, /* a guest's flush or a command waits for it */
	COMMIT_ROUTINE,
	COMMIT_CLASSES
};

static const struct fair_share shares[COMMIT_CLASSES] = {
	[COMMIT_HURRIED] = { .assured = 8, .most = FAIR_WHOLE },
	[COMMIT_ROUTINE] = { .assured = 2, .most = 6 },
};

/* One run of a volume's committer. */
struct round {
	struct volume *volume;
	struct fair_grant slot;
	struct timer slot_timer;
	bool is_overdue; /* it goes on without a slot */
};

static bool is_unused(const struct volume *volume)
{
	return !volume->attachment && !volume->users;
}

/* A fork's first commit waits a while, so that attaching it at once needs no store call. */
static uint64_t commit_due_ns(const struct volume *volume)
{
	uint64_t interval_ns = volume->node->config.checkpoint_interval_ns, due_ns = NEVER;
	bool is_new = volume->head.state == HEAD_PENDING;

	if (!volume_has_head(volume) || volume->state.life == LIFE_CREATING ||
	    attributes_are_reservation(&volume->head.attrs))
		return NEVER;
	if (volume->wanted & WANT_COMMIT || commit_releases(volume->state.commit))
		return 0;
	if (!list_is_empty(&volume->snapshot_changes))
		due_ns = volume->committer.last_commit_ns ? volume->committer.last_commit_ns + COMMIT_GAP_NS
							  : 0;
	if (volume->ephemeral && volume->state.ownership == OWNERSHIP_UNCLAIMED)
		return due_ns;
	if (is_unused(volume) && (!is_new || volume->state.life == LIFE_DETACHING))
		return 0;
	if (is_new && (!interval_ns || interval_ns > FORK_DELAY_NS))
		interval_ns = FORK_DELAY_NS;
	if (volume_is_dirty(volume) && interval_ns && (is_new || !volume->ephemeral))
		due_ns = MIN(due_ns,
			     MAX(volume->dirty_since_ns, volume->committer.last_commit_ns) + interval_ns);
	return due_ns;
}

static bool is_hurried(const struct volume *volume)
{
	return volume_is_being_taken(volume) || volume->wanted & WANT_COMMIT || volume_is_removing(volume);
}

static uint64_t work_due_ns(const struct volume *volume)
{
	bool now = volume_is_being_taken(volume) || volume_is_removing(volume) ||
		   commit_is_in_doubt(volume->state.commit) || volume->wanted & WANT_SPACE ||
		   volume->wanted & WANT_TAKEOVER_CLEARED;

	return MAX(now ? 0 : commit_due_ns(volume), volume->committer.retry_ns);
}

static int start_claim(struct volume *volume, struct err *err)
{
	int rc = log_reserve_unless_failed(volume->node->log, err);

	if (rc < 0 || volume_is_gone(volume))
		return rc;
	/* It may have been set aside during the wait. */
	if (volume->state.ownership != OWNERSHIP_UNCLAIMED)
		return STEP_AGAIN;
	volume_move(volume, EVENT_CLAIM);
	volume_save(volume);
	return STEP_AGAIN;
}

static int clear_takeover_root(struct volume *volume, struct err *err)
{
	int rc = own_record_clear_takeovers(volume->node, err);

	/* A retired node has no holds and no pins. */
	if (rc == 0 || rc == -EPERM)
		rc = log_reserve_unless_failed(volume->node->log, err);
	if (rc < 0)
		return rc;
	volume_unwant(volume, WANT_TAKEOVER_CLEARED);
	volume_save(volume);
	return STEP_AGAIN;
}

static int step_owned(struct volume *volume, bool due, struct err *err)
{
	bool is_check = due && !volume_is_dirty(volume) && !is_unused(volume) &&
			!commit_is_in_doubt(volume->state.commit) && !volume_is_removing(volume);
	int rc = !*volume->etag.text || is_check ? ownership_refresh(volume, err) : 0;

	if (rc != 0 || is_check)
		return rc;
	if (commit_is_in_doubt(volume->state.commit) && !PLANTED("commit in doubt"))
		return ownership_resolve_doubt(volume, err);
	return volume_is_removing(volume) ? commit_removal(volume, err) : commit_volume(volume, err);
}

static int step_without_head(struct volume *volume, struct err *err)
{
	int rc = volume_is_removing(volume) ? 0 : commit_data(volume, err);

	if (rc == 0 && volume_is_removing(volume))
		rc = log_reserve_unless_failed(volume->node->log, err);
	if (rc == 0 && volume_is_removing(volume) && !volume_is_gone(volume))
		volume_drop(volume);
	return rc;
}

static int step(struct volume *volume, struct err *err)
{
	bool due = commit_due_ns(volume) <= loop_now_ns(volume->node->loop);
	unsigned wanted = volume->wanted & (WANT_COMMIT | WANT_SPACE);
	int rc;

	if (volume->state.ownership == OWNERSHIP_ACQUIRING)
		return ownership_acquire(volume, err);
	if (volume->state.ownership == OWNERSHIP_CLAIMING)
		return ownership_claim(volume, err);
	if (volume->wanted & WANT_TAKEOVER_CLEARED)
		return clear_takeover_root(volume, err);
	if (volume->state.ownership == OWNERSHIP_UNCLAIMED && due && !volume_is_removing(volume))
		return start_claim(volume, err);
	if (!due && !(wanted & WANT_SPACE) && !volume_is_removing(volume) &&
	    !commit_is_in_doubt(volume->state.commit))
		return 0;
	volume_unwant(volume, wanted);
	if (volume->state.ownership == OWNERSHIP_OWNED)
		rc = step_owned(volume, due && !(wanted & WANT_SPACE), err);
	else
		rc = step_without_head(volume, err);
	if (rc != 0)
		volume_want(volume, wanted);
	return rc;
}

static void answer_flushes(struct volume *volume)
{
	bool is_lost = volume_is_fenced(volume) || volume_is_gone(volume);
	struct store_flush *flush;

	while ((flush = list_first(&volume->committer.flushes, struct store_flush, link)) &&
	       (is_lost || flush->changes <= volume->committed)) {
		link_remove(&flush->link);
		flush->done(flush, flush->changes <= volume->committed ? 0 : -EIO);
	}
}

static void step_failed(struct volume *volume, const struct err *err)
{
	if (strcmp(volume->failure.text, err->text) != 0)
		diag_error("cannot publish %s: %s; trying again", *volume->name ? volume->name : "an import",
			   err->text);
	volume->committer.retry_ns =
		loop_now_ns(volume->node->loop) + (volume->failure.code ? 8 : 1) * RETRY_MIN_NS;
	volume->failure = *err;
	volume->committer.failures++;
}

static void start_committers(struct node *node);

/*
 * A commit can take any time: it may be large, or need an object that the store refuses. So after SLOT_NS it
 * leaves its slot to the next volume, and goes on without. In an outage that would only pile up commits and
 * their buffers, so then few may do it.
 */
static void slot_expired(struct timer *timer)
{
	struct round *round = container_of(timer, struct round, slot_timer);
	struct node *node = round->volume->node;

	if (PLANTED("unfair queue"))
		return;
	if (bucket_stats(node->bucket)->failing_since_ns &&
	    node->committers.overdue >= OVERDUE_IN_OUTAGE_MAX) {
		timer_start(node->loop, timer, SLOT_NS);
		return;
	}
	COVER("a slow commit left its slot to others");
	round->is_overdue = true;
	node->committers.overdue++;
	fair_release(&round->slot);
	start_committers(node);
}

static void round_end(struct round *round)
{
	struct node *node = round->volume->node;

	timer_stop(node->loop, &round->slot_timer);
	node->committers.overdue -= round->is_overdue;
	fair_release(&round->slot);
	free(round);
}

static void committer(void *arg)
{
	struct round *round = arg;
	struct volume *volume = round->volume;
	struct node *node = volume->node;
	uint64_t commits = node->committers.commits;
	struct err err;
	int rc = STEP_AGAIN;

	fiber_set_owner(volume);
	fiber_set_deadline(&volume->committer.deadline);
	while (rc == STEP_AGAIN && !volume_is_gone(volume)) {
		volume->committer.deadline.cancelled = false;
		rc = step(volume, &err);
		answer_flushes(volume);
	}
	if (rc < 0 && rc != -ECANCELED)
		step_failed(volume, &err);
	else if (!volume_is_gone(volume))
		volume->failure = (struct err){ 0 };
	/* Before anyone is told, so that a node which has reported its work done makes no further request. */
	if (rc >= 0 && (node->committers.commits != commits || volume_is_gone(volume)))
		own_record_settle(node, volume_is_gone(volume));
	volume->committer.round = NULL;
	volume->committer.rounds++;
	round_end(round);
	waitq_wake(&volume->changed);
	committer_review(volume);
	volume_decref(volume);
	start_committers(node);
}

static void start_committers(struct node *node)
{
	struct committers *all = &node->committers;
	struct fair_ticket *ticket;

	while (all->started < STARTS_PER_TURN && (ticket = fair_next(&all->slots))) {
		struct round *round = NEW(struct round);

		if (all->started++ == 0)
			timer_start(node->loop, &all->next_turn, 0);
		round->volume = volume_incref(container_of(ticket, struct volume, committer.queued));
		round->volume->committer.round = round;
		round->slot = fair_take(ticket, 1);
		round->slot_timer.fire = slot_expired;
		timer_start(node->loop, &round->slot_timer, SLOT_NS);
		fiber_start(node->loop, committer, round);
	}
}

static void next_turn_fire(struct timer *timer)
{
	struct node *node = container_of(timer, struct node, committers.next_turn);

	node->committers.started = 0;
	start_committers(node);
}

void committers_init(struct node *node)
{
	node->committers.next_turn.fire = next_turn_fire;
	fair_init(&node->committers.slots,
		  node->config.commit_slots ? node->config.commit_slots : DEFAULT_SLOTS, shares,
		  COMMIT_CLASSES);
}

static void timer_fire(struct timer *timer)
{
	committer_review(container_of(timer, struct volume, committer.timer));
}

void committer_review(struct volume *volume)
{
	struct node *node = volume->node;
	uint64_t due_ns = work_due_ns(volume), now_ns = loop_now_ns(node->loop);

	if (volume_is_gone(volume) || volume->committer.round || !node->started || node->stopping)
		return;
	volume->committer.timer.fire = timer_fire;
	timer_stop(node->loop, &volume->committer.timer);
	if (due_ns > now_ns) {
		fair_withdraw(&volume->committer.queued);
		if (due_ns != NEVER)
			timer_start(node->loop, &volume->committer.timer, due_ns - now_ns);
		return;
	}
	fair_enqueue(&node->committers.slots, &volume->committer.queued,
		     is_hurried(volume) ? COMMIT_HURRIED : COMMIT_ROUTINE, volume);
	start_committers(node);
}

void volume_first_change(struct volume *volume)
{
	volume->dirty_since_ns = loop_now_ns(volume->node->loop);
	committer_review(volume);
}

void volume_amend(struct volume *volume)
{
	volume_changed(volume);
	volume_save(volume);
	committer_review(volume);
}

struct volume *volume_new_empty(struct node *node, const char *name, enum ownership ownership,
				const struct attributes *attrs)
{
	struct volume *volume = volume_new(node, name, ownership,
					   ownership == OWNERSHIP_CLAIMING ? LIFE_CREATING : LIFE_LIVE);
	struct layer *empty = layer_new_root(&node->layers, &(struct map_root){ 0 });

	volume->head = (struct head){ .state = HEAD_PENDING, .attrs = *attrs, .owner_id = node->id };
	STR_SET(volume->head.owner, node->config.name);
	volume->ephemeral = ownership == OWNERSHIP_UNCLAIMED;
	volume_changed(volume);
	volume_set_active(volume, empty);
	layer_decref(&node->layers, empty);
	return volume;
}

void volume_remove_snapshot(struct volume *volume, const struct snapshot *snapshot)
{
	struct snapshot_change *change = snapshot_change_find(volume, snapshot->name);

	if (change && !change->layer)
		return;
	if (change && (!change->offered || volume_is_fenced(volume)))
		snapshot_change_drop(change);
	else
		snapshot_change_add(volume, snapshot, NULL);
	volume_amend(volume);
}

void volume_start_removal(struct volume *volume)
{
	if (volume_is_gone(volume))
		return;
	if ((volume->state.ownership == OWNERSHIP_UNCLAIMED || !volume_has_head(volume)) &&
	    !volume->committer.round && !(volume->wanted & WANT_TAKEOVER_CLEARED)) {
		volume_drop(volume);
		return;
	}
	volume_move(volume, EVENT_REMOVE);
	volume->committer.deadline.cancelled = true;
	volume->committer.retry_ns = 0;
	volume_empty(volume);
	committer_review(volume);
}

void volume_want_space(struct volume *volume)
{
	if (volume->wanted & WANT_SPACE || !volume->active)
		return;
	volume_want(volume, WANT_SPACE);
	committer_review(volume);
}

void volume_flush_to_store(struct volume *volume, struct store_flush *flush)
{
	struct layers *layers = &volume->node->layers;

	if (volume->active->stream->live_blocks + volume->frozen_blocks > layers->packs.pack_blocks)
		pace_hurry(&layers->pace, loop_now_ns(layers->loop));
	flush->changes = volume->changes;
	list_push(&volume->committer.flushes, &flush->link);
	volume_want(volume, WANT_COMMIT);
	committer_review(volume);
}

int volume_wait(struct volume *volume, struct err *err)
{
	uint64_t failures = volume->committer.failures;
	int rc = fiber_wait_until_deadline(&volume->changed, "the store", err);
	const struct bucket_stats *store = bucket_stats(volume->node->bucket);

	if (rc < 0 && err && store->failing_since_ns)
		err_format(err, rc, "%s (%s)", err->text, store->last_error.text);
	if (rc == 0 && volume->committer.failures != failures)
		return err_set(err, volume->failure.code, "%s", volume->failure.text);
	return rc;
}

int volume_wait_durable(struct volume *volume, struct err *err)
{
	uint64_t changes = volume->changes, rounds = volume->committer.rounds + 1;
	int rc = 0;

	/* A round that is under way may have read or written the head before this call. */
	if (volume->committer.round && (!volume_is_dirty(volume) || commit_is_open(volume->state.commit)))
		rounds++;
	volume_want(volume, WANT_COMMIT);
	volume->committer.retry_ns = 0;
	volume->committer.waiters++;
	committer_review(volume_incref(volume));
	while (rc == 0 && !volume_is_fenced(volume) && (volume->committer.round || !volume_is_gone(volume))) {
		/* A series of sandbox snapshots is unused between two of them, and may never be released. */
		bool stays =
			!is_unused(volume) || (volume->head.attrs.is_sandbox && volume->changes > changes);

		if (volume->committed >= changes && stays && !volume_is_gone(volume) &&
		    volume->committer.rounds >= rounds)
			break;
		if (volume->committed < changes)
			rounds = MAX(rounds, volume->committer.rounds + 1);
		/* The round that was under way may have used up the wish for another. */
		if (!volume->committer.round && !(volume->wanted & WANT_COMMIT)) {
			volume_want(volume, WANT_COMMIT);
			committer_review(volume);
		}
		rc = volume_wait(volume, err);
	}
	if (rc == 0 && volume_is_fenced(volume))
		rc = ownership_fenced_error(volume, err);
	else if (rc == 0 && volume->committed < changes)
		rc = err_set(err, -ENOENT, "%s was removed before it reached the store", volume->name);
	volume->committer.waiters--;
	volume_decref(volume);
	return rc;
}
