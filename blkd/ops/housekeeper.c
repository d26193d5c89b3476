/* What the node does by the clock: automatic snapshots, expiry, and scheduled collection. */
#include <string.h>

#include "base/diag.h"
#include "base/units.h"
#include "blkd/ops/common.h"
#include "blkd/ops/gc_schedule.h"
#include "blkd/volume/attachment.h"

#define TICK_NS (250 * NS_PER_MS)
#define RECONNECT_NS (60 * NS_PER_S)
#define REDIAL_NS (10 * NS_PER_S) /* blkvm may hang up, and then takes up to 3 s to dial again */
enum {
	CHORES_MAX = 64
};

struct automatics {
	const char *volume;
	VEC(struct ref_name) names;
};

static void gather_automatic(void *arg, const struct snapshot *snapshot, bool durable)
{
	struct automatics *automatics = arg;
	struct ref_name name;

	(void)durable;
	STR_SET(name.volume, automatics->volume);
	STR_SET(name.snapshot, snapshot->name);
	if (snapshot->automatic)
		vec_push(&automatics->names, name);
}

static int compare_names(const void *a, const void *b)
{
	return strcmp(((const struct ref_name *)a)->snapshot, ((const struct ref_name *)b)->snapshot);
}

/* Their names sort by time. One that is attached stays until a later round. */
static int drop_oldest(struct volume *volume, struct err *err)
{
	uint32_t keep = volume->head.about.settings.snapshot_keep;
	struct automatics automatics = { volume->name };
	int rc = keep ? volume_each_snapshot(volume, gather_automatic, &automatics, err) : 0;

	vec_sort(&automatics.names, compare_names);
	for (size_t i = 0; rc == 0 && i + keep < automatics.names.len; i++) {
		if (!attachment_find(volume->node, &automatics.names.items[i]))
			rc = ops_remove(volume->node, &automatics.names.items[i], 1, false, false, err);
	}
	free(automatics.names.items);
	return rc;
}

static int take_automatic(struct volume *volume, struct ref_name *name, struct err *err)
{
	struct short_text now = time_text(loop_wall_ns(volume->node->loop));
	char *end = stpcpy(name->snapshot, "auto-");
	int rc;

	for (const char *c = now.text; *c; c++) {
		if (*c != '-' && *c != ':')
			*end++ = *c;
	}
	*end = '\0';
	volume->auto_ns = loop_now_ns(volume->node->loop);
	volume->auto_mark = volume->mark;
	rc = snapshot_automatically(volume->node, name, err);
	return rc < 0 ? rc : drop_oldest(volume, err);
}

/* A read-only attachment is not the volume's own, and is known only by its name. */
static const struct attachment *attachment_of(const struct volume *volume)
{
	struct ref_name name = { "" };

	STR_SET(name.volume, volume->name);
	return volume->attachment ? volume->attachment : attachment_find(volume->node, &name);
}

static void spare(struct volume *volume, uint64_t for_ns)
{
	volume->spared_until_ns = MAX(volume->spared_until_ns, loop_now_ns(volume->node->loop) + for_ns);
}

static bool is_connected(const struct volume *volume)
{
	return attachment_status(attachment_of(volume)).connections;
}

static bool has_expired(const struct volume *volume)
{
	uint64_t expires_unix_ns = volume->head.about.settings.expires_unix_ns;

	return expires_unix_ns && expires_unix_ns <= loop_wall_ns(volume->node->loop) &&
	       volume->spared_until_ns <= loop_now_ns(volume->node->loop) && !is_connected(volume);
}

static bool snapshot_is_due(struct volume *volume)
{
	uint64_t every_ns = volume->head.about.settings.snapshot_every_ns,
		 now_ns = loop_now_ns(volume->node->loop);

	if (!every_ns || !volume->attachment)
		return false;
	if (!volume->auto_ns)
		volume->auto_ns = now_ns;
	return volume->mark != volume->auto_mark && now_ns - volume->auto_ns >= every_ns;
}

static void do_chore(void *arg)
{
	struct volume *volume = arg;
	struct ref_name name = { "" };
	struct err err;
	int rc = 0;

	STR_SET(name.volume, volume->name);
	if (volume->tip && has_expired(volume))
		rc = ops_remove(volume->node, &name, 1, true, true, &err);
	else if (volume->tip && snapshot_is_due(volume))
		rc = take_automatic(volume, &name, &err);
	volume->node->chores--;
	if (rc < 0) {
		diag_warn("%s: %s", name.volume, err.text);
		fiber_sleep(10 * NS_PER_S);
	}
	volume->housekeeping = false;
	volume_unref(volume);
}

static void keep_volumes(void *arg)
{
	struct node *node = arg;

	for (; !node->stopping; fiber_sleep(TICK_NS)) {
		list_each(volume, &node->volumes, struct volume, link) {
			if (volume->head.about.is_sandbox && sandbox_tidy(volume))
				continue;
			if (volume->head.about.settings.expires_unix_ns && is_connected(volume))
				spare(volume, REDIAL_NS);
			if (volume->housekeeping || !volume->tip || volume->tenure >= TENURE_FENCED ||
			    volume_is_in_transit(volume) || node->chores == CHORES_MAX ||
			    !(has_expired(volume) || snapshot_is_due(volume)))
				continue;
			volume->housekeeping = true;
			node->chores++;
			fiber_start(node->loop, do_chore, volume_ref(volume));
		}
	}
}

void housekeeper_start(struct node *node)
{
	list_each(volume, &node->volumes, struct volume, link) {
		if (attachment_of(volume))
			spare(volume, RECONNECT_NS);
	}
	fiber_start(node->loop, keep_volumes, node);
	gc_schedule_start(node);
}
