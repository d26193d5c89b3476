/* An intrusive doubly linked list. A zeroed list is empty, and a zeroed link is in no list. */
#pragma once

#include "base/util.h"

struct link {
	struct link *prev, *next;
};

struct list {
	struct link ends;
};

static inline bool link_is_listed(const struct link *link)
{
	return link->next != NULL;
}

static inline bool list_is_empty(const struct list *list)
{
	return !list->ends.next || list->ends.next == &list->ends;
}

static inline void link_insert_before(struct link *place, struct link *link)
{
	link->prev = place->prev;
	link->next = place;
	place->prev->next = link;
	place->prev = link;
}

static inline void list_push(struct list *list, struct link *link)
{
	if (!list->ends.next)
		list->ends.prev = list->ends.next = &list->ends;
	link_insert_before(&list->ends, link);
}

static inline void list_push_front(struct list *list, struct link *link)
{
	if (list_is_empty(list))
		list_push(list, link);
	else
		link_insert_before(list->ends.next, link);
}

/* Does nothing to a link that is in no list. */
static inline void link_remove(struct link *link)
{
	if (!link->next)
		return;
	link->prev->next = link->next;
	link->next->prev = link->prev;
	link->prev = link->next = NULL;
}

/* Moves every item of `from` to the end of `to`. */
static inline void list_splice(struct list *to, struct list *from)
{
	if (list_is_empty(from))
		return;
	if (!to->ends.next)
		to->ends.prev = to->ends.next = &to->ends;
	from->ends.next->prev = to->ends.prev;
	to->ends.prev->next = from->ends.next;
	from->ends.prev->next = &to->ends;
	to->ends.prev = from->ends.prev;
	from->ends.prev = from->ends.next = NULL;
}

static inline void *list_item_at(const struct list *list, struct link *link, size_t offset)
{
	return !link || link == &list->ends ? NULL : (char *)link - offset;
}

static inline void *list_pop_at(struct list *list, size_t offset)
{
	void *item = list_item_at(list, list->ends.next, offset);

	if (item)
		link_remove(list->ends.next);
	return item;
}

/* Each of these returns NULL if there is no such item. */
#define list_first(list, type, member) ((type *)list_item_at(list, (list)->ends.next, offsetof(type, member)))
#define list_last(list, type, member) ((type *)list_item_at(list, (list)->ends.prev, offsetof(type, member)))
#define list_next(list, item, type, member) \
	((type *)list_item_at(list, (item)->member.next, offsetof(type, member)))
#define list_pop(list, type, member) ((type *)list_pop_at(list, offsetof(type, member)))

/* Loops over the list, and declares `item`. The body may remove or free that item, but no other. */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define list_each(item, list, type, member)                              \
	for (type *item = list_first(list, type, member), *item##_after; \
	     item && (item##_after = list_next(list, item, type, member), true); item = item##_after)
/* NOLINTEND(bugprone-macro-parentheses) */
