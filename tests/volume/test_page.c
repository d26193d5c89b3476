/* A decoded page gives back exactly the entries that it was made of, and a leaf costs memory by the run. */
#include "blkd/schema/page.h"
#include "tests/rig/prng.h"
#include "tests/rig/rig.h"

enum {
	LEAF_ENTRIES = 1 << LEAF_BITS,
	PAGES = 2000
};

static void assert_same(struct block_ptr a, struct block_ptr b)
{
	assert_true(addr_equal(a.addr, b.addr) && a.offset == b.offset && a.len == b.len &&
		    a.others == b.others && a.sealed == b.sealed);
}

/* The block after `ptr`, or one time in `run_len` a pointer that differs from that in a single way. */
static struct block_ptr next_entry(struct prng *prng, struct block_ptr ptr, uint64_t run_len)
{
	bool ends_run = prng_one_in(prng, run_len);

	if (!ptr_is_stored(&ptr) && !ends_run)
		return ptr;
	/* Small numbers, because a leaf subtracts an index from them. */
	if (!ptr_is_stored(&ptr))
		ptr = (struct block_ptr){ .addr = { 1, prng_below(prng, LEAF_ENTRIES) }, .len = 1 };
	ptr.addr.number++;
	switch (ends_run ? prng_below(prng, 8) : 8) {
	case 0:
		return PTR_HOLE;
	case 1:
		return PTR_DAMAGED;
	case 2:
		ptr.addr.node++;
		break;
	case 3:
		ptr.addr.number -= 1 + prng_below(prng, 2);
		break;
	case 4:
		ptr.offset++;
		break;
	case 5:
		ptr.len++;
		break;
	case 6:
		ptr.others++;
		break;
	case 7:
		ptr.sealed = !ptr.sealed;
		break;
	default:
		break;
	}
	return ptr;
}

static void assert_has(const struct page *page, const struct block_ptr *entries, size_t len)
{
	struct block_ptr expanded[LEAF_ENTRIES];

	assert_int_equal(page->len, len);
	page_expand(page, expanded, LEAF_ENTRIES);
	for (size_t i = 0; i < LEAF_ENTRIES; i++) {
		assert_same(page_entry(page, i), i < len ? entries[i] : PTR_HOLE);
		assert_same(expanded[i], page_entry(page, i));
	}
}

static void a_leaf_keeps_every_entry(void)
{
	struct prng prng = { 1 };

	for (size_t i = 0; i < PAGES; i++) {
		size_t len = i % 2 ? LEAF_ENTRIES : i / 2 % LEAF_ENTRIES;
		uint64_t run_len = UINT64_C(1) << prng_below(&prng, LEAF_BITS);
		struct block_ptr entries[LEAF_ENTRIES];
		AUTO_FREE struct page *leaf = NULL, *decoded = NULL;
		AUTO_BUF struct buf stored = { 0 };

		for (size_t j = 0; j < len; j++)
			entries[j] = next_entry(&prng, j ? entries[j - 1] : PTR_HOLE, j ? run_len : 1);
		leaf = page_new(0, entries, len);
		assert_has(leaf, entries, len);
		page_encode(&stored, leaf);
		assert_int_equal(page_decode(stored.data, stored.len, 0, &decoded, NULL), 0);
		assert_has(decoded, entries, len);
	}
}

/* The leaf begins with a frame's last block, and no two of its frames have the same length. */
static size_t leaf_bytes(size_t frame_blocks)
{
	struct block_ptr entries[LEAF_ENTRIES];
	AUTO_FREE struct page *leaf = NULL;

	for (size_t i = 0; i < LEAF_ENTRIES; i++) {
		uint32_t frame = (uint32_t)div_round_up(i, frame_blocks);

		entries[i] = (struct block_ptr){ { 1, i }, frame << 16, 1000 + frame };
	}
	leaf = page_new(0, entries, LEAF_ENTRIES);
	assert_has(leaf, entries, LEAF_ENTRIES);
	return page_memory_bytes(leaf) - sizeof(*leaf);
}

static void a_leaf_costs_one_pointer_for_each_run(void)
{
	assert_int_equal(leaf_bytes(FRAME_BLOCKS_MAX), 17 * sizeof(struct block_ptr));
	assert_int_equal(leaf_bytes(1), LEAF_ENTRIES * sizeof(struct block_ptr));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_leaf_keeps_every_entry),
		rig_test(a_leaf_costs_one_pointer_for_each_run),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
