/* A pass copies each volume once, oldest first, so that a base is there before its forks. */
#include "blkd/ops/copy.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/bulk.h"
#include "base/diag.h"
#include "blkd/copy/replica_head.h"
#include "blkd/schema/head_scan.h"
#include "blkd/schema/sandbox_parts.h"
#include "blkd/volume/volume.h"

/* After a failure or a Ctrl-C, the record is closed if the other store answers within this time. */
#define SETTLE_TIMEOUT_NS (5 * NS_PER_S)
/*
 * A follower of every volume reads all replicas again this often, in case one was removed or changed there.
 */
#define RECHECK_NS (60 * NS_PER_S)

enum {
	CHECKS_AT_ONCE = 32 /* replicas' heads that are read side by side */
};

struct candidate {
	char *name; /* NULL once its replica is known to be current */
	uint64_t created_unix_ns, fingerprint;
};

struct copying {
	struct node *node;
	const struct copy_options *options;
	struct copier copier;
	struct head_scan scan;
	VEC(struct candidate) candidates;
	/* With every volume: the fingerprints found current by the last pass, sorted, and by this one. */
	VEC(uint64_t) were_current, are_current;
	uint64_t recheck_due_ns;
};

static int compare_fingerprints(const void *a, const void *b)
{
	return compare_u64(*(const uint64_t *)a, *(const uint64_t *)b);
}

static int compare_ages(const void *a, const void *b)
{
	return compare_u64(((const struct candidate *)a)->created_unix_ns,
			   ((const struct candidate *)b)->created_unix_ns);
}

static void sort_candidates(void *arg)
{
	vec_sort(&((struct copying *)arg)->candidates, compare_ages);
}

static void remember_current(void *arg)
{
	struct copying *copying = arg;

	free(copying->were_current.items);
	copying->were_current = copying->are_current;
	copying->are_current = (typeof(copying->are_current)){ 0 };
	vec_sort(&copying->were_current, compare_fingerprints);
}

static int add_listed(struct head_scan *scan, const char *name, const struct head *head, struct err *err)
{
	struct copying *copying = container_of(scan, struct copying, scan);
	uint64_t fingerprint = replica_fingerprint(head, copying->options->key_id);

	(void)err;
	if (attributes_are_reservation(&head->attrs))
		return 0;
	copying->copier.report->pending_volumes += head->state == HEAD_PENDING;
	if (head->state == HEAD_PENDING)
		return 0;
	if (copying->were_current.len &&
	    bsearch(&fingerprint, copying->were_current.items, copying->were_current.len, sizeof(fingerprint),
		    compare_fingerprints))
		vec_push(&copying->are_current, fingerprint);
	else
		vec_push(&copying->candidates,
			 (struct candidate){ str_dup(name), head->attrs.created_unix_ns, fingerprint });
	return 0;
}

/* The copy of a volume with a damaged head then fails with the cause, and the others go on. */
static void add_damaged(struct head_scan *scan, const char *name)
{
	vec_push(&container_of(scan, struct copying, scan)->candidates, (struct candidate){ str_dup(name) });
}

/* Most replicas of a backup are current, and need no turn of their own. */
static int drop_if_current(void *arg, size_t index, struct err *err)
{
	struct copying *copying = arg;
	struct candidate *candidate = &copying->candidates.items[index];
	struct head replica;
	int rc = head_get(copying->copier.destination->bucket, candidate->name, &replica, NULL, err);

	if (rc < 0 || !replica_is_current(&replica, candidate->fingerprint))
		return rc == -EBADMSG || rc == -EPROTO ? 0 : rc;
	copying->copier.report->unchanged_volumes++;
	vec_push(&copying->are_current, candidate->fingerprint);
	free(candidate->name);
	candidate->name = NULL;
	return 0;
}

static int find_all(struct copying *copying, struct err *err)
{
	int rc;

	if (loop_now_ns(fiber_loop()) >= copying->recheck_due_ns) {
		copying->were_current.len = 0;
		copying->recheck_due_ns = loop_now_ns(fiber_loop()) + RECHECK_NS;
	}
	copying->copier.report->pending_volumes = 0;
	copying->scan = (struct head_scan){ copying->node->bucket, &copying->node->object_cache, add_listed,
					    .damaged = add_damaged };
	rc = head_scan_run(&copying->scan, err);
	return rc < 0 ? rc
		      : fiber_each(copying->candidates.len, CHECKS_AT_ONCE, drop_if_current, copying, err);
}

/* Checks a REF and makes what this node holds of it durable. */
static int add_named(void *arg, size_t index, struct err *err)
{
	struct copying *copying = arg;
	const struct ref_name *ref = &copying->options->refs[index];
	struct ref_name volume = { "" };
	struct item item;
	int rc = *ref->snapshot ? ops_info(copying->node, ref, &item, err) : 0;

	STR_SET(volume.volume, ref->volume);
	if (rc == 0)
		rc = ops_info(copying->node, &volume, &item, err);
	if (rc == 0 && volume_find(copying->node, ref->volume))
		rc = ops_checkpoint(copying->node, ref->volume, err);
	if (rc == 0)
		vec_push(&copying->candidates,
			 (struct candidate){ str_dup(ref->volume), item.created_unix_ns });
	return rc;
}

static void clear_candidates(struct copying *copying)
{
	while (copying->candidates.len)
		free(copying->candidates.items[--copying->candidates.len].name);
}

/* Whether the failure concerns only one volume. */
static bool is_volume_failure(int rc)
{
	return rc == -ENOENT || rc == -EEXIST || rc == -EBUSY || rc == -EBADMSG || rc == -ENOKEY ||
	       rc == -EPROTO;
}

static int copy_candidates(struct copying *copying, struct err *err)
{
	bool takes_all = copying->options->ref_count == 0;
	size_t failures = 0;

	bulk_run(copying->candidates.len, sort_candidates, copying);
	for (size_t i = 0; i < copying->candidates.len; i++) {
		const struct candidate *candidate = &copying->candidates.items[i];
		struct err failure;
		int rc = candidate->name ? copier_copy(&copying->copier, candidate->name, &failure) : 0;

		if (rc == 0 || (rc == -ENOENT && takes_all))
			continue;
		if (failures++ == 0 || !is_volume_failure(rc))
			err_format(err, rc, "cannot copy %s: %s", candidate->name, failure.text);
		if (!is_volume_failure(rc))
			return rc;
		if (failures > 1)
			diag_warn("cannot copy %s: %s", candidate->name, failure.text);
	}
	if (failures > 1)
		err_prefix(err, "%zu volumes were not copied, and the daemon's log has the others", failures);
	return failures ? err->code : 0;
}

/* The command's result stands even if this fails. The next copy then closes the record. */
static void settle(struct copying *copying)
{
	struct deadline deadline = { .at_ns = loop_now_ns(fiber_loop()) + SETTLE_TIMEOUT_NS };
	struct deadline *before = fiber_set_deadline(&deadline);
	struct err err;

	if (destination_settle(copying->copier.destination, &err) < 0)
		diag_warn("the record %s in %s keeps gc from freeing some space until this node next copies "
			  "there: %s",
			  copying->copier.destination->record_name, copying->options->store.url, err.text);
	fiber_set_deadline(before);
}

static int run_pass(struct copying *copying, struct err *err)
{
	bool takes_all = copying->options->ref_count == 0;
	int rc;

	copying->copier.progress->phase = "comparing";
	rc = takes_all ? find_all(copying, err) : 0;
	if (rc == 0)
		rc = copy_candidates(copying, err);
	if (rc == 0)
		rc = destination_settle(copying->copier.destination, err);
	else
		settle(copying);
	if (takes_all) {
		clear_candidates(copying);
		bulk_run(copying->are_current.len, remember_current, copying);
	}
	return rc;
}

static int pause_for(uint64_t ns, struct err *err)
{
	uint64_t until_ns = loop_now_ns(fiber_loop()) + ns;
	struct waitq nobody = { 0 };
	int rc = 0;

	while (rc == 0 && loop_now_ns(fiber_loop()) < until_ns)
		rc = fiber_wait_until_deadline(&nobody, "the next change", err);
	return rc;
}

/* A follower outlasts any failure, unless a volume that it was given is gone or its replica is refused. */
static int follow(struct copying *copying, struct err *err)
{
	struct err logged = { 0 };

	for (;;) {
		int rc = run_pass(copying, err);

		if (rc == -ECANCELED || rc == -ETIMEDOUT ||
		    (copying->options->ref_count && (rc == -ENOENT || rc == -EEXIST || rc == -ENOKEY)))
			return rc;
		if (rc < 0 && strcmp(logged.text, err->text) != 0)
			diag_warn("the copy to %s is behind, and will be tried again: %s",
				  copying->options->store.url, err->text);
		logged = rc < 0 ? *err : (struct err){ 0 };
		copying->copier.progress->phase = rc < 0 ? "behind" : "current";
		rc = pause_for(copying->options->follow_ns, err);
		if (rc < 0)
			return rc;
	}
}

/* A daemon that only reads has a new id each time, which must not lead to a new record. */
static int open_destination(struct copying *copying, struct err *err)
{
	const struct node *node = copying->node;
	char name[NAME_SIZE];

	snprintf(name, sizeof(name), "copy-%.100s-%08" PRIx64, node->config.name,
		 node->config.read_only ? hash_str(node->config.store_url) >> 32 : node->id >> 32);
	if (destination_open(copying->options->destinations, &copying->options->store, &node->layers.packs,
			     name, &copying->copier.destination, err) < 0)
		return err_prefix(err, "cannot copy to that store");
	return 0;
}

int ops_copy(struct node *node, const struct copy_options *options, struct copy_report *out,
	     struct progress *progress, struct err *err)
{
	struct progress unwatched;
	struct copying copying = {
		node,
		options,
		{ node->bucket,
		  node->layers.fetcher,
		  NULL,
		  options->key_id,
		  options->memory_bytes,
		  { node->config.meta, pages_on_disk_bytes(node->config.cache_bytes) },
		  out,
		  progress ? progress : &unwatched },
	};
	int rc = keyring_require(node->config.keyring, options->key_id, err);

	*out = (struct copy_report){ 0 };
	*copying.copier.progress = (struct progress){ .phase = "preparing", .in_bytes = true };
	if (rc == 0)
		rc = fiber_each(options->ref_count, CHECKS_AT_ONCE, add_named, &copying, err);
	if (rc == 0)
		rc = open_destination(&copying, err);
	if (rc == 0) {
		copier_begin(&copying.copier);
		rc = options->follow_ns ? follow(&copying, err) : run_pass(&copying, err);
		copier_end(&copying.copier);
	}
	destination_close(copying.copier.destination);
	clear_candidates(&copying);
	free(copying.candidates.items);
	free(copying.were_current.items);
	return rc;
}
