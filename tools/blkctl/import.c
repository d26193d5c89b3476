/* The import command. It sends an image as a sparse stream, leaving out holes and long runs of zeroes. */
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "base/check.h"
#include "client/sparse.h"
#include "tools/blkctl/call.h"
#include "tools/blkctl/files/boot_set.h"
#include "tools/blkctl/meter.h"
#include "tools/blkctl/oci/base.h"
#include "tools/blkctl/oci/pull.h"
#include "tools/blkctl/print.h"
#include "tools/blkctl/run.h"
#include "tools/blkctl/source.h"

/* Zeroes are left out in pieces of this size. Smaller pieces would skip more, but need more system calls. */
#define PIECE_BYTES (256 * KIB)
#define SECTOR 512

struct sending {
	struct source *source;
	struct meter meter;
	bool began, ended;
	bool may_have_files;
};

/* Makes a frame in `out` and returns its length, which is 0 if the next piece is all zeroes. */
static ssize_t make_frame(struct sending *sending, uint8_t *out, size_t room, struct err *err)
{
	struct source *source = sending->source;
	AUTO_BUF struct buf header = { 0 };
	uint8_t *data = out + SPARSE_HEADER_BYTES;
	ssize_t len = source_read(source, data, MIN(room - SPARSE_HEADER_BYTES, PIECE_BYTES), err);

	if (len < 0)
		return len;
	sparse_put_frame(&header, source->offset_bytes - (uint64_t)len, (uint64_t)len);
	memcpy(out, header.data, header.len);
	sending->ended = len == 0;
	if (len && source->offset_bytes == (uint64_t)len)
		sending->may_have_files = boot_set_is_possible(data, (size_t)len);
	meter_show(&sending->meter, "importing", source->offset_bytes, source_size_bytes(source), true);
	return sending->ended || !mem_is_zero(data, (size_t)len) ? SPARSE_HEADER_BYTES + len : 0;
}

/* The image is read straight into the transport's buffer, which has many KiB. */
static ssize_t produce(void *arg, void *out, size_t room, struct err *err)
{
	struct sending *sending = arg;
	ssize_t len = 0;

	ASSERT(room > SPARSE_HEADER_BYTES);
	if (!sending->began) {
		sending->began = true;
		memcpy(out, SPARSE_MAGIC, SPARSE_HEADER_BYTES);
		return SPARSE_HEADER_BYTES;
	}
	while (len == 0 && !sending->ended)
		len = make_frame(sending, out, room, err);
	return len;
}

/* Saving the set starts a new epoch, so this brings the volume's description up to date. */
static void add_hot_set(struct cli *cli, const char *volume, json_t *item)
{
	AUTO_JSON json_t *fresh = NULL;
	struct ref_name ref = { "" };

	STR_SET(ref.volume, volume);
	if (boot_set_guess(cli, &ref) &&
	    client_call(cli->client, "GET", NULL, &fresh, &cli->err, "/v1/volumes/%s", volume) == 0)
		json_object_update_existing(item, fresh);
}

/* base is NULL unless blkctl itself has chosen one. */
static int send_image(struct cli *cli, const char *volume, struct source *source, const char *base,
		      json_t **item)
{
	struct sending sending = { source };
	const struct body_stream stream = { .produce = produce, .arg = &sending };
	AUTO_BUF struct buf path = { 0 };
	const char *field;
	json_t *value;
	int rc;

	buf_printf(&path, "/v1/volumes/%s/image?format=sparse", volume);
	json_object_foreach(cli->options, field, value)
		if (strcmp(field, "format") != 0 && strcmp(field, "image") != 0)
			call_add_option(cli, &path, field);
	client_add_query(&path, "base", base);
	rc = client_transfer(cli->client, (char *)path.data, &stream, item, &cli->err);
	meter_end(&sending.meter);
	if (rc == 0 && sending.may_have_files)
		add_hot_set(cli, volume, *item);
	return rc;
}

/*
 * The daemon opens a base before it takes the first byte, so a base that is gone or unusable costs little. A
 * base is blamed only once the import has succeeded without it.
 */
static int send_on_best_base(struct cli *cli, const char *volume, struct source *source, json_t **item)
{
	AUTO_JSON json_t *bases = cli_has(cli, "base") ? NULL : base_candidates(cli, &source->image);
	struct err failures[BASE_CANDIDATES_MAX];
	size_t failed = 0;
	int rc;

	base_add_label(cli, &source->image);
	for (;;) {
		const char *base = json_string_value(json_array_get(bases, failed));

		rc = send_image(cli, volume, source, base, item);
		if (!base || rc == 0 || rc == -EEXIST || rc == -ETIMEDOUT || rc == -ECONNREFUSED)
			break;
		failures[failed++] = cli->err;
		source_rewind(source);
	}
	for (size_t i = 0; rc == 0 && i < failed; i++)
		print_notice("went on without %s as the base: %s",
			     json_string_value(json_array_get(bases, i)), failures[i].text);
	return rc;
}

/* A download may take long, so this finds out first whether the daemon is there and the name is free. */
static int check_before_pull(struct cli *cli, const char *volume)
{
	int rc = client_call(cli->client, "GET", NULL, NULL, &cli->err, "/v1/volumes/%s", volume);

	if (rc == 0)
		return err_set(&cli->err, -EEXIST,
			       "the volume %s exists already; choose another name, or rm it first", volume);
	return rc == -ENOENT ? 0 : rc;
}

int run_import(struct cli *cli)
{
	const struct source_options options = { reply_text(cli->options, "format"),
						reply_text(cli->options, "image"),
						reply_count(cli->options, "size_bytes") };
	struct ref_name ref = cli_volume(cli, 0);
	const char *path = cli->args.items[1];
	AUTO_SOURCE struct source source = { .file.fd = -1 };
	AUTO_JSON json_t *item = NULL;
	int rc;

	if (strcmp(path, "-") == 0 && isatty(STDIN_FILENO))
		cli_misuse(cli, "standard input is a terminal; pipe an image in, or name a file");
	if (json_object_get(cli->globals, "store"))
		return err_set(
			&cli->err, -EROFS,
			"--store only reads the store; import needs a daemon, so start blkd with that store");
	rc = str_starts(path, PULL_PREFIX) ? check_before_pull(cli, ref.volume) : 0;
	if (rc == 0)
		rc = source_begin(&source, path, options, &cli->err);
	if (rc == 0)
		rc = send_on_best_base(cli, ref.volume, &source, &item);
	if (rc < 0)
		return rc;
	if (source.offset_bytes % SECTOR && !options.size_bytes)
		print_notice("%s has %" PRIu64
			     " bytes, which is no multiple of %d; it was padded with zeroes",
			     source.name, source.offset_bytes, SECTOR);
	if (cli->json)
		print_json(item);
	return 0;
}
