/*
 * Input is read once, into a tree in memory and a spool of the files' data. The filesystem is written only at
 * the end, when its size is known and no later layer can remove anything.
 */
#include "tools/blkctl/rootfs/rootfs.h"

#include <string.h>

#include "base/units.h"
#include "tools/blkctl/rootfs/ext4.h"
#include "tools/blkctl/rootfs/inputs.h"

#define LOST_AND_FOUND "lost+found"

struct rootfs {
	struct quota quota;
	struct spool spool;
	struct tree tree;
};

int rootfs_new(uint64_t size_bytes, struct rootfs **out, struct err *err)
{
	struct rootfs *rootfs;
	int rc;

	if (size_bytes > ROOTFS_BYTES_MAX)
		return err_set(err, -EFBIG,
			       "a new filesystem can have at most %s; resize the volume afterwards",
			       size_text(ROOTFS_BYTES_MAX).text);
	rootfs = NEW(struct rootfs);
	rootfs->quota.size_bytes = size_bytes;
	tree_init(&rootfs->tree, &rootfs->quota, &rootfs->spool);
	rc = spool_open(&rootfs->spool, &rootfs->quota, err);
	if (rc < 0) {
		rootfs_free(rootfs);
		return rc;
	}
	*out = rootfs;
	return 0;
}

void rootfs_free(struct rootfs *rootfs)
{
	if (!rootfs)
		return;
	tree_free(&rootfs->tree);
	spool_close(&rootfs->spool);
	free(rootfs);
}

int rootfs_add_tar(struct rootfs *rootfs, const struct tar_stream *tar, struct err *err)
{
	rootfs->tree.layer++;
	rootfs->quota.input_is_on_disk = tar->is_on_disk;
	return read_tar(&rootfs->tree, tar, err);
}

int rootfs_add_folder(struct rootfs *rootfs, const char *folder, struct err *err)
{
	rootfs->tree.layer++;
	rootfs->quota.input_is_on_disk = true;
	return read_folder(&rootfs->tree, folder, err);
}

/* e2fsck counts a filesystem without this folder as damaged. */
static int add_lost_and_found(struct tree *tree, struct err *err)
{
	const struct dentry *found = tree_find(tree, tree->root, LOST_AND_FOUND, strlen(LOST_AND_FOUND));

	if (!found)
		tree_bind(tree, tree->root, LOST_AND_FOUND, strlen(LOST_AND_FOUND),
			  tree_new_node(tree, &(struct attributes){ .mode = S_IFDIR | 0700 }));
	else if (!S_ISDIR(found->node->attributes.mode))
		return err_set(err, -ENOTDIR, "/" LOST_AND_FOUND " must be a folder in ext4");
	return 0;
}

int rootfs_write(struct rootfs *rootfs, const struct image_config *config, const char *raw_path,
		 struct err *err)
{
	int rc = add_lost_and_found(&rootfs->tree, err);

	return rc < 0 ? rc : ext4_write(&rootfs->tree, config, raw_path, err);
}
