/*
 * An intrusive hash table. A zeroed table is empty. It stores only hashes, so callers compare the keys. It
 * doubles when it is full, and each later addition moves a few of the old buckets, so that no call takes
 * long.
 *
 * One thread at a time changes a table. If it has a `grace`, the readers of that may look items up meanwhile,
 * and may then miss an item that is there. A removed item must outlive a grace period.
 */
#pragma once

#include "base/shared.h"
#include "base/util.h"

struct grace;

struct table_link {
	struct table_link *next;
	uint64_t hash;
};

struct table {
	struct table_link **buckets;
	size_t bucket_count;
	size_t len;
	struct table_link **old_buckets; /* while it grows: the previous array, which is half as long */
	size_t unmoved_count;		 /* old buckets below this index are still in use */
	struct grace *grace;		 /* or NULL */
};

void table_add(struct table *table, struct table_link *link, uint64_t hash);
void table_remove(struct table *table, struct table_link *link);
void table_free(struct table *table);

static inline void *table_match_at(struct table_link *link, uint64_t hash, size_t offset)
{
	while (link && link->hash != hash)
		link = SHARED_LOAD(link->next);
	return link ? (char *)link - offset : NULL;
}

/*
 * The count is read first, and arrays only grow. So the index fits even in a table that is growing meanwhile.
 */
static inline struct table_link **table_place(const struct table *table, uint64_t hash)
{
	size_t count = SHARED_LOAD(table->bucket_count), old_index = hash & (count / 2 - 1);
	struct table_link **old_buckets = SHARED_LOAD(table->old_buckets);

	if (old_buckets && old_index < SHARED_LOAD(table->unmoved_count))
		return &old_buckets[old_index];
	return &SHARED_LOAD(table->buckets)[hash & (count - 1)];
}

static inline struct table_link *table_bucket(const struct table *table, uint64_t hash)
{
	return SHARED_LOAD(table->bucket_count) ? SHARED_LOAD(*table_place(table, hash)) : NULL;
}

/* Loops over the items with this hash, and declares `item`. The body must not add or remove any. */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define table_each(item, table, key_hash, type, member)                                                    \
	for (type *item = table_match_at(table_bucket(table, key_hash), key_hash, offsetof(type, member)); \
	     item; item = table_match_at(SHARED_LOAD(item->member.next), item->member.hash,                \
					 offsetof(type, member)))
/* NOLINTEND(bugprone-macro-parentheses) */

/* This mapping is one to one, so equal hashes mean equal values. */
static inline uint64_t hash_u64(uint64_t value)
{
	value = (value ^ value >> 32) * UINT64_C(0x9e3779b97f4a7c15);
	value = (value ^ value >> 29) * UINT64_C(0xbf58476d1ce4e5b9);
	return value ^ value >> 32;
}

uint64_t hash_str(const char *text);
