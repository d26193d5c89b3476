/*
 * The commands for sandbox snapshots (see blkd/schema/sandbox_parts.h). ops.h says how commands run and fail.
 */
#pragma once

#include "blkd/ops/series.h"

enum {
	/* With its number in front, a part's name has to fit in the name of a snapshot. */
	PART_NAME_MAX = 32,
	/* Each snapshot of a series reads the records of all that it keeps. */
	SERIES_KEEP_MAX = 1000
};

struct part_spec {
	const char *name;	     /* begins with a letter */
	struct ref_name ref;	     /* the disk, unless socket is given */
	const char *socket;	     /* names the disk by its attachment's socket; or NULL */
	const struct tenant *tenant; /* a socket is found only if its disk is this tenant's; or NULL */
};

struct sandbox_spec {
	struct part_spec parts[SANDBOX_PARTS_MAX];
	size_t part_count;
	uint32_t keep; /* if not 0, the snapshot is a series, and this many numbers are kept */
	char labels[LABELS_SIZE];
	bool wait;
	struct series_terms terms;
	bool is_first; /* the name must be new, and terms.writer becomes the writer of the series */
};

/* One number of a sandbox snapshot: its manifest and its parts. */
struct sandbox_item {
	struct item item;
	struct item parts[SANDBOX_PARTS_MAX];
	size_t part_count;
};

/*
 * Prepares for ops_sandbox_take, so that a paused guest need not wait for the store. Checks that the parts,
 * if any, exist, and claims the name or takes over its head.
 */
int ops_sandbox_reserve(struct node *node, const char *name, const struct sandbox_spec *spec,
			struct err *err);
/* Freezes all the parts at one instant. */
int ops_sandbox_take(struct node *node, const char *name, const struct sandbox_spec *spec,
		     struct sandbox_item *out, struct err *err);
/* ref is NAME or NAME@NUMBER. */
int ops_sandbox_info(struct node *node, const struct ref_name *ref, struct sandbox_item *out,
		     struct err *err);

struct part_fork {
	const char *part; /* NULL in the entry that applies to all other parts */
	bool ephemeral;
	uint64_t expires_unix_ns;
};

struct sandbox_fork {
	struct part_fork kinds[1 + SANDBOX_PARTS_MAX]; /* the first is the default, and names no part */
	size_t kind_count;
	char labels[LABELS_SIZE];
	const struct tenant *tenant; /* as in struct fork_options */

	/* The results. */
	struct sandbox_item source;
	char names[SANDBOX_PARTS_MAX][NAME_SIZE]; /* of each part's fork */
};

/* Forks every part of one number, or none. */
int ops_sandbox_fork(struct node *node, const struct ref_name *ref, struct sandbox_fork *fork,
		     struct err *err);
