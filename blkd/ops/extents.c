/* `extents` and `diff`: where a REF's blocks are, and where two REFs differ. Both answer in pages. */
#include <string.h>

#include "blkd/layer/probe.h"
#include "blkd/ops/export.h"
#include "blkd/ops/ops.h"
#include "blkd/ops/retry_after_gc.h"
#include "blkd/volume/source.h"

struct page_of_extents {
	struct extents *out;
	uint64_t start_bytes, end_bytes;
	size_t limit;
};

/* Returns 1 when the page is full. */
static int add_extent(struct page_of_extents *page, uint64_t block, uint64_t span, enum tier tier,
		      const char *pack)
{
	struct extents *out = page->out;
	struct extent *last = vec_last(&out->list);
	struct extent extent = { .offset_bytes = MAX(block * BLOCK_BYTES, page->start_bytes), .tier = tier };

	extent.len_bytes = MIN((block + span) * BLOCK_BYTES, page->end_bytes) - extent.offset_bytes;
	if (last && last->offset_bytes + last->len_bytes == extent.offset_bytes && last->tier == tier &&
	    strcmp(last->pack, pack) == 0) {
		last->len_bytes += extent.len_bytes;
		return 0;
	}
	if (page->limit && out->list.len == page->limit) {
		out->next_bytes = extent.offset_bytes;
		return 1;
	}
	STR_SET(extent.pack, pack);
	vec_push(&out->list, extent);
	return 0;
}

struct placing {
	struct page_of_extents page;
	struct pack_id pack;
	struct object_key key;
};

static int add_place(void *arg, uint64_t block, const struct probe *probe, struct err *err)
{
	struct placing *placing = arg;
	bool is_stored = ptr_is_stored(&probe->ptr);

	(void)err;
	if (is_stored && !pack_equal(placing->pack, pack_of(probe->ptr.addr))) {
		placing->pack = pack_of(probe->ptr.addr);
		placing->key = pack_key(PACKS_PREFIX, placing->pack);
	}
	return add_extent(&placing->page, block, probe->span, probe->tier,
			  is_stored ? placing->key.text : "");
}

static int list_extents(const struct source *source, uint64_t offset_bytes, uint64_t end_bytes, size_t limit,
			struct extents *out, struct err *err)
{
	struct placing placing = { { out, offset_bytes, MIN(end_bytes, source->size_bytes), limit } };

	out->list.len = out->next_bytes = 0;
	if (offset_bytes >= placing.page.end_bytes)
		return 0;
	read_cache_wait_loaded(source->node->cache.read_cache);
	return layer_walk(&source->node->layers, source->layer, offset_bytes / BLOCK_BYTES,
			  div_round_up(placing.page.end_bytes, BLOCK_BYTES), add_place, &placing, err);
}

static int read_extents(struct node *node, const struct ref_name *ref, uint64_t offset_bytes,
			uint64_t end_bytes, size_t limit, struct extents *out, struct err *err)
{
	AUTO_SOURCE struct source source = { 0 };
	int rc = source_open(node, ref, SOURCE_UNPROTECTED, &source, err);

	return rc < 0 ? rc : list_extents(&source, offset_bytes, end_bytes, limit, out, err);
}

int ops_extents(struct node *node, const struct ref_name *ref, uint64_t offset_bytes, uint64_t end_bytes,
		size_t limit, struct extents *out, struct err *err)
{
	*out = (struct extents){ 0 };
	return RETRY_AFTER_GC(read_extents(node, ref, offset_bytes, end_bytes, limit, out, err));
}

int ops_export_extents(const struct export *export, uint64_t offset_bytes, uint64_t end_bytes, size_t limit,
		       struct extents *out, struct err *err)
{
	*out = (struct extents){ 0 };
	return list_extents(&export->source, offset_bytes, end_bytes, limit, out, err);
}

static int add_difference(void *arg, uint64_t block, const struct probe *from, const struct probe *to)
{
	(void)from;
	return add_extent(arg, block, to->span, to->tier == TIER_ZERO ? TIER_ZERO : TIER_STORE, "");
}

static int diff_sources(const struct source *from, const struct source *to, uint64_t offset_bytes,
			size_t limit, struct extents *out, struct err *err)
{
	struct page_of_extents page = { out, offset_bytes, MAX(from->size_bytes, to->size_bytes), limit };

	out->list.len = out->next_bytes = 0;
	if (offset_bytes >= page.end_bytes)
		return 0;
	return layer_diff(&from->node->layers, from->layer, to->layer, offset_bytes / BLOCK_BYTES,
			  div_round_up(page.end_bytes, BLOCK_BYTES), add_difference, &page, err);
}

static int read_diff(struct node *node, const struct ref_name *from, const struct ref_name *to,
		     uint64_t offset_bytes, size_t limit, struct extents *out, struct err *err)
{
	AUTO_SOURCE struct source before = { 0 }, after = { 0 };
	int rc = source_open(node, from, SOURCE_UNPROTECTED, &before, err);

	if (rc == 0)
		rc = source_open(node, to, SOURCE_UNPROTECTED, &after, err);
	return rc < 0 ? rc : diff_sources(&before, &after, offset_bytes, limit, out, err);
}

int ops_diff(struct node *node, const struct ref_name *from, const struct ref_name *to, uint64_t offset_bytes,
	     size_t limit, struct extents *out, struct err *err)
{
	*out = (struct extents){ 0 };
	return RETRY_AFTER_GC(read_diff(node, from, to, offset_bytes, limit, out, err));
}

int ops_export_diff(const struct export *from, const struct export *to, uint64_t offset_bytes, size_t limit,
		    struct extents *out, struct err *err)
{
	*out = (struct extents){ 0 };
	return diff_sources(&from->source, &to->source, offset_bytes, limit, out, err);
}
