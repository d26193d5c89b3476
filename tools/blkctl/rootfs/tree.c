/* One hash table holds the names of all folders. Recursion is as deep as the tree, which paths.c bounds. */
#include "tools/blkctl/rootfs/tree.h"

#include <string.h>

#include "base/check.h"
#include "base/checksum.h"

void tree_init(struct tree *tree, struct quota *quota, struct spool *spool)
{
	*tree = (struct tree){ .quota = quota, .spool = spool };
	tree->root = tree_new_node(tree, &(struct attributes){ .mode = S_IFDIR | 0755 });
	tree->root->name_count = 1;
}

void tree_free(struct tree *tree)
{
	for (size_t i = 0; i < tree->nodes.len; i++) {
		struct node *node = tree->nodes.items[i];
		struct dentry *child;

		while ((child = list_pop(&node->children, struct dentry, in_parent)))
			free(child);
		attributes_free(&node->attributes);
		free(node->content.runs.items);
		free(node);
	}
	free(tree->nodes.items);
	table_free(&tree->dentries);
}

/* An archive cannot know the folder's address, so it cannot choose names that collide. */
static uint64_t hash_name(const struct node *folder, const char *name, size_t len)
{
	return checksum_seeded(name, len, (uintptr_t)folder);
}

struct dentry *tree_find(const struct tree *tree, const struct node *folder, const char *name, size_t len)
{
	uint64_t hash = hash_name(folder, name, len);

	table_each(dentry, &tree->dentries, hash, struct dentry, in_table)
		if (dentry->parent == folder && dentry->len == len && memcmp(dentry->name, name, len) == 0)
			return dentry;
	return NULL;
}

struct node *tree_new_node(struct tree *tree, struct attributes *attributes)
{
	struct node *node = NEW(struct node);

	node->attributes = *attributes;
	*attributes = (struct attributes){ 0 };
	vec_push(&tree->nodes, node);
	return node;
}

static void unbind(struct tree *tree, struct dentry *dentry)
{
	struct node *node = dentry->node;

	list_each(child, &node->children, struct dentry, in_parent)
		unbind(tree, child);
	table_remove(&tree->dentries, &dentry->in_table);
	link_remove(&dentry->in_parent);
	free(dentry);
	ASSERT(node->name_count > 0);
	if (--node->name_count == 0) {
		spool_drop(tree->spool, &node->content);
		attributes_free(&node->attributes);
		node->dentry = NULL;
	}
}

void tree_bind(struct tree *tree, struct node *folder, const char *name, size_t len, struct node *node)
{
	struct dentry *old = tree_find(tree, folder, name, len);
	struct dentry *dentry = mem_zalloc(1, sizeof(*dentry) + len + 1);

	ASSERT(S_ISDIR(folder->attributes.mode) && len > 0 && len <= UINT8_MAX);
	/* Counted first, because the node's only other name may be among those that go. */
	node->name_count++;
	if (old)
		unbind(tree, old);
	dentry->parent = folder;
	dentry->node = node;
	dentry->layer = tree->layer;
	dentry->len = (uint8_t)len;
	memcpy(dentry->name, name, len);
	table_add(&tree->dentries, &dentry->in_table, hash_name(folder, name, len));
	list_push(&folder->children, &dentry->in_parent);
	if (S_ISDIR(node->attributes.mode)) {
		ASSERT(node->name_count == 1);
		node->dentry = dentry;
		node->depth = folder->depth + 1;
	}
	tree_touch(tree, folder);
}

void tree_touch(const struct tree *tree, struct node *folder)
{
	for (; folder->dentry && folder->dentry->layer != tree->layer; folder = folder->dentry->parent)
		folder->dentry->layer = tree->layer;
}

void tree_white_out(struct tree *tree, struct dentry *dentry)
{
	if (dentry->layer == tree->layer)
		tree_make_opaque(tree, dentry->node);
	else
		unbind(tree, dentry);
}

void tree_make_opaque(struct tree *tree, struct node *folder)
{
	/* Nothing would be found again, and a layer that repeats its whiteouts would take quadratic time. */
	if (folder->opaque_layer == tree->layer)
		return;
	folder->opaque_layer = tree->layer;
	list_each(child, &folder->children, struct dentry, in_parent)
		tree_white_out(tree, child);
}
