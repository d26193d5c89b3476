/*
 * An automatic snapshot is named after its time. Retention goes by history.h, in case the clock has jumped.
 */
#include "blkd/ops/automatic.h"

#include <stdio.h>
#include <string.h>

#include "base/units.h"
#include "blkd/io/attachment.h"
#include "blkd/ops/history.h"
#include "blkd/ops/ops.h"
#include "blkd/volume/source.h"

static void gather(void *arg, const struct snapshot *snapshot, bool durable)
{
	(void)durable;
	history_add(arg, snapshot);
}

/*
 * Applies the volume's retention. The newest snapshot always stays, and an attached one stays until a later
 * automatic snapshot is taken.
 */
static int drop_oldest(struct volume *volume, const struct ref_name *newest, struct err *err)
{
	uint32_t keep = volume->head.attrs.settings.snapshot_keep;
	struct history history = { 0 };
	struct ref_name ref = *newest;
	int rc = keep ? volume_each_snapshot(volume, gather, &history, err) : 0;
	size_t kept = 1;

	history_sort(&history, loop_wall_ns(volume->node->loop));
	for (size_t i = history.list.len; rc == 0 && i-- > 0;) {
		const struct history_entry *entry = &history.list.items[i];

		STR_SET(ref.snapshot, entry->name);
		if (entry->automatic && strcmp(entry->name, newest->snapshot) != 0 && ++kept > keep &&
		    !attachment_find(volume->node->io, &ref))
			rc = ops_remove(volume->node, &ref, 1, false, false, err);
	}
	free(history.list.items);
	return rc;
}

/* auto-TIME, or auto-TIME-2 and so on if the clock has shown this second before. */
static void choose_name(uint64_t now_unix_ns, unsigned attempt, char name[NAME_SIZE])
{
	struct short_text now = time_text(now_unix_ns);
	char *end = stpcpy(name, "auto-");

	for (const char *c = now.text; *c; c++) {
		if (*c != '-' && *c != ':')
			*end++ = *c;
	}
	*end = '\0';
	if (attempt > 1)
		snprintf(end, NAME_SIZE - (size_t)(end - name), "-%u", attempt);
}

int automatic_take(struct volume *volume, struct err *err)
{
	struct loop *loop = volume->node->loop;
	uint64_t lsn = volume->lsn;
	struct ref_name ref;
	int rc = -EEXIST;

	STR_SET(ref.volume, volume->name);
	volume->upkeep.auto_snapshot_ns = loop_now_ns(loop);
	for (unsigned attempt = 1; rc == -EEXIST; attempt++) {
		choose_name(loop_wall_ns(loop), attempt, ref.snapshot);
		rc = snapshot_automatically(volume->node, &ref, err);
	}
	if (rc < 0)
		return rc;
	volume->upkeep.auto_snapshot_lsn = lsn;
	return drop_oldest(volume, &ref, err);
}
