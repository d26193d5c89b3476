/* Users see neither a volume that is still being created nor a reservation, so those have no events. */
#include "blkd/volume/announce.h"

#include "blkd/volume/snapshot_change.h"

void announce_volume(const struct volume *volume, enum event_type type)
{
	events_add(&volume->node->events, &(struct event){ type, volume->name });
}

void announce_created(const struct volume *volume)
{
	if (!attributes_are_reservation(&volume->head.attrs))
		events_add(&volume->node->events, &(struct event){ EVENT_CREATED, volume->name,
								   .other = volume->head.attrs.parent });
}

void announce_snapshot(const struct volume *volume, const char *snapshot, enum event_type type)
{
	if (!volume->head.attrs.is_sandbox || sandbox_record_is_manifest(snapshot))
		events_add(&volume->node->events, &(struct event){ type, volume->name, snapshot });
}

/* If a name has been removed or taken again since, an event about it would be read as the later change's. */
static void announce_changes(const struct volume *volume, uint64_t last_key)
{
	list_each(change, &volume->snapshot_changes, struct snapshot_change, link) {
		if (change->key <= last_key && !change->is_revision &&
		    snapshot_change_find(volume, change->snapshot.name) == change)
			announce_snapshot(volume, change->snapshot.name,
					  change->layer ? EVENT_DURABLE : EVENT_REMOVED);
	}
}

static void announce_offer(const struct volume *volume)
{
	const struct successor *successor = &volume->handover.successor;

	if (successor->id && successor->id != volume->node->id)
		events_add(&volume->node->events,
			   &(struct event){ EVENT_OFFERED, volume->name, .other = successor->name });
}

void announce_commit(const struct volume *volume, uint64_t last_change_key)
{
	if (volume_is_removing(volume))
		return;
	announce_changes(volume, last_change_key);
	events_add(&volume->node->events,
		   &(struct event){ volume_is_dirty(volume) ? EVENT_CHECKPOINT : EVENT_DURABLE, volume->name,
				    .as_of_unix_ns = volume->head.committed_unix_ns });
	if (volume->head.owner_id != volume->node->id)
		announce_offer(volume);
}

/* A volume cannot change while its release is in doubt, so that release had all that it has now. */
void announce_late_release(const struct volume *volume, const struct head *found)
{
	if (!volume_is_removing(volume)) {
		announce_changes(volume, UINT64_MAX);
		announce_volume(volume, EVENT_DURABLE);
		announce_offer(volume);
	} else if (found->state == HEAD_TOMBSTONE || !id_equal(found->attrs.id, volume->head.attrs.id)) {
		announce_removed(volume);
	}
}

static bool is_shown(const struct volume *volume)
{
	return *volume->name && volume->state.life != LIFE_CREATING && !volume->was_never_shown &&
	       !attributes_are_reservation(&volume->head.attrs);
}

void announce_failure(const struct volume *volume, const struct err *err)
{
	if (is_shown(volume))
		events_add(&volume->node->events,
			   &(struct event){ err ? EVENT_CANNOT_COMMIT : EVENT_CAN_COMMIT, volume->name,
					    .reason = err ? err->text : NULL });
}

void announce_removed(const struct volume *volume)
{
	if (is_shown(volume))
		announce_volume(volume, EVENT_REMOVED);
}
