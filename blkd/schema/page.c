/* A stored page is its magic, its level, and then its pointers, each coded against the last stored one. */
#include "blkd/schema/page.h"

#include <string.h>

#define PAGE_MAGIC "BKM"
enum {
	PAGE_VERSION = '1'
};

void root_encode(struct buf *out, const struct map_root *root)
{
	buf_put_u8(out, root->height);
	ptr_encode(out, &root->ptr, &PTR_HOLE);
}

struct map_root root_decode(struct reader *in)
{
	struct map_root root = { .height = read_u8(in) };

	root.ptr = ptr_decode(in, &PTR_HOLE);
	in->bad |= root.height > MAP_HEIGHT_MAX ||
		   (root.height ? !ptr_is_stored(&root.ptr) : !ptr_is_hole(&root.ptr));
	return root;
}

static size_t content_bytes(int level, size_t len)
{
	return level == PAGE_BLOB ? len : len * sizeof(struct block_ptr);
}

struct page *page_new(int level, const void *contents, size_t len)
{
	struct page *page = mem_alloc(sizeof(*page) + content_bytes(level, len));

	*page = (struct page){ .level = (int8_t)level, .len = (uint32_t)len };
	memcpy(page->entries, contents, content_bytes(level, len));
	return page;
}

size_t page_memory_bytes(const struct page *page)
{
	return sizeof(*page) + content_bytes(page->level, page->len);
}

void page_encode(struct buf *out, const struct page *page)
{
	const struct block_ptr *before = page_entry(NULL, 0);

	buf_put(out, PAGE_MAGIC, 3);
	buf_put_u8(out, PAGE_VERSION);
	buf_put_u8(out, (uint8_t)page->level);
	if (page->level == PAGE_BLOB) {
		buf_put(out, page->entries, page->len);
		return;
	}
	for (size_t i = 0; i < page->len; i++) {
		ptr_encode(out, &page->entries[i], before);
		if (ptr_is_stored(&page->entries[i]))
			before = &page->entries[i];
	}
}

static struct page *decode_entries(struct reader *in, int level)
{
	struct block_ptr entries[1 << BRANCH_BITS], before = PTR_HOLE;
	size_t len = 0;

	for (; in->left && !in->bad && len < level_entries((unsigned)level); len++) {
		entries[len] = ptr_decode(in, &before);
		if (ptr_is_stored(&entries[len]))
			before = entries[len];
		else if (level > 0 && !ptr_is_hole(&entries[len]))
			return NULL;
	}
	return in->left || in->bad ? NULL : page_new(level, entries, len);
}

int page_decode(const uint8_t *bytes, size_t len, int level, struct page **out, struct err *err)
{
	struct reader in = reader_of(bytes, len);
	const uint8_t *header = read_span(&in, 5);

	*out = NULL;
	if (header && memcmp(header, PAGE_MAGIC, 3) == 0) {
		if (header[3] != PAGE_VERSION)
			return err_set(err, -EPROTO,
				       "a map page has format version %d, which needs a newer blkd",
				       header[3] - '0');
		if (header[4] == (uint8_t)level)
			*out = level == PAGE_BLOB ? page_new(level, in.at, in.left)
						  : decode_entries(&in, level);
	}
	return *out ? 0 : err_set(err, -EBADMSG, "a map page is malformed");
}
