/*
 * `tree`: the lineage of volumes and snapshots.
 *
 * A snapshot's parent is the snapshot that its volume had last taken or rolled back to, and a volume's parent
 * is the latest such snapshot. If that parent has been removed, the volume's previous snapshot stands in for
 * it, or else the disk that the volume was forked from. A sandbox snapshot is shown as its parts, each under
 * the disk that it was taken from.
 */
#include <string.h>

#include "base/bulk.h"
#include "blkd/layer/probe.h"
#include "blkd/ops/describe.h"
#include "blkd/ops/retry_after_gc.h"
#include "blkd/schema/head_scan.h"
#include "blkd/volume/source.h"

enum {
	CALLS_AT_ONCE = 32, /* snapshot indexes or diffs in parallel, to overlap their round trips */
	HEADS_PER_BATCH = 256,
	CANDIDATES = 3 /* the parent and its two stand-ins */
};

/* A volume, a snapshot or a part. */
struct member {
	struct table_link by_id;
	struct link sibling;
	struct list children;
	struct member *parent;
	struct tree_item item;
	struct id candidates[CANDIDATES]; /* ids that may be its parent, best first */
	struct map_root root;
	bool is_local, is_part;
	ssize_t index;	      /* in the output */
	int64_t growth_bytes; /* how much more data it has than its parent */
};

struct stored_head {
	char name[NAME_SIZE];
	struct head head;
};

struct forest {
	struct node *node;
	const struct tenant *tenant; /* or NULL */
	struct tree *out;
	struct head_scan scan;
	VEC(char *) local_names;	/* sorted */
	VEC(struct stored_head) stored; /* heads whose snapshots are yet to be read */
	VEC(struct member *) members, shown;
	struct table by_id;
};

/* The members that belong to one head. */
struct group {
	const char *name;
	VEC(struct member *) members;
};

static struct member *member_find(const struct forest *forest, struct id id)
{
	uint64_t hash;

	memcpy(&hash, &id, sizeof(hash));
	table_each(member, &forest->by_id, hash, struct member, by_id) {
		if (id_equal(member->item.id, id))
			return member;
	}
	return NULL;
}

static int compare_age(const void *a, const void *b)
{
	const struct tree_item *x = &(*(struct member *const *)a)->item,
			       *y = &(*(struct member *const *)b)->item;

	return x->created_unix_ns != y->created_unix_ns
		       ? compare_u64(x->created_unix_ns, y->created_unix_ns)
		       : strcmp(ref_text(&x->name).text, ref_text(&y->name).text);
}

static void add_snapshot(void *arg, const struct snapshot *snapshot, bool durable)
{
	struct group *group = arg;
	struct member *member = NEW(struct member);

	member->item = (struct tree_item){ .id = snapshot->id,
					   .state = durable ? ITEM_DURABLE : ITEM_LOCAL,
					   .created_unix_ns = snapshot->created_unix_ns };
	STR_SET(member->item.name.snapshot, snapshot->name);
	member->candidates[0] = snapshot->parent_id;
	member->root = snapshot->root;
	member->is_local = !durable;
	vec_push(&group->members, member);
}

static void add_durable_snapshot(void *arg, const struct snapshot *snapshot)
{
	add_snapshot(arg, snapshot, true);
}

static void add_member(struct forest *forest, struct member *member, const char *volume)
{
	uint64_t hash;

	STR_SET(member->item.name.volume, volume);
	memcpy(&hash, &member->item.id, sizeof(hash));
	table_add(&forest->by_id, &member->by_id, hash);
	vec_push(&forest->members, member);
}

/*
 * In a series, a part's parent is the part with the same name in the previous number. Manifests are left out.
 */
static void add_parts(struct forest *forest, struct group *group)
{
	struct member **members = group->members.items;
	size_t kept = 0;

	for (size_t i = 0; i < group->members.len; i++) {
		struct member *member = members[i];
		const char *part = sandbox_record_part(member->item.name.snapshot);

		if (!part) {
			free(member);
			continue;
		}
		member->candidates[1] = member->candidates[0];
		for (size_t j = kept - MIN(kept, SANDBOX_PARTS_MAX); j < kept; j++) {
			if (strcmp(sandbox_record_part(members[j]->item.name.snapshot), part) == 0)
				member->candidates[0] = members[j]->item.id;
		}
		member->is_part = true;
		members[kept++] = member;
		add_member(forest, member, group->name);
	}
}

static void add_volume(struct forest *forest, struct group *group, const struct head *head,
		       enum item_state state, bool is_local)
{
	struct member *self = NEW(struct member);

	self->item = (struct tree_item){ .id = head->attrs.id,
					 .state = state,
					 .created_unix_ns = head->attrs.created_unix_ns };
	self->candidates[0] = head->attrs.basis_id;
	self->root = head->root;
	self->is_local = is_local;
	vec_push(&group->members, self);
	for (size_t i = 0; i < group->members.len; i++) {
		struct member *member = group->members.items[i];

		if (i > 0)
			member->candidates[1] = group->members.items[i - 1]->item.id;
		member->candidates[2] = head->attrs.parent_id;
		add_member(forest, member, group->name);
	}
}

static void add_members(struct forest *forest, struct group *group, const struct head *head,
			enum item_state state, bool is_local)
{
	vec_sort(&group->members, compare_age);
	if (head->attrs.is_sandbox)
		add_parts(forest, group);
	else
		add_volume(forest, group, head, state, is_local);
	free(group->members.items);
}

static int add_stored(struct forest *forest, const char *name, const struct head *head, struct err *err)
{
	struct group group = { .name = name };
	int rc = index_each(forest->node->layers.pages, &head->snapshots, add_durable_snapshot, &group, err);

	add_members(forest, &group, head, head_item_state(head), false);
	return rc;
}

/* The volume may have left the node since its name was noted. */
static int add_local(void *arg, size_t index, struct err *err)
{
	struct forest *forest = arg;
	struct group group = { .name = forest->local_names.items[index] };
	struct volume *volume = volume_find(forest->node, group.name);
	struct head head;
	struct item item;
	int rc;

	if (volume && volume_is_removing(volume))
		return 0;
	if (!volume || !volume->active || volume->state.life == LIFE_CREATING) {
		rc = head_get_live(forest->node, group.name, &head, NULL, err);
		return rc == 0 ? add_stored(forest, group.name, &head, err) : rc == -ENOENT ? 0 : rc;
	}
	describe_local(volume, &item);
	head = volume->head;
	rc = volume_each_snapshot(volume_incref(volume), add_snapshot, &group, err);
	add_members(forest, &group, &head, item.state, true);
	volume_decref(volume);
	return rc;
}

static int add_batched(void *arg, size_t index, struct err *err)
{
	struct forest *forest = arg;

	return add_stored(forest, forest->stored.items[index].name, &forest->stored.items[index].head, err);
}

static int add_batch(struct forest *forest, struct err *err)
{
	int rc = fiber_each(forest->stored.len, CALLS_AT_ONCE, add_batched, forest, err);

	forest->stored.len = 0;
	return rc;
}

static int batch_head(struct head_scan *scan, const char *name, const struct head *head, struct err *err)
{
	struct forest *forest = container_of(scan, struct forest, scan);

	vec_push(&forest->stored, (struct stored_head){ .head = *head });
	STR_SET(vec_last(&forest->stored)->name, name);
	return forest->stored.len == HEADS_PER_BATCH ? add_batch(forest, err) : 0;
}

static int compare_names(const void *a, const void *b)
{
	return strcmp(*(char *const *)a, *(char *const *)b);
}

static bool is_on_node(struct head_scan *scan, const char *name)
{
	const struct forest *forest = container_of(scan, struct forest, scan);

	return forest->local_names.len && bsearch(&name, forest->local_names.items, forest->local_names.len,
						  sizeof(char *), compare_names);
}

static void sort_local_names(void *arg)
{
	struct forest *forest = arg;

	vec_sort(&forest->local_names, compare_names);
}

/* Heads that have not changed come from RocksDB, and so do the pages of their snapshot indexes. */
static int gather(struct forest *forest, struct err *err)
{
	struct node *node = forest->node;
	int rc;

	list_each(volume, &node->volumes, struct volume, link) {
		if (*volume->name && tenant_may_read(forest->tenant, volume->name))
			vec_push(&forest->local_names, str_dup(volume->name));
	}
	bulk_run(forest->local_names.len, sort_local_names, forest);
	forest->scan = (struct head_scan){ node->bucket, &node->object_cache, batch_head, is_on_node };
	rc = head_scan_run_for(&forest->scan, forest->tenant, err);
	if (rc == 0)
		rc = add_batch(forest, err);
	return rc < 0 ? rc : fiber_each(forest->local_names.len, CALLS_AT_ONCE, add_local, forest, err);
}

/* A parent is older than its child, so only a forged store could have a cycle. Its members are not shown. */
static void link_members(void *arg)
{
	struct forest *forest = arg;

	vec_sort(&forest->members, compare_age);
	for (size_t i = 0; i < forest->members.len; i++) {
		struct member *member = forest->members.items[i];

		for (size_t j = 0; j < CANDIDATES && !member->parent; j++)
			member->parent = member_find(forest, member->candidates[j]);
		if (member->parent)
			list_push(&member->parent->children, &member->sibling);
	}
}

static bool is_selected(const struct member *member, const struct ref_name *ref)
{
	const char *name = member->item.name.snapshot;

	if (strcmp(member->item.name.volume, ref->volume) != 0)
		return false;
	return member->is_part ? sandbox_part_is_selected(name, ref->snapshot)
			       : strcmp(name, ref->snapshot) == 0;
}

/* Lists the tree under `top` depth first, unless a REF is given that is not in it. */
static void show_lineage(struct forest *forest, struct member *top, const struct ref_name *ref)
{
	size_t start = forest->shown.len;
	bool has_ref = !ref;

	for (struct member *member = top, *next; member; member = next) {
		member->index = (ssize_t)forest->shown.len;
		vec_push(&forest->shown, member);
		has_ref |= ref && is_selected(member, ref);
		next = list_first(&member->children, struct member, sibling);
		for (; !next && member != top; member = member->parent)
			next = list_next(&member->parent->children, member, struct member, sibling);
	}
	if (!has_ref)
		forest->shown.len = start;
}

static int open_member(struct node *node, const struct member *member, struct source *out, struct err *err)
{
	int rc = member && member->is_local
			 ? source_open(node, &member->item.name, SOURCE_UNPROTECTED, out, err)
			 : -ENOENT;

	if (rc != -ENOENT)
		return rc;
	*out = (struct source){ .layer = &out->loose };
	if (member)
		out->loose.base = member->root;
	return 0;
}

static int count_difference(void *arg, uint64_t block, const struct probe *from, const struct probe *to)
{
	struct member *member = arg;

	(void)block;
	member->item.own_bytes += to->tier != TIER_ZERO ? BLOCK_BYTES : 0;
	member->growth_bytes += ((to->tier != TIER_ZERO) - (from->tier != TIER_ZERO)) * BLOCK_BYTES;
	return 0;
}

static int measure(void *arg, size_t index, struct err *err)
{
	struct forest *forest = arg;
	struct member *member = forest->shown.items[index];
	AUTO_SOURCE struct source own = { 0 }, parent = { 0 };
	int rc = open_member(forest->node, member, &own, err);

	if (rc == 0)
		rc = open_member(forest->node, member->parent, &parent, err);
	fiber_yield();
	return rc < 0 ? rc
		      : layer_diff(&forest->node->layers, parent.layer, own.layer, 0,
				   VOLUME_BYTES_MAX / BLOCK_BYTES, count_difference, member, err);
}

static void report(void *arg)
{
	const struct forest *forest = arg;

	for (size_t i = 0; i < forest->shown.len; i++) {
		struct member *member = forest->shown.items[i];
		const struct tree_item *parent = member->parent ? &member->parent->item : NULL;
		int64_t total = member->growth_bytes +
				(parent ? (int64_t)(parent->own_bytes + parent->shared_bytes) : 0);

		member->item.parent = parent ? member->parent->index : -1;
		member->item.shared_bytes = (uint64_t)MAX(total - (int64_t)member->item.own_bytes, 0);
		vec_push(&forest->out->list, member->item);
	}
}

static void forest_free(void *arg)
{
	struct forest *forest = arg;

	for (size_t i = 0; i < forest->members.len; i++)
		free(forest->members.items[i]);
	free(forest->members.items);
	free(forest->shown.items);
	table_free(&forest->by_id);
	for (size_t i = 0; i < forest->local_names.len; i++)
		free(forest->local_names.items[i]);
	free(forest->local_names.items);
	free(forest->stored.items);
}

static int read_tree(struct node *node, const struct tenant *tenant, const struct ref_name *ref,
		     struct tree *out, struct err *err)
{
	struct forest forest = { .node = node, .tenant = tenant, .out = out };
	int rc = gather(&forest, err);

	*out = (struct tree){ 0 };
	bulk_run(forest.members.len, link_members, &forest);
	for (size_t i = 0; i < forest.members.len && rc == 0; i++) {
		if (!forest.members.items[i]->parent)
			show_lineage(&forest, forest.members.items[i], ref);
	}
	if (rc == 0 && ref && forest.shown.len == 0)
		rc = no_such_ref(ref, err);
	if (rc == 0)
		rc = fiber_each(forest.shown.len, CALLS_AT_ONCE, measure, &forest, err);
	if (rc == 0)
		bulk_run(forest.shown.len, report, &forest);
	bulk_run(forest.members.len, forest_free, &forest);
	return rc;
}

int ops_tree(struct node *node, const struct tenant *tenant, const struct ref_name *ref, struct tree *out,
	     struct err *err)
{
	return RETRY_AFTER_GC(read_tree(node, tenant, ref, out, err));
}
