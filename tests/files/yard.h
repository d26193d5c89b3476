/* A daemon, and a folder in which shell scripts make filesystems with e2fsprogs and import them. */
#pragma once

#include "tests/blkctl/expect.h"

struct yard {
	struct node *node;
	const char *dir;
};

struct yard yard_new(struct node *node);
/*
 * Runs a script in the folder, with blkctl aimed at the daemon. It must succeed. Returns its stdout. It may
 * use:
 *
 *   mkfs NAME SIZE OPTION...    makes NAME.img with mke2fs, as $TYPE or else ext4
 *   edit NAME COMMAND...        changes NAME.img with debugfs
 *   variant FROM NAME COMMAND...  copies FROM.img to NAME.img, and edits that
 *   load NAME OPTION...         imports NAME.img as the volume NAME
 */
const char *yard_run(struct yard yard, const char *format, ...) PRINTF_LIKE(2, 3);
const char *yard_path(struct yard yard, const char *name);
/* Overwrites bytes of a file in the folder. */
void yard_patch(struct yard yard, const char *name, uint64_t offset_bytes, const void *data, size_t len);
/* Where a block of a file in NAME.img lies. The filesystem must have blocks of 1 KiB. */
uint64_t yard_offset(struct yard yard, const char *name, const char *path, unsigned block);
/* Fills a new folder of the yard with a tree like a root's: folders of ten files, most of them small. */
void yard_make_tree(struct yard yard, const char *name, unsigned file_count);
