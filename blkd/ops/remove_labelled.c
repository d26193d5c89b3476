/* It lists all the names first, so that a store which cannot be listed leaves every volume alone. */
#include "blkd/ops/remove_labelled.h"

#include <string.h>

#include "blkd/ops/remove.h"

enum {
	PAGE_ITEMS = 500,    /* an item takes about 2 KiB, of which only the name is kept */
	VOLUMES_AT_ONCE = 64 /* in parallel, to overlap their round trips to the store */
};

struct batch {
	struct node *node;
	const struct label_removal *removal;
	struct removal_report *report;
	struct progress *progress;
};

static int list_names(const struct batch *batch, struct err *err)
{
	struct list_options options = { .prefix = batch->removal->prefix,
					.label = batch->removal->label,
					.limit = PAGE_ITEMS,
					.tenant = batch->removal->tenant };
	char after[REF_SIZE];
	int rc;

	do {
		struct items page;

		rc = ops_list(batch->node, &options, &page, err);
		if (rc == 0 && page.local_only)
			rc = err_set(err, -EAGAIN, "the store does not answer, so nothing was removed");
		for (size_t i = 0; i < page.list.len; i++) {
			if (tenant_owns(options.tenant, page.list.items[i].name.volume))
				vec_push(&batch->report->volumes,
					 (struct removed_volume){ page.list.items[i].name });
		}
		free(page.list.items);
		STR_SET(after, page.next);
		options.after = after;
	} while (rc == 0 && *after);
	return rc;
}

/* It clears the name of a volume that is to be left out of the report. */
static int remove_one(void *arg, size_t index, struct err *err)
{
	const struct batch *batch = arg;
	const struct label_removal *removal = batch->removal;
	struct removed_volume *volume = &batch->report->volumes.items[index];
	int rc = fiber_check_deadline("the other removals", err);

	if (rc == 0)
		rc = remove_if_labelled(batch->node, &volume->name, removal->label, removal->force,
					removal->recursive, err);
	if (rc == -ENOENT || rc == -EBADE)
		*volume->name.volume = '\0';
	else if (rc < 0)
		volume->failure = str_dup(err->text);
	batch->progress->done++;
	return 0;
}

int ops_remove_labelled(struct node *node, const struct label_removal *removal, struct removal_report *out,
			struct progress *progress, struct err *err)
{
	const char *equals = strchr(removal->label, '=');
	struct batch batch = { node, removal, out, progress };
	size_t kept = 0;
	int rc;

	*out = (struct removal_report){ 0 };
	if (!equals || equals == removal->label || !equals[1])
		return err_set(err, -EINVAL,
			       "the label must be KEY=VALUE, with neither of them empty, not \"%.64s\"",
			       removal->label);
	*progress = (struct progress){ .phase = "reading heads" };
	rc = list_names(&batch, err);
	if (rc < 0 || removal->dry_run)
		return rc;
	*progress = (struct progress){ .phase = "removing", .total = out->volumes.len };
	fiber_each(out->volumes.len, VOLUMES_AT_ONCE, remove_one, &batch, err);
	for (size_t i = 0; i < out->volumes.len; i++) {
		if (*out->volumes.items[i].name.volume)
			out->volumes.items[kept++] = out->volumes.items[i];
	}
	out->volumes.len = kept;
	return 0;
}

void removal_report_free(struct removal_report *report)
{
	for (size_t i = 0; i < report->volumes.len; i++)
		free(report->volumes.items[i].failure);
	free(report->volumes.items);
}
