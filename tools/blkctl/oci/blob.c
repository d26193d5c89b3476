/* A blob is hashed whole before any of it is parsed. */
#include "tools/blkctl/oci/blob.h"

#include <inttypes.h>
#include <string.h>

#include "base/check.h"
#include "base/units.h"
#include "base/wire.h"

/* What registries allow for a manifest. Jansson limits the depth. */
#define JSON_BYTES_MAX (4 * MIB)
#define READ_BYTES (256 * KIB)
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

int digest_parse(const char *text, struct digest *out, struct err *err)
{
	size_t digits = !text ? 0 : str_starts(text, "sha256:") ? 64 : str_starts(text, "sha512:") ? 128 : 0;
	const char *hex = digits ? strchr(text, ':') + 1 : NULL;

	if (!hex || strspn(hex, "0123456789abcdef") != digits || hex[digits])
		return err_set(err, -EINVAL, "\"%.100s\" is not a SHA-256 or SHA-512 digest", text ?: "");
	STR_SET(out->text, text);
	return 0;
}

const char *digest_hex(const struct digest *digest)
{
	return digest->text + strlen("sha256:");
}

static ssize_t next_hashed(struct stream *stream, void *out, size_t len, struct err *err)
{
	struct hashed_stream *hashed = container_of(stream, struct hashed_stream, stream);
	ssize_t got = stream_read(hashed->input, out, len, err);

	if (got > 0)
		EVP_DigestUpdate(hashed->hash, out, (size_t)got);
	return got;
}

void hashed_stream_open(struct hashed_stream *hashed, struct stream *input, const struct digest *expected)
{
	*hashed = (struct hashed_stream){ { next_hashed }, input, expected, EVP_MD_CTX_new() };
	ASSERT(hashed->hash);
	EVP_DigestInit_ex(hashed->hash, str_starts(expected->text, "sha512") ? EVP_sha512() : EVP_sha256(),
			  NULL);
}

bool hashed_stream_close(struct hashed_stream *hashed)
{
	uint8_t sum[EVP_MAX_MD_SIZE];
	char hex[2 * sizeof(sum) + 1];
	unsigned len = 0;

	EVP_DigestFinal_ex(hashed->hash, sum, &len);
	EVP_MD_CTX_free(hashed->hash);
	hex_encode(hex, sum, len);
	return strcmp(hex, digest_hex(hashed->expected)) == 0;
}

static int check_digest(const struct blob *blob, struct file_range range, struct err *err)
{
	AUTO_FREE void *data = mem_alloc(READ_BYTES);
	struct hashed_stream hashed;
	struct file_stream file;
	ssize_t got;

	file_stream_of_range(&file, range);
	hashed_stream_open(&hashed, &file.stream, &blob->digest);
	do
		got = stream_read(&hashed.stream, data, READ_BYTES, err);
	while (got > 0);
	if (!hashed_stream_close(&hashed) && got == 0)
		return err_set(err, -EINVAL, "%s is damaged: it does not match its digest", blob->name);
	return got < 0 ? err_prefix(err, "%s", blob->name) : 0;
}

static int open_up_to(const struct bundle *bundle, const struct blob *blob, uint64_t max_bytes,
		      struct file_range *file, struct err *err)
{
	int rc = bundle_open(bundle, blob->name, file, err);

	if (rc < 0)
		return rc;
	if (blob->size_bytes != BLOB_SIZE_UNKNOWN && blob->size_bytes != file->len_bytes)
		rc = err_set(err, -EINVAL,
			     "%s is damaged or cut short: it has %" PRIu64 " bytes, not %" PRIu64, blob->name,
			     file->len_bytes, blob->size_bytes);
	else if (file->len_bytes > max_bytes)
		rc = err_set(err, -EINVAL, "%s is larger than the limit of %s", blob->name,
			     size_text(max_bytes).text);
	else if (*blob->digest.text)
		rc = check_digest(blob, *file, err);
	if (rc < 0)
		cleanup_close(&file->fd);
	return rc;
}

int blob_open(const struct bundle *bundle, const struct blob *blob, struct file_range *file, struct err *err)
{
	return open_up_to(bundle, blob, bounded_stream_max_bytes(0), file, err);
}

int blob_read_json(const struct bundle *bundle, const struct blob *blob, json_t **out, struct err *err)
{
	AUTO_FREE char *text = NULL;
	struct file_range file;
	json_error_t problem;
	size_t skip;
	int rc = open_up_to(bundle, blob, JSON_BYTES_MAX, &file, err);

	if (rc < 0)
		return rc;
	text = mem_zalloc(file.len_bytes + 1, 1);
	rc = file_range_read(file, 0, text, file.len_bytes, err);
	cleanup_close(&file.fd);
	if (rc < 0)
		return err_prefix(err, "%s", blob->name);
	skip = str_starts(text, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0;
	*out = json_loadb(text + skip, file.len_bytes - skip, 0, &problem);
	return *out ? 0
		    : err_set(err, -EINVAL, "%s is not valid JSON in UTF-8: %s, on line %d", blob->name,
			      problem.text, problem.line);
}

int bundle_read_json(const struct bundle *bundle, const char *name, json_t **out, struct err *err)
{
	struct blob blob = { .size_bytes = BLOB_SIZE_UNKNOWN };

	STR_SET(blob.name, name);
	return blob_read_json(bundle, &blob, out, err);
}
