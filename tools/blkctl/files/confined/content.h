/* Where the bytes of a file, a folder or a symbolic link lie. */
#pragma once

#include "tools/blkctl/files/confined/fs.h"

struct run {
	uint64_t offset_bytes; /* in the file */
	uint64_t fs_offset_bytes, len_bytes;
};

struct content {
	struct fs *fs;
	uint64_t size_bytes;
	VEC(struct run) runs; /* in rising order; they are whole blocks, and begin before size_bytes */
	struct buf inline_data;
};

enum piece_kind {
	PIECE_HOLE,
	PIECE_INLINE, /* in the inode */
	PIECE_STORED,
};

struct piece {
	enum piece_kind kind;
	uint64_t len_bytes, fs_offset_bytes;
};

void content_open(struct content *content, const struct inode *inode);
void content_close(struct content *content);
#define AUTO_CONTENT __attribute__((cleanup(content_close)))

/* The longest piece that starts at this offset, which is below the size. */
struct piece content_piece(const struct content *content, uint64_t offset_bytes);
/* The range must lie within the size. */
void content_read(const struct content *content, uint64_t offset_bytes, void *out, size_t len);
/* Says that all of the inode's content will be read. See disk_want. */
void content_want(const struct inode *inode);
void content_read_link(const struct inode *inode, char target[PATH_MAX]);
