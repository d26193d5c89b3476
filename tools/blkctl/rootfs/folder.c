/* Reads a folder of this machine, in the order of its names, and follows no symlink below its top. */
#include <fcntl.h>
#include <fts.h>
#include <linux/limits.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "tools/blkctl/rootfs/inputs.h"

#define CHUNK_BYTES (256 * KIB)

/* A file with several names, and the first of them. */
struct linked_file {
	struct table_link in_table;
	dev_t device;
	char path[];
};

struct walk {
	struct tree *tree;
	size_t top_len;
	uint8_t *chunk;
	struct table by_inode;
	VEC(struct linked_file *) linked_files;
};

static int read_xattrs(struct walk *walk, const char *host_path, struct attributes *out, struct err *err)
{
	char *names = (char *)walk->chunk, *value = names + XATTR_LIST_MAX;
	ssize_t names_len = llistxattr(host_path, names, XATTR_LIST_MAX);
	int rc = 0;

	if (names_len < 0)
		return errno == ENOTSUP ? 0 : err_sys(err, "cannot list its xattrs");
	for (const char *name = names; name < names + names_len && rc == 0; name += strlen(name) + 1) {
		ssize_t len = lgetxattr(host_path, name, value, XATTR_SIZE_MAX);

		rc = len < 0 ? err_sys(err, "cannot read its xattr %s", name)
			     : attributes_set_xattr(out, name, value, (size_t)len, err);
	}
	return rc;
}

static int read_attributes(struct walk *walk, const FTSENT *item, struct attributes *out, struct err *err)
{
	const struct stat *file = item->fts_statp;

	*out = (struct attributes){ .mode = file->st_mode,
				    .device_major = major(file->st_rdev),
				    .device_minor = minor(file->st_rdev),
				    .uid = file->st_uid,
				    .gid = file->st_gid,
				    .mtime = file->st_mtim,
				    .size_bytes = S_ISREG(file->st_mode) ? (uint64_t)file->st_size : 0 };
	if (S_ISLNK(file->st_mode)) {
		char target[PATH_MAX + 1] = "";

		if (readlink(item->fts_path, target, PATH_MAX) < 0)
			return err_sys(err, "cannot read it");
		out->target = str_dup(target);
	}
	return read_xattrs(walk, item->fts_path, out, err);
}

/* Copies from *offset up to the next hole, and moves *offset there. */
static int copy_extent(struct walk *walk, int fd, off_t *offset, struct node *node, struct err *err)
{
	off_t hole = lseek(fd, *offset, SEEK_HOLE), end = MIN(hole, (off_t)node->attributes.size_bytes);
	int rc = hole < 0 ? err_sys(err, "cannot read it")
			  : quota_take(walk->tree->quota, RESOURCE_INPUT, (uint64_t)(end - *offset), err);

	while (rc == 0 && *offset < end) {
		ssize_t len = pread(fd, walk->chunk, MIN(CHUNK_BYTES, (size_t)(end - *offset)), *offset);

		if (len < 0)
			return err_sys(err, "cannot read it");
		if (len == 0)
			return err_set(err, -EIO, "it is shorter than its size says");
		rc = spool_write(walk->tree->spool, &node->content, (uint64_t)*offset, walk->chunk,
				 (size_t)len, err);
		*offset += len;
	}
	return rc;
}

static int read_data(struct walk *walk, const char *host_path, struct node *node, struct err *err)
{
	/* O_NONBLOCK is for a file that has meanwhile been replaced with a fifo. */
	AUTO_CLOSE int fd = open(host_path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	off_t size = (off_t)node->attributes.size_bytes, offset = 0;

	if (fd < 0)
		return err_sys(err, "cannot open it");
	while ((offset = lseek(fd, offset, SEEK_DATA)) >= 0 && offset < size) {
		int rc = copy_extent(walk, fd, &offset, node, err);

		if (rc < 0)
			return rc;
	}
	if (offset < 0 && errno != ENXIO)
		return err_sys(err, "cannot read it");
	if (lseek(fd, 0, SEEK_END) < size)
		return err_set(err, -EIO, "it shrank while it was being read");
	return spool_end_file(walk->tree->spool, &node->content, err);
}

/* Returns the earlier path of a file that has several names. If there is none, it remembers this one. */
static const char *earlier_path(struct walk *walk, const struct stat *file, const char *path)
{
	struct linked_file *added;

	if (S_ISDIR(file->st_mode) || file->st_nlink < 2)
		return NULL;
	table_each(known, &walk->by_inode, hash_u64(file->st_ino), struct linked_file, in_table)
		if (known->device == file->st_dev)
			return known->path;
	added = mem_zalloc(1, sizeof(*added) + strlen(path) + 1);
	added->device = file->st_dev;
	memcpy(added->path, path, strlen(path) + 1);
	table_add(&walk->by_inode, &added->in_table, hash_u64(file->st_ino));
	vec_push(&walk->linked_files, added);
	return NULL;
}

static int add_item(struct walk *walk, const FTSENT *item, struct err *err)
{
	AUTO_ATTRIBUTES struct attributes attributes = { 0 };
	const char *path = item->fts_path + walk->top_len, *earlier;
	struct node *node;
	int rc;

	if (item->fts_info == FTS_DNR || item->fts_info == FTS_ERR || item->fts_info == FTS_NS)
		return err_set(err, -(item->fts_errno ?: EIO), "cannot read it: %s",
			       strerror(item->fts_errno));
	if (item->fts_info == FTS_DC)
		return err_set(err, -ELOOP, "it is a folder that is mounted inside itself");
	if (item->fts_info == FTS_DP)
		return 0;
	earlier = earlier_path(walk, item->fts_statp, path);
	if (earlier)
		return path_link(walk->tree, path, earlier, err);
	rc = read_attributes(walk, item, &attributes, err);
	if (item->fts_level == FTS_ROOTLEVEL)
		keep_root_public(&attributes);
	if (rc == 0)
		rc = path_add(walk->tree, path, &attributes, &node, err);
	return rc == 0 && node->attributes.size_bytes ? read_data(walk, item->fts_path, node, err) : rc;
}

static int compare_names(const FTSENT **a, const FTSENT **b)
{
	return strcmp((*a)->fts_name, (*b)->fts_name);
}

static int add_items(struct walk *walk, FTS *items, struct err *err)
{
	const FTSENT *item;

	while ((item = fts_read(items)))
		if (add_item(walk, item, err) < 0)
			return path_blame(item->fts_path, err);
	return errno ? err_sys(err, "cannot read the folder") : 0;
}

int read_folder(struct tree *tree, const char *folder, struct err *err)
{
	AUTO_FREE uint8_t *chunk = mem_alloc(CHUNK_BYTES);
	AUTO_FREE char *top = realpath(folder, NULL);
	struct walk walk = { .tree = tree, .chunk = chunk };
	FTS *items =
		top ? fts_open((char *[]){ top, NULL }, FTS_PHYSICAL | FTS_NOCHDIR, compare_names) : NULL;
	int rc;

	if (!items)
		return err_sys(err, "cannot read the folder");
	walk.top_len = strlen(top);
	rc = add_items(&walk, items, err);
	fts_close(items);
	for (size_t i = 0; i < walk.linked_files.len; i++)
		free(walk.linked_files.items[i]);
	free(walk.linked_files.items);
	table_free(&walk.by_inode);
	return rc;
}
