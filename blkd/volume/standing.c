/*
 * The answer is worked out from the volumes' last failures, the log and the node's record, each time it is
 * asked.
 */
#include "blkd/volume/standing.h"

#include "blkd/volume/membership.h"
#include "blkd/volume/volume.h"

/* A volume whose key the node lacks counts as failing at once, even before its first commit is due. */
static int volume_problem(const struct volume *volume, struct err *err)
{
	if (volume_is_fenced(volume))
		return 0;
	if (keyring_require(volume->node->config.keyring, volume->head.attrs.settings.key_id, err) < 0 &&
	    volume_is_dirty(volume))
		return -ENOKEY;
	return volume->failure.code ? err_set(err, volume->failure.code, "%s", volume->failure.text) : 0;
}

struct standing node_standing(const struct node *node)
{
	const struct err *record_failure = &node->membership.failure;
	struct standing standing = { 0 };
	struct err err;

	list_each(volume, &node->volumes, struct volume, link) {
		int rc = volume_problem(volume, &err);

		if (rc == 0)
			continue;
		standing.failing_volumes++;
		if (standing.cannot_commit)
			continue;
		/*
		 * If any commit has landed since this volume was changed, the problem is this volume's alone.
		 */
		standing.cannot_commit =
			rc == -ENOKEY || node->committers.last_commit_ns <= volume->dirty_since_ns;
		err_format(&standing.problem, rc, "cannot commit %s: %s",
			   *volume->name ? volume->name : "an import", err.text);
	}
	if (log_usage(node->log).failed) {
		standing.cannot_commit = true;
		err_format(&standing.problem, -EIO, "%s", log_usage(node->log).problem);
	}
	if (record_failure->code) {
		standing.cannot_commit = true;
		standing.problem = *record_failure;
	}
	standing.cannot_commit |= membership_check(node, &standing.problem) < 0;
	return standing;
}
