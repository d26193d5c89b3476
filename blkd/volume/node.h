/* The state of a node. All of it belongs to the loop's thread. */
#pragma once

#include "blkd/fleet/keep.h"
#include "blkd/hot/prefetch.h"
#include "blkd/layer/layer.h"
#include "blkd/node_config.h"
#include "blkd/volume/record.h"

/* This node's side of its record in the store; see pins.h. */
struct pins {
	struct node_record stored; /* its etag is empty until it has been read */
	bool stale;		   /* it has pins that are no longer needed */
	bool unvetted;		   /* layers came back from the log, and it may lack some */
	bool updating;
	uint64_t wanted, written; /* counts of requests */
	uint64_t failures;
	struct err failure;
	struct waitq changed;
	struct task unused;
	struct timer tidy;
};

struct node {
	struct node_config config;
	struct loop *loop;
	struct cache cache;
	struct log *log;
	struct bucket *bucket;
	struct layers layers;
	struct pins pins;
	struct prefetches prefetches;
	struct keeps keeps;
	uint64_t id;
	uint64_t counter_limit; /* of pack counters; a later start begins here */
	uint64_t handled_gap;
	bool started, stopping;

	struct table volumes_by_name, edits_by_name, attachments_by_name;
	struct list volumes, attachments;

	struct list commit_queue;
	unsigned committers;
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
	uint64_t commits, shared_bytes;
	struct latency read_latency, write_latency, flush_latency;
};

enum {
	NODE_NOTE_KEY = 1
};

/* What the data directory is bound to. */
static inline const char *node_store_identity(const struct node *node)
{
	return node->config.store_is_embedded ? "embedded in it" : node->config.store_url;
}

/* Puts the node's own note, with pack counters reserved well ahead. */
void node_save(struct node *node);
struct id node_new_id(struct node *node);
/* As log_wait_for_room and log_sync, except that a log which has failed does not hold up a commit. */
int node_wait_to_note(struct node *node, struct err *err);
void node_sync_notes(struct node *node);
