/* Each chunk is a mapping that is aligned to its size, so an object's address leads to its chunk. */
#include "base/slab.h"

#include <sys/mman.h>

#include "base/check.h"
#include "base/mem.h"

#ifdef __SANITIZE_ADDRESS__
#define USES_CHUNKS false /* chunks would hide a use after free */
#else
#define USES_CHUNKS true
#endif

/* The header at the start of each chunk. */
struct chunk {
	struct link link;
	void *spare;
	size_t untouched_at;
	size_t used_count;
};

static bool is_paged(const struct slab *slab)
{
	return slab->object_bytes % 4096 == 0;
}

static void chunk_add(struct slab *slab)
{
	struct chunk *chunk = mem_map_aligned(slab->chunk_bytes);

	if (slab->chunk_bytes >= HUGE_PAGE_BYTES && !slab->on_small_pages)
		madvise(chunk, slab->chunk_bytes, MADV_HUGEPAGE);
	chunk->untouched_at = is_paged(slab) ? 4096 : sizeof(*chunk);
	list_push(&slab->with_room, &chunk->link);
	slab->empty_count++;
}

void *slab_take(struct slab *slab)
{
	struct chunk *chunk;
	void *object;

	if (!USES_CHUNKS)
		return is_paged(slab) ? mem_alloc_pages(slab->object_bytes) : mem_alloc(slab->object_bytes);
	while (!(chunk = list_first(&slab->with_room, struct chunk, link)))
		chunk_add(slab);
	object = chunk->spare;
	if (object) {
		chunk->spare = *(void **)object;
	} else {
		object = (uint8_t *)chunk + chunk->untouched_at;
		chunk->untouched_at += slab->object_bytes;
	}
	slab->empty_count -= chunk->used_count++ == 0;
	if (!chunk->spare && chunk->untouched_at + slab->object_bytes > slab->chunk_bytes)
		link_remove(&chunk->link);
	return object;
}

void slab_give(struct slab *slab, void *object)
{
	struct chunk *chunk = (void *)((uint8_t *)object - ((uintptr_t)object & (slab->chunk_bytes - 1)));

	if (!USES_CHUNKS) {
		free(object);
		return;
	}
	ASSERT(chunk->used_count > 0);
	*(void **)object = chunk->spare;
	chunk->spare = object;
	if (!link_is_listed(&chunk->link))
		list_push_front(&slab->with_room, &chunk->link);
	if (--chunk->used_count)
		return;
	link_remove(&chunk->link);
	if (slab->empty_count == slab->empty_max) {
		munmap(chunk, slab->chunk_bytes);
		return;
	}
	slab->empty_count++;
	list_push(&slab->with_room, &chunk->link);
}
