/*
 * Space is given back by punching holes, so that the spool and the raw file together are hardly larger than
 * the data. Where the scratch folder cannot have holes, that only costs space.
 */
#include "tools/blkctl/rootfs/spool.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/check.h"
#include "base/checksum.h"
#include "base/file.h"
#include "tools/blkctl/tool.h"

#define BLOCK ROOTFS_BLOCK_BYTES
/* Data is written, and its space is given back, in batches of this size. */
#define BATCH_BYTES MIB

int spool_open(struct spool *spool, struct quota *quota, struct err *err)
{
	AUTO_FREE char *path = NULL;
	int rc = scratch_path("spool", &path, err);

	*spool = (struct spool){ .quota = quota, .fd = -1 };
	if (rc < 0)
		return rc;
	spool->fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (spool->fd < 0 || unlink(path) < 0)
		return err_sys(err, "cannot make %s", path);
	return 0;
}

void spool_close(struct spool *spool)
{
	cleanup_close(&spool->fd);
	buf_free(&spool->unwritten);
}

bool spool_has_overflowed(const struct spool *spool)
{
	return spool->quota->size_bytes && spool->peak_blocks * BLOCK > spool->quota->size_bytes;
}

static int flush(struct spool *spool, struct err *err)
{
	size_t len = spool->unwritten.len;

	spool->unwritten.len = 0;
	return len ? scratch_write(spool->fd, (uint64_t)lseek(spool->fd, 0, SEEK_CUR), spool->unwritten.data,
				   len, err)
		   : 0;
}

static void punch(const struct spool *spool, uint64_t block, uint64_t count)
{
	fallocate(spool->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)(block * BLOCK),
		  (off_t)(count * BLOCK));
}

static int note_block(struct spool *spool, struct content *content, uint64_t index, struct err *err)
{
	struct block_run *last = vec_last(&content->runs);

	ASSERT(index < UINT32_MAX && (!last || index >= last->first + last->count));
	if (!content->block_count++)
		content->spool_block = spool->end_block;
	spool->end_block++;
	spool->live_blocks++;
	spool->peak_blocks = MAX(spool->peak_blocks, spool->live_blocks);
	if (last && index == last->first + last->count) {
		last->count++;
		return 0;
	}
	vec_push(&content->runs, (struct block_run){ (uint32_t)index, 1 });
	return quota_take(spool->quota, RESOURCE_MEMORY, sizeof(struct block_run), err);
}

static int put_block(struct spool *spool, struct content *content, uint64_t index, const void *block,
		     struct err *err)
{
	int rc;

	if (mem_is_zero(block, BLOCK))
		return 0;
	rc = quota_take(spool->quota, RESOURCE_STORED, BLOCK, err);
	if (rc == 0)
		rc = note_block(spool, content, index, err);
	if (rc < 0 || spool_has_overflowed(spool))
		return rc;
	spool->digest = checksum_seeded(block, BLOCK, spool->digest + index);
	buf_put(&spool->unwritten, block, BLOCK);
	return spool->unwritten.len >= BATCH_BYTES ? flush(spool, err) : 0;
}

static int put_partial(struct spool *spool, struct content *content, struct err *err)
{
	if (!spool->has_partial)
		return 0;
	spool->has_partial = false;
	return put_block(spool, content, spool->partial_index, spool->partial, err);
}

/* Writes bytes that lie within one block. */
static int write_piece(struct spool *spool, struct content *content, uint64_t offset_bytes, const void *data,
		       size_t len, struct err *err)
{
	uint64_t index = offset_bytes / BLOCK;
	int rc = index == spool->partial_index ? 0 : put_partial(spool, content, err);

	if (rc < 0)
		return rc;
	if (len == BLOCK)
		return put_block(spool, content, index, data, err);
	if (!spool->has_partial)
		memset(spool->partial, 0, BLOCK);
	spool->has_partial = true;
	spool->partial_index = index;
	memcpy(spool->partial + offset_bytes % BLOCK, data, len);
	return 0;
}

int spool_write(struct spool *spool, struct content *content, uint64_t offset_bytes, const void *data,
		size_t len, struct err *err)
{
	int rc = 0;

	for (size_t done = 0, piece; done < len && rc == 0; done += piece) {
		piece = MIN(len - done, BLOCK - (offset_bytes + done) % BLOCK);
		rc = write_piece(spool, content, offset_bytes + done, (const char *)data + done, piece, err);
	}
	return rc;
}

int spool_end_file(struct spool *spool, struct content *content, struct err *err)
{
	int rc = put_partial(spool, content, err);

	return rc < 0 ? rc : flush(spool, err);
}

void spool_drop(struct spool *spool, struct content *content)
{
	if (content->block_count)
		punch(spool, content->spool_block, content->block_count);
	spool->live_blocks -= content->block_count;
	free(content->runs.items);
	*content = (struct content){ 0 };
}

int spool_read(struct spool *spool, uint64_t block, size_t count, void *out)
{
	ASSERT(!spool_has_overflowed(spool) && !spool->unwritten.len && block >= spool->released_blocks);
	if ((block - spool->released_blocks) * BLOCK >= BATCH_BYTES) {
		punch(spool, spool->released_blocks, block - spool->released_blocks);
		spool->released_blocks = block;
	}
	errno = 0;
	if (pread(spool->fd, out, count * BLOCK, (off_t)(block * BLOCK)) != (ssize_t)(count * BLOCK))
		return -(errno ?: EIO);
	return 0;
}
