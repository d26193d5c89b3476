/* A stored page is its magic, its level, and then its pointers, each coded against the last stored one. */
#include "blkd/schema/page.h"

#include <string.h>

#include "base/check.h"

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

static bool continues_run(const struct block_ptr *ptr, const struct block_ptr *before)
{
	return ptr_is_stored(ptr) ? ptr_is_next_in_frame(ptr, before) : addr_equal(ptr->addr, before->addr);
}

static struct page *leaf_new(const struct block_ptr *entries, size_t len)
{
	struct page header = { .len = (uint32_t)len }, *leaf;
	struct block_ptr runs[1 << LEAF_BITS];
	size_t count = 0;

	ASSERT(len <= ARRAY_LEN(runs));
	for (size_t i = 0; i < len; i++) {
		if (i % 64 == 0)
			header.runs_before[i / 64] = (uint8_t)count;
		if (i && continues_run(&entries[i], &entries[i - 1]))
			continue;
		header.run_starts[i / 64] |= UINT64_C(1) << i % 64;
		runs[count] = entries[i];
		runs[count++].addr.number -= ptr_is_stored(&entries[i]) ? i : 0;
	}
	leaf = mem_alloc(sizeof(*leaf) + count * sizeof(*runs));
	*leaf = header;
	memcpy(leaf->contents, runs, count * sizeof(*runs));
	return leaf;
}

static size_t content_bytes(const struct page *page)
{
	if (page->level == PAGE_BLOB || page->len == 0)
		return page->len;
	return (page->level ? page->len : leaf_run_of(page, page->len - 1) + 1) * sizeof(struct block_ptr);
}

struct page *page_new(int level, const void *contents, size_t len)
{
	struct page header = { .level = (int8_t)level, .len = (uint32_t)len }, *page;

	if (level == 0)
		return leaf_new(contents, len);
	page = mem_alloc(page_memory_bytes(&header));
	*page = header;
	memcpy(page->contents, contents, content_bytes(page));
	return page;
}

size_t page_memory_bytes(const struct page *page)
{
	return sizeof(*page) + content_bytes(page);
}

void page_expand(const struct page *page, struct block_ptr *out, size_t count)
{
	size_t len = page ? MIN(page->len, count) : 0;

	for (size_t i = 0, held = 0; i < len; i++) {
		held += page->level > 0 || page->run_starts[i / 64] >> i % 64 & 1;
		out[i] = page->contents[held - 1];
		if (page->level == 0 && ptr_is_stored(&out[i]))
			out[i].addr.number += i;
	}
	for (size_t i = len; i < count; i++)
		out[i] = PTR_HOLE;
}

void page_encode(struct buf *out, const struct page *page)
{
	struct block_ptr before = PTR_HOLE;

	buf_put(out, PAGE_MAGIC, 3);
	buf_put_u8(out, PAGE_VERSION);
	buf_put_u8(out, (uint8_t)page->level);
	if (page->level == PAGE_BLOB) {
		buf_put(out, page->contents, page->len);
		return;
	}
	for (size_t i = 0; i < page->len; i++) {
		struct block_ptr ptr = page_entry(page, i);

		ptr_encode(out, &ptr, &before);
		if (ptr_is_stored(&ptr))
			before = ptr;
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

int page_peek_level(const uint8_t *bytes, size_t len)
{
	return len > 4 ? bytes[4] : UINT8_MAX;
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
