/* The step for the store: the probe, and whether the data directory belongs to this store. */
#include <string.h>

#include "base/poll.h"
#include "blkd/check/probe.h"
#include "blkd/check/steps.h"
#include "blkd/daemon/daemon.h"
#include "blkd/schema/node_record.h"
#include "blkd/volume/node.h"

#define USE_ITS_STORE "use this data directory's original store, or another --data-dir"

/*
 * Whether the data directory is bound to a store. Every start writes the superblock once and counts a boot.
 * Only a start that reaches the store writes it a second time, so that `serial` exceeds `boot`. That binds
 * the directory, unless the daemon was read-only.
 */
static bool is_bound(const struct super *super)
{
	return super->serial > super->boot &&
	       super->store_sum != store_identity_sum(&(struct node_config){ .read_only = true });
}

/* A copy of the store has the node's record too, but the daemon accepts only the URL that it first used. */
static bool has_other_url(const struct check_state *state, const char *url)
{
	struct node_config node = { .store_url = url,
				    .store_is_embedded = strcmp(url, state->dir.store_url) == 0 };

	return state->super.store_sum && state->super.store_sum != store_identity_sum(&node);
}

/* Returns 1 if the store has an active node of that name, 0 if it has none, or a negative errno. */
static int find_node_by_name(struct bucket *bucket, const char *name, struct err *err)
{
	struct node_records records = { 0 };
	int rc = node_records_read(bucket, NULL, &records, err);

	for (size_t i = 0; rc == 0 && i < records.list.len; i++)
		rc = records.list.items[i].state == RECORD_ACTIVE &&
		     strcmp(records.list.items[i].name, name) == 0;
	node_records_free(&records);
	return rc;
}

/*
 * The superblock holds the node's first id. A later id, such as one from a rejoin, is only in the log, which
 * is not read here. So if the first id is not active, the node is looked up by name.
 */
static void check_node(const struct check_state *state, struct bucket *bucket, const char *url)
{
	const char *name = state->config->node;
	struct node_record record = { 0 };
	struct err err;
	int rc = node_record_get(bucket, state->super.identity, &record, &err);
	bool is_retired = rc == 0 && record.state != RECORD_ACTIVE;

	free(record.gc_roots.items);
	if (rc == 0 && has_other_url(state, url)) {
		report(FINDING_FAILURE, "store.node",
		       "the data directory belongs to the store under another URL, not %s; " USE_ITS_STORE,
		       url);
		return;
	}
	if (rc == 0 && !is_retired) {
		report(state->super.store_sum ? FINDING_OK : FINDING_WARNING, "store.node",
		       "the data directory belongs to the store's node %s%s", record.name,
		       state->super.store_sum ? ""
					      : "; the store's URL is not tested, as the first release ran "
						"here last, so keep it as it was");
		return;
	}
	if (is_retired || rc == -ENOENT)
		rc = find_node_by_name(bucket, name, &err);
	if (rc < 0)
		report_err(FINDING_FAILURE, "store.node", &err, USE_ITS_STORE);
	else if (rc > 0)
		report(FINDING_WARNING, "store.node",
		       "the store has a node %s, but not under this data directory's first id; that is right "
		       "after a rejoin or a restore, and otherwise " USE_ITS_STORE,
		       name);
	else if (is_retired)
		report(FINDING_FAILURE, "store.node",
		       "this node has been retired, and can commit nothing; start it and run `blkctl "
		       "rejoin`");
	else
		report(FINDING_FAILURE, "store.node",
		       "the data directory has been used, but %s has no record of its node; " USE_ITS_STORE,
		       url);
}

/* Tests what a daemon with --read-only needs of the store. Returns whether the store is usable. */
static bool check_reading(const struct check_state *state, struct bucket *bucket, const char *url)
{
	struct node_records records = { 0 };
	struct err err;
	int rc = node_records_read(bucket, NULL, &records, &err);
	bool is_a_node = false;

	if (rc == 0 && records.list.len == 0)
		rc = err_set(&err, -ENXIO, "no node has ever used %s; correct --store", url);
	if (rc < 0)
		report_err(FINDING_FAILURE, "store.access", &err, "check --store and the rights to read it");
	else
		report(FINDING_OK, "store.access", "%s can be listed and read", url);
	for (size_t i = 0; i < records.list.len; i++)
		is_a_node |= records.list.items[i].id == state->super.identity;
	if (is_a_node)
		report(FINDING_FAILURE, "store.node",
		       "--read-only needs a data directory of its own, not a node's; choose another "
		       "--data-dir");
	if (str_starts(url, "s3://"))
		probe_report_clock(bucket);
	node_records_free(&records);
	return rc == 0;
}

static bool check_writing(const struct check_state *state, struct store *store, struct bucket *bucket,
			  const char *url)
{
	bool is_usable = str_starts(url, "file://") ? probe_directory_store(url + strlen("file://"), url)
						    : probe_in_place(store, url);

	if (is_bound(&state->super) && is_usable)
		check_node(state, bucket, url);
	else if (is_bound(&state->super))
		report_untested("store.node", "the store");
	return is_usable;
}

static void check_open_store(const struct check_state *state, struct store *store, const char *url)
{
	struct deadline deadline = { .at_ns = clock_now_ns() + DAEMON_OPEN_TIMEOUT_NS };
	struct bucket *bucket = bucket_new(fiber_loop(), store, 0);
	bool is_usable;

	bucket_forbid_writes(bucket);
	fiber_set_deadline(&deadline);
	is_usable = state->config->read_only ? check_reading(state, bucket, url)
					     : check_writing(state, store, bucket, url);
	fiber_set_deadline(NULL);
	bucket_free(bucket);
	/* After a failure, the logged warnings would only repeat it. */
	if (is_usable)
		report_logged("store.warning", "check the store's settings, and the network");
	report_forget_logged();
}

void check_store(struct check_state *state)
{
	const struct config *config = state->config;
	const char *url = config->store_url ? config->store_url : state->dir.store_url;
	/* Open a directory store read-only, since opening it for writing would create it. */
	struct store_config settings = { .url = url,
					 .instance_metadata = config->instance_metadata,
					 .read_only = config->read_only || str_starts(url, "file://") };
	struct store *store;
	struct err err;
	int rc = store_open(fiber_loop(), &settings, &store, &err);

	report_logged("store.warning", "correct that setting");
	if (rc < 0)
		probe_report_no_access(&err);
	else
		check_open_store(state, store, url);
}
