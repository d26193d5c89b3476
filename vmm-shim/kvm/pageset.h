/*
 * A set of page numbers, as a bitmap. Each word is updated atomically, so threads and processes may share a
 * set.
 */
#pragma once

#include "base/util.h"

struct pageset {
	uint64_t *words;
	uint64_t page_count; /* a multiple of 64 */
};

struct page_run {
	uint64_t first, count;
};

/* Returns an empty set. Only the parts that are written take memory. */
struct pageset pageset_new(uint64_t page_count);
void pageset_free(struct pageset *set);

static inline bool pageset_has(const struct pageset *set, uint64_t page)
{
	return __atomic_load_n(&set->words[page / 64], __ATOMIC_ACQUIRE) >> (page % 64) & 1;
}

void pageset_add(const struct pageset *set, struct page_run run);
void pageset_remove(const struct pageset *set, struct page_run run);
/* Returns the first member in [from, end), or `end` if there is none. */
uint64_t pageset_find(const struct pageset *set, uint64_t from, uint64_t end);
/* Returns the first run of members in [from, end), of at most count_max pages; or an empty run at `end`. */
struct page_run pageset_run(const struct pageset *set, uint64_t from, uint64_t end, uint64_t count_max);
uint64_t pageset_count(const struct pageset *set);
/* Adds the bitmap `words` to the set at `place`, and clears `words`. `place` must be aligned to 64 pages. */
void pageset_take(const struct pageset *set, struct page_run place, uint64_t *words);
