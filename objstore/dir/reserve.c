/*
 * Each write has a floor: the part of the reserve that it may not use, and that must be there before it takes
 * any room. A replacement, such as a head's, gives back what it takes, so it may use all. A small new object,
 * such as the index that removing a snapshot writes, may use half. Packs of data use none.
 */
#include "objstore/dir/reserve.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"

#define RESERVE_BYTES MIB /* half holds the drafts of 128 heads, twice as many as `rm` writes at once */
#define SMALL_BYTES (64 * KIB)

static uint64_t must_leave_bytes(const struct store_request *request)
{
	if (request->condition == STORE_IF_MATCH)
		return 0;
	return request->len <= SMALL_BYTES ? RESERVE_BYTES / 2 : RESERVE_BYTES;
}

static uint64_t reserved_bytes(int root)
{
	struct stat file;

	return fstatat(root, DIR_RESERVE, &file, 0) == 0 ? (uint64_t)file.st_size : 0;
}

bool reserve_is_short(int root, const struct store_request *request)
{
	return must_leave_bytes(request) && reserved_bytes(root) < must_leave_bytes(request);
}

/* Any other failure leaves the store without a reserve, which is no reason to refuse a write. */
bool reserve_refill(int root, const struct store_request *request)
{
	AUTO_CLOSE int fd = openat(root, DIR_RESERVE, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
	int error = fd < 0 ? errno : posix_fallocate(fd, 0, (off_t)must_leave_bytes(request));

	return error != ENOSPC && error != EDQUOT;
}

bool reserve_draw(int root, const struct store_request *request)
{
	AUTO_CLOSE int fd = openat(root, DIR_RESERVE, O_WRONLY | O_CLOEXEC);
	uint64_t size = reserved_bytes(root), least = must_leave_bytes(request);

	return fd >= 0 && size > least && ftruncate(fd, (off_t)(size - MIN(size - least, SMALL_BYTES))) == 0;
}
