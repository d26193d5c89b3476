/* Each pack has one place in the cache, and replaces whatever was there. */
#include "blkd/pack/forward_cache.h"

#include "base/check.h"

static size_t place_of(struct pack_id pack)
{
	return pack_hash(pack) % FORWARDS_CACHED;
}

struct block_ptr forward_cache_locate(const struct forward_cache *cache, const struct block_ptr *ptr)
{
	struct pack_id pack = pack_of(ptr->addr);
	const struct known_forward *known = &cache->known[place_of(pack)];
	const struct forward_entry *entry =
		pack_equal(known->pack, pack) ? forward_find(&known->forward, ptr->offset) : NULL;

	return entry ? entry->to : *ptr;
}

int forward_cache_learn(struct forward_cache *cache, struct bucket *bucket, struct pack_id pack)
{
	struct known_forward *known = &cache->known[place_of(pack)];
	struct forward forward = { 0 };
	int rc = forward_get(bucket, pack, &forward, NULL);

	if (is_unanswered(rc))
		return rc;
	if (rc < 0)
		forward.entries.len = 0;
	else
		COVER("a reader followed a compacted pack");
	free(known->forward.entries.items);
	*known = (struct known_forward){ pack, forward };
	return rc == -ENOENT ? 0 : rc;
}
