/* The state of a node. All of it belongs to the loop's thread. */
#pragma once

#include "blkd/fleet/cache_pin.h"
#include "blkd/hot/prefetch.h"
#include "blkd/layer/layer.h"
#include "blkd/node_config.h"
#include "blkd/schema/node_record.h"

/* This node's side of its record in the store; see pins.h. */
struct own_record {
	struct node_record stored; /* its etag is empty until it has been read */
	bool stale;		   /* it has pins that are no longer needed */
	bool updating;
	uint64_t wanted, written; /* counts of requests */
	uint64_t begun, landed;	  /* the numbers of the latest write that was composed, and that succeeded */
	uint64_t bytes_up;	  /* all that the node had sent to the store by then */
	uint64_t failures;
	struct err failure;
	struct waitq changed;
	struct task unused;
	struct timer tidy;
};

struct membership {
	enum membership_state state;
	bool was_stopped_cleanly, is_confirming, is_looking;
	unsigned setting_aside; /* fibers */
	uint64_t former_id;
	char reason[160]; /* why the orphans are orphans */
	uint64_t looks_begun, looks_wanted, looks_ended;
	uint64_t failures;
	struct err failure; /* of the last use of the record; code 0 if that succeeded */
	struct waitq changed, retry;
	struct timer next_look;
};

/* The commits under way and those that queue; see committer.h. */
struct committers {
	struct fair slots;
	unsigned overdue; /* under way without a slot */
	unsigned started; /* since next_turn was set */
	struct timer next_turn;
};

struct node {
	struct node_config config;
	struct loop *loop;
	struct cache cache;
	struct log *log;
	struct bucket *bucket;
	struct layers layers;
	struct own_record own_record;
	struct prefetches prefetches;
	struct cache_pins cache_pins;
	struct list templates;
	uint64_t id;
	struct identity identity;
	struct membership membership;
	bool started, stopping;

	struct table volumes_by_name, snapshot_changes_by_name, attachments_by_name, forks_by_parent;
	struct list volumes, attachments;
	struct list volumes_in_doubt, unconfirmed_volumes;

	struct committers committers;
	struct task log_grew;
	struct timer pressure, held_retry, next_slice;
	struct list held_writes, sliced_writes;
	uint64_t slice_rounds;
	bool relieving;
	unsigned chores;

	struct list parked;	 /* requests that came while it was stopping */
	struct list small_reads; /* gathered in this round, to be started together */
	size_t small_read_count;
	struct task read_starter;
	unsigned requests; /* guests', in flight */
	const void *last_served;
	uint64_t shared_until_ns; /* more than one disk has been busy lately */
	uint64_t commits, last_commit_ns, shared_bytes;
	struct latency read_latency, write_latency, flush_latency;
};

/* What the data directory is bound to. */
static inline const char *store_identity(const struct node_config *config)
{
	return config->store_is_embedded ? "embedded in it" : config->store_url;
}

/* A sum of that name. All that are read-only have one sum, as they are bound to no store. */
uint64_t store_identity_sum(const struct node_config *config);

/* Puts the node's own note. */
void node_save(struct node *node);
/* Reads it back. -EINVAL if the data directory belongs to another store. */
int node_load(struct node *node, const struct saved_node *saved, struct err *err);

/* Whether the data directory has ever been a member of its store. */
static inline bool node_has_joined(const struct node *node)
{
	return node->identity.is_registered || node->identity.first_seq;
}

/*
 * Whether it dates from an identity that the node has lost, or from before a gap in its log. Nothing has kept
 * the collector from such a layer's map, so no head may ever name it.
 */
static inline bool layer_is_orphan(const struct node *node, const struct layer *layer)
{
	return layer->id < node->identity.first_seq;
}

/* As fiber_wait_until_deadline, but a timeout names what is wrong with the store. */
int node_wait_for_store(struct node *node, struct waitq *queue, struct err *err);
struct id node_new_id(struct node *node);
