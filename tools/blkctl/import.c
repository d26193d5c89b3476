/* The import command. It sends an image as a sparse stream, leaving out holes and long runs of zeroes. */
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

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
	struct buf frame;
	size_t sent; /* how much of the frame has been sent */
	bool ended;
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

/* Leaves the frame empty if the next piece is all zeroes. */
static int make_frame(struct sending *sending, struct err *err)
{
	struct buf *frame = &sending->frame;
	uint8_t *data;
	ssize_t len;

	frame->len = sending->sent = 0;
	data = buf_reserve(frame, SPARSE_HEADER_BYTES + PIECE_BYTES) + SPARSE_HEADER_BYTES;
	if (sending->source.seekable)
		skip_hole(sending);
	len = source_read(&sending->source, data, PIECE_BYTES, err);
	if (len < 0)
		return (int)len;
	sending->ended = len == 0;
	if (sending->ended || !mem_is_zero(data, (size_t)len)) {
		sparse_put_frame(frame, sending->offset_bytes, (uint64_t)len);
		frame->len += (size_t)len;
	}
	sending->offset_bytes += (uint64_t)len;
	meter_show(&sending->meter, "importing", sending->offset_bytes, sending->source.size_bytes, true);
	return 0;
}

static ssize_t produce(void *arg, void *out, size_t room, struct err *err)
{
	struct sending *sending = arg;
	size_t len;

	while (sending->sent == sending->frame.len && !sending->ended) {
		int rc = make_frame(sending, err);

		if (rc < 0)
			return rc;
	}
	len = MIN(room, sending->frame.len - sending->sent);
	memcpy(out, sending->frame.data + sending->sent, len);
	sending->sent += len;
	return (ssize_t)len;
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
	sparse_put_magic(&sending->frame);
	rc = client_transfer(cli->client, (char *)path.data, &stream, item, &cli->err);
	meter_end(&sending->meter);
	buf_free(&sending->frame);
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
		print_message("%s has %" PRIu64
			      " bytes, which is no multiple of %d; it was padded with zeroes",
			      source->name, sending.offset_bytes, SECTOR);
	if (cli->json)
		print_json(item);
	return 0;
}
