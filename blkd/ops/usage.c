/* Space by volume. */
#include "blkd/gc/usage_scan.h"
#include "blkd/ops/gc_context.h"
#include "blkd/ops/retry_after_gc.h"
#include "blkd/ops/space.h"
#include "blkd/volume/volume.h"

enum {
	LOADS_AT_ONCE = 16
};

/* The blocks below a page, which forks share. */
struct weight {
	struct table_link by_addr;
	struct block_addr addr;
	uint64_t blocks;
};

struct scales {
	struct pages *pages;
	struct table by_addr;
	VEC(struct weight *) weights;
};

struct branch {
	struct scales *scales;
	const struct page *page;
	int level;
	uint64_t blocks;
};

static int weigh(struct scales *scales, const struct block_ptr *ptr, int level, uint64_t *blocks,
		 struct err *err);

static int weigh_child(void *arg, size_t index, struct err *err)
{
	struct branch *branch = arg;

	return weigh(branch->scales, &branch->page->entries[index], branch->level - 1, &branch->blocks, err);
}

/* Adds to *blocks. */
static int weigh(struct scales *scales, const struct block_ptr *ptr, int level, uint64_t *blocks,
		 struct err *err)
{
	uint64_t hash = hash_u64(ptr->addr.node ^ ptr->addr.number);
	struct branch branch = { scales, .level = level };
	struct weight *weight;
	struct page *page;
	int rc;

	if (!ptr_is_stored(ptr))
		return 0;
	table_each(known, &scales->by_addr, hash, struct weight, by_addr) {
		if (addr_equal(known->addr, ptr->addr)) {
			*blocks += known->blocks;
			return 0;
		}
	}
	rc = pages_get(scales->pages, ptr, level, &page, err);
	if (rc < 0)
		return rc;
	branch.page = page;
	for (size_t i = 0; level == 0 && i < page->len; i++)
		branch.blocks += !ptr_is_hole(&page->entries[i]);
	if (level > 0)
		rc = fiber_each(page->len, level == 1 ? LOADS_AT_ONCE : 1, weigh_child, &branch, err);
	page_decref(page);
	weight = mem_dup(&(struct weight){ .addr = ptr->addr, .blocks = branch.blocks }, sizeof(*weight));
	table_add(&scales->by_addr, &weight->by_addr, hash);
	vec_push(&scales->weights, weight);
	*blocks += branch.blocks;
	if (scales->weights.len % LOADS_AT_ONCE == 0)
		fiber_yield();
	return rc;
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

static int add_volume(struct scales *scales, const struct scanned_volume *volume, struct usage *out,
		      struct err *err)
{
	const struct attributes *attrs = &volume->head.attrs;
	struct volume_usage usage = { "", attrs->is_sandbox, attrs->size_bytes,
				      .own_bytes = volume->own_bytes };
	struct latest latest = { sandbox_latest_number(attrs) };
	uint64_t blocks = 0;
	int rc = attrs->is_sandbox
			 ? index_each(scales->pages, &volume->head.snapshots, gather_latest, &latest, err)
			 : 0;

	vec_push(&latest.roots, volume->head.root);
	for (size_t i = 0; i < latest.roots.len && rc == 0; i++)
		rc = weigh(scales, &latest.roots.items[i].ptr, latest.roots.items[i].height - 1, &blocks,
			   err);
	free(latest.roots.items);
	STR_SET(usage.name, volume->name);
	usage.data_bytes = blocks * BLOCK_BYTES;
	vec_push(&out->volumes, usage);
	return rc;
}

static int read_usage(struct node *node, struct usage *out, struct progress *progress, struct err *err)
{
	const struct gc_context gc = gc_context_of(node);
	struct usage_scan scan = { .marks.gc = &gc, .progress = progress };
	struct scales scales = { node->layers.pages };
	AUTO_REPLY struct store_reply packs = { 0 };
	int rc = usage_scan_run(&scan, err);

	free(out->volumes.items);
	*out = (struct usage){ .shared_bytes = scan.shared_bytes };
	for (size_t i = 0; i < scan.volumes.len && rc == 0; i++)
		rc = add_volume(&scales, &scan.volumes.items[i], out, err);
	if (rc == 0)
		rc = bucket_list(node->bucket, PACKS_PREFIX, &packs, err);
	for (; out->packs < packs.objects.len; out->packs++)
		out->stored_bytes += packs.objects.items[out->packs].size_bytes;
	for (size_t i = 0; i < scales.weights.len; i++)
		free(scales.weights.items[i]);
	free(scales.weights.items);
	table_free(&scales.by_addr);
	usage_scan_free(&scan);
	return rc;
}

int ops_usage(struct node *node, struct usage *out, struct progress *progress, struct err *err)
{
	*out = (struct usage){ 0 };
	return RETRY_AFTER_GC(read_usage(node, out, progress, err));
}
