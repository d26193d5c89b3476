/*
 * The lineage. A snapshot hangs under the one that its volume took or rolled back to before, and a volume
 * under its latest. What has lost its parent hangs under the snapshot before it, or its volume's origin.
 * A sandbox snapshot shows as its parts, each under the disk that it was cut from.
 */
#include <string.h>

#include "base/bulk.h"
#include "blkd/layer/probe.h"
#include "blkd/ops/beside_gc.h"
#include "blkd/ops/ops.h"
#include "blkd/volume/lookup.h"

enum {
	CALLS_AT_ONCE = 32,
	CANDIDATES = 3
};

struct member {
	struct table_link by_id;
	struct link sibling;
	struct list children;
	struct member *parent;
	struct tree_item item;
	struct id candidates[CANDIDATES]; /* for its parent, best first */
	struct map_root root;
	bool is_local, is_part;
	ssize_t index;
	int64_t growth_bytes; /* of its data, over its parent's */
};

struct family {
	struct node *node;
	struct tree *out;
	struct store_reply heads;
	VEC(struct member *) members, shown;
	struct table by_id;
};

struct household {
	const char *name;
	VEC(struct member *) members;
};

static struct member *member_find(const struct family *family, struct id id)
{
	uint64_t hash;

	memcpy(&hash, &id, sizeof(hash));
	table_each(member, &family->by_id, hash, struct member, by_id) {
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
	struct household *household = arg;
	struct member *member = NEW(struct member);

	member->item = (struct tree_item){ .id = snapshot->id,
					   .state = durable ? ITEM_DURABLE : ITEM_LOCAL,
					   .created_unix_ns = snapshot->created_unix_ns };
	STR_SET(member->item.name.snapshot, snapshot->name);
	member->candidates[0] = snapshot->parent_id;
	member->root = snapshot->root;
	member->is_local = !durable;
	vec_push(&household->members, member);
}

static void add_durable_snapshot(void *arg, const struct snapshot *snapshot)
{
	add_snapshot(arg, snapshot, true);
}

static void admit(struct family *family, struct member *member, const char *volume)
{
	uint64_t hash;

	STR_SET(member->item.name.volume, volume);
	memcpy(&hash, &member->item.id, sizeof(hash));
	table_add(&family->by_id, &member->by_id, hash);
	vec_push(&family->members, member);
}

/* In a series, a part hangs under the one before it of its name. */
static void settle_parts(struct family *family, struct household *household)
{
	struct member **members = household->members.items;
	size_t kept = 0;

	for (size_t i = 0; i < household->members.len; i++) {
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
		admit(family, member, household->name);
	}
}

static void settle_volume(struct family *family, struct household *household, const struct head *head,
			  enum item_state state, bool is_local)
{
	struct member *self = NEW(struct member);

	self->item = (struct tree_item){ .id = head->attrs.id,
					 .state = state,
					 .created_unix_ns = head->attrs.created_unix_ns };
	self->candidates[0] = head->attrs.basis_id;
	self->root = head->root;
	self->is_local = is_local;
	vec_push(&household->members, self);
	for (size_t i = 0; i < household->members.len; i++) {
		struct member *member = household->members.items[i];

		if (i > 0)
			member->candidates[1] = household->members.items[i - 1]->item.id;
		member->candidates[2] = head->attrs.parent_id;
		admit(family, member, household->name);
	}
}

static void settle_household(struct family *family, struct household *household, const struct head *head,
			     enum item_state state, bool is_local)
{
	vec_sort(&household->members, compare_age);
	if (head->attrs.is_sandbox)
		settle_parts(family, household);
	else
		settle_volume(family, household, head, state, is_local);
	free(household->members.items);
}

static int add_household(void *arg, size_t index, struct err *err)
{
	struct family *family = arg;
	struct household household = { .name = family->heads.objects.items[index].key };
	struct volume *volume = volume_find(family->node, household.name);
	struct ref_name name = { "" };
	struct head head;
	struct item item;
	int rc;

	STR_SET(name.volume, household.name);
	if (volume && volume->active && !volume->unreported) {
		rc = ops_info(family->node, &name, &item, err);
		if (rc < 0)
			return rc;
		head = volume->head;
		rc = volume_each_snapshot(volume_incref(volume), add_snapshot, &household, err);
		settle_household(family, &household, &head, item.state, true);
		volume_decref(volume);
		return rc;
	}
	rc = volume && volume->removing ? -ENOENT
					: head_get_live(family->node, household.name, &head, NULL, err);
	if (rc < 0)
		return rc == -ENOENT ? 0 : rc;
	rc = index_each(family->node->layers.pages, &head.snapshots, add_durable_snapshot, &household, err);
	settle_household(family, &household, &head, head_item_state(&head), false);
	return rc;
}

static int compare_objects(const void *a, const void *b)
{
	return strcmp(((const struct store_object *)a)->key, ((const struct store_object *)b)->key);
}

static int gather(struct family *family, struct err *err)
{
	int rc = heads_list(family->node->bucket, "", &family->heads, err);
	size_t stored = family->heads.objects.len;

	list_each(volume, &family->node->volumes, struct volume, link) {
		struct store_object name = { .key = volume->name };

		if (*volume->name && !(stored && bsearch(&name, family->heads.objects.items, stored,
							 sizeof(name), compare_objects)))
			vec_push(&family->heads.objects,
				 (struct store_object){ .key = str_dup(volume->name) });
	}
	return rc < 0 ? rc : fiber_each(family->heads.objects.len, CALLS_AT_ONCE, add_household, family, err);
}

/* A parent's id is older than its child's, so only a forged store could make a loop; that is left unshown. */
static void link_members(void *arg)
{
	struct family *family = arg;

	vec_sort(&family->members, compare_age);
	for (size_t i = 0; i < family->members.len; i++) {
		struct member *member = family->members.items[i];

		for (size_t j = 0; j < CANDIDATES && !member->parent; j++)
			member->parent = member_find(family, member->candidates[j]);
		if (member->parent)
			list_push(&member->parent->children, &member->sibling);
	}
}

static bool is_meant(const struct member *member, const struct ref_name *ref)
{
	const char *name = member->item.name.snapshot;

	if (strcmp(member->item.name.volume, ref->volume) != 0)
		return false;
	return member->is_part ? sandbox_part_is_selected(name, ref->snapshot)
			       : strcmp(name, ref->snapshot) == 0;
}

static void show_lineage(struct family *family, struct member *top, const struct ref_name *ref)
{
	size_t start = family->shown.len;
	bool has_ref = !ref;

	for (struct member *member = top, *next; member; member = next) {
		member->index = (ssize_t)family->shown.len;
		vec_push(&family->shown, member);
		has_ref |= ref && is_meant(member, ref);
		next = list_first(&member->children, struct member, sibling);
		for (; !next && member != top; member = member->parent)
			next = list_next(&member->parent->children, member, struct member, sibling);
	}
	if (!has_ref)
		family->shown.len = start;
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
	struct family *family = arg;
	struct member *member = family->shown.items[index];
	AUTO_SOURCE struct source own = { 0 }, parent = { 0 };
	int rc = open_member(family->node, member, &own, err);

	if (rc == 0)
		rc = open_member(family->node, member->parent, &parent, err);
	fiber_yield();
	return rc < 0 ? rc
		      : layer_diff(&family->node->layers, parent.layer, own.layer, 0,
				   VOLUME_BYTES_MAX / BLOCK_BYTES, count_difference, member, err);
}

static void report(void *arg)
{
	const struct family *family = arg;

	for (size_t i = 0; i < family->shown.len; i++) {
		struct member *member = family->shown.items[i];
		const struct tree_item *parent = member->parent ? &member->parent->item : NULL;
		int64_t total = member->growth_bytes +
				(parent ? (int64_t)(parent->own_bytes + parent->shared_bytes) : 0);

		member->item.parent = parent ? member->parent->index : -1;
		member->item.shared_bytes = (uint64_t)MAX(total - (int64_t)member->item.own_bytes, 0);
		vec_push(&family->out->list, member->item);
	}
}

static void family_free(void *arg)
{
	struct family *family = arg;

	for (size_t i = 0; i < family->members.len; i++)
		free(family->members.items[i]);
	free(family->members.items);
	free(family->shown.items);
	table_free(&family->by_id);
	store_reply_free(&family->heads);
}

static int read_tree(struct node *node, const struct ref_name *ref, struct tree *out, struct err *err)
{
	struct family family = { .node = node, .out = out };
	int rc = gather(&family, err);

	*out = (struct tree){ 0 };
	bulk_run(family.members.len, link_members, &family);
	for (size_t i = 0; i < family.members.len && rc == 0; i++) {
		if (!family.members.items[i]->parent)
			show_lineage(&family, family.members.items[i], ref);
	}
	if (rc == 0 && ref && family.shown.len == 0)
		rc = no_such_ref(ref, err);
	if (rc == 0)
		rc = fiber_each(family.shown.len, CALLS_AT_ONCE, measure, &family, err);
	if (rc == 0)
		bulk_run(family.shown.len, report, &family);
	bulk_run(family.members.len, family_free, &family);
	return rc;
}

int ops_tree(struct node *node, const struct ref_name *ref, struct tree *out, struct err *err)
{
	return BESIDE_GC(read_tree(node, ref, out, err));
}
