/* Writes the results of cp into a folder of this machine, and nowhere else, whatever those results are. */
#pragma once

#include "base/err.h"
#include "base/mem.h"
#include "tools/blkctl/files/entry.h"

/* The name that the copied file or tree gets. */
#define EXTRACT_TOP "copy"

struct folder_time {
	char *path;
	struct timespec modified;
};

struct extract {
	int top_fd; /* the folder to write in */
	/* Is told the first entry's mode before anything is written, and may refuse it. It may be NULL. */
	int (*check_top)(void *arg, uint32_t mode, struct err *err);
	void *arg;
	uint64_t disk_bytes; /* the size of the guest's disk, which bounds the space that the copy may take */
	uint64_t file_count, folder_count, link_count, skipped_count, data_bytes;

	/* private */
	char *source; /* the first entry's path */
	struct entry entry;
	int file_fd; /* of `entry`, or -1 */
	uint64_t offset_bytes;
	char *parent_path; /* the folder that was used last, which parent_fd is */
	int parent_fd;
	VEC(struct folder_time) folders;
	size_t folders_bytes;
	uint64_t space_bytes; /* about what the copy takes on this machine */
};

/* The folder must be empty, and closed to other users. */
void extract_init(struct extract *extract, int top_fd);
/* For job.take_result. */
int extract_take(void *extract, struct reader *in, struct err *err);
int extract_finish(struct extract *extract, struct err *err);
void extract_free(struct extract *extract);
