/* A folder's ".." entry is never used, since a damaged one could lead anywhere. */
#include "tools/blkctl/files/confined/folder.h"

#include <string.h>
#include <sys/stat.h>

#include "tools/blkctl/files/confined/content.h"
#include "tools/blkctl/files/confined/htree.h"

/* A smaller folder is read whole, which takes fewer round trips than its hash tree would. */
#define HTREE_BYTES_MIN (128 * KIB)
enum {
	LINKS_MAX = 40 /* as in Linux */
};

struct listing {
	const struct inode *folder;
	struct names *names;
};

static bool is_dots(const char *name, size_t len)
{
	return (len == 1 || len == 2) && name[0] == '.' && name[len - 1] == '.';
}

static int on_entry(ext2_ino_t folder, int kind, struct ext2_dir_entry *entry, int offset, int block_bytes,
		    char *block, void *arg)
{
	const struct listing *listing = arg;
	const char *name = (char *)entry + offsetof(struct ext2_dir_entry, name);
	size_t len = (size_t)ext2fs_dirent_name_len(entry);

	(void)kind;
	(void)offset;
	(void)block_bytes;
	(void)block;
	if (len == 0 || memchr(name, '/', len) || memchr(name, '\0', len))
		fs_damaged(listing->folder->fs, "the folder in inode %u has an invalid name, \"%.*s\"",
			   folder, (int)len, name);
	if (!is_dots(name, len)) {
		char *text = mem_alloc(len + 1);

		*(char *)mempcpy(text, name, len) = '\0';
		vec_push(&listing->names->each, (struct name){ text, entry->inode });
	}
	return 0;
}

static int by_text(const void *a, const void *b)
{
	return strcmp(((const struct name *)a)->text, ((const struct name *)b)->text);
}

void folder_list(const struct inode *folder, struct names *names)
{
	struct listing listing = { folder, names };

	*names = (struct names){ 0 };
	fs_check(folder, ext2fs_dir_iterate2(folder->fs->ext, folder->number, 0, NULL, on_entry, &listing));
	vec_sort(&names->each, by_text);
	for (size_t i = 1; i < names->each.len; i++)
		if (by_text(&names->each.items[i - 1], &names->each.items[i]) == 0)
			fs_damaged(folder->fs, "the folder in inode %u has the name \"%s\" twice",
				   folder->number, names->each.items[i].text);
}

void names_free(struct names *names)
{
	for (size_t i = 0; i < names->each.len; i++)
		free(names->each.items[i].text);
	free(names->each.items);
}

struct search {
	const struct inode *folder;
	const struct content *content;
	const char *name;
	size_t len;
};

static bool read_block(void *arg, uint32_t block, uint8_t *out)
{
	const struct search *search = arg;
	ext2_filsys ext = search->folder->fs->ext;
	uint64_t offset_bytes = (uint64_t)block * ext->blocksize;

	if (!range_fits(offset_bytes, ext->blocksize, search->content->size_bytes))
		return false;
	content_read(search->content, offset_bytes, out, ext->blocksize);
	return ext2fs_dir_block_csum_verify(ext, search->folder->number, (struct ext2_dir_entry *)out);
}

static uint32_t hash_name(void *arg, uint8_t method)
{
	const struct search *search = arg;
	const struct ext2_super_block *super = search->folder->fs->ext->super;
	bool is_unsigned = method <= EXT2_HASH_TEA && super->s_flags & EXT2_FLAGS_UNSIGNED_HASH;
	ext2_dirhash_t hash = 0;

	ext2fs_dirhash(method + (is_unsigned ? EXT2_HASH_LEGACY_UNSIGNED : 0), search->name, (int)search->len,
		       super->s_hash_seed, &hash, NULL);
	return hash;
}

static ext2_ino_t look_up_by_hash(const struct inode *folder, const char *name, size_t len)
{
	AUTO_CONTENT struct content content;
	struct search search = { folder, &content, name, len };

	content_open(&content, folder);
	return htree_find(
		&(struct htree_source){ folder->fs->ext->blocksize, read_block, hash_name, &search }, name,
		len);
}

/* Returns 0 if there is no such name. */
static ext2_ino_t look_up(const struct inode *folder, const char *name, size_t len)
{
	ext2_ino_t number = 0;
	errcode_t code;

	if (folder->raw.i_flags & EXT2_INDEX_FL && EXT2_I_SIZE(&folder->raw) >= HTREE_BYTES_MIN)
		number = look_up_by_hash(folder, name, len);
	if (number)
		return number;
	content_want(folder);
	code = ext2fs_lookup(folder->fs->ext, folder->number, name, (int)len, NULL, &number);
	fs_check(folder, code == EXT2_ET_FILE_NOT_FOUND ? 0 : code);
	return number;
}

/* How far a path has been followed. */
struct trail {
	struct found *found;		  /* its path is empty at the root */
	ext2_ino_t folders[PATH_MAX / 2]; /* those above found->inode */
	size_t depth;
};

static void go_up(struct trail *trail, size_t levels)
{
	struct found *found = trail->found;

	levels = MIN(levels, trail->depth);
	trail->depth -= levels;
	if (levels)
		found->inode = fs_inode(found->inode.fs, trail->folders[trail->depth]);
	while (levels--)
		*strrchr(found->path, '/') = '\0';
}

static int go_down(struct trail *trail, const char *name, size_t len)
{
	struct found *found = trail->found;
	size_t path_len = strlen(found->path);
	ext2_ino_t number;

	if (len > NAME_MAX || path_len + 1 + len >= PATH_MAX)
		return -ENAMETOOLONG;
	number = look_up(&found->inode, name, len);
	if (!number)
		return -ENOENT;
	snprintf(found->path + path_len, PATH_MAX - path_len, "/%.*s", (int)len, name);
	trail->folders[trail->depth++] = found->inode.number;
	found->inode = fs_inode(found->inode.fs, number);
	return 0;
}

/* Steps back from the link that has been reached. Returns its target followed by `rest`, to be freed. */
static char *follow_link(struct trail *trail, const char *rest)
{
	char target[PATH_MAX];

	content_read_link(&trail->found->inode, target);
	go_up(trail, *target == '/' ? trail->depth : 1);
	return str_format("%s%s", target, rest);
}

int path_find(struct fs *fs, const char *path, bool follows_last_link, struct found *found)
{
	struct trail trail = { .found = found };
	AUTO_FREE char *expanded = NULL;
	unsigned link_count = 0;

	*found = (struct found){ .inode = fs_inode(fs, EXT2_ROOT_INO) };
	if (!S_ISDIR(found->inode.raw.i_mode))
		fs_damaged(fs, "its root is not a folder");
	while (*path) {
		const char *name = path + strspn(path, "/");
		size_t len = strcspn(name, "/");
		int rc = S_ISDIR(found->inode.raw.i_mode) ? 0 : -ENOTDIR;

		path = name + len;
		if (rc == 0 && is_dots(name, len))
			go_up(&trail, len - 1);
		else if (rc == 0 && len)
			rc = go_down(&trail, name, len);
		if (rc < 0)
			return rc;
		if (S_ISLNK(found->inode.raw.i_mode) && (*path || follows_last_link)) {
			char *longer = follow_link(&trail, path);

			free(expanded);
			path = expanded = longer;
			if (++link_count > LINKS_MAX)
				return -ELOOP;
		}
	}
	if (!*found->path)
		STR_SET(found->path, "/");
	return 0;
}
