/* The jobs that send entries and their data: those of ls, cat and cp. */
#include <string.h>
#include <sys/stat.h>

#include "base/table.h"
#include "tools/blkctl/files/confined/channel.h"
#include "tools/blkctl/files/confined/content.h"
#include "tools/blkctl/files/confined/folder.h"
#include "tools/blkctl/files/confined/jobs.h"
#include "tools/blkctl/files/confined/walk.h"
#include "tools/blkctl/files/entry.h"

#define DATA_BYTES (256 * KIB)

/* The first path at which a file with several names was seen. */
struct first_name {
	struct table_link link;
	char *path;
};

struct listed {
	char *path;
	struct inode inode;
};

struct listing {
	VEC(struct listed) each;
};

static void find_or_fail(struct fs *fs, const char *path, bool follows_last_link, struct found *found)
{
	int rc = path_find(fs, path, follows_last_link, found);

	if (rc == -ELOOP)
		channel_fail("cannot find %.256s in %s: its symbolic links form a loop", path, fs->name);
	if (rc < 0)
		channel_fail("cannot find %.256s in %s: %s", path, fs->name, strerror(-rc));
}

static void send_entry(const char *path, const struct inode *inode, const char *same_file)
{
	static struct entry entry;
	AUTO_BUF struct buf result = { 0 };

	STR_SET(entry.path, path);
	STR_SET(entry.same_file, same_file);
	*entry.target = '\0';
	if (S_ISLNK(inode->raw.i_mode))
		content_read_link(inode, entry.target);
	entry.mode = inode->raw.i_mode;
	entry.uid = inode->raw.i_uid | (uint32_t)inode->raw.osd2.linux2.l_i_uid_high << 16;
	entry.gid = inode->raw.i_gid | (uint32_t)inode->raw.osd2.linux2.l_i_gid_high << 16;
	entry.size_bytes = EXT2_I_SIZE(&inode->raw);
	entry.modified = inode->modified;
	buf_put_u8(&result, RESULT_ENTRY);
	entry_encode(&result, &entry);
	channel_send_result(&result);
}

static void send_data(const struct inode *inode)
{
	static struct buf result;
	AUTO_CONTENT struct content content;

	content_open(&content, inode);
	for (uint64_t at = 0, len; at < content.size_bytes; at += len) {
		struct piece piece = content_piece(&content, at);

		len = piece.kind == PIECE_HOLE ? piece.len_bytes : MIN(piece.len_bytes, DATA_BYTES);
		if (piece.kind == PIECE_HOLE)
			continue;
		result.len = 0;
		buf_put_u8(&result, RESULT_DATA);
		buf_put_u64(&result, at);
		content_read(&content, at, buf_reserve(&result, len), len);
		result.len += len;
		channel_send_result(&result);
	}
}

static void add_listed(void *arg, const struct step *step)
{
	struct listing *listing = arg;

	vec_push(&listing->each, (struct listed){ str_dup(step->path), step->inodes[0] });
}

static int by_path(const void *a, const void *b)
{
	return strcmp(((const struct listed *)a)->path, ((const struct listed *)b)->path);
}

void job_list(struct fs *const *fs, struct reader *request)
{
	struct listing listing = { 0 };
	struct walk walk = { .visit = add_listed, .arg = &listing };
	char path[PATH_MAX];
	struct found found;
	bool follows_link;

	walk.depth_max = !read_u8(request);
	follows_link = read_u8(request);
	read_str(request, path, sizeof(path));
	/* As ls does, show a link itself unless it leads to a folder. */
	if (!follows_link || path_find(*fs, path, true, &found) < 0 || !S_ISDIR(found.inode.raw.i_mode))
		find_or_fail(*fs, path, false, &found);
	walk_tree(&walk, &(struct step){ found.path, { found.inode } });
	vec_sort(&listing.each, by_path);
	/* A folder itself sorts before its entries, and is left out. */
	for (size_t i = S_ISDIR(found.inode.raw.i_mode); i < listing.each.len; i++)
		send_entry(listing.each.items[i].path, &listing.each.items[i].inode, "");
}

void job_cat(struct fs *const *fs, struct reader *request)
{
	char path[PATH_MAX];
	struct found found;

	read_str(request, path, sizeof(path));
	find_or_fail(*fs, path, true, &found);
	if (!S_ISREG(found.inode.raw.i_mode))
		channel_fail("%.256s in %s is %s", path, (*fs)->name,
			     S_ISDIR(found.inode.raw.i_mode) ? "a folder" : "not a regular file");
	content_want(&found.inode);
	send_entry(found.path, &found.inode, "");
	send_data(&found.inode);
}

static struct first_name *find_first_name(const struct table *names, const struct inode *inode)
{
	table_each(first, names, hash_u64(inode->number), struct first_name, link)
		return first;
	return NULL;
}

static void prepare_copy(void *names, const struct step *step)
{
	const struct inode *inode = step->inodes;

	if (!S_ISREG(inode->raw.i_mode) || find_first_name(names, inode))
		return;
	content_want(inode);
	if (inode->raw.i_links_count > 1) {
		struct first_name *first = NEW(struct first_name);

		first->path = str_dup(step->path);
		table_add(names, &first->link, hash_u64(inode->number));
	}
}

static void send_copy(void *names, const struct step *step)
{
	const struct first_name *first = find_first_name(names, step->inodes);
	bool is_repeat = first && strcmp(first->path, step->path) != 0;

	send_entry(step->path, step->inodes, is_repeat ? first->path : "");
	if (S_ISREG(step->inodes->raw.i_mode) && !is_repeat)
		send_data(step->inodes);
}

void job_copy(struct fs *const *fs, struct reader *request)
{
	struct table first_names = { 0 };
	char path[PATH_MAX];
	struct found found;

	read_str(request, path, sizeof(path));
	find_or_fail(*fs, path, true, &found);
	walk_tree(&(struct walk){ .prepare = prepare_copy, .visit = send_copy, .arg = &first_names },
		  &(struct step){ found.path, { found.inode } });
}
