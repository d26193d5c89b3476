/*
 * A round reads the replica's head and then the source's, copies the snapshots and the volume, and commits.
 * The commit is conditional on the replica's head as it was read first, so no round can take a replica back
 * in time.
 *
 * Nothing protects the source's maps but its head. If the collector takes one that the head has left, or if
 * somebody else writes the replica or the record, a new round goes on from the unfinished maps of the last.
 */
#include "blkd/copy/round.h"

#include <string.h>

#include "blkd/schema/sandbox_parts.h"

/* Copies that get in each other's way pause for a random time, up to this long for each try so far. */
#define PAUSE_NS (100 * NS_PER_MS)

enum {
	CONFLICTS_MAX = 10
};

void copier_begin(struct copier *copier)
{
	const struct destination *destination = copier->destination;

	copier->pages = (struct copied_pages){ destination->bucket, destination->packs.keyring,
					       copier->key_id, copier->memory_bytes / 8 };
}

void copier_end(struct copier *copier)
{
	copied_pages_free(&copier->pages);
}

int version_copy(struct round *round, const struct snapshot *snapshot, struct version *version,
		 struct err *err)
{
	struct bases bases = { 0 };
	int rc;

	if (!version->root.height && !version->hot.height)
		return 0;
	rc = bases_choose(round, snapshot, &bases, err);
	if (rc == 0)
		rc = map_copy(round, version, &bases, err);
	if (rc == 0)
		rc = hot_copy(round, version, &bases, err);
	if (rc == 0)
		vec_push(&round->copied.list, *version);
	return rc;
}

/* The write of the record between those of the head fails if this node has been retired or shut out. */
static int commit(struct round *round, const struct head *copy, struct err *err)
{
	struct copy_record *record = round->record;
	int rc = replica_acquire(record->packs.bucket, round->name, &round->replica, copy, &record->stored,
				 err);

	if (rc == -ESTALE)
		return rc;
	if (rc == 0)
		rc = copy_record_write(record, err);
	if (rc == 0)
		rc = replica_commit(record->packs.bucket, round->name, &round->replica, *copy,
				    round->copier->key_id != 0, err);
	record->is_lost |= rc < 0;
	return rc;
}

static int send_and_commit(struct round *round, struct err *err)
{
	uint64_t key_id = round->copier->key_id;
	struct head copy = round->source;
	struct version version = { copy.root, copy.hot, .taken_unix_ns = copy.committed_unix_ns };
	int rc = lenders_begin(round, err);

	if (rc == 0)
		rc = index_copy(round, &copy.snapshots, err);
	if (rc == 0)
		rc = version_copy(round, NULL, &version, err);
	if (rc == 0)
		rc = round_upload(round, &round->packer, err);
	copy.root = version.root;
	copy.hot = version.hot;
	copy.attrs.request = replica_fingerprint(&round->source, key_id);
	if (key_id)
		copy.attrs.settings.key_id = key_id;
	return rc < 0 ? rc : commit(round, &copy, err);
}

static int read_heads(struct round *round, struct err *err)
{
	const struct head *source = &round->source;
	int rc = head_get(round->copier->destination->bucket, round->name, &round->replica.head,
			  &round->replica.etag, err);

	if (rc < 0)
		return err_prefix(err, "in the other store");
	rc = head_get(round->copier->bucket, round->name, &round->source, NULL, err);
	if (rc < 0)
		return rc;
	if (source->state == HEAD_TOMBSTONE || attributes_are_reservation(&source->attrs))
		return err_set(err, -ENOENT, "there is no volume %s in the store", round->name);
	if (source->state == HEAD_PENDING)
		return err_set(err, -EBUSY, "it has no checkpoint yet; run `blkctl checkpoint %s` on node %s",
			       round->name, source->owner);
	return replica_check_replaceable(round->name, &round->replica.head, source, round->copier->key_id,
					 err);
}

static int run_round(struct round *round, struct err *err)
{
	struct copier *copier = round->copier;
	int rc = destination_record(copier->destination, &round->record, err);

	if (rc < 0)
		return rc;
	rc = read_heads(round, err);
	if (rc == 0 &&
	    replica_is_current(&round->replica.head, replica_fingerprint(&round->source, copier->key_id))) {
		copier->report->unchanged_volumes++;
	} else if (rc == 0) {
		*copier->progress =
			(struct progress){ "copying", copier->report->data_bytes, .in_bytes = true };
		copy_record_begin_use(round->record, &round->use);
		round->packer = packer_of(&round->record->packs, 0);
		rc = send_and_commit(round, err);
		copier->report->copied_volumes += rc == 0;
		packer_free(&round->packer);
		lenders_end(round);
		copy_record_end_use(&round->use);
		free(round->copied.list.items);
	}
	if (rc == 0 || rc == -ENOENT || rc == -EEXIST)
		copy_record_forget(round->record, round->name_sum, NULL);
	copy_record_decref(round->record);
	return rc;
}

static bool is_being_copied(const struct destination *destination, uint64_t name_sum)
{
	list_each(round, &destination->rounds, struct round, link) {
		if (round->name_sum == name_sum)
			return true;
	}
	return false;
}

/* Rounds for one volume take turns, because they share its unfinished maps. */
static int run_in_turn(struct copier *copier, const char *name, struct err *err)
{
	struct destination *destination = copier->destination;
	AUTO_FREE struct round *round = NEW(struct round);
	int rc = 0;

	round->copier = copier;
	round->name = name;
	round->name_sum = hash_str(name);
	while (rc == 0 && is_being_copied(destination, round->name_sum))
		rc = fiber_wait_until_deadline(&destination->round_ended, "another copy of the volume", err);
	if (rc < 0)
		return rc;
	list_push(&destination->rounds, &round->link);
	rc = run_round(round, err);
	link_remove(&round->link);
	waitq_wake(&destination->round_ended);
	return rc;
}

int copier_copy(struct copier *copier, const char *name, struct err *err)
{
	struct err unreadable = { 0 };

	for (uint64_t conflicts = 0;;) {
		int rc = run_in_turn(copier, name, err);

		if (rc == -ESTALE && ++conflicts == CONFLICTS_MAX)
			return err_set(err, -EBUSY,
				       "another copy or command keeps changing the other store (%s); try "
				       "again when it has ended",
				       err->text);
		if (rc == -ESTALE) {
			fiber_sleep(loop_random_u64(fiber_loop()) % (conflicts * PAUSE_NS));
			continue;
		}
		/* What was collected is in no later head, so a read that fails twice has met damage. */
		if (rc != -EBADMSG || strcmp(unreadable.text, err->text) == 0)
			return rc;
		COVER("a copy started over, as its source had been collected");
		unreadable = *err;
	}
}
