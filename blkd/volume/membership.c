/* A node is confirming from its start, then a member, until it finds that it is retired or has a twin. */
#include "blkd/volume/membership.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/check.h"
#include "base/diag.h"
#include "base/table.h"
#include "blkd/volume/confirm.h"
#include "blkd/volume/orphans.h"

/* How long an idle node may fail to notice that it is retired. It costs one small request each time. */
#define READ_EVERY_NS (60 * NS_PER_S)
/* Several round trips to a distant store, yet short enough for a start during an outage. */
#define START_TIMEOUT_NS (5 * NS_PER_S)
/* Placement gives a node two seconds for its whole answer, of which this read is the first part. */
#define BRIEF_READ_TIMEOUT_NS (500 * NS_PER_MS)
/*
 * The store has refused a request, so there is no hurry. A command that needs the answer wakes the retry
 * early.
 */
#define CONFIRM_RETRY_NS (2 * NS_PER_S)

int membership_check(const struct node *node, struct err *err)
{
	if (node->membership.state != MEMBERSHIP_RETIRED)
		return 0;
	return err_set(
		err, -EPERM,
		"node %s has been retired, and can commit nothing; `blkctl rejoin` on it makes it a member "
		"again",
		node->config.name);
}

enum membership_state membership_reported(const struct node *node)
{
	return node->membership.failure.code == -ENXIO ? MEMBERSHIP_UNKNOWN : node->membership.state;
}

void membership_record_result(struct node *node, int rc, const struct err *err)
{
	struct membership *membership = &node->membership;

	if (rc == -ESTALE)
		return;
	membership->failure = rc < 0 ? *err : (struct err){ 0 };
	membership->failures += rc < 0;
	timer_start(node->loop, &membership->next_read, READ_EVERY_NS);
	waitq_wake(&membership->changed);
}

static void confirm_until_settled(void *arg)
{
	struct node *node = arg;
	struct membership *membership = &node->membership;
	struct deadline deadline = { 0 }; /* it never expires, but it lets the store's refusals through */

	fiber_set_deadline(&deadline);
	while (membership->state == MEMBERSHIP_CONFIRMING) {
		uint64_t id = node->id;
		struct err err;
		int rc = confirm_identity(node, &err);

		if (node->id != id || membership->state != MEMBERSHIP_CONFIRMING)
			continue;
		if (rc == 0)
			membership->state = MEMBERSHIP_MEMBER;
		membership_record_result(node, rc, &err);
		if (rc < 0)
			fiber_wait_for(&membership->retry, CONFIRM_RETRY_NS);
	}
	membership->is_confirming = false;
}

static void begin_confirming(struct node *node)
{
	struct membership *membership = &node->membership;

	membership->state = MEMBERSHIP_CONFIRMING;
	membership->failure = (struct err){ 0 };
	if (!membership->is_confirming)
		fiber_start(node->loop, confirm_until_settled, node);
	membership->is_confirming = true;
	waitq_wake(&membership->retry);
	waitq_wake(&membership->changed);
}

void membership_notice(const struct node *node, char *out, size_t size)
{
	const struct membership *membership = &node->membership;

	*out = '\0';
	if (membership->former_id)
		snprintf(out, size,
			 "this node has a new id, because %s. Any volumes that it held are set aside as "
			 "fenced. If no other node runs as %016" PRIx64 ", run `blkctl retire %016" PRIx64
			 "` and attach them again",
			 membership->reason, membership->former_id, membership->former_id);
}

void membership_renounce(struct node *node, const char *reason)
{
	struct membership *membership = &node->membership;
	char notice[sizeof(membership->failure.text)];

	COVER("a node went on under a new id");
	STR_SET(membership->reason, reason);
	membership->former_id = node->id;
	SHARED_STORE(node->id, loop_random_u64(node->loop) | 2);
	node->identity.stamp = node->identity.next_stamp = 0;
	node->identity.is_registered = node->identity.may_own_unknown_heads = false;
	node->own_record.stored.etag = (struct etag){ 0 };
	membership_notice(node, notice, sizeof(notice));
	diag_error("%s", notice);
	events_add(&node->events, &(struct event){ EVENT_NEW_ID, .reason = reason });
	orphans_make(node);
	begin_confirming(node);
}

static int become_retired(struct node *node, struct err *err)
{
	if (node->membership.state != MEMBERSHIP_RETIRED) {
		COVER("a node found that it was retired");
		node->membership.state = MEMBERSHIP_RETIRED;
		node->membership.former_id = 0;
		STR_SET(node->membership.reason, "this node has been retired");
		membership_check(node, err);
		diag_error("%s", err->text);
		events_add(&node->events, &(struct event){ EVENT_RETIRED });
		orphans_make(node);
		waitq_wake(&node->membership.changed);
	}
	return membership_check(node, err);
}

/*
 * A log that the first release wrote has no stamps, so the pack counters decide instead. Every start reserves
 * higher counters in the log. If the record has counters beyond the log's, a later start has written it, and
 * this directory is out of date.
 */
static bool is_own_record(const struct node *node, const struct identity *known,
			  const struct node_record *record)
{
	if (known->is_registered && !known->stamp && !known->next_stamp)
		return MAX(record->watermark, record->counter_limit) < node->identity.counter_limit;
	return record->stamp == known->stamp || (record->stamp && record->stamp == known->next_stamp);
}

int membership_read(struct node *node, struct node_record *out, struct err *err)
{
	struct identity known = node->identity;
	uint64_t id = node->id, writes_begun = node->own_record.writes_begun;
	int rc = node_record_get(node->bucket, id, out, err);

	/* The write that created the record had no answer, so nothing has checked it yet. */
	if (rc == 0 && !known.is_registered && out->state == RECORD_ACTIVE &&
	    (rc = node_record_check_new(node->bucket, out, err)) == -ESTALE)
		rc = node_record_get(node->bucket, id, out, err);
	if (rc == -ENOENT && node->id == id && !known.is_registered) {
		*out = (struct node_record){ .id = id, .gc_roots = out->gc_roots };
		return 0;
	}
	if (rc == -ENOENT && node->id == id)
		return err_set(
			err, -ENXIO,
			"%s has no record of this node, so it is not the store that this data directory has "
			"used; if it was restored from a backup, run `blkctl rejoin`",
			node->config.store_url);
	if (rc == 0 && node->id == id && out->state != RECORD_ACTIVE)
		return become_retired(node, err);
	/* A write that began during the read has a stamp that `known` lacks, and makes its own check. */
	if (rc == 0 && node->id == id && node->own_record.writes_begun == writes_begun &&
	    !is_own_record(node, &known, out) && !PLANTED("unnoticed copy"))
		membership_renounce(node,
				    "its data directory is a copy, or is older or newer than the store");
	return node->id == id ? rc : err_set(err, -ESTALE, "this node has a new id");
}

int membership_wait(struct node *node, struct err *err)
{
	struct membership *membership = &node->membership;
	uint64_t failures = membership->failures;
	int rc = 0;

	waitq_wake(&membership->retry);
	while (rc == 0 && (membership->state == MEMBERSHIP_CONFIRMING || node->stopping)) {
		if (membership->failures != failures && membership->failure.code)
			return err_set(err, membership->failure.code, "%s", membership->failure.text);
		rc = node_wait_for_store(node, &membership->changed, err);
	}
	return rc < 0 ? rc : membership_check(node, err);
}

static void read_while_wanted(void *arg)
{
	struct node *node = arg;
	struct membership *membership = &node->membership;
	struct deadline deadline = { 0 };

	fiber_set_deadline(&deadline);
	while (membership->reads_ended < membership->reads_wanted) {
		struct node_record record = { 0 };
		struct err err;

		membership->reads_begun++;
		if (membership->state == MEMBERSHIP_MEMBER)
			membership_record_result(node, membership_read(node, &record, &err), &err);
		free(record.gc_roots.items);
		membership->reads_ended++;
		waitq_wake(&membership->changed);
	}
	membership->is_reading = false;
}

uint64_t membership_start_read(struct node *node)
{
	struct membership *membership = &node->membership;

	if (!membership->is_reading)
		fiber_start(node->loop, read_while_wanted, node);
	membership->is_reading = true;
	return membership->reads_wanted = membership->reads_begun + 1;
}

int membership_wait_for_read(struct node *node, uint64_t read_number, struct err *err)
{
	int rc = 0;

	while (rc == 0 && node->membership.reads_ended < read_number)
		rc = node_wait_for_store(node, &node->membership.changed, err);
	return rc < 0 ? rc : membership_wait(node, err);
}

bool membership_read_briefly(struct node *node)
{
	struct deadline deadline = { .at_ns = loop_now_ns(node->loop) + BRIEF_READ_TIMEOUT_NS }, *before;
	int rc;

	if (node->config.read_only || bucket_stats(node->bucket)->failing_since_ns)
		return false;
	before = fiber_set_deadline(&deadline);
	rc = membership_wait_for_read(node, membership_start_read(node), NULL);
	fiber_set_deadline(before);
	return rc == -ETIMEDOUT;
}

static void next_read_fire(struct timer *timer)
{
	membership_start_read(container_of(timer, struct node, membership.next_read));
}

static bool is_outside(const struct node *node)
{
	return membership_reported(node) == MEMBERSHIP_RETIRED ||
	       membership_reported(node) == MEMBERSHIP_UNKNOWN;
}

int membership_rejoin(struct node *node, bool *rejoined, struct err *err)
{
	const struct err *failure = &node->membership.failure;
	/* A node that is confirming its id skips the read, and may have been retired since it wrote its
	 * record. */
	int rc = node->membership.state == MEMBERSHIP_CONFIRMING ? membership_wait(node, err) : 0;

	if (rc == 0)
		rc = membership_wait_for_read(node, membership_start_read(node), err);
	*rejoined = false;
	/* A node that cannot read its record does not know whether it is a member. */
	if (rc == 0 && !is_outside(node) && failure->code)
		return err_set(err, failure->code, "%s", failure->text);
	if (!is_outside(node))
		return rc;
	rc = bucket_probe(node->bucket, err);
	*rejoined = rc == 0 && is_outside(node);
	if (*rejoined)
		membership_renounce(node, "it was told to rejoin the store");
	if (rc == 0)
		rc = membership_wait(node, err);
	return rc < 0 ? rc : orphans_wait(node, err);
}

/*
 * The store cannot show a twin that has written nothing yet. But if the files were copied from under a
 * running daemon, or now serve another name, the original is likely to be alive, and should keep the id.
 * Returns the reason for giving up the id, or NULL.
 */
static const char *sign_of_copying(const struct node *node, const struct identity *before)
{
	const struct file_times *files = &node->config.files;

	if (!node_has_joined(node) || !before->files.created_ns || !files->created_ns ||
	    before->files.created_ns == files->created_ns || PLANTED("unnoticed copy"))
		return NULL;
	if (!before->stopped_cleanly)
		return "its data directory is a copy of one whose daemon had not been stopped";
	return before->name_hash != node->identity.name_hash
		       ? "its data directory is a copy of another node's"
		       : NULL;
}

static bool may_have_been_restored(const struct node *node, const struct identity *before)
{
	return before->name_hash && (before->files.created_ns != node->config.files.created_ns ||
				     before->files.changed_ns != node->config.files.changed_ns);
}

int membership_start(struct node *node, struct err *err)
{
	struct identity before = node->identity;
	struct deadline brief = { .at_ns = loop_now_ns(node->loop) + START_TIMEOUT_NS }, *deadline;
	bool is_first_use = !node_has_joined(node);
	const char *copy_reason;
	int rc = log_reserve(node->log, err);

	if (rc < 0)
		return rc;
	node->membership.next_read.fire = next_read_fire;
	node->membership.was_stopped_cleanly = before.stopped_cleanly;
	STR_SET(node->membership.reason, "this node has lost the id under which it held the volume");
	node->identity.stopped_cleanly = false;
	node->identity.files = node->config.files;
	node->identity.name_hash = hash_str(node->config.name) | 1;
	confirm_prepare(node);
	copy_reason = sign_of_copying(node, &before);
	if (copy_reason)
		membership_renounce(node, copy_reason);
	else
		orphans_resume(node);
	node_save(node);
	rc = log_sync(node->log, err);
	if (rc < 0)
		return rc;
	begin_confirming(node);
	if (is_first_use && membership_wait(node, err) < 0 && err->code != -EPERM)
		return err_prefix(err, "cannot use the store %s", node->config.store_url);
	if (may_have_been_restored(node, &before)) {
		deadline = fiber_set_deadline(&brief);
		membership_wait(node, NULL);
		fiber_set_deadline(deadline);
	}
	return orphans_wait(node, err);
}

void membership_stop(struct node *node)
{
	node->stopping = true;
	if (node->config.read_only || !log_try_reserve(node->log))
		return;
	node->identity.stopped_cleanly = node->membership.was_stopped_cleanly || confirm_is_complete(node);
	node_save(node);
}
