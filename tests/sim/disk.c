/* The fake of cache/disk.h. It keeps what each unsynced write replaced, for a power cut to put back. */
#include <string.h>

#include "base/iov.h"
#include "tests/sim/world.h"

enum {
	/* Damage goes to one of these, since older blocks are less likely to be needed still. */
	RECENT_WRITES = 32
};

struct undo {
	struct link link;
	uint64_t number, offset;
	size_t len;
	bool is_fill; /* no sync covers it, although the kernel may write it back at any time */
	uint8_t before[];
};

struct disk {
	struct loop *loop;
	struct disk *file; /* the disk itself, or for a handle, the one whose bytes it reads */
	uint8_t *bytes;
	uint64_t size_bytes, writes;
	uint64_t recent[RECENT_WRITES]; /* the offset of one block of each recent write */
	struct list undos, in_flight;
	struct waitq overlapped;
	uint64_t good_syncs; /* how many more succeed once syncs_fail is set */
	bool can_peek, syncs_fail, a_sync_has_failed, lost_a_header, is_dead;
};

struct disk *fake_disk_new(uint64_t size_bytes)
{
	struct disk *disk = NEW(struct disk);

	disk->bytes = memset(mem_alloc_pages(size_bytes), 0, size_bytes);
	disk->size_bytes = size_bytes;
	return disk;
}

void fake_disk_free(struct disk *disk)
{
	list_each(undo, &disk->undos, struct undo, link)
		free(undo);
	free(disk->bytes);
	*disk = (struct disk){ 0 };
}

struct disk *fake_disk_copy(const struct disk *disk)
{
	struct disk *copy = NEW(struct disk);

	*copy = (struct disk){ .bytes = memcpy(mem_alloc_pages(disk->size_bytes), disk->bytes,
					       disk->size_bytes),
			       .size_bytes = disk->size_bytes,
			       .writes = disk->writes,
			       .lost_a_header = disk->lost_a_header };
	list_each(undo, &disk->undos, struct undo, link) {
		struct undo *duplicate = mem_dup(undo, sizeof(*undo) + undo->len);

		duplicate->link = (struct link){ 0 };
		list_push(&copy->undos, &duplicate->link);
	}
	return copy;
}

void fake_disk_connect(struct disk *disk, struct loop *loop)
{
	disk->loop = loop;
	disk->file = disk;
	disk->can_peek = chance(500);
}

int disk_open_handle(const struct disk *disk, struct loop *loop, struct disk **out, struct err *err)
{
	(void)err;
	*out = NEW(struct disk);
	**out = (struct disk){
		.loop = loop, .file = disk->file, .size_bytes = disk->size_bytes, .can_peek = disk->can_peek
	};
	return 0;
}

void fake_disk_connect_beside(struct disk *disk, const struct disk *other)
{
	fake_disk_connect(disk, other->loop);
	disk->can_peek = other->can_peek;
	disk->is_dead = false;
}

void fake_disk_kill(struct disk *disk)
{
	disk->is_dead = true;
}

void fake_disk_fail_syncs(struct disk *disk, uint64_t good_syncs)
{
	disk->good_syncs = good_syncs;
	disk->syncs_fail = true;
}

static void apply_write(struct disk *disk, const struct disk_op *op)
{
	struct undo *undo = mem_alloc(sizeof(*undo) + op->len);

	disk->recent[disk->writes % RECENT_WRITES] =
		op->offset + chance_below(op->len / BLOCK_BYTES) * BLOCK_BYTES;
	*undo = (struct undo){ .number = ++disk->writes,
			       .offset = op->offset,
			       .len = op->len,
			       .is_fill = op->verb == DISK_FILL };
	memcpy(undo->before, disk->bytes + op->offset, op->len);
	if (op->iov)
		iov_gather(&(struct iov_cursor){ op->iov, op->iov_count }, 0, disk->bytes + op->offset,
			   op->len);
	else
		memcpy(disk->bytes + op->offset, op->data, op->len);
	list_push(&disk->undos, &undo->link);
}

/* A write that is durable must not be undone along with an older fill of the same blocks. */
static void make_durable(struct disk *disk, struct undo *undo)
{
	uint64_t end = undo->offset + undo->len;

	list_each(fill, &disk->undos, struct undo, link) {
		if (fill == undo)
			break;
		if (fill->offset < end && undo->offset < fill->offset + fill->len) {
			link_remove(&fill->link);
			free(fill);
		}
	}
	link_remove(&undo->link);
	free(undo);
}

static int perform(struct disk *disk, struct disk_op *op)
{
	if (op->verb == DISK_SYNC) {
		bool covers_fills = chance(250);

		list_each(undo, &disk->undos, struct undo, link) {
			if (undo->number > op->offset)
				break;
			if (covers_fills || !undo->is_fill)
				make_durable(disk, undo);
		}
		if (disk->good_syncs) {
			disk->good_syncs--;
			return 0;
		}
		disk->a_sync_has_failed |= disk->syncs_fail;
		return disk->syncs_fail ? -EIO : 0;
	}
	if (disk->is_dead || chance(conditions.disk_fails))
		return -EIO;
	if (op->verb != DISK_READ) {
		apply_write(disk, op);
		return 0;
	}
	memcpy(op->data, disk->bytes + op->offset, op->len);
	if (chance(conditions.disk_garbles))
		((uint8_t *)op->data)[chance_below(op->len)] ^= 0x10;
	return 0;
}

static void complete(void *arg)
{
	struct disk_op *op = arg;

	link_remove(&op->work.task.link);
	op->done(op, perform(op->disk, op));
}

static bool is_aligned(const struct disk_op *op)
{
	for (unsigned i = 0; op->iov && i < op->iov_count; i++) {
		if ((uintptr_t)op->iov[i].iov_base % BLOCK_BYTES)
			return false;
	}
	return (uintptr_t)op->data % BLOCK_BYTES == 0;
}

/* A sync remembers in its offset how many writes it covers. */
void disk_submit(struct disk *disk, struct disk_op *op)
{
	if (op->verb == DISK_SYNC)
		op->offset = disk->writes;
	else if (op->offset % BLOCK_BYTES || op->len % BLOCK_BYTES ||
		 (!is_aligned(op) && !(op->verb != DISK_READ && disk_can_peek(disk))) || op->len == 0 ||
		 !range_fits(op->offset, op->len, disk->size_bytes))
		violation("a disk op is misaligned or out of range");
	ASSERT_ON_LOOP(disk->loop);
	op->disk = disk->file;
	if (op->verb != DISK_READ && !list_is_empty(&disk->in_flight) && chance(200))
		waitq_wake(&disk->overlapped);
	list_push(&disk->in_flight, &op->work.task.link);
	world_later(disk->loop, chance_below(chance(20) ? 200 * NS_PER_MS : 2 * NS_PER_MS), complete, op);
}

/* Undoes writes from the newest back. A sector is settled once a write to it has survived. */
static void lose_unsynced(struct disk *disk)
{
	AUTO_FREE bool *settled = mem_zalloc(disk->size_bytes / SECTOR_BYTES, sizeof(bool));
	unsigned survival = (unsigned)chance_below(1000);
	struct undo *undo;

	while ((undo = list_last(&disk->undos, struct undo, link))) {
		bool torn = chance(300), kept = chance(survival);

		for (size_t at = 0; at < undo->len; at += SECTOR_BYTES) {
			bool *is_settled = &settled[(undo->offset + at) / SECTOR_BYTES];

			*is_settled |= torn ? chance(900) : kept;
			if (!*is_settled)
				memcpy(disk->bytes + undo->offset + at, undo->before + at, SECTOR_BYTES);
		}
		link_remove(&undo->link);
		free(undo);
	}
}

void fake_disk_crash(struct disk *disk, bool power_cut)
{
	struct disk_op *op;

	while ((op = list_pop(&disk->in_flight, struct disk_op, work.task.link))) {
		if ((op->verb == DISK_WRITE || op->verb == DISK_FILL) && chance(500))
			apply_write(disk, op);
	}
	if (power_cut)
		lose_unsynced(disk);
}

void fake_disk_wait_busy(struct disk *disk)
{
	fiber_wait_for(&disk->overlapped, NS_PER_S);
}

bool fake_disk_is_synced(const struct disk *disk)
{
	list_each(undo, &disk->undos, struct undo, link) {
		if (!undo->is_fill)
			return false;
	}
	return list_is_empty(&disk->in_flight);
}

void fake_disk_damage(struct disk *disk)
{
	uint64_t block = disk->recent[chance_below(RECENT_WRITES)];
	bool is_header = memcmp(disk->bytes + block + sizeof(uint64_t), "BKL", 3) == 0;

	if (block < 2 * BLOCK_BYTES || (is_header && disk->lost_a_header))
		return;
	disk->lost_a_header |= is_header;

	disk->bytes[block + chance_below(chance(500) ? 64 : BLOCK_BYTES)] ^= 0x04;
}

void fake_disk_zero_blocks(struct disk *disk)
{
	uint64_t first = MAX(disk->recent[chance_below(RECENT_WRITES)], 2 * BLOCK_BYTES);

	memset(disk->bytes + first, 0, MIN((2 + chance_below(12)) * BLOCK_BYTES, disk->size_bytes - first));
	disk->lost_a_header = true;
}

const void *disk_peek(struct disk *disk, uint64_t offset)
{
	static const uint8_t after_a_failure[BLOCK_BYTES];

	if (!disk->can_peek || disk->file->is_dead || chance(100))
		return NULL;
	return chance(conditions.disk_fails) ? after_a_failure : disk->file->bytes + offset;
}

const void *disk_peek_hint(const struct disk *disk, uint64_t offset)
{
	if (!range_fits(offset, BLOCK_BYTES, disk->size_bytes))
		violation("a hint is out of range");
	return NULL;
}

void disk_read_blocking(const struct disk *disk, const struct disk_range *ranges, size_t count)
{
	for (const struct disk_range *range = ranges; range < ranges + count; range++) {
		if (!disk->can_peek || !range_fits(range->offset, range->len, disk->size_bytes))
			violation("a worker's read is direct or out of range");
		if (!chance(conditions.disk_fails))
			memcpy(range->data, disk->bytes + range->offset, range->len);
		if (chance(conditions.disk_garbles))
			((uint8_t *)range->data)[chance_below(range->len)] ^= 0x10;
	}
}

bool disk_can_peek(const struct disk *disk)
{
	return disk->can_peek;
}

void disk_expect_sync(struct disk *disk, uint64_t offset, size_t len)
{
	if (!range_fits(offset, len, disk->size_bytes))
		violation("a hint is out of range");
}

const char *disk_engine_name(const struct disk *disk)
{
	(void)disk;
	return "fake";
}

uint64_t disk_size_bytes(const struct disk *disk)
{
	return disk->size_bytes;
}

int disk_shrink(struct disk *disk, uint64_t size_bytes, struct err *err)
{
	(void)err;
	if (disk->a_sync_has_failed)
		violation("the cache file was shrunk after a sync had failed");
	disk->size_bytes = size_bytes;
	return 0;
}
