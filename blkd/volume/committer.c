/* When a volume's committer runs, and how commands and flushes wait for it. step.c has what it does. */
#include "blkd/volume/committer.h"

#include <string.h>

#include "base/check.h"
#include "base/diag.h"
#include "blkd/volume/announce.h"
#include "blkd/volume/own_record.h"
#include "blkd/volume/step.h"

enum {
	/*
	 * Twice the requests that the store gets at once, since a commit spends part of its time on local
	 * work.
	 */
	DEFAULT_SLOTS = 256,
	/*
	 * With the slots, this bounds the commits, and so the buffers, that pile up while the store is away.
	 */
	OVERDUE_IN_OUTAGE_MAX = 256,
	/*
	 * A commit starts by freezing a layer, so thousands that fall due together would make one long turn.
	 */
	STARTS_PER_TURN = 32
};
#define NEVER UINT64_MAX
/* Many round trips to a distant store, so that only a large or stuck commit outlasts its slot. */
#define SLOT_NS (2 * NS_PER_S)
/*
 * Snapshots that nobody waits for share one commit a second, as stores limit the rate of writes to one key.
 */
#define COMMIT_GAP_NS NS_PER_S
/* A new fork is committed after this time, so that attaching it at once needs no request to the store. */
#define FORK_DELAY_NS (10 * NS_PER_S)
/* The bucket retries transient failures itself, so a failure that comes here twice is likely to last. */
#define FIRST_RETRY_NS (500 * NS_PER_MS)
#define RETRY_NS (4 * NS_PER_S)

enum commit_class {
	COMMIT_HURRIED, /* a guest's flush or a command waits for it */
	COMMIT_ROUTINE,
	COMMIT_CLASSES
};

/* In 32nds of the slots. Routine commits leave most of them free, so that a hurried one starts at once. */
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

/* When the next commit is due: 0 for now, or NEVER. The first rule that applies decides. */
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
	/*
	 * A volume that nothing uses is released at once, unless it is a new fork that may be about to be
	 * attached.
	 */
	if (volume_is_unused(volume) && (!is_new || volume->state.life == LIFE_DETACHING))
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
	if (!volume->failure.code)
		announce_failure(volume, err);
	volume->committer.retry_ns =
		loop_now_ns(volume->node->loop) + (volume->failure.code ? RETRY_NS : FIRST_RETRY_NS);
	volume->failure = *err;
	volume->committer.failures++;
}

static void clear_failure(struct volume *volume)
{
	if (volume->failure.code && volume_has_head(volume))
		announce_failure(volume, NULL);
	volume->failure = (struct err){ 0 };
}

static void start_committers(struct node *node);

/*
 * A commit can take any time: it may be large, or need an object that the store refuses. So after SLOT_NS it
 * leaves its slot to the next volume, and goes on without one. In an outage that would only pile up commits
 * and their buffers, so then only a limited number may do it.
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
		rc = commit_step(volume, commit_due_ns(volume) <= loop_now_ns(node->loop), &err);
		answer_flushes(volume);
	}
	if (rc < 0 && rc != -ECANCELED)
		step_failed(volume, &err);
	else if (!volume_is_gone(volume))
		clear_failure(volume);
	/*
	 * This comes before the waiters wake, so that a command which has returned causes no further request.
	 */
	if (rc >= 0 && (node->committers.commits != commits || volume_is_gone(volume)))
		own_record_settle(node, volume_is_gone(volume));
	volume->committer.round = NULL;
	volume->committer.served = (struct ticket){ volume->committed, volume->committer.tickets_checked };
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

	ASSERT_ON_LOOP(node->loop);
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

	ASSERT(volume_is_dirty(volume));
	/* A commit of more than one pack would otherwise yield to the very guest that waits for it. */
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
	int rc = node_wait_for_store(volume->node, &volume->changed, err);

	if (rc == 0 && volume->committer.failures != failures)
		return err_set(err, volume->failure.code, "%s", volume->failure.text);
	return rc;
}

/* Whether the holder of the ticket has nothing more to wait for, because it is served or never will be. */
static bool is_answered(const struct volume *volume, struct ticket ticket)
{
	const struct committer *committer = &volume->committer;

	if (volume_is_fenced(volume) || volume_is_gone(volume))
		return volume_is_fenced(volume) || !committer->round;
	if (committer->served.changes < ticket.changes || committer->served.number < ticket.number)
		return false;
	/* An unused volume has yet to be released, unless it is a series that has been taken again since. */
	return !volume_is_unused(volume) ||
	       (volume->head.attrs.is_sandbox && volume->changes > ticket.changes);
}

int volume_wait_durable(struct volume *volume, struct err *err)
{
	struct ticket ticket = { volume->changes, ++volume->committer.tickets_issued };
	int rc = 0;

	volume_want(volume, WANT_COMMIT);
	volume->committer.retry_ns = 0;
	volume->committer.waiters++;
	committer_review(volume_incref(volume));
	while (rc == 0 && !is_answered(volume, ticket)) {
		/* The last round may have committed without releasing, so ask for another. */
		if (!volume->committer.round && !(volume->wanted & WANT_COMMIT)) {
			volume_want(volume, WANT_COMMIT);
			committer_review(volume);
		}
		rc = volume_wait(volume, err);
	}
	if (rc == 0 && volume_is_fenced(volume))
		rc = ownership_fenced_error(volume, err);
	else if (rc == 0 && volume->committed < ticket.changes)
		rc = err_set(err, -ENOENT, "%s was removed before it reached the store", volume->name);
	volume->committer.waiters--;
	volume_decref(volume);
	return rc;
}
