/*
 * Reading through a mapping is more than twice as fast as a system call, but blocks on a page that is not
 * resident. So the mapping is trusted only after a long run of probing (non-blocking) reads that all hit, and
 * only until it causes a major fault. A device error under the mapping raises SIGBUS, and the mapping is then
 * given up for good.
 *
 * tmpfs refuses non-blocking reads, although its pages are resident unless swapped out. There, mincore tells
 * which are. Other filesystems that refuse them, such as NFS, are never peeked at, as a fault could last
 * long.
 */
#include "cache/peek.h"

#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/poll.h"

enum {
	/* A longer run makes a fault less likely, but keeps a cached file on system calls for longer. */
	PROBING_READS = 2048,
	/* The check is a system call. Up to this many reads may block before a fault is noticed. */
	READS_PER_FAULT_CHECK = 64
};

/* That many reads in less time than this cannot have waited long for the device, so the check is left out. */
#define QUICK_READS_NS (100 * NS_PER_US)

static ssize_t read_without_waiting(struct peek *peek, uint64_t offset)
{
	struct iovec iov = { .iov_base = peek->block, .iov_len = BLOCK_BYTES };

	return preadv2(peek->fd, &iov, 1, (off_t)offset, RWF_NOWAIT);
}

static enum peek_method choose_method(struct peek *peek, bool is_mapped)
{
	struct statfs filesystem;

	if (read_without_waiting(peek, 0) >= 0 || errno != EOPNOTSUPP)
		return PEEK_BY_NOWAIT;
	return is_mapped && fstatfs(peek->fd, &filesystem) == 0 && filesystem.f_type == TMPFS_MAGIC
		       ? PEEK_BY_MINCORE
		       : PEEK_NEVER;
}

void peek_open(struct peek *peek, int fd, uint64_t size_bytes)
{
	void *mapping = mmap(NULL, size_bytes, PROT_READ, MAP_SHARED, fd, 0);

	peek->fd = fd;
	peek->first = peek;
	peek->probing_reads = PROBING_READS;
	peek->method = choose_method(peek, mapping != MAP_FAILED);
	if (mapping == MAP_FAILED)
		return;
	madvise(mapping, size_bytes, MADV_RANDOM);
	madvise(mapping, size_bytes, MADV_DONTDUMP);
	peek->mapping = mapping;
	busguard_add(&peek->guard, mapping, size_bytes);
}

void peek_share(struct peek *peek, const struct peek *first)
{
	peek->fd = first->fd;
	peek->method = first->method;
	peek->mapping = first->guard.start;
	peek->first = first;
	peek->probing_reads = PROBING_READS;
}

void peek_close(struct peek *peek)
{
	if (!peek->guard.start)
		return;
	busguard_remove(&peek->guard);
	munmap(peek->guard.start, peek->guard.len);
}

static bool faulted_lately(struct peek *peek)
{
	long before = peek->major_faults;
	uint64_t since_ns = peek->counted_ns;
	struct rusage usage;

	peek->counted_ns = clock_now_ns();
	if (peek->counted_ns - since_ns < QUICK_READS_NS)
		return false;
	getrusage(RUSAGE_THREAD, &usage);
	peek->major_faults = usage.ru_majflt;
	return peek->major_faults != before;
}

static bool is_resident(const struct peek *peek, uint64_t offset)
{
	uint64_t page_offset = offset - offset % (uint64_t)getpagesize();
	unsigned char state;

	return peek->mapping && mincore(peek->mapping + page_offset, 1, &state) == 0 && state & 1;
}

static const void *peek_by_probing(struct peek *peek, uint64_t offset)
{
	const void *block = NULL;

	if (peek->method == PEEK_BY_NOWAIT && read_without_waiting(peek, offset) == BLOCK_BYTES)
		block = peek->block;
	else if (peek->method == PEEK_BY_MINCORE && is_resident(peek, offset))
		block = peek->mapping + offset;
	if (!block)
		peek->probing_reads = PROBING_READS;
	else if (peek->mapping)
		peek->probing_reads--;
	return block;
}

const void *peek_hint(const struct peek *peek, uint64_t offset)
{
	return peek->mapping && !peek->probing_reads ? peek->mapping + offset : NULL;
}

const void *peek_block(struct peek *peek, uint64_t offset)
{
	if (peek->mapping && peek->first->guard.tripped) {
		peek->mapping = NULL;
		peek->probing_reads = PROBING_READS;
	}
	if (!peek->probing_reads && ++peek->unchecked_reads % READS_PER_FAULT_CHECK == 0 &&
	    faulted_lately(peek))
		peek->probing_reads = PROBING_READS;
	return peek->probing_reads ? peek_by_probing(peek, offset) : peek->mapping + offset;
}
