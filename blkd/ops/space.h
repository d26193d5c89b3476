/*
 * The commands that report on the store's contents. They write nothing. ops.h says how commands run and fail.
 */
#pragma once

#include "blkd/ops/ops.h"

struct volume_usage {
	char name[NAME_SIZE];
	bool is_sandbox;
	uint64_t size_bytes;
	/* Data in the last commit, without holes. For a sandbox snapshot, that of its latest parts. */
	uint64_t data_bytes;
	uint64_t own_bytes;	     /* stored bytes that only this volume and its snapshots reach */
	uint64_t deduplicated_bytes; /* data that it has not had to upload, before compression */
	char labels[LABELS_SIZE];
};

struct usage {
	VEC(struct volume_usage) volumes; /* by name; the caller frees the items */
	uint64_t packs, stored_bytes;
	uint64_t shared_bytes; /* stored bytes that several volumes reach */
};

/*
 * A tenant gets its own volumes, as if the store had only the names that it may read, and no count of packs.
 */
int ops_usage(struct node *node, const struct tenant *tenant, struct usage *out, struct progress *progress,
	      struct err *err);

struct frame_report {
	uint64_t offset_bytes, len_bytes, plain_bytes, key_id;
	size_t items;
	bool is_blob, is_compressed;
	char home[OBJECT_KEY_SIZE]; /* the pack that the frame's first item was originally in */
	char problem[128];

	/* These are set only with with_users. */
	size_t live_items;
	char volume[NAME_SIZE]; /* the first volume, by name, that reaches the frame */
	bool is_shared;
};

struct pack_key_text {
	char text[OBJECT_KEY_SIZE];
};

/* The caller frees both lists' items. */
struct pack_report {
	uint64_t size_bytes;
	VEC(struct frame_report) frames;
	VEC(struct pack_key_text) moved_to; /* if it was compacted: the packs that have its data */
};

/* Describes a pack, and verifies each frame whose key the node has. with_users reads every volume's maps. */
int ops_pack(struct node *node, const char *key, bool with_users, struct pack_report *out,
	     struct progress *progress, struct err *err);
