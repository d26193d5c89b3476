/*
 * The export command. A regular file is written under a temporary name and renamed when it is complete, so a
 * failure leaves the old file intact. Pipes and devices are written in place, zeroes included.
 */
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "client/sparse.h"
#include "tools/blkctl/meter.h"
#include "tools/blkctl/print.h"
#include "tools/blkctl/run.h"
#include "tools/blkctl/teardown.h"
#include "tools/blkctl/tool.h"

#define ZEROES_BYTES MIB

struct receiving {
	const char *name; /* for messages */
	int fd;
	bool keeps_holes;
	uint64_t offset_bytes, size_bytes;
	struct sparse_decoder decoder;
	struct meter meter;
};

static int write_bytes(struct receiving *receiving, const void *data, size_t len, struct err *err)
{
	if (fd_write_all(receiving->fd, data, len) < 0)
		return err_sys(err, "cannot write %s", receiving->name);
	receiving->offset_bytes += len;
	meter_show(&receiving->meter, "exporting", receiving->offset_bytes, receiving->size_bytes, true);
	return 0;
}

/* Fills the gap up to offset_bytes: with a hole in a regular file, and with zeroes elsewhere. */
static int advance_to(struct receiving *receiving, uint64_t offset_bytes, struct err *err)
{
	static uint8_t zeroes[ZEROES_BYTES];
	int rc = 0;

	if (receiving->keeps_holes && offset_bytes > receiving->offset_bytes) {
		if (ftruncate(receiving->fd, (off_t)offset_bytes) < 0 ||
		    lseek(receiving->fd, 0, SEEK_END) < 0)
			return err_sys(err, "cannot make %s %s long", receiving->name,
				       size_text(offset_bytes).text);
		receiving->offset_bytes = offset_bytes;
	}
	while (rc == 0 && receiving->offset_bytes < offset_bytes)
		rc = write_bytes(receiving, zeroes, MIN(ZEROES_BYTES, offset_bytes - receiving->offset_bytes),
				 err);
	return rc;
}

static int on_data(void *arg, uint64_t offset_bytes, const void *data, size_t len, struct err *err)
{
	int rc = advance_to(arg, offset_bytes, err);

	return rc < 0 ? rc : write_bytes(arg, data, len, err);
}

static int consume(void *arg, const void *data, size_t len, struct err *err)
{
	return sparse_feed(&((struct receiving *)arg)->decoder, data, len, err);
}

static int receive(struct cli *cli, const char *ref, struct receiving *receiving)
{
	const struct body_stream stream = { .consume = consume, .arg = receiving };
	AUTO_FREE char *path = str_format("/v1/volumes/%s/image?format=sparse", ref);
	int rc;

	receiving->decoder = (struct sparse_decoder){ .on_data = on_data, .arg = receiving };
	rc = client_transfer(cli->client, path, &stream, NULL, &cli->err);
	if (rc == 0)
		rc = sparse_finish(&receiving->decoder, &receiving->size_bytes, &cli->err);
	if (rc == 0)
		rc = advance_to(receiving, receiving->size_bytes, &cli->err);
	meter_end(&receiving->meter);
	return rc;
}

static int receive_into(struct cli *cli, const char *ref, const char *path, mode_t mode,
			struct receiving *receiving)
{
	struct stat file;
	int rc;

	receiving->fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, mode);
	if (receiving->fd < 0 || fstat(receiving->fd, &file) < 0)
		return err_sys(&cli->err, "cannot write %s", receiving->name);
	receiving->keeps_holes = S_ISREG(file.st_mode);
	rc = receive(cli, ref, receiving);
	return close(receiving->fd) < 0 && rc == 0 ? err_sys(&cli->err, "cannot write %s", receiving->name)
						   : rc;
}

static int receive_qcow2(struct cli *cli, const char *ref, const char *path, struct receiving *receiving)
{
	/* Without "./", qemu-img reads a colon as a protocol, and a leading dash as an option. */
	AUTO_FREE char *raw_path = NULL, *plain_path = str_format("%s%s", *path == '/' ? "" : "./", path);
	int rc = scratch_path("raw", &raw_path, &cli->err);

	if (rc == 0)
		rc = receive_into(cli, ref, raw_path, 0600, receiving);
	if (rc < 0)
		return rc;
	return tool_run(ARGV("qemu-img", "convert", "-f", "raw", "-O", "qcow2", raw_path, plain_path),
			"qemu-utils", -1, NULL, &cli->err);
}

static int receive_file(struct cli *cli, const char *ref, bool as_qcow2, struct receiving *receiving)
{
	const char *path = receiving->name;
	struct stat old = { .st_mode = S_IFREG | 0666 };
	char *partial_path = NULL;
	int rc, fd;

	lstat(path, &old);
	if (S_ISREG(old.st_mode)) {
		partial_path = str_format("%s.%d.part", path, getpid());
		fd = open(partial_path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, (old.st_mode & 0666) | 0600);
		if (fd < 0) {
			rc = err_sys(&cli->err, "cannot write %s", path);
			free(partial_path);
			return rc;
		}
		close(fd);
		teardown_add_path(partial_path);
	}
	rc = as_qcow2 ? receive_qcow2(cli, ref, partial_path ? partial_path : path, receiving)
		      : receive_into(cli, ref, partial_path ? partial_path : path, 0666, receiving);
	return rc == 0 && partial_path && rename(partial_path, path) < 0
		       ? err_sys(&cli->err, "cannot write %s", path)
		       : rc;
}

int run_export(struct cli *cli)
{
	struct ref_name ref = cli_ref(cli, 0);
	const char *path = cli->args.items[1], *format = reply_text(cli->options, "format");
	const char *extension = strrchr(path, '.');
	bool to_stdout = strcmp(path, "-") == 0;
	bool as_qcow2 =
		*format ? strcmp(format, "qcow2") == 0 : extension && strcmp(extension, ".qcow2") == 0;
	struct receiving receiving = { .name = to_stdout ? "standard output" : path, .fd = STDOUT_FILENO };
	AUTO_JSON json_t *item = NULL;
	int rc;

	if (to_stdout && as_qcow2)
		cli_misuse(cli, "qcow2 cannot be written to a pipe; name a file");
	if (to_stdout && isatty(STDOUT_FILENO))
		cli_misuse(cli, "standard output is a terminal; redirect it, or name a file");
	rc = client_call(cli->client, "GET", NULL, &item, &cli->err, "/v1/volumes/%s", ref_text(&ref).text);
	if (rc < 0)
		return rc;
	receiving.size_bytes = reply_count(item, "size_bytes");
	if (to_stdout)
		return receive(cli, ref_text(&ref).text, &receiving);
	rc = receive_file(cli, ref_text(&ref).text, as_qcow2, &receiving);
	if (rc == 0 && cli->json)
		print_json(item);
	return rc;
}
