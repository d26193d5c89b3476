/* Reads images with libext2fs and folders with system calls, and prints both in one form. */
#include "tests/rootfs/listing.h"

#include <ext2fs/ext2fs.h>
#include <fts.h>
#include <linux/limits.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/checksum.h"
#include "base/file.h"
#include "base/mem.h"
#include "tests/rig/process.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"

#define ROOTLESS_OWNER_XATTR "user.rootlesscontainers"

struct lines {
	VEC(char *) list;
};

struct item {
	struct stat stat;
	struct buf data; /* a file's contents, or a symlink's target */
	struct lines xattrs;
};

struct listing {
	unsigned flags;
	struct lines lines;
	ext2_filsys fs;
	const char *folder; /* the one in the image that is being read */
};

static int compare_lines(const void *a, const void *b)
{
	return strcmp(*(char *const *)a, *(char *const *)b);
}

static void drain_sorted(struct lines *lines, struct buf *out)
{
	vec_sort(&lines->list, compare_lines);
	buf_printf(out, "%s", "");
	for (size_t i = 0; i < lines->list.len; i++) {
		buf_printf(out, "%s", lines->list.items[i]);
		free(lines->list.items[i]);
	}
	free(lines->list.items);
}

static int add_xattr(char *name, char *value, size_t len, void *arg)
{
	AUTO_FREE char *hex = mem_alloc(2 * len + 1);
	struct item *item = arg;

	hex_encode(hex, value, len);
	vec_push(&item->xattrs.list, str_format(" %s=%s", name, hex));
	return 0;
}

static void reduce_to_rootless(struct item *item)
{
	size_t kept = 0;

	if (S_ISCHR(item->stat.st_mode) || S_ISBLK(item->stat.st_mode))
		item->stat = (struct stat){ .st_mode = S_IFREG | (item->stat.st_mode & ALLPERMS),
					    .st_uid = item->stat.st_uid,
					    .st_gid = item->stat.st_gid,
					    .st_nlink = item->stat.st_nlink,
					    .st_mtim = item->stat.st_mtim };
	/* These cannot have the xattr that holds an owner. */
	if (S_ISLNK(item->stat.st_mode) || S_ISFIFO(item->stat.st_mode))
		item->stat.st_uid = item->stat.st_gid = 0;
	for (size_t i = 0; i < item->xattrs.list.len; i++) {
		char *xattr = item->xattrs.list.items[i];

		if (str_starts(xattr, " user.") && !str_starts(xattr, " " ROOTLESS_OWNER_XATTR))
			item->xattrs.list.items[kept++] = xattr;
		else
			free(xattr);
	}
	item->xattrs.list.len = kept;
}

/* Frees what the item owns. */
static void add_line(struct listing *listing, const char *path, struct item *item)
{
	const struct stat *stat = &item->stat;
	struct buf line = { 0 };

	if (listing->flags & LISTING_ROOTLESS)
		reduce_to_rootless(item);
	buf_printf(&line, "%s %o %u:%u", *path ? path : "/", stat->st_mode, stat->st_uid, stat->st_gid);
	if (!S_ISDIR(stat->st_mode) || !(listing->flags & LISTING_NO_FOLDER_TIMES))
		buf_printf(&line, " @%ld.%09ld", stat->st_mtim.tv_sec, stat->st_mtim.tv_nsec);
	if (!S_ISDIR(stat->st_mode))
		buf_printf(&line, " names=%lu", stat->st_nlink);
	if (S_ISREG(stat->st_mode))
		buf_printf(&line, " size=%zu sum=%016lx", item->data.len,
			   checksum(item->data.data, item->data.len));
	if (S_ISLNK(stat->st_mode))
		buf_printf(&line, " -> %.*s", (int)item->data.len, (char *)item->data.data);
	if (S_ISCHR(stat->st_mode) || S_ISBLK(stat->st_mode))
		buf_printf(&line, " device=%u,%u", major(stat->st_rdev), minor(stat->st_rdev));
	drain_sorted(&item->xattrs, &line);
	buf_printf(&line, "\n");
	buf_free(&item->data);
	if (strcmp(path, "/lost+found") == 0)
		buf_free(&line);
	else
		vec_push(&listing->lines.list, (char *)line.data);
}

static const char *finish(struct listing *listing)
{
	struct buf text = { 0 };

	drain_sorted(&listing->lines, &text);
	return rig_keep(text.data);
}

static void read_image_data(ext2_filsys fs, ext2_ino_t number, struct ext2_inode *inode, struct buf *out)
{
	unsigned len = (unsigned)EXT2_I_SIZE(inode), got = 0;
	ext2_file_t file;

	if (ext2fs_is_fast_symlink(inode)) {
		buf_put(out, inode->i_block, len);
		return;
	}
	assert_int_equal(ext2fs_file_open(fs, number, 0, &file), 0);
	assert_int_equal(ext2fs_file_read(file, buf_reserve(out, len + 1), len, &got), 0);
	out->len = got;
	ext2fs_file_close(file);
}

/* An ACL's entries for the owner, the mask and so on have no id. Linux shows -1 there, and libext2fs 0. */
static int add_image_xattr(char *name, char *value, size_t len, void *arg)
{
	struct ext2_xattr_handle *handle = ((void **)arg)[0];
	AUTO_FREE uint8_t *shown = NULL;

	(void)value;
	assert_int_equal(ext2fs_xattr_get(handle, name, (void **)&shown, &len), 0);
	for (size_t at = 4; str_starts(name, "system.posix_acl") && at < len; at += 8)
		if (shown[at] != 0x02 && shown[at] != 0x08)
			memset(shown + at + 4, 0xff, 4);
	return add_xattr(name, (char *)shown, len, ((void **)arg)[1]);
}

static void list_inode(struct listing *listing, ext2_ino_t number, const char *path);

static int list_dirent(struct ext2_dir_entry *dirent, int offset, int block_bytes, char *block, void *arg)
{
	struct listing *listing = arg;
	AUTO_FREE char *path =
		str_format("%s/%.*s", listing->folder, ext2fs_dirent_name_len(dirent), dirent->name);
	const char *name = strrchr(path, '/');

	(void)offset, (void)block_bytes, (void)block;
	if (strcmp(name, "/.") != 0 && strcmp(name, "/..") != 0)
		list_inode(listing, dirent->inode, path);
	return 0;
}

static struct stat stat_of_inode(const struct ext2_inode_large *inode)
{
	uint32_t device = inode->i_block[0] ?: inode->i_block[1];

	return (struct stat){ .st_mode = inode->i_mode,
			      .st_uid = inode->i_uid | (uint32_t)inode->osd2.linux2.l_i_uid_high << 16,
			      .st_gid = inode->i_gid | (uint32_t)inode->osd2.linux2.l_i_gid_high << 16,
			      .st_nlink = inode->i_links_count,
			      .st_rdev = makedev(device >> 8 & 0xfff, (device & 0xff) | (device >> 20) << 8),
			      .st_mtim = { (int32_t)inode->i_mtime +
						   ((int64_t)(inode->i_mtime_extra & 3) << 32),
					   inode->i_mtime_extra >> 2 } };
}

static void list_inode(struct listing *listing, ext2_ino_t number, const char *path)
{
	const char *parent = listing->folder;
	struct ext2_inode_large inode;
	struct ext2_xattr_handle *xattrs;
	struct item item = { 0 };

	assert_int_equal(ext2fs_read_inode_full(listing->fs, number, EXT2_INODE(&inode), sizeof(inode)), 0);
	item.stat = stat_of_inode(&inode);
	if (S_ISREG(inode.i_mode) || S_ISLNK(inode.i_mode))
		read_image_data(listing->fs, number, EXT2_INODE(&inode), &item.data);
	assert_int_equal(ext2fs_xattrs_open(listing->fs, number, &xattrs), 0);
	assert_int_equal(ext2fs_xattrs_read(xattrs), 0);
	assert_int_equal(ext2fs_xattrs_iterate(xattrs, add_image_xattr, (void *[]){ xattrs, &item }), 0);
	ext2fs_xattrs_close(&xattrs);
	add_line(listing, path, &item);
	listing->folder = path;
	if (S_ISDIR(inode.i_mode))
		assert_int_equal(ext2fs_dir_iterate(listing->fs, number, 0, NULL, list_dirent, listing), 0);
	listing->folder = parent;
}

const char *listing_of_image(const char *raw_path, unsigned flags)
{
	struct listing listing = { .flags = flags };

	assert_int_equal(ext2fs_open(raw_path, EXT2_FLAG_64BITS, 0, 0, unix_io_manager, &listing.fs), 0);
	list_inode(&listing, EXT2_ROOT_INO, "");
	ext2fs_close_free(&listing.fs);
	return finish(&listing);
}

/* The value is a protocol buffer, with the user in field 1 and the group in field 2. -1 stands for root. */
static void read_rootless_owner(const char *path, struct stat *stat)
{
	uint8_t value[32];
	ssize_t len = lgetxattr(path, ROOTLESS_OWNER_XATTR, value, sizeof(value));
	struct reader in = reader_of(value, (size_t)MAX(len, 0));

	stat->st_uid = stat->st_gid = 0;
	while (in.left && !in.bad) {
		uint32_t *id = read_u8(&in) >> 3 == 1 ? &stat->st_uid : &stat->st_gid;

		*id = (uint32_t)read_varint(&in);
		*id = *id == UINT32_MAX ? 0 : *id;
	}
}

static void list_host_file(struct listing *listing, const FTSENT *file, const char *path)
{
	static char names[XATTR_LIST_MAX], value[XATTR_SIZE_MAX];
	struct item item = { .stat = *file->fts_statp };
	ssize_t names_len = llistxattr(file->fts_path, names, sizeof(names));

	for (char *name = names; name < names + names_len; name += strlen(name) + 1) {
		ssize_t len = lgetxattr(file->fts_path, name, value, sizeof(value));

		assert_true(len >= 0);
		add_xattr(name, value, (size_t)len, &item);
	}
	if (listing->flags & LISTING_ROOTLESS)
		read_rootless_owner(file->fts_path, &item.stat);
	if (S_ISREG(item.stat.st_mode))
		assert_int_equal(file_read(file->fts_path, 4 * GIB, &item.data, NULL), 0);
	if (S_ISLNK(item.stat.st_mode))
		buf_put(&item.data, value, (size_t)readlink(file->fts_path, value, sizeof(value)));
	add_line(listing, path, &item);
}

const char *listing_of_folder(const char *folder, unsigned flags)
{
	struct listing listing = { .flags = flags };
	FTS *files = fts_open((char *[]){ (char *)folder, NULL }, FTS_PHYSICAL | FTS_NOCHDIR, NULL);

	assert_non_null(files);
	for (const FTSENT *file; (file = fts_read(files));) {
		if (file->fts_errno)
			rig_fail("cannot read %s: %s", file->fts_path, strerror(file->fts_errno));
		if (file->fts_info != FTS_DP)
			list_host_file(&listing, file, file->fts_path + strlen(folder));
	}
	fts_close(files);
	return finish(&listing);
}

const char *listing_line(const char *listing, const char *path)
{
	for (const char *line = listing; *line; line = strchr(line, '\n') + 1)
		if (str_starts(line, path) && line[strlen(path)] == ' ')
			return rig_format("%.*s", (int)strcspn(line, "\n"), line);
	return "";
}

void assert_same_listing(const char *actual, const char *expected)
{
	size_t line = 0, at = 0;

	for (; actual[at] && actual[at] == expected[at]; at++)
		line = actual[at] == '\n' ? at + 1 : line;
	if (actual[at] != expected[at])
		rig_fail("the trees differ:\n  actual:   %.*s\n  expected: %.*s",
			 (int)strcspn(actual + line, "\n"), actual + line,
			 (int)strcspn(expected + line, "\n"), expected + line);
}

void assert_image_is_clean(const char *raw_path)
{
	struct output check = RUN("e2fsck", "-fn", raw_path);

	/* Some faults, such as a wrong count of free blocks, draw a question but leave the status 0. */
	if (check.status != 0 || strstr(check.out, "? no"))
		rig_fail("e2fsck ended with %d:\n%.4000s%s", check.status, check.out, check.err);
}

void assert_image_equals_umoci(const char *raw_path, const char *layout_and_tag, unsigned flags)
{
	const char *bundle = temp_path("bundle");
	bool is_rootless = geteuid() != 0;

	flags |= is_rootless ? LISTING_ROOTLESS : 0;
	RUN_OK("sh", "-c", "umask 022 && exec umoci \"$@\"", "sh", "unpack",
	       is_rootless ? "--rootless=true" : "--rootless=false", "--image", layout_and_tag, bundle);
	assert_image_is_clean(raw_path);
	assert_same_listing(listing_of_image(raw_path, flags),
			    listing_of_folder(rig_format("%s/rootfs", bundle), flags));
}
