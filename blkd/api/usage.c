/* The route that reports the store's space by volume, and by the values of a label. */
#include <string.h>

#include "blkd/api/handlers.h"
#include "blkd/api/render.h"
#include "blkd/ops/labels.h"
#include "blkd/ops/space.h"

enum usage_order {
	BY_NAME,
	BY_COST
};

static int run_usage(struct api_call *call, void *arg)
{
	return ops_usage(call->node, call->tenant, arg, &call->progress, call->err);
}

struct sums {
	uint64_t size_bytes, data_bytes, own_bytes, deduplicated_bytes;
};

static struct sums sums_of(const struct volume_usage *volume)
{
	return (struct sums){ volume->size_bytes, volume->data_bytes, volume->own_bytes,
			      volume->deduplicated_bytes };
}

static void sums_add(struct sums *sums, struct sums more)
{
	sums->size_bytes += more.size_bytes;
	sums->data_bytes += more.data_bytes;
	sums->own_bytes += more.own_bytes;
	sums->deduplicated_bytes += more.deduplicated_bytes;
}

static json_t *with_sums(json_t *object, const struct sums *sums)
{
	put_count(object, "size_bytes", sums->size_bytes);
	put_count(object, "data_bytes", sums->data_bytes);
	put_count(object, "own_bytes", sums->own_bytes);
	put_count(object, "deduplicated_bytes", sums->deduplicated_bytes);
	return object;
}

/* A label with a value leaves out the volumes that lack it. A bare key does not. */
static bool is_shown(const struct volume_usage *volume, const char *label)
{
	return !label || !strchr(label, '=') || labels_match(volume->labels, label);
}

static json_t *render_items(const struct usage *usage, const char *label)
{
	json_t *items = json_array();

	for (size_t i = 0; i < usage->volumes.len; i++) {
		const struct volume_usage *volume = &usage->volumes.items[i];
		struct sums sums = sums_of(volume);

		if (!is_shown(volume, label))
			continue;
		json_array_append_new(items, with_sums(json_pack("{s:s, s:s}", "ref", volume->name, "kind",
								 volume->is_sandbox ? "sandbox" : "volume"),
						       &sums));
	}
	return items;
}

/* The volumes that have one value of the label. */
struct group {
	char *value; /* NULL for those without the label */
	uint64_t volumes;
	struct sums sums;
};

static int compare_values(const void *a, const void *b)
{
	const char *x = ((const struct group *)a)->value, *y = ((const struct group *)b)->value;

	return x && y ? strcmp(x, y) : !x - !y;
}

static int compare_group_costs(const void *a, const void *b)
{
	return compare_u64(((const struct group *)b)->sums.own_bytes,
			   ((const struct group *)a)->sums.own_bytes)
		       ?: compare_values(a, b);
}

static json_t *render_group(const struct group *group)
{
	json_t *out = json_object();

	put(out, "value", group->value && !*group->value ? json_string("") : render_text(group->value ?: ""));
	put_count(out, "volumes", group->volumes);
	return with_sums(out, &group->sums);
}

static json_t *render_groups(const struct usage *usage, const char *label, enum usage_order order)
{
	VEC(struct group) groups = { 0 };
	json_t *out = json_array();
	size_t count = 0;

	/* Each volume starts as a group of its own. Sorting brings equal values together, and they are
	 * merged. */
	for (size_t i = 0; i < usage->volumes.len; i++) {
		const struct volume_usage *volume = &usage->volumes.items[i];
		const char *value = labels_find(volume->labels, label);

		if (is_shown(volume, label))
			vec_push(&groups,
				 (struct group){ value ? str_format("%.*s", (int)strcspn(value, "\n"), value)
						       : NULL,
						 1, sums_of(volume) });
	}
	vec_sort(&groups, compare_values);
	for (size_t i = 0; i < groups.len; i++) {
		if (!count || compare_values(&groups.items[count - 1], &groups.items[i]) != 0) {
			groups.items[count++] = groups.items[i];
			continue;
		}
		groups.items[count - 1].volumes++;
		sums_add(&groups.items[count - 1].sums, groups.items[i].sums);
		free(groups.items[i].value);
	}
	groups.len = count;
	if (order == BY_COST)
		vec_sort(&groups, compare_group_costs);
	for (size_t i = 0; i < groups.len; i++) {
		json_array_append_new(out, render_group(&groups.items[i]));
		free(groups.items[i].value);
	}
	free(groups.items);
	return out;
}

static int compare_costs(const void *a, const void *b)
{
	const struct volume_usage *x = a, *y = b;

	return compare_u64(y->own_bytes, x->own_bytes) ?: compare_u64(y->data_bytes, x->data_bytes) ?: strcmp(x->name, y->name);
}

/* A tenant is not told the totals of the whole store. */
static json_t *render_usage(const struct usage *usage, const char *label, bool is_tenant)
{
	json_t *out = json_object();
	struct sums total = { 0 };

	for (size_t i = 0; i < usage->volumes.len; i++)
		sums_add(&total, sums_of(&usage->volumes.items[i]));
	put(out, "items", render_items(usage, label));
	put_count(out, "packs", usage->packs);
	put_count(out, "stored_bytes", usage->stored_bytes);
	put_count(out, "own_bytes", total.own_bytes);
	put_count(out, "shared_bytes", usage->shared_bytes);
	put_count(out, "deduplicated_bytes", total.deduplicated_bytes);
	put_count(out, "other_bytes",
		  usage->stored_bytes - MIN(usage->stored_bytes, total.own_bytes + usage->shared_bytes));
	if (is_tenant) {
		put(out, "packs", json_null());
		put(out, "stored_bytes", json_null());
		put(out, "other_bytes", json_null());
	}
	return out;
}

int handle_usage(struct api_request *request)
{
	static const char *const orders[] = { [BY_NAME] = "name", [BY_COST] = "cost", NULL };
	struct usage usage = { 0 };
	const char *label = NULL;
	unsigned order = BY_NAME;
	int rc;

	if (field_text(&request->body, "label", &label) && strcspn(label, "=") == 0)
		field_refuse(&request->body, "label", "expected KEY or KEY=VALUE");
	field_choice(&request->body, "sort", orders, &order);
	rc = api_run(request, run_usage, &usage);
	if (rc == 0 && order == BY_COST)
		vec_sort(&usage.volumes, compare_costs);
	if (rc == 0)
		api_reply(request, 200, render_usage(&usage, label, request->tenant));
	if (rc == 0 && label)
		put(request->reply, "groups", render_groups(&usage, label, order));
	free(usage.volumes.items);
	return rc;
}
