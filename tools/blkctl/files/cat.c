/* Fills the holes of a file with zeroes, and refuses a file that is absurdly larger than its disk. */
#include "tools/blkctl/files/cat.h"

#include <openssl/evp.h>
#include <sys/stat.h>

#include "client/client.h"
#include "tools/blkctl/files/escape.h"
#include "tools/blkctl/files/listing.h"
#include "tools/blkctl/files/replies.h"
#include "tools/blkctl/print.h"

/* By how much a file may be larger than its disk. That is a few seconds of zeroes. */
#define EXCESS_BYTES_MAX (4 * GIB)
#define JSON_BYTES_MAX (64 * MIB)

static int print_bytes(const void *data, size_t len, struct err *err)
{
	return len && fwrite(data, len, 1, stdout) != 1 ? err_sys(err, "cannot write the result") : 0;
}

static int print_held(struct cat *cat, bool is_last, struct err *err)
{
	AUTO_BUF struct buf text = { 0 }, old = cat->held;
	size_t taken = escape_content(&text, old.data, old.len, is_last);

	cat->held = (struct buf){ 0 };
	if (taken < old.len)
		buf_put(&cat->held, old.data + taken, old.len - taken);
	return print_bytes(text.data, text.len, err);
}

static int put(struct cat *cat, const void *data, size_t len, struct err *err)
{
	cat->offset_bytes += len;
	if (cat->form == CAT_BYTES)
		return print_bytes(data, len, err);
	buf_put(&cat->held, data, len);
	return cat->form == CAT_TERMINAL ? print_held(cat, false, err) : 0;
}

static int put_zeroes_until(struct cat *cat, uint64_t offset_bytes, struct err *err)
{
	static uint8_t zeroes[64 * KIB];
	int rc = 0;

	while (rc == 0 && cat->offset_bytes < offset_bytes)
		rc = put(cat, zeroes, MIN(sizeof(zeroes), offset_bytes - cat->offset_bytes), err);
	return rc;
}

static int take_entry(struct cat *cat, struct reader *in, struct err *err)
{
	const struct entry *file = &cat->file;

	entry_decode(in, &cat->file);
	if (in->bad || !S_ISREG(file->mode))
		return replies_refuse(err);
	if (file->size_bytes > cat->disk_bytes + EXCESS_BYTES_MAX)
		return err_set(
			err, -EFBIG,
			"the file has a size of %s, far more than its disk; use cp, which keeps its holes",
			size_text(file->size_bytes).text);
	if (cat->form == CAT_JSON && file->size_bytes > JSON_BYTES_MAX)
		return err_set(err, -EFBIG, "the file is larger than %s; leave out --json",
			       size_text(JSON_BYTES_MAX).text);
	return 0;
}

int cat_take(void *arg, struct reader *in, struct err *err)
{
	struct cat *cat = arg;
	uint8_t type = read_u8(in);
	uint64_t offset_bytes;
	struct reader data;
	int rc;

	if (type == RESULT_ENTRY && !cat->file.mode)
		return take_entry(cat, in, err);
	data = entry_decode_data(in, cat->offset_bytes, cat->file.size_bytes, &offset_bytes);
	if (type != RESULT_DATA || in->bad)
		return replies_refuse(err);
	rc = put_zeroes_until(cat, offset_bytes, err);
	return rc < 0 ? rc : put(cat, data.at, data.left, err);
}

int cat_finish(struct cat *cat, struct err *err)
{
	int rc = cat->file.mode ? put_zeroes_until(cat, cat->file.size_bytes, err) : replies_refuse(err);

	if (rc == 0 && cat->form == CAT_TERMINAL)
		rc = print_held(cat, true, err);
	if (rc == 0 && cat->form == CAT_JSON) {
		AUTO_JSON json_t *object = entry_to_json(&cat->file);
		AUTO_FREE char *text = mem_alloc(4 * div_round_up(cat->held.len, 3) + 1);

		EVP_EncodeBlock((uint8_t *)text, cat->held.data, (int)cat->held.len);
		json_object_set_new(object, "content_base64", json_string(text));
		print_json(object);
	}
	return rc;
}
