/*
 * Fuzzes what blkctl takes from the confined process. The first byte chooses the command and the form of its
 * output, and the rest is the process's messages. cp must write nothing beside its copy.
 */
#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "base/check.h"
#include "tests/rig/temp.h"
#include "tools/blkctl/files/cat.h"
#include "tools/blkctl/files/extract.h"
#include "tools/blkctl/files/listing.h"
#include "tools/blkctl/files/replies.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);

enum {
	DISK_BYTES = 4096
};

/* cp writes in outer/inner. */
static const char *outer;
static char *inner, *copy;

/* The output is dropped. libFuzzer keeps the stderr that it started with. */
int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	(void)argc;
	(void)argv;
	stdout = stderr = fopen("/dev/null", "we");
	outer = temp_dir();
	inner = str_format("%s/inner", outer);
	copy = str_format("%s/" EXTRACT_TOP, inner);
	ASSERT(stdout && mkdir(inner, 0700) == 0);
	return 0;
}

static int read_disk(void *arg, const struct disk_range *ranges, size_t count, uint8_t *out, struct err *err)
{
	(void)arg;
	(void)err;
	for (size_t i = 0; i < count; out += ranges[i++].len_bytes) {
		ASSERT(range_fits(ranges[i].offset_bytes, ranges[i].len_bytes, DISK_BYTES));
		memset(out, 0, ranges[i].len_bytes);
	}
	return 0;
}

/* Returns whether the job succeeded. */
static bool feed(struct reader in, int (*take_result)(void *, struct reader *, struct err *), void *arg)
{
	const struct job job = { .disks = { { "v", DISK_BYTES, read_disk } },
				 .take_result = take_result,
				 .arg = arg };
	struct replies replies = { .job = &job };
	struct err err;

	buf_put(&replies.received, in.at, in.left);
	while (replies_take(&replies, &err) == 0 && replies.answer.len)
		replies.answer.len = 0;
	replies_free(&replies);
	return replies.is_done;
}

static void try_listing(struct reader in, uint8_t form, bool is_diff)
{
	struct listing listing = { form & 1, form & 2, form & 4 };

	if (feed(in, is_diff ? listing_take_change : listing_take_entry, &listing))
		listing_finish(&listing, "entries");
	buf_free(&listing.held);
}

/* Large holes are valid, and would only waste time. */
static int take_small_file(void *arg, struct reader *in, struct err *err)
{
	struct cat *cat = arg;
	int rc = cat_take(cat, in, err);

	return cat->file.size_bytes > DISK_BYTES ? -EFBIG : rc;
}

static void try_cat(struct reader in, uint8_t form)
{
	struct cat cat = { .form = form % 3, .disk_bytes = DISK_BYTES };

	if (feed(in, take_small_file, &cat) && cat_finish(&cat, NULL) == 0)
		ASSERT(cat.offset_bytes == cat.file.size_bytes);
	buf_free(&cat.held);
}

static size_t count_names(const char *path)
{
	DIR *folder = opendir(path);
	size_t count = 0;

	ASSERT(folder);
	while (readdir(folder))
		count++;
	closedir(folder);
	return count - 2;
}

/* Lets only near links through, so that a fault in cp would write beside the copy and not far away. */
static int take_tame_result(void *arg, struct reader *in, struct err *err)
{
	struct reader peek = *in;
	struct entry entry;

	if (read_u8(&peek) == RESULT_ENTRY) {
		entry_decode(&peek, &entry);
		if (!peek.bad && *entry.target && strcmp(entry.target, "..") != 0 &&
		    strcmp(entry.target, "x") != 0)
			return -EINVAL;
	}
	return extract_take(arg, in, err);
}

static void try_cp(struct reader in)
{
	AUTO_CLOSE int top = open(inner, O_PATH | O_CLOEXEC);
	struct extract extract;

	extract_init(&extract, top);
	if (feed(in, take_tame_result, &extract))
		extract_finish(&extract, NULL);
	extract_free(&extract);
	temp_remove(copy);
	ASSERT(count_names(inner) == 0 && count_names(outer) == 1);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	struct reader in = reader_of(data, len);
	uint8_t choice = read_u8(&in), command = choice % 4, form = choice / 4;

	if (command < 2)
		try_listing(in, form, command == 1);
	else if (command == 2)
		try_cat(in, form);
	else
		try_cp(in);
	return 0;
}
