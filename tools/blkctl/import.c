/* The import command. It sends an image as a sparse stream, leaving out holes and long runs of zeroes. */
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "base/check.h"
#include "client/sparse.h"
#include "tools/blkctl/call.h"
#include "tools/blkctl/meter.h"
#include "tools/blkctl/print.h"
#include "tools/blkctl/run.h"
#include "tools/blkctl/source.h"

/* Zeroes are left out in pieces of this size. Smaller pieces would skip more, but need more system calls. */
#define PIECE_BYTES (256 * KIB)
#define SECTOR 512

struct sending {
	struct source source;
	struct meter meter;
	uint64_t offset_bytes; /* how far the source has been read */
	bool began, ended;
};

static void skip_hole(struct sending *sending)
{
	const struct source *source = &sending->source;
	off_t data = lseek(source->fd, (off_t)sending->offset_bytes, SEEK_DATA);

	if (data < 0 && errno == ENXIO)
		data = lseek(source->fd, 0, SEEK_END);
	if (data >= 0)
		sending->offset_bytes = MAX(sending->offset_bytes, (uint64_t)data);
}

/* Makes a frame in `out` and returns its length, which is 0 if the next piece is all zeroes. */
static ssize_t make_frame(struct sending *sending, uint8_t *out, size_t room, struct err *err)
{
	AUTO_BUF struct buf header = { 0 };
	uint8_t *data = out + SPARSE_HEADER_BYTES;
	ssize_t len;

	if (sending->source.seekable)
		skip_hole(sending);
	len = source_read(&sending->source, data, MIN(room - SPARSE_HEADER_BYTES, PIECE_BYTES), err);
	if (len < 0)
		return len;
	sparse_put_frame(&header, sending->offset_bytes, (uint64_t)len);
	memcpy(out, header.data, header.len);
	sending->ended = len == 0;
	sending->offset_bytes += (uint64_t)len;
	meter_show(&sending->meter, "importing", sending->offset_bytes, sending->source.size_bytes, true);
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

static int send_image(struct cli *cli, const char *volume, struct sending *sending, json_t **item)
{
	const struct body_stream stream = { .produce = produce, .arg = sending };
	AUTO_BUF struct buf path = { 0 };
	const char *field;
	json_t *value;
	int rc;

	buf_printf(&path, "/v1/volumes/%s/image?format=sparse", volume);
	json_object_foreach(cli->options, field, value)
		if (strcmp(field, "format") != 0)
			call_add_option(cli, &path, field);
	rc = client_transfer(cli->client, (char *)path.data, &stream, item, &cli->err);
	meter_end(&sending->meter);
	return rc;
}

int run_import(struct cli *cli)
{
	struct ref_name ref = cli_volume(cli, 0);
	uint64_t size_bytes = reply_count(cli->options, "size_bytes");
	struct sending sending = { 0 };
	const struct source *source = &sending.source;
	AUTO_JSON json_t *item = NULL;
	int rc;

	if (strcmp(cli->args.items[1], "-") == 0 && isatty(STDIN_FILENO))
		cli_misuse(cli, "standard input is a terminal; pipe an image in, or name a file");
	rc = source_open(&sending.source, cli->args.items[1], reply_text(cli->options, "format"), size_bytes,
			 &cli->err);
	if (rc == 0 && size_bytes && source->size_bytes > size_bytes)
		rc = err_set(&cli->err, -EINVAL,
			     "the image has %" PRIu64 " bytes, so it is larger than --size %s",
			     source->size_bytes, size_text(size_bytes).text);
	if (rc == 0)
		rc = send_image(cli, ref.volume, &sending, &item);
	if (rc < 0)
		return rc;
	if (sending.offset_bytes % SECTOR && !size_bytes)
		print_notice("%s has %" PRIu64
			     " bytes, which is no multiple of %d; it was padded with zeroes",
			     source->name, sending.offset_bytes, SECTOR);
	if (cli->json)
		print_json(item);
	return 0;
}
