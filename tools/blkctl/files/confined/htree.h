/* Finds a name through a large folder's hash tree, which libext2fs can write but does not search. */
#pragma once

#include "base/util.h"

struct htree_source {
	size_t block_bytes; /* at least 1024 */
	/* Reads a block of the folder, and returns whether there is one. */
	bool (*read)(void *arg, uint32_t block, uint8_t *out);
	/* Returns the name's hash, by the method with this number. */
	uint32_t (*hash)(void *arg, uint8_t method);
	void *arg;
};

/*
 * Returns the name's inode, or 0. A name whose hash collides may lie in a later block, and the tree may be
 * damaged, so 0 does not prove that the name is absent.
 */
uint32_t htree_find(const struct htree_source *source, const char *name, size_t len);
