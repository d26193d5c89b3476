/*
 * Reads a tar archive with libarchive, and makes sure that it is whole.
 *
 * A plain archive must close with two blocks of zeroes, since nothing else shows that it was not cut between
 * two entries. A layer's digest shows that, and some tools end a layer right after the last byte of data. So
 * the end of a layer is supplied here, and only a cut within an entry is refused.
 */
#include <archive.h>
#include <archive_entry.h>
#include <string.h>

#include "tools/blkctl/rootfs/inputs.h"

#define CHUNK_BYTES (256 * KIB)
#define TAR_BLOCK_BYTES ((size_t)512)
#define END_MARK_BYTES (2 * TAR_BLOCK_BYTES)
/* libarchive keeps a whole header in memory, with its list of holes. Padding is at most one tape record. */
#define HEADER_BYTES_MAX (8 * MIB)
#define PADDING_BYTES_MAX (16 * MIB)

struct tar {
	struct tree *tree;
	const struct tar_stream *stream;
	struct archive *archive;
	uint8_t *chunk;
	uint64_t read_bytes;	   /* from the stream */
	uint64_t nonzero_bytes;	   /* up to the last byte so far that is not zero */
	uint64_t header_end_limit; /* while a header is being read; otherwise UINT64_MAX */
	bool has_ended;
	struct err stream_err; /* libarchive would pass it on only in its own words, or not at all */
};

/* Returns the length of the stream's next chunk, or a negative errno. */
static ssize_t read_chunk(struct tar *tar, struct err *err)
{
	ssize_t len = tar->stream->read(tar->stream->arg, tar->chunk, CHUNK_BYTES, err);
	int rc = len < 0 ? (int)len : quota_take(tar->tree->quota, RESOURCE_INPUT, (uint64_t)len, err);

	if (rc < 0)
		return rc;
	if (!mem_is_zero(tar->chunk, (size_t)len)) {
		size_t end = (size_t)len;

		while (!tar->chunk[end - 1])
			end--;
		tar->nonzero_bytes = tar->read_bytes + end;
	}
	tar->read_bytes += (uint64_t)len;
	tar->has_ended = (size_t)len < CHUNK_BYTES;
	return len;
}

static la_ssize_t feed(struct archive *archive, void *arg, const void **out)
{
	struct tar *tar = arg;
	ssize_t len;

	(void)archive;
	*out = tar->chunk;
	if (tar->stream_err.code)
		return ARCHIVE_FATAL;
	if (tar->has_ended)
		return 0;
	if (tar->read_bytes > tar->header_end_limit)
		len = err_set(&tar->stream_err, -EFBIG, "the archive has a header of more than 8 MiB");
	else
		len = read_chunk(tar, &tar->stream_err);
	if (len < 0) {
		tar->stream_err.code = (int)len;
		return ARCHIVE_FATAL;
	}
	if (tar->has_ended && tar->stream->is_layer) {
		size_t ended_len = roundup((size_t)len, TAR_BLOCK_BYTES) + END_MARK_BYTES;

		memset(tar->chunk + len, 0, ended_len - (size_t)len);
		return (ssize_t)ended_len;
	}
	return len;
}

static int cut_short(struct err *err)
{
	return err_set(err, -EINVAL, "the archive is cut short");
}

/* Explains why a call of libarchive has failed. */
static int failure(const struct tar *tar, struct err *err)
{
	const char *cause = archive_error_string(tar->archive) ?: "no cause is given";

	if (tar->stream_err.code)
		return err_set(err, tar->stream_err.code, "%s", tar->stream_err.text);
	return err_set(err, -EINVAL, "the archive is damaged or cut short (%s)", cause);
}

static uint64_t parsed_bytes(const struct tar *tar)
{
	return (uint64_t)archive_filter_bytes(tar->archive, 0);
}

static int read_data(struct tar *tar, struct node *node, struct err *err)
{
	uint64_t position = parsed_bytes(tar), end_bytes = 0;
	const void *data;
	la_int64_t offset;
	size_t len;
	int status, rc;

	while ((status = archive_read_data_block(tar->archive, &data, &len, &offset)) == ARCHIVE_OK) {
		if (!len)
			continue;
		position += len;
		if (position > tar->read_bytes)
			return cut_short(err);
		if ((uint64_t)offset < end_bytes ||
		    !range_fits((uint64_t)offset, len, node->attributes.size_bytes))
			return err_set(err, -EINVAL, "its data and holes overlap, or do not fit its size");
		end_bytes = (uint64_t)offset + len;
		rc = spool_write(tar->tree->spool, &node->content, (uint64_t)offset, data, len, err);
		if (rc < 0)
			return rc;
	}
	return status == ARCHIVE_EOF ? spool_end_file(tar->tree->spool, &node->content, err)
				     : failure(tar, err);
}

static int add_entry(struct tar *tar, struct archive_entry *entry, const char *path, struct err *err)
{
	AUTO_ATTRIBUTES struct attributes attributes = { 0 };
	bool is_layer = tar->stream->is_layer;
	struct node *node;
	int rc;

	if (is_layer && path_is_whiteout(path))
		return path_white_out(tar->tree, path, err);
	if (archive_entry_hardlink(entry))
		return path_link(tar->tree, path, archive_entry_hardlink(entry), err);
	rc = read_tar_attributes(entry, is_layer, &attributes, err);
	/* A file that is too large is refused before any of it is read. */
	if (rc == 0 && archive_entry_sparse_count(entry) == 0)
		rc = quota_check(tar->tree->quota, RESOURCE_INPUT,
				 attributes.size_bytes - MIN(attributes.size_bytes, CHUNK_BYTES), err);
	if (rc < 0)
		return rc;
	if (!is_layer && path_is_root(path))
		keep_root_public(&attributes);
	rc = path_add(tar->tree, path, &attributes, &node, err);
	return rc == 0 && S_ISREG(node->attributes.mode) ? read_data(tar, node, err) : rc;
}

/* Sets *entry to NULL at the end of the archive. */
static int read_header(struct tar *tar, struct archive_entry **entry, struct err *err)
{
	int status;

	tar->header_end_limit = tar->read_bytes + HEADER_BYTES_MAX;
	status = archive_read_next_header(tar->archive, entry);
	tar->header_end_limit = UINT64_MAX;
	if (status == ARCHIVE_EOF && !tar->stream_err.code) {
		*entry = NULL;
		return 0;
	}
	/* In the C locale, a name that is not ASCII keeps its bytes and draws this warning. */
	if (status != ARCHIVE_OK && (status != ARCHIVE_WARN || archive_errno(tar->archive) != EILSEQ))
		return failure(tar, err);
	return parsed_bytes(tar) > tar->read_bytes ? cut_short(err) : 0;
}

/* Reads the stream to its end, where its source may yet report a wrong checksum or digest. */
static int read_end(struct tar *tar, struct err *err)
{
	uint64_t end_mark = (uint64_t)archive_read_header_position(tar->archive);

	while (!tar->has_ended &&
	       (tar->stream->is_on_disk || tar->read_bytes <= end_mark + PADDING_BYTES_MAX)) {
		ssize_t len = read_chunk(tar, err);

		if (len < 0)
			return (int)len;
	}
	if (!tar->stream->is_layer && tar->nonzero_bytes > parsed_bytes(tar))
		return err_set(
			err, -EINVAL,
			"data follows the end of the archive, so it is damaged or several were joined");
	/* libarchive also reports the end when a pax header is the last thing that it finds. */
	if (!tar->stream->is_layer && tar->read_bytes < MAX(end_mark, tar->nonzero_bytes) + END_MARK_BYTES)
		return cut_short(err);
	if (!tar->has_ended)
		return err_set(err, -EFBIG, "more than 16 MiB follow the end of the archive");
	return 0;
}

static int read_entries(struct tar *tar, struct err *err)
{
	if (archive_read_support_format_tar(tar->archive) != ARCHIVE_OK ||
	    archive_read_open(tar->archive, tar, NULL, feed, NULL) != ARCHIVE_OK)
		return failure(tar, err);
	for (;;) {
		struct archive_entry *entry;
		const char *path;
		int rc = read_header(tar, &entry, err);

		if (rc < 0)
			return rc;
		if (!entry)
			return read_end(tar, err);
		path = archive_entry_pathname(entry) ?: "";
		if (add_entry(tar, entry, path, err) < 0)
			return path_blame(path, err);
	}
}

int read_tar(struct tree *tree, const struct tar_stream *stream, struct err *err)
{
	AUTO_FREE uint8_t *chunk = mem_alloc(CHUNK_BYTES + END_MARK_BYTES);
	struct tar tar = { .tree = tree,
			   .stream = stream,
			   .archive = archive_read_new(),
			   .chunk = chunk,
			   .header_end_limit = UINT64_MAX };
	int rc = tar.archive ? read_entries(&tar, err) : err_set(err, -ENOMEM, "out of memory");

	archive_read_free(tar.archive);
	return rc;
}
