/* Each host has a fiber that waits for it to be given up, and then tries to repair it until that succeeds. */
#include "tests/sim/repair.h"

#include <stdio.h>
#include <string.h>

#include "blkd/io/attachment.h"
#include "tests/sim/audit.h"
#include "tests/sim/model.h"

/* A volume that was attached in a backup which has been put to use. */
struct restored_volume {
	struct ref_name ref;
	const struct disk *disk; /* of the data directory that has it */
	uint64_t since_ns;
	bool is_outdated;
};

static VEC(struct restored_volume) restored;
static unsigned imports;

void repair_record_attached(const struct host *host, const struct ref_name *volume, bool is_outdated)
{
	vec_push(&restored,
		 (struct restored_volume){ *volume, host->config.disk, world_now_ns(), is_outdated });
}

/* Reading the REF also checks that the store has every block of it. */
static void check_durable(const struct ref_name *ref, struct image *found)
{
	if (!audit_read(ref, found))
		violation("%s was reported durable, but the store lacks it", ref->volume);
}

static int fork_durably(struct host *host, const struct ref_name *source)
{
	struct command command = { DO_FORK, *source, .wait = true };
	struct image found;
	int rc = conditions.has_sick_volume ? 0 : host_operate(host, &command);

	if (rc == 0 && *command.other.volume)
		check_durable(&command.other, &found);
	return rc;
}

static void import_something(struct host *host)
{
	struct image image = { { 0 } }, found;
	struct command command = { DO_IMPORT, .image = &image };

	snprintf(command.ref.volume, NAME_SIZE, "stray%u", ++imports);
	image.patterns[0] = pattern_new();
	if (host_operate(host, &command) != 0)
		return;
	check_durable(&command.ref, &found);
	if (!patterns_agree(image.patterns[0], found.patterns[0]))
		violation("the store has other bytes in %s than were imported", command.ref.volume);
}

static void write_to_outdated(struct host *host, const struct ref_name *ref)
{
	struct vhost_server *server = host->node ? host_server(host, ref->volume) : NULL;
	const struct attachment *attachment = server ? attachment_find(host->node->io, ref) : NULL;

	/* The copy may lack the end of a handover, and a write to a standby attachment would wait for ever.
	 */
	if (attachment && attachment->standby)
		return;
	if (server && guest_write_untracked(host, server, BLOCK_SECTORS) == 0 &&
	    host_operate(host, &(struct command){ DO_CHECKPOINT, *ref }) == 0)
		violation("%s says that it stored a write to an outdated copy of %s", host->name,
			  ref->volume);
}

void repair_misuse(struct host *host)
{
	const struct disk *disk = host->config.disk;

	if (*host->last_pinned.volume && chance(700))
		fork_durably(host, &host->last_pinned);
	for (size_t i = 0; i < restored.len && host->config.disk == disk; i++) {
		struct restored_volume volume = restored.items[i];

		if (volume.disk != disk)
			continue;
		if (volume.is_outdated && chance(700))
			write_to_outdated(host, &volume.ref);
		else if (chance(400))
			fork_durably(host, &volume.ref);
	}
	if (chance(300))
		import_something(host);
	if (chance(200))
		host_operate(host, &(struct command){ DO_GC });
}

static bool succeeds(struct host *host, uint64_t life, struct command *command)
{
	return host->life == life &&
	       expect(host_result(host, life, host_operate(host, command)), 0, command) == 0;
}

/* A node that has rejoined has read the heads of all its volumes, unless the store refused that. */
static void check_not_outdated(const struct host *host, const char *name)
{
	for (size_t i = 0; i < restored.len; i++) {
		const struct restored_volume *volume = &restored.items[i];

		if (volume->disk == host->config.disk && volume->is_outdated &&
		    volume->since_ns > conditions.refusal_until_ns && strcmp(volume->ref.volume, name) == 0)
			violation("%s is a member, and still holds an outdated copy of %s", host->name, name);
	}
}

/* The node itself clears away a fenced series that has nothing unsent, and may get there first. */
static bool remove_leftover(struct host *host, uint64_t life, const struct item *item)
{
	struct command command = { DO_REMOVE, item->name, .recursive = true };
	int gone = item->kind == KIND_SANDBOX ? -ENOENT : 0, rc;

	if (host->life != life)
		return false;
	rc = expect(host_result(host, life, host_operate(host, &command)), gone, &command);
	return rc == 0 || rc == gone;
}

/*
 * Removes the fenced volumes. The collector may have deleted some of their data, and then a fork must fail.
 */
static bool clear_leftovers(struct host *host, uint64_t life)
{
	struct command list = { DO_LIST, .force = true };
	bool is_clear = succeeds(host, life, &list);

	for (size_t i = 0; i < list.items.list.len && is_clear; i++) {
		const struct item *item = &list.items.list.items[i];

		if (item->state != ITEM_FENCED) {
			check_not_outdated(host, item->name.volume);
			continue;
		}
		if (chance(200))
			fork_durably(host, &item->name);
		is_clear = remove_leftover(host, life, item);
	}
	free(list.items.list.items);
	return is_clear;
}

/* -ESTALE says that a volume turned out to be another node's. */
static bool drain(struct host *host, uint64_t life)
{
	struct command command = { DO_DRAIN };

	/* A guest may never leave, so this one has a deadline. */
	if (chance(200))
		host_operate(host, &(struct command){ DO_DRAIN, .wait = true, .has_deadline = true });
	return host->life == life &&
	       expect(host_result(host, life, host_operate(host, &command)), -ESTALE, &command) == 0;
}

static bool try_to_repair(struct host *host)
{
	uint64_t life = host->life;

	/* Rejoining finds out whatever has happened to the record so far. */
	host->has_lost_record = false;
	if (!succeeds(host, life, &(struct command){ DO_REJOIN }) || !clear_leftovers(host, life) ||
	    !drain(host, life) || !clear_leftovers(host, life))
		return false;
	trace("%s is repaired", host->name);
	for (size_t i = 0; i < restored.len; i++) {
		if (restored.items[i].disk == host->config.disk)
			restored.items[i].disk = NULL;
	}
	host->state = HOST_SERVING;
	waitq_wake(&host->changed);
	return true;
}

static void repair_when_needed(void *arg)
{
	struct host *host = arg;
	const struct disk *misused = NULL;

	for (;;) {
		while (host->state != HOST_IN_REPAIR)
			fiber_wait(&host->needs_repair);
		if (!host->node) {
			fiber_wait(&host->changed);
		} else if (misused != host->config.disk) {
			misused = host->config.disk;
			repair_misuse(host);
		} else if (host->commands || !try_to_repair(host)) {
			/* A user's command that is under way could still attach something. */
			fiber_sleep(200 * NS_PER_MS);
		}
	}
}

void repair_begin(void)
{
	for (size_t i = 0; i < HOSTS; i++)
		fiber_start(fiber_loop(), repair_when_needed, &hosts[i]);
}
