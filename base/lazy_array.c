/*
 * The head of the array is on small pages, so that a little use costs little. The rest is on huge pages, to
 * spare TLB misses. In a virtual machine whose memory is backed lazily, the first touch of a huge page can
 * hold up the loop for 20 ms, so a worker faults each one in when the use comes near it.
 */
#include "base/lazy_array.h"

#include <sys/mman.h>

#include "base/mem.h"
#include "base/slab.h"

/* Beyond this, a partly used huge page adds less than half to the array's cost. */
#define HEAD_BYTES (2 * HUGE_PAGE_BYTES)
/* The arrays grow by some megabytes a second, so this gives the worker tens of milliseconds. */
#define NEAR_BYTES (HUGE_PAGE_BYTES / 8)
enum {
	LINE_BYTES = 64
};

struct prefault {
	struct work work;
	uint8_t *page;
};

void *lazy_array_init(struct lazy_array *array, struct loop *loop, size_t len)
{
	size_t alignment = len > HEAD_BYTES ? HUGE_PAGE_BYTES : LINE_BYTES;
	uint8_t *memory = mem_zalloc(len + alignment, 1);

	*array = (struct lazy_array){ .bytes = memory + -(uintptr_t)memory % alignment,
				      .len = len,
				      .loop = loop,
				      .is_used = mem_zalloc(len / HUGE_PAGE_BYTES + 1, sizeof(bool)) };
	if (len > HEAD_BYTES) {
		madvise(array->bytes, HEAD_BYTES, MADV_NOHUGEPAGE);
		madvise(array->bytes + HEAD_BYTES, len - HEAD_BYTES, MADV_HUGEPAGE);
	}
	return array->bytes;
}

static void prefault_run(struct work *work)
{
	mem_prefault(container_of(work, struct prefault, work)->page, 1);
}

static void prefault_done(struct work *work)
{
	free(container_of(work, struct prefault, work));
}

static void use_huge_page(struct lazy_array *array, size_t offset)
{
	size_t page = offset / HUGE_PAGE_BYTES, start = page * HUGE_PAGE_BYTES;
	struct prefault *prefault;

	if (offset < HEAD_BYTES || offset >= array->len || array->is_used[page])
		return;
	array->is_used[page] = true;
	array->used_bytes += MIN(HUGE_PAGE_BYTES, array->len - start);
	prefault = NEW(struct prefault);
	*prefault = (struct prefault){ { .run = prefault_run, .done = prefault_done }, array->bytes + start };
	loop_offload(array->loop, &prefault->work, WORK_BLOCKING);
}

void lazy_array_use(struct lazy_array *array, size_t offset)
{
	if (offset < HEAD_BYTES && offset >= array->head_used_bytes) {
		array->used_bytes += offset + 1 - array->head_used_bytes;
		array->head_used_bytes = offset + 1;
	}
	use_huge_page(array, offset);
	use_huge_page(array, offset + NEAR_BYTES);
	use_huge_page(array, offset - MIN(offset, NEAR_BYTES));
}
