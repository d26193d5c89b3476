/* `rm --label`. ops.h says how commands run and fail. */
#pragma once

#include "blkd/ops/ops.h"

struct label_removal {
	const char *label;  /* KEY=VALUE */
	const char *prefix; /* of names; or NULL */
	bool force, recursive, dry_run;
	const struct tenant *tenant; /* remove only names that it owns; or NULL */
};

struct removed_volume {
	struct ref_name name;
	char *failure; /* NULL if it was removed */
};

struct removal_report {
	VEC(struct removed_volume) volumes; /* in order of name */
};

/*
 * Removes each volume and sandbox snapshot that has the label. One that fails does not stop the others, nor
 * fail the command. One that has meanwhile lost the label, or gone, is left out of the report. Free the
 * report whatever the result.
 */
int ops_remove_labelled(struct node *node, const struct label_removal *removal, struct removal_report *out,
			struct progress *progress, struct err *err);
void removal_report_free(struct removal_report *report);
