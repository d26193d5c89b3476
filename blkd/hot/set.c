/* Moves a hot set's leaf and list to and from the store. blkd/schema/hot_set.h has the list's encoding. */
#include "blkd/hot/set.h"

#include "blkd/map/update.h"
#include "blkd/types.h"

int hot_set_load(struct pages *pages, const struct map_root *root, struct hot_set *out, struct err *err)
{
	struct page *leaf = NULL, *list = NULL;
	bool good = root->height == 1;
	int rc = good ? pages_get(pages, &root->ptr, 0, &leaf, err) : 0;
	struct block_ptr list_ptr = page_entry(leaf, 0);

	*out = (struct hot_set){ 0 };
	good = leaf && leaf->len;
	for (size_t i = 0; good && i < leaf->len; i++) {
		struct block_ptr ptr = page_entry(leaf, i);

		good = ptr_is_stored(&ptr);
		if (i)
			vec_push(&out->bundles, (struct hot_bundle){ .ptr = ptr });
	}
	if (good)
		rc = pages_get(pages, &list_ptr, PAGE_BLOB, &list, err);
	if (!list || !hot_list_decode(page_blob(list), out))
		hot_set_free(out);
	page_decref(list);
	page_decref(leaf);
	return rc == -ETIMEDOUT || rc == -ECANCELED ? rc : 0;
}

int hot_set_store(struct pages *pages, struct packs *packs, const struct hot_set *set, uint64_t key_id,
		  struct map_root *root, struct err *err)
{
	struct map_writer writer = { .pages = pages, .packer = packer_of(packs, key_id) };
	struct block_ptr entries[1 + HOT_BUNDLES_MAX], top = PTR_HOLE;
	AUTO_BUF struct buf list = { 0 };
	struct page *page;
	int rc;

	hot_list_encode(&list, set);
	page = page_new(PAGE_BLOB, list.data, list.len);
	rc = map_writer_add(&writer, &page, 1, entries, err);
	for (size_t i = 0; i < set->bundles.len; i++)
		entries[1 + i] = set->bundles.items[i].ptr;
	if (rc == 0) {
		page = page_new(0, entries, 1 + set->bundles.len);
		rc = map_writer_add(&writer, &page, 1, &top, err);
	}
	rc = map_writer_finish(&writer, rc, err);
	if (rc == 0)
		*root = (struct map_root){ top, 1 };
	return rc;
}
