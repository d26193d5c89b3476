/* The readers of archives and folders, which add what they find to the tree. */
#pragma once

#include "tools/blkctl/rootfs/paths.h"
#include "tools/blkctl/rootfs/rootfs.h"

struct archive_entry;

int read_tar(struct tree *tree, const struct tar_stream *stream, struct err *err);
int read_folder(struct tree *tree, const char *folder, struct err *err);

/* Fills in `out`, which must be zeroed, from the header of anything but a hard link. */
int read_tar_attributes(struct archive_entry *entry, bool is_layer, struct attributes *out, struct err *err);

/*
 * The top of a plain archive or folder is often somebody's private folder. If the root directory took its
 * owner and mode, no other user of the guest could open any file.
 */
static inline void keep_root_public(struct attributes *attributes)
{
	struct attributes root = { .mode = (attributes->mode & S_IFMT) | 0755, .mtime = attributes->mtime };

	if (!S_ISDIR(attributes->mode))
		return;
	attributes_free(attributes);
	*attributes = root;
}
