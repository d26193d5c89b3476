/* Both ends walk the tree recursively, and open each entry relative to its folder's descriptor. */
#include "vmm-shim/channel/tree.h"

#include <dirent.h>
#include <fcntl.h>
#include <libgen.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/mem.h"

/* A name in an open folder. */
struct place {
	int dir_fd;
	const char *name;
	const char *path; /* for messages */
	unsigned depth;
};

struct receiver {
	int fd;
	mode_t mode_mask;
	struct frame frame;
	struct tree_entry entry; /* the entry received last */
};

static bool is_dots(const char *name)
{
	return strcmp(name, ".") == 0 || strcmp(name, "..") == 0;
}

char *tree_name_of(const char *source)
{
	AUTO_FREE char *copy = str_dup(source);
	const char *name = basename(copy);

	return str_dup(is_dots(name) || name[0] == '/' ? "." : name);
}

static int emit(int fd, enum frame_type type, const void *payload, size_t len, struct err *err)
{
	return frame_send(fd, type, payload, len) < 0 ? err_set(err, -EPIPE, "the copy was cut off") : 0;
}

int tree_put_entry(int fd, const struct tree_entry *entry, struct err *err)
{
	AUTO_BUF struct buf fields = { 0 };

	buf_put_u32(&fields, entry->mode);
	buf_put_u64(&fields, (uint64_t)entry->changed.tv_sec);
	buf_put_u32(&fields, (uint32_t)entry->changed.tv_nsec);
	buf_put_str(&fields, entry->name);
	buf_put_str(&fields, entry->link);
	buf_put_u64(&fields, entry->size_bytes);
	return emit(fd, FRAME_ENTRY, fields.data, fields.len, err);
}

int tree_put_data(int fd, const void *data, size_t len, struct err *err)
{
	return emit(fd, FRAME_DATA, data, len, err);
}

int tree_put_end(int fd, struct err *err)
{
	return emit(fd, FRAME_END, NULL, 0, err);
}

static int send_entry(int fd, const struct place *place, const struct stat *status, struct err *err)
{
	AUTO_FREE struct tree_entry *entry = NEW(struct tree_entry);

	if (S_ISLNK(status->st_mode) &&
	    readlinkat(place->dir_fd, place->name, entry->link, sizeof(entry->link) - 1) < 0)
		return err_sys(err, "cannot read the link %s", place->path);
	if (place->depth && !STR_SET(entry->name, place->name))
		return err_set(err, -ENAMETOOLONG, "the name of %s is too long", place->path);
	entry->mode = status->st_mode;
	entry->changed = status->st_mtim;
	entry->size_bytes = (uint64_t)status->st_size;
	return tree_put_entry(fd, entry, err);
}

static int send_data(int fd, int file_fd, const char *path, struct err *err)
{
	AUTO_FREE void *chunk = mem_alloc(FRAME_CHUNK_BYTES);
	ssize_t got = 0;
	int rc = 0;

	while (rc == 0 && (got = read(file_fd, chunk, FRAME_CHUNK_BYTES)) > 0)
		rc = tree_put_data(fd, chunk, (size_t)got, err);
	return got < 0 ? err_sys(err, "cannot read %s", path) : rc;
}

static int send_place(int fd, const struct place *place, struct err *err);

static int compare_names(const struct dirent **a, const struct dirent **b)
{
	return strcmp((*a)->d_name, (*b)->d_name);
}

static int send_children(int fd, int dir_fd, const struct place *parent, struct err *err)
{
	struct dirent **children;
	int count = scandirat(dir_fd, ".", &children, NULL, compare_names), rc = 0;

	if (count < 0)
		return err_sys(err, "cannot list %s", parent->path);
	for (int i = 0; i < count; i++) {
		const char *name = children[i]->d_name;
		AUTO_FREE char *path = str_format("%s/%s", parent->path, name);

		if (rc == 0 && !is_dots(name))
			rc = send_place(fd, &(struct place){ dir_fd, name, path, parent->depth + 1 }, err);
		free(children[i]);
	}
	free(children);
	return rc;
}

static int check_depth(const struct place *place, struct err *err)
{
	if (place->depth > TREE_DEPTH_MAX)
		return err_set(err, -ELOOP, "folders are nested more than %d deep", TREE_DEPTH_MAX);
	return 0;
}

static int send_place(int fd, const struct place *place, struct err *err)
{
	AUTO_CLOSE int open_fd = -1;
	struct stat status;
	int rc = check_depth(place, err);

	if (rc < 0)
		return rc;
	if (fstatat(place->dir_fd, place->name, &status, place->depth ? AT_SYMLINK_NOFOLLOW : 0) < 0)
		return err_sys(err, "cannot copy %s", place->path);
	if (S_ISLNK(status.st_mode))
		return send_entry(fd, place, &status, err);
	if (!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode))
		return place->depth ? 0
				    : err_set(err, -EINVAL, "%s is neither a file nor a folder", place->path);
	open_fd = openat(place->dir_fd, place->name, O_RDONLY | O_CLOEXEC | (place->depth ? O_NOFOLLOW : 0));
	if (open_fd < 0)
		return err_sys(err, "cannot open %s", place->path);
	rc = send_entry(fd, place, &status, err);
	if (rc == 0)
		rc = S_ISDIR(status.st_mode) ? send_children(fd, open_fd, place, err)
					     : send_data(fd, open_fd, place->path, err);
	return rc < 0 ? rc : tree_put_end(fd, err);
}

int tree_send(int fd, const char *path, struct err *err)
{
	return send_place(fd, &(struct place){ AT_FDCWD, path, path, 0 }, err);
}

int tree_send_stream(int fd, int stream_fd, const char *what, struct err *err)
{
	struct stat status = { .st_mode = S_IFREG | 0644, .st_mtim.tv_sec = time(NULL) };
	int rc = send_entry(fd, &(struct place){ AT_FDCWD, what, what, 0 }, &status, err);

	if (rc == 0)
		rc = send_data(fd, stream_fd, what, err);
	return rc < 0 ? rc : tree_put_end(fd, err);
}

/* Receives a frame. Returns 1 if it has this type, 0 for END, or a negative errno. */
static int receive_next(int fd, struct frame *frame, enum frame_type type, struct err *err)
{
	int rc = frame_receive(fd, frame, err);

	if (rc < 0 || frame->type == FRAME_END)
		return rc;
	return frame->type == type ? 1 : frame_refuse(frame, err);
}

int tree_next_data(int fd, struct frame *frame, struct err *err)
{
	return receive_next(fd, frame, FRAME_DATA, err);
}

int tree_next_entry(int fd, struct frame *frame, struct tree_entry *entry, struct err *err)
{
	int rc = receive_next(fd, frame, FRAME_ENTRY, err);
	struct reader fields = reader_of(frame->payload.data, frame->payload.len);

	if (rc <= 0)
		return rc;
	entry->mode = read_u32(&fields);
	entry->changed.tv_sec = (time_t)read_u64(&fields);
	entry->changed.tv_nsec = read_u32(&fields);
	read_str(&fields, entry->name, sizeof(entry->name));
	read_str(&fields, entry->link, sizeof(entry->link));
	entry->size_bytes = fields.left ? read_u64(&fields) : TREE_SIZE_UNKNOWN;
	if (fields.bad || strchr(entry->name, '/') || is_dots(entry->name))
		return err_set(err, -EPROTO, "the other end sent a name that leads outside the copy");
	return 1;
}

int tree_first_entry(int fd, struct frame *frame, struct tree_entry *entry, struct err *err)
{
	int rc = tree_next_entry(fd, frame, entry, err);

	return rc == 0 ? frame_refuse(frame, err) : MIN(rc, 0);
}

/* Writes a file's data. Frames of zeroes become holes. */
static int receive_data(struct receiver *in, int file_fd, const char *path, struct err *err)
{
	const struct buf *data = &in->frame.payload;
	off_t size = 0;
	int rc;

	while ((rc = tree_next_data(in->fd, &in->frame, err)) > 0) {
		size += (off_t)data->len;
		if (mem_is_zero(data->data, data->len) ? lseek(file_fd, size, SEEK_SET) < 0
						       : fd_write_all(file_fd, data->data, data->len) < 0)
			return err_sys(err, "cannot write %s", path);
	}
	return rc == 0 && ftruncate(file_fd, size) < 0 ? err_sys(err, "cannot write %s", path) : rc;
}

static int receive_place(struct receiver *in, const struct place *place, struct err *err);

static int receive_children(struct receiver *in, int dir_fd, const struct place *parent, struct err *err)
{
	int rc;

	while ((rc = tree_next_entry(in->fd, &in->frame, &in->entry, err)) > 0) {
		AUTO_FREE char *name = str_dup(in->entry.name);
		AUTO_FREE char *path = str_format("%s/%s", parent->path, name);

		rc = receive_place(in, &(struct place){ dir_fd, name, path, parent->depth + 1 }, err);
		if (rc < 0)
			break;
	}
	return rc;
}

/*
 * Creates the entry. An existing file or link is replaced, never written through. Returns 1 if the entry is a
 * folder that existed, 0 if it was created, or -1 with errno set.
 */
static int make_place(const struct place *place, const struct tree_entry *entry, int *fd)
{
	int flags = O_CLOEXEC | O_NOFOLLOW;
	bool existed;

	if (S_ISDIR(entry->mode)) {
		existed = mkdirat(place->dir_fd, place->name, 0700) < 0;
		if (!existed || errno == EEXIST)
			*fd = openat(place->dir_fd, place->name, flags | O_RDONLY | O_DIRECTORY);
		return *fd < 0 ? -1 : existed;
	}
	if (unlinkat(place->dir_fd, place->name, 0) < 0 && errno != ENOENT)
		return -1;
	if (S_ISLNK(entry->mode))
		return symlinkat(entry->link, place->dir_fd, place->name);
	*fd = openat(place->dir_fd, place->name, flags | O_WRONLY | O_CREAT | O_EXCL, 0600);
	return MIN(*fd, 0);
}

static int receive_place(struct receiver *in, const struct place *place, struct err *err)
{
	struct timespec times[2] = { { .tv_nsec = UTIME_OMIT }, in->entry.changed };
	mode_t mode = in->entry.mode;
	AUTO_CLOSE int fd = -1;
	int rc = check_depth(place, err), existed;

	if (rc < 0)
		return rc;
	if (!S_ISREG(mode) && !S_ISDIR(mode) && !(S_ISLNK(mode) && place->depth))
		return err_set(err, -EPROTO, "the other end sent %s as neither a file nor a folder",
			       place->path);
	existed = make_place(place, &in->entry, &fd);
	if (existed < 0)
		return err_sys(err, "cannot make %s", place->path);
	if (S_ISLNK(mode))
		return 0;
	rc = S_ISDIR(mode) ? receive_children(in, fd, place, err) : receive_data(in, fd, place->path, err);
	if (rc == 0 && !existed && (fchmod(fd, mode & in->mode_mask) < 0 || futimens(fd, times) < 0))
		return err_sys(err, "cannot set the mode and time of %s", place->path);
	return rc;
}

static int receive_top(struct receiver *in, const struct tree_target *target, struct err *err)
{
	struct stat status;
	bool exists = stat(target->path, &status) == 0;
	AUTO_FREE char *path = exists && S_ISDIR(status.st_mode)
				       ? str_format("%s/%s", target->path, target->name)
				       : str_dup(target->path);
	int rc = tree_first_entry(in->fd, &in->frame, &in->entry, err);

	if (rc < 0)
		return rc;
	if (exists && !S_ISDIR(status.st_mode) && !S_ISREG(status.st_mode))
		return err_set(err, -EINVAL, "%s is neither a file nor a folder", path);
	return receive_place(in, &(struct place){ AT_FDCWD, path, path, 0 }, err);
}

int tree_receive(int fd, const struct tree_target *target, struct err *err)
{
	struct receiver in = { .fd = fd, .mode_mask = target->trusted ? ALLPERMS : ACCESSPERMS };
	int rc = receive_top(&in, target, err);

	frame_free(&in.frame);
	return rc;
}

static int receive_stream(struct receiver *in, int stream_fd, const char *what, struct err *err)
{
	const struct buf *data = &in->frame.payload;
	int rc = tree_first_entry(in->fd, &in->frame, &in->entry, err);

	if (rc < 0)
		return rc;
	if (!S_ISREG(in->entry.mode))
		return err_set(err, -EISDIR, "only a file can be copied to %s; give a path for a folder",
			       what);
	while ((rc = tree_next_data(in->fd, &in->frame, err)) > 0) {
		if (fd_write_all(stream_fd, data->data, data->len) < 0)
			return err_sys(err, "cannot write to %s", what);
	}
	return rc;
}

int tree_receive_stream(int fd, int stream_fd, const char *what, struct err *err)
{
	struct receiver in = { .fd = fd };
	int rc = receive_stream(&in, stream_fd, what, err);

	frame_free(&in.frame);
	return rc;
}
