/* A read is checked by the order in which the requests of its burst began and ended; see may_see. */
#include "tests/sim/guest.h"

#include "tests/sim/progress.h"

static void burst_begin(struct burst *burst, struct host *host, struct vhost_server *server,
			const struct track *track)
{
	*burst = (struct burst){ host, host->loop, host->life, server, track ? track->images.len - 1 : 0 };
}

/* Adds a request. Its buffer is split in two anywhere, as a guest's descriptors may be. */
static struct request *add_bytes(struct burst *burst, enum vhost_io_kind kind, uint64_t offset, uint64_t len)
{
	struct request *request = &burst->requests[burst->count++];
	struct fake_io *fake = &request->fake;

	*fake = (struct fake_io){
		.io = { .kind = kind, .offset_bytes = offset, .len_bytes = len, .iov = fake->iov },
		.finished = &burst->host->changed
	};
	if (kind == VHOST_IO_READ || kind == VHOST_IO_WRITE) {
		fake->iov[0] = (struct iovec){ mem_alloc(len), chance_below(len) };
		fake->iov[1] = (struct iovec){ (uint8_t *)fake->iov[0].iov_base + fake->iov[0].iov_len,
					       len - fake->iov[0].iov_len };
		fake->io.iov_count = 2;
	}
	return request;
}

static struct request *add_sectors(struct burst *burst, enum vhost_io_kind kind, size_t sector, size_t count)
{
	uint64_t offset = sector_offset(sector);
	struct request *request =
		add_bytes(burst, kind, offset, sector_offset(sector + count - 1) + SECTOR_BYTES - offset);

	request->sector = sector;
	request->count = count;
	return request;
}

static void submit(const struct burst *burst, struct request *request)
{
	trace("  %s io %d, sectors %zu+%zu, pattern %u", burst->host->name, request->fake.io.kind,
	      request->sector, request->count, request->pattern);
	fake_server_submit(burst->server, &request->fake);
}

void burst_start(struct burst *burst, struct host *host, struct vhost_server *server, struct track *track,
		 bool write_through)
{
	size_t unit = chance(600) ? BLOCK_SECTORS : 1, reach = chance(300) ? RUN_SECTORS : 16;
	bool overlaps = chance(200), is_written[SECTORS] = { false };
	struct image *image;

	burst_begin(burst, host, server, track);
	image = track_extend(track);
	for (size_t sector = chance_below(SECTORS / 2 / unit) * unit;
	     sector < SECTORS && burst->count < BURST_IOS_MAX;) {
		enum vhost_io_kind kind = chance(250)	? VHOST_IO_READ
					  : chance(120) ? VHOST_IO_ZERO
							: VHOST_IO_WRITE;
		size_t room = kind == VHOST_IO_ZERO ? SECTORS - sector : RUN_SECTORS - sector % RUN_SECTORS;
		size_t wanted = (1 + chance_below(reach / unit)) * unit, count = MIN(wanted, room);
		struct request *request = add_sectors(burst, kind, sector, count);

		request->pattern = kind != VHOST_IO_WRITE || chance(30) ? 0 : pattern_new();
		for (size_t i = sector; i < sector + count && kind != VHOST_IO_READ; i++) {
			image->patterns[i] = is_written[i]
						     ? pattern_either(image->patterns[i], request->pattern)
						     : request->pattern;
			is_written[i] = true;
		}
		if (kind == VHOST_IO_WRITE)
			pattern_render(request->pattern, sector, count, request->fake.iov[0].iov_base);
		request->fake.io.write_through = write_through;
		burst->is_durable |= write_through && kind != VHOST_IO_READ;
		submit(burst, request);
		sector += overlaps && chance(700) ? chance_below(count / unit) * unit
						  : count + chance_below(SECTORS / 4 / unit) * unit;
	}
}

void burst_start_wipe(struct burst *burst, struct host *host, struct vhost_server *server,
		      struct track *track)
{
	burst_begin(burst, host, server, track);
	*track_extend(track) = (struct image){ { 0 } };
	submit(burst, add_sectors(burst, VHOST_IO_ZERO, 0, SECTORS));
}

void burst_start_reads(struct burst *burst, struct host *host, struct vhost_server *server,
		       const struct track *track)
{
	burst_begin(burst, host, server, track);
	while (burst->count < BURST_IOS_MAX)
		submit(burst,
		       add_sectors(burst, VHOST_IO_READ, chance_below(CELLS) * BLOCK_SECTORS, BLOCK_SECTORS));
}

int guest_expect(int rc, const char *volume)
{
	if (rc != 0 && rc != CRASHED)
		violation("a request to %s failed with %d", volume, rc);
	return rc;
}

static bool is_unreadable(const struct request *request)
{
	return request->fake.io.kind == VHOST_IO_READ && request->fake.result == -EBADMSG &&
	       conditions.has_damaged_disks;
}

static int burst_wait(struct burst *burst)
{
	struct wait wait;
	int rc = 0;

	progress_expect(&wait, "a guest's request", burst->host->name);
	for (struct request *request = burst->requests; request < burst->requests + burst->count; request++) {
		while (!request->fake.done && burst->host->loop == burst->loop)
			fiber_wait(&burst->host->changed);
		if (request->fake.result < 0 && !is_unreadable(request))
			rc = request->fake.result;
	}
	progress_made(&wait);
	return host_result(burst->host, burst->life, rc);
}

/* Frees the burst's buffers. That is safe after a crash too, as the fake disk and store never get them. */
static int burst_end(struct burst *burst, int rc)
{
	for (size_t i = 0; i < burst->count; i++)
		free(burst->requests[i].fake.iov[0].iov_base);
	return rc;
}

static void parse_read(const struct request *read, struct image *found)
{
	image_parse(found, read->sector, read->count, read->fake.result ? NULL : read->fake.iov[0].iov_base);
}

static bool writes_to(const struct request *request, size_t sector)
{
	return request->fake.io.kind != VHOST_IO_READ && sector - request->sector < request->count;
}

/* Whether some write to the sector began after one instant, and had completed before another. */
static bool is_written_between(const struct burst *burst, size_t sector, uint64_t after, uint64_t before)
{
	for (const struct request *write = burst->requests; write < burst->requests + burst->count; write++) {
		if (writes_to(write, sector) && write->fake.result == 0 && write->fake.began > after &&
		    write->fake.ended < before)
			return true;
	}
	return false;
}

/* Requests in flight together may take effect in any order; all others do so in the order of time. */
static bool may_see(const struct burst *burst, const struct request *read, size_t sector, uint32_t old,
		    uint32_t found)
{
	for (const struct request *write = burst->requests; write < burst->requests + burst->count; write++) {
		if (writes_to(write, sector) && patterns_agree(write->pattern, found) &&
		    write->fake.began < read->fake.ended &&
		    !is_written_between(burst, sector, write->fake.ended, read->fake.began))
			return true;
	}
	return patterns_agree(old, found) && !is_written_between(burst, sector, 0, read->fake.began);
}

static void check_read(const struct burst *burst, const struct request *read, const struct track *track,
		       struct image *found)
{
	const struct image *old = &track->images.items[burst->first_image];

	parse_read(read, found);
	for (size_t sector = read->sector; sector < read->sector + read->count; sector++) {
		if (!may_see(burst, read, sector, old->patterns[sector], found->patterns[sector]))
			violation("a guest read pattern %u in sector %zu, which had %u before the burst",
				  found->patterns[sector], sector, old->patterns[sector]);
	}
}

/* Reads the runs in which writes overlapped, and extends the track by what is there. */
static int learn_winners(const struct burst *burst, struct track *track)
{
	struct image settled = *track_latest(track), found;
	struct burst reads;
	int rc;

	burst_begin(&reads, burst->host, burst->server, track);
	for (size_t first = 0; first < SECTORS; first += RUN_SECTORS) {
		if (image_is_undecided(&settled, first, RUN_SECTORS))
			submit(&reads, add_sectors(&reads, VHOST_IO_READ, first, RUN_SECTORS));
	}
	rc = burst_wait(&reads);
	for (const struct request *read = reads.requests; rc == 0 && read < reads.requests + reads.count;
	     read++) {
		check_read(burst, read, track, &found);
		for (size_t i = read->sector; i < read->sector + read->count && read->fake.result == 0; i++)
			settled.patterns[i] = found.patterns[i];
	}
	if (rc == 0 && reads.count)
		*track_extend(track) = settled;
	return burst_end(&reads, rc);
}

int burst_finish(struct burst *burst, struct track *track)
{
	struct image found;
	int rc = burst_wait(burst);

	for (const struct request *read = burst->requests; read < burst->requests + burst->count; read++) {
		if (rc != CRASHED && read->fake.io.kind == VHOST_IO_READ && read->fake.result == 0)
			check_read(burst, read, track, &found);
	}
	return burst_end(burst, rc == 0 ? learn_winners(burst, track) : rc);
}

void long_read_start(struct burst *burst, struct host *host, struct vhost_server *server,
		     const struct track *track)
{
	burst_begin(burst, host, server, track);
	submit(burst, add_sectors(burst, VHOST_IO_READ, chance_below(RUNS) * RUN_SECTORS, RUN_SECTORS));
}

int long_read_finish(struct burst *burst, const struct track *track)
{
	const struct request *read = burst->requests;
	struct image found;
	int rc = burst_wait(burst);

	if (rc == 0)
		parse_read(read, &found);
	for (size_t sector = read->sector; rc == 0 && sector < read->sector + read->count; sector++) {
		size_t index = burst->first_image;

		while (!patterns_agree(track->images.items[index].patterns[sector], found.patterns[sector])) {
			if (++index == track->images.len)
				violation("a guest read pattern %u in sector %zu, which never had it during "
					  "the read",
					  found.patterns[sector], sector);
		}
	}
	return burst_end(burst, rc);
}

int guest_write_untracked(struct host *host, struct vhost_server *server, size_t count)
{
	size_t sector = chance_below(CELLS) * BLOCK_SECTORS;
	struct request *write;
	struct burst burst;

	burst_begin(&burst, host, server, NULL);
	write = add_sectors(&burst, VHOST_IO_WRITE, sector, count);
	write->pattern = pattern_new();
	pattern_render(write->pattern, sector, count, write->fake.iov[0].iov_base);
	submit(&burst, write);
	return burst_end(&burst, burst_wait(&burst));
}

int guest_flush(struct host *host, struct vhost_server *server)
{
	struct burst burst;

	burst_begin(&burst, host, server, NULL);
	submit(&burst, add_bytes(&burst, VHOST_IO_FLUSH, 0, 0));
	return burst_wait(&burst);
}

int guest_read_all(struct host *host, struct vhost_server *server, struct image *out)
{
	struct burst burst;
	int rc;

	burst_begin(&burst, host, server, NULL);
	for (size_t first = 0; first < SECTORS; first += RUN_SECTORS)
		submit(&burst, add_sectors(&burst, VHOST_IO_READ, first, RUN_SECTORS));
	rc = burst_wait(&burst);
	for (size_t i = 0; i < burst.count && rc == 0; i++)
		parse_read(&burst.requests[i], out);
	return burst_end(&burst, rc);
}

static int scan_run(struct host *host, struct vhost_server *server, const struct track *track, size_t run)
{
	struct burst burst;
	struct image found;
	int rc;

	burst_begin(&burst, host, server, track);
	submit(&burst, add_sectors(&burst, VHOST_IO_READ, run * RUN_SECTORS, RUN_SECTORS));
	rc = burst_wait(&burst);
	if (rc == 0)
		check_read(&burst, burst.requests, track, &found);
	return burst_end(&burst, rc);
}

static int scan_hole(struct host *host, struct vhost_server *server, uint64_t offset, uint64_t len)
{
	struct burst burst;
	int rc;

	burst_begin(&burst, host, server, NULL);
	submit(&burst, add_bytes(&burst, VHOST_IO_READ, offset, len));
	rc = burst_wait(&burst);
	if (rc == 0 && !mem_is_zero(burst.requests[0].fake.iov[0].iov_base, len))
		violation("a guest read data where nothing was written");
	return burst_end(&burst, rc);
}

int guest_scan(struct host *host, struct vhost_server *server, const struct track *track)
{
	uint64_t offset = RUN_SECTORS * SECTOR_BYTES, end = sector_offset(RUN_SECTORS);
	int rc = scan_run(host, server, track, 0);

	for (; rc == 0 && offset < end; offset += 128 * KIB)
		rc = scan_hole(host, server, offset, MIN(128 * KIB, end - offset));
	return rc == 0 ? scan_run(host, server, track, 1) : rc;
}
