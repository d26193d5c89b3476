/* A set of page numbers, as a bitmap. Single calls are atomic, so threads and processes may share one. */
#pragma once

#include "base/util.h"

struct pageset {
	uint64_t *words;
	uint64_t page_count; /* a multiple of 64 */
};

struct page_run {
	uint64_t first, count;
};

/* Empty. It costs memory only where it is used. */
struct pageset pageset_new(uint64_t page_count);
void pageset_free(struct pageset *set);

static inline bool pageset_has(const struct pageset *set, uint64_t page)
{
	return __atomic_load_n(&set->words[page / 64], __ATOMIC_ACQUIRE) >> (page % 64) & 1;
}

void pageset_add(const struct pageset *set, struct page_run run);
void pageset_remove(const struct pageset *set, struct page_run run);
/* The first member in [from, end), or else end. */
uint64_t pageset_find(const struct pageset *set, uint64_t from, uint64_t end);
/* The first run of members in [from, end), cut to count_max pages. It is empty, at end, if there is none. */
struct page_run pageset_run(const struct pageset *set, uint64_t from, uint64_t end, uint64_t count_max);
uint64_t pageset_count(const struct pageset *set);
/* Moves the bits of another bitmap to that place, which begins and ends at multiples of 64. */
void pageset_take(const struct pageset *set, struct page_run place, uint64_t *words);
