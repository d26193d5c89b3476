/* Works on 64 pages at a time, with atomic operations. */
#include "vmm-shim/kvm/pageset.h"

#include "base/mem.h"

struct pageset pageset_new(uint64_t page_count)
{
	return (struct pageset){ mem_zalloc(page_count / 64, sizeof(uint64_t)), page_count };
}

void pageset_free(struct pageset *set)
{
	free(set->words);
	*set = (struct pageset){ 0 };
}

static void change(const struct pageset *set, struct page_run run, bool add)
{
	for (uint64_t page = run.first, end = run.first + run.count, step; page < end; page += step) {
		uint64_t mask;

		step = MIN(64 - page % 64, end - page);
		mask = UINT64_MAX >> (64 - step) << (page % 64);
		if (add)
			__atomic_fetch_or(&set->words[page / 64], mask, __ATOMIC_ACQ_REL);
		else
			__atomic_fetch_and(&set->words[page / 64], ~mask, __ATOMIC_ACQ_REL);
	}
}

void pageset_add(const struct pageset *set, struct page_run run)
{
	change(set, run, true);
}

void pageset_remove(const struct pageset *set, struct page_run run)
{
	change(set, run, false);
}

/* Finds the first member or, if `flip` is all ones, the first page that is not a member. */
static uint64_t find(const struct pageset *set, uint64_t from, uint64_t end, uint64_t flip)
{
	for (uint64_t page = from; page < end; page += 64 - page % 64) {
		uint64_t word =
			(__atomic_load_n(&set->words[page / 64], __ATOMIC_ACQUIRE) ^ flip) >> (page % 64);

		if (word)
			return MIN(page + (uint64_t)__builtin_ctzll(word), end);
	}
	return end;
}

uint64_t pageset_find(const struct pageset *set, uint64_t from, uint64_t end)
{
	return find(set, from, end, 0);
}

struct page_run pageset_run(const struct pageset *set, uint64_t from, uint64_t end, uint64_t count_max)
{
	uint64_t first = pageset_find(set, from, end);

	if (first == end)
		return (struct page_run){ end, 0 };
	end = first + MIN(end - first, count_max);
	return (struct page_run){ first, find(set, first + 1, end, UINT64_MAX) - first };
}

uint64_t pageset_count(const struct pageset *set)
{
	uint64_t count = 0;

	for (uint64_t i = 0; i < set->page_count / 64; i++) {
		uint64_t word = __atomic_load_n(&set->words[i], __ATOMIC_RELAXED);

		count += word ? (uint64_t)__builtin_popcountll(word) : 0;
	}
	return count;
}

void pageset_take(const struct pageset *set, struct page_run place, uint64_t *words)
{
	for (uint64_t i = 0; i < place.count / 64; i++) {
		if (__atomic_load_n(&words[i], __ATOMIC_RELAXED))
			__atomic_fetch_or(&set->words[place.first / 64 + i],
					  __atomic_exchange_n(&words[i], 0, __ATOMIC_ACQ_REL),
					  __ATOMIC_RELAXED);
	}
}
