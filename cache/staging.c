/* Each block is a slab object of its own, so a write that has to wait ties up only its own size. */
#include "cache/staging.h"

#include "base/mem.h"
#include "base/shared.h"

enum {
	IDLE_CHUNKS_MAX = 4 /* 8 MiB, which a guest that streams large writes would need again at once */
};

void stager_init(struct stager *stager, struct loop *loop, uint64_t max_bytes, const struct disk *disk)
{
	*stager = (struct stager){ loop, SLAB_OF(BLOCK_BYTES, HUGE_PAGE_BYTES, IDLE_CHUNKS_MAX),
				   .max_bytes = max_bytes };
	stager->blocks.on_small_pages = disk_can_peek(disk) || max_bytes < HUGE_PAGES_BUDGET_MIN;
}

/* The last block goes first, so that the slab hands out adjacent blocks in rising order again. */
static void staged_free(struct task *task)
{
	struct staged *staged = container_of(task, struct staged, freer);
	struct stager *stager = staged->stager;

	for (size_t i = staged->count; i--;)
		slab_give(&stager->blocks, staged->blocks[i].data);
	SHARED_STORE(stager->bytes, stager->bytes - staged->count * BLOCK_BYTES);
	free(staged);
}

struct staged *stager_copy(struct stager *stager, struct iov_cursor from, size_t count)
{
	struct staged *staged;

	ASSERT_ON_LOOP(stager->loop);
	if (stager->bytes + count * BLOCK_BYTES > stager->max_bytes)
		return NULL;
	SHARED_ADD(stager->bytes, count * BLOCK_BYTES);
	staged = mem_alloc(sizeof(*staged) + count * sizeof(staged->blocks[0]));
	*staged = (struct staged){ stager, 1, { .run = staged_free }, count };
	for (size_t i = 0; i < count; i++) {
		uint8_t *data = slab_take(&stager->blocks);

		staged->blocks[i] =
			(struct staged_block){ data, iov_gather_summed(&from, i * BLOCK_BYTES, data) };
	}
	return staged;
}

void staged_decref(struct staged *staged)
{
	if (!staged || --staged->refcount > 0)
		return;
	if (loop_allows_this_thread(staged->stager->loop))
		staged_free(&staged->freer);
	else
		loop_post(staged->stager->loop, &staged->freer);
}
