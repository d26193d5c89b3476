/* `usage`: how much data each volume has, and how much of the store only that volume needs. */
#include "blkd/gc/usage_scan.h"
#include "blkd/ops/gc_context.h"
#include "blkd/ops/retry_after_gc.h"
#include "blkd/ops/space.h"
#include "blkd/volume/volume.h"

enum {
	LOADS_AT_ONCE = 16 /* map pages in parallel, to overlap their round trips */
};

/* The number of blocks below a page. It is remembered, because forks share most of their pages. */
struct page_count {
	struct table_link by_addr;
	struct block_addr addr;
	struct page_count *parent; /* in the map that reached the page first */
	uint64_t blocks;
};

/* In the walk, a step's context is the page_count of the page, or at first that of its parent. */
struct block_counter {
	struct map_walk walk;
	struct pages *pages;
	struct table by_addr;
	VEC(struct page_count *) counts;
};

static void add_blocks(struct page_count *count, uint64_t blocks)
{
	for (; count; count = count->parent)
		count->blocks += blocks;
}

static bool needs_counting(struct map_walk *walk, struct map_step *step)
{
	struct block_counter *counter = container_of(walk, struct block_counter, walk);
	uint64_t hash = hash_u64(step->ptr.addr.node ^ step->ptr.addr.number);
	struct page_count *count;

	table_each(known, &counter->by_addr, hash, struct page_count, by_addr) {
		if (addr_equal(known->addr, step->ptr.addr)) {
			add_blocks(step->context, known->blocks);
			return false;
		}
	}
	count = mem_dup(&(struct page_count){ .addr = step->ptr.addr, .parent = step->context },
			sizeof(*count));
	table_add(&counter->by_addr, &count->by_addr, hash);
	vec_push(&counter->counts, count);
	step->context = count;
	return true;
}

static int count_page(struct map_walk *walk, const struct map_step *step, struct err *err)
{
	struct block_counter *counter = container_of(walk, struct block_counter, walk);
	struct page *page;
	uint64_t blocks = 0;
	int rc = pages_get(counter->pages, &step->ptr, step->level, &page, err);

	if (rc < 0)
		return rc;
	if (step->level > 0)
		map_walk_descend(walk, step, page);
	for (size_t i = 0; step->level == 0 && i < page->len; i++) {
		struct block_ptr ptr = page_entry(page, i);

		blocks += !ptr_is_hole(&ptr);
	}
	page_decref(page);
	add_blocks(step->context, blocks);
	return 0;
}

struct latest {
	uint64_t number;
	VEC(struct map_root) roots;
};

static void gather_latest(void *arg, const struct snapshot *snapshot)
{
	struct latest *latest = arg;

	if (sandbox_record_number(snapshot->name) == latest->number)
		vec_push(&latest->roots, snapshot->root);
}

static int add_volume(struct block_counter *counter, const struct scanned_volume *volume, struct usage *out,
		      struct err *err)
{
	const struct attributes *attrs = &volume->head.attrs;
	struct volume_usage usage = { "", attrs->is_sandbox, attrs->size_bytes,
				      .own_bytes = volume->own_bytes,
				      .deduplicated_bytes = attrs->deduplicated_bytes };
	struct latest latest = { sandbox_latest_number(attrs) };
	struct page_count total = { 0 };
	int rc = attrs->is_sandbox
			 ? index_each(counter->pages, &volume->head.snapshots, gather_latest, &latest, err)
			 : 0;

	vec_push(&latest.roots, volume->head.root);
	/* One map at a time, so that a page which is met again has its whole count. */
	for (size_t i = 0; i < latest.roots.len && rc == 0; i++) {
		map_walk_add(&counter->walk, &latest.roots.items[i], 0, &total);
		rc = map_walk_run(&counter->walk, err);
		fiber_yield();
	}
	free(latest.roots.items);
	STR_SET(usage.name, volume->name);
	STR_SET(usage.labels, attrs->settings.labels);
	usage.data_bytes = total.blocks * BLOCK_BYTES;
	vec_push(&out->volumes, usage);
	return rc;
}

static int read_usage(struct node *node, const struct tenant *tenant, struct usage *out,
		      struct progress *progress, struct err *err)
{
	const struct gc_context gc = gc_context_of(node);
	struct usage_scan scan = { .marks = marks_of(&gc), .progress = progress, .tenant = tenant };
	struct block_counter counter = { { needs_counting, count_page, LOADS_AT_ONCE, .in_order = true },
					 gc.pages };
	AUTO_REPLY struct store_reply packs = { 0 };
	int rc = usage_scan_run(&scan, err);

	free(out->volumes.items);
	*out = (struct usage){ .shared_bytes = scan.shared_bytes };
	for (size_t i = 0; i < scan.volumes.len && rc == 0; i++)
		if (tenant_owns(tenant, scan.volumes.items[i].name))
			rc = add_volume(&counter, &scan.volumes.items[i], out, err);
	if (rc == 0 && !tenant)
		rc = bucket_list(node->bucket, PACKS_PREFIX, &packs, err);
	for (; out->packs < packs.objects.len; out->packs++)
		out->stored_bytes += packs.objects.items[out->packs].size_bytes;
	for (size_t i = 0; i < counter.counts.len; i++)
		free(counter.counts.items[i]);
	free(counter.counts.items);
	table_free(&counter.by_addr);
	usage_scan_free(&scan);
	return rc;
}

int ops_usage(struct node *node, const struct tenant *tenant, struct usage *out, struct progress *progress,
	      struct err *err)
{
	*out = (struct usage){ 0 };
	return RETRY_AFTER_GC(read_usage(node, tenant, out, progress, err));
}
