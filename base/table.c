#include "base/table.h"

#include <string.h>

#include "base/check.h"
#include "base/checksum.h"
#include "base/mem.h"

static void chain(struct table *table, struct table_link *link)
{
	struct table_link **bucket = &table->buckets[link->hash & (table->bucket_count - 1)];

	link->next = *bucket;
	*bucket = link;
}

static void grow(struct table *table)
{
	struct table old = *table;

	table->bucket_count = MAX(old.bucket_count * 2, 16);
	table->buckets = mem_zalloc(table->bucket_count, sizeof(*table->buckets));
	for (size_t i = 0; i < old.bucket_count; i++) {
		for (struct table_link *link = old.buckets[i], *next; link; link = next) {
			next = link->next;
			chain(table, link);
		}
	}
	free(old.buckets);
}

void table_add(struct table *table, struct table_link *link, uint64_t hash)
{
	if (table->len == table->bucket_count)
		grow(table);
	link->hash = hash;
	chain(table, link);
	table->len++;
}

void table_remove(struct table *table, struct table_link *link)
{
	struct table_link **place = &table->buckets[link->hash & (table->bucket_count - 1)];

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
	*table = (struct table){ 0 };
}

uint64_t hash_str(const char *text)
{
	return checksum(text, strlen(text));
}
