/* The commands that read and extend a REF's hot set. ops.h says how commands run and fail. */
#pragma once

#include "blkd/ops/ops.h"

struct range {
	uint64_t offset_bytes, len_bytes;
};

struct ranges {
	VEC(struct range) list;
};

/* Returns any REF's hot set as ranges, in order of offset. The caller frees out->list.items. */
int ops_hot_ranges(struct node *node, const struct ref_name *ref, struct ranges *out, struct err *err);

struct hot_addition {
	struct ranges ranges;
	const char *from; /* a volume on this node, whose reads are added too; or NULL */
	bool is_guess;	  /* the ranges are predicted, and change nothing if a guest has recorded a set */
};

/* Adds to the hot set of a sandbox snapshot's part. A snapshot or a detached volume takes only a guess. */
int ops_hot_extend(struct node *node, const struct ref_name *ref, const struct hot_addition *addition,
		   struct err *err);
