/* Each page is one ranged request, which follows a forwarding object if the pack has been compacted. */
#include "blkd/copy/copied_pages.h"

#include "blkd/schema/forward.h"

enum {
	GET_TRIES = 6 /* as for every other read, to get past damage in transit and repeated compaction */
};

static void decode(const struct buf *bytes, const struct keyring *keyring, struct copied_page *out)
{
	struct frame frame;

	if (frame_decode(bytes->data, bytes->len, keyring, &frame, NULL) < 0)
		return;
	if (frame.is_blob && frame_find(&frame, out->ptr.addr) == 0 && (frame.key_id || !out->ptr.sealed) &&
	    page_decode(frame.data, frame.len, out->level, &out->page, NULL) == 0) {
		out->page->addr = out->ptr.addr;
		origin_decode(reader_of(frame.data + frame.len, frame.note_len), out->level, &out->origin);
	}
	mem_free(frame.data);
}

static int follow_forward(struct bucket *bucket, const struct block_ptr *ptr, struct block_ptr *where,
			  struct err *err)
{
	struct forward forward = { 0 };
	int rc = forward_get(bucket, pack_of(ptr->addr), &forward, err);
	const struct forward_entry *entry = rc == 0 ? forward_find(&forward, ptr->offset) : NULL;

	if (entry)
		*where = entry->to;
	free(forward.entries.items);
	return rc;
}

int copied_page_read(struct bucket *bucket, const struct keyring *keyring, struct copied_page *out,
		     struct err *err)
{
	struct block_ptr where = out->ptr;
	int rc = 0;

	for (int tries = 0; tries < GET_TRIES && rc == 0 && !out->page; tries++) {
		struct object_key key = pack_key(PACKS_PREFIX, pack_of(where.addr));
		struct store_request get = { STORE_GET, key.text, where.offset, where.len };
		AUTO_REPLY struct store_reply reply = { 0 };

		rc = bucket_call(bucket, &get, BUCKET_DEMAND, &reply, err);
		if (rc == 0)
			decode(&reply.body, keyring, out);
		else if (rc == -ENOENT)
			rc = follow_forward(bucket, &out->ptr, &where, err);
	}
	return rc == -ENOENT || rc == -ERANGE || rc == -EBADMSG ? 0 : rc;
}

static uint64_t addr_hash(struct block_addr addr)
{
	return hash_u64(addr.node ^ addr.number);
}

static size_t cost_bytes(const struct copied_page *copied)
{
	return sizeof(*copied) + (copied->page ? page_memory_bytes(copied->page) : 0) +
	       (copied->origin.page ? page_memory_bytes(copied->origin.page) : 0);
}

static struct copied_page *enter(struct copied_pages *pages, struct block_ptr ptr, int level)
{
	struct copied_page *copied = NEW(struct copied_page);

	copied->ptr = ptr;
	copied->level = level;
	table_add(&pages->by_addr, &copied->by_addr, addr_hash(ptr.addr));
	return copied;
}

static void discard(struct copied_pages *pages, struct copied_page *copied)
{
	if (link_is_listed(&copied->link))
		pages->memory_bytes -= cost_bytes(copied);
	link_remove(&copied->link);
	table_remove(&pages->by_addr, &copied->by_addr);
	free(copied->page);
	free(copied->origin.page);
	free(copied);
}

/* The page itself always stays, however small the budget is. */
static void admit(struct copied_pages *pages, struct copied_page *copied)
{
	if (copied->origin.key_id != pages->key_id) {
		free(copied->origin.page);
		copied->origin = (struct origin){ 0 };
	}
	while (pages->memory_bytes && pages->memory_bytes + cost_bytes(copied) > pages->memory_max_bytes)
		discard(pages, list_first(&pages->by_use, struct copied_page, link));
	pages->memory_bytes += cost_bytes(copied);
	list_push(&pages->by_use, &copied->link);
}

static struct copied_page *look_up(const struct copied_pages *pages, struct block_addr addr, int level)
{
	uint64_t hash = addr_hash(addr);

	table_each(copied, &pages->by_addr, hash, struct copied_page, by_addr) {
		if (addr_equal(copied->ptr.addr, addr) && copied->level == level)
			return copied;
	}
	return NULL;
}

int copied_pages_get(struct copied_pages *pages, struct block_ptr ptr, int level,
		     const struct copied_page **out, struct err *err)
{
	struct copied_page *copied;

	*out = NULL;
	if (!ptr_is_stored(&ptr))
		return 0;
	/* All readers serve one command and share its deadline, so this wait needs none. */
	while ((copied = look_up(pages, ptr.addr, level)) && !link_is_listed(&copied->link))
		fiber_wait(&pages->loaded);
	if (copied) {
		link_remove(&copied->link);
		list_push(&pages->by_use, &copied->link);
	} else {
		int rc = copied_page_read(pages->bucket, pages->keyring, copied = enter(pages, ptr, level),
					  err);

		waitq_wake(&pages->loaded);
		if (rc < 0) {
			discard(pages, copied);
			return rc;
		}
		admit(pages, copied);
	}
	*out = copied->page ? copied : NULL;
	return 0;
}

int copied_pages_find(struct copied_pages *pages, struct map_root map, unsigned level, uint64_t block,
		      const struct copied_page **out, struct err *err)
{
	*out = NULL;
	if (level >= map.height || block >> level_shift(map.height))
		return 0;
	for (unsigned at = map.height - 1U;; at--) {
		int rc = copied_pages_get(pages, map.ptr, (int)at, out, err);

		if (!*out || at == level)
			return rc;
		map.ptr = page_entry((*out)->page, (block >> level_shift(at)) % level_entries(at));
	}
}

void copied_pages_add(struct copied_pages *pages, struct block_ptr ptr, struct page *page,
		      const struct origin *origin)
{
	struct copied_page *copied = enter(pages, ptr, page->level);

	page->addr = ptr.addr;
	copied->page = page;
	copied->origin = *origin;
	admit(pages, copied);
}

void copied_pages_free(struct copied_pages *pages)
{
	while (!list_is_empty(&pages->by_use))
		discard(pages, list_first(&pages->by_use, struct copied_page, link));
	table_free(&pages->by_addr);
}
