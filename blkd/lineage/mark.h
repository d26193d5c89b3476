/* The collector's first half: finds every block and page that some root reaches. */
#pragma once

#include "blkd/volume/node.h"

struct frame_use {
	uint32_t offset, len;
	uint16_t items, live;
};

/* Of a pack as it was first written, wherever its blocks are now. */
struct pack_use {
	struct table_link by_id;
	struct link link;
	struct pack_id id;
	VEC(struct frame_use) frames; /* by offset, once marking has ended */
	uint8_t live[PACK_ITEMS_MAX / 8];
};

struct page_to_mark {
	struct block_ref ref;
	int level;
	bool in_index;
	bool is_hint; /* nothing depends on it, so it may be gone */
};

/* Zero, with the node, is empty. */
struct marks {
	struct node *node;
	struct table by_id;
	struct list uses;
	VEC(struct page_to_mark) backlog;
};

void marks_add_root(struct marks *marks, const struct map_root *root, bool is_index);
/* Pins do not cover hot sets, so one that cannot be read is passed over. */
void marks_add_hot(struct marks *marks, const struct map_root *hot);
/* Waits while it follows the roots added so far. A page that cannot be read fails it. */
int marks_follow(struct marks *marks, struct err *err);
void marks_end(struct marks *marks);
void marks_free(struct marks *marks);

struct pack_use *marks_find(const struct marks *marks, struct pack_id id);
bool marks_has(const struct marks *marks, struct block_addr addr);
