/*
 * Both ends of a handover are standby attachments, and one rule serves both: the volume goes to the one whose
 * guest runs first. That one claims the offered head by a conditional write, which the other's can then not
 * follow. Each has a fiber that reads the head now and then, and makes the claim when its guest needs the
 * disk.
 */
#include "blkd/ops/standby.h"

#include <string.h>

#include "base/check.h"
#include "base/diag.h"
#include "blkd/fleet/warmer.h"
#include "blkd/schema/heads.h"
#include "blkd/volume/lookup.h"

/* Between reads of the head while no guest runs. An incoming attachment lags this far behind in warming. */
#define IDLE_POLL_NS (250 * NS_PER_MS)
/*
 * A guest that waits for the offer is paused meanwhile. The offer is usually a few round trips away, so the
 * pause between tries is this share of the time that the guest has waited, up to IDLE_POLL_NS.
 */
#define POLLS_PER_WAIT 32
/* A guest that has waited this long may have lost the volume, so each try is followed by a look at the head.
 */
#define LONG_WAIT_NS NS_PER_S

struct watcher {
	struct node *node;
	struct ref_name name;
	uint64_t key; /* of the attachment, which may be freed during any wait */
	enum standby standby;
	uint64_t running_since_ns; /* when it first found the guest running; 0 while it is not */
	uint64_t epoch;		   /* of the head before the guest ran; 0 if that is not known */
	struct warmer *warmer;	   /* NULL for an outgoing attachment, whose node has the data */
};

static struct attachment *find_standby(const struct node *node, const struct ref_name *name, uint64_t key)
{
	struct attachment *attachment = attachment_find(node->io, name);

	return attachment && attachment->key == key && attachment->standby && !attachment->closing &&
			       !node->stopping
		       ? attachment
		       : NULL;
}

static struct attachment *attachment_of(const struct watcher *watcher)
{
	return find_standby(watcher->node, &watcher->name, watcher->key);
}

/* The volume, if this node has yet to release it to a successor, or has claimed it. */
static struct volume *find_handed(const struct node *node, const struct ref_name *name)
{
	struct volume *volume = volume_find(node, name->volume);

	return volume && volume->handover.successor.id ? volume : NULL;
}

/* Gets an incoming attachment ready for the volume as this head has it. */
static void follow(struct watcher *watcher, struct attachment *attachment, const struct head *head)
{
	struct node *node = watcher->node;

	if (!watcher->warmer)
		return;
	if (attachment->server && head->attrs.size_bytes != attachment->size_bytes)
		vhost_server_resize(attachment->server, head->attrs.size_bytes);
	attachment->size_bytes = head->attrs.size_bytes;
	peers_suggest(node->layers.peers, head_is_offer(head) ? head->offered_by : head->owner_id);
	if (!attachment->prefetch && !attachment->skips_hot_set)
		attachment->prefetch =
			prefetch_join(&node->prefetches, &node->layers, &head->hot, &head->root,
				      cache_capacity_bytes(&node->cache) / 2 / BLOCK_BYTES);
	warmer_follow(watcher->warmer, &head->root);
}

/* Gives the attachment a volume that the node holds, unless its release has been sent. */
static int take_local(struct watcher *watcher, struct err *err)
{
	struct node *node = watcher->node;
	int rc = log_reserve(node->log, err);
	struct attachment *attachment = attachment_of(watcher);
	struct volume *volume = find_handed(node, &watcher->name);

	if (rc < 0 || !attachment || !volume || volume->state.ownership != OWNERSHIP_OWNED ||
	    commit_releases(volume->state.commit) || volume_is_orphan(volume))
		return rc;
	if (volume->handover.successor.id != node->id)
		COVER("a handover was taken back before its offer was sent");
	if (volume->handover.successor.id == node->id && watcher->standby == STANDBY_OUTGOING)
		COVER("an offer was taken back");
	diag_info(watcher->standby == STANDBY_INCOMING
			  ? "%s has been handed to this node"
			  : "%s stays on this node, as its handover did not go through",
		  volume->name);
	follow(watcher, attachment, &volume->head);
	attachment->failure = attachment->server ? (struct err){ 0 } : attachment->failure;
	attachment_take_volume(attachment, volume);
	if (watcher->standby == STANDBY_INCOMING) {
		events_add(&node->events,
			   &(struct event){ EVENT_HANDED_OVER, volume->name, .other = node->config.name });
		attachment_announce(attachment, EVENT_ATTACHED);
	} else {
		attachment_announce(attachment, EVENT_TAKEN_BACK);
	}
	committer_review(volume);
	return 0;
}

/* No guest can want the volume elsewhere if it had none, or if this node has claimed it already. */
static bool is_uncontested(const struct head *head)
{
	return !head->attached || !head_is_offer(head) || PLANTED("eager claim");
}

static bool still_wants(void *watcher, const struct head *head)
{
	const struct attachment *attachment = attachment_of(watcher);

	return attachment && (attachment_is_running(attachment) || is_uncontested(head));
}

static int claim(struct watcher *watcher, struct err *err)
{
	struct claimant claimant = { watcher->standby, still_wants, watcher };
	struct volume *volume;
	int rc = volume_claim(watcher->node, watcher->name.volume, &claimant, &volume, err);

	if (!volume)
		return rc;
	rc = take_local(watcher, err);
	/* If the attachment was closed meanwhile, nothing is left to keep the volume for. */
	if (!attachment_find(watcher->node->io, &watcher->name) &&
	    log_reserve_unless_failed(watcher->node->log, NULL) == 0 && !volume_is_gone(volume)) {
		volume->handover.successor = (struct successor){ 0 };
		volume_save(volume);
	}
	volume_done(volume);
	return rc;
}

static void give_up(struct node *node, const struct ref_name *name, uint64_t key)
{
	struct attachment *attachment =
		log_reserve_unless_failed(node->log, NULL) == 0 ? find_standby(node, name, key) : NULL;

	if (!attachment)
		return;
	if (attachment_is_running(attachment))
		diag_error("disconnecting the guest of %s, since another node has claimed the volume",
			   name->volume);
	attachment_close(attachment);
}

void standby_close_if_claimed(struct node *node, const struct ref_name *name)
{
	const struct attachment *attachment = attachment_find(node->io, name);
	uint64_t key = attachment ? attachment->key : 0;
	struct head head;
	struct err err;

	if (attachment && attachment->standby == STANDBY_OUTGOING && !find_handed(node, name) &&
	    head_get(node->bucket, name->volume, &head, NULL, &err) == 0 &&
	    !head_is_left_for(node, &head, STANDBY_OUTGOING))
		give_up(node, name, key);
}

/* An incoming guest's memory no longer fits the disk once another node has taken that since the guest ran. */
static bool has_lost(const struct watcher *watcher, const struct head *head)
{
	return !head_is_left_for(watcher->node, head, watcher->standby) &&
	       (watcher->standby == STANDBY_OUTGOING ||
		(watcher->running_since_ns && watcher->epoch && head->epoch > watcher->epoch));
}

/*
 * An owner that has made no commit since its own claim may have to claim again after a restart. That raises
 * the epoch although no guest has run, so until that commit the epoch says nothing.
 */
static uint64_t settled_epoch(const struct head *head)
{
	return head->offered_by && !head_is_offer(head) ? 0 : head->epoch;
}

/* The node must not hold the volume. */
static int look_at_head(struct watcher *watcher, struct err *err)
{
	struct node *node = watcher->node;
	struct attachment *attachment;
	struct head head;
	int rc = head_get(node->bucket, watcher->name.volume, &head, NULL, err);

	if (!watcher->running_since_ns || !watcher->epoch)
		watcher->epoch = rc == 0 ? settled_epoch(&head) : 0;
	attachment = attachment_of(watcher);
	if (rc < 0 || !attachment)
		return rc;
	if (has_lost(watcher, &head)) {
		give_up(node, &watcher->name, watcher->key);
		return 0;
	}
	if (head.state == HEAD_TOMBSTONE)
		return no_such_volume(watcher->name.volume, err);
	follow(watcher, attachment, &head);
	if (head_is_left_for(node, &head, watcher->standby) && is_uncontested(&head))
		return claim(watcher, err);
	return 0;
}

static uint64_t waited_ns(const struct watcher *watcher)
{
	return loop_now_ns(watcher->node->loop) - watcher->running_since_ns;
}

static int step(struct watcher *watcher, struct err *err)
{
	const struct volume *volume = find_handed(watcher->node, &watcher->name);
	bool is_running = watcher->running_since_ns;
	int rc;

	if (volume)
		return is_running || volume->handover.successor.id == watcher->node->id
			       ? take_local(watcher, err)
			       : 0;
	if (!is_running)
		return look_at_head(watcher, err);
	rc = claim(watcher, err);
	return rc == 0 && waited_ns(watcher) > LONG_WAIT_NS && attachment_of(watcher) &&
			       !find_handed(watcher->node, &watcher->name)
		       ? look_at_head(watcher, err)
		       : rc;
}

static void note_guest(struct watcher *watcher, struct attachment *attachment)
{
	attachment_drop_abandoned(attachment);
	if (!attachment_is_running(attachment))
		watcher->running_since_ns = 0;
	else if (!watcher->running_since_ns)
		watcher->running_since_ns = loop_now_ns(watcher->node->loop);
}

/* `info` shows the failure, unless the attachment cannot even listen. */
static void note_result(struct attachment *attachment, int rc, const struct err *err)
{
	if (rc < 0 && strcmp(attachment->failure.text, err->text) != 0)
		diag_warn("the handover of %s is held up: %s", attachment->name.volume, err->text);
	if (attachment->server)
		attachment->failure = rc < 0 ? *err : (struct err){ 0 };
}

static uint64_t pause_ns(const struct watcher *watcher)
{
	return watcher->running_since_ns ? MIN(NS_PER_MS + waited_ns(watcher) / POLLS_PER_WAIT, IDLE_POLL_NS)
					 : IDLE_POLL_NS;
}

static void watch(void *arg)
{
	AUTO_FREE struct watcher *watcher = arg;
	struct deadline deadline = { 0 }; /* it never expires, but it lets the store's refusals through */
	struct attachment *attachment;
	struct err err;

	fiber_set_deadline(&deadline);
	while ((attachment = attachment_of(watcher))) {
		int rc;

		note_guest(watcher, attachment);
		rc = step(watcher, &err);
		attachment = attachment_of(watcher);
		if (!attachment)
			break;
		note_result(attachment, rc, &err);
		note_guest(watcher, attachment);
		fiber_wait_for(&attachment->changed, pause_ns(watcher));
	}
	attachment = attachment_find(watcher->node->io, &watcher->name);
	warmer_end(watcher->warmer, attachment && attachment->volume);
}

void standby_watch(struct node *node, const struct attachment *attachment)
{
	struct watcher watcher = { node, attachment->name, attachment->key, attachment->standby };

	ASSERT(attachment->standby);
	if (attachment->standby == STANDBY_INCOMING)
		watcher.warmer = warmer_start(&node->layers);
	fiber_start(node->loop, watch, mem_dup(&watcher, sizeof(watcher)));
}
