/* Reads folders, and follows paths through them. */
#pragma once

#include "tools/blkctl/files/confined/fs.h"

struct name {
	char *text;
	ext2_ino_t number;
};

struct names {
	VEC(struct name) each;
};

/* Lists a folder in the order of strcmp, without "." and "..". Call content_want on it first. */
void folder_list(const struct inode *folder, struct names *names);
void names_free(struct names *names);

struct found {
	struct inode inode;
	char path[PATH_MAX]; /* absolute, with no link among its folders */
};

/*
 * Follows a path from the filesystem's root, which neither ".." nor a symbolic link can leave. Returns 0,
 * -ENOENT, -ENOTDIR, -ELOOP or -ENAMETOOLONG.
 */
int path_find(struct fs *fs, const char *path, bool follows_last_link, struct found *found);
