/*
 * Each write must leave a part of the reserve untouched, and that part must be there before the write takes
 * any space. A write that replaces an object, such as a head, gives back what it takes, so it may use the
 * whole reserve. A small new object, such as the index that removing a snapshot writes, may use half. Packs
 * of data may use none.
 */
#include "objstore/dir/reserve.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"

/* Half of this holds the drafts of 128 heads, twice as many as `rm` writes at once. */
#define RESERVE_BYTES MIB
/* The largest new object that may use the reserve, and the space that one draw frees. */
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

/*
 * Only a lack of space fails. Any other error leaves the store without a reserve, but lets the write go on.
 */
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
