/*
 * One history: actors work while hosts crash, the store misbehaves and collectors run at grace 0. Then
 * every host is destroyed, and a new one must find all that was promised. Last, all is removed and
 * collected, and no pack may remain.
 */
#include "tests/sim/history.h"

#include "tests/sim/actor.h"
#include "tests/sim/events.h"
#include "tests/sim/lessons.h"
#include "tests/sim/migration.h"
#include "tests/sim/names.h"
#include "tests/sim/neighbours.h"
#include "tests/sim/operator.h"
#include "tests/sim/progress.h"
#include "tests/sim/recovery.h"
#include "tests/sim/repair.h"
#include "tests/sim/replica.h"
#include "tests/sim/siblings.h"
#include "tests/sim/writers.h"

enum {
	/* As many as hosts. More would make each history longer, and so fewer could be run. */
	ACTORS_MAX = 3
};
/* A history that passes either limit counts as stuck. They catch what progress.h does not watch. */
#define TIME_LIMIT_NS (3600 * NS_PER_S)
#define STEPS_MAX 3000000

static struct actor actors[ACTORS_MAX];
static bool actors_done, finished;
static struct host *aimed_at; /* the host that is to be killed or paused at once, or NULL */
static struct waitq aimed;

static void (*const scenarios[])(void) = { writers_run, names_run,     siblings_run, replica_run,
					   lessons_run, migration_run, recovery_run };

static int run_actor(void *arg, size_t index, struct err *err)
{
	(void)arg;
	(void)err;
	if (index < ARRAY_LEN(scenarios))
		scenarios[index]();
	else
		actor_run(&actors[index - ARRAY_LEN(scenarios)]);
	return 0;
}

/* Damage to the last unsynced write could not be told from a torn one, so the node stops cleanly first. */
static void damage(struct host *host)
{
	bool loses_meta = chance(400), is_synced;
	struct conditions before = conditions;

	conditions.disk_fails = 0;
	host_do(host, &(struct command){ DO_STOP });
	conditions.disk_fails = before.disk_fails;
	is_synced = fake_disk_is_synced(host->config.disk);
	host_crash(host, FAULT_KILL);
	if (!is_synced)
		return;
	conditions.has_damaged_disks = true;
	for (int flips = 0; flips < 6; flips++)
		fake_disk_damage(host->config.disk);
	if (chance(500))
		conditions.outage_until_ns = progress_excuse(2 * NS_PER_S);
	/* With more than one header gone, nobody can tell which writes are left. */
	if (loses_meta && chance(400)) {
		fake_disk_zero_blocks(host->config.disk);
		host_give_up(host, HOST_IN_REPAIR);
	}
	if (loses_meta)
		host->config.meta = fake_meta_new();
}

static void inject_fault(struct host *host)
{
	uint64_t choice = chance_below(100);

	if (host->devices[0] && chance(300)) {
		fake_disk_kill(host->devices[0]);
		return;
	}
	if (choice < 3 && host->node) {
		/* The host's device fails, and the host runs on for a while. */
		host_give_up(host, HOST_ABANDONED);
		fake_disk_fail_syncs(host->config.disk, 0);
		fiber_sleep(chance_below(3 * NS_PER_S));
		operator_wipe(host);
	} else if (choice < 14 && host->id) {
		operator_wipe(host);
	} else if (choice < 22 && host->node) {
		damage(host);
	} else {
		if (chance(600))
			fake_disk_wait_busy(host->config.disk);
		host_crash(host, choice < 60 ? FAULT_POWER : FAULT_KILL);
		if (choice % 10 == 0)
			host->config.meta = fake_meta_new();
	}
	host_start_with_crashes(host);
}

static void pause_host(struct host *host)
{
	uint64_t ns = chance_below(3 * NS_PER_S);

	progress_excuse(ns);
	fake_loop_pause(host->loop, ns);
}

/*
 * Makes the store full. If it is so for one host only, that host collects without writes while the others go
 * on.
 */
static void fill_store(uint64_t until_ns)
{
	struct host *host = any_host();

	conditions.full_until_ns = until_ns;
	conditions.quota_user = chance(500) ? host->config.disk : NULL;
	conditions.quota_bytes =
		conditions.quota_user ? 0 : fake_store_bytes() + chance_below(chance(500) ? 1 : 64 * KIB);
	for (uint64_t runs = chance_below(5); runs-- && world_now_ns() < until_ns;)
		host_do(host, &(struct command){ DO_GC });
}

static void upset_store(void)
{
	uint64_t until_ns = progress_excuse(chance_below(4 * NS_PER_S)), choice = chance_below(4);

	if (choice == 0) {
		conditions.refusal_until_ns = until_ns;
		conditions.refusal_salt = chance_below(UINT64_MAX);
		conditions.refused_verbs = 1 + (unsigned)chance_below((1 << STORE_VERBS) - 1);
	} else if (choice == 1) {
		fill_store(until_ns);
	} else {
		conditions.outage_until_ns = until_ns;
	}
}

void history_aim_fault(struct host *host)
{
	aimed_at = host;
	waitq_wake(&aimed);
}

/* Waits for this long, and meanwhile injects the faults that a scenario aims. */
static void await_next_trouble(uint64_t ns)
{
	for (uint64_t until_ns = world_now_ns() + ns; world_now_ns() < until_ns;) {
		struct host *host;

		aimed_at = NULL;
		fiber_wait_for(&aimed, until_ns - world_now_ns());
		host = aimed_at;
		if (host && chance(300)) {
			pause_host(host);
		} else if (host) {
			host_crash(host, chance(300) ? FAULT_POWER : FAULT_KILL);
			host_start_with_crashes(host);
		}
	}
}

/* Injects faults until the actors are done. They come ever more rarely, so that the actors can finish. */
static void make_trouble(void)
{
	uint64_t pace_ns = (1 + chance_below(12)) * 300 * NS_PER_MS;
	unsigned copying = chance(350) ? 600 : 0;

	for (await_next_trouble(chance_below(pace_ns)); !actors_done;
	     await_next_trouble(chance_below(pace_ns)), pace_ns += pace_ns / 8) {
		struct host *host = any_host();

		progress_await_slow_waits();
		if (chance(150))
			operator_step_clock(host);
		if (chance(copying))
			operator_copy(host);
		else if (chance(180))
			upset_store();
		else if (chance(150))
			pause_host(host);
		else if (chance(180))
			operator_retire(host);
		else
			inject_fault(host);
	}
}

/* A collector may refuse to go on for many reasons, so only what it deletes is checked. */
static void collect_often(void)
{
	uint64_t pace_ns = (1 + chance_below(8)) * 400 * NS_PER_MS;

	for (fiber_sleep(chance_below(pace_ns)); !actors_done;
	     fiber_sleep(chance_below(pace_ns)), pace_ns += pace_ns / 16)
		host_do(any_host(), &(struct command){ DO_GC });
}

static int run_role(void *arg, size_t role, struct err *err)
{
	size_t count = ARRAY_LEN(scenarios) + 1 + chance_below(ACTORS_MAX);

	if (role == 0) {
		fiber_each(count, count, run_actor, arg, err);
		actors_done = true;
	} else if (role == 1) {
		make_trouble();
	} else if (role == 2) {
		if (conditions.has_sick_volume)
			neighbour_fall_sick();
		else if (chance(30))
			neighbour_flood();
		else if (chance(50))
			neighbour_rename();
	} else {
		collect_often();
	}
	return 0;
}

static void must(struct host *host, struct command *command)
{
	if (host_do(host, command) != 0)
		violation("command %d on %s failed with no faults: %s", command->verb,
			  ref_text(&command->ref).text, command->err.text);
}

static void check_from_scratch(struct host *host, struct model *model)
{
	struct image found;
	struct command command = { DO_EXPORT, model->ref, .image = &found };

	must(host, &command);
	model_check(model, GUARANTEE_STORED, &found);
	for (size_t i = 0; i < model->snapshots.len; i++) {
		command.ref = model->snapshots.items[i]->ref;
		if (model->snapshots.items[i]->is_gone)
			continue;
		must(host, &command);
		snapshot_model_check(model->snapshots.items[i], &found);
	}
}

/*
 * Includes volumes that no actor knows of. The audit walks each removed head, so `verify` needs only a
 * sample.
 */
static void verify_and_remove_all(struct host *host)
{
	struct command volumes = { DO_LIST };

	must(host, &volumes);
	for (size_t i = 0; i < volumes.items.list.len; i++) {
		struct command snapshots = { DO_LIST, volumes.items.list.items[i].name };

		if (chance(200)) {
			must(host, &(struct command){ DO_VERIFY, snapshots.ref });
			must(host, &snapshots);
		}
		for (size_t j = 0; j < snapshots.items.list.len; j++)
			must(host, &(struct command){ DO_VERIFY, snapshots.items.list.items[j].name });
		must(host, &(struct command){ DO_REMOVE, snapshots.ref, .recursive = true });
	}
}

/* With no host, makes every volume durable. With one, checks every volume on it. */
static void for_each_model(struct host *host)
{
	for (size_t i = 0; i < ACTORS_MAX; i++) {
		for (size_t j = 0; j < actors[i].models.len; j++) {
			struct model *model = actors[i].models.items[j];

			if (!host)
				actor_make_durable(model);
			else if (!model->is_gone)
				check_from_scratch(host, model);
		}
	}
}

static void check_final_state(void)
{
	struct host *new_host = &hosts[0];

	operator_end();
	for (size_t i = 0; i < HOSTS; i++)
		host_wait_up(&hosts[i]);
	for_each_model(NULL);
	for (size_t i = 0; i < HOSTS; i++)
		host_crash(&hosts[i], FAULT_LOSS);
	conditions = (struct conditions){ conditions.store_kind,
					  .has_damaged_disks = conditions.has_damaged_disks };
	fake_store_forget_holds();
	/* Requests of the dead hosts may land up to 5 s late. */
	fiber_sleep(10 * NS_PER_S);
	host_format(new_host);
	new_host->config.map_memory_bytes = MIB;
	host_start(new_host);
	host_wait_up(new_host);
	operator_retire_others(new_host);
	must(new_host, &(struct command){ DO_GC });
	for_each_model(new_host);
	for (size_t i = 0; i < ACTORS_MAX; i++)
		series_check(&actors[i].series, new_host);
	siblings_check(new_host);
	replica_check(new_host);
	lessons_check(new_host);
	migration_check(new_host);
	recovery_check(new_host);
	verify_and_remove_all(new_host);
	must(new_host, &(struct command){ DO_GC });
	if (fake_store_count("packs/") || fake_store_count("moved/") || fake_store_count("holds/"))
		violation("%zu packs, %zu forwarding objects and %zu takeover roots outlive every volume",
			  fake_store_count("packs/"), fake_store_count("moved/"), fake_store_count("holds/"));
	names_check_cleared();
}

static unsigned sometimes_up_to(unsigned limit)
{
	return chance(400) ? 0 : (unsigned)chance_below(limit + 1);
}

static void run_history(void *arg)
{
	size_t steps = 5 + chance_below(chance(5) ? 200 : chance(150) ? 40 : 12);
	bool uses_pins = chance(250);

	conditions.store_kind = (enum store_kind)chance_below(STORE_KINDS);
	conditions.store_fails = sometimes_up_to(80);
	conditions.store_garbles = sometimes_up_to(15);
	conditions.store_stalls = sometimes_up_to(60);
	conditions.disk_fails = sometimes_up_to(4);
	conditions.disk_garbles = sometimes_up_to(4);
	conditions.damages_bundles = chance(100);
	conditions.has_sick_volume = chance(100);
	layout_choose();
	cluster_begin();
	operator_begin();
	repair_begin();
	for (size_t i = 0; i < ACTORS_MAX; i++)
		actors[i] = (struct actor){ steps, uses_pins };
	/* The roles are actors, faults, bad neighbours, and one or two collectors. */
	fiber_each(4 + chance(300), 5, run_role, arg, NULL);
	check_final_state();
	finished = true;
}

static void check_step(void)
{
	static uint64_t steps;

	if (finished)
		return;
	if (world_now_ns() > TIME_LIMIT_NS || steps++ > STEPS_MAX)
		violation("the history is stuck");
	cluster_watch();
	events_watch();
	migration_watch();
	progress_check();
}

uint64_t history_run(uint64_t seed)
{
	world_after_step = check_step;
	fiber_start(world_begin(seed), run_history, NULL);
	while (!finished) {
		if (!world_step())
			violation("the history is stuck");
	}
	return world_digest();
}
