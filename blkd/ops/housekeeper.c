/*
 * One fiber scans the node's volumes for those that have expired or are due for an automatic snapshot. Each
 * such chore runs on a fiber of its own, so a slow one delays no other. The scan also starts forks' lessons.
 */
#include "blkd/ops/housekeeper.h"
#include "base/diag.h"
#include "base/units.h"
#include "blkd/io/attachment.h"
#include "blkd/ops/automatic.h"
#include "blkd/ops/cache_pin_review.h"
#include "blkd/ops/expiry.h"
#include "blkd/ops/gc_schedule.h"
#include "blkd/ops/lesson.h"
#include "blkd/ops/sandbox_internal.h"
#include "blkd/volume/snapshot_change.h"

/* Between scans. A shorter tick is more punctual, but each scan visits every volume. */
#define TICK_NS (250 * NS_PER_MS)
/* After a restart, an attached volume does not expire for this long, so that its guest can reconnect. */
#define RECONNECT_NS (60 * NS_PER_S)
/* Likewise after a guest has disconnected: blkvm may hang up, and then takes up to 3 s to connect again. */
#define REDIAL_NS (10 * NS_PER_S)
enum {
	/*
	 * At once. It bounds the fibers when many volumes are due together, and is enough to fill the
	 * commits' slots.
	 */
	CHORES_MAX = 512,
	CHORES_PER_TURN = 32 /* starting more would hold up guests */
};

/* A read-only attachment is not linked to its volume, and can be found only by name. */
static const struct attachment *attachment_of(const struct volume *volume)
{
	struct ref_name name = { "" };

	STR_SET(name.volume, volume->name);
	return volume->attachment ? volume->attachment : attachment_find(volume->node->io, &name);
}

static void defer_expiry(struct volume *volume, uint64_t for_ns)
{
	volume->upkeep.spared_until_ns =
		MAX(volume->upkeep.spared_until_ns, loop_now_ns(volume->node->loop) + for_ns);
}

static bool is_connected(const struct volume *volume)
{
	return attachment_status(attachment_of(volume)).connections;
}

/* A guest that keeps being disconnected for faults and reconnecting may never be connected during a scan. */
static bool has_just_left(const struct volume *volume)
{
	uint64_t left_ns = attachment_status(attachment_of(volume)).last_left_ns;

	return left_ns && loop_now_ns(volume->node->loop) < left_ns + REDIAL_NS;
}

static bool is_in_use(const struct volume *volume)
{
	return volume->users || volume->committer.waiters || is_connected(volume) || has_just_left(volume);
}

static bool has_expired(const struct volume *volume)
{
	uint64_t expires_unix_ns = volume->head.attrs.settings.expires_unix_ns;

	return expires_unix_ns && expires_unix_ns <= loop_wall_ns(volume->node->loop) &&
	       volume->upkeep.spared_until_ns <= loop_now_ns(volume->node->loop) && !is_in_use(volume);
}

static bool snapshot_is_due(struct volume *volume)
{
	uint64_t every_ns = volume->head.attrs.settings.snapshot_every_ns,
		 now_ns = loop_now_ns(volume->node->loop);

	if (!every_ns || !volume->attachment)
		return false;
	if (!volume->upkeep.auto_snapshot_ns)
		volume->upkeep.auto_snapshot_ns = now_ns;
	return volume->lsn != volume->upkeep.auto_snapshot_lsn &&
	       now_ns - volume->upkeep.auto_snapshot_ns >= every_ns;
}

static int remove_expired(struct volume *volume, const struct ref_name *name, struct err *err)
{
	uint64_t snapshots = volume_snapshot_count(volume),
		 expires_unix_ns = volume->head.attrs.settings.expires_unix_ns;
	int rc = ops_remove(volume->node, name, 1, true, true, err);

	if (rc == 0)
		expiry_report(volume->node, name->volume, snapshots, expires_unix_ns);
	return rc;
}

static void do_chore(void *arg)
{
	struct volume *volume = arg;
	struct ref_name name = { "" };
	struct err err;
	int rc = 0;

	STR_SET(name.volume, volume->name);
	if (volume->active && has_expired(volume))
		rc = remove_expired(volume, &name, &err);
	else if (volume->active && snapshot_is_due(volume))
		rc = automatic_take(volume, &err);
	volume->node->chores--;
	waitq_wake(&volume->node->chore_ended);
	if (rc < 0) {
		diag_warn("%s: %s", name.volume, err.text);
		/* Back off, or the next scan would repeat the failure and its log line. */
		fiber_sleep(10 * NS_PER_S);
	}
	volume->upkeep.is_busy = false;
	volume_decref(volume);
}

static bool has_chore(struct volume *volume)
{
	return !volume->upkeep.is_busy && volume->active && volume_has_head(volume) &&
	       !volume_is_in_transit(volume) && (has_expired(volume) || snapshot_is_due(volume));
}

struct due {
	VEC(struct volume *) volumes; /* each with a reference */
};

static void find_due(struct node *node, struct due *due)
{
	list_each(volume, &node->volumes, struct volume, link) {
		if (volume->head.attrs.is_sandbox && sandbox_tidy(volume))
			continue;
		if (volume->head.attrs.settings.expires_unix_ns && is_connected(volume))
			defer_expiry(volume, REDIAL_NS);
		lesson_start_if_quiet(volume);
		if (has_chore(volume))
			vec_push(&due->volumes, volume_incref(volume));
	}
}

/* Starts chores as fast as others end, until the next scan is due. */
static void start_chores(struct node *node, const struct due *due, uint64_t until_ns)
{
	for (size_t i = 0; i < due->volumes.len; i++) {
		struct volume *volume = due->volumes.items[i];

		while (node->chores == CHORES_MAX && loop_now_ns(node->loop) < until_ns)
			fiber_wait_for(&node->chore_ended, until_ns - loop_now_ns(node->loop));
		if (node->chores == CHORES_MAX || node->stopping || !has_chore(volume)) {
			volume_decref(volume);
			continue;
		}
		volume->upkeep.is_busy = true;
		node->chores++;
		fiber_start(node->loop, do_chore, volume);
		if ((i + 1) % CHORES_PER_TURN == 0)
			fiber_yield();
	}
}

static void scan_for_ever(void *arg)
{
	struct node *node = arg;

	while (!node->stopping) {
		uint64_t next_ns = loop_now_ns(node->loop) + TICK_NS;
		struct due due = { 0 };

		find_due(node, &due);
		start_chores(node, &due, next_ns);
		free(due.volumes.items);
		fiber_sleep(next_ns - MIN(next_ns, loop_now_ns(node->loop)));
	}
}

void housekeeper_start(struct node *node)
{
	list_each(volume, &node->volumes, struct volume, link) {
		if (attachment_of(volume))
			defer_expiry(volume, RECONNECT_NS);
	}
	cache_pins_start(node);
	fiber_start(node->loop, scan_for_ever, node);
	gc_schedule_start(node);
}
