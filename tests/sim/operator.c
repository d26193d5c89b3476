/*
 * There is one backup at a time. The ids that were copied or may be retired are remembered, because only
 * their records may be written by another node.
 */
#include "tests/sim/operator.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "blkd/io/attachment.h"
#include "blkd/schema/node_record.h"
#include "tests/sim/audit.h"
#include "tests/sim/model.h"
#include "tests/sim/progress.h"
#include "tests/sim/repair.h"

struct backup {
	struct host *of; /* NULL if there is no backup */
	struct node_config config;
	uint64_t id;
	bool was_running;
	bool is_torn;	  /* its two files are from different instants */
	uint32_t pattern; /* newer than any pattern in the backup */
	struct ref_name last_pinned;
	VEC(struct ref_name) attached;
};

/* A copy whose files show that the original is alive, so it must never act under the original's id. */
struct plain_copy {
	const struct disk *disk;
	uint64_t id;
};

struct ids {
	VEC(uint64_t) list;
};

static struct backup backup;
static struct plain_copy plain_copy;
static struct ids retirable, copied;
static bool has_retired_namesake[HOSTS];
static struct host *const twin = &hosts[HOSTS];
static bool twin_runs;

static bool ids_have(const struct ids *ids, uint64_t id)
{
	for (size_t i = 0; i < ids->list.len; i++) {
		if (ids->list.items[i] == id)
			return true;
	}
	return false;
}

static void allow_retirement(uint64_t id)
{
	if (id && !ids_have(&retirable, id))
		vec_push(&retirable.list, id);
}

/* Returns the node's id if this is the key of a node record, and otherwise 0. */
static uint64_t id_in_key(const char *key)
{
	char *end;
	uint64_t id = str_starts(key, NODES_PREFIX) ? strtoull(key + strlen(NODES_PREFIX), &end, 16) : 0;

	return id && !*end ? id : 0;
}

/* Called for each write that lands. The writer is identified by its disk. */
static void watch_records(const char *key, const void *writer)
{
	uint64_t id = id_in_key(key);

	if (id && writer == plain_copy.disk && id == plain_copy.id)
		violation("a copy that could tell what it was has written the record of its original");
	for (struct host *host = hosts; id && host < hosts + HOSTS; host++) {
		if (host->id != id || host->config.disk == writer)
			continue;
		if (!ids_have(&retirable, id) && !ids_have(&copied, id))
			violation("%s was retired, though nobody asked for that", host->name);
		trace("%s has lost its record to another writer", host->name);
		host->has_lost_record = true;
	}
}

void operator_begin(void)
{
	fake_store_observer.landed = watch_records;
}

void operator_end(void)
{
	while (twin_runs)
		fiber_sleep(NS_PER_S);
}

static int retire(struct host *by, uint64_t id)
{
	struct command command = { DO_RETIRE };

	snprintf(command.ref.volume, sizeof(command.ref.volume), "%016" PRIx64, id);
	allow_retirement(id);
	return by->id == id ? CRASHED : expect(host_do(by, &command), -ENOENT, &command);
}

/* -EINVAL says that several nodes have the name. */
static void retire_by_name(struct host *by, const struct host *host)
{
	struct command command = { DO_RETIRE };

	STR_SET(command.ref.volume, host->name);
	has_retired_namesake[host - hosts] |= expect(host_do(by, &command), -EINVAL, &command) == 0;
}

void operator_wipe(struct host *host)
{
	bool had_one_id = host->state == HOST_SERVING && !host->has_copy;

	allow_retirement(host->id);
	host_crash(host, FAULT_LOSS);
	if (had_one_id && chance(400))
		retire_by_name(any_host(), host);
}

void operator_retire(struct host *by)
{
	struct host *host = any_host();

	if (has_retired_namesake[host - hosts] && chance(700))
		retire_by_name(by, host);
	else if (retirable.list.len && chance(700))
		retire(by, retirable.list.items[chance_below(retirable.list.len)]);
	else if (host->id)
		retire(by, host->id);
}

/* A late write may have given a head to a node whose record is gone. */
static void retire_owners(struct host *by)
{
	AUTO_FREE struct command *list = mem_dup(&(struct command){ DO_LIST }, sizeof(*list));

	host_do(by, list);
	for (size_t i = 0; i < list->items.list.len; i++) {
		uint64_t owner_id = list->items.list.items[i].owner_id;

		if (owner_id && owner_id != by->id)
			retire(by, owner_id);
	}
}

void operator_retire_others(struct host *by)
{
	for (const char *key = NULL; (key = fake_store_next(NODES_PREFIX, key));) {
		if (id_in_key(key) && id_in_key(key) != by->id && retire(by, id_in_key(key)) != 0)
			violation("cannot retire %s with no faults", key);
	}
	retire_owners(by);
}

static struct node_config copy_directory(const struct node_config *config)
{
	struct node_config copy = *config;

	copy.disk = fake_disk_copy(config->disk);
	copy.meta = fake_meta_copy(config->meta);
	return copy;
}

static void record_attached(const struct host *host)
{
	backup.attached.len = 0;
	if (!host->node)
		return;
	list_each(attachment, &host->node->io->attachments, struct attachment, link) {
		if (host_server(host, attachment->name.volume) && !attachment->standby)
			vec_push(&backup.attached, attachment->name);
	}
}

/* Copies one of the two files again later, as `cp` on a running node would reach it later. */
static void tear_backup(const struct host *host)
{
	fiber_sleep(chance_below(NS_PER_S));
	if (chance(500)) {
		backup.config.meta = fake_meta_copy(host->config.meta);
	} else {
		fake_disk_free(backup.config.disk);
		backup.config.disk = fake_disk_copy(host->config.disk);
	}
	backup.pattern = pattern_new();
}

/* A running node's copy is like what a kill leaves, or a power cut if taken below the page cache. */
static void back_up(struct host *host)
{
	bool stops = chance(400), misses_unsynced = !stops && chance(500);

	if (stops)
		host_do(host, &(struct command){ DO_STOP });
	trace("%s is backed up", host->name);
	record_attached(host);
	backup.of = host;
	backup.id = host->id;
	backup.last_pinned = host->last_pinned;
	backup.was_running = !stops;
	backup.pattern = pattern_new();
	backup.config = copy_directory(&host->config);
	fake_disk_crash(backup.config.disk, misses_unsynced);
	fake_meta_crash(backup.config.meta, misses_unsynced);
	host->has_copy = true;
	vec_push(&copied.list, host->id);
	if (stops) {
		host_crash(host, FAULT_KILL);
		host_start_with_crashes(host);
	}
	backup.is_torn = !stops && chance(250);
	if (backup.is_torn)
		tear_backup(host);
}

static bool store_is_ahead(const struct ref_name *ref)
{
	struct image image;

	audit_read(ref, &image);
	for (size_t sector = 0; sector < SECTORS; sector++) {
		if (image.patterns[sector] > backup.pattern && image.patterns[sector] != PATTERN_UNREADABLE)
			return true;
	}
	return false;
}

/* Copied files get new times. A clone of the device, or a device that is rolled back, keeps them. */
static void install_backup(struct host *host, bool by_files)
{
	trace("%s gets a copy of the %s of %s", host->name, by_files ? "files" : "device", backup.of->name);
	host->config = copy_directory(&backup.config);
	host->config.name = host->name;
	host->id = backup.id;
	host->last_pinned = backup.last_pinned;
	conditions.has_damaged_disks |= backup.is_torn;
	if (by_files)
		host->config.files = new_file_times();
	for (size_t i = 0; i < backup.attached.len; i++)
		repair_record_attached(host, &backup.attached.items[i],
				       store_is_ahead(&backup.attached.items[i]));
	if (chance(300))
		conditions.outage_until_ns =
			progress_excuse(chance_below(chance(300) ? 8 * NS_PER_S : NS_PER_S));
}

static void restore(struct host *host)
{
	if (chance(300))
		host_do(host, &(struct command){ DO_STOP });
	if (host->id != backup.id)
		allow_retirement(host->id);
	host_crash(host, FAULT_LOSS);
	install_backup(host, backup.is_torn || chance(500));
	host_give_up(host, HOST_IN_REPAIR);
	host_start_with_crashes(host);
}

static void run_twin(void *arg)
{
	(void)arg;
	host_start_with_crashes(twin);
	while (!twin->node)
		fiber_wait(&twin->changed);
	repair_misuse(twin);
	fiber_sleep(chance_below(2 * NS_PER_S));
	if (!ids_have(&copied, twin->id))
		allow_retirement(twin->id);
	host_crash(twin, FAULT_LOSS);
	twin_runs = false;
}

static void start_twin(void)
{
	bool by_files = backup.is_torn || chance(300), is_renamed = chance(500);

	STR_SET(twin->name, is_renamed ? "twin" : backup.of->name);
	install_backup(twin, by_files);
	twin->state = HOST_ABANDONED;
	if (by_files && (is_renamed || backup.was_running))
		plain_copy = (struct plain_copy){ twin->config.disk, backup.id };
	twin_runs = true;
	fiber_start(fiber_loop(), run_twin, NULL);
}

void operator_copy(struct host *host)
{
	if (!backup.of) {
		if (host_is_serving(host))
			back_up(host);
		if (!backup.of || chance(600))
			return;
	}
	if (twin_runs || chance(450))
		restore(backup.of);
	else
		start_twin();
	if (chance(700)) {
		fake_disk_free(backup.config.disk);
		backup.of = NULL;
	}
}

/* The jumps are an hour or a day, back to 1970, or 20 years ahead. */
void operator_step_clock(struct host *host)
{
	const int64_t day_ns = 86400 * (int64_t)NS_PER_S;
	const int64_t steps_ns[] = {
		0, day_ns, -day_ns, -day_ns / 24, -(int64_t)loop_wall_ns(NULL) + 1, 20 * 365 * day_ns
	};

	host->clock_ahead_ns = steps_ns[chance_below(ARRAY_LEN(steps_ns))];
	trace("%s: its clock is %" PRId64 " s ahead", host->name, host->clock_ahead_ns / (int64_t)NS_PER_S);
	fake_loop_set_clock(host->loop, host->clock_ahead_ns);
}
