/*
 * Recognises the format by its first bytes. A compressed stream is piped through its decompressor.
 * Containers, tar files and folders are converted to a raw file in the scratch folder.
 */
#include "tools/blkctl/source.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/mem.h"
#include "tools/blkctl/teardown.h"

#define COPY_BYTES MIB

static const struct {
	const char *program, *package;
} decompressors[] = { { "gzip", "gzip" }, { "xz", "xz-utils" }, { "zstd", "zstd" }, { "bzip2", "bzip2" } };

/* Makes fd the source's input, which then owns it, and reads its first bytes. */
static int adopt(struct source *source, int fd, struct err *err)
{
	struct stat file = { 0 };
	ssize_t len;

	if (fd < 0)
		return err_sys(err, "cannot open %s", source->name);
	cleanup_close(&source->fd);
	source->fd = fd;
	fstat(fd, &file);
	source->seekable = (S_ISREG(file.st_mode) || S_ISBLK(file.st_mode)) && lseek(fd, 0, SEEK_CUR) == 0;
	memset(source->first_bytes, 0, sizeof(source->first_bytes));
	len = fd_read_all(fd, source->first_bytes, sizeof(source->first_bytes));
	if (len < 0)
		return err_set(err, (int)len, "cannot read %s: %s", source->name, strerror((int)-len));
	source->unread_len = source->seekable ? 0 : (size_t)len;
	source->size_bytes = source->seekable ? (uint64_t)lseek(fd, 0, SEEK_END) : 0;
	if (source->seekable)
		lseek(fd, 0, SEEK_SET);
	return 0;
}

ssize_t source_read(struct source *source, void *out, size_t len, struct err *err)
{
	size_t held = MIN(len, source->unread_len);
	ssize_t got;

	memcpy(out, source->first_bytes, held);
	source->unread_len -= held;
	memmove(source->first_bytes, source->first_bytes + held, source->unread_len);
	got = fd_read_all(source->fd, (char *)out + held, len - held);
	if (got < 0)
		return err_set(err, (int)got, "cannot read %s: %s", source->name, strerror((int)-got));
	while (held + (size_t)got < len && source->tool_count)
		if (tool_wait(&source->tools[--source->tool_count], err) < 0)
			return err_prefix(err, "%s is damaged or cut short", source->name);
	return (ssize_t)held + got;
}

static int copy_rest(struct source *source, int out_fd, struct err *err)
{
	AUTO_FREE void *data = mem_alloc(COPY_BYTES);
	ssize_t len;

	while ((len = source_read(source, data, COPY_BYTES, err)) > 0)
		if (fd_write_all(out_fd, data, (size_t)len) < 0)
			return err_sys(err, "cannot keep a copy of %s in TMPDIR", source->name);
	return (int)len;
}

/* The first bytes cannot be put back into a pipe, so a child copies them and the rest into a new pipe. */
static int replay_first_bytes(struct source *source, struct err *err)
{
	int ends[2];
	pid_t child;

	if (pipe2(ends, O_CLOEXEC) < 0 || (child = fork()) < 0)
		return err_sys(err, "cannot start reading %s", source->name);
	if (child == 0) {
		signal(SIGINT, SIG_DFL);
		signal(SIGTERM, SIG_DFL);
		close(ends[0]);
		_exit(copy_rest(source, ends[1], err) < 0);
	}
	teardown_add_child(child);
	source->tools[source->tool_count++] = (struct tool){ "reading the input", child };
	close(ends[1]);
	close(source->fd);
	source->fd = ends[0];
	return 0;
}

static int decompress(struct source *source, const char *program, const char *package, struct err *err)
{
	int ends[2], rc = source->seekable ? 0 : replay_first_bytes(source, err);

	if (rc < 0)
		return rc;
	if (pipe2(ends, O_CLOEXEC) < 0)
		return err_sys(err, "cannot make a pipe");
	fcntl(ends[0], F_SETPIPE_SZ, (int)COPY_BYTES);
	rc = tool_start(&source->tools[source->tool_count++], ARGV(program, "-dc"), package, source->fd,
			ends[1], err);
	close(ends[1]);
	return rc < 0 ? rc : adopt(source, ends[0], err);
}

static int make_seekable(struct source *source, struct err *err)
{
	AUTO_FREE char *path = NULL;
	AUTO_CLOSE int fd = -1;
	int rc = source->seekable ? 0 : scratch_path("copy", &path, err);

	if (rc < 0 || source->seekable)
		return rc;
	fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
	rc = fd < 0 ? err_sys(err, "cannot make %s", path) : copy_rest(source, fd, err);
	return rc < 0 ? rc : adopt(source, open(path, O_RDONLY | O_CLOEXEC), err);
}

/* Converts the input to a raw file, and makes that the new input. folder is NULL unless the input is one. */
static int convert(struct source *source, const char *folder, const char *format, uint64_t size_bytes,
		   struct err *err)
{
	AUTO_FREE char *raw_path = NULL;
	int rc = scratch_path("raw", &raw_path, err);

	if (rc == 0 && !folder)
		rc = make_seekable(source, err);
	if (rc < 0)
		return rc;
	if (folder)
		rc = convert_folder(folder, size_bytes, raw_path, err);
	else if (strcmp(format, "tar") == 0)
		rc = convert_tar(source->fd, size_bytes, raw_path, err);
	else
		rc = convert_container(source, format, raw_path, err);
	if (rc < 0)
		return err_prefix(err, "cannot import %s", source->name);
	return adopt(source, open(raw_path, O_RDONLY | O_CLOEXEC), err);
}

int source_open(struct source *source, const char *path, const char *format, uint64_t size_bytes,
		struct err *err)
{
	bool is_stdin = strcmp(path, "-") == 0;
	struct stat file;
	const char *found;
	int rc;

	*source = (struct source){ .name = is_stdin ? "standard input" : path, .fd = -1 };
	if (!is_stdin && !*format && stat(path, &file) == 0 && S_ISDIR(file.st_mode))
		return convert(source, path, format, size_bytes, err);
	rc = adopt(source,
		   is_stdin ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0) : open(path, O_RDONLY | O_CLOEXEC),
		   err);
	if (rc < 0 || strcmp(format, "raw") == 0)
		return rc;
	found = sniff_format(source->first_bytes, sizeof(source->first_bytes));
	for (size_t i = 0; i < ARRAY_LEN(decompressors); i++)
		if (strcmp(found, decompressors[i].program) == 0)
			rc = decompress(source, decompressors[i].program, decompressors[i].package, err);
	found = *format ? format : sniff_format(source->first_bytes, sizeof(source->first_bytes));
	return rc < 0 || strcmp(found, "raw") == 0 ? rc : convert(source, NULL, found, size_bytes, err);
}
