/* Reads MBR and GPT partition tables, and recognises what a partition holds. */
#pragma once

#include "base/err.h"

struct partition_source {
	uint64_t size_bytes;
	/* The range always lies within size_bytes. */
	void (*read)(void *arg, uint64_t offset_bytes, void *out, size_t len);
	void *arg;
};

enum {
	PARTITIONS_MAX = 256 /* as in Linux */
};

struct partition {
	uint32_t number;		  /* as Linux counts; 0 for a whole disk */
	uint64_t offset_bytes, len_bytes; /* within the disk */
	bool is_marked_root;		  /* by its GPT type */
};

struct partitions {
	struct partition each[PARTITIONS_MAX];
	size_t count; /* 0 if the disk has no table */
};

int partitions_read(const struct partition_source *source, struct partitions *out, struct err *err);
/* Returns "ext" for ext2, ext3 and ext4, another name such as "xfs", or NULL if the content is unknown. */
const char *partition_content(const struct partition_source *source, const struct partition *partition);
