/*
 * A lender is a volume in the other store whose maps a round has protected, by rule 1 of docs/collection.md:
 * they become GC roots, and then the head is read again. A round takes blocks and pages only from lenders and
 * from its own unfinished maps.
 */
#include <string.h>

#include "blkd/copy/round.h"
#include "blkd/schema/guard.h"
#include "blkd/schema/sandbox_parts.h"

enum {
	LENDERS_MAX = 64, /* each costs a write of the record, and makes every later one longer */
	PROTECT_TRIES = 3,
	SHARDS_AT_ONCE = 32,
	/* The latest are the partial map of a killed round, the map before it, and that map's hot set. */
	UNFINISHED_BASES = 3
};

struct lender {
	struct link link;
	char name[NAME_SIZE];
	struct head head; /* it has no maps if they could not be protected */
	bool has_listed;
	struct versions snapshots;
};

static bool same_maps(const struct head *a, const struct head *b)
{
	return root_equal(&a->root, &b->root) && root_equal(&a->snapshots, &b->snapshots) &&
	       root_equal(&a->hot, &b->hot);
}

static void add_gc_root(struct round *round, const struct map_root *root, bool is_index)
{
	if (root->height && !PLANTED("copy does not protect what it reuses"))
		vec_push(&round->use.gc_roots, (struct gc_root){ *root, is_index });
}

static int add_gc_roots(struct round *round, const struct head *head, struct err *err)
{
	add_gc_root(round, &head->root, false);
	add_gc_root(round, &head->hot, false);
	add_gc_root(round, &head->snapshots, true);
	return copy_record_write(round->record, err);
}

static struct lender *lender_add(struct round *round, const char *name, const struct head *head)
{
	struct lender *lender = NEW(struct lender);

	STR_SET(lender->name, name);
	lender->head = *head;
	list_push(&round->lenders, &lender->link);
	round->lender_count++;
	return lender;
}

/* The guard comes before the second reading, so that the head which is written was read under it. */
int lenders_begin(struct round *round, struct err *err)
{
	struct bucket *bucket = round->record->packs.bucket;
	struct replica_head now = round->replica;
	bool needs_guard =
		name_is_generated(round->name) && !round->copier->destination->traits.refuses_missing;
	int rc = needs_guard ? guard_put(bucket, round->name, GUARD_WRITE, err) : 0;

	if (rc == 0)
		rc = add_gc_roots(round, &now.head, err);
	if (rc == 0 && *now.etag.text)
		rc = head_get(bucket, round->name, &now.head, &now.etag, err);
	if (rc == 0 && strcmp(now.etag.text, round->replica.etag.text) != 0)
		rc = err_set(err, -ESTALE, "the replica has changed");
	if (rc == 0)
		lender_add(round, round->name, &now.head);
	return rc;
}

void lenders_end(struct round *round)
{
	list_each(lender, &round->lenders, struct lender, link) {
		free(lender->snapshots.list.items);
		free(lender);
	}
}

static struct lender *lender_find(const struct round *round, const char *name)
{
	list_each(lender, &round->lenders, struct lender, link) {
		if (strcmp(lender->name, name) == 0)
			return lender;
	}
	return NULL;
}

static int lender_open(struct round *round, const char *name, struct err *err)
{
	struct head head, now;
	int rc = head_get(round->record->packs.bucket, name, &now, NULL, err);
	bool is_protected = false;

	for (int tries = 0; tries < PROTECT_TRIES && rc == 0 && now.state == HEAD_LIVE && !is_protected;
	     tries++) {
		head = now;
		rc = add_gc_roots(round, &head, err);
		if (rc == 0)
			rc = head_get(round->record->packs.bucket, name, &now, NULL, err);
		is_protected = rc == 0 && same_maps(&head, &now);
	}
	if (rc < 0 && rc != -EBADMSG && rc != -EPROTO)
		return rc;
	if (is_protected)
		COVER("a copy protected another replica, to share its blocks");
	lender_add(round, name, is_protected ? &now : &(struct head){ .state = HEAD_TOMBSTONE });
	return 0;
}

/* Yields NULL if the round has too many lenders already. */
static int lender_get(struct round *round, const char *name, struct lender **out, struct err *err)
{
	int rc;

	*out = lender_find(round, name);
	if (*out || name_check(name, "volume", NULL) < 0)
		return 0;
	rc = lock_take(&round->opening_lender, err);
	if (rc < 0)
		return rc;
	if (!lender_find(round, name) && round->lender_count < LENDERS_MAX)
		rc = lender_open(round, name, err);
	lock_release(&round->opening_lender);
	*out = lender_find(round, name);
	return rc;
}

struct version version_of(const struct snapshot *snapshot, bool is_sandbox)
{
	const char *part = is_sandbox ? sandbox_record_part(snapshot->name) : NULL;

	return (struct version){ snapshot->root, snapshot->hot, part ? hash_str(part) : 0,
				 snapshot->created_unix_ns, hash_str(snapshot->name) };
}

void bases_add(struct bases *bases, struct version version)
{
	for (size_t i = 0; i < bases->count; i++) {
		if (root_equal(&bases->list[i].root, &version.root) &&
		    (!version.hot.height || root_equal(&bases->list[i].hot, &version.hot)))
			return;
	}
	if ((version.root.height || version.hot.height) && bases->count < BASES_MAX)
		bases->list[bases->count++] = version;
}

struct search {
	struct round *round;
	const struct lender *lender;
	const char *name; /* or NULL for every snapshot */
	struct versions found;
};

static void consider(void *arg, const struct snapshot *snapshot)
{
	struct search *search = arg;

	if (!search->name || strcmp(snapshot->name, search->name) == 0)
		vec_push(&search->found.list, version_of(snapshot, search->lender->head.attrs.is_sandbox));
}

static int search_shard(void *arg, size_t shard, struct err *err)
{
	struct search *search = arg;
	struct copied_pages *pages = &search->round->copier->pages;
	const struct copied_page *copied;
	int rc = copied_pages_find(pages, search->lender->head.snapshots, 0, 0, &copied, err);

	if (copied)
		rc = copied_pages_get(pages, page_entry(copied->page, shard), PAGE_BLOB, &copied, err);
	if (copied)
		index_shard_each(copied->page, consider, search, NULL);
	return rc;
}

/* Adds a lender's snapshot; or its volume, if the name is empty or it has no such snapshot. */
static int add_named(struct round *round, const char *volume, const char *given, struct bases *out,
		     struct err *err)
{
	char name[NAME_SIZE];
	struct search search = { round, .name = name };
	struct lender *lender;
	int rc = lender_get(round, volume, &lender, err);

	if (!lender)
		return rc;
	search.lender = lender;
	sandbox_record_resolve(&lender->head.attrs, given, name);
	if (*name)
		rc = search_shard(&search, hash_str(name) % level_entries(0), err);
	bases_add(out, search.found.list.len ? search.found.list.items[0]
					     : (struct version){ lender->head.root, lender->head.hot });
	free(search.found.list.items);
	return rc;
}

static void add_unfinished(const struct round *round, struct bases *out)
{
	const struct copy_record *record = round->record;
	size_t added = 0;

	for (size_t i = record->unfinished.len; i-- > 0 && added < UNFINISHED_BASES;) {
		const struct unfinished_map *map = &record->unfinished.items[i];

		if (map->origin.volume != round->name_sum ||
		    pack_of(map->root.ptr.addr).counter >= round->use.lease.lowest_counter)
			continue;
		COVER("a copy went on from an unfinished map");
		bases_add(out, (struct version){ map->root });
		added++;
	}
}

bool find_unfinished(const struct round *round, const struct map_root *source, struct map_root *out)
{
	for (size_t i = 0; i < round->record->unfinished.len; i++) {
		const struct unfinished_map *map = &round->record->unfinished.items[i];

		if (map->origin.volume == round->name_sum && map->origin.key_id == round->copier->key_id &&
		    addr_equal(map->origin.addr, source->ptr.addr)) {
			*out = map->root;
			return true;
		}
	}
	return false;
}

/* Adds the last version of this part that the round has copied, and returns whether there is one. */
static bool add_latest_copied(const struct round *round, uint64_t part, struct bases *out)
{
	for (size_t i = round->copied.list.len; i-- > 0;) {
		if (round->copied.list.items[i].part == part) {
			bases_add(out, round->copied.list.items[i]);
			return true;
		}
	}
	return false;
}

/* Adds the copy that this round has made of one of the volume's own snapshots, or else the replica's. */
static int add_own_snapshot(struct round *round, const char *name, struct bases *out, struct err *err)
{
	for (size_t i = 0; i < round->copied.list.len; i++) {
		if (round->copied.list.items[i].name_sum == hash_str(name)) {
			bases_add(out, round->copied.list.items[i]);
			return 0;
		}
	}
	return add_named(round, round->name, name, out, err);
}

/* Another volume is asked only for the first version of a part, because that takes three requests. */
int bases_choose(struct round *round, const struct snapshot *snapshot, struct bases *out, struct err *err)
{
	const struct attributes *attrs = &round->source.attrs;
	const char *part = snapshot && attrs->is_sandbox ? sandbox_record_part(snapshot->name) : NULL;
	struct ref_name parent = { "", "" };
	bool is_first;
	int rc = snapshot ? add_named(round, round->name, snapshot->name, out, err) : 0;

	is_first = !add_latest_copied(round, part ? hash_str(part) : 0, out);
	if (rc == 0)
		rc = add_named(round, round->name, part ? part : "", out, err);
	is_first &= out->count == 0;
	if (!snapshot && *attrs->basis) {
		STR_SET(parent.volume, round->name);
		STR_SET(parent.snapshot, attrs->basis);
	} else if (ref_parse(snapshot ? snapshot->parent : attrs->parent, &parent, NULL) < 0) {
		parent = (struct ref_name){ "", "" };
	}
	if (rc == 0 && strcmp(parent.volume, round->name) == 0)
		rc = add_own_snapshot(round, parent.snapshot, out, err);
	else if (rc == 0 && is_first)
		rc = add_named(round, parent.volume, parent.snapshot, out, err);
	add_unfinished(round, out);
	return rc;
}

/*
 * If a disk had a block at some time, then of all its later versions the first is the likeliest to have it.
 */
static void add_first_since(const struct versions *versions, const struct copy_hint *hint, struct bases *out)
{
	const struct version *first = NULL;

	for (size_t i = 0; i < versions->list.len; i++) {
		const struct version *version = &versions->list.items[i];

		if (version->part == hint->part && version->taken_unix_ns >= hint->taken_unix_ns &&
		    (!first || version->taken_unix_ns < first->taken_unix_ns))
			first = version;
	}
	if (first)
		bases_add(out, *first);
}

static int list_snapshots(struct round *round, struct lender *lender, struct err *err)
{
	struct search search = { round, lender };
	int rc = lock_take(&round->opening_lender, err);

	if (rc < 0)
		return rc;
	if (!lender->has_listed) {
		rc = fiber_each(level_entries(0), SHARDS_AT_ONCE, search_shard, &search, err);
		lender->snapshots = search.found;
		lender->has_listed = true;
	}
	lock_release(&round->opening_lender);
	return rc;
}

int bases_add_hinted(struct round *round, const struct copy_hint *hint, struct bases *out, struct err *err)
{
	struct lender *lender;
	int rc = lender_get(round, hint->volume, &lender, err);

	if (!lender)
		return rc;
	if (strcmp(hint->volume, round->name) == 0)
		add_first_since(&round->copied, hint, out);
	if (lender->head.snapshots.height && !lender->has_listed)
		rc = list_snapshots(round, lender, err);
	add_first_since(&lender->snapshots, hint, out);
	bases_add(out, (struct version){ lender->head.root, lender->head.hot });
	return rc;
}
