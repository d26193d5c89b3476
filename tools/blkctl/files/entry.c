/* Encodes results in the confined process, and decodes and checks them in blkctl. */
#include "tools/blkctl/files/entry.h"

#include <string.h>
#include <sys/stat.h>

/* ext4 counts seconds in 34 bits, from 1901. */
#define SECONDS_MAX (INT64_C(1) << 34)

const struct file_type *file_type_of(uint32_t mode)
{
	static const struct file_type types[] = {
		{ S_IFREG, '-', "file" },
		{ S_IFDIR, 'd', "directory" },
		{ S_IFLNK, 'l', "symlink" },
		{ S_IFIFO, 'p', "fifo" },
		{ S_IFCHR, 'c', "character_device" },
		{ S_IFBLK, 'b', "block_device" },
		{ S_IFSOCK, 's', "socket" },
	};

	for (size_t i = 0; i < ARRAY_LEN(types); i++)
		if (types[i].bits == (mode & S_IFMT))
			return &types[i];
	return NULL;
}

void entry_encode(struct buf *out, const struct entry *entry)
{
	buf_put_str(out, entry->path);
	buf_put_str(out, entry->target);
	buf_put_str(out, entry->same_file);
	buf_put_u32(out, entry->mode);
	buf_put_u32(out, entry->uid);
	buf_put_u32(out, entry->gid);
	buf_put_u64(out, entry->size_bytes);
	buf_put_u64(out, (uint64_t)entry->modified.tv_sec);
	buf_put_u32(out, (uint32_t)entry->modified.tv_nsec);
}

static bool is_plain_path(const char *path)
{
	if (strcmp(path, "/") == 0)
		return true;
	if (*path != '/')
		return false;
	while (*path) {
		size_t len = strcspn(++path, "/");

		if (len > NAME_MAX || (len <= 2 && strspn(path, ".") == len))
			return false;
		path += len;
	}
	return true;
}

void entry_decode_path(struct reader *in, char path[PATH_MAX])
{
	read_str(in, path, PATH_MAX);
	in->bad = in->bad || !is_plain_path(path);
}

void entry_decode(struct reader *in, struct entry *entry)
{
	entry_decode_path(in, entry->path);
	read_str(in, entry->target, PATH_MAX);
	read_str(in, entry->same_file, PATH_MAX);
	entry->mode = read_u32(in);
	entry->uid = read_u32(in);
	entry->gid = read_u32(in);
	entry->size_bytes = read_u64(in);
	entry->modified.tv_sec = (time_t)read_u64(in);
	entry->modified.tv_nsec = read_u32(in);
	in->bad = in->bad || !file_type_of(entry->mode) || entry->size_bytes > INT64_MAX ||
		  S_ISLNK(entry->mode) != (*entry->target != '\0') ||
		  (*entry->same_file && !(S_ISREG(entry->mode) && is_plain_path(entry->same_file))) ||
		  entry->modified.tv_sec < INT32_MIN || entry->modified.tv_sec > SECONDS_MAX ||
		  entry->modified.tv_nsec >= (long)NS_PER_S;
}

struct reader entry_decode_data(struct reader *in, uint64_t from_bytes, uint64_t size_bytes,
				uint64_t *offset_bytes)
{
	size_t len;

	*offset_bytes = read_u64(in);
	len = in->left;
	in->bad =
		in->bad || !len || *offset_bytes < from_bytes || !range_fits(*offset_bytes, len, size_bytes);
	return reader_of(read_span(in, len), len);
}
