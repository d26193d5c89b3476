/*
 * `list`. A page of volumes is the first of this node's own, merged with the first of the store's others.
 * Each side gives one more than the page holds, which tells whether another page follows.
 */
#include <string.h>

#include "base/bulk.h"
#include "blkd/ops/describe.h"
#include "blkd/ops/labels.h"
#include "blkd/schema/head_scan.h"

/* After this long, `list` gives up on the store and shows this node's volumes. */
#define LISTING_TIMEOUT_NS (10 * NS_PER_S)

enum {
	VOLUMES_PER_TURN = 256 /* between yields, so that a long page does not hold up guests */
};

struct listing {
	struct node *node;
	const struct list_options *options;
	struct items *out;
	size_t limit;
	VEC(char *) local_names; /* sorted */
	size_t local_items;	 /* they come first in the output, until that is sorted */
	size_t local_before;	 /* how many of those sort before the head that the scan has reached */
	struct head_scan scan;
};

static bool name_is_wanted(const struct list_options *options, const char *name)
{
	return (!options->prefix || str_starts(name, options->prefix)) &&
	       (!options->after || strcmp(name, options->after) > 0);
}

/* A fenced volume still has its last owner in it. */
static bool is_owned_by(const struct item *item, const char *who)
{
	return item->owner_id && item->state != ITEM_FENCED &&
	       node_is_called(item->owner, item->owner_id, who);
}

static void add_if_wanted(struct listing *listing, const struct item *item)
{
	if (item->kind == KIND_SANDBOX && !item->number)
		return;
	if (listing->options->owner && !is_owned_by(item, listing->options->owner))
		return;
	if (!listing->options->label || labels_match(item->settings.labels, listing->options->label))
		vec_push(&listing->out->list, *item);
}

static int compare_strings(const void *a, const void *b)
{
	return strcmp(*(char *const *)a, *(char *const *)b);
}

static int compare_items(const void *a, const void *b)
{
	const struct ref_name *x = &((const struct item *)a)->name, *y = &((const struct item *)b)->name;

	return strcmp(*x->snapshot ? x->snapshot : x->volume, *y->snapshot ? y->snapshot : y->volume);
}

/*
 * An outage must not hide this node's volumes. So the store gets at most half of the caller's time, and only
 * one second if it is already failing.
 */
static int begin_scan(struct listing *listing, struct err *err)
{
	struct node *node = listing->node;
	struct deadline deadline = { .at_ns = loop_now_ns(node->loop) + LISTING_TIMEOUT_NS },
			*before = fiber_deadline();
	int rc;

	if (before && before->at_ns)
		deadline.at_ns = MIN(deadline.at_ns, (before->at_ns + loop_now_ns(node->loop)) / 2);
	if (bucket_stats(node->bucket)->failing_since_ns)
		deadline.at_ns = MIN(deadline.at_ns, loop_now_ns(node->loop) + NS_PER_S);
	fiber_set_deadline(&deadline);
	rc = head_scan_begin(&listing->scan, err);
	fiber_set_deadline(before);
	return rc;
}

static void sort_names(void *arg)
{
	struct listing *listing = arg;

	vec_sort(&listing->local_names, compare_strings);
}

static void free_names(void *arg)
{
	struct listing *listing = arg;

	for (size_t i = 0; i < listing->local_names.len; i++)
		free(listing->local_names.items[i]);
	free(listing->local_names.items);
}

static void sort_items(void *arg)
{
	struct items *items = arg;

	vec_sort(&items->list, compare_items);
}

/* It keeps only the names that it has dealt with. A volume that has left the node is the scan's to show. */
static void add_local_volumes(struct listing *listing)
{
	size_t kept = 0;

	list_each(volume, &listing->node->volumes, struct volume, link) {
		if (*volume->name && name_is_wanted(listing->options, volume->name))
			vec_push(&listing->local_names, str_dup(volume->name));
	}
	bulk_run(listing->local_names.len, sort_names, listing);
	for (size_t i = 0; i < listing->local_names.len; i++) {
		char *name = listing->local_names.items[i];
		const struct volume *volume = volume_find_shown(listing->node, name);
		struct item item;

		if (!volume || listing->out->list.len > listing->limit) {
			free(name);
			continue;
		}
		listing->local_names.items[kept++] = name;
		describe_local(volume, &item);
		if (!volume_is_removing(volume))
			add_if_wanted(listing, &item);
		if (kept % VOLUMES_PER_TURN == 0)
			fiber_yield();
	}
	listing->local_names.len = kept;
	listing->local_items = listing->out->list.len;
}

static bool is_not_needed(struct head_scan *scan, const char *name)
{
	const struct listing *listing = container_of(scan, struct listing, scan);

	return !name_is_wanted(listing->options, name) ||
	       (listing->local_names.len &&
		bsearch(&name, listing->local_names.items, listing->local_names.len, sizeof(char *),
			compare_strings));
}

static int add_stored_volume(struct head_scan *scan, const char *name, const struct head *head,
			     struct err *err)
{
	struct listing *listing = container_of(scan, struct listing, scan);
	const struct item *items;
	struct item item;
	size_t found;

	(void)err;
	describe_head(listing->node, name, head, &item);
	add_if_wanted(listing, &item);
	items = listing->out->list.items;
	while (listing->local_before < listing->local_items &&
	       strcmp(items[listing->local_before].name.volume, name) < 0)
		listing->local_before++;
	found = listing->out->list.len - listing->local_items + listing->local_before;
	if (found > listing->limit)
		return SCAN_STOP;
	scan->wanted = listing->limit + 1 - found;
	return 0;
}

/* Text that is no name cannot be part of a key, so then the names are only filtered. */
static const char *if_name(const char *text)
{
	return text && name_check(text, "volume", NULL) == 0 ? text : NULL;
}

static int list_volumes(struct listing *listing, struct err *err)
{
	struct node *node = listing->node;
	char last[NAME_SIZE];
	int rc = 0;

	listing->scan = (struct head_scan){ node->bucket,
					    &node->object_cache,
					    add_stored_volume,
					    is_not_needed,
					    .prefix = if_name(listing->options->prefix),
					    .after = if_name(listing->options->after),
					    .wanted = listing->limit + 1 };
	add_local_volumes(listing);
	if (listing->local_items > listing->limit) {
		STR_SET(last, vec_last(&listing->out->list)->name.volume);
		listing->scan.last = last;
	}
	listing->out->local_only = listing->options->local_only || begin_scan(listing, err) < 0;
	if (!listing->out->local_only)
		rc = head_scan_run(&listing->scan, err);
	listing->scan.last = NULL;
	bulk_run(listing->local_names.len, free_names, listing);
	return rc;
}

static int list_snapshots(struct listing *listing, struct err *err)
{
	AUTO_SNAPSHOT_LIST struct snapshot_list snapshots = { 0 };
	const char *name = listing->options->volume;
	int rc = snapshot_list_read(listing->node, name, &snapshots, err);

	if (rc == 0 && attributes_are_reservation(&snapshots.head.attrs))
		return no_such_volume(name, err);
	for (size_t i = 0; i < snapshots.list.len && rc == 0; i++) {
		struct item item;

		if (!name_is_wanted(listing->options, snapshots.list.items[i].snapshot.name))
			continue;
		describe_record(listing->node, name, &snapshots.head.attrs, &snapshots.list.items[i], &item);
		add_if_wanted(listing, &item);
		if ((i + 1) % BULK_INLINE_ITEMS_MAX == 0)
			fiber_yield();
	}
	return rc;
}

static int list_page(struct node *node, const struct list_options *options, struct items *out,
		     struct err *err)
{
	size_t limit = options->limit ? options->limit : SIZE_MAX - 1;
	struct listing listing = { node, options, out, limit };
	int rc;

	*out = (struct items){ 0 };
	rc = options->volume ? list_snapshots(&listing, err) : list_volumes(&listing, err);
	bulk_run(out->list.len, sort_items, out);
	if (out->list.len > limit) {
		const struct ref_name *last = &out->list.items[limit - 1].name;

		out->list.len = limit;
		STR_SET(out->next, options->volume ? last->snapshot : last->volume);
	}
	return rc;
}

/* A tenant's prefixes are in order and do not overlap, so their pages follow one another. */
static int list_readable(struct node *node, const struct list_options *options, struct items *out,
			 struct err *err)
{
	const struct tenant *tenant = options->tenant;
	struct list_options part = *options;
	int rc = 0;

	for (size_t i = 0; i < tenant->readable_count && rc == 0 && !*out->next; i++) {
		const char *readable = tenant->readable[i].text,
			   *asked = options->prefix ? options->prefix : "";
		struct items page;

		part.prefix = str_starts(asked, readable) ? asked : readable;
		/*
		 * The store is asked by prefix only for text that can be a name, and no name begins with
		 * other text.
		 */
		if (!str_starts(part.prefix, asked) || !if_name(part.prefix))
			continue;
		if (options->limit && out->list.len == options->limit) {
			STR_SET(out->next, vec_last(&out->list)->name.volume);
			break;
		}
		part.limit = options->limit ? options->limit - out->list.len : 0;
		rc = list_page(node, &part, &page, err);
		for (size_t j = 0; j < page.list.len; j++)
			vec_push(&out->list, page.list.items[j]);
		free(page.list.items);
		STR_SET(out->next, page.next);
		part.local_only = out->local_only = page.local_only;
	}
	return rc;
}

/* Otherwise a mistyped name would look like a node that is safe to take away. */
static int check_node_exists(struct node *node, const char *who, struct err *err)
{
	struct node_records records = { 0 };
	int rc = node_records_read(node->bucket, &node->object_cache, &records, err);
	bool exists = false;

	for (size_t i = 0; i < records.list.len; i++)
		exists |= node_record_is_called(&records.list.items[i], who);
	node_records_free(&records);
	return rc < 0 || exists ? rc : no_such_node(who, err);
}

int ops_list(struct node *node, const struct list_options *options, struct items *out, struct err *err)
{
	int rc;

	*out = (struct items){ 0 };
	rc = options->tenant && !options->volume ? list_readable(node, options, out, err)
						 : list_page(node, options, out, err);
	if (rc == 0 && options->owner && !out->list.len && !out->local_only && !options->tenant)
		rc = check_node_exists(node, options->owner, err);
	return rc;
}
