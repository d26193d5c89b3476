/* Each scenario begins by importing a healthy volume, named "well", on the host next to its own. */
#include "tests/sim/neighbours.h"

#include <stdio.h>
#include <string.h>

#include "tests/sim/audit.h"
#include "tests/sim/model.h"
#include "tests/sim/progress.h"

enum {
	/* With BURST_IOS_MAX, twelve reads: as many as the most fetch slots that host_format sets. */
	SICK_BURSTS = 2,
	/* These two are enough to take every commit slot of a host that has few. */
	SICK_FORKS_MAX = 3,
	FLOODERS_MAX = 4,
	/* Each is one more chance to move the map while the collector reads the heads. */
	RENAMES = 6
};

/* A scenario ends early if its host has a fault. */
struct scenario {
	struct host *host;
	uint64_t life;
	struct image image; /* of what is imported */
	bool is_over;
};

static bool performs(const struct scenario *scenario, struct command command)
{
	return scenario->host->life == scenario->life &&
	       expect(host_do(scenario->host, &command), 0, &command) == 0;
}

static struct host *next_host(const struct scenario *scenario)
{
	return &hosts[(scenario->host - hosts + 1) % HOSTS];
}

/* Imports on another host, so that the scenario's own host has none of the blocks cached. */
static bool import_cold(struct scenario *scenario, struct ref_name ref)
{
	struct command command = { DO_IMPORT, ref, .image = &scenario->image };

	return expect(host_do(next_host(scenario), &command), 0, &command) == 0;
}

static struct vhost_server *attach(const struct scenario *scenario, struct ref_name ref)
{
	return performs(scenario, (struct command){ DO_ATTACH, ref })
		       ? host_server(scenario->host, ref.volume)
		       : NULL;
}

static bool scenario_begin(struct scenario *scenario)
{
	uint32_t pattern = pattern_new();

	fiber_sleep(chance_below(2 * NS_PER_S));
	*scenario = (struct scenario){ any_host() };
	for (size_t sector = 0; sector < SECTORS; sector++)
		scenario->image.patterns[sector] = pattern;
	host_wait_up(scenario->host);
	scenario->life = scenario->host->life;
	return import_cold(scenario, (struct ref_name){ "well" });
}

static bool is_unsent(const struct scenario *scenario, struct ref_name ref)
{
	struct command info = { DO_INFO, ref };

	return scenario->host->life == scenario->life &&
	       expect(host_do(scenario->host, &info), 0, &info) == 0 &&
	       (info.item.unsent_bytes || info.item.unsent_age_ns);
}

/* Reads, writes and checkpoints the healthy volume. Each wait must end within the limit of progress.h. */
static void use_healthy_volume(struct scenario *scenario)
{
	struct ref_name well = { "well" };
	struct vhost_server *server = attach(scenario, well);
	struct image found;
	struct wait wait;

	if (!server || guest_expect(guest_read_all(scenario->host, server, &found), well.volume) != 0)
		return;
	for (size_t sector = 0; sector < SECTORS; sector++) {
		if (!patterns_agree(scenario->image.patterns[sector], found.patterns[sector]))
			violation("sector %zu of %s is not what was imported", sector, well.volume);
	}
	if (guest_expect(guest_write_untracked(scenario->host, server, BLOCK_SECTORS), well.volume) != 0)
		return;
	progress_expect(&wait, "a checkpoint beside a bad neighbour", scenario->host->name);
	while (scenario->host->config.checkpoint_interval_ns && is_unsent(scenario, well))
		fiber_sleep(NS_PER_S / 5);
	progress_made(&wait);
	performs(scenario, (struct command){ DO_CHECKPOINT, well });
}

static void refuse_reads(const char *key)
{
	fake_store_refuse(key, STORE_GET);
}

/* A commit of part of a block needs the rest of that block, which the store refuses. */
static void start_stuck_commit(const struct scenario *scenario, struct ref_name ref)
{
	struct vhost_server *server =
		scenario->host->life == scenario->life ? host_server(scenario->host, ref.volume) : NULL;

	if (server && guest_expect(guest_write_untracked(scenario->host, server, 1), ref.volume) == 0)
		host_do(scenario->host, &(struct command){ DO_CHECKPOINT, ref, .has_deadline = true });
}

void neighbour_fall_sick(void)
{
	struct ref_name sick = { "sick" }, forks[SICK_FORKS_MAX] = { { "sick1" }, { "sick2" }, { "sick3" } };
	size_t fork_count = chance_below(SICK_FORKS_MAX + 1);
	struct burst reads[SICK_BURSTS];
	struct vhost_server *server;
	struct track track = { 0 };
	struct scenario scenario;

	if (!scenario_begin(&scenario) || !import_cold(&scenario, sick) ||
	    !(server = attach(&scenario, sick)))
		return;
	for (size_t i = 0; i < fork_count; i++) {
		if (!performs(&scenario, (struct command){ DO_FORK, sick, forks[i] }) ||
		    !attach(&scenario, forks[i]))
			return;
	}
	trace("the store refuses the packs of %s", sick.volume);
	audit_each_pack(sick.volume, refuse_reads);
	track_reset(&track, &scenario.image);
	for (size_t i = 0; i < SICK_BURSTS; i++)
		burst_start_reads(&reads[i], scenario.host, server, &track);
	for (size_t i = 0; i < fork_count; i++)
		start_stuck_commit(&scenario, forks[i]);
	use_healthy_volume(&scenario);
	fiber_sleep(chance_below(2 * NS_PER_S));
	progress_await_slow_waits();
	trace("the store serves the packs of %s again", sick.volume);
	fake_store_refuse(NULL, STORE_GET);
	for (size_t i = 0; i < SICK_BURSTS; i++)
		guest_expect(burst_finish(&reads[i], &track), sick.volume);
}

static void flush_without_pause(struct scenario *scenario, size_t index)
{
	struct command create = { DO_CREATE, .store_durable = true };
	struct vhost_server *server;
	int rc = 0;

	snprintf(create.ref.volume, NAME_SIZE, "flood%zu", index);
	server = performs(scenario, create) ? attach(scenario, create.ref) : NULL;
	while (server && rc == 0 && !scenario->is_over) {
		rc = guest_write_untracked(scenario->host, server, BLOCK_SECTORS);
		rc = guest_expect(rc == 0 ? guest_flush(scenario->host, server) : rc, create.ref.volume);
	}
}

static int take_part(void *arg, size_t index, struct err *err)
{
	struct scenario *scenario = arg;

	(void)err;
	if (index > 0) {
		flush_without_pause(scenario, index);
		return 0;
	}
	fiber_sleep(200 * NS_PER_MS);
	use_healthy_volume(scenario);
	progress_await_slow_waits();
	scenario->is_over = true;
	return 0;
}

void neighbour_flood(void)
{
	size_t parts = 3 + chance_below(FLOODERS_MAX - 1);
	struct scenario scenario;

	if (scenario_begin(&scenario))
		fiber_each(parts, parts, take_part, &scenario, NULL);
}

static void rename_again_and_again(struct scenario *scenario)
{
	struct command fork = { DO_FORK, { "well" }, .wait = true };

	for (int i = 0; i < RENAMES; i++, fork.ref = fork.other) {
		fiber_sleep(chance_below(NS_PER_S));
		snprintf(fork.other.volume, NAME_SIZE, "well%d", i);
		if (!performs(scenario, fork) || !performs(scenario, (struct command){ DO_REMOVE, fork.ref }))
			break;
	}
	scenario->is_over = true;
}

static void collect_over_quota(const struct scenario *scenario)
{
	struct host *host = next_host(scenario);

	for (int runs = 0; runs < RENAMES && !scenario->is_over; runs++) {
		conditions.full_until_ns = progress_excuse(4 * NS_PER_S);
		conditions.quota_user = host->config.disk;
		conditions.quota_bytes = 0;
		host_do(host, &(struct command){ DO_GC });
	}
}

static int rename_or_collect(void *arg, size_t index, struct err *err)
{
	(void)err;
	if (index == 0)
		rename_again_and_again(arg);
	else
		collect_over_quota(arg);
	return 0;
}

void neighbour_rename(void)
{
	struct scenario scenario;

	if (!scenario_begin(&scenario))
		return;
	/* This raises the importer's watermark, so that only heads keep the packs alive. */
	host_do(next_host(&scenario), &(struct command){ DO_GC });
	fiber_each(2, 2, rename_or_collect, &scenario, NULL);
}
