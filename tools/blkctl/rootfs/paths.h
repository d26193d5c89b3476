/*
 * Changes the tree by path, as unpacking an archive inside a chroot would. A path is first shortened as text,
 * so "/a/../b" and "../b" both mean "b". Symlinks among its parents are then followed, within the tree.
 * Parents that are missing are made, and belong to root with mode 755.
 */
#pragma once

#include "tools/blkctl/rootfs/tree.h"

/*
 * Puts a new node at the path, in place of what was there. A folder that replaces a folder keeps the old
 * one's contents. On success it has taken what `attributes` owns.
 */
int path_add(struct tree *tree, const char *path, struct attributes *attributes, struct node **out,
	     struct err *err);
/* Makes the path one more name for the node at `target`. */
int path_link(struct tree *tree, const char *path, const char *target, struct err *err);

bool path_is_root(const char *path);
/* Whether the last name of the path marks it as a whiteout, should it be in a layer. */
bool path_is_whiteout(const char *path);
int path_white_out(struct tree *tree, const char *path, struct err *err);

/* Puts the path, shortened if it is long, before the error's text. Returns the error's code. */
int path_blame(const char *path, struct err *err);
