/* The upper half of a marked commit id is random, and the lower half is a sum of that and the volume's id. */
#include "blkd/copy/replica_head.h"

#include <inttypes.h>

#include "base/checksum.h"
#include "blkd/schema/head_scan.h"

#define REMEDY "to replace it, fork it there if it is still needed, and `blkctl rm --recursive %s` there"

/* has_own_key says that the copy was given a key to encrypt with. */
static uint64_t mark(const struct head *head, uint64_t random, bool has_own_key)
{
	uint64_t upper = random & ~(uint64_t)UINT32_MAX;

	return upper | (uint32_t)checksum_seeded(&head->attrs.id, sizeof(struct id), upper | has_own_key);
}

static bool has_mark(const struct head *head, bool has_own_key)
{
	return head->commit_id == mark(head, head->commit_id, has_own_key);
}

static int swap_marked(struct bucket *bucket, const char *name, struct replica_head *replica,
		       bool has_own_key, struct err *err)
{
	return head_swap_as(bucket, name, &replica->head,
			    mark(&replica->head, loop_random_u64(fiber_loop()), has_own_key), &replica->etag,
			    NULL, err);
}

uint64_t replica_fingerprint(const struct head *source, uint64_t key_id)
{
	struct head head = *source;
	AUTO_BUF struct buf bytes = { 0 };

	head.epoch = head.fenced_epochs = head.serial = head.commit_id = 0;
	head.owner_id = head.committed_unix_ns = 0;
	head.owner[0] = '\0';
	head.attached = false;
	head_encode_stored(&bytes, &head);
	return checksum_seeded(bytes.data, bytes.len, key_id) | 1;
}

bool replica_is_marked(const struct head *head)
{
	return has_mark(head, false) || has_mark(head, true);
}

bool replica_is_current(const struct head *replica, uint64_t fingerprint)
{
	return replica->state == HEAD_LIVE && !replica->owner_id && replica_is_marked(replica) &&
	       replica->attrs.request == fingerprint;
}

int replica_check_replaceable(const char *name, const struct head *replica, const struct head *source,
			      uint64_t key_id, struct err *err)
{
	if (replica->state == HEAD_TOMBSTONE ||
	    (replica->state == HEAD_PENDING && replica_is_marked(replica)))
		return 0;
	if (!id_equal(replica->attrs.id, source->attrs.id))
		return err_set(err, -EEXIST, "the other store has another volume called %s; " REMEDY, name,
			       name);
	if (!replica_is_marked(replica) && !PLANTED("copy overwrites a changed replica"))
		return err_set(err, -EEXIST, "%s has been attached or changed in the other store; " REMEDY,
			       name, name);
	if (has_mark(replica, true) && !key_id)
		return err_set(err, -EEXIST,
			       "the replica of %s has a key of its own; add --key %016" PRIx64
			       " to the copy, or first `blkctl rm --recursive %s` in the other store",
			       name, replica->attrs.settings.key_id, name);
	return 0;
}

/* A head that another copy owns is simply taken. That copy's own GC roots protect all that it uses. */
int replica_acquire(struct bucket *bucket, const char *name, struct replica_head *replica,
		    const struct head *copy, const struct node_record *owner, struct err *err)
{
	struct head *head = &replica->head;
	bool has_own_key = has_mark(head, true);

	if (head->state == HEAD_TOMBSTONE) {
		struct head tombstone = *head;

		*head = (struct head){ .state = HEAD_PENDING, .attrs = copy->attrs };
		head_succeed(head, &tombstone);
		/*
		 * A deleted replica comes back with the same id. If its epoch began again at 1, a former
		 * owner would conclude that a twin had written the head, and would give up its node id.
		 */
		if (!tombstone.epoch)
			head->epoch = MAX(loop_wall_ns(fiber_loop()) / NS_PER_MS, 1);
	}
	head->owner_id = owner->id;
	STR_SET(head->owner, owner->name);
	return swap_marked(bucket, name, replica, has_own_key, err);
}

static void give_up(struct head *head)
{
	head->owner_id = 0;
	head->owner[0] = '\0';
	head->attached = false;
}

int replica_commit(struct bucket *bucket, const char *name, struct replica_head *replica, struct head copy,
		   bool has_own_key, struct err *err)
{
	copy.epoch = replica->head.epoch;
	copy.fenced_epochs = replica->head.fenced_epochs;
	copy.serial = replica->head.serial;
	give_up(&copy);
	replica->head = copy;
	return swap_marked(bucket, name, replica, has_own_key, err);
}

struct release {
	struct head_scan scan;
	uint64_t owner_id;
};

static int release_if_owned(struct head_scan *scan, const char *name, const struct head *listed,
			    struct err *err)
{
	uint64_t owner_id = container_of(scan, struct release, scan)->owner_id;
	int rc = listed->owner_id == owner_id ? -ESTALE : 0;

	while (rc == -ESTALE) {
		struct replica_head replica;

		rc = head_get(scan->bucket, name, &replica.head, &replica.etag, err);
		if (rc < 0 || replica.head.owner_id != owner_id)
			return rc;
		COVER("a copy's commit in doubt was fenced");
		give_up(&replica.head);
		if (replica.head.state == HEAD_PENDING)
			head_make_tombstone(&replica.head);
		rc = swap_marked(scan->bucket, name, &replica, has_mark(&replica.head, true), err);
	}
	return rc;
}

/* Damage has changed this head's ETag, so no earlier commit can land on it. */
static void pass_over(struct head_scan *scan, const char *name)
{
	(void)scan;
	(void)name;
}

int replicas_release_all(struct bucket *bucket, uint64_t owner_id, struct err *err)
{
	struct release release = { { .bucket = bucket, .visit = release_if_owned, .damaged = pass_over },
				   owner_id };

	return head_scan_run(&release.scan, err);
}
