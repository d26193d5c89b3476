/* The tree of files, in memory. Paths are looked up here and nowhere else, so none can lead outside it. */
#pragma once

#include "base/list.h"
#include "base/table.h"
#include "tools/blkctl/rootfs/attributes.h"
#include "tools/blkctl/rootfs/spool.h"

/* A file, folder, symlink or device. */
struct node {
	struct attributes attributes;
	struct content content;
	uint32_t name_count; /* 0 once it has been removed */
	uint32_t inode;	     /* its number, once the filesystem is being written */
	/* For a folder: */
	struct list children;  /* of struct dentry, oldest first */
	struct dentry *dentry; /* its one name; NULL for the root */
	uint32_t depth;
	uint32_t opaque_layer; /* the last layer that removed all that earlier layers had put below it */
};

/* A name in a folder. */
struct dentry {
	struct table_link in_table;
	struct link in_parent;
	struct node *parent, *node;
	uint32_t layer; /* the last layer that wrote this name, or one below it */
	uint8_t len;
	char name[];
};

struct tree {
	struct quota *quota;
	struct spool *spool;
	struct node *root;
	VEC(struct node *) nodes; /* oldest first, with the removed ones */
	struct table dentries;
	uint32_t layer;	 /* rises with each archive or folder that is added */
	uint64_t digest; /* of all changes so far */
};

void tree_init(struct tree *tree, struct quota *quota, struct spool *spool);
void tree_free(struct tree *tree);

/* Returns NULL if the folder has no such name. */
struct dentry *tree_find(const struct tree *tree, const struct node *folder, const char *name, size_t len);
/* Makes a node that has no name yet. It takes what `attributes` owns. */
struct node *tree_new_node(struct tree *tree, struct attributes *attributes);
/* Gives the node a name in the folder, which replaces whatever had that name. */
void tree_bind(struct tree *tree, struct node *folder, const char *name, size_t len, struct node *node);
/* Records that the current layer has written this folder, and so the ones above it. */
void tree_touch(const struct tree *tree, struct node *folder);
/* Removes a name and all below it, except what the current layer has written. */
void tree_white_out(struct tree *tree, struct dentry *dentry);
/* The same for each name in a folder. */
void tree_make_opaque(struct tree *tree, struct node *folder);
