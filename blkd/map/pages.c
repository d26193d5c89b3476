/*
 * Memory is evicted by CLOCK. RocksDB has two generations of pages: a page that is used is saved again into
 * the current one, and when that is full the older one is dropped whole. So dead pages need no tracking.
 *
 * A lookup never waits for RocksDB's writes, so it may miss a page that was evicted before it was written. It
 * then asks the store, and looks in RocksDB again once the writes are done, in case the store is down.
 */
#include "blkd/map/pages.h"

#include "base/check.h"
#include "base/checksum.h"

enum {
	LOOKUPS_AT_ONCE = 32,  /* pages in one call to RocksDB, which share a hand-off to a worker */
	LOOKUP_FIBERS_MAX = 4, /* such calls at once, so that a slow one does not delay all others */
	SAVES_AT_ONCE = 32,    /* pages that are encoded in one go on the loop's thread */
	TASK_SHARE = 6,	    /* one task may use a sixth of the budget, so several fit beside guests' reads */
	TASK_PAGES_MIN = 8, /* but a tiny budget must not reduce a task to one page at a time */
	VISITS_PER_TURN = 2048, /* pages that eviction looks at before it lets guests have a turn */
	/* malloc's header and rounding, and the table's buckets. That is much beside a leaf of few runs. */
	PAGE_OVERHEAD_BYTES = 32,
};
/* A replaced page is freed if it goes unused this long, which gives readers time to move to the new map. */
#define SWEEP_GAP_NS (2 * NS_PER_S)

/* The search for one page, first in RocksDB and then in the store. It is given up with its last request. */
struct load {
	struct table_link by_addr;
	struct link queued; /* for a lookup in RocksDB */
	struct pages *pages;
	struct block_ptr ptr;
	int level;
	struct list requests;
	bool is_fetching, is_ending;
};

/* One caller's interest in a load. Each fetches in its owner's name, and the fetcher merges the fetches. */
struct page_request {
	struct link link;
	struct load *load;
	struct page_waiter *waiter; /* NULL if the page is loaded ahead */
	struct fetch_waiter fetch;
};

struct pages {
	struct loop *loop;
	struct meta *meta;
	struct fetcher *fetcher;
	struct table resident, loads;
	/* Each page in memory is in one of these lists. */
	struct list clock, replaced, sweeping, unsaved;
	/* Loads that wait: for a lookup, for RocksDB's writes to be drained, and for the drain under way. */
	struct list lookups, second_lookups, draining;
	/* The pages of the first written_evictions evictions are certainly in RocksDB. */
	uint64_t evictions, written_evictions;
	bool is_draining, is_sweeping;
	uint64_t memory_bytes, memory_budget;
	uint64_t evicted_bytes; /* of pages that wait for a grace period */
	struct waitq freed;
	uint64_t generation, generation_bytes, disk_budget;
	unsigned lookup_fibers;
	size_t visits_left; /* before eviction gives up, since every page may be referenced */
	struct task maintenance;
};

static uint64_t addr_hash(struct block_addr addr)
{
	return hash_u64(addr.node ^ addr.number);
}

static size_t cost_bytes(const struct page *page)
{
	return page_memory_bytes(page) + PAGE_OVERHEAD_BYTES;
}

static struct meta_key page_key(uint64_t generation, struct block_addr addr)
{
	return meta_key_of(META_PAGE, generation, addr.node, addr.number);
}

static void save_generation(struct pages *pages)
{
	AUTO_BUF struct buf value = { 0 };

	buf_put_u64(&value, pages->generation);
	buf_put_u64(&value, pages->generation_bytes);
	meta_put(pages->meta, meta_key_of(META_PAGE_STATE, 0, 0, 0), value.data, value.len);
}

static void save(struct pages *pages, struct page *page, const uint8_t *encoded, size_t len)
{
	AUTO_BUF struct buf value = { 0 };

	if (pages->generation_bytes > pages->disk_budget) {
		COVER("a generation of map pages was dropped");
		meta_delete_range(pages->meta, meta_key_of(META_PAGE, 0, 0, 0),
				  meta_key_of(META_PAGE, pages->generation, 0, 0));
		SHARED_ADD(pages->generation, 1);
		pages->generation_bytes = 0;
	}
	buf_put_u64(&value, checksum_seeded(encoded, len, addr_hash(page->addr)));
	buf_put(&value, encoded, len);
	meta_put(pages->meta, page_key(pages->generation, page->addr), value.data, value.len);
	SHARED_STORE(page->saved_in, pages->generation);
	pages->generation_bytes += value.len + sizeof(struct meta_key);
	save_generation(pages);
}

static void list_for_eviction(struct pages *pages, struct page *page)
{
	list_push(page->is_replaced ? &pages->replaced : &pages->clock, &page->link);
}

static void free_evicted(void *arg, void *page)
{
	struct pages *pages = arg;

	pages->evicted_bytes -= cost_bytes(page);
	free(page);
	waitq_wake(&pages->freed);
}

/* Frees a page that is in no list, unless it is referenced or has been used since it was last looked at. */
static void evict_if_unused(struct pages *pages, struct page *page)
{
	if (page->refcount || SHARED_LOAD(page->used)) {
		SHARED_STORE(page->used, false);
		list_for_eviction(pages, page);
		return;
	}
	ASSERT(!page->is_unsaved && pages->memory_bytes >= cost_bytes(page));
	pages->memory_bytes -= cost_bytes(page);
	pages->evictions++;
	table_remove(&pages->resident, &page->by_addr);
	pages->evicted_bytes += cost_bytes(page);
	grace_defer(pages->resident.grace, free_evicted, pages, page);
}

static void evict(struct pages *pages)
{
	/* Two turns of the clock: the first may do nothing but clear the pages' `used`. */
	if (!pages->visits_left)
		pages->visits_left = 2 * pages->resident.len;
	for (size_t visits = 0; pages->visits_left && pages->memory_bytes > pages->memory_budget;
	     pages->visits_left--) {
		struct list *from = list_is_empty(&pages->replaced) ? &pages->clock : &pages->replaced;
		struct page *page;

		if (visits++ == VISITS_PER_TURN) {
			loop_defer(pages->loop, &pages->maintenance);
			return;
		}
		page = list_pop(from, struct page, link);
		if (!page)
			break;
		/*
		 * A replaced page that is spared joins the clock. Otherwise this loop would never get beyond
		 * it.
		 */
		page->is_replaced = false;
		evict_if_unused(pages, page);
	}
	pages->visits_left = 0;
}

static void sweeper(void *arg)
{
	struct pages *pages = arg;

	while (!list_is_empty(&pages->replaced)) {
		struct page *page;

		list_splice(&pages->sweeping, &pages->replaced);
		for (size_t steps = 1; (page = list_pop(&pages->sweeping, struct page, link)); steps++) {
			evict_if_unused(pages, page);
			if (steps % VISITS_PER_TURN == 0)
				fiber_yield();
		}
		fiber_sleep(SWEEP_GAP_NS);
	}
	pages->is_sweeping = false;
}

/* The page counts as used, so that it outlasts the first sweep: readers have yet to move to the new map. */
void pages_set_replaced(struct pages *pages, struct block_addr addr)
{
	uint64_t hash = addr_hash(addr);

	table_each(page, &pages->resident, hash, struct page, by_addr) {
		if (!addr_equal(page->addr, addr))
			continue;
		page->is_replaced = true;
		SHARED_STORE(page->used, true);
		if (page->is_unsaved)
			continue;
		link_remove(&page->link);
		list_for_eviction(pages, page);
	}
	if (!pages->is_sweeping)
		fiber_start(pages->loop, sweeper, pages);
	pages->is_sweeping = true;
}

static void maintenance_run(struct task *task)
{
	struct pages *pages = container_of(task, struct pages, maintenance);

	for (int i = 0; i < SAVES_AT_ONCE && !list_is_empty(&pages->unsaved); i++) {
		struct page *page = list_pop(&pages->unsaved, struct page, link);
		AUTO_BUF struct buf encoded = { 0 };

		page_encode(&encoded, page);
		save(pages, page, encoded.data, encoded.len);
		page->is_unsaved = false;
		list_for_eviction(pages, page);
	}
	if (!list_is_empty(&pages->unsaved))
		loop_defer(pages->loop, task);
	evict(pages);
}

/*
 * Records a use of the page, and has it saved again if RocksDB's current generation lacks it. Only the page
 * cache's thread can do the latter, so on another it returns false instead.
 */
static bool touch(struct pages *pages, struct page *page)
{
	if (!SHARED_LOAD(page->used))
		SHARED_STORE(page->used, true);
	if (SHARED_LOAD(page->saved_in) == SHARED_LOAD(pages->generation))
		return true;
	if (!loop_allows_this_thread(pages->loop))
		return false;
	SHARED_STORE(page->saved_in, pages->generation);
	page->is_unsaved = true;
	link_remove(&page->link);
	list_push(&pages->unsaved, &page->link);
	loop_defer(pages->loop, &pages->maintenance);
	return true;
}

static void admit(struct pages *pages, struct page *page)
{
	table_add(&pages->resident, &page->by_addr, addr_hash(page->addr));
	list_push(&pages->clock, &page->link);
	pages->memory_bytes += cost_bytes(page);
	touch(pages, page);
	if (pages->memory_bytes > pages->memory_budget)
		loop_defer(pages->loop, &pages->maintenance);
}

void pages_add(struct pages *pages, struct page *page, const struct buf *encoded)
{
	ASSERT_ON_LOOP(pages->loop);
	save(pages, page, encoded->data, encoded->len);
	admit(pages, page);
}

void pages_add_copy(struct pages *pages, struct block_addr addr, const uint8_t *bytes, size_t len)
{
	int level = page_peek_level(bytes, len);
	struct page *page;

	if (level >= MAP_HEIGHT_MAX || pages_find(pages, &(struct block_ptr){ .addr = addr }, level) ||
	    page_decode(bytes, len, level, &page, NULL) < 0)
		return;
	page->addr = addr;
	save(pages, page, bytes, len);
	admit(pages, page);
}

void pages_prefetch(const struct pages *pages, const struct block_ptr *ptr)
{
	uintptr_t page = (uintptr_t)table_bucket(&pages->resident, addr_hash(ptr->addr));

	/* The header lies on two or three of the CPU's cache lines. */
	page -= offsetof(struct page, by_addr);
	__builtin_prefetch((const void *)page);
	__builtin_prefetch((const void *)(page + sizeof(struct page) / 2));
	__builtin_prefetch((const void *)(page + sizeof(struct page) - 1));
}

struct page *pages_find(struct pages *pages, const struct block_ptr *ptr, int level)
{
	uint64_t hash = addr_hash(ptr->addr);

	table_each(page, &pages->resident, hash, struct page, by_addr) {
		if (addr_equal(page->addr, ptr->addr) && page->level == level)
			return touch(pages, page) ? page : NULL;
	}
	return NULL;
}

static struct load *load_find(const struct pages *pages, struct block_addr addr, int level)
{
	uint64_t hash = addr_hash(addr);

	table_each(load, &pages->loads, hash, struct load, by_addr) {
		if (addr_equal(load->ptr.addr, addr) && load->level == level)
			return load;
	}
	return NULL;
}

static void request_free(struct page_request *request)
{
	if (request->waiter)
		request->waiter->request = NULL;
	fetch_cancel(&request->fetch);
	link_remove(&request->link);
	free(request);
}

/* Answers every request. They are taken one at a time, as a callback may cancel any other waiter. */
static void load_end(struct load *load, struct page *page, const struct err *err, bool is_missing)
{
	struct page_request *request;

	load->is_ending = true;
	table_remove(&load->pages->loads, &load->by_addr);
	link_remove(&load->queued);
	if (page)
		admit(load->pages, page);
	while ((request = list_pop(&load->requests, struct page_request, link))) {
		struct page_waiter *waiter = request->waiter;

		request_free(request);
		if (waiter) {
			waiter->is_missing = is_missing;
			waiter->done(waiter, page, err);
		}
	}
	free(load);
}

static void request_withdraw(struct page_request *request)
{
	struct load *load = request->load;

	request_free(request);
	if (list_is_empty(&load->requests) && !load->is_ending)
		load_end(load, NULL, NULL, false);
}

void page_cancel(struct page_waiter *waiter)
{
	if (waiter->request)
		request_withdraw(waiter->request);
}

static void request_fetched(struct fetch_waiter *fetch, const struct frame *frame, int item,
			    const struct err *err)
{
	struct page_request *request = container_of(fetch, struct page_request, fetch);
	struct load *load = request->load;
	struct page *page;
	struct err malformed;

	if (item == -EAGAIN && fetch->is_hint) {
		request_withdraw(request);
	} else if (item < 0) {
		load_end(load, NULL, err, fetch->is_missing);
	} else if (page_decode(frame->data, frame->len, load->level, &page, &malformed) < 0) {
		load_end(load, NULL, &malformed, false);
	} else {
		page->addr = load->ptr.addr;
		save(load->pages, page, frame->data, frame->len);
		load_end(load, page, NULL, false);
	}
}

/* Ends the load with a value from RocksDB. Returns false if the value is absent or damaged. */
static bool load_saved(struct load *load, const struct buf *value, uint64_t generation)
{
	struct reader in = reader_of(value->data, value->len);
	uint64_t sum = read_u64(&in);
	struct page *page;

	if (in.bad || sum != checksum_seeded(in.at, in.left, addr_hash(load->ptr.addr)) ||
	    page_decode(in.at, in.left, load->level, &page, NULL) < 0)
		return false;
	COVER("a map page came from RocksDB");
	page->addr = load->ptr.addr;
	page->saved_in = generation;
	load_end(load, page, NULL, false);
	return true;
}

static void start_lookup_fiber(struct pages *pages);

/* Waits for RocksDB's writes, and then queues the loads that missed for a second lookup. */
static void drainer(void *arg)
{
	struct pages *pages = arg;

	while (!list_is_empty(&pages->second_lookups)) {
		uint64_t evictions = pages->evictions;

		list_splice(&pages->draining, &pages->second_lookups);
		meta_drain(pages->meta);
		pages->written_evictions = evictions;
		list_splice(&pages->lookups, &pages->draining);
		start_lookup_fiber(pages);
	}
	pages->is_draining = false;
}

static void load_missed(struct load *load, bool may_be_unwritten)
{
	struct pages *pages = load->pages;

	if (load->is_fetching)
		return;
	load->is_fetching = true;
	list_each(request, &load->requests, struct page_request, link)
		fetch_submit(pages->fetcher, &request->fetch);
	if (!may_be_unwritten)
		return;
	list_push(&pages->second_lookups, &load->queued);
	if (!pages->is_draining)
		fiber_start(pages->loop, drainer, pages);
	pages->is_draining = true;
}

static void look_up_some(struct pages *pages)
{
	struct block_addr addrs[LOOKUPS_AT_ONCE];
	int levels[LOOKUPS_AT_ONCE];
	struct meta_key keys[2 * LOOKUPS_AT_ONCE];
	struct buf values[2 * LOOKUPS_AT_ONCE] = { 0 };
	uint64_t generation = pages->generation;
	bool may_be_unwritten = pages->evictions != pages->written_evictions;
	struct load *load;
	size_t count = 0;

	for (; count < LOOKUPS_AT_ONCE && (load = list_pop(&pages->lookups, struct load, queued)); count++) {
		addrs[count] = load->ptr.addr;
		levels[count] = load->level;
		keys[2 * count] = page_key(generation, load->ptr.addr);
		keys[2 * count + 1] = page_key(generation - 1, load->ptr.addr);
	}
	meta_get(pages->meta, keys, values, 2 * count);
	for (size_t i = 0; i < count; i++) {
		/*
		 * The load may have ended during the wait, and another for the same page may be queued in its
		 * place.
		 */
		load = load_find(pages, addrs[i], levels[i]);
		if (load && !link_is_listed(&load->queued) && !load_saved(load, &values[2 * i], generation) &&
		    !load_saved(load, &values[2 * i + 1], generation - 1))
			load_missed(load, may_be_unwritten);
		buf_free(&values[2 * i]);
		buf_free(&values[2 * i + 1]);
	}
}

/*
 * While a queue thread is stuck, eviction frees nothing. So loads wait once the evicted pages have filled the
 * quarter of the memory that is outside the budget.
 */
static void lookup_fiber(void *arg)
{
	struct pages *pages = arg;

	while (!list_is_empty(&pages->lookups)) {
		if (pages->evicted_bytes > pages->memory_budget / 3)
			fiber_wait(&pages->freed);
		else
			look_up_some(pages);
	}
	pages->lookup_fibers--;
}

static void start_lookup_fiber(struct pages *pages)
{
	if (pages->lookup_fibers == LOOKUP_FIBERS_MAX)
		return;
	pages->lookup_fibers++;
	fiber_start(pages->loop, lookup_fiber, pages);
}

static void request_page(struct pages *pages, const struct block_ptr *ptr, int level,
			 enum bucket_priority priority, const void *owner, struct page_waiter *waiter)
{
	struct load *load = load_find(pages, ptr->addr, level);
	struct page_request *request = NEW(struct page_request);

	ASSERT_ON_LOOP(pages->loop);
	if (!load) {
		load = NEW(struct load);
		*load = (struct load){ .pages = pages, .ptr = *ptr, .level = level };
		table_add(&pages->loads, &load->by_addr, addr_hash(ptr->addr));
		list_push(&pages->lookups, &load->queued);
		start_lookup_fiber(pages);
	}
	*request = (struct page_request){ .load = load,
					  .waiter = waiter,
					  .fetch = { request_fetched, load->ptr, priority, .owner = owner,
						     .is_hint = !waiter } };
	list_push(&load->requests, &request->link);
	if (waiter)
		waiter->request = request;
	if (load->is_fetching)
		fetch_submit(pages->fetcher, &request->fetch);
}

void pages_load_ahead(struct pages *pages, const struct block_ptr *ptr, int level,
		      enum bucket_priority priority, const void *owner)
{
	if (!load_find(pages, ptr->addr, level))
		request_page(pages, ptr, level, priority, owner, NULL);
}

void pages_load(struct pages *pages, const struct block_ptr *ptr, int level, enum bucket_priority priority,
		struct page_waiter *waiter)
{
	if (waiter)
		request_page(pages, ptr, level, priority, waiter->owner, waiter);
	else
		pages_load_ahead(pages, ptr, level, priority, fiber_owner());
}

struct getter {
	struct page_waiter waiter;
	struct latch latch;
	struct page *page;
	struct err *err;
};

static void getter_done(struct page_waiter *waiter, struct page *page, const struct err *err)
{
	struct getter *getter = container_of(waiter, struct getter, waiter);

	getter->page = page;
	if (page)
		page->refcount++;
	latch_open(&getter->latch,
		   page ? 0
			: err_set(getter->err, waiter->is_missing ? -ENOENT : err->code, "%s", err->text));
}

int pages_get_if_present(struct pages *pages, const struct block_ptr *ptr, int level, struct page **out,
			 struct err *err)
{
	struct getter getter = { .waiter = { getter_done, fiber_owner() }, .err = err };
	int rc;

	ASSERT_ON_FIBER();
	*out = pages_find(pages, ptr, level);
	if (*out) {
		(*out)->refcount++;
		return 0;
	}
	pages_load(pages, ptr, level, BUCKET_DEMAND, &getter.waiter);
	rc = latch_wait_until_deadline(&getter.latch, "the store", err);
	page_cancel(&getter.waiter);
	*out = getter.page;
	return rc;
}

int pages_get(struct pages *pages, const struct block_ptr *ptr, int level, struct page **out, struct err *err)
{
	int rc = pages_get_if_present(pages, ptr, level, out, err);

	if (rc == -ENOENT && err)
		err->code = -EBADMSG;
	return rc == -ENOENT ? -EBADMSG : rc;
}

uint64_t pages_memory_bytes(const struct pages *pages)
{
	return pages->memory_bytes;
}

size_t pages_at_once(const struct pages *pages, unsigned level, size_t wanted)
{
	/* A leaf's size is not known until it is loaded, so each is taken to be wholly fragmented. */
	uint64_t share =
		pages->memory_budget / TASK_SHARE / (level_entries(level) * sizeof(struct block_ptr));

	return MIN(wanted, MAX(share, TASK_PAGES_MIN));
}

struct pages *pages_open(struct meta *meta, struct fetcher *fetcher, struct grace *grace,
			 uint64_t memory_budget, uint64_t disk_budget)
{
	struct meta_key key = meta_key_of(META_PAGE_STATE, 0, 0, 0);
	struct pages *pages = NEW(struct pages);
	AUTO_BUF struct buf value = { 0 };
	struct reader in;

	*pages = (struct pages){
		.loop = fiber_loop(),
		.meta = meta,
		.fetcher = fetcher,
		.resident.grace = grace,
		/*
		 * Eviction runs only after a turn, so leave a quarter for the pages that arrive within one.
		 */
		.memory_budget = memory_budget / 4 * 3,
		.disk_budget = disk_budget,
		.maintenance.run = maintenance_run,
	};
	meta_get(meta, &key, &value, 1);
	in = reader_of(value.data, value.len);
	pages->generation = read_u64(&in);
	pages->generation += !pages->generation;
	pages->generation_bytes = read_u64(&in);
	return pages;
}
