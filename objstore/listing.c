/*
 * Reads the pages of a listing, on the caller's fiber. The collector deletes data that no listed object
 * refers to, so a listing must never be partial. If its pages repeat or stay empty, the whole listing fails.
 */
#include <string.h>

#include "base/bulk.h"
#include "base/table.h"
#include "objstore/bucket.h"

enum {
	/* A store may send many empty pages in a row. This limit is only there to end an endless series. */
	EMPTY_PAGES_MAX = 10000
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

static bool token_is_new(struct bucket_listing *listing, const char *token)
{
	uint64_t hash = hash_str(token);

	for (size_t i = 0; i < listing->tokens_seen.len; i++) {
		if (listing->tokens_seen.items[i] == hash)
			return false;
	}
	vec_push(&listing->tokens_seen, hash);
	return true;
}

/* Moves the objects of one reply to the end of another's. Returns whether they follow in order. */
static bool move_objects(struct store_reply *to, struct store_reply *from, const char *after)
{
	bool is_in_order = true;

	for (size_t i = 0; i < from->objects.len; i++) {
		struct store_object *object = &from->objects.items[i];

		if (after && strcmp(object->key, after) <= 0) {
			free(object->key);
			continue;
		}
		is_in_order &= !to->objects.len || compare_keys(vec_last(&to->objects), object) < 0;
		vec_push(&to->objects, *object);
	}
	from->objects.len = 0;
	return is_in_order;
}

static int read_page(struct bucket *bucket, struct bucket_listing *listing, bool *is_in_order,
		     struct err *err)
{
	struct store_request request = {
		.verb = STORE_LIST, .key = listing->prefix, .after = listing->after, .token = listing->token
	};
	AUTO_REPLY struct store_reply page = { 0 };
	int rc = bucket_call(bucket, &request, BUCKET_DEMAND, &page, err);

	if (rc < 0)
		return rc;
	listing->empty_pages = page.objects.len ? 0 : listing->empty_pages + 1;
	*is_in_order &= move_objects(&listing->page, &page, listing->after) && !page.is_unordered;
	free(listing->token);
	listing->token = page.token;
	page.token = NULL;
	if (listing->token &&
	    (!token_is_new(listing, listing->token) || listing->empty_pages > EMPTY_PAGES_MAX))
		return err_set(err, -EREMOTEIO,
			       "the store's listing of \"%s\" never ends: its pages repeat or stay empty",
			       listing->prefix);
	listing->is_complete = !listing->token;
	return 0;
}

int bucket_list_next(struct bucket *bucket, struct bucket_listing *listing, struct err *err)
{
	bool is_in_order = true;
	int rc;

	ASSERT(!listing->is_complete);
	store_reply_free(&listing->page);
	do {
		rc = read_page(bucket, listing, &is_in_order, err);
	} while (rc == 0 && !is_in_order && !listing->is_complete);
	if (rc < 0)
		store_reply_free(&listing->page);
	else if (!is_in_order)
		bulk_run(listing->page.objects.len, sort_and_drop_repeats, &listing->page);
	return rc;
}

void bucket_listing_free(struct bucket_listing *listing)
{
	store_reply_free(&listing->page);
	free(listing->token);
	free(listing->tokens_seen.items);
}

int bucket_list(struct bucket *bucket, const char *prefix, struct store_reply *reply, struct err *err)
{
	AUTO_LISTING struct bucket_listing listing = { prefix };
	bool is_in_order = true;
	int rc = 0;

	*reply = (struct store_reply){ 0 };
	while (rc == 0 && !listing.is_complete) {
		rc = bucket_list_next(bucket, &listing, err);
		is_in_order &= move_objects(reply, &listing.page, NULL);
	}
	if (rc < 0)
		store_reply_free(reply);
	else if (!is_in_order)
		bulk_run(reply->objects.len, sort_and_drop_repeats, reply);
	return rc;
}
