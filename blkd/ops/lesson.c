/*
 * A lesson has three steps, and ends after the first or the second if there is too little to gain:
 *
 * 1. It compares the fork's reads with the hot set that the fork inherited. That set and its map pages are on
 *    this node already, so the forks of a parent that knows its start-up cost the store nothing.
 * 2. It reads the parent's head, and compares the reads with the set that the parent has now.
 * 3. It revises that set, provided that the head is still the same. Of many nodes that try at once, one wins.
 *
 * The lesson works on a copy of the trace, so the fork may be removed meanwhile.
 */
#include "blkd/ops/lesson.h"

#include <string.h>

#include "base/check.h"
#include "base/diag.h"
#include "blkd/copy/replica_head.h"
#include "blkd/ops/hot_revision.h"
#include "blkd/tenant/tenants.h"
#include "blkd/volume/hot_set.h"
#include "blkd/volume/template.h"

/* Longer than most pauses within a boot, and short enough to help the rest of a burst of sandboxes. */
#define QUIET_NS (5 * NS_PER_S)
/* How long a command waits for a lesson. With the store 40 ms away, one takes about a second. */
#define WAIT_NS (5 * NS_PER_S)
#define TIMEOUT_NS (60 * NS_PER_S)
/* A small gain is saved only if the head has rested this long, so that a fleet does not keep it busy. */
#define REST_NS (60 * NS_PER_S)
enum {
	/* Fewer reads, or fewer new blocks, cost a guest about as many requests as a lesson takes. */
	READS_MIN = 16,
	SMALL_GAIN_ONE_IN = 32, /* of the blocks that the set has */
	LARGE_GAIN_ONE_IN = 2,
	LESSONS_MAX = 4 /* at once, each for another parent; each builds bundles in memory */
};

struct lesson {
	struct link link;
	struct node *node;
	uint64_t fork_key;
	/* It is not protected from the collector, since a page that is gone only ends the lesson. */
	struct layer fork_map;
	struct map_root fork_hot;
	uint64_t fork_key_id;
	struct ref_name parent;
	struct id parent_id;
	struct trace trace;
	struct deadline deadline;
};

/* A fork may always add a little to the set that its own earlier lesson has made. */
static uint64_t gain_needed(const struct lesson *lesson, const struct head *head, const struct source *parent)
{
	uint64_t now_ns = loop_wall_ns(lesson->node->loop);
	bool has_rested =
		MAX(now_ns, head->committed_unix_ns) - MIN(now_ns, head->committed_unix_ns) >= REST_NS;
	bool continues = lesson->trace.aged && root_equal(&parent->hot, &lesson->fork_hot);

	return has_rested || continues ? SMALL_GAIN_ONE_IN : LARGE_GAIN_ONE_IN;
}

/* Returns -EALREADY unless the reads would add at least one block in `one_in` to the set. */
static int check_gain(const struct lesson *lesson, struct layer *layer, uint64_t key_id,
		      const struct map_root *hot, uint64_t one_in, struct err *err)
{
	struct node *node = lesson->node;
	struct hot_gain gain;
	int rc = hot_measure(&(struct hot_save){ &node->layers, layer, key_id, hot_set_blocks_max(node) },
			     &lesson->trace, hot, &gain, err);

	if (rc < 0 || gain.replaces_guess)
		return rc;
	if (gain.old_blocks > hot_set_blocks_max(node))
		return err_set(err, -EALREADY, "this node's --hot-size would shrink its hot set");
	if (gain.new_blocks >= READS_MIN && gain.new_blocks * one_in >= gain.old_blocks)
		return 0;
	return err_set(err, -EALREADY, "its hot set has nearly all of the reads");
}

/*
 * A sandbox snapshot is taught by blkvm, which knows the order of a restore. A write to a replica would stop
 * its copies. And a node that has pinned the parent must be able to fork it in an outage, which it could
 * not if the outage began while it was writing the head.
 */
static int read_parent_head(const struct lesson *lesson, struct head *out, struct err *err)
{
	struct node *node = lesson->node;
	const char *name = lesson->parent.volume;
	int rc;

	if (volume_find(node, name) || template_exists(node, name))
		return err_set(err, -EBUSY, "it is in use or pinned here");
	rc = head_get_live(node, name, out, NULL, err);
	if (rc == 0 && (out->owner_id || out->attrs.is_sandbox || replica_is_marked(out)))
		return err_set(err, -EBUSY, "it is in use, a sandbox snapshot or a replica");
	return rc;
}

static int teach(struct lesson *lesson, struct err *err)
{
	AUTO_SOURCE struct source source = { 0 };
	struct head head;
	int rc = check_gain(lesson, &lesson->fork_map, lesson->fork_key_id, &lesson->fork_hot,
			    SMALL_GAIN_ONE_IN, err);

	if (rc == 0)
		rc = read_parent_head(lesson, &head, err);
	if (rc == 0)
		rc = source_open(lesson->node, &lesson->parent, SOURCE_PROTECTED, &source, err);
	if (rc == 0 && !id_equal(source.id, lesson->parent_id))
		rc = no_such_ref(&lesson->parent, err);
	if (rc == 0)
		rc = check_gain(lesson, source.layer, source.key_id, &source.hot,
				gain_needed(lesson, &head, &source), err);
	return rc != 0 ? rc : hot_revise(&lesson->parent, &source, &lesson->trace, &head, err);
}

static void run(void *arg)
{
	AUTO_FREE struct lesson *lesson = arg;
	struct err err;
	int rc;

	fiber_set_deadline(&lesson->deadline);
	rc = teach(lesson, &err);
	fiber_set_deadline(NULL);
	if (rc == 0)
		COVER("a fork taught its parent");
	else
		diag_debug("%s learns nothing from a fork: %s", ref_text(&lesson->parent).text, err.text);
	link_remove(&lesson->link);
	waitq_wake(&lesson->node->lessons.ended);
	free(lesson->trace.runs.items);
}

static bool has_room_for(const struct node *node, struct id parent_id)
{
	size_t count = 0;

	list_each(lesson, &node->lessons.running, struct lesson, link) {
		if (id_equal(lesson->parent_id, parent_id))
			return false;
		count++;
	}
	return count < LESSONS_MAX;
}

static bool may_start(const struct volume *fork)
{
	const struct node *node = fork->node;

	return fork->trace.runs.len >= fork->trace.taught_runs + READS_MIN && fork->attachment &&
	       fork->active && *fork->head.attrs.parent && !node->lessons.pauses && !node->stopping &&
	       !node->config.read_only && !bucket_stats(node->bucket)->failing_since_ns &&
	       has_room_for(node, fork->head.attrs.parent_id);
}

/* What a fork reads would show in its parent's hot set, and so a tenant teaches only its own volumes. */
static bool has_same_owner(const struct volume *fork, const struct ref_name *parent)
{
	return tenant_owns(tenants_find_owner(fork->node->config.tenants, fork->name), parent->volume);
}

void lesson_start(struct volume *fork)
{
	struct node *node = fork->node;
	struct ref_name parent;
	struct lesson *lesson;
	struct err err;

	if (!may_start(fork) || ref_parse(fork->head.attrs.parent, &parent, &err) < 0 ||
	    !has_same_owner(fork, &parent))
		return;
	lesson = NEW(struct lesson);
	*lesson = (struct lesson){
		.node = node,
		.fork_key = fork->key,
		.fork_map = { .base = fork->active->base, .refcount = 1, .frozen = true },
		.fork_hot = fork->head.hot,
		.fork_key_id = fork->head.attrs.settings.key_id,
		.parent = parent,
		.parent_id = fork->head.attrs.parent_id,
		.trace = { .first_counter = fork->trace.first_counter, .aged = fork->trace.taught_runs != 0 },
		.deadline.at_ns = loop_now_ns(node->loop) + TIMEOUT_NS,
	};
	for (size_t i = 0; i < fork->trace.runs.len; i++)
		vec_push(&lesson->trace.runs, fork->trace.runs.items[i]);
	fork->trace.taught_runs = fork->trace.runs.len;
	list_push(&node->lessons.running, &lesson->link);
	fiber_start(node->loop, run, lesson);
}

void lesson_start_if_quiet(struct volume *fork)
{
	if (loop_now_ns(fork->node->loop) >= fork->trace.last_read_ns + QUIET_NS)
		lesson_start(fork);
}

/* With no fork, it looks for any lesson. */
static bool is_running(const struct node *node, const struct volume *fork)
{
	list_each(lesson, &node->lessons.running, struct lesson, link) {
		if (!fork || lesson->fork_key == fork->key)
			return true;
	}
	return false;
}

static void wait_briefly(struct node *node, const struct volume *fork)
{
	uint64_t until_ns = loop_now_ns(node->loop) + WAIT_NS;
	struct err err;

	while (is_running(node, fork) && loop_now_ns(node->loop) < until_ns &&
	       !bucket_stats(node->bucket)->failing_since_ns && fiber_check_deadline("a lesson", &err) == 0)
		fiber_wait_for(&node->lessons.ended, WAIT_NS / 50);
}

void lesson_wait(const struct volume *fork)
{
	wait_briefly(fork->node, fork);
}

void lessons_pause(struct node *node)
{
	node->lessons.pauses++;
	wait_briefly(node, NULL);
	list_each(lesson, &node->lessons.running, struct lesson, link)
		lesson->deadline.cancelled = true;
	if (!list_is_empty(&node->lessons.running))
		fiber_wait_for(&node->lessons.ended, WAIT_NS / 5);
}

void lessons_resume(struct node *node)
{
	ASSERT(node->lessons.pauses > 0);
	node->lessons.pauses--;
}
