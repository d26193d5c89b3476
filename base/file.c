/* Reads and writes whole files, retrying short transfers and interrupted calls. */
#include "base/file.h"

#include <ctype.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/mem.h"
#include "base/units.h"

/* A token travels in an HTTP header, so it has to stay well below the servers' limit on headers. */
#define TOKEN_LEN_MAX 1024

int fd_write_all(int fd, const void *data, size_t len)
{
	for (size_t done = 0; done < len;) {
		ssize_t step = write(fd, (const char *)data + done, len - done);

		if (step < 0 && errno != EINTR)
			return -errno;
		done += (size_t)MAX(step, 0);
	}
	return 0;
}

ssize_t fd_read_all(int fd, void *out, size_t len)
{
	size_t done = 0;

	while (done < len) {
		ssize_t step = read(fd, (char *)out + done, len - done);

		if (step == 0)
			break;
		if (step < 0 && errno != EINTR)
			return -errno;
		done += (size_t)MAX(step, 0);
	}
	return (ssize_t)done;
}

int file_read(const char *path, size_t max_bytes, struct buf *out, struct err *err)
{
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
	size_t start = out->len;
	ssize_t step;

	if (fd < 0)
		return err_sys(err, "cannot open %s", path);
	do {
		step = fd_read_all(fd, buf_reserve(out, 64 * KIB), 64 * KIB);
		if (step < 0)
			return err_set(err, (int)step, "cannot read %s: %s", path, strerror((int)-step));
		out->len += (size_t)step;
		if (out->len - start > max_bytes)
			return err_set(err, -EFBIG, "%s is larger than the limit of %s", path,
				       size_text(max_bytes).text);
	} while (step > 0);
	out->data[out->len] = '\0';
	return 0;
}

int file_read_text(const char *path, size_t max_bytes, struct buf *out, struct err *err)
{
	AUTO_BUF struct buf raw = { 0 };
	int rc = file_read(path, max_bytes, &raw, err);
	const char *text = (const char *)raw.data;

	if (rc < 0)
		return rc;
	if (str_starts(text, "\xff\xfe") || str_starts(text, "\xfe\xff"))
		return err_set(err, -EINVAL, "%s is saved as UTF-16; save it as UTF-8", path);
	if (strlen(text) != raw.len)
		return err_set(err, -EINVAL, "%s holds NUL bytes, so it is not text; save it as UTF-8", path);
	if (str_starts(text, "\xef\xbb\xbf"))
		text += 3;
	for (; *text; text++) {
		if (text[0] != '\r' || text[1] != '\n')
			buf_put_u8(out, *text == '\r' ? '\n' : (uint8_t)*text);
	}
	*buf_reserve(out, 1) = '\0';
	return 0;
}

int dir_sync_parent(const char *path, struct err *err)
{
	AUTO_FREE char *copy = str_dup(path);
	const char *parent = dirname(copy);
	AUTO_CLOSE int fd = open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	return fd < 0 || fsync(fd) < 0 ? err_sys(err, "cannot sync the folder %s", parent) : 0;
}

int file_read_token(const char *path, char **token, struct err *err)
{
	AUTO_BUF struct buf file = { 0 };
	int rc = file_read_text(path, MIB, &file, err);
	const char *text;
	size_t len = 0;

	if (rc < 0)
		return rc;
	text = str_trim((char *)file.data);
	while (text[len] > ' ' && text[len] <= '~')
		len++;
	if (len == 0 || len > TOKEN_LEN_MAX || text[len])
		rc = err_set(err, -EINVAL,
			     "the token file %s must hold one word of 1 to %d printable ASCII characters; "
			     "`openssl rand -hex 32` makes one",
			     path, TOKEN_LEN_MAX);
	else
		*token = str_dup(text);
	explicit_bzero(file.data, file.room);
	return rc;
}

int dir_make(const char *path, mode_t mode, struct err *err)
{
	AUTO_FREE char *copy = str_dup(path);
	struct stat found;
	int rc;

	if (stat(path, &found) == 0)
		return S_ISDIR(found.st_mode) ? 0
					      : err_set(err, -ENOTDIR, "%s exists and is not a folder", path);
	if (errno != ENOENT || !*path)
		return err_sys(err, "cannot make the folder \"%s\"", path);
	rc = dir_make(dirname(copy), 0755, err);
	if (rc < 0)
		return rc;
	if (mkdir(path, mode) < 0 && errno != EEXIST)
		return err_sys(err, "cannot make the folder %s", path);
	return dir_sync_parent(path, err);
}

char *str_trim(char *text)
{
	size_t len = strlen(text);

	while (len > 0 && isspace((unsigned char)text[len - 1]))
		text[--len] = '\0';
	while (isspace((unsigned char)*text))
		text++;
	return text;
}
