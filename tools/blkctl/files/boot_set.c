/* The job in confined/boot.c reads what a boot would read, and the ranges that it asks for are the guess. */
#include "tools/blkctl/files/boot_set.h"

#include <string.h>

#include "tools/blkctl/files/ranges.h"
#include "tools/blkctl/print.h"

/* Twice what a distribution's boot reads. Every first boot on a node fetches all of the guess. */
#define GUESS_BYTES_MAX (64 * MIB)
enum {
	GUESS_RANGES_MAX = 20000, /* as many as the API takes */
	MBR_MAGIC_OFFSET = 510,
	EXT_MAGIC_OFFSET = 1080,
};

struct guess {
	struct job_disk disk;
	json_t *ranges;
	uint64_t bytes;
	bool has_filesystem;
};

bool boot_set_is_possible(const uint8_t *start, size_t len)
{
	return len >= EXT_MAGIC_OFFSET + 2 && (memcmp(start + MBR_MAGIC_OFFSET, "\x55\xaa", 2) == 0 ||
					       memcmp(start + EXT_MAGIC_OFFSET, "\x53\xef", 2) == 0);
}

static int read_and_record(void *arg, const struct disk_range *ranges, size_t count, uint8_t *out,
			   struct err *err)
{
	struct guess *guess = arg;

	for (size_t i = 0; i < count; i++) {
		guess->bytes += ranges[i].len_bytes;
		if (guess->bytes > GUESS_BYTES_MAX || json_array_size(guess->ranges) == GUESS_RANGES_MAX)
			return err_set(err, -E2BIG, "the guess is full");
		json_array_append_new(guess->ranges, json_pack("[I, I]", (json_int_t)ranges[i].offset_bytes,
							       (json_int_t)ranges[i].len_bytes));
	}
	return guess->disk.read(guess->disk.arg, ranges, count, out, err);
}

static int take_result(void *arg, struct reader *in, struct err *err)
{
	struct guess *guess = arg;

	(void)err;
	guess->has_filesystem = read_u8(in);
	return 0;
}

bool boot_set_guess(struct cli *cli, const struct ref_name *volume)
{
	AUTO_JSON json_t *body = json_pack("{s:b, s:[]}", "guess", true, "ranges");
	struct guess guess = { .ranges = json_object_get(body, "ranges") };
	struct job job = { .kind = JOB_BOOT, .take_result = take_result, .arg = &guess };
	AUTO_RANGES struct ranges ranges = { 0 };
	int rc = ranges_open(&ranges, cli, volume, &guess.disk);

	job.disks[0] = (struct job_disk){ guess.disk.name, guess.disk.size_bytes, read_and_record, &guess };
	/* A job that fails midway has still shown the most certain parts. */
	if (rc == 0)
		job_run(&job, &cli->err);
	if (guess.has_filesystem)
		rc = client_call(cli->client, "POST", json_incref(body), NULL, &cli->err,
				 "/v1/volumes/%s/hot", volume->volume);
	if (rc < 0)
		print_notice("%s is imported, but has no hot set for its first boot: %s", volume->volume,
			     cli->err.text);
	return rc == 0 && guess.has_filesystem;
}
