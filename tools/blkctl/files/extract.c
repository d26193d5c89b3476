/*
 * Three rules keep the copy within its folder. A path has no ".." (entry_decode checks that). It is followed
 * one name at a time, and never through a symbolic link. And everything is made new, so a name that comes
 * twice is an error and never a write through what came first.
 */
#include "tools/blkctl/files/extract.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "tools/blkctl/files/escape.h"
#include "tools/blkctl/files/replies.h"
#include "tools/blkctl/print.h"

/* Bounds the list of folders whose times are set at the end. It is enough for millions. */
#define FOLDERS_BYTES_MAX (256 * MIB)
/*
 * A result of a few bytes can take a whole block here, so the limit on results does not bound the copy. A
 * sound filesystem has at most an inode and a block for each KiB, and either may take one of our blocks.
 */
#define SPACE_FACTOR 8
#define SPACE_ALLOWANCE_BYTES (16 * MIB)
enum {
	HOST_BLOCK_BYTES = 4096,
	HOST_INODE_BYTES = 256,
	HOST_SHORT_LINK_BYTES = 60, /* a shorter target fits in the inode */
	SKIPS_NAMED_MAX = 10
};

void extract_init(struct extract *extract, int top_fd)
{
	*extract = (struct extract){ .top_fd = top_fd, .file_fd = -1, .parent_fd = -1 };
}

static int fail(const char *path, struct err *err)
{
	int code = errno;
	AUTO_FREE char *escaped = escape_name(path);

	return err_set(err, -code, "cannot write the copy of %.400s: %s", escaped, strerror(code));
}

static int take_space(struct extract *extract, uint64_t len_bytes, struct err *err)
{
	extract->space_bytes += len_bytes;
	if (extract->space_bytes > SPACE_FACTOR * extract->disk_bytes + SPACE_ALLOWANCE_BYTES)
		return err_set(err, -EFBIG,
			       "the filesystem is damaged: its copy would take far more than its disk holds");
	return 0;
}

/* Turns a path of the guest into one below top_fd, to be freed. Returns NULL if it is outside the source. */
static char *local_path(const struct extract *extract, const char *path)
{
	size_t len = strcmp(extract->source, "/") == 0 ? 0 : strlen(extract->source);

	if (strcmp(path, extract->source) == 0)
		return str_dup("./" EXTRACT_TOP);
	if (strncmp(path, extract->source, len) != 0 || path[len] != '/')
		return NULL;
	return str_format("./" EXTRACT_TOP "%s", path + len);
}

/* Opens the folder that holds a local path. Returns -1 and sets errno if it cannot. */
static int open_parent(const struct extract *extract, const char *path)
{
	AUTO_FREE char *names = str_dup(path);
	int fd = fcntl(extract->top_fd, F_DUPFD_CLOEXEC, 0);

	for (char *rest = names, *name = strsep(&rest, "/"); rest && fd >= 0; name = strsep(&rest, "/")) {
		AUTO_CLOSE int above = fd;

		fd = openat(above, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	}
	return fd;
}

/* Makes parent_fd the folder that holds a local path. Returns the last name, or NULL and sets errno. */
static const char *enter_parent(struct extract *extract, const char *path)
{
	const char *name = strrchr(path, '/') + 1;
	char *parent_path = str_format("%.*s", (int)(name - path), path);

	if (extract->parent_fd < 0 || strcmp(parent_path, extract->parent_path) != 0) {
		cleanup_close(&extract->parent_fd);
		extract->parent_fd = open_parent(extract, path);
	}
	free(extract->parent_path);
	extract->parent_path = parent_path;
	return extract->parent_fd < 0 ? NULL : name;
}

static int end_file(struct extract *extract, struct err *err)
{
	const struct entry *entry = &extract->entry;
	int fd = extract->file_fd, rc = 0;

	if (fd < 0)
		return 0;
	extract->file_fd = -1;
	if ((extract->offset_bytes < entry->size_bytes && ftruncate(fd, (off_t)entry->size_bytes) < 0) ||
	    futimens(fd, (struct timespec[]){ { .tv_nsec = UTIME_OMIT }, entry->modified }) < 0)
		rc = fail(entry->path, err);
	return close(fd) < 0 && rc == 0 ? fail(entry->path, err) : rc;
}

static int set_time(const struct extract *extract, const char *name, struct timespec modified)
{
	return utimensat(extract->parent_fd, name, (struct timespec[]){ { .tv_nsec = UTIME_OMIT }, modified },
			 AT_SYMLINK_NOFOLLOW);
}

static int make_hard_link(struct extract *extract, const char *name, struct err *err)
{
	AUTO_FREE char *old_path = local_path(extract, extract->entry.same_file);
	AUTO_CLOSE int old_parent = old_path ? open_parent(extract, old_path) : -1;

	if (!old_path)
		return replies_refuse(err);
	extract->file_count++;
	if (old_parent < 0 || linkat(old_parent, strrchr(old_path, '/') + 1, extract->parent_fd, name, 0) < 0)
		return fail(extract->entry.path, err);
	return 0;
}

/* The owner keeps all rights to a folder, so that it can be filled now and removed later. */
static int make_folder(struct extract *extract, const char *name, struct err *err)
{
	const struct entry *entry = &extract->entry;

	extract->folders_bytes += strlen(entry->path) + 2 * sizeof(struct folder_time);
	if (extract->folders_bytes > FOLDERS_BYTES_MAX)
		return err_set(err, -EFBIG, "there are too many folders for one cp; copy them in parts");
	if (mkdirat(extract->parent_fd, name, (entry->mode & ACCESSPERMS) | S_IRWXU) < 0)
		return fail(entry->path, err);
	extract->folder_count++;
	vec_push(&extract->folders, (struct folder_time){ str_dup(entry->path), entry->modified });
	return 0;
}

static int skip(struct extract *extract, bool is_top, struct err *err)
{
	AUTO_FREE char *escaped = escape_name(extract->entry.path);

	if (is_top)
		return err_set(err, -EINVAL, "%.400s is a device, a pipe or a socket, which cp does not copy",
			       escaped);
	if (++extract->skipped_count <= SKIPS_NAMED_MAX)
		print_notice("left out %s, which is a device, a pipe or a socket", escaped);
	return 0;
}

static int make(struct extract *extract, const char *name, bool is_top, struct err *err)
{
	const struct entry *entry = &extract->entry;

	if (*entry->same_file)
		return make_hard_link(extract, name, err);
	switch (entry->mode & S_IFMT) {
	case S_IFDIR:
		return make_folder(extract, name, err);
	case S_IFREG:
		extract->file_count++;
		extract->offset_bytes = 0;
		extract->file_fd = openat(extract->parent_fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
					  entry->mode & ACCESSPERMS);
		return extract->file_fd < 0 ? fail(entry->path, err) : 0;
	case S_IFLNK:
		extract->link_count++;
		if (symlinkat(entry->target, extract->parent_fd, name) < 0 ||
		    set_time(extract, name, entry->modified) < 0)
			return fail(entry->path, err);
		return 0;
	default:
		return skip(extract, is_top, err);
	}
}

static bool needs_block(const struct entry *entry)
{
	return S_ISDIR(entry->mode) || strlen(entry->target) >= HOST_SHORT_LINK_BYTES;
}

static int take_entry(struct extract *extract, struct reader *in, struct err *err)
{
	const struct entry *entry = &extract->entry;
	bool is_top = !extract->source;
	AUTO_FREE char *path = NULL;
	const char *name;
	int rc;

	entry_decode(in, &extract->entry);
	/* The job follows a link that the user names, so the copy itself is never one. */
	if (in->bad || (is_top && S_ISLNK(entry->mode)))
		return replies_refuse(err);
	if (is_top)
		extract->source = str_dup(entry->path);
	rc = is_top && extract->check_top ? extract->check_top(extract->arg, entry->mode, err) : 0;
	if (rc == 0 && !*entry->same_file)
		rc = take_space(extract, needs_block(entry) ? HOST_BLOCK_BYTES : HOST_INODE_BYTES, err);
	if (rc < 0)
		return rc;
	path = local_path(extract, entry->path);
	if (!path)
		return replies_refuse(err);
	name = enter_parent(extract, path);
	return name ? make(extract, name, is_top, err) : fail(entry->path, err);
}

static int take_data(struct extract *extract, struct reader *in, struct err *err)
{
	uint64_t offset_bytes, first_block, end_block;
	struct reader data =
		entry_decode_data(in, extract->offset_bytes, extract->entry.size_bytes, &offset_bytes);
	int rc;

	if (in->bad || extract->file_fd < 0)
		return replies_refuse(err);
	first_block =
		MAX(offset_bytes / HOST_BLOCK_BYTES, div_round_up(extract->offset_bytes, HOST_BLOCK_BYTES));
	end_block = div_round_up(offset_bytes + data.left, HOST_BLOCK_BYTES);
	rc = take_space(extract, (end_block - first_block) * HOST_BLOCK_BYTES, err);
	if (rc < 0)
		return rc;
	if ((offset_bytes > extract->offset_bytes &&
	     lseek(extract->file_fd, (off_t)offset_bytes, SEEK_SET) < 0) ||
	    fd_write_all(extract->file_fd, data.at, data.left) < 0)
		return fail(extract->entry.path, err);
	extract->offset_bytes = offset_bytes + data.left;
	extract->data_bytes += data.left;
	return 0;
}

int extract_take(void *arg, struct reader *in, struct err *err)
{
	struct extract *extract = arg;
	uint8_t type = read_u8(in);
	int rc;

	if (type == RESULT_DATA)
		return take_data(extract, in, err);
	rc = type == RESULT_ENTRY ? end_file(extract, err) : replies_refuse(err);
	return rc < 0 ? rc : take_entry(extract, in, err);
}

int extract_finish(struct extract *extract, struct err *err)
{
	int rc = extract->source ? end_file(extract, err) : replies_refuse(err);

	for (size_t i = 0; rc == 0 && i < extract->folders.len; i++) {
		const struct folder_time *folder = &extract->folders.items[i];
		AUTO_FREE char *path = local_path(extract, folder->path);
		const char *name = enter_parent(extract, path);

		if (!name || set_time(extract, name, folder->modified) < 0)
			rc = fail(folder->path, err);
	}
	if (rc == 0 && extract->skipped_count > SKIPS_NAMED_MAX)
		print_notice("left out %" PRIu64 " more of those", extract->skipped_count - SKIPS_NAMED_MAX);
	return rc;
}

void extract_free(struct extract *extract)
{
	cleanup_close(&extract->file_fd);
	cleanup_close(&extract->parent_fd);
	for (size_t i = 0; i < extract->folders.len; i++)
		free(extract->folders.items[i].path);
	free(extract->folders.items);
	free(extract->parent_path);
	free(extract->source);
}
