/*
 * A node: one data directory that acts as a member of one store. It holds the state of each part, and all of
 * it belongs to the loop's thread. The parts below blkd/volume, and blkd/io, are given only their own state.
 */
#pragma once

#include "blkd/fleet/cache_pin.h"
#include "blkd/hot/prefetch.h"
#include "blkd/layer/layer.h"
#include "blkd/node_config.h"
#include "blkd/schema/node_record.h"
#include "blkd/volume/events.h"

struct io;

/* The state of own_record.c. */
struct own_record {
	struct node_record stored; /* as last read or written; its etag is empty if that is not known */
	bool is_stale;		   /* the stored record may have GC roots that are no longer needed */
	bool is_updating;	   /* the fiber that writes it is running */
	bool profile_has_changed, is_announcing;
	uint64_t requests, requests_served;
	uint64_t writes_begun, last_landed_write;
	uint64_t bytes_up; /* all that the node had sent to the store when that write landed */
	uint64_t failures;
	struct err failure; /* the latest */
	struct waitq changed;
	struct task root_unused;
	struct timer tidy;
};

/* The state of membership.c and orphans.c. */
struct membership {
	enum membership_state state;
	bool was_stopped_cleanly;			 /* before this start */
	bool is_confirming, is_reading;			 /* the fiber that does so is running */
	unsigned setting_aside;				 /* fibers that are fencing orphans */
	uint64_t former_id;				 /* if the node has taken a new id since it started */
	char reason[160];				 /* why the orphans are orphans */
	uint64_t reads_begun, reads_wanted, reads_ended; /* of the node's record */
	uint64_t failures;
	struct err failure; /* of the last use of the record; code 0 if that succeeded */
	struct waitq changed, retry;
	struct timer next_read;
	/* Called on a fiber before orphans are fenced. It may wait. */
	void (*before_fencing)(struct node *node);
};

/* What the committers of all volumes share; see committer.h. */
struct committers {
	struct fair slots;
	unsigned overdue; /* rounds that go on without a slot */
	unsigned started; /* rounds, in this turn of the loop */
	struct timer next_turn;
	uint64_t commits, last_commit_ns;
};

/* The state of pressure.c. */
struct pressure {
	uint64_t delta_memory_max_bytes;
	bool is_publishing_strays;
	struct task log_grew;
	struct timer check;
};

/* The latest finding of formats.c. */
struct store_format {
	uint8_t level;	  /* the enum format_level that every active node knows; 0 if that is not known */
	uint64_t members; /* a hash of the ids of all nodes */
	uint64_t checked_ns;
};

enum traits_state {
	TRAITS_UNKNOWN,
	TRAITS_TESTING,
	TRAITS_KNOWN,
};

/* The state of traits.c. */
struct known_traits {
	enum traits_state state;
	struct store_traits found;
	struct err failure; /* of the last test */
	struct waitq changed;
};

/* The state of sweep.c. */
struct sweeper {
	VEC(struct dead_name *) queue;
	bool is_running;
	struct waitq idle;
};

/* The state of blkd/ops/conditions.c: what the events have said so far. */
struct node_conditions {
	bool has_outage, cannot_commit, is_cordoned;
	struct timer review;
};

struct node {
	struct node_config config;
	struct loop *loop;
	struct cache cache;
	struct log *log;
	struct bucket *bucket;
	struct layers layers;
	bool started, stopping;

	uint64_t id;
	struct identity identity;
	struct membership membership;
	struct own_record own_record;
	struct store_format store_format;
	struct known_traits traits;
	struct sweeper sweeper;
	struct object_cache object_cache;
	unsigned collections; /* under way, which share the collector's memory */

	struct list volumes, volumes_in_doubt, unconfirmed_volumes;
	struct table volumes_by_name, snapshot_changes_by_name, forks_by_parent;
	struct committers committers;
	struct pressure pressure;
	struct list templates;
	struct prefetches prefetches;
	struct cache_pins cache_pins;
	struct events events;

	/* These belong to the folders above this one. */
	struct io *io;
	struct node_conditions conditions;
	unsigned chores; /* automatic snapshots and expiries under way */
	struct waitq chore_ended;
	unsigned attaches;	 /* commands under way */
	unsigned patient_drains; /* under way; each cordons the node for as long as it runs */
	struct {
		struct list running;
		unsigned pauses;
		struct waitq ended;
	} lessons;	       /* the state of blkd/ops/lesson.c */
	uint64_t shared_bytes; /* sent to peers */
};

/* The name of the store that the data directory is bound to. */
static inline const char *store_identity(const struct node_config *config)
{
	return config->store_is_embedded ? "embedded in it" : config->store_url;
}

/* A checksum of that name. All read-only daemons have the same one, as they are bound to no store. */
uint64_t store_identity_sum(const struct node_config *config);

/* Puts the node's catalogue record. The fiber needs a log reservation. */
void node_save(struct node *node);
/* Takes the identity from that record. Returns -EINVAL if the data directory belongs to another store. */
int node_load(struct node *node, const struct saved_node *saved, struct err *err);

/* Whether the data directory has ever been a member of its store. */
static inline bool node_has_joined(const struct node *node)
{
	return node->identity.is_registered || node->identity.first_seq;
}

static inline bool node_is_cordoned(const struct node *node)
{
	return node->identity.is_cordoned || node->patient_drains;
}

/*
 * Whether the layer dates from an id that the node has lost, or from before a gap in its log. Nothing has
 * protected such a layer's map from the collector, so no head may ever name it.
 */
static inline bool layer_is_orphan(const struct node *node, const struct layer *layer)
{
	return layer->id < node->identity.first_seq;
}

/* Like fiber_wait_until_deadline, but a timeout also says what is wrong with the store. */
int node_wait_for_store(struct node *node, struct waitq *queue, struct err *err);
struct id node_new_id(struct node *node);
