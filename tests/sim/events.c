/* Another node may replace a head before its writer hears that it landed, so all landings are remembered. */
#include "tests/sim/events.h"

#include "blkd/volume/volume.h"
#include "tests/sim/audit.h"
#include "tests/sim/cluster.h"

static struct table landings;

static uint64_t landing_hash(const char *volume, const char *snapshot, uint64_t as_of_unix_ns)
{
	return hash_u64(hash_u64(hash_str(volume) + as_of_unix_ns) + hash_str(snapshot));
}

static bool has_landed(uint64_t hash)
{
	return table_match_at(table_bucket(&landings, hash), hash, 0);
}

static void remember(uint64_t hash)
{
	if (!has_landed(hash))
		table_add(&landings, NEW(struct table_link), hash);
}

/* The events of a release whose answer was lost have no time. */
void events_see_landing(const char *volume, const char *snapshot, const struct head *head)
{
	remember(landing_hash(volume, snapshot, head->committed_unix_ns));
	if (!head->owner_id || head_is_offer(head))
		remember(landing_hash(volume, snapshot, 0));
}

/* A commit's last event is the one about the volume itself, which says which commit it was. */
static void check_stored(const struct host *host, const struct event *event, struct reader later)
{
	struct event last = *event;

	while (*last.snapshot && event_read(&later, &last))
		;
	if (!has_landed(landing_hash(event->volume, event->snapshot, last.as_of_unix_ns)))
		violation("%s says that the store has %s@%s, which it has not", host->name, event->volume,
			  event->snapshot);
}

/* An orphan is fenced whatever its head says. */
static void check_fenced(const struct host *host, const struct event *event)
{
	const struct volume *copy = volume_find(host->node, event->other);
	struct head head;

	if (copy && !volume_is_orphan(copy) && audit_head(event->volume, &head) &&
	    id_equal(head.attrs.id, copy->head.attrs.id) && head.owner_id == host->node->id &&
	    head.epoch == event->count)
		violation("%s says that %s is fenced, but it still owns it", host->name, event->volume);
}

void events_watch(void)
{
	static struct {
		const struct events *events; /* a node is never freed, so each start has another address */
		uint64_t number;
	} checked[ARRAY_LEN(hosts)];

	for (size_t i = 0; i < ARRAY_LEN(hosts); i++) {
		const struct events *events = hosts[i].node ? &hosts[i].node->events : NULL;
		AUTO_BUF struct buf copies = { 0 };
		struct event event;

		if (!events)
			continue;
		if (checked[i].events != events)
			checked[i].number = 0;
		checked[i].events = events;
		checked[i].number =
			events_copy(events, MAX(checked[i].number, events->dropped), SIZE_MAX, &copies);
		for (struct reader in = reader_of(copies.data, copies.len); event_read(&in, &event);) {
			if (event.type == EVENT_DURABLE || event.type == EVENT_CHECKPOINT)
				check_stored(&hosts[i], &event, in);
			else if (event.type == EVENT_FENCED)
				check_fenced(&hosts[i], &event);
		}
	}
}
