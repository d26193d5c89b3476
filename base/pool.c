/* Keeps spare objects on a stack that is linked through their first bytes. */
#include "base/pool.h"

#include "base/check.h"
#include "base/mem.h"

#ifdef __SANITIZE_ADDRESS__
#define RECYCLES false /* recycling would hide a use after free */
#else
#define RECYCLES true
#endif

void *pool_take(struct pool *pool)
{
	void *object = pool->spare;

	pool->used_count++;
	if (!object)
		return pool->object_bytes % 4096 ? mem_alloc(pool->object_bytes)
						 : mem_alloc_pages(pool->object_bytes);
	pool->spare = *(void **)object;
	pool->spare_count--;
	return object;
}

void pool_give(struct pool *pool, void *object)
{
	ASSERT(pool->used_count > 0);
	pool->used_count--;
	if (!RECYCLES || pool->spare_count == pool->spare_max) {
		free(object);
		return;
	}
	*(void **)object = pool->spare;
	pool->spare = object;
	pool->spare_count++;
}

void pool_trim(struct pool *pool)
{
	while (pool->spare) {
		void *object = pool->spare;

		pool->spare = *(void **)object;
		free(object);
	}
	pool->spare_count = 0;
}
