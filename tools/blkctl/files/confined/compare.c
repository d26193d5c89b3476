/*
 * The job of diff --files. It walks both trees, since a guest can change a file's data and leave its inode as
 * it was. But it reads no data that lies at the same place on both disks, where the disks are known to be
 * equal.
 */
#include <string.h>
#include <sys/stat.h>

#include "base/table.h"
#include "tools/blkctl/files/confined/channel.h"
#include "tools/blkctl/files/confined/content.h"
#include "tools/blkctl/files/confined/folder.h"
#include "tools/blkctl/files/confined/jobs.h"
#include "tools/blkctl/files/confined/walk.h"
#include "tools/blkctl/files/entry.h"

/* Most files that differ do so early, so a comparison starts with a small piece, and doubles it. */
#define FIRST_PIECE_BYTES (64 * KIB)
#define PIECE_BYTES_MAX (4 * MIB)

struct strings {
	VEC(char *) each;
};

struct comparison {
	struct strings changes; /* each is a letter and a path */
	struct table verdicts;
};

/* The result for a pair of inodes with several names, so that they are compared only once. */
struct verdict {
	struct table_link link;
	bool is_same;
};

/* Whether these bytes are known to be equal without reading them. Reduces *len_bytes to where that holds. */
static bool is_shared(const struct fs *a, uint64_t offset_a, const struct fs *b, uint64_t offset_b,
		      uint64_t *len_bytes)
{
	uint64_t on_disk = fs_locate(a, offset_a, len_bytes);

	return on_disk == fs_locate(b, offset_b, len_bytes) && disks_are_equal(on_disk, len_bytes);
}

static bool is_all_shared(const struct fs *a, uint64_t offset_a, const struct fs *b, uint64_t offset_b,
			  uint64_t len_bytes)
{
	uint64_t shared_bytes = len_bytes;

	return is_shared(a, offset_a, b, offset_b, &shared_bytes) && shared_bytes == len_bytes;
}

/* Advances *at to the next range that must be read to be compared. Returns its length, or 0 at the end. */
static uint64_t next_doubt(const struct content *a, const struct content *b, uint64_t *at)
{
	while (*at < a->size_bytes) {
		struct piece in_a = content_piece(a, *at), in_b = content_piece(b, *at);
		uint64_t len = MIN(in_a.len_bytes, in_b.len_bytes);

		if (in_a.kind != in_b.kind || in_a.kind == PIECE_INLINE ||
		    (in_a.kind == PIECE_STORED &&
		     !is_shared(a->fs, in_a.fs_offset_bytes, b->fs, in_b.fs_offset_bytes, &len)))
			return len;
		*at += len;
	}
	return 0;
}

/* Wants the first max_bytes that must be compared from this offset on. */
static void want_doubts(const struct content contents[2], uint64_t at, uint64_t max_bytes)
{
	for (uint64_t len; max_bytes && (len = next_doubt(&contents[0], &contents[1], &at)); at += len) {
		len = MIN(len, max_bytes);
		max_bytes -= len;
		for (size_t side = 0; side < 2; side++) {
			struct piece piece = content_piece(&contents[side], at);

			if (piece.kind == PIECE_STORED)
				fs_want(contents[side].fs, piece.fs_offset_bytes, len);
		}
	}
}

static bool is_same_data(const struct content contents[2])
{
	static uint8_t data[2][PIECE_BYTES_MAX];
	uint64_t piece_bytes = FIRST_PIECE_BYTES, wanted_bytes = piece_bytes;

	for (uint64_t at = 0, len; (len = next_doubt(&contents[0], &contents[1], &at)); at += len) {
		if (!wanted_bytes) {
			wanted_bytes = piece_bytes = MIN(2 * piece_bytes, PIECE_BYTES_MAX);
			want_doubts(contents, at, wanted_bytes);
		}
		len = MIN(len, wanted_bytes);
		wanted_bytes -= len;
		content_read(&contents[0], at, data[0], len);
		content_read(&contents[1], at, data[1], len);
		if (memcmp(data[0], data[1], len) != 0)
			return false;
	}
	return true;
}

static int add_xattr(char *name, char *value, size_t len, void *arg)
{
	struct strings *xattrs = arg;
	AUTO_FREE char *hex = mem_alloc(2 * len + 1);

	hex_encode(hex, value, len);
	/* This one holds inline data, which is compared as content. */
	if (strcmp(name, "system.data") != 0)
		vec_push(&xattrs->each, str_format("%s=%s", name, hex));
	return 0;
}

static int by_text(const void *a, const void *b)
{
	return strcmp(*(char *const *)a, *(char *const *)b);
}

/* Appends the attributes in a form that does not depend on where, or in what order, they are stored. */
static void put_xattrs(struct buf *out, const struct inode *inode)
{
	struct strings xattrs = { 0 };
	struct ext2_xattr_handle *handle;
	errcode_t code = ext2fs_xattrs_open(inode->fs->ext, inode->number, &handle);

	if (code == EXT2_ET_MISSING_EA_FEATURE)
		return;
	fs_check(inode, code);
	fs_check(inode, ext2fs_xattrs_read(handle));
	fs_check(inode, ext2fs_xattrs_iterate(handle, add_xattr, &xattrs));
	ext2fs_xattrs_close(&handle);
	vec_sort(&xattrs.each, by_text);
	for (size_t i = 0; i < xattrs.each.len; i++) {
		buf_put_str(out, xattrs.each.items[i]);
		free(xattrs.each.items[i]);
	}
	free(xattrs.each.items);
}

static uint64_t xattr_block_offset(const struct inode *inode)
{
	return ext2fs_file_acl_block(inode->fs->ext, &inode->raw) * inode->fs->ext->blocksize;
}

/*
 * Attributes lie in the inode and in one block, unless the filesystem may give large ones inodes of their
 * own.
 */
static bool shares_xattrs(const struct inode *a, const struct inode *b)
{
	ext2_filsys ext = a->fs->ext;

	return !ext2fs_has_feature_ea_inode(ext->super) &&
	       is_all_shared(a->fs, fs_inode_offset(a->fs, a->number), b->fs,
			     fs_inode_offset(b->fs, b->number), EXT2_INODE_SIZE(ext->super)) &&
	       (!xattr_block_offset(a) ||
		is_all_shared(a->fs, xattr_block_offset(a), b->fs, xattr_block_offset(b), ext->blocksize));
}

static bool has_same_xattrs(const struct inode *a, const struct inode *b)
{
	AUTO_BUF struct buf of_a = { 0 }, of_b = { 0 };

	if (shares_xattrs(a, b))
		return true;
	put_xattrs(&of_a, a);
	put_xattrs(&of_b, b);
	return of_a.len == of_b.len && (!of_a.len || memcmp(of_a.data, of_b.data, of_a.len) == 0);
}

static bool has_data(const struct ext2_inode *raw)
{
	return S_ISREG(raw->i_mode) || S_ISLNK(raw->i_mode);
}

/* For small device numbers, the old encoding in the first word equals the new one in the second. */
static uint32_t device_of(const struct ext2_inode *raw)
{
	return S_ISCHR(raw->i_mode) || S_ISBLK(raw->i_mode) ? raw->i_block[0] ?: raw->i_block[1] : 0;
}

static bool has_same_fields(const struct step *step)
{
	const struct ext2_inode *a = &step->inodes[0].raw, *b = &step->inodes[1].raw;

	return step->inodes[0].number && step->inodes[1].number && a->i_mode == b->i_mode &&
	       inode_uid(*a) == inode_uid(*b) && inode_gid(*a) == inode_gid(*b) &&
	       device_of(a) == device_of(b) && (!has_data(a) || EXT2_I_SIZE(a) == EXT2_I_SIZE(b));
}

static void prepare(void *arg, const struct step *step)
{
	struct content contents[2];

	(void)arg;
	if (!has_same_fields(step))
		return;
	for (const struct inode *inode = step->inodes; inode < step->inodes + 2; inode++)
		if (xattr_block_offset(inode) && !shares_xattrs(&step->inodes[0], &step->inodes[1]))
			fs_want(inode->fs, xattr_block_offset(inode), inode->fs->ext->blocksize);
	if (!has_data(&step->inodes[0].raw))
		return;
	content_open(&contents[0], &step->inodes[0]);
	content_open(&contents[1], &step->inodes[1]);
	want_doubts(contents, 0, FIRST_PIECE_BYTES);
	content_close(&contents[0]);
	content_close(&contents[1]);
}

static bool has_same_content(const struct step *step)
{
	struct content contents[2];
	bool is_same;

	if (!has_data(&step->inodes[0].raw))
		return true;
	content_open(&contents[0], &step->inodes[0]);
	content_open(&contents[1], &step->inodes[1]);
	is_same = is_same_data(contents);
	content_close(&contents[0]);
	content_close(&contents[1]);
	return is_same;
}

static bool is_same_file(struct comparison *comparison, const struct step *step)
{
	const struct inode *a = &step->inodes[0], *b = &step->inodes[1];
	uint64_t hash = hash_u64((uint64_t)a->number << 32 | b->number);
	bool is_same;

	table_each(verdict, &comparison->verdicts, hash, struct verdict, link)
		return verdict->is_same;
	is_same = has_same_fields(step) && has_same_xattrs(a, b) && has_same_content(step);
	if (has_data(&a->raw) && a->raw.i_links_count > 1) {
		struct verdict *verdict = NEW(struct verdict);

		verdict->is_same = is_same;
		table_add(&comparison->verdicts, &verdict->link, hash);
	}
	return is_same;
}

static void visit(void *arg, const struct step *step)
{
	struct comparison *comparison = arg;
	int letter = !step->inodes[0].number ? 'A' : !step->inodes[1].number ? 'D' : 'M';

	if (letter != 'M' || !is_same_file(comparison, step))
		vec_push(&comparison->changes.each, str_format("%c%s", letter, step->path));
}

static int by_path(const void *a, const void *b)
{
	return strcmp(*(char *const *)a + 1, *(char *const *)b + 1);
}

void job_diff(struct fs *const *fs, struct reader *request)
{
	struct comparison comparison = { 0 };
	AUTO_BUF struct buf result = { 0 };
	struct found roots[2];

	(void)request;
	path_find(fs[0], "/", false, &roots[0]);
	path_find(fs[1], "/", false, &roots[1]);
	walk_tree(&(struct walk){ .prepare = prepare, .visit = visit, .arg = &comparison },
		  &(struct step){ "/", { roots[0].inode, roots[1].inode } });
	vec_sort(&comparison.changes.each, by_path);
	for (size_t i = 0; i < comparison.changes.each.len; i++) {
		const char *change = comparison.changes.each.items[i];

		result.len = 0;
		buf_put_u8(&result, RESULT_CHANGE);
		buf_put_u8(&result, (uint8_t)*change);
		buf_put_str(&result, change + 1);
		channel_send_result(&result);
	}
}
