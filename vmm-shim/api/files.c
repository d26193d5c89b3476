/*
 * The routes for the guest's files and filesystems. They send the same requests to the agent as `blkvm cp`,
 * with the HTTP body in place of the host's files. Every path is the guest's.
 */
#include <string.h>
#include <sys/stat.h>

#include "base/mem.h"
#include "vmm-shim/api/long_routes.h"
#include "vmm-shim/api/tar.h"
#include "vmm-shim/channel/tree.h"
#include "vmm-shim/guest.h"

/* The agent sends only a message, which ends in the text of its errno. */
static int explain(int rc, struct err *err)
{
	const char *cause = rc == -EREMOTEIO ? strrchr(err->text, ':') : NULL;

	if (cause && strcmp(cause, ": No such file or directory") == 0)
		err->code = -ENOENT;
	return rc == -EREMOTEIO ? err_prefix(err, "in the guest") : rc;
}

/* Reads the request's head, and returns a connection to the agent. `mode` is NULL if there is no such field.
 */
static int begin(struct exchange *exchange, char path[PATH_MAX], uint32_t *mode, struct err *err)
{
	char mode_text[8] = "644";
	const struct field fields[] = {
		{ "path", .text = path, .max = PATH_MAX, .required = true },
		{ FIELD_TEXT(mode ? "mode" : NULL, mode_text) },
		{ 0 },
	};
	int rc = exchange_read_head(exchange, fields, err);
	unsigned long bits = strtoul(mode_text, NULL, 8);

	if (rc < 0)
		return rc;
	if (!path[0])
		return err_set(err, -EINVAL, "path is empty");
	if (!mode_text[0] || mode_text[strspn(mode_text, "01234567")] || bits > ALLPERMS)
		return err_set(err, -EINVAL, "mode must be an octal number such as 755");
	if (mode)
		*mode = S_IFREG | (uint32_t)bits;
	return exchange_dial_agent(exchange, err);
}

static int write_reply(void *exchange, const void *data, size_t len, struct err *err)
{
	return http_stream_write(&((struct exchange *)exchange)->reply, data, len, err);
}

static ssize_t read_body(void *exchange, void *out, size_t room, struct err *err)
{
	return http_read_some(&((struct exchange *)exchange)->request, out, room, err);
}

static int receive_file(struct exchange *exchange, int fd, struct err *err)
{
	AUTO_FRAME struct frame frame = { 0 };
	struct tree_entry entry;
	int rc = tree_first_entry(fd, &frame, &entry, err);

	if (rc == 0 && !S_ISREG(entry.mode))
		return err_set(err, -EISDIR, "that is a folder; /archive copies a folder");
	while (rc == 0 && (rc = tree_next_data(fd, &frame, err)) > 0)
		rc = write_reply(exchange, frame.payload.data, frame.payload.len, err);
	return rc;
}

static int get(struct exchange *exchange, bool as_archive, struct err *err)
{
	char path[PATH_MAX];
	int fd = begin(exchange, path, NULL, err), rc;

	if (fd < 0)
		return fd;
	exchange->reply.content_type = as_archive ? "application/x-tar" : "application/octet-stream";
	frame_send_text(fd, FRAME_GET, path);
	rc = as_archive ? tar_from_tree(fd, &(struct tar_sink){ write_reply, exchange }, err)
			: receive_file(exchange, fd, err);
	return explain(rc < 0 ? rc : frame_await_done(fd, err), err);
}

int api_get_file(struct exchange *exchange, struct err *err)
{
	return get(exchange, false, err);
}

int api_get_archive(struct exchange *exchange, struct err *err)
{
	return get(exchange, true, err);
}

static int send_file(struct exchange *exchange, int fd, uint32_t mode, struct err *err)
{
	AUTO_FREE void *chunk = mem_alloc(FRAME_CHUNK_BYTES);
	struct tree_entry entry = { .mode = mode,
				    .changed.tv_nsec = UTIME_NOW,
				    .size_bytes = TREE_SIZE_UNKNOWN };
	int rc = tree_put_entry(fd, &entry, err);
	ssize_t got = 0;

	while (rc == 0 && (got = read_body(exchange, chunk, FRAME_CHUNK_BYTES, err)) > 0)
		rc = tree_put_data(fd, chunk, (size_t)got, err);
	return got < 0 ? (int)got : rc < 0 ? rc : tree_put_end(fd, err);
}

/* With the name ".", a folder is merged into one that is there, and a file is refused in place of a folder.
 */
static int put(struct exchange *exchange, bool as_archive, struct err *err)
{
	char path[PATH_MAX];
	uint32_t mode = 0;
	int fd = begin(exchange, path, as_archive ? NULL : &mode, err), rc;

	if (fd < 0)
		return fd;
	guest_begin_put(fd, path, ".");
	rc = as_archive ? tar_to_tree(&(struct tar_source){ read_body, exchange }, fd, err)
			: send_file(exchange, fd, mode, err);
	return explain(guest_end_put(fd, rc, err), err);
}

int api_put_file(struct exchange *exchange, struct err *err)
{
	return put(exchange, false, err);
}

int api_put_archive(struct exchange *exchange, struct err *err)
{
	return put(exchange, true, err);
}

static int ask(struct exchange *exchange, enum frame_type request, struct err *err)
{
	int rc = exchange_read_head(exchange, NULL, err),
	    fd = rc < 0 ? rc : exchange_dial_agent(exchange, err);

	if (fd < 0)
		return fd;
	frame_send(fd, request, NULL, 0);
	return frame_await_done(fd, err);
}

int api_freeze(struct exchange *exchange, struct err *err)
{
	return ask(exchange, FRAME_FREEZE, err);
}

int api_thaw(struct exchange *exchange, struct err *err)
{
	return ask(exchange, FRAME_THAW, err);
}
