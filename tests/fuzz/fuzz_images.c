/*
 * What `blkctl import` parses before a filesystem is built: compressed streams, the tables of disk images,
 * the list of a tar file, and the JSON of container images.
 */
#include <openssl/sha.h>
#include <string.h>
#include <sys/mman.h>
#include <tar.h>
#include <unistd.h>

#include "base/check.h"
#include "base/file.h"
#include "client/sniff.h"
#include "tests/rootfs/tar_writer.h"
#include "tools/blkctl/cut.h"
#include "tools/blkctl/oci/image.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);

enum {
	DOCUMENTS_MAX = 8,
	HEX_DIGITS = 2 * SHA256_DIGEST_LENGTH
};

/* The file is at least min_bytes long. */
static struct file_range file_with(const void *data, size_t len, size_t min_bytes)
{
	struct file_range file = { memfd_create("input", MFD_CLOEXEC), 0, MAX(len, min_bytes) };

	ASSERT(fd_write_all(file.fd, data, len) == 0 && ftruncate(file.fd, (off_t)file.len_bytes) == 0);
	return file;
}

static void read_disk(const uint8_t *data, size_t len)
{
	static uint8_t out[64 * 1024];
	struct file_range file = file_with(data, len, len % 2 ? 0 : 64 * KIB);
	const char *format = sniff_format(data, len);
	struct file_stream input;
	struct err err;

	qcow2_check_whole(file, &err);
	vmdk_check_whole(file, &err);
	file_stream_of_range(&input, file);
	ASSERT(stream_peek(&input.stream, &err) == 0);
	raw_check_whole(input.stream.head, file.len_bytes, &err);
	if (is_compression(format)) {
		struct stream *plain = decompressor_new(format, &input.stream);

		stream_read(plain, out, sizeof(out), &err);
		decompressor_free(plain);
	}
	close(file.fd);
}

static void open_image(const struct bundle *bundle, const char *name)
{
	AUTO_IMAGE struct image image = { 0 };
	struct err err = { 0 };

	if (image_inspect(bundle, name, &image, &err) < 0) {
		ASSERT(err.code < 0 && *err.text);
		return;
	}
	ASSERT(image.layers.len == image.manifest.layers.len);
	for (size_t i = 0; i < image.layers.len; i++) {
		struct file_range file;

		if (blob_open(bundle, &image.manifest.layers.items[i], &file, &err) == 0)
			close(file.fd);
	}
}

static void read_archive(const void *data, size_t len)
{
	struct file_range file = file_with(data, len, roundup(len, 512) + 1024);
	AUTO_BUNDLE struct bundle bundle = { 0 };
	struct err err;
	bool is_whole = bundle_of_tar(&bundle, file, &err) == 0;

	if (is_whole && bundle_only_disk(&bundle)) {
		AUTO_CLOSE int disk_fd = memfd_create("disk", MFD_CLOEXEC);

		bundle_extract_disk(&bundle, disk_fd, &err);
	} else if (is_whole && bundle_has_images(&bundle)) {
		open_image(&bundle, "");
		open_image(&bundle, "app");
	}
	close(file.fd);
}

/* Copies a line, with the digest and size of an earlier line N for "$N", and only its hex digits for "%N". */
static void expand(struct buf *out, const char *line, char hex[][HEX_DIGITS + 1], const size_t *sizes,
		   size_t count)
{
	buf_printf(out, "%s", "");
	for (; *line; line++) {
		size_t n = (size_t)(line[1] - '0');

		if (*line == '$' && n < count)
			buf_printf(out, "\"digest\":\"sha256:%s\",\"size\":%zu", hex[n], sizes[n]), line++;
		else if (*line == '%' && n < count)
			buf_printf(out, "%s", hex[n]), line++;
		else
			buf_printf(out, "%c", *line);
	}
}

/*
 * A fuzzer cannot forge digests or tar's checksums. So here each line is a blob, or a link if it starts with
 * '>'. The last line is the file `top`.
 */
static void read_lines(const uint8_t *data, size_t len, const char *top)
{
	AUTO_FREE char *text = strndup((const char *)data, len);
	char hex[DOCUMENTS_MAX][HEX_DIGITS + 1], *rest = text;
	size_t sizes[DOCUMENTS_MAX];
	AUTO_BUF struct buf tar = { 0 };

	for (size_t count = 0; rest && count < DOCUMENTS_MAX; count++) {
		AUTO_BUF struct buf blob = { 0 };
		AUTO_FREE char *name = NULL;
		uint8_t sum[SHA256_DIGEST_LENGTH];

		expand(&blob, strsep(&rest, "\n"), hex, sizes, count);
		hex_encode(hex[count], SHA256(blob.data, blob.len, sum), sizeof(sum));
		sizes[count] = blob.len;
		name = rest ? str_format("blobs/sha256/%s", hex[count]) : str_dup(top);
		if (*blob.data == '>')
			TAR_PUT(&tar, name, SYMTYPE, .target = (char *)blob.data + 1);
		else
			TAR_PUT(&tar, name, .data = blob.data);
	}
	read_archive(tar.data, tar.len);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	if (len == 0)
		return 0;
	if (data[0] == 'i' || data[0] == 'm')
		read_lines(data + 1, len - 1, data[0] == 'i' ? "index.json" : "manifest.json");
	else if (data[0] == 't')
		read_archive(data + 1, len - 1);
	else
		read_disk(data, len);
	return 0;
}
