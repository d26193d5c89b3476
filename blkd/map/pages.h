/*
 * The node's map pages: in memory within a budget, behind that in RocksDB, and behind that in the store.
 * On the loop's thread. A page stays in memory until the loop's round ends, or while it is held.
 */
#pragma once

#include "base/check.h"
#include "blkd/pack/fetch.h"
#include "blkd/schema/page.h"
#include "cache/meta.h"

struct pages;

struct page_waiter {
	/* Runs once, later, with either a page or an error. */
	void (*done)(struct page_waiter *waiter, struct page *page, const struct err *err);
	const void *owner;
	bool is_missing;	      /* as in a fetch_waiter */
	struct page_request *request; /* NULL at the start */
};

/* Waits. RocksDB keeps between one and two times disk_budget of pages. */
struct pages *pages_open(struct meta *meta, struct fetcher *fetcher, uint64_t memory_budget,
			 uint64_t disk_budget);
uint64_t pages_memory_bytes(const struct pages *pages);
/* How many of the wanted leaves one task may hold or ask for together, so that the budget holds. */
size_t pages_at_once(const struct pages *pages, size_t wanted);

/* NULL unless it is in memory. */
struct page *pages_find(struct pages *pages, const struct block_ptr *ptr, int level);
/* Prefetches for pages_find, and one entry of the page. */
void pages_prefetch(const struct pages *pages, const struct block_ptr *ptr, size_t index);
/* For a page that is not. Without a waiter it is pages_load_ahead for the fiber's owner. */
void pages_load(struct pages *pages, const struct block_ptr *ptr, int level, enum bucket_priority priority,
		struct page_waiter *waiter);
/* For a page that nobody waits for yet. The load is given up if the store fails. */
void pages_load_ahead(struct pages *pages, const struct block_ptr *ptr, int level,
		      enum bucket_priority priority, const void *owner);
/* done will not run. Does nothing to a waiter that does not wait. */
void page_cancel(struct page_waiter *waiter);
/* Waits, with the fiber's patience. The page is held. */
int pages_get(struct pages *pages, const struct block_ptr *ptr, int level, struct page **out,
	      struct err *err);
/* Likewise, but gives -ENOENT in place of -EBADMSG if the store certainly lacks the page. */
int pages_get_if_present(struct pages *pages, const struct block_ptr *ptr, int level, struct page **out,
			 struct err *err);
/* Takes a page that was just written, with its encoded form. */
void pages_add(struct pages *pages, struct page *page, const struct buf *encoded);
/* A newer map has a page in its place. It leaves memory within seconds, unless other maps keep using it. */
void pages_set_replaced(struct pages *pages, struct block_addr addr);

static inline void page_decref(struct page *page)
{
	if (!page)
		return;
	ASSERT(page->refcount > 0);
	page->refcount--;
}
