/*
 * The node keeps a table of each tenant's names and sizes, so that admitting a fork takes no request to the
 * store. The table errs on the high side: it learns of most removals only when the names are counted again.
 * So a command that does not fit has them counted before it is refused. What other nodes have added is learnt
 * in the same way, by a count that starts when a command finds the last one older than COUNT_AGE_NS_MAX.
 */
#include "blkd/volume/quota.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/check.h"
#include "base/diag.h"
#include "base/units.h"
#include "blkd/schema/head_scan.h"
#include "blkd/tenant/tenants.h"

/* As long as a new fork takes to reach the store by default, before which no other node could count it. */
#define COUNT_AGE_NS_MAX (10 * NS_PER_S)
#define COUNT_TIMEOUT_NS (60 * NS_PER_S)
/* How often a command that waits for a count looks whether the store has gone away. */
#define OUTAGE_POLL_NS (100 * NS_PER_MS)

struct quota_entry {
	struct table_link by_name;
	struct link link;
	struct quota *quota;
	bool is_ephemeral;
	unsigned holds;
	uint64_t sectors;
	uint64_t held_in; /* the latest count that had begun when a command last held it */
	uint64_t seen_in; /* the latest count that found it */
	char name[];
};

struct quota {
	struct node *node;
	const char *prefix;
	struct table by_name;
	struct list entries;
	uint64_t sectors; /* in bytes, the sum of 262,144 of the largest disks would overflow */

	uint64_t counts_begun, counts_ended; /* at most one runs at a time */
	uint64_t counted_ns;		     /* when the last one that ended had begun */
	struct waitq count_ended;
	struct head_scan scan;
};

static struct quota_entry *entry_find(const struct quota *quota, const char *name, bool is_ephemeral)
{
	uint64_t hash = hash_str(name);

	table_each(entry, &quota->by_name, hash, struct quota_entry, by_name) {
		if (entry->is_ephemeral == is_ephemeral && strcmp(entry->name, name) == 0)
			return entry;
	}
	return NULL;
}

static struct quota_entry *entry_get(struct quota *quota, const char *name, bool is_ephemeral)
{
	struct quota_entry *entry = entry_find(quota, name, is_ephemeral);

	if (entry)
		return entry;
	entry = mem_zalloc(1, sizeof(*entry) + strlen(name) + 1);
	entry->quota = quota;
	entry->is_ephemeral = is_ephemeral;
	memcpy(entry->name, name, strlen(name) + 1);
	table_add(&quota->by_name, &entry->by_name, hash_str(name));
	list_push(&quota->entries, &entry->link);
	return entry;
}

static void entry_resize(struct quota_entry *entry, uint64_t sectors)
{
	entry->quota->sectors += sectors - entry->sectors;
	entry->sectors = sectors;
}

static void entry_free(struct quota_entry *entry)
{
	ASSERT(!entry->holds);
	entry_resize(entry, 0);
	table_remove(&entry->quota->by_name, &entry->by_name);
	link_remove(&entry->link);
	free(entry);
}

/* Whether a command may have changed the volume after the running count looked at it. */
static bool may_have_changed(const struct quota_entry *entry)
{
	return entry->holds || entry->held_in == entry->quota->counts_begun;
}

/* A volume that is both on the node and in the store counts with the larger of its two sizes. */
static void note_found(struct quota *quota, const char *name, bool is_ephemeral, uint64_t size_bytes)
{
	struct quota_entry *entry = entry_get(quota, name, is_ephemeral);
	bool may_shrink = !may_have_changed(entry) && entry->seen_in != quota->counts_begun;

	entry_resize(entry, MAX(size_bytes / SECTOR_BYTES, may_shrink ? 0 : entry->sectors));
	entry->seen_in = quota->counts_begun;
}

static int note_head(struct head_scan *scan, const char *name, const struct head *head, struct err *err)
{
	(void)err;
	note_found(container_of(scan, struct quota, scan), name, false, head->attrs.size_bytes);
	return 0;
}

static void note_damaged_head(struct head_scan *scan, const char *name)
{
	note_found(container_of(scan, struct quota, scan), name, false, 0);
}

static void note_local_volumes(struct quota *quota)
{
	list_each(volume, &quota->node->volumes, struct volume, link) {
		if (str_starts(volume->name, quota->prefix) && volume->state.life != LIFE_REMOVING)
			note_found(quota, volume->name, quota_is_ephemeral(volume),
				   volume->head.attrs.size_bytes);
	}
}

/* The node's volumes come first. One that leaves the node afterwards is in the store by then. */
static void count_names(void *arg)
{
	struct quota *quota = arg;
	struct node *node = quota->node;
	uint64_t start_ns = loop_now_ns(node->loop);
	struct deadline deadline = { .at_ns = start_ns + COUNT_TIMEOUT_NS };
	struct err err;
	int rc;

	note_local_volumes(quota);
	quota->scan = (struct head_scan){ node->bucket, &node->object_cache, note_head,
					  .damaged = note_damaged_head, .prefix = quota->prefix };
	fiber_set_deadline(&deadline);
	rc = head_scan_run(&quota->scan, &err);
	fiber_set_deadline(NULL);
	if (rc < 0)
		diag_warn("cannot count the names that begin with %s for their quota: %s", quota->prefix,
			  err.text);
	list_each(entry, &quota->entries, struct quota_entry, link) {
		if (rc == 0 && entry->seen_in != quota->counts_begun && !may_have_changed(entry))
			entry_free(entry);
	}
	quota->counted_ns = start_ns;
	quota->counts_ended++;
	waitq_wake(&quota->count_ended);
}

static void start_count(struct quota *quota)
{
	if (quota->counts_begun > quota->counts_ended)
		return;
	quota->counts_begun++;
	fiber_start(quota->node->loop, count_names, quota);
}

/* Waits until the count with this number has ended, unless the store is away. */
static int wait_for_count(struct quota *quota, uint64_t number, struct err *err)
{
	int rc = 0;

	while (rc == 0 && quota->counts_ended < number) {
		start_count(quota);
		if (bucket_stats(quota->node->bucket)->failing_since_ns)
			return 0;
		fiber_wait_for(&quota->count_ended, OUTAGE_POLL_NS);
		rc = fiber_check_deadline("the store, to count the tenant's volumes", err);
	}
	return rc;
}

static struct quota *quota_of(struct node *node, const struct tenant *tenant)
{
	struct tenant_state *state = tenant->state;

	if (!state->quota) {
		state->quota = NEW(struct quota);
		state->quota->node = node;
		state->quota->prefix = tenant->prefix.text;
		note_local_volumes(state->quota);
	}
	return state->quota;
}

/* Names of one tenant that a command wants, all at one size. */
struct demand {
	const struct tenant *tenant;
	char (*names)[NAME_SIZE];
	size_t count;
	uint64_t sectors;
};

static int check_fits(const struct quota *quota, const struct demand *demand, bool is_ephemeral,
		      struct err *err)
{
	const struct tenant *tenant = demand->tenant;
	uint64_t more_names = 0, more_sectors = 0;

	for (size_t i = 0; i < demand->count; i++) {
		const struct quota_entry *entry = entry_find(quota, demand->names[i], is_ephemeral);

		more_names += !entry;
		more_sectors += demand->sectors - MIN(demand->sectors, entry ? entry->sectors : 0);
	}
	if (more_names && quota->by_name.len + more_names > tenant->max_volumes)
		return err_set(err, -EDQUOT,
			       "the tenant %s has %zu volumes and sandbox snapshots, and %" PRIu64
			       " more would exceed its max-volumes of %" PRIu64 "; remove some first",
			       tenant->name, quota->by_name.len, more_names, tenant->max_volumes);
	if (more_sectors && tenant->max_size_bytes != UINT64_MAX &&
	    quota->sectors + more_sectors > tenant->max_size_bytes / SECTOR_BYTES)
		return err_set(
			err, -EDQUOT,
			"the sizes of the volumes of the tenant %s add up to %s, and %s more would exceed "
			"its max-size of %s; remove some first",
			tenant->name, size_text(quota->sectors * SECTOR_BYTES).text,
			size_text(more_sectors * SECTOR_BYTES).text, size_text(tenant->max_size_bytes).text);
	return 0;
}

static int hold_demand(struct quota_hold *hold, const struct demand *demand, struct err *err)
{
	struct quota *quota = quota_of(hold->node, demand->tenant);
	uint64_t next_count = quota->counts_begun + 1;
	bool is_old = loop_now_ns(hold->node->loop) >= quota->counted_ns + COUNT_AGE_NS_MAX;
	int rc = 0;

	if (!quota->counts_ended || (is_old && !hold->is_urgent))
		rc = wait_for_count(quota, quota->counts_ended + 1, err);
	else if (is_old)
		start_count(quota);
	if (rc == 0 && check_fits(quota, demand, hold->is_ephemeral, NULL) < 0 &&
	    (rc = wait_for_count(quota, next_count, err)) == 0)
		rc = check_fits(quota, demand, hold->is_ephemeral, err);
	for (size_t i = 0; rc == 0 && i < demand->count; i++) {
		struct quota_entry *entry = entry_get(quota, demand->names[i], hold->is_ephemeral);

		entry_resize(entry, MAX(entry->sectors, demand->sectors));
		/* An import holds its name again each time that it grows. */
		if (hold->entries.len && *vec_last(&hold->entries) == entry)
			continue;
		entry->holds++;
		vec_push(&hold->entries, entry);
	}
	return rc;
}

int quota_hold_many(struct quota_hold *hold, char (*names)[NAME_SIZE], size_t count, uint64_t size_bytes,
		    struct err *err)
{
	struct tenants *tenants = hold->node->config.tenants;
	int rc = 0;

	ASSERT_ON_LOOP(hold->node->loop);
	for (size_t at = 0; tenants && rc == 0 && at < count;) {
		struct demand demand = { tenants_find_owner(tenants, names[at]), names + at, 1,
					 size_bytes / SECTOR_BYTES };
		const struct tenant *tenant = demand.tenant;

		while (tenant && at + demand.count < count && tenant_owns(tenant, names[at + demand.count]))
			demand.count++;
		/* A table that is not kept up would be trusted again if the quota came back. */
		if (tenant && (tenant->max_volumes != UINT64_MAX || tenant->max_size_bytes != UINT64_MAX ||
			       tenant->state->quota))
			rc = hold_demand(hold, &demand, err);
		at += demand.count;
	}
	return rc;
}

int quota_hold(struct quota_hold *hold, const char *name, uint64_t size_bytes, struct err *err)
{
	char copy[NAME_SIZE];

	STR_SET(copy, name);
	return quota_hold_many(hold, &copy, 1, size_bytes, err);
}

int quota_hold_growth(struct quota_hold *hold, const struct volume *volume, uint64_t size_bytes,
		      struct err *err)
{
	hold->is_ephemeral = quota_is_ephemeral(volume);
	return size_bytes > volume->head.attrs.size_bytes ? quota_hold(hold, volume->name, size_bytes, err)
							  : 0;
}

void quota_release(struct quota_hold *hold)
{
	for (size_t i = 0; i < hold->entries.len; i++) {
		struct quota_entry *entry = hold->entries.items[i];

		ASSERT(entry->holds > 0);
		entry->holds--;
		entry->held_in = entry->quota->counts_begun;
	}
	free(hold->entries.items);
	hold->entries = (typeof(hold->entries)){ 0 };
}

int quota_check_snapshots(const struct node *node, const char *name, uint64_t count, struct err *err)
{
	const struct tenant *tenant = tenants_find_owner(node->config.tenants, name);

	if (!tenant || count <= tenant->max_snapshots)
		return 0;
	return err_set(err, -EDQUOT,
		       "%s would keep more snapshots than the tenant %s's max-snapshots of %" PRIu64
		       "; remove some first, or keep fewer",
		       name, tenant->name, tenant->max_snapshots);
}

void quota_forget(const struct volume *volume)
{
	const struct tenant *tenant = tenants_find_owner(volume->node->config.tenants, volume->name);
	struct quota *quota = tenant ? tenant->state->quota : NULL;
	struct quota_entry *entry = quota ? entry_find(quota, volume->name, volume->ephemeral) : NULL;

	ASSERT(volume->state.ownership == OWNERSHIP_UNCLAIMED);
	if (entry && !entry->holds)
		entry_free(entry);
}
