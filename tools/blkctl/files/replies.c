/*
 * Besides checking each message, this bounds their sum. A sound filesystem never makes a job read or return
 * much more than the disk holds, but one whose files all share the same blocks would.
 */
#include "tools/blkctl/files/replies.h"

#include <string.h>

#include "base/mem.h"
#include "tools/blkctl/files/escape.h"
#include "tools/blkctl/print.h"

/* A job may move this many times the size of its disks, plus the allowance. Long paths need the allowance. */
#define BUDGET_FACTOR 4
#define BUDGET_ALLOWANCE_BYTES (256 * MIB)
enum {
	NOTICES_MAX = 8
};

int replies_refuse(struct err *err)
{
	return err_set(err, -EPROTO, "the process that reads the filesystem sent a malformed message");
}

static int spend(const struct job *job, uint64_t *spent_bytes, size_t len, struct err *err)
{
	uint64_t disk_bytes = job->disks[0].size_bytes + job->disks[1].size_bytes;

	*spent_bytes += len;
	if (*spent_bytes > BUDGET_FACTOR * disk_bytes + BUDGET_ALLOWANCE_BYTES)
		return err_set(err, -EFBIG,
			       "the filesystem is damaged: it yields far more than its disk holds");
	return 0;
}

static int serve_read(struct replies *replies, struct reader *in, struct err *err)
{
	uint8_t index = read_u8(in);
	const struct job_disk *disk = &replies->job->disks[index % JOB_DISKS_MAX];
	AUTO_FREE struct disk_range *ranges = mem_zalloc(in->left / 12 + 1, sizeof(*ranges));
	uint64_t end_bytes = 0;
	size_t count = 0, len = 0;
	int rc;

	if (index >= JOB_DISKS_MAX || !disk->name || !in->left)
		return replies_refuse(err);
	while (in->left) {
		struct disk_range *range = &ranges[count++];

		range->offset_bytes = read_u64(in);
		range->len_bytes = read_u32(in);
		len += range->len_bytes;
		if (in->bad || !range->len_bytes || len > READ_BYTES_MAX || range->offset_bytes < end_bytes ||
		    !range_fits(range->offset_bytes, range->len_bytes, disk->size_bytes))
			return replies_refuse(err);
		end_bytes = range->offset_bytes + range->len_bytes;
	}
	rc = spend(replies->job, &replies->read_bytes, len, err);
	if (rc == 0)
		rc = disk->read(disk->arg, ranges, count, buf_reserve(&replies->answer, len), err);
	if (rc == 0)
		replies->answer.len = len;
	return rc;
}

static int take_result(struct replies *replies, struct reader *in, struct err *err)
{
	int rc = spend(replies->job, &replies->result_bytes, in->left, err);

	if (rc == 0)
		rc = replies->job->take_result(replies->job->arg, in, err);
	return rc == 0 && (in->bad || in->left) ? replies_refuse(err) : rc;
}

static int take_sentence(struct replies *replies, bool is_failure, struct reader *in, struct err *err)
{
	char text[sizeof(err->text)] = "";
	AUTO_FREE char *escaped = NULL;

	read_bytes(in, text, MIN(in->left, sizeof(text) - 1));
	if (in->left || ++replies->notice_count > NOTICES_MAX)
		return replies_refuse(err);
	escaped = escape_name(text);
	if (is_failure)
		return err_set(err, -EIO, "%s", escaped);
	print_notice("%s", escaped);
	return 0;
}

static int take_message(struct replies *replies, uint8_t type, struct reader in, struct err *err)
{
	switch (type) {
	case MESSAGE_READ:
		return serve_read(replies, &in, err);
	case MESSAGE_RESULT:
		return take_result(replies, &in, err);
	case MESSAGE_NOTICE:
	case MESSAGE_FAILED:
		return take_sentence(replies, type == MESSAGE_FAILED, &in, err);
	case MESSAGE_DONE:
		replies->is_done = true;
		return 0;
	default:
		return replies_refuse(err);
	}
}

int replies_take(struct replies *replies, struct err *err)
{
	struct buf *received = &replies->received;
	size_t taken = 0;
	int rc = 0;

	while (rc == 0 && !replies->is_done && !replies->answer.len &&
	       received->len - taken >= MESSAGE_HEADER_BYTES) {
		struct reader in = reader_of(received->data + taken, received->len - taken);
		uint8_t type = read_u8(&in);
		uint32_t len = read_u32(&in);

		if (len > MESSAGE_BYTES_MAX)
			return replies_refuse(err);
		if (len > in.left)
			break;
		rc = take_message(replies, type, reader_of(in.at, len), err);
		taken += MESSAGE_HEADER_BYTES + len;
	}
	received->len -= taken;
	if (taken)
		memmove(received->data, received->data + taken, received->len);
	return rc;
}

void replies_free(struct replies *replies)
{
	buf_free(&replies->received);
	buf_free(&replies->answer);
}
