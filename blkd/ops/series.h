/*
 * The commands that read and change the writer of a series (see blkd/schema/series.h). ops.h says how
 * commands run and fail. These also fail with -EIDRM if the caller has been superseded: the series has
 * another writer or another latest snapshot than the caller says, or is gone.
 */
#pragma once

#include "blkd/ops/ops.h"
#include "blkd/schema/series.h"

/* What a caller expects of a series, and the state in which it leaves it. All zero expects no writer. */
struct series_terms {
	char writer[WRITER_ID_SIZE]; /* the caller's id, or empty */
	struct id if_latest;	     /* unless it is zero, the id that the latest snapshot must have */
	enum series_state state;
	char to[NAME_SIZE];
	bool has_if_writer;		/* for a claim: it may replace only the writer below */
	char if_writer[WRITER_ID_SIZE]; /* empty for a series that nobody has claimed */
};

struct series_status {
	struct series_writer writer;
	uint64_t number;
	struct id latest;
	bool is_busy;	  /* some node is taking or uploading a snapshot, or died while it did */
	bool is_incoming; /* writer.to is this node */
};

enum series_claim {
	CLAIM_IDLE,	/* fail with -EBUSY if the series is busy, or is offered to a node */
	CLAIM_FORCED,	/* whatever has not reached the store is lost */
	CLAIM_INCOMING, /* only if it is offered to this node */
};

/* Always asks the store. */
int ops_series_status(struct node *node, const char *name, struct series_status *out, struct err *err);
/* Makes terms->writer the only writer, and returns when the store has that. A repeat succeeds. */
int ops_series_claim(struct node *node, const char *name, const struct series_terms *terms,
		     enum series_claim kind, struct series_status *out, struct err *err);
/*
 * Changes the state, and returns when the store has that. The writer may make it RUNNING, which takes back an
 * offer, or STOPPED. The node that the sandbox is moving to may make it READY or DECLINED.
 */
int ops_series_set_state(struct node *node, const char *name, const struct series_terms *terms,
			 struct series_status *out, struct err *err);

/* For those who take snapshots: whether the terms let them add to this head. It never waits. */
int series_check_terms(const char *name, const struct attributes *attrs, const struct series_terms *terms,
		       struct err *err);
/* The same for the head that the store has now. */
int series_check_stored(struct node *node, const char *name, const struct series_terms *terms,
			struct err *err);

static inline bool series_terms_need_a_series(const struct series_terms *terms)
{
	return *terms->writer || !mem_is_zero(&terms->if_latest, sizeof(struct id));
}
