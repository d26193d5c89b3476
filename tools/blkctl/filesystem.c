/* Makes an ext4 image of a folder or a tar file, keeping owners and modes. It needs no mount and no root. */
#include <fcntl.h>
#include <ftw.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/mem.h"
#include "tools/blkctl/source.h"

#define BLOCK (4 * KIB)
/*
 * Without --size, the filesystem gets 1.5 times the contents, 1 KiB for each file, and this much more. That
 * leaves room for the journal, the metadata and some writes. Blocks that stay empty are not stored.
 */
#define SPARE_BYTES (128 * MIB)
/* mke2fs's usual ratio. A tree of many small files gets more inodes: twice as many as it has files. */
#define BYTES_PER_INODE (16 * KIB)

/* These are global because nftw cannot pass an argument to its callback. */
static uint64_t file_count, content_bytes;

static int count_file(const char *path, const struct stat *file, int kind, struct FTW *place)
{
	(void)path;
	(void)place;
	file_count++;
	if (kind != FTW_NS)
		content_bytes += div_round_up((uint64_t)file->st_size, BLOCK) * BLOCK;
	return 0;
}

/* fakeroot_state is fakeroot's record of the owners that an ordinary user could not set, or NULL. */
static int make_ext4(const char *folder, const char *fakeroot_state, uint64_t size_bytes,
		     const char *raw_path, struct err *err)
{
	AUTO_FREE char *real_folder = realpath(folder, NULL), *inodes = NULL;
	AUTO_CLOSE int fd = open(raw_path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);

	if (!real_folder || nftw(real_folder, count_file, 64, FTW_PHYS) < 0)
		return err_sys(err, "cannot read the folder");
	if (!size_bytes)
		size_bytes = div_round_up(content_bytes * 3 / 2 + file_count * KIB + SPARE_BYTES, MIB) * MIB;
	if (fd < 0 || ftruncate(fd, (off_t)size_bytes) < 0)
		return err_sys(err, "cannot make %s", raw_path);
	inodes = str_format("%" PRIu64, MAX(2 * file_count + 64, size_bytes / BYTES_PER_INODE));

	const char *const *argv = ARGV("fakeroot", "-i", fakeroot_state, "mkfs.ext4", "-q", "-b", "4096",
				       "-N", inodes, "-d", real_folder, raw_path);

	return tool_run(fakeroot_state ? argv : argv + 3, "e2fsprogs", -1, NULL, err);
}

int convert_folder(const char *folder, uint64_t size_bytes, const char *raw_path, struct err *err)
{
	return make_ext4(folder, NULL, size_bytes, raw_path, err);
}

int convert_tar(int fd, uint64_t size_bytes, const char *raw_path, struct err *err)
{
	AUTO_FREE char *root = NULL, *state = NULL;
	int rc = scratch_path("root", &root, err);

	if (rc == 0 && geteuid() != 0)
		rc = scratch_path("owners", &state, err);
	if (rc < 0)
		return rc;
	if (mkdir(root, 0755) < 0)
		return err_sys(err, "cannot make %s", root);

	const char *const *argv = ARGV("fakeroot", "-s", state, "tar", "-xpf", "-", "--same-owner",
				       "--numeric-owner", "--xattrs", "--xattrs-include=*", "-C", root);

	rc = tool_run(state ? argv : argv + 3, state ? "fakeroot" : "tar", fd, NULL, err);
	return rc < 0 ? rc : make_ext4(root, state, size_bytes, raw_path, err);
}
