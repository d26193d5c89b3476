/*
 * A sandbox with a lasting name is the one writer of the series of that name. These are the daemon's calls
 * about that. They block, and fail with -EIDRM if this copy of the sandbox has been superseded.
 */
#pragma once

#include "vmm-shim/volumes.h"

enum {
	ID_TEXT_SIZE = 33, /* of a snapshot's id or a writer's */
	EXIT_SUPERSEDED = 3,
	/* An earlier copy on this host keeps its ports and taps until it learns that it has been replaced. */
	EARLIER_COPY_WAIT_S = 15
};

struct writer {
	const struct volume_set *volumes;
	char name[NAME_SIZE];  /* empty if the machine has no lasting name */
	char id[ID_TEXT_SIZE]; /* random, so that no other copy has it */
};

/* What the daemon says of the series; see getSeriesWriter in docs/openapi.yaml. */
struct series_view {
	uint64_t epoch, number;
	char writer[ID_TEXT_SIZE], state[16], to[NAME_SIZE], latest[ID_TEXT_SIZE];
	bool is_ours, is_incoming, is_busy;
};

int writer_init(struct writer *writer, const struct volume_set *volumes, const char *name, struct err *err);
/* Fails with -ENOENT if there is no such series. */
int writer_look(const struct writer *writer, struct series_view *out, struct err *err);
/* The same, but it fails with -EIDRM unless this copy is the writer. */
int writer_check(const struct writer *writer, struct series_view *out, struct err *err);
/* Unless if_writer is NULL, it fails with -EIDRM if the series has another writer than that. */
int writer_claim(const struct writer *writer, bool force, const char *if_writer, struct series_view *out,
		 struct err *err);
/* Claims the series only if the snapshot with this id is offered to the daemon's node. */
int writer_claim_offer(const struct writer *writer, const char *snapshot_id, struct err *err);
/* The writer makes it running or stopped. */
int writer_set_state(const struct writer *writer, const char *state, struct err *err);
/* The copy that waits for a move answers the snapshot with this id: ready or declined. */
int writer_answer(const struct writer *writer, const char *state, const char *snapshot_id, struct err *err);

bool series_is(const struct series_view *view, const char *state);
/* Whether a call that failed so may succeed when the daemon or the store is back, or less busy. */
bool failure_may_pass(int rc);
