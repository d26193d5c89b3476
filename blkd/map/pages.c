/*
 * Memory is evicted by CLOCK. RocksDB holds two generations: pages in use are saved again into the
 * current one, and when that is full the older one is dropped whole, so dead pages need no tracking.
 */
#include "blkd/map/pages.h"

#include "base/check.h"
#include "base/checksum.h"

enum {
	LOOKUPS_AT_ONCE = 32,
	LOOKERS_MAX = 4,
	SAVES_AT_ONCE = 32,
	TASK_SHARE = 6,
	TASK_PAGES_MIN = 8,
};

struct load {
	struct table_link by_addr;
	struct link queued;
	struct pages *pages;
	int level;
	struct fetch_waiter fetch;
	struct list waiters;
};

struct pages {
	struct loop *loop;
	struct meta *meta;
	struct fetcher *fetcher;
	struct table resident, loads;
	struct list clock, unsaved, lookups;
	uint64_t memory_bytes, memory_budget;
	uint64_t generation, generation_bytes, disk_budget;
	unsigned lookers;
	struct task keeper;
};

static uint64_t addr_hash(struct block_addr addr)
{
	return hash_u64(addr.node ^ addr.number);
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
		pages->generation++;
		pages->generation_bytes = 0;
	}
	buf_put_u64(&value, checksum_seeded(encoded, len, addr_hash(page->addr)));
	buf_put(&value, encoded, len);
	meta_put(pages->meta, page_key(pages->generation, page->addr), value.data, value.len);
	page->saved_in = pages->generation;
	pages->generation_bytes += value.len + sizeof(struct meta_key);
	save_generation(pages);
}

static void evict(struct pages *pages)
{
	for (size_t turns = 2 * pages->resident.len; turns && pages->memory_bytes > pages->memory_budget;
	     turns--) {
		struct page *page = list_pop(&pages->clock, struct page, link);

		if (!page)
			return;
		if (page->holds || page->used) {
			page->used = false;
			list_push(&pages->clock, &page->link);
			continue;
		}
		pages->memory_bytes -= page_memory_bytes(page);
		table_remove(&pages->resident, &page->by_addr);
		free(page);
	}
}

static void keeper_run(struct task *task)
{
	struct pages *pages = container_of(task, struct pages, keeper);

	for (int i = 0; i < SAVES_AT_ONCE && !list_is_empty(&pages->unsaved); i++) {
		struct page *page = list_pop(&pages->unsaved, struct page, link);
		AUTO_BUF struct buf encoded = { 0 };

		page_encode(&encoded, page);
		save(pages, page, encoded.data, encoded.len);
		list_push(&pages->clock, &page->link);
	}
	if (!list_is_empty(&pages->unsaved))
		loop_defer(pages->loop, task);
	evict(pages);
}

static void touch(struct pages *pages, struct page *page)
{
	page->used = true;
	if (page->saved_in == pages->generation)
		return;
	page->saved_in = pages->generation;
	link_remove(&page->link);
	list_push(&pages->unsaved, &page->link);
	loop_defer(pages->loop, &pages->keeper);
}

static void admit(struct pages *pages, struct page *page)
{
	table_add(&pages->resident, &page->by_addr, addr_hash(page->addr));
	list_push(&pages->clock, &page->link);
	pages->memory_bytes += page_memory_bytes(page);
	touch(pages, page);
	if (pages->memory_bytes > pages->memory_budget)
		loop_defer(pages->loop, &pages->keeper);
}

void pages_add(struct pages *pages, struct page *page, const struct buf *encoded)
{
	save(pages, page, encoded->data, encoded->len);
	admit(pages, page);
}

void pages_foresee(const struct pages *pages, const struct block_ref *ref, size_t index)
{
	uintptr_t page = (uintptr_t)table_bucket(&pages->resident, addr_hash(ref->addr));

	page -= offsetof(struct page, by_addr);
	__builtin_prefetch((const void *)page);
	__builtin_prefetch((const void *)(page + offsetof(struct page, used)));
	__builtin_prefetch((const void *)(page + offsetof(struct page, entries) + index * sizeof(*ref)));
}

struct page *pages_find(struct pages *pages, const struct block_ref *ref, int level)
{
	uint64_t hash = addr_hash(ref->addr);

	table_each(page, &pages->resident, hash, struct page, by_addr) {
		if (addr_equal(page->addr, ref->addr) && page->level == level) {
			touch(pages, page);
			return page;
		}
	}
	return NULL;
}

static void load_end(struct load *load, struct page *page, const struct err *err)
{
	struct page_waiter *waiter;

	table_remove(&load->pages->loads, &load->by_addr);
	if (page)
		admit(load->pages, page);
	while ((waiter = list_pop(&load->waiters, struct page_waiter, link))) {
		waiter->is_missing = load->fetch.is_missing;
		waiter->done(waiter, page, err);
	}
	free(load);
}

static void load_fetched(struct fetch_waiter *fetch, const struct frame *frame, int item,
			 const struct err *err)
{
	struct load *load = container_of(fetch, struct load, fetch);
	struct page *page;
	struct err malformed;

	if (item < 0) {
		load_end(load, NULL, err);
	} else if (page_decode(frame->data, frame->len, load->level, &page, &malformed) < 0) {
		load_end(load, NULL, &malformed);
	} else {
		page->addr = fetch->ref.addr;
		save(load->pages, page, frame->data, frame->len);
		load_end(load, page, NULL);
	}
}

static bool load_saved(struct load *load, const struct buf *value, uint64_t generation)
{
	struct reader in = reader_of(value->data, value->len);
	uint64_t sum = read_u64(&in);
	struct page *page;

	if (in.bad || sum != checksum_seeded(in.at, in.left, addr_hash(load->fetch.ref.addr)) ||
	    page_decode(in.at, in.left, load->level, &page, NULL) < 0)
		return false;
	COVER("a map page came from RocksDB");
	page->addr = load->fetch.ref.addr;
	page->saved_in = generation;
	load_end(load, page, NULL);
	return true;
}

static void look_up_some(struct pages *pages)
{
	struct load *loads[LOOKUPS_AT_ONCE];
	struct meta_key keys[2 * LOOKUPS_AT_ONCE];
	struct buf values[2 * LOOKUPS_AT_ONCE] = { 0 };
	uint64_t generation = pages->generation;
	size_t count = 0;

	for (; count < LOOKUPS_AT_ONCE && (loads[count] = list_pop(&pages->lookups, struct load, queued));
	     count++) {
		keys[2 * count] = page_key(generation, loads[count]->fetch.ref.addr);
		keys[2 * count + 1] = page_key(generation - 1, loads[count]->fetch.ref.addr);
	}
	meta_drain(pages->meta);
	meta_get(pages->meta, keys, values, 2 * count);
	for (size_t i = 0; i < count; i++) {
		if (!load_saved(loads[i], &values[2 * i], generation) &&
		    !load_saved(loads[i], &values[2 * i + 1], generation - 1))
			fetch_submit(pages->fetcher, &loads[i]->fetch);
		buf_free(&values[2 * i]);
		buf_free(&values[2 * i + 1]);
	}
}

static void looker(void *arg)
{
	struct pages *pages = arg;

	while (!list_is_empty(&pages->lookups))
		look_up_some(pages);
	pages->lookers--;
}

static struct load *load_find(const struct pages *pages, const struct block_ref *ref, int level)
{
	uint64_t hash = addr_hash(ref->addr);

	table_each(load, &pages->loads, hash, struct load, by_addr) {
		if (addr_equal(load->fetch.ref.addr, ref->addr) && load->level == level)
			return load;
	}
	return NULL;
}

void pages_load(struct pages *pages, const struct block_ref *ref, int level, enum bucket_priority priority,
		struct page_waiter *waiter)
{
	struct load *load = load_find(pages, ref, level);

	if (!load) {
		load = NEW(struct load);
		*load = (struct load){ .pages = pages,
				       .level = level,
				       .fetch = { load_fetched, *ref, priority } };
		table_add(&pages->loads, &load->by_addr, addr_hash(ref->addr));
		list_push(&pages->lookups, &load->queued);
		if (pages->lookers < LOOKERS_MAX) {
			pages->lookers++;
			fiber_start(pages->loop, looker, pages);
		}
	} else if (priority < load->fetch.priority) {
		load->fetch.priority = priority;
		if (link_is_listed(&load->fetch.link)) {
			fetch_cancel(&load->fetch);
			fetch_submit(pages->fetcher, &load->fetch);
		}
	}
	if (waiter)
		list_push(&load->waiters, &waiter->link);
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
		page->holds++;
	latch_open(&getter->latch,
		   page ? 0
			: err_set(getter->err, waiter->is_missing ? -ENOENT : err->code, "%s", err->text));
}

int pages_get_if_present(struct pages *pages, const struct block_ref *ref, int level, struct page **out,
			 struct err *err)
{
	struct getter getter = { .waiter.done = getter_done, .err = err };

	*out = pages_find(pages, ref, level);
	if (*out) {
		(*out)->holds++;
		return 0;
	}
	pages_load(pages, ref, level, BUCKET_DEMAND, &getter.waiter);
	while (!getter.latch.open) {
		int rc = fiber_wait_patiently(&getter.latch.queue, "the store", err);

		if (rc < 0) {
			page_cancel(&getter.waiter);
			return rc;
		}
	}
	*out = getter.page;
	return getter.latch.result;
}

int pages_get(struct pages *pages, const struct block_ref *ref, int level, struct page **out, struct err *err)
{
	int rc = pages_get_if_present(pages, ref, level, out, err);

	if (rc == -ENOENT && err)
		err->code = -EBADMSG;
	return rc == -ENOENT ? -EBADMSG : rc;
}

uint64_t pages_memory_bytes(const struct pages *pages)
{
	return pages->memory_bytes;
}

size_t pages_at_once(const struct pages *pages, size_t wanted)
{
	uint64_t share = pages->memory_budget / TASK_SHARE / (level_entries(0) * sizeof(struct block_ref));

	return MIN(wanted, MAX(share, TASK_PAGES_MIN));
}

struct pages *pages_open(struct meta *meta, struct fetcher *fetcher, uint64_t memory_budget,
			 uint64_t disk_budget)
{
	struct meta_key key = meta_key_of(META_PAGE_STATE, 0, 0, 0);
	struct pages *pages = NEW(struct pages);
	AUTO_BUF struct buf value = { 0 };
	struct reader in;

	*pages = (struct pages){
		.loop = fiber_loop(),
		.meta = meta,
		.fetcher = fetcher,
		/* Eviction waits for the end of a round, so the rest is for what arrives within one. */
		.memory_budget = memory_budget / 4 * 3,
		.disk_budget = disk_budget,
		.keeper.run = keeper_run,
	};
	meta_get(meta, &key, &value, 1);
	in = reader_of(value.data, value.len);
	pages->generation = read_u64(&in);
	pages->generation += !pages->generation;
	pages->generation_bytes = read_u64(&in);
	return pages;
}
