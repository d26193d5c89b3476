/* Chains items in buckets. While the table grows, each hash is in either the old or the new array. */
#include "base/table.h"

#include <string.h>

#include "base/check.h"
#include "base/checksum.h"
#include "base/mem.h"

enum {
	FIRST_BUCKETS = 16,
	/* Even 1 would finish moving before the table is full again; more frees the old array sooner. */
	MOVES_PER_ADD = 8
};

static void chain(struct table *table, struct table_link *link)
{
	struct table_link **bucket = table_place(table, link->hash);

	link->next = *bucket;
	*bucket = link;
}

/* The new buckets are left uninitialised. move_bucket clears them as they come into use. */
static void grow(struct table *table)
{
	ASSERT(!table->old_buckets);
	table->old_buckets = table->buckets;
	table->unmoved_count = table->bucket_count;
	table->bucket_count *= 2;
	table->buckets = mem_resize(NULL, table->bucket_count, sizeof(*table->buckets));
}

static void move_bucket(struct table *table)
{
	size_t index = --table->unmoved_count;

	table->buckets[index] = table->buckets[index + table->bucket_count / 2] = NULL;
	for (struct table_link *link = table->old_buckets[index], *next; link; link = next) {
		next = link->next;
		chain(table, link);
	}
	if (index == 0) {
		free(table->old_buckets);
		table->old_buckets = NULL;
	}
}

void table_add(struct table *table, struct table_link *link, uint64_t hash)
{
	if (!table->buckets) {
		table->bucket_count = FIRST_BUCKETS;
		table->buckets = mem_zalloc(FIRST_BUCKETS, sizeof(*table->buckets));
	}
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
	*place = link->next;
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
