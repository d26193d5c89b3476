/*
 * Who may add to a series of sandbox snapshots. A running sandbox claims the series, which starts a new epoch
 * with that sandbox as the only writer. This is kept in the series' head. So a snapshot and the right to add
 * it go to the store in one conditional write, which fails if a later claim has landed.
 */
#pragma once

#include "blkd/schema/head.h"

enum {
	WRITER_ID_SIZE = 33
};

/* A move goes through MOVING and READY once for each round of copying ahead, and then to OFFERED. */
enum series_state {
	SERIES_RUNNING,
	SERIES_STOPPED,	 /* the writer has ended */
	SERIES_MOVING,	 /* the writer asks the node `to` to fetch the latest snapshot */
	SERIES_READY,	 /* that node has fetched it */
	SERIES_OFFERED,	 /* the guest is paused at the latest snapshot, which that node may claim */
	SERIES_DECLINED, /* that node cannot run it */
};

/* By state, and ending with NULL. The head and the API both use these words. */
extern const char *const series_state_names[];

struct series_writer {
	uint64_t epoch;		 /* rises with each claim; 0 if there has been none, and anyone may add */
	char id[WRITER_ID_SIZE]; /* the sandbox chose it at random, so it is never used twice */
	enum series_state state;
	char to[NAME_SIZE]; /* the node that the sandbox is moving to, or has come to by a move; or empty */
	uint32_t keep;	    /* how many numbers are kept; 0 if the head is not that of a series */
};

struct series_writer series_writer_of(const struct attributes *attrs);
void series_writer_put(struct attributes *attrs, const struct series_writer *writer);
