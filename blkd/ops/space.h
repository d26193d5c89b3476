/* The commands that look at the store itself. They write nothing, and run and fail as ops.h says. */
#pragma once

#include "blkd/ops/ops.h"

struct volume_usage {
	char name[NAME_SIZE];
	bool is_sandbox;
	uint64_t size_bytes;
	uint64_t data_bytes; /* of its last commit, without holes; of a sandbox snapshot, its latest parts' */
	uint64_t own_bytes;  /* as stored: what only it and its snapshots reach */
};

struct usage {
	VEC(struct volume_usage) volumes; /* by name; the caller frees the items */
	uint64_t packs, stored_bytes;
	uint64_t shared_bytes; /* as stored: what several volumes reach */
};

int ops_usage(struct node *node, struct usage *out, struct progress *progress, struct err *err);

struct frame_report {
	uint64_t offset_bytes, len_bytes, plain_bytes, key_id;
	size_t items;
	bool is_blob, is_compressed;
	char home[OBJECT_KEY_SIZE]; /* the pack that its first item was first written to */
	char problem[128];

	/* Only if its users were asked for. */
	size_t live_items;
	char volume[NAME_SIZE]; /* the first by name that reaches it */
	bool is_shared;
};

struct pack_key_text {
	char text[OBJECT_KEY_SIZE];
};

/* The caller frees both lists' items. */
struct pack_report {
	uint64_t size_bytes;
	VEC(struct frame_report) frames;
	VEC(struct pack_key_text) moved_to; /* in place of frames, if it has been compacted */
};

/* It checks each frame whose key the node has. with_users reads every volume's maps. */
int ops_pack(struct node *node, const char *key, bool with_users, struct pack_report *out,
	     struct progress *progress, struct err *err);
