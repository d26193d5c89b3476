/* The simplest owner of a vhost server. Most requests finish inside submit. */
#include "tests/vhost/ramdisk.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/check.h"
#include "base/iov.h"
#include "base/mem.h"

struct waiter {
	struct vhost_io *io;
	struct link link;
};

/* Checks that an io keeps the promises of server.h. */
static void check_io(const struct ramdisk *disk, const struct vhost_io *io)
{
	uint64_t buffer_bytes = 0;

	for (size_t i = 0; i < io->iov_count; i++)
		buffer_bytes += io->iov[i].iov_len;
	if (io->kind == VHOST_IO_FLUSH)
		return;
	ASSERT(io->len_bytes && (io->offset_bytes | io->len_bytes) % 512 == 0);
	ASSERT(range_fits(io->offset_bytes, io->len_bytes, disk->config.size_bytes));
	ASSERT(io->kind == VHOST_IO_READ || !disk->config.read_only);
	ASSERT(io->kind == VHOST_IO_ZERO
		       ? io->len_bytes <= VHOST_ZERO_BYTES_MAX
		       : (buffer_bytes == io->len_bytes && buffer_bytes <= VHOST_IO_BYTES_MAX));
}

static void perform(struct ramdisk *disk, struct vhost_io *io)
{
	struct iov_cursor cursor = iov_cursor_of(io->iov, io->iov_count);
	struct ramdisk_state *state = disk->state;
	int res = 0;

	if (state->failing) {
		res = -EIO;
	} else if (io->kind == VHOST_IO_READ) {
		iov_scatter(&cursor, 0, state->data + io->offset_bytes, io->len_bytes);
	} else if (io->kind == VHOST_IO_WRITE) {
		iov_gather(&cursor, 0, state->data + io->offset_bytes, io->len_bytes);
		state->durable_writes += io->write_through;
	} else if (io->kind == VHOST_IO_ZERO) {
		res = fallocate(disk->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
				(off_t)(sizeof(*state) + io->offset_bytes), (off_t)io->len_bytes);
	} else {
		state->flushes++;
	}
	vhost_io_done(io, res);
}

static bool is_stalled(const struct ramdisk *disk, const struct vhost_io *io)
{
	uint64_t from = disk->state->stall_from_bytes;

	return io->kind != VHOST_IO_FLUSH &&
	       (io->offset_bytes < disk->state->stall_below_bytes || (from && io->offset_bytes >= from));
}

static void retry(struct timer *timer)
{
	struct ramdisk *disk = container_of(timer, struct ramdisk, retry);

	list_each(waiter, &disk->waiting, struct waiter, link) {
		if (is_stalled(disk, waiter->io))
			continue;
		link_remove(&waiter->link);
		disk->state->stalled--;
		perform(disk, waiter->io);
	}
	if (!list_is_empty(&disk->waiting))
		timer_start(disk->host->loop, timer, NS_PER_MS);
}

static void submit(void *owner, struct vhost_io *io)
{
	struct ramdisk *disk = owner;
	struct waiter *waiter = io->scratch;

	check_io(disk, io);
	disk->thread = io->thread;
	disk->state->submitted++;
	if (!is_stalled(disk, io) && !(io->kind == VHOST_IO_READ && disk->state->slow_reads)) {
		perform(disk, io);
		return;
	}
	waiter->io = io;
	list_push_front(&disk->waiting, &waiter->link);
	disk->state->stalled++;
	if (!timer_is_running(&disk->retry))
		timer_start(disk->host->loop, &disk->retry, disk->state->slow_reads ? NS_PER_MS : 0);
}

struct ramdisk *ramdisk_new(struct ramdisk_spec spec)
{
	struct ramdisk *disk = NEW(struct ramdisk);

	disk->config =
		(struct vhost_server_config){ .name = "ramdisk",
					      .path = spec.path,
					      .mode = 0600,
					      .group = (gid_t)-1,
					      .size_bytes = spec.size_bytes ? spec.size_bytes : 16 * MIB,
					      .read_only = spec.read_only,
					      .scratch_bytes = sizeof(struct waiter),
					      .owner = disk,
					      .submit = submit };
	disk->retry.fire = retry;
	disk->file_bytes = sizeof(*disk->state) + 2 * disk->config.size_bytes; /* with room to grow */
	disk->fd = spec.file ? open(spec.file, O_RDWR | O_CREAT | O_CLOEXEC, 0600)
			     : memfd_create("ramdisk", MFD_CLOEXEC);
	disk->state = mmap(NULL, disk->file_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, disk->fd, 0);
	ASSERT(disk->state != MAP_FAILED && ftruncate(disk->fd, (off_t)disk->file_bytes) == 0);
	return disk;
}

void ramdisk_free(struct ramdisk *disk)
{
	munmap(disk->state, disk->file_bytes);
	close(disk->fd);
	free(disk);
}

int ramdisk_serve(struct ramdisk *disk, struct ramdisk_host *host, struct err *err)
{
	disk->host = host;
	disk->stopped = false;
	disk->state->stalled = 0;
	return vhost_server_start(host->loop, &disk->config, &disk->server, err);
}

static void stopped(void *owner)
{
	struct ramdisk *disk = owner;

	disk->server = NULL;
	disk->stopped = true;
}

void ramdisk_begin_stop(struct ramdisk *disk)
{
	vhost_server_stop(disk->server, stopped);
}
