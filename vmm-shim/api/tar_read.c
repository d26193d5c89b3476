/*
 * An archive lists paths in any order, while a tree nests them. So the folders of the last entry stay open,
 * and each entry closes those that it is not in and opens those that it lacks. Opening one again changes
 * nothing.
 */
#include <string.h>
#include <sys/stat.h>

#include "base/mem.h"
#include "base/units.h"
#include "vmm-shim/api/tar.h"
#include "vmm-shim/channel/tree.h"

enum {
	/* For a long name or a pax header, which may also hold extended attributes. */
	EXTENSION_BYTES_MAX = 256 * 1024
};

/* What earlier headers have said about the next entry. */
struct extension {
	char *path, *link;
	bool has_size, has_time;
	uint64_t size_bytes;
	time_t changed;
};

struct archive {
	const struct tar_source *source;
	int fd;
	struct extension next;
	struct tree_entry entry;
	VEC(char *) folders; /* the open ones. The first is the top, whose name is empty. */
	uint8_t chunk[FRAME_CHUNK_BYTES];
};

static int read_exactly(struct archive *in, void *out, size_t len, struct err *err)
{
	for (size_t done = 0; done < len;) {
		ssize_t got = in->source->read(in->source->arg, (char *)out + done, len - done, err);

		if (got <= 0)
			return got < 0 ? (int)got : err_set(err, -EINVAL, "the tar archive is cut short");
		done += (size_t)got;
	}
	return 0;
}

/* Reads an entry's data and padding, and sends the data if `sends`. */
static int pass_data(struct archive *in, uint64_t size_bytes, bool sends, struct err *err)
{
	int rc = 0;

	for (uint64_t left = size_bytes; rc == 0 && left;) {
		size_t len = MIN(left, sizeof(in->chunk));

		rc = read_exactly(in, in->chunk, len, err);
		if (rc == 0 && sends)
			rc = tree_put_data(in->fd, in->chunk, len, err);
		left -= len;
	}
	return rc < 0 ? rc : read_exactly(in, in->chunk, -size_bytes % TAR_BLOCK_BYTES, err);
}

/* Octal, or base 256 if the first bit is set. */
static uint64_t number_of(const char *field, size_t len)
{
	char text[16] = "";

	if (field[0] & 0x80)
		return len >= 12 ? load_be((const uint8_t *)field + len - 8, 8) : 0;
	memcpy(text, field, len);
	return strtoull(text, NULL, 8);
}

static void replace(char **text, const char *value)
{
	free(*text);
	*text = value ? str_dup(value) : NULL;
}

static int take_pax_record(struct extension *next, const char *key, const char *value, struct err *err)
{
	if (str_starts(key, "GNU.sparse."))
		return err_set(err, -EINVAL, "the archive has a sparse file; make it without --sparse");
	if (strcmp(key, "path") == 0)
		replace(&next->path, value);
	if (strcmp(key, "linkpath") == 0)
		replace(&next->link, value);
	if (strcmp(key, "mtime") == 0) {
		next->has_time = true;
		next->changed = strtoll(value, NULL, 10);
	}
	if (strcmp(key, "size") != 0)
		return 0;
	next->has_size = true;
	if (count_parse(value, 0, INT64_MAX, &next->size_bytes, NULL) < 0)
		return err_set(err, -EINVAL, "a pax header of the archive has a bad size");
	return 0;
}

/* Each record is "LENGTH KEY=VALUE\n", where the length counts all of that. */
static int take_pax(struct extension *next, char *text, size_t left, struct err *err)
{
	int rc = 0;

	while (rc == 0 && left) {
		char *rest;
		size_t len = strtoul(text, &rest, 10);
		const char *key;

		if (len > left || rest + 1 >= text + len || *rest++ != ' ' || text[len - 1] != '\n')
			return err_set(err, -EINVAL, "a pax header of the archive is damaged");
		text[len - 1] = '\0';
		key = strsep(&rest, "=");
		rc = take_pax_record(next, key, rest ?: "", err);
		text += len;
		left -= len;
	}
	return rc;
}

static int take_extension(struct archive *in, char type, uint64_t size_bytes, struct err *err)
{
	AUTO_FREE char *text = NULL;
	int rc;

	if (size_bytes > EXTENSION_BYTES_MAX)
		return err_set(err, -EINVAL, "a header of the archive is longer than %d bytes",
			       EXTENSION_BYTES_MAX);
	text = mem_alloc(size_bytes + TAR_BLOCK_BYTES);
	rc = read_exactly(in, text, size_bytes + -size_bytes % TAR_BLOCK_BYTES, err);
	if (rc < 0)
		return rc;
	text[size_bytes] = '\0';
	if (type == 'x')
		return take_pax(&in->next, text, size_bytes, err);
	replace(type == 'L' ? &in->next.path : &in->next.link, text);
	return 0;
}

static int close_folders(struct archive *in, size_t depth, struct err *err)
{
	int rc = 0;

	while (in->folders.len > depth) {
		free(in->folders.items[--in->folders.len]);
		rc = rc < 0 ? rc : tree_put_end(in->fd, err);
	}
	return rc;
}

/* Sends an entry of this name at this depth. `entry` is NULL for a folder that the archive only implies. */
static int open_entry(struct archive *in, size_t depth, const char *name, struct tree_entry *entry,
		      struct err *err)
{
	struct tree_entry implied = { .mode = S_IFDIR | 0755, .changed.tv_sec = time(NULL) };
	int rc;

	entry = entry ?: &implied;
	if (S_ISDIR(entry->mode) && depth < in->folders.len && strcmp(in->folders.items[depth], name) == 0)
		return 0;
	if (strcmp(name, "..") == 0)
		return err_set(err, -EINVAL, "a path of the archive has \"..\" in it");
	if (depth > TREE_DEPTH_MAX || !STR_SET(entry->name, name))
		return err_set(err, -EINVAL, "a path of the archive is too deep, or has too long a name");
	if (depth == 0 && !S_ISDIR(entry->mode))
		return err_set(err, -EINVAL, "a file of the archive has no name");
	rc = close_folders(in, depth, err);
	if (S_ISDIR(entry->mode))
		vec_push(&in->folders, str_dup(name));
	return rc < 0 ? rc : tree_put_entry(in->fd, entry, err);
}

/* Sends in->entry with the folders above it. As in tar, a path that starts with a slash is relative too. */
static int open_path(struct archive *in, char *path, struct err *err)
{
	const char *name = "";
	size_t depth = 0;

	for (const char *below; (below = strsep(&path, "/"));) {
		int rc;

		if (!below[0] || strcmp(below, ".") == 0)
			continue;
		rc = open_entry(in, depth++, name, NULL, err);
		if (rc < 0)
			return rc;
		name = below;
	}
	return open_entry(in, depth, name, &in->entry, err);
}

static int take_entry(struct archive *in, const struct tar_header *header, uint64_t size_bytes,
		      struct err *err)
{
	bool has_prefix = memcmp(header->magic, "ustar", sizeof("ustar")) == 0 && header->prefix[0];
	AUTO_FREE char *path = in->next.path ? str_dup(in->next.path)
			       : has_prefix  ? str_format("%.155s/%.100s", header->prefix, header->name)
					     : str_format("%.100s", header->name);
	AUTO_FREE char *link = in->next.link ? str_dup(in->next.link) : str_format("%.100s", header->link);
	struct tree_entry *entry = &in->entry;
	int type = header->type ?: '0';
	int rc;

	if (strchr("346", type))
		return 0;
	if (type == '1')
		return err_set(err, -EINVAL,
			       "%.200s is a hard link; make the archive with --hard-dereference", path);
	if (!strchr("0257", type))
		return err_set(err, -EINVAL, "%.200s is sparse, or else not a file, folder or symbolic link",
			       path);
	if (!STR_SET(entry->link, link))
		return err_set(err, -EINVAL, "the link %.200s is too long", path);
	entry->mode = (uint32_t)(number_of(header->mode, sizeof(header->mode)) & ALLPERMS) |
		      (type == '5'   ? S_IFDIR
		       : type == '2' ? S_IFLNK
				     : S_IFREG);
	entry->changed.tv_sec = in->next.has_time ? in->next.changed
						  : (time_t)number_of(header->mtime, sizeof(header->mtime));
	entry->size_bytes = size_bytes;
	rc = open_path(in, path, err);
	if (rc < 0 || !S_ISREG(entry->mode))
		return rc;
	rc = pass_data(in, size_bytes, true, err);
	return rc < 0 ? rc : tree_put_end(in->fd, err);
}

static void forget_extension(struct archive *in)
{
	free(in->next.path);
	free(in->next.link);
	in->next = (struct extension){ 0 };
}

/* Returns 1 at the end of the archive. */
static int take_header(struct archive *in, struct err *err)
{
	struct tar_header header = { 0 };
	int rc = read_exactly(in, &header, sizeof(header), err);
	uint64_t size_bytes = number_of(header.size, sizeof(header.size));

	if (rc == 0 && mem_is_zero(&header, sizeof(header)))
		return 1;
	if (rc < 0 && (rc != -EINVAL || in->folders.len))
		return rc;
	if (rc < 0 || number_of(header.checksum, sizeof(header.checksum)) != tar_checksum(&header))
		return err_set(err, -EINVAL, "the body is not a tar archive, or is compressed or damaged");
	if (header.type == 'x' || header.type == 'L' || header.type == 'K')
		return take_extension(in, header.type, size_bytes, err);
	if (header.type == 'g')
		return pass_data(in, size_bytes, false, err);
	rc = take_entry(in, &header, in->next.has_size ? in->next.size_bytes : size_bytes, err);
	forget_extension(in);
	return rc;
}

/* Zeroes may pad the archive. Anything else would be lost without a word. */
static int read_padding(struct archive *in, struct err *err)
{
	ssize_t got;

	while ((got = in->source->read(in->source->arg, in->chunk, sizeof(in->chunk), err)) > 0) {
		if (!mem_is_zero(in->chunk, (size_t)got))
			return err_set(err, -EINVAL, "the body goes on after the end of the tar archive");
	}
	return (int)got;
}

int tar_to_tree(const struct tar_source *source, int fd, struct err *err)
{
	AUTO_FREE struct archive *in = NEW(struct archive);
	int rc;

	in->source = source;
	in->fd = fd;
	while ((rc = take_header(in, err)) == 0)
		continue;
	if (rc > 0)
		rc = read_padding(in, err);
	if (rc == 0)
		rc = open_entry(in, 0, "", NULL, err);
	if (rc == 0)
		rc = close_folders(in, 0, err);
	while (in->folders.len)
		free(in->folders.items[--in->folders.len]);
	free(in->folders.items);
	forget_extension(in);
	return rc;
}
