/*
 * The page cache. Map pages are kept in memory within a budget. One that is not there is loaded from RocksDB,
 * or else fetched. Everything here belongs to the thread of the loop that called pages_open, except
 * that the readers of its `grace` may call pages_find and pages_prefetch.
 *
 * A page stays in memory until the loop's turn ends. To use one for longer, such as across a wait, take a
 * reference.
 */
#pragma once

#include "base/grace.h"
#include "blkd/pack/fetch.h"
#include "blkd/schema/page.h"
#include "cache/meta.h"

struct pages;

struct page_waiter {
	/* Runs once, after pages_load has returned, with either a page or an error. */
	void (*done)(struct page_waiter *waiter, struct page *page, const struct err *err);
	const void *owner;
	bool is_missing;	      /* as in a fetch_waiter */
	struct page_request *request; /* the page cache's; NULL at first */
};

/* Waits for RocksDB, which will keep between one and two times disk_budget of pages. */
struct pages *pages_open(struct meta *meta, struct fetcher *fetcher, struct grace *grace,
			 uint64_t memory_budget, uint64_t disk_budget);
uint64_t pages_memory_bytes(const struct pages *pages);
/* How many of the wanted pages of this level one task may reference or load at once, within the budget. */
size_t pages_at_once(const struct pages *pages, unsigned level, size_t wanted);

/*
 * Returns the page if it is in memory, and otherwise NULL. It takes no reference. Another thread may miss a
 * page that is there, and may use one only until its callback returns.
 */
struct page *pages_find(struct pages *pages, const struct block_ptr *ptr, int level);
/* Has the CPU prefetch the page's header, which pages_find and leaf_prefetch_entry read. It does no I/O. */
void pages_prefetch(const struct pages *pages, const struct block_ptr *ptr);
/*
 * Starts loading a page that is not in memory. With no waiter, it is pages_load_ahead for the fiber's owner.
 */
void pages_load(struct pages *pages, const struct block_ptr *ptr, int level, enum bucket_priority priority,
		struct page_waiter *waiter);
/* Starts loading a page that nobody waits for yet. The load is given up if the store fails. */
void pages_load_ahead(struct pages *pages, const struct block_ptr *ptr, int level,
		      enum bucket_priority priority, const void *owner);
/* Makes sure that done will not run. It is harmless if the waiter is not waiting. */
void page_cancel(struct page_waiter *waiter);
/* Yields the page, with a reference that the caller releases. May wait, until the fiber's deadline. */
int pages_get(struct pages *pages, const struct block_ptr *ptr, int level, struct page **out,
	      struct err *err);
/* As pages_get, but fails with -ENOENT in place of -EBADMSG if the store certainly lacks the page. */
int pages_get_if_present(struct pages *pages, const struct block_ptr *ptr, int level, struct page **out,
			 struct err *err);
/* Takes ownership of a page that the caller has made, and saves its encoded form in RocksDB. */
void pages_add(struct pages *pages, struct page *page, const struct buf *encoded);
/* Adds a page of a map from its verified bytes, unless it is in memory already or is malformed. */
void pages_add_copy(struct pages *pages, struct block_addr addr, const uint8_t *bytes, size_t len);
/* Says that a newer map has replaced this page. It leaves memory within seconds, unless it is still used. */
void pages_set_replaced(struct pages *pages, struct block_addr addr);

static inline void page_decref(struct page *page)
{
	if (!page)
		return;
	ASSERT(page->refcount > 0);
	page->refcount--;
}
