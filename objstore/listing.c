/*
 * Joins the pages of a listing, on the caller's fiber. The collector deletes data that no listed object
 * refers to, so a listing must never be partial. If its pages repeat or stay empty, the whole listing fails.
 */
#include <string.h>

#include "base/table.h"
#include "objstore/bucket.h"

enum {
	/* A store may send many empty pages in a row. This limit is only there to end an endless series. */
	EMPTY_PAGES_MAX = 10000
};

struct listing {
	struct store_reply all;
	VEC(uint64_t) tokens_seen;
	size_t empty_pages;
	bool out_of_order;
};

static int compare_keys(const void *a, const void *b)
{
	return strcmp(((const struct store_object *)a)->key, ((const struct store_object *)b)->key);
}

static void sort_and_drop_repeats(void *arg)
{
	struct store_reply *all = arg;
	struct store_object *objects = all->objects.items;
	size_t kept = 0;

	vec_sort(&all->objects, compare_keys);
	for (size_t i = 0; i < all->objects.len; i++) {
		if (kept > 0 && compare_keys(&objects[kept - 1], &objects[i]) == 0)
			free(objects[i].key);
		else
			objects[kept++] = objects[i];
	}
	all->objects.len = kept;
}

static bool token_is_new(struct listing *listing, const char *token)
{
	uint64_t hash = hash_str(token);

	for (size_t i = 0; i < listing->tokens_seen.len; i++) {
		if (listing->tokens_seen.items[i] == hash)
			return false;
	}
	vec_push(&listing->tokens_seen, hash);
	return true;
}

static void take_page(struct listing *listing, struct store_reply *page)
{
	struct store_reply *all = &listing->all;

	listing->empty_pages = page->objects.len ? 0 : listing->empty_pages + 1;
	for (size_t i = 0; i < page->objects.len; i++) {
		struct store_object *object = &page->objects.items[i];

		if (all->objects.len && compare_keys(&all->objects.items[all->objects.len - 1], object) >= 0)
			listing->out_of_order = true;
		vec_push(&all->objects, *object);
	}
	page->objects.len = 0;
	free(all->token);
	all->token = page->token;
	page->token = NULL;
}

static int read_page(struct bucket *bucket, const char *prefix, struct listing *listing, struct err *err)
{
	struct store_request request = { .verb = STORE_LIST, .key = prefix, .token = listing->all.token };
	AUTO_REPLY struct store_reply page = { 0 };
	int rc = bucket_call(bucket, &request, BUCKET_DEMAND, &page, err);

	if (rc < 0)
		return rc;
	take_page(listing, &page);
	if (listing->all.token &&
	    (!token_is_new(listing, listing->all.token) || listing->empty_pages > EMPTY_PAGES_MAX))
		return err_set(err, -EREMOTEIO,
			       "the store's listing of \"%s\" never ends: its pages repeat or stay empty",
			       prefix);
	return 0;
}

int bucket_list(struct bucket *bucket, const char *prefix, struct store_reply *reply, struct err *err)
{
	struct listing listing = { 0 };
	int rc;

	do {
		rc = read_page(bucket, prefix, &listing, err);
	} while (rc == 0 && listing.all.token);
	free(listing.tokens_seen.items);
	if (rc < 0)
		store_reply_free(&listing.all);
	else if (listing.out_of_order)
		fiber_offload(WORK_BACKGROUND, sort_and_drop_repeats, &listing.all);
	*reply = listing.all;
	return rc;
}
