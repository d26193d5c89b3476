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

#include "base/checksum.h"

enum {
	/* A longer run makes a fault less likely, but keeps a cached file on system calls for longer. */
	PROBING_READS = 2048,
	/* The check is a system call. Up to this many reads may block before a fault is noticed. */
	READS_PER_FAULT_CHECK = 64
};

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
	peek->probing_reads = PROBING_READS;
	peek->method = choose_method(peek, mapping != MAP_FAILED);
	if (mapping == MAP_FAILED)
		return;
	madvise(mapping, size_bytes, MADV_RANDOM);
	madvise(mapping, size_bytes, MADV_DONTDUMP);
	peek->mapping = mapping;
	busguard_add(&peek->guard, mapping, size_bytes);
}

void peek_close(struct peek *peek)
{
	if (!peek->mapping)
		return;
	busguard_remove(&peek->guard);
	munmap(peek->mapping, peek->guard.len);
	peek->mapping = NULL;
}

static bool faulted_lately(struct peek *peek)
{
	long before = peek->major_faults;
	struct rusage usage;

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

void peek_prefetch(const struct peek *peek, uint64_t offset, size_t len)
{
	if (!peek->mapping || peek->probing_reads)
		return;
	for (size_t at = 0; at < len; at += 64)
		__builtin_prefetch(peek->mapping + offset + at, 0, 2);
}

bool peek_has_failed(const struct peek *peek)
{
	return peek->guard.tripped && peek->mapping;
}

const void *peek_block(struct peek *peek, uint64_t offset, uint64_t *sum)
{
	const void *block;

	if (peek_has_failed(peek)) {
		peek_close(peek);
		peek->probing_reads = PROBING_READS;
	}
	if (!peek->probing_reads && ++peek->unchecked_reads % READS_PER_FAULT_CHECK == 0 &&
	    faulted_lately(peek))
		peek->probing_reads = PROBING_READS;
	block = peek->probing_reads ? peek_by_probing(peek, offset) : peek->mapping + offset;
	if (!block)
		return NULL;
	*sum = offset == peek->last_offset + BLOCK_BYTES ? checksum_streaming(block, BLOCK_BYTES)
							 : checksum(block, BLOCK_BYTES);
	peek->last_offset = offset;
	return block;
}
