/* Corrects each snapshot's time until it is later than its parent's, and then sorts by time. */
#include "blkd/ops/history.h"

#include <string.h>

void history_add(struct history *history, const struct snapshot *snapshot)
{
	struct history_entry entry = { snapshot->id, snapshot->parent_id, "", snapshot->automatic,
				       snapshot->created_unix_ns };

	STR_SET(entry.name, snapshot->name);
	vec_push(&history->list, entry);
}

/* The id is an entry's first field, so this compares entries and bare ids alike. */
static int compare_ids(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(struct id));
}

static int compare_times(const void *a, const void *b)
{
	const struct history_entry *x = a, *y = b;

	return x->unix_ns != y->unix_ns ? compare_u64(x->unix_ns, y->unix_ns) : strcmp(x->name, y->name);
}

/*
 * Makes the entry and its ancestors each later than its parent. A time in the future is certainly wrong, so
 * such an entry goes right after its parent, or first if the parent is gone. There is no recursion, because a
 * chain can have any length.
 */
static void correct_chain(struct history *history, struct history_entry *entry, uint64_t now_unix_ns)
{
	VEC(struct history_entry *) chain = { 0 };
	uint64_t parent_unix_ns;

	while (entry && !entry->corrected) {
		entry->corrected = true;
		vec_push(&chain, entry);
		entry = bsearch(&entry->parent_id, history->list.items, history->list.len, sizeof(*entry),
				compare_ids);
	}
	parent_unix_ns = entry ? entry->unix_ns : 0;
	while (chain.len) {
		entry = chain.items[--chain.len];
		entry->unix_ns = MAX(entry->unix_ns > now_unix_ns ? 0 : entry->unix_ns, parent_unix_ns + 1);
		parent_unix_ns = entry->unix_ns;
	}
	free(chain.items);
}

void history_sort(struct history *history, uint64_t now_unix_ns)
{
	vec_sort(&history->list, compare_ids);
	for (size_t i = 0; i < history->list.len; i++)
		correct_chain(history, &history->list.items[i], now_unix_ns);
	vec_sort(&history->list, compare_times);
}
