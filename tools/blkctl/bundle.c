/*
 * Lists a tar file once with libarchive, noting where each member's bytes lie. Nothing is unpacked, and links
 * are followed only within that list.
 */
#include "tools/blkctl/bundle.h"

#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <glob.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/check.h"
#include "tools/blkctl/cut.h"
#include "tools/blkctl/tool.h"

#define READ_BYTES (64 * KIB)
enum {
	TAR_END_BYTES = 1024,
	/*
	 * An image's files have short names, and it has far fewer. These bound the list of any other archive.
	 */
	MEMBERS_MAX = 65536,
	MEMBER_NAME_MAX = 255,
	LINKS_MAX = 16,
};

static void cleanup_archive(struct archive **archive)
{
	archive_read_free(*archive);
}
#define AUTO_ARCHIVE __attribute__((cleanup(cleanup_archive)))

/* Resolves "." and ".." in a name. Returns NULL if it is too long, or leads out of the top folder. */
static char *normalise(const char *name)
{
	char out[MEMBER_NAME_MAX + 2] = "";
	size_t len = 0;

	if (strlen(name) > MEMBER_NAME_MAX)
		return NULL;
	for (size_t part; *name; name += part + (name[part] == '/')) {
		part = strcspn(name, "/");
		if (part == 2 && memcmp(name, "..", 2) == 0) {
			if (len == 0)
				return NULL;
			len = (size_t)((char *)memrchr(out, '/', len) - out);
		} else if (part > 1 || (part == 1 && *name != '.')) {
			out[len++] = '/';
			memcpy(out + len, name, part);
			len += part;
		}
	}
	out[len] = '\0';
	return str_dup(out + (len > 0));
}

/* A link that leads outside gets the target "", which no member has. */
static char *link_target(const char *name, struct archive_entry *entry)
{
	const char *symlink = archive_entry_symlink(entry), *hardlink = archive_entry_hardlink(entry);
	AUTO_FREE char *path = NULL;

	if (hardlink)
		return normalise(hardlink) ?: str_dup("");
	if (archive_entry_filetype(entry) == AE_IFREG)
		return NULL;
	path = symlink && *symlink != '/' ? str_format("%s/../%s", name, symlink) : str_dup("");
	return normalise(path) ?: str_dup("");
}

/* macOS's tar adds a file "._NAME" beside each file. */
static bool is_content(struct archive_entry *entry)
{
	const char *name = archive_entry_pathname(entry);

	return archive_entry_filetype(entry) != AE_IFDIR && !(name && str_starts(basename(name), "._"));
}

static void add_member(struct bundle *bundle, struct archive *tar, struct archive_entry *entry)
{
	char *name =
		bundle->members.len < MEMBERS_MAX ? normalise(archive_entry_pathname(entry) ?: "") : NULL;

	bundle->file_count++;
	if (name && *name)
		vec_push(&bundle->members, (struct member){ name, link_target(name, entry),
							    (uint64_t)archive_filter_bytes(tar, 0),
							    (uint64_t)archive_entry_size(entry),
							    archive_entry_sparse_count(entry) > 0 });
	else
		free(name);
}

static int refuse_tar(struct archive *tar, struct err *err)
{
	return err_set(err, -EINVAL, "the tar file is damaged or cut short (%s)",
		       archive_error_string(tar) ?: "no reason given");
}

static int open_tar(int fd, struct archive **tar, struct err *err)
{
	*tar = archive_read_new();
	ASSERT(*tar);
	archive_read_support_format_tar(*tar);
	lseek(fd, 0, SEEK_SET);
	return archive_read_open_fd(*tar, fd, READ_BYTES) == ARCHIVE_OK ? 0 : refuse_tar(*tar, err);
}

/* Returns 1 for an entry and 0 at the end. Warnings are about the character set of names. */
static int next_content(struct archive *tar, struct archive_entry **entry, struct err *err)
{
	int rc;

	while ((rc = archive_read_next_header(tar, entry)) == ARCHIVE_OK || rc == ARCHIVE_WARN)
		if (is_content(*entry))
			return 1;
	return rc == ARCHIVE_EOF ? 0 : refuse_tar(tar, err);
}

/* libarchive takes a file that ends between two entries for whole, so this looks for the end marker. */
static int check_end(struct file_range file, uint64_t end_bytes, struct err *err)
{
	uint8_t marker[TAR_END_BYTES];

	if (is_cut_in_padding(file) || file_range_read(file, end_bytes, marker, sizeof(marker), NULL) < 0 ||
	    !mem_is_zero(marker, sizeof(marker)))
		return err_set(err, -EINVAL,
			       "the tar file is damaged or cut short (its end is missing); if you know that "
			       "it is whole, unpack it and import the folder");
	return 0;
}

int bundle_of_tar(struct bundle *bundle, struct file_range file, struct err *err)
{
	AUTO_ARCHIVE struct archive *tar = NULL;
	struct archive_entry *entry;
	int rc = open_tar(file.fd, &tar, err);

	ASSERT(file.offset_bytes == 0);
	*bundle = (struct bundle){ .fd = file.fd };
	while (rc >= 0 && (rc = next_content(tar, &entry, err)) > 0)
		add_member(bundle, tar, entry);
	return rc < 0 ? rc : check_end(file, (uint64_t)archive_read_header_position(tar), err);
}

void bundle_of_folder(struct bundle *bundle, int fd)
{
	*bundle = (struct bundle){ .fd = fd, .is_folder = true };
}

void bundle_free(struct bundle *bundle)
{
	for (size_t i = 0; i < bundle->members.len; i++) {
		free(bundle->members.items[i].name);
		free(bundle->members.items[i].link);
	}
	free(bundle->members.items);
}

bool bundle_has(const struct bundle *bundle, const char *pattern)
{
	AUTO_FREE char *path = str_format("/proc/self/fd/%d/%s", bundle->fd, pattern);
	bool found = false;
	glob_t names;

	if (bundle->is_folder) {
		found = glob(path, GLOB_NOSORT, NULL, &names) == 0;
		globfree(&names);
	}
	for (size_t i = 0; i < bundle->members.len && !found; i++)
		found = fnmatch(pattern, bundle->members.items[i].name, FNM_PATHNAME) == 0;
	return found;
}

/* Of several members with one name, the last counts. */
static const struct member *find_member(const struct bundle *bundle, const char *name)
{
	for (size_t i = bundle->members.len; i-- > 0;)
		if (strcmp(bundle->members.items[i].name, name) == 0)
			return &bundle->members.items[i];
	return NULL;
}

static int open_member(const struct bundle *bundle, const char *name, struct file_range *file,
		       struct err *err)
{
	const struct member *member = find_member(bundle, name);

	if (!member && bundle->members.len == MEMBERS_MAX)
		return err_set(err, -EINVAL, "%s is not among the archive's first %d files", name,
			       MEMBERS_MAX);
	if (!member)
		return err_set(err, -ENOENT, "%s is missing", name);
	for (int links = 0; member->link; links++) {
		member = find_member(bundle, member->link);
		if (!member)
			return err_set(err, -EINVAL, "%s is not a file in the archive, nor a link to one",
				       name);
		if (links == LINKS_MAX)
			return err_set(err, -ELOOP, "%s is a loop of links", name);
	}
	if (member->is_sparse)
		return err_set(err, -EINVAL,
			       "%s is stored as a sparse file; unpack the archive, and import the folder",
			       name);
	*file = (struct file_range){ fcntl(bundle->fd, F_DUPFD_CLOEXEC, 0), member->offset_bytes,
				     member->len_bytes };
	return file->fd < 0 ? err_sys(err, "cannot open %s", name) : 0;
}

/*
 * A folder's symbolic links are followed, as build tools share blobs that way. Digests vouch for the bytes.
 */
static int open_in_folder(int folder_fd, const char *name, struct file_range *file, struct err *err)
{
	struct stat info;

	if (fstatat(folder_fd, name, &info, 0) < 0)
		return errno == ENOENT ? err_set(err, -ENOENT, "%s is missing", name)
				       : err_sys(err, "cannot open %s", name);
	if (!S_ISREG(info.st_mode))
		return err_set(err, -EINVAL, "%s is not a regular file", name);
	*file = (struct file_range){ openat(folder_fd, name, O_RDONLY | O_NONBLOCK | O_CLOEXEC), 0,
				     (uint64_t)info.st_size };
	return file->fd < 0 ? err_sys(err, "cannot open %s", name) : 0;
}

int bundle_open(const struct bundle *bundle, const char *name, struct file_range *file, struct err *err)
{
	AUTO_FREE char *normal = *name == '/' ? NULL : normalise(name);

	if (!normal || !*normal)
		return err_set(err, -EINVAL, "\"%.100s\" is not the name of a file inside the image", name);
	return bundle->is_folder ? open_in_folder(bundle->fd, normal, file, err)
				 : open_member(bundle, normal, file, err);
}

const struct member *bundle_only_disk(const struct bundle *bundle)
{
	static const char *const suffixes[] = { ".raw", ".img", ".qcow2", ".vmdk", ".vhdx" };
	const struct member *member = bundle->file_count == 1 ? vec_last(&bundle->members) : NULL;
	const char *suffix = member && !member->link ? strrchr(member->name, '.') : NULL;

	for (size_t i = 0; suffix && i < ARRAY_LEN(suffixes); i++)
		if (strcasecmp(suffix, suffixes[i]) == 0)
			return member;
	return NULL;
}

int bundle_extract_disk(const struct bundle *bundle, int out_fd, struct err *err)
{
	AUTO_ARCHIVE struct archive *tar = NULL;
	struct archive_entry *entry;
	int rc = open_tar(bundle->fd, &tar, err);

	if (rc < 0 || next_content(tar, &entry, err) <= 0)
		return refuse_tar(tar, err);
	while (rc == 0) {
		const void *data;
		la_int64_t offset;
		size_t len;
		int got = archive_read_data_block(tar, &data, &len, &offset);

		if (got == ARCHIVE_EOF)
			return scratch_write(out_fd, (uint64_t)archive_entry_size(entry), NULL, 0, err);
		rc = got == ARCHIVE_OK ? scratch_write(out_fd, (uint64_t)offset, data, len, err)
				       : refuse_tar(tar, err);
	}
	return rc;
}
