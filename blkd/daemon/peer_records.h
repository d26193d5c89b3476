/* What `--peer store` knows of the nodes' records. It belongs to one fiber of the owner thread. */
#pragma once

#include "blkd/volume/node.h"

struct peer_record {
	uint64_t id;
	uint64_t listed_version, read_version; /* they differ if the record has changed since it was read */
	uint64_t read_ns;		       /* 0 if it has not been read yet */
	uint64_t written_unix_ns;
	char *url; /* NULL if the node is retired, or has no URL that may be used */
	bool is_far;
};

/* The caller sets the first two members, and zeroes the rest. */
struct peer_records {
	struct node *node;
	bool trusts_tls;	      /* only the fleet's own certificates pass */
	VEC(struct peer_record) list; /* in the order of their ids */
};

/* Waits for the store. After a failure, the list still has all that was known. */
int peer_records_refresh(struct peer_records *records, struct err *err);

static inline struct peer_address peer_record_address(const struct peer_record *record)
{
	return (struct peer_address){ record->url, record->id, record->read_version, record->is_far };
}
