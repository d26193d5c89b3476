/*
 * Lays out a folder's blocks in one pass. libext2fs adds one name at a time, and searches the folder for
 * room each time. A folder of more than one block is an htree, whose blocks are in this order:
 *
 *   root, with "." and ".." | leaves, which hold the names by hash | inner nodes, if the root is too small
 */
#include <string.h>

#include "base/check.h"
#include "tools/blkctl/rootfs/ext4.h"

#define BLOCK ROOTFS_BLOCK_BYTES

enum {
	DIRENT_HEADER_BYTES = 8,
	DOT_BYTES = 12,
	/* Each kind of block ends with its checksum. */
	LEAF_BYTES = BLOCK - sizeof(struct ext2_dir_entry_tail),
	INDEX_BYTES = BLOCK - sizeof(struct ext2_dx_tail),
	ROOT_HEADER_BYTES = 2 * DOT_BYTES + sizeof(struct ext2_dx_root_info),
	ROOT_SLOTS = (INDEX_BYTES - ROOT_HEADER_BYTES) / sizeof(struct ext2_dx_entry),
	INNER_SLOTS = (INDEX_BYTES - DIRENT_HEADER_BYTES) / sizeof(struct ext2_dx_entry),
	/* In an index, this bit of a hash says that names with that hash begin in the leaf before. */
	HASH_CONTINUES = 1
};

/* Any value but zero will do. It is the same for all images, so that they can share folders' blocks. */
const uint32_t directory_hash_seed[4] = { 0x646b6c62, 0x6f6f7220, 0x20736674, 0x64656573 };

struct item {
	const struct dentry *dentry;
	ext2_dirhash_t hash;
};

/* The lowest hash in each of some consecutive blocks. */
struct level {
	VEC(uint32_t) hashes;
	size_t first_block;
};

static uint8_t file_type(mode_t mode)
{
	static const uint8_t types[] = {
		[S_IFREG >> 12] = EXT2_FT_REG_FILE, [S_IFDIR >> 12] = EXT2_FT_DIR,
		[S_IFCHR >> 12] = EXT2_FT_CHRDEV,   [S_IFBLK >> 12] = EXT2_FT_BLKDEV,
		[S_IFIFO >> 12] = EXT2_FT_FIFO,	    [S_IFSOCK >> 12] = EXT2_FT_SOCK,
		[S_IFLNK >> 12] = EXT2_FT_SYMLINK,
	};

	return types[(mode & S_IFMT) >> 12];
}

static size_t dirent_bytes(const struct dentry *dentry)
{
	return DIRENT_HEADER_BYTES + 4 * div_round_up(dentry->len, 4);
}

static void pad_to(struct buf *out, size_t len)
{
	ASSERT(len >= out->len);
	memset(buf_reserve(out, len - out->len), 0, len - out->len);
	out->len = len;
}

static void put_dirent_header(struct buf *out, uint32_t inode, size_t record_bytes, size_t name_len,
			      uint8_t type)
{
	buf_put_u32(out, inode);
	buf_put_u16(out, (uint16_t)record_bytes);
	buf_put_u8(out, (uint8_t)name_len);
	buf_put_u8(out, type);
}

/* The record of ".." claims all up to end_bytes. */
static void put_dots(struct buf *out, const struct node *folder, size_t end_bytes)
{
	put_dirent_header(out, folder->inode, DOT_BYTES, 1, EXT2_FT_DIR);
	buf_put(out, ".\0\0", 4);
	put_dirent_header(out, (folder->dentry ? folder->dentry->parent : folder)->inode,
			  end_bytes - DOT_BYTES, 2, EXT2_FT_DIR);
	buf_put(out, "..\0", 4);
}

/* Fills the rest of the current block with as many items as fit. Returns how many that were. */
static size_t put_leaf(struct buf *out, const struct item *items, size_t count)
{
	size_t end = out->len / BLOCK * BLOCK + LEAF_BYTES, done = 0;

	while (done < count && out->len < end) {
		const struct dentry *dentry = items[done++].dentry;
		size_t next = out->len + dirent_bytes(dentry);

		if (done == count || next + dirent_bytes(items[done].dentry) > end)
			next = end;
		put_dirent_header(out, dentry->node->inode, next - out->len, dentry->len,
				  file_type(dentry->node->attributes.mode));
		buf_put(out, dentry->name, dentry->len);
		pad_to(out, next);
	}
	pad_to(out, end);
	put_dirent_header(out, 0, sizeof(struct ext2_dir_entry_tail), 0, EXT2_DIR_NAME_LEN_CSUM >> 8);
	buf_put_u32(out, 0);
	return done;
}

/*
 * Ends an index block with the level's blocks from `first` on. The first has no hash, to make room for
 * counts.
 */
static void put_slots(struct buf *out, const struct level *level, size_t first, size_t slots)
{
	size_t count = MIN(slots, level->hashes.len - first), end = roundup(out->len, BLOCK);

	buf_put_u16(out, (uint16_t)slots);
	buf_put_u16(out, (uint16_t)count);
	for (size_t i = first; i < first + count; i++) {
		if (i > first)
			buf_put_u32(out, level->hashes.items[i]);
		buf_put_u32(out, (uint32_t)(level->first_block + i));
	}
	pad_to(out, end);
}

static void put_root(struct buf *out, const struct node *folder, const struct level *below, bool has_inner)
{
	ASSERT(below->hashes.len <= ROOT_SLOTS);
	put_dots(out, folder, BLOCK);
	buf_put(out,
		&(struct ext2_dx_root_info){ .hash_version = EXT2_HASH_HALF_MD4,
					     .info_length = sizeof(struct ext2_dx_root_info),
					     .indirect_levels = has_inner },
		sizeof(struct ext2_dx_root_info));
	put_slots(out, below, 0, ROOT_SLOTS);
}

static int compare_items(const void *a, const void *b)
{
	const struct item *left = a, *right = b;

	return compare_u64(left->hash, right->hash) ?: strcmp(left->dentry->name, right->dentry->name);
}

static void sort_by_hash(struct item *items, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		errcode_t code =
			ext2fs_dirhash(EXT2_HASH_HALF_MD4_UNSIGNED, items[i].dentry->name,
				       items[i].dentry->len, directory_hash_seed, &items[i].hash, NULL);

		ASSERT(code == 0);
	}
	qsort(items, count, sizeof(*items), compare_items);
}

static void put_htree(struct buf *out, const struct node *folder, struct item *items, size_t count)
{
	struct level leaves = { .first_block = 1 }, inner = { 0 };
	AUTO_BUF struct buf root = { 0 };

	sort_by_hash(items, count);
	pad_to(out, BLOCK);
	for (size_t done = 0; done < count; done += put_leaf(out, items + done, count - done)) {
		bool continues = done && items[done - 1].hash == items[done].hash;

		vec_push(&leaves.hashes, items[done].hash | (continues ? HASH_CONTINUES : 0));
	}
	inner.first_block = out->len / BLOCK;
	for (size_t i = 0; leaves.hashes.len > ROOT_SLOTS && i < leaves.hashes.len; i += INNER_SLOTS) {
		vec_push(&inner.hashes, leaves.hashes.items[i]);
		put_dirent_header(out, 0, BLOCK, 0, 0);
		put_slots(out, &leaves, i, INNER_SLOTS);
	}
	put_root(&root, folder, inner.hashes.len ? &inner : &leaves, inner.hashes.len);
	memcpy(out->data, root.data, BLOCK);
	free(leaves.hashes.items);
	free(inner.hashes.items);
}

void directory_encode(const struct node *folder, struct buf *out)
{
	VEC(struct item) items = { 0 };
	size_t total_bytes = 2 * DOT_BYTES;

	ASSERT(out->len == 0);
	list_each(dentry, &folder->children, struct dentry, in_parent) {
		vec_push(&items, (struct item){ .dentry = dentry });
		total_bytes += dirent_bytes(dentry);
	}
	if (items.len && total_bytes > LEAF_BYTES) {
		put_htree(out, folder, items.items, items.len);
	} else {
		put_dots(out, folder, items.len ? 2 * DOT_BYTES : LEAF_BYTES);
		if (!items.len)
			pad_to(out, LEAF_BYTES);
		put_leaf(out, items.items, items.len);
	}
	free(items.items);
}
