/*
 * The messages between blkctl and the confined process that parses a guest's filesystem. Each is a type (u8),
 * a length (u32) and that many bytes, encoded with base/wire.h. blkctl sends the start of a job, and from
 * then on only the bytes that it is asked for, with no header.
 */
#pragma once

#include "base/util.h"

/* blkctl becomes the confined process when this is its only argument. Its channel is then descriptor 0. */
#define CONFINED_ARGUMENT "--confined-reader"

/* To add a job, name it here and give its function in the table of confined/start.c. */
enum job_kind {
	JOB_LIST,
	JOB_CAT,
	JOB_COPY,
	JOB_DIFF,
	JOB_BOOT,
};

enum message_type {
	/* From blkctl, in this order. */
	MESSAGE_DISK,	 /* u64 size, name */
	MESSAGE_CHANGED, /* u64 offset, u64 length, and so on: ranges in which two disks may differ */
	MESSAGE_START,	 /* u8 job_kind, u32 partition, the job's request */

	/* From the confined process. */
	MESSAGE_READ,	/* u8 disk; then u64 offset, u32 length, and so on, in rising order */
	MESSAGE_RESULT, /* whatever the job defines */
	MESSAGE_NOTICE, /* a sentence for the user */
	MESSAGE_FAILED, /* a sentence for the user; the last message */
	MESSAGE_DONE,	/* the last message */
};

enum {
	JOB_DISKS_MAX = 2,
	MESSAGE_HEADER_BYTES = 5,
	MESSAGE_BYTES_MAX = 2 * 1024 * 1024,
	/* Of one MESSAGE_READ. It is enough to keep many requests to the store in flight. */
	READ_BYTES_MAX = 8 * 1024 * 1024,
};

struct disk_range {
	uint64_t offset_bytes, len_bytes;
};
