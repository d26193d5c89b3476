#include "tests/sim/guest.h"

enum {
	RUN_SECTORS = RUN_CELLS * BLOCK_SECTORS
};

static void burst_begin(struct burst *burst, struct host *host)
{
	*burst = (struct burst){ host, host->loop, host->life };
}

/* The buffer is cut in two anywhere, as a guest's descriptors may be. */
static struct fake_io *add_io(struct burst *burst, enum vhost_io_kind kind, size_t sector, size_t count)
{
	struct fake_io *io = &burst->ios[burst->count++];
	size_t len = count * SECTOR_BYTES;

	*io = (struct fake_io){ .io = { .kind = kind, .iov = io->iov }, .finished = &burst->host->changed };
	if (kind == VHOST_IO_FLUSH)
		return io;
	io->io.offset_bytes = sector_offset(sector);
	io->io.len_bytes = sector_offset(sector + count - 1) + SECTOR_BYTES - io->io.offset_bytes;
	if (kind != VHOST_IO_ZERO) {
		io->iov[0] = (struct iovec){ mem_alloc(len), chance_below(len) };
		io->iov[1] = (struct iovec){ (uint8_t *)io->iov[0].iov_base + io->iov[0].iov_len,
					     len - io->iov[0].iov_len };
		io->io.iov_count = 2;
	}
	return io;
}

void burst_start(struct burst *burst, struct host *host, struct vhost_server *server, struct track *track,
		 bool write_through)
{
	struct image *image = track_extend(track);
	size_t unit = chance(600) ? BLOCK_SECTORS : 1, reach = chance(300) ? RUN_SECTORS : 16;

	burst_begin(burst, host);
	for (size_t sector = chance_below(SECTORS / 2 / unit) * unit;
	     sector < SECTORS && burst->count < BURST_IOS_MAX;) {
		enum vhost_io_kind kind = chance(250)	? VHOST_IO_READ
					  : chance(120) ? VHOST_IO_ZERO
							: VHOST_IO_WRITE;
		size_t room = kind == VHOST_IO_ZERO ? SECTORS - sector : RUN_SECTORS - sector % RUN_SECTORS;
		size_t wanted = (1 + chance_below(reach / unit)) * unit, count = MIN(wanted, room);
		uint32_t stamp = kind == VHOST_IO_ZERO || chance(30) ? 0 : stamp_new();
		struct fake_io *io = add_io(burst, kind, sector, count);

		for (size_t i = 0; i < count && kind != VHOST_IO_READ; i++)
			image->stamps[sector + i] = stamp;
		if (kind == VHOST_IO_WRITE)
			image_render(image, sector, count, io->iov[0].iov_base);
		io->io.write_through = write_through;
		burst->is_durable |= write_through && kind != VHOST_IO_READ;
		trace("  %s io %d, sectors %zu+%zu, stamp %u", host->name, kind, sector, count, stamp);
		fake_server_submit(server, io);
		sector += count + chance_below(SECTORS / 4 / unit) * unit;
	}
}

/* Fills in what was read. */
static int burst_wait(struct burst *burst, struct image *found)
{
	int rc = 0;

	for (struct fake_io *io = burst->ios; io < burst->ios + burst->count; io++) {
		while (!io->done && burst->host->loop == burst->loop)
			fiber_wait(&burst->host->changed);
	}
	for (struct fake_io *io = burst->ios; io < burst->ios + burst->count; io++) {
		bool is_read = io->io.kind == VHOST_IO_READ && io->done && burst->host->life == burst->life;

		if (is_read && (io->result == 0 || (io->result == -EBADMSG && cluster_has_damage)))
			image_parse(found, sector_at(io->io.offset_bytes), io->io.len_bytes / SECTOR_BYTES,
				    io->result ? NULL : io->iov[0].iov_base);
		else if (io->result < 0)
			rc = io->result;
		/* A dead node's disk and store may still be handed its buffers, but never a guest's. */
		free(io->iov[0].iov_base);
	}
	return burst->host->life != burst->life ? CRASHED : rc;
}

int burst_finish(struct burst *burst, const struct track *track)
{
	const struct image *expected = track_latest(track);
	struct image found = *expected;
	int rc = burst_wait(burst, &found);

	for (size_t sector = 0; sector < SECTORS; sector++) {
		if (!stamps_agree(expected->stamps[sector], found.stamps[sector]))
			violation("a guest read stamp %u in sector %zu, not %u", found.stamps[sector], sector,
				  expected->stamps[sector]);
	}
	return rc;
}

int guest_flush(struct host *host, struct vhost_server *server)
{
	struct burst burst;

	burst_begin(&burst, host);
	fake_server_submit(server, add_io(&burst, VHOST_IO_FLUSH, 0, 0));
	return burst_wait(&burst, &(struct image){ { 0 } });
}

int guest_read_all(struct host *host, struct vhost_server *server, struct image *out)
{
	struct burst burst;

	burst_begin(&burst, host);
	for (size_t run = 0; run < RUNS; run++)
		fake_server_submit(server, add_io(&burst, VHOST_IO_READ, run * RUN_SECTORS, RUN_SECTORS));
	return burst_wait(&burst, out);
}
