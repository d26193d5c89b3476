/*
 * Recognises the format by its first bytes. A raw disk is read as it comes, through any decompressor. All
 * else is converted to a raw file in the scratch folder. A stream is copied there first, because qemu-img
 * seeks, and because only a tar file's last entry may show that it is a container image.
 */
#include "tools/blkctl/source.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/check.h"
#include "client/sniff.h"
#include "tools/blkctl/container.h"
#include "tools/blkctl/cut.h"
#include "tools/blkctl/oci/pull.h"
#include "tools/blkctl/rootfs/rootfs.h"
#include "tools/blkctl/tool.h"

#define COPY_BYTES (256 * KIB)

static struct stream *stream_of(struct source *source)
{
	return source->plain ?: &source->input.stream;
}

static bool is_file(const struct source *source)
{
	return source->seekable && !source->plain;
}

static void close_input(struct source *source)
{
	decompressor_free(source->plain);
	source->plain = NULL;
	cleanup_close(&source->file.fd);
	source->file.fd = -1;
}

/* Makes fd the source's input, which then owns it, and reads its first bytes. */
static int adopt(struct source *source, int fd, struct err *err)
{
	struct stat file = { 0 };

	if (fd < 0)
		return err_sys(err, "cannot open it");
	close_input(source);
	fstat(fd, &file);
	source->seekable = (S_ISREG(file.st_mode) || S_ISBLK(file.st_mode)) && lseek(fd, 0, SEEK_CUR) == 0;
	source->file = (struct file_range){ fd, 0, source->seekable ? (uint64_t)lseek(fd, 0, SEEK_END) : 0 };
	if (source->seekable)
		file_stream_of_range(&source->input, source->file);
	else
		file_stream_of_pipe(&source->input, fd);
	return stream_peek(&source->input.stream, err);
}

/* Makes a file in the scratch folder. */
static int scratch_open(const char *name, int *fd, struct err *err)
{
	AUTO_FREE char *path = NULL;
	int rc = scratch_path(name, &path, err);

	if (rc < 0)
		return rc;
	*fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	/* With no name, its room is given back as soon as the next stage has replaced it. */
	return *fd < 0 || unlink(path) < 0 ? err_sys(err, "cannot make %s", path) : 0;
}

static int adopt_scratch(struct source *source, int fd, struct err *err)
{
	lseek(fd, 0, SEEK_SET);
	return adopt(source, fcntl(fd, F_DUPFD_CLOEXEC, 0), err);
}

static int make_seekable(struct source *source, struct err *err)
{
	AUTO_FREE void *data = mem_alloc(COPY_BYTES);
	struct bounded_stream bounded;
	AUTO_CLOSE int fd = -1;
	int rc;

	if (is_file(source))
		return 0;
	rc = scratch_open("copy", &fd, err);
	bounded_stream_open(&bounded, stream_of(source), source->options.size_bytes);
	for (ssize_t len = 1; rc == 0 && len > 0;) {
		uint64_t offset_bytes = bounded.done_bytes;

		len = stream_read(&bounded.stream, data, COPY_BYTES, err);
		rc = len < 0 ? (int)len : scratch_write(fd, offset_bytes, data, (size_t)len, err);
	}
	meter_end(&bounded.meter);
	return rc < 0 ? rc : adopt_scratch(source, fd, err);
}

/* Decompresses the input if need be, and says what it then is. */
static int recognise(struct source *source, const char **format, struct err *err)
{
	int rc = 0;

	*format = sniff_format(source->input.stream.head, source->input.stream.head_len);
	if (is_compression(*format)) {
		source->plain = decompressor_new(*format, &source->input.stream);
		rc = stream_peek(source->plain, err);
		*format = sniff_format(source->plain->head, source->plain->head_len);
	}
	if (*source->options.format)
		*format = source->options.format;
	return rc;
}

static int refuse_image_option(const struct source *source, struct err *err)
{
	return *source->options.image
		       ? err_set(err, -EINVAL, "--image is only for a source that holds container images")
		       : 0;
}

static int open_disk(struct source *source, const char *format, struct err *err)
{
	AUTO_FREE char *raw_path = NULL;
	int rc = refuse_image_option(source, err);

	if (rc < 0 || strcmp(format, "raw") == 0)
		return rc;
	rc = container_check_header(format, stream_of(source)->head, err);
	if (rc == 0)
		rc = make_seekable(source, err);
	if (rc == 0)
		rc = scratch_path("raw", &raw_path, err);
	if (rc == 0)
		rc = container_convert(source->file, format, source->options.size_bytes, raw_path, err);
	source->options.format = format; /* so the disk's own tables need not vouch for its length */
	return rc ?: adopt(source, open(raw_path, O_RDONLY | O_CLOEXEC), err);
}

static int open_disk_in_tar(struct source *source, const struct bundle *tar, struct err *err)
{
	uint64_t size_bytes = source->options.size_bytes;
	AUTO_CLOSE int fd = -1;
	const char *format;
	int rc = bundle_only_disk(tar)->len_bytes > bounded_stream_max_bytes(size_bytes)
			 ? refuse_larger_than(size_bytes, err)
			 : scratch_open("disk", &fd, err);

	if (rc == 0)
		rc = bundle_extract_disk(tar, fd, err);
	if (rc == 0)
		rc = adopt_scratch(source, fd, err);
	if (rc == 0)
		rc = recognise(source, &format, err);
	return rc ?: open_disk(source, format, err);
}

/* Makes a filesystem of the files in a folder or, if that is NULL, in the tar file that is the input. */
static int write_files(struct source *source, const char *folder, const char *raw_path, struct err *err)
{
	struct rootfs *rootfs = NULL;
	struct bounded_stream tar;
	int rc = refuse_image_option(source, err);

	if (rc == 0)
		rc = rootfs_new(source->options.size_bytes, &rootfs, err);
	/* The file is whole by now, so this only shows progress, and rootfs.h sets the limits. */
	bounded_stream_open(&tar, &source->input.stream, 0);
	if (rc == 0)
		rc = folder ? rootfs_add_folder(rootfs, folder, err)
			    : rootfs_add_tar(
				      rootfs,
				      &(struct tar_stream){ stream_read, &tar.stream, .is_on_disk = true },
				      err);
	meter_end(&tar.meter);
	close_input(source);
	if (rc == 0)
		rc = rootfs_write(rootfs, NULL, raw_path, err);
	rootfs_free(rootfs);
	return rc;
}

static int open_filesystem(struct source *source, const struct bundle *bundle, const char *folder,
			   struct err *err)
{
	AUTO_FREE char *raw_path = NULL;
	int rc = scratch_path("raw", &raw_path, err);

	if (rc < 0)
		return rc;
	if (*source->options.format || !bundle_has_images(bundle))
		rc = write_files(source, folder, raw_path, err);
	else
		rc = image_inspect(bundle, source->options.image, &source->image, err)
			     ?: image_unpack(bundle, &source->image, source->options.size_bytes, raw_path,
					     err);
	return rc ?: adopt(source, open(raw_path, O_RDONLY | O_CLOEXEC), err);
}

static int open_tar(struct source *source, struct err *err)
{
	AUTO_BUNDLE struct bundle tar = { 0 };
	int rc = make_seekable(source, err);

	if (rc == 0)
		rc = bundle_of_tar(&tar, source->file, err);
	if (rc < 0)
		return rc;
	return !*source->options.format && bundle_only_disk(&tar) ? open_disk_in_tar(source, &tar, err)
								  : open_filesystem(source, &tar, NULL, err);
}

static int open_folder(struct source *source, const char *folder, struct err *err)
{
	AUTO_CLOSE int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	struct bundle bundle;

	if (fd < 0)
		return err_sys(err, "cannot open the folder");
	if (*source->options.format && strcmp(source->options.format, "tar") != 0)
		return err_set(err, -EISDIR, "it is a folder, not a %s image", source->options.format);
	bundle_of_folder(&bundle, fd);
	return open_filesystem(source, &bundle, folder, err);
}

static int open_registry(struct source *source, const char *url, struct err *err)
{
	AUTO_FREE char *folder = NULL;
	int rc = *source->options.format || *source->options.image
			 ? err_set(err, -EINVAL, "--format and --image do not go with " PULL_PREFIX "NAME")
			 : scratch_path("pulled", &folder, err);

	if (rc == 0)
		rc = pull_image(url, folder, err);
	return rc ?: open_folder(source, folder, err);
}

static int open_file(struct source *source, int fd, struct err *err)
{
	const char *format = source->options.format;
	int rc = adopt(source, fd, err);

	if (rc == 0 && strcmp(format, "raw") != 0)
		rc = recognise(source, &format, err);
	if (rc < 0)
		return rc;
	return strcmp(format, "tar") == 0 ? open_tar(source, err) : open_disk(source, format, err);
}

static int check_length(struct source *source, uint64_t len_bytes, bool is_all, struct err *err)
{
	if (len_bytes > size_or_max(source->options.size_bytes))
		return refuse_larger_than(source->options.size_bytes, err);
	return is_all && !*source->options.format ? raw_check_whole(stream_of(source)->head, len_bytes, err)
						  : 0;
}

int source_begin(struct source *source, const char *path, struct source_options options, struct err *err)
{
	bool is_stdin = strcmp(path, "-") == 0;
	struct stat file;
	int rc, fd;

	*source = (struct source){ options, is_stdin ? "standard input" : path, .file.fd = -1 };
	/* At worst the folder holds the input, its unpacked files and the disk. */
	scratch_set_limit(2 * bounded_stream_max_bytes(options.size_bytes));
	if (str_starts(path, PULL_PREFIX))
		rc = open_registry(source, path, err);
	else if (!is_stdin && stat(path, &file) == 0 && S_ISDIR(file.st_mode))
		rc = open_folder(source, path, err);
	else if ((fd = is_stdin ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
				: open(path, O_RDONLY | O_CLOEXEC)) < 0)
		return err_sys(err, "cannot open %s", source->name);
	else
		rc = open_file(source, fd, err);
	if (rc == 0 && is_file(source))
		rc = check_length(source, source->file.len_bytes, true, err);
	return rc < 0 ? err_prefix(err, "cannot import %s", source->name) : 0;
}

void source_end(struct source *source)
{
	close_input(source);
	image_free(&source->image);
}

static ssize_t read_file(struct source *source, void *out, size_t len, struct err *err)
{
	off_t data = lseek(source->file.fd, (off_t)source->offset_bytes, SEEK_DATA);

	if (data >= 0)
		source->offset_bytes = MIN(MAX(source->offset_bytes, (uint64_t)data), source->file.len_bytes);
	else if (errno == ENXIO)
		source->offset_bytes = source->file.len_bytes;
	len = MIN(len, source->file.len_bytes - source->offset_bytes);
	return file_range_read(source->file, source->offset_bytes, out, len, err) ?: (ssize_t)len;
}

ssize_t source_read(struct source *source, void *out, size_t len, struct err *err)
{
	ssize_t got = is_file(source) ? read_file(source, out, len, err)
				      : stream_read(stream_of(source), out, len, err);

	source->offset_bytes += (uint64_t)MAX(got, 0);
	if (got < 0 || check_length(source, source->offset_bytes, got == 0, err) < 0)
		return err_prefix(err, "cannot import %s", source->name);
	return got;
}

uint64_t source_size_bytes(const struct source *source)
{
	return is_file(source) ? source->file.len_bytes : 0;
}

void source_rewind(struct source *source)
{
	ASSERT(is_file(source));
	source->offset_bytes = 0;
}
