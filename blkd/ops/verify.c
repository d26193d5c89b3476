/* `verify`: reads every page and block that a REF reaches from the store itself, bypassing all caches. */
#include <string.h>

#include "base/diag.h"
#include "blkd/map/walk.h"
#include "blkd/ops/sandbox_internal.h"
#include "blkd/volume/source.h"

enum {
	LEAVES_AT_ONCE = 16, /* each leaf fetches up to 1 MiB */
	DAMAGED_MAX = 1000   /* extents in the report; further damage is only counted */
};

struct verification {
	struct node *node;
	struct verify_report *report;
	struct progress *progress;
	struct map_walk walk;
	uint64_t size_bytes;
	size_t first_damage; /* where the current disk's extents start in the report */
};

/* A map page, and the fetches of the blocks that it points to. */
struct branch {
	struct verification *verification;
	uint64_t first_block;
	int level;
	struct page *page;
	size_t pending;
	struct waitq answered;
	struct err failure; /* a failure other than damage */
};

struct item_fetch {
	struct fetch_waiter waiter;
	struct branch *branch;
	uint64_t block;
};

static void add_damage(struct verification *verification, uint64_t block, uint64_t blocks,
		       const struct block_ptr *ptr, const char *cause)
{
	struct extents *damaged = &verification->report->damaged;
	struct extent extent = { .offset_bytes = block * BLOCK_BYTES, .tier = TIER_DAMAGED };
	struct extent *last = vec_last(&damaged->list);

	extent.len_bytes = MIN(blocks * BLOCK_BYTES,
			       verification->size_bytes - MIN(extent.offset_bytes, verification->size_bytes));
	if (ptr_is_stored(ptr))
		STR_SET(extent.pack, pack_key(PACKS_PREFIX, pack_of(ptr->addr)).text);
	verification->report->damaged_bytes += extent.len_bytes;
	if (last && damaged->list.len > verification->first_damage &&
	    last->offset_bytes + last->len_bytes == extent.offset_bytes &&
	    strcmp(last->pack, extent.pack) == 0) {
		last->len_bytes += extent.len_bytes;
	} else if (damaged->list.len < DAMAGED_MAX) {
		diag_error("verify: %s", cause);
		vec_push(&damaged->list, extent);
	}
}

static void fetch_answered(struct branch *branch, const struct item_fetch *fetch, uint64_t blocks,
			   const struct err *err)
{
	if (err && err->code == -EBADMSG)
		add_damage(branch->verification, fetch->block, blocks, &fetch->waiter.ptr, err->text);
	else if (err)
		branch->failure = *err;
	if (--branch->pending == 0)
		waitq_wake(&branch->answered);
}

static void block_fetched(struct fetch_waiter *waiter, const struct frame *frame, int item,
			  const struct err *err)
{
	struct item_fetch *fetch = container_of(waiter, struct item_fetch, waiter);
	struct verification *verification = fetch->branch->verification;

	(void)frame;
	(void)item;
	verification->progress->done = verification->report->checked_bytes += BLOCK_BYTES;
	fetch_answered(fetch->branch, fetch, 1, err);
}

static void page_fetched(struct fetch_waiter *waiter, const struct frame *frame, int item,
			 const struct err *err)
{
	struct item_fetch *fetch = container_of(waiter, struct item_fetch, waiter);
	struct branch *branch = fetch->branch;
	struct err malformed;

	if (item >= 0 && page_decode(frame->data, frame->len, branch->level, &branch->page, &malformed) < 0)
		err = &malformed;
	fetch_answered(branch, fetch, UINT64_C(1) << level_shift((unsigned)branch->level + 1), err);
}

static int fetch_all(struct branch *branch, const struct block_ptr *ptrs, size_t count,
		     void (*done)(struct fetch_waiter *, const struct frame *, int, const struct err *),
		     struct err *err)
{
	AUTO_FREE struct item_fetch *fetches = mem_zalloc(count, sizeof(*fetches));
	int rc = 0;

	for (size_t i = 0; i < count; i++) {
		fetches[i] = (struct item_fetch){ { done, ptrs[i], BUCKET_PREFETCH, .bypass = true },
						  branch,
						  branch->first_block + i };
		branch->pending += ptr_is_stored(&ptrs[i]);
		if (ptr_is_stored(&ptrs[i]))
			fetch_submit(branch->verification->node->layers.fetcher, &fetches[i].waiter);
		else if (!ptr_is_hole(&ptrs[i]))
			add_damage(branch->verification, fetches[i].block, 1, &ptrs[i],
				   "a block was lost before it reached the store");
	}
	while (rc == 0 && branch->pending)
		rc = fiber_wait_until_deadline(&branch->answered, "the store", err);
	for (size_t i = 0; i < count; i++)
		fetch_cancel(&fetches[i].waiter);
	return rc == 0 && branch->failure.code
		       ? err_set(err, branch->failure.code, "%s", branch->failure.text)
		       : rc;
}

static int fetch_blocks(struct branch *leaf, struct err *err)
{
	AUTO_FREE struct block_ptr *ptrs = mem_zalloc(leaf->page->len, sizeof(*ptrs));

	page_expand(leaf->page, ptrs, leaf->page->len);
	return fetch_all(leaf, ptrs, leaf->page->len, block_fetched, err);
}

static int verify_page(struct map_walk *walk, const struct map_step *step, struct err *err)
{
	struct branch branch = { container_of(walk, struct verification, walk), step->first_block,
				 step->level };
	int rc = fetch_all(&branch, &step->ptr, 1, page_fetched, err);

	if (rc == 0 && branch.page && step->level == 0)
		rc = fetch_blocks(&branch, err);
	else if (rc == 0 && branch.page)
		map_walk_descend(walk, step, branch.page);
	free(branch.page);
	return rc;
}

static int compare_extents(const void *a, const void *b)
{
	return compare_u64(((const struct extent *)a)->offset_bytes,
			   ((const struct extent *)b)->offset_bytes);
}

static int verify_disk(void *arg, const struct ref_name *ref, struct err *err)
{
	struct verification *verification = arg;
	struct extents *damaged = &verification->report->damaged;
	AUTO_SOURCE struct source source = { 0 };
	struct layer *root;
	uint64_t since_ns;
	int rc = source_open(verification->node, ref, SOURCE_PROTECTED, &source, err);

	if (rc < 0)
		return rc;
	verification->size_bytes = source.size_bytes;
	verification->first_damage = damaged->list.len;
	verification->report->unsent_bytes += layer_unsent_bytes(source.layer, &since_ns);
	for (root = source.layer; root->parent;)
		root = root->parent;
	layer_incref(root);
	map_walk_add(&verification->walk, &root->base, 0, NULL);
	rc = map_walk_run(&verification->walk, err);
	layer_decref(&verification->node->layers, root);
	if (damaged->list.len > verification->first_damage)
		qsort(damaged->list.items + verification->first_damage,
		      damaged->list.len - verification->first_damage, sizeof(struct extent), compare_extents);
	return rc;
}

int ops_verify(struct node *node, const struct ref_name *ref, struct verify_report *out,
	       struct progress *progress, struct err *err)
{
	struct progress unwatched;
	struct verification verification = {
		node,
		out,
		progress ? progress : &unwatched,
		{ .visit = verify_page, .width = LEAVES_AT_ONCE, .in_order = true }
	};

	*out = (struct verify_report){ 0 };
	*verification.progress = (struct progress){ .phase = "verifying", .in_bytes = true };
	return each_part(node, ref, verify_disk, &verification, err);
}
