/* Confines the process before it has seen a byte of a disk, opens the filesystems, and runs the job. */
#include "tools/blkctl/files/confined/start.h"

#include "base/check.h"
#include "base/diag.h"
#include "base/units.h"
#include "tools/blkctl/files/confined/channel.h"
#include "tools/blkctl/files/confined/confine.h"
#include "tools/blkctl/files/confined/jobs.h"
#include "tools/blkctl/files/confined/root.h"

/* fs has an item for each disk of the job. A job sends its results with channel_send_result, and returns. */
static void (*const jobs[])(struct fs *const *fs, struct reader *request) = {
	[JOB_LIST] = job_list, [JOB_CAT] = job_cat,   [JOB_COPY] = job_copy,
	[JOB_DIFF] = job_diff, [JOB_BOOT] = job_boot,
};

/* Only a failed allocation or assertion logs anything. */
static void on_error(enum diag_level level, const char *text)
{
	(void)level;
	channel_fail("the process that reads the filesystem failed, with a limit of %s of memory: %s",
		     size_text(CONFINED_MEMORY_BYTES).text, text);
}

void confined_start(void)
{
	struct disk *disks[JOB_DISKS_MAX];
	struct fs *fs[JOB_DISKS_MAX] = { 0 };
	enum message_type type;
	struct buf body = { 0 };
	size_t disk_count = 0;
	uint32_t partition;
	struct reader in;
	struct err err;
	uint8_t kind;

	diag_divert(DIAG_WARN, on_error);
	initialize_ext2_error_table();
	if (confine_reader(&err) < 0)
		channel_fail("cannot confine the process that reads the filesystem: %s", err.text);
	do {
		type = channel_receive(&body);
		in = reader_of(body.data, body.len);
		if (type == MESSAGE_DISK)
			disks[disk_count++] = disk_add(&in);
		else if (type == MESSAGE_CHANGED)
			disks_add_changed(&in);
	} while (type != MESSAGE_START);
	kind = read_u8(&in);
	partition = read_u32(&in);
	ASSERT(kind < ARRAY_LEN(jobs));
	for (size_t i = 0; i < disk_count; i++)
		fs[i] = root_open(disks[i], partition);
	jobs[kind](fs, &in);
	channel_finish();
}
