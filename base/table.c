/* Chains items in buckets. While the table grows, each hash is in either the old or the new array. */
#include "base/table.h"

#include <string.h>

#include "base/check.h"
#include "base/checksum.h"
#include "base/grace.h"

enum {
	FIRST_BUCKETS = 16,
	/* Even 1 would finish moving before the table is full again; more frees the old array sooner. */
	MOVES_PER_ADD = 8
};

static void chain(struct table *table, struct table_link *link)
{
	struct table_link **bucket = table_place(table, link->hash);

	SHARED_STORE(link->next, *bucket);
	SHARED_STORE(*bucket, link);
}

static void grow(struct table *table)
{
	size_t count = MAX(2 * table->bucket_count, FIRST_BUCKETS);

	ASSERT(!table->old_buckets);
	SHARED_STORE(table->old_buckets, table->buckets);
	SHARED_STORE(table->unmoved_count, table->bucket_count);
	SHARED_STORE(table->buckets, mem_zalloc(count, sizeof(*table->buckets)));
	SHARED_STORE(table->bucket_count, count);
}

static void move_bucket(struct table *table)
{
	struct table_link **old_buckets = table->old_buckets;
	size_t index = table->unmoved_count - 1;

	SHARED_STORE(table->unmoved_count, index);
	for (struct table_link *link = old_buckets[index], *next; link; link = next) {
		next = link->next;
		chain(table, link);
	}
	/* A slow reader may yet look here, and must not find an item that has been freed since. */
	SHARED_STORE(old_buckets[index], NULL);
	if (index > 0)
		return;
	SHARED_STORE(table->old_buckets, NULL);
	if (table->grace)
		grace_free(table->grace, old_buckets);
	else
		free(old_buckets);
}

void table_add(struct table *table, struct table_link *link, uint64_t hash)
{
	if (table->len == table->bucket_count)
		grow(table);
	for (int i = 0; i < MOVES_PER_ADD && table->unmoved_count; i++)
		move_bucket(table);
	link->hash = hash;
	chain(table, link);
	table->len++;
}

void table_remove(struct table *table, struct table_link *link)
{
	struct table_link **place = table_place(table, link->hash);

	while (*place != link) {
		ASSERT(*place);
		place = &(*place)->next;
	}
	SHARED_STORE(*place, link->next);
	table->len--;
}

void table_free(struct table *table)
{
	free(table->buckets);
	free(table->old_buckets);
	*table = (struct table){ 0 };
}

uint64_t hash_str(const char *text)
{
	return checksum(text, strlen(text));
}
