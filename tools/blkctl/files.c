/* The commands that read a disk's files: ls, cat, cp and diff --files. Each runs a job of files/job.h. */
#include <string.h>
#include <unistd.h>

#include "tools/blkctl/files/cat.h"
#include "tools/blkctl/files/extract.h"
#include "tools/blkctl/files/listing.h"
#include "tools/blkctl/files/ranges.h"
#include "tools/blkctl/files/target.h"
#include "tools/blkctl/print.h"
#include "tools/blkctl/run.h"

/* REF:PATH */
struct place {
	struct ref_name ref;
	const char *path;
};

struct changed {
	VEC(struct disk_range) each;
};

/* If may_lack_path, a bare REF means its root. */
static struct place parse_place(struct cli *cli, bool may_lack_path)
{
	const char *text = cli->args.items[0], *colon = strchrnul(text, ':');
	AUTO_FREE char *ref = str_format("%.*s", (int)(colon - text), text);
	struct place place = { .path = *colon && colon[1] ? colon + 1 : "/" };

	if (!*colon && !may_lack_path)
		cli_misuse(cli, "\"%.64s\" names no file of a disk; write REF:PATH, such as box:/etc/hosts",
			   text);
	if (ref_parse(ref, &place.ref, &cli->err) < 0)
		cli_misuse(cli, "%s", cli->err.text);
	if (strlen(place.path) >= PATH_MAX)
		cli_misuse(cli, "the path is longer than %d bytes", PATH_MAX - 1);
	return place;
}

static struct job new_job(const struct cli *cli, enum job_kind kind,
			  int (*take_result)(void *, struct reader *, struct err *), void *arg)
{
	uint64_t partition = reply_count(cli->options, "partition");

	if (cli_has(cli, "partition") && (partition == 0 || partition > UINT32_MAX))
		cli_misuse(cli, "--partition takes the number of a partition, which starts at 1");
	return (struct job){
		.kind = kind, .partition = (uint32_t)partition, .take_result = take_result, .arg = arg
	};
}

static int run_job(struct cli *cli, struct job *job, const char *path)
{
	int rc;

	buf_put_str(&job->request, path);
	rc = job_run(job, &cli->err);
	buf_free(&job->request);
	return rc;
}

int run_ls(struct cli *cli)
{
	struct place place = parse_place(cli, true);
	struct listing listing = { cli->json, cli_has(cli, "long"), cli_has(cli, "recursive") };
	struct job job = new_job(cli, JOB_LIST, listing_take_entry, &listing);
	AUTO_RANGES struct ranges ranges = { 0 };
	int rc = ranges_open(&ranges, cli, &place.ref, job.disks);

	if (rc < 0)
		return rc;
	buf_put_u8(&job.request, cli_has(cli, "recursive"));
	buf_put_u8(&job.request, !listing.is_long);
	rc = run_job(cli, &job, place.path);
	if (rc == 0)
		listing_finish(&listing, "entries");
	buf_free(&listing.held);
	return rc;
}

int run_cat(struct cli *cli)
{
	struct place place = parse_place(cli, false);
	struct cat cat = { .form = cli->json ? CAT_JSON : isatty(STDOUT_FILENO) ? CAT_TERMINAL : CAT_BYTES };
	struct job job = new_job(cli, JOB_CAT, cat_take, &cat);
	AUTO_RANGES struct ranges ranges = { 0 };
	int rc = ranges_open(&ranges, cli, &place.ref, job.disks);

	cat.disk_bytes = job.disks[0].size_bytes;
	if (rc == 0)
		rc = run_job(cli, &job, place.path);
	if (rc == 0)
		rc = cat_finish(&cat, &cli->err);
	buf_free(&cat.held);
	return rc;
}

static void print_copied(const struct extract *extract)
{
	AUTO_JSON json_t *object = json_pack(
		"{s:I, s:I, s:I, s:I, s:I}", "files", (json_int_t)extract->file_count, "directories",
		(json_int_t)extract->folder_count, "symlinks", (json_int_t)extract->link_count, "skipped",
		(json_int_t)extract->skipped_count, "data_bytes", (json_int_t)extract->data_bytes);

	print_json(object);
}

static struct place parse_source(struct cli *cli)
{
	if (!strchr(cli->args.items[0], ':') && strchr(cli->args.items[1], ':'))
		cli_misuse(cli, "cp copies only out of a disk; to write to one, use a guest or `blkctl nbd`");
	return parse_place(cli, false);
}

int run_cp(struct cli *cli)
{
	struct place place = parse_source(cli);
	const char *given = cli->args.items[1];
	struct extract extract;
	struct job job = new_job(cli, JOB_COPY, extract_take, &extract);
	AUTO_RANGES struct ranges ranges = { 0 };
	struct cp_target target;
	int rc;

	if (!*given || strcmp(given, "-") == 0)
		cli_misuse(cli, "DEST must be a file or a folder; cat writes to standard output");
	rc = cp_target_open(&target, given, place.path, &cli->err);
	extract_init(&extract, target.folder_fd);
	extract.check_top = cp_target_check;
	extract.arg = &target;
	if (rc == 0)
		rc = ranges_open(&ranges, cli, &place.ref, job.disks);
	extract.disk_bytes = job.disks[0].size_bytes;
	if (rc == 0)
		rc = run_job(cli, &job, place.path);
	if (rc == 0)
		rc = extract_finish(&extract, &cli->err);
	if (rc == 0)
		rc = cp_target_commit(&target, &cli->err);
	if (rc == 0 && cli->json)
		print_copied(&extract);
	extract_free(&extract);
	cp_target_close(&target);
	return rc;
}

static void add_changed(void *arg, uint64_t offset_bytes, uint64_t len_bytes)
{
	struct changed *changed = arg;

	vec_push(&changed->each, (struct disk_range){ offset_bytes, len_bytes });
}

int run_diff_files(struct cli *cli)
{
	struct ref_name from_ref = cli_ref(cli, 0), to_ref = cli_ref(cli, 1);
	struct listing listing = { cli->json };
	struct job job = new_job(cli, JOB_DIFF, listing_take_change, &listing);
	AUTO_RANGES struct ranges from = { 0 }, to = { 0 };
	struct changed changed = { 0 };
	int rc = ranges_open(&from, cli, &from_ref, &job.disks[0]);

	if (rc == 0)
		rc = ranges_open(&to, cli, &to_ref, &job.disks[1]);
	if (rc == 0)
		rc = disk_reader_diff(*from.readers, *to.readers, add_changed, &changed, &cli->err);
	job.changed = changed.each.items;
	job.changed_count = changed.each.len;
	if (rc == 0)
		rc = job_run(&job, &cli->err);
	if (rc == 0)
		listing_finish(&listing, "changes");
	free(changed.each.items);
	buf_free(&listing.held);
	return rc;
}
