/* Walks the tree as its frames come, and keeps only the path of the present entry. */
#include <string.h>
#include <sys/stat.h>

#include "base/mem.h"
#include "vmm-shim/api/tar.h"
#include "vmm-shim/channel/tree.h"
#include "vmm-shim/guest.h"

struct writer {
	int fd;
	const struct tar_sink *sink;
	struct frame frame;
	struct tree_entry entry;
	struct buf path;
};

static const uint8_t zeroes[2 * TAR_BLOCK_BYTES];

unsigned tar_checksum(const struct tar_header *header)
{
	struct tar_header copy = *header;
	unsigned sum = 0;

	memset(copy.checksum, ' ', sizeof(copy.checksum));
	for (size_t i = 0; i < sizeof(copy); i++)
		sum += ((const uint8_t *)&copy)[i];
	return sum;
}

static int emit(const struct writer *out, const void *data, size_t len, struct err *err)
{
	return out->sink->write(out->sink->arg, data, len, err);
}

static int pad(const struct writer *out, uint64_t size_bytes, struct err *err)
{
	return emit(out, zeroes, -size_bytes % TAR_BLOCK_BYTES, err);
}

/* In octal and ending in a NUL if it fits, and otherwise in base 256 after a byte that says so. */
static void put_number(char *field, size_t len, uint64_t value)
{
	bool is_octal = value >> 3 * (len - 1) == 0;

	for (size_t i = len - is_octal; i-- > 0; value >>= is_octal ? 3 : 8)
		field[i] = (char)(is_octal ? '0' + (value & 7) : i ? value & 0xff : 0x80);
}

static int put_header(const struct writer *out, char type, const char *name, uint64_t size_bytes,
		      struct err *err)
{
	struct tar_header header = { .type = type, .magic = "ustar  " };

	memcpy(header.name, name, strnlen(name, sizeof(header.name)));
	if (type == '2')
		memcpy(header.link, out->entry.link, strnlen(out->entry.link, sizeof(header.link)));
	put_number(header.mode, sizeof(header.mode), out->entry.mode & ACCESSPERMS);
	put_number(header.uid, sizeof(header.uid), 0);
	put_number(header.gid, sizeof(header.gid), 0);
	put_number(header.size, sizeof(header.size), size_bytes);
	put_number(header.mtime, sizeof(header.mtime), (uint64_t)MAX(out->entry.changed.tv_sec, 0));
	put_number(header.checksum, sizeof(header.checksum), tar_checksum(&header));
	return emit(out, &header, sizeof(header), err);
}

/* A name or link that does not fit the header goes before it, in an entry of this type. */
static int put_if_long(const struct writer *out, char type, const char *text, struct err *err)
{
	size_t len = strlen(text) + 1;
	int rc;

	if (len <= sizeof((struct tar_header){ 0 }.name))
		return 0;
	rc = put_header(out, type, "././@LongLink", len, err);
	if (rc == 0)
		rc = emit(out, text, len, err);
	return rc < 0 ? rc : pad(out, len, err);
}

/* As in tar, a file that grows while it is read keeps the size that it had before. */
static int put_data(struct writer *out, struct err *err)
{
	uint64_t left = out->entry.size_bytes;
	int rc;

	while ((rc = tree_next_data(out->fd, &out->frame, err)) > 0) {
		size_t len = MIN(out->frame.payload.len, left);

		left -= len;
		rc = emit(out, out->frame.payload.data, len, err);
		if (rc < 0)
			return rc;
	}
	if (rc == 0 && left)
		return err_set(err, -EIO, "a file in the guest shrank while it was read");
	return rc < 0 ? rc : pad(out, out->entry.size_bytes, err);
}

static int put_entry(struct writer *out, unsigned depth, struct err *err);

static int put_children(struct writer *out, unsigned depth, struct err *err)
{
	char previous[NAME_MAX + 1] = "";
	size_t folder_len = out->path.len;
	int rc;

	if (depth > TREE_DEPTH_MAX)
		return err_set(err, -ELOOP, "folders are nested more than %d deep", TREE_DEPTH_MAX);
	while ((rc = tree_next_entry(out->fd, &out->frame, &out->entry, err)) > 0) {
		if (strcmp(previous, out->entry.name) >= 0)
			return err_set(err, -EPROTO, "the guest sent a folder's names twice or out of order");
		STR_SET(previous, out->entry.name);
		out->path.len = folder_len;
		buf_printf(&out->path, "%s%s", out->entry.name, S_ISDIR(out->entry.mode) ? "/" : "");
		rc = put_entry(out, depth + 1, err);
		if (rc < 0)
			break;
	}
	return rc;
}

static int put_entry(struct writer *out, unsigned depth, struct err *err)
{
	const struct tree_entry *entry = &out->entry;
	const char *path = (const char *)out->path.data;
	char type = S_ISDIR(entry->mode) ? '5' : S_ISLNK(entry->mode) ? '2' : '0';
	int rc;

	if (type == '0' && (!S_ISREG(entry->mode) || entry->size_bytes > INT64_MAX))
		return err_set(err, -EPROTO, "the guest sent something that is neither a file nor a folder");
	rc = put_if_long(out, 'L', path, err);
	if (rc == 0 && type == '2')
		rc = put_if_long(out, 'K', entry->link, err);
	if (rc == 0)
		rc = put_header(out, type, path, type == '0' ? entry->size_bytes : 0, err);
	if (rc < 0 || type == '2')
		return rc;
	return type == '5' ? put_children(out, depth, err) : put_data(out, err);
}

static int put_archive(struct writer *out, struct err *err)
{
	int rc = tree_first_entry(out->fd, &out->frame, &out->entry, err);

	if (rc < 0)
		return rc;
	if (!S_ISDIR(out->entry.mode))
		return err_set(err, -ENOTDIR, "that is not a folder; /files copies one file");
	if (out->entry.size_bytes == TREE_SIZE_UNKNOWN)
		return err_set(err, -ENOSYS,
			       "the guest's agent is too old to send an archive; use /files or `blkvm cp`, "
			       "or " GUEST_AGENT_REMEDY);
	buf_printf(&out->path, "./");
	rc = put_entry(out, 0, err);
	return rc < 0 ? rc : emit(out, zeroes, sizeof(zeroes), err);
}

int tar_from_tree(int fd, const struct tar_sink *sink, struct err *err)
{
	struct writer out = { .fd = fd, .sink = sink };
	int rc = put_archive(&out, err);

	frame_free(&out.frame);
	buf_free(&out.path);
	return rc;
}
