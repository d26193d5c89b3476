#include "blkd/volume/node.h"

#define COUNTERS_RESERVED (UINT64_C(1) << 32)

void node_save(struct node *node)
{
	AUTO_BUF struct buf note = { 0 };

	node->counter_limit = node->layers.packs.next_counter + COUNTERS_RESERVED;
	note_begin(&note, NOTE_NODE);
	buf_put_u64(&note, node->counter_limit);
	buf_put_u64(&note, node->handled_gap);
	buf_put_str(&note, node_store_identity(node));
	log_note_put(node->log, NODE_NOTE_KEY, &note);
}

struct id node_new_id(struct node *node)
{
	struct id id;

	loop_random(node->loop, &id, sizeof(id));
	return id;
}

int node_wait_to_note(struct node *node, struct err *err)
{
	int rc = log_wait_for_room(node->log, err);

	if (rc == 0 && node->counter_limit - node->layers.packs.next_counter < COUNTERS_RESERVED / 2)
		node_save(node);
	return log_usage(node->log).failed ? 0 : rc;
}

void node_sync_notes(struct node *node)
{
	log_sync(node->log, NULL);
}
