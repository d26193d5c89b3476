/*
 * Each step picks one of the actor's volumes, brings its model up to date, and does one random thing with it.
 * The model's guarantees are raised only after a command has succeeded.
 */
#include "tests/sim/actor.h"

#include <stdio.h>

#include "tests/sim/progress.h"

enum {
	/* An actor with more volumes removes them more often, so that each gets a good share of its steps. */
	LIVE_MODELS_MAX = 4
};

/* A snapshot that a host has been told to pin. */
struct cache_pin {
	struct host *host;
	struct snapshot_model *snapshot;
};

static VEC(struct snapshot_model *) all_snapshots;
static VEC(struct cache_pin) cache_pins;
static unsigned names;

static struct command command_on(enum verb verb, struct ref_name ref)
{
	return (struct command){ verb, ref, .has_deadline = chance(40) };
}

static size_t latest_index(const struct model *model)
{
	return model->track.images.len - 1;
}

static struct model *model_new(void)
{
	struct model *model = NEW(struct model);

	snprintf(model->ref.volume, sizeof(model->ref.volume), chance(500) ? "v%u" : "v%u-0123456789abcdef",
		 ++names);
	return model;
}

/* If the outcome is unknown, the actor forgets the volume. The end of the history finds and removes it. */
static void create(struct actor *actor)
{
	struct model *model = model_new();
	struct image image = { { 0 } };
	struct command command = command_on(chance(300) ? DO_IMPORT : DO_CREATE, model->ref);
	struct host *host = any_host();

	for (size_t sector = 0, pattern = pattern_new(); command.verb == DO_IMPORT && sector < SECTORS;
	     sector++)
		image.patterns[sector] = sector / 20 % 4 ? (uint32_t)pattern : 0;
	command.image = &image;
	command.store_durable = model->is_store_durable = command.verb == DO_CREATE && chance(150);
	host_wait_up(host);
	if (expect(host_do(host, &command), 0, &command) != 0)
		return;
	track_reset(&model->track, &image);
	model->is_seen = true;
	model_stored(model, 0, 0);
	vec_push(&actor->models, model);
}

static void attach(struct model *model)
{
	struct command command = command_on(DO_ATTACH, model->ref);

	model->is_attached = model_do(model, &command);
	model->is_unsure |= !model->is_seen || chance(300);
}

static void checkpoint_up_to(struct model *model, size_t index)
{
	struct command command = command_on(DO_CHECKPOINT, model->ref);

	if (!model_do(model, &command))
		return;
	model_stored(model, index, model->snapshots.len);
	if (!model->is_attached)
		model->home = NULL;
}

static void detach(struct model *model)
{
	struct command command = command_on(DO_DETACH, model->ref);

	if (!model_do(model, &command))
		return;
	model->is_attached = false;
	track_raise(&model->track, GUARANTEE_FLUSHED, latest_index(model));
	if (!model->is_ephemeral) {
		model_stored(model, latest_index(model), model->snapshots.len);
		model->home = NULL;
	}
}

static void take_snapshot(struct model *model)
{
	struct snapshot_model *snapshot = NEW(struct snapshot_model);
	size_t acked = model->track.oldest[GUARANTEE_ACKED];
	struct command command;

	snapshot->ref = model->ref;
	snprintf(snapshot->ref.snapshot, sizeof(snapshot->ref.snapshot), "s%u", ++names);
	track_branch(&snapshot->track, &model->track, GUARANTEE_ACKED);
	command = command_on(DO_SNAPSHOT, snapshot->ref);
	command.wait = chance(250);
	if (!model_do(model, &command))
		return;
	vec_push(&model->snapshots, snapshot);
	vec_push(&all_snapshots, snapshot);
	track_raise(&model->track, GUARANTEE_FLUSHED, acked);
	if (command.wait)
		model_stored(model, acked, model->snapshots.len);
}

static void fork_into(struct actor *actor, struct host *host, struct ref_name source,
		      const struct track *track, enum guarantee guarantee, const bool *may_be_gone)
{
	struct model *fork = model_new();
	struct command command = command_on(DO_FORK, source);
	int rc;

	if (chance(500))
		command.other = fork->ref;
	command.ephemeral = fork->is_ephemeral = chance(250);
	command.wait = !command.ephemeral && chance(200);
	track_branch(&fork->track, track, guarantee);
	fork->home = host;
	fork->home_life = host->life;
	rc = host_do(host, &command);
	if ((may_be_gone && *may_be_gone && (rc == -ENOENT || rc == -EBUSY)) || expect(rc, 0, &command) != 0)
		return;
	fork->ref = command.other;
	if (command.wait) {
		model_stored(fork, 0, 0);
		fork->home = NULL;
	}
	vec_push(&actor->models, fork);
}

static void fork_live_on(struct actor *actor, struct model *model, struct host *host)
{
	struct track track;
	bool is_home;

	if (!model_clear_former_owner(model, host) || (host == model->home && host->life != model->home_life))
		return;
	track = model->track;
	is_home = host == model->home;
	if (model->is_pinned[host - hosts] && !(is_home && model->is_attached))
		track.oldest[GUARANTEE_ACKED] = track.oldest[GUARANTEE_STORED] = model->oldest_pinned;
	fork_into(actor, host, model->ref, &track, is_home ? GUARANTEE_ACKED : GUARANTEE_STORED, NULL);
}

static void fork_live(struct actor *actor, struct model *model, bool may_be_elsewhere)
{
	bool stays = model->home && !(may_be_elsewhere && model->has_head && chance(400));

	fork_live_on(actor, model, stays ? model->home : any_host());
}

static struct snapshot_model *any_recent_snapshot(void)
{
	return all_snapshots.len
		       ? all_snapshots.items[all_snapshots.len - 1 - chance_below(MIN(all_snapshots.len, 6))]
		       : NULL;
}

/* Half the time this starts an outage, so that a pinned REF must be forked from its template. */
static void maybe_lose_store(void)
{
	if (chance(500))
		conditions.outage_until_ns = progress_excuse(NS_PER_S + chance_below(NS_PER_S));
}

/* Forks any actor's snapshot on any host. The host may not know of it, but must never give wrong data. */
static void fork_any_snapshot(struct actor *actor)
{
	struct snapshot_model *snapshot = any_recent_snapshot();

	if (snapshot)
		fork_into(actor, any_host(), snapshot->ref, &snapshot->track, GUARANTEE_ACKED,
			  &(bool){ true });
}

/*
 * Any failure is allowed, since the REF may be gone, pending, damaged or too large. Only the data of later
 * forks is checked.
 */
static bool pin(struct host *host, struct ref_name ref)
{
	struct command command = command_on(DO_PIN, ref);

	if (host_do(host, &command) != 0)
		return false;
	host->last_pinned = ref;
	return true;
}

static void pin_and_fork_volume(struct actor *actor, struct model *model)
{
	struct host *host = any_host();
	bool was_pinned = false;

	if (!model->is_seen || !model->has_head)
		return;
	for (size_t i = 0; i < HOSTS; i++)
		was_pinned |= model->is_pinned[i];
	if (!was_pinned)
		model->oldest_pinned = model->track.oldest[GUARANTEE_STORED];
	if (!model->is_pinned[host - hosts]) {
		model->is_pinned[host - hosts] = true;
		if (!pin(host, model->ref) || chance(500))
			return;
	}
	maybe_lose_store();
	fork_live_on(actor, model, host);
}

/* The pinned snapshot may have been removed and collected since, and the host restarted or restored. */
static void use_cache_pin(struct actor *actor, struct cache_pin used)
{
	struct command evict = command_on(DO_EVICT, used.snapshot->ref);

	if (chance(200)) {
		host_do(used.host, &evict);
		return;
	}
	maybe_lose_store();
	fork_into(actor, used.host, used.snapshot->ref, &used.snapshot->track, GUARANTEE_ACKED,
		  &(bool){ true });
}

static void work_with_pins(struct actor *actor, struct model *model)
{
	struct cache_pin wanted = { any_host(), any_recent_snapshot() };

	if (cache_pins.len && chance(600))
		use_cache_pin(actor, cache_pins.items[chance_below(cache_pins.len)]);
	else if (actor->series.takes.len && chance(300))
		pin(wanted.host, actor->series.ref);
	else if (!wanted.snapshot || chance(300))
		pin_and_fork_volume(actor, model);
	else if (pin(wanted.host, wanted.snapshot->ref))
		vec_push(&cache_pins, wanted);
}

static void save_sandbox(struct actor *actor, struct model *model)
{
	struct model *models[SERIES_PARTS] = { model, model };

	for (size_t i = 0; i < actor->models.len; i++) {
		struct model *other = actor->models.items[i];

		if (!other->is_gone && other->is_attached && !other->is_unsure &&
		    other->home == model->home && other->home_life == model->home_life && other != model)
			models[1] = other;
	}
	series_take(&actor->series, models);
}

/* Forks the actor's series, and sometimes extends a part's hot set. That may fail, but must harm nothing. */
static void restore_sandbox(struct actor *actor)
{
	struct host *host = any_host();
	uint64_t life = host->life;
	struct command command = { .ephemeral = chance(500), .has_deadline = chance(40) };
	const struct take *take = series_restore(&actor->series, host, &command);

	for (size_t i = 0; take && i < SERIES_PARTS; i++) {
		struct model *fork = NEW(struct model);

		*fork = (struct model){ command.parts[i], .home = host, .home_life = life,
					.is_ephemeral = command.ephemeral };
		track_branch(&fork->track, &take->parts[i].track, GUARANTEE_ACKED);
		vec_push(&actor->models, fork);
	}
	command.verb = DO_EXTEND_HOT;
	STR_SET(command.ref.snapshot, "memory");
	if (take && chance(400))
		host_do(host, &command);
}

static struct snapshot_model *pick_snapshot(const struct model *model)
{
	struct snapshot_model *snapshot =
		model->snapshots.len ? model->snapshots.items[chance_below(model->snapshots.len)] : NULL;

	return snapshot && !snapshot->is_gone ? snapshot : NULL;
}

static bool read_snapshot(struct model *model, struct snapshot_model *snapshot)
{
	struct host *host = model->home && (!snapshot->is_durable || chance(500)) ? model->home : any_host();
	struct image found;
	struct command command = command_on(DO_EXPORT, snapshot->ref);

	command.image = &found;
	if (!model_clear_former_owner(model, host) ||
	    (host == model->home && host->life != model->home_life) ||
	    expect(host_do(host, &command), 0, &command) != 0)
		return false;
	snapshot_model_check(snapshot, &found);
	return true;
}

static void roll_back(struct model *model, struct snapshot_model *snapshot)
{
	struct command command = command_on(DO_ROLLBACK, snapshot->ref);

	if (!model->is_seen || (!snapshot->is_seen && !read_snapshot(model, snapshot)))
		return;
	*track_extend(&model->track) = *track_latest(&snapshot->track);
	if (model_do(model, &command))
		track_raise(&model->track, GUARANTEE_FLUSHED, latest_index(model));
}

static void check_diff(struct model *model, const struct snapshot_model *snapshot)
{
	struct image changed;
	struct command command = { DO_DIFF, model->ref, snapshot->ref, .image = &changed };

	if (!snapshot->is_seen || !model->is_seen || !model->is_attached || conditions.has_damaged_disks ||
	    !model_do(model, &command))
		return;
	for (size_t sector = 0; sector < SECTORS; sector++) {
		if (!changed.patterns[sector] && track_latest(&snapshot->track)->patterns[sector] !=
							 track_latest(&model->track)->patterns[sector])
			violation("diff misses sector %zu of %s", sector, model->ref.volume);
	}
}

static void use_snapshot(struct actor *actor, struct model *model, struct snapshot_model *snapshot)
{
	struct command remove = command_on(DO_REMOVE, snapshot->ref), info = { DO_INFO, snapshot->ref };
	uint64_t choice = chance_below(11);

	if (choice < 2) {
		read_snapshot(model, snapshot);
	} else if (choice < 4) {
		roll_back(model, snapshot);
	} else if (choice < 5) {
		check_diff(model, snapshot);
	} else if (choice < 6) {
		if (model->home && model_do(model, &info) && info.item.state == ITEM_DURABLE)
			snapshot_model_stored(snapshot);
	} else if (choice < 9) {
		snapshot->is_gone = true;
		model_do(model, &remove);
	} else if (model->home) {
		fork_into(actor, model->home, snapshot->ref, &snapshot->track, GUARANTEE_ACKED, NULL);
	}
}

static void take_elsewhere(struct model *model)
{
	struct host *host = any_host();

	if (model->home && host != model->home && model->has_head && model_clear_former_owner(model, host) &&
	    model->home->life == model->home_life)
		model_take(model, host);
}

static bool io_succeeded(const struct model *model, int rc)
{
	return guest_expect(rc, model->ref.volume) == 0;
}

static bool is_ready_for_io(const struct model *model)
{
	return !model->is_unsure && model->home->life == model->home_life;
}

/* Does one burst of guest I/O, sometimes with a command in the middle of it, and perhaps a flush. */
static void do_io(struct actor *actor, struct model *model)
{
	struct host *host = model->home;
	struct vhost_server *server = host_server(host, model->ref.volume);
	size_t acked = latest_index(model);
	bool write_through = chance(100);
	struct burst burst;

	burst_start(&burst, host, server, &model->track, write_through);
	if (chance(50))
		take_snapshot(model);
	else if (chance(50))
		checkpoint_up_to(model, acked);
	else if (chance(20))
		fork_live(actor, model, false);
	else if (chance(40))
		save_sandbox(actor, model);
	if (!io_succeeded(model, burst_finish(&burst, &model->track)))
		return;
	track_raise(&model->track, burst.is_durable ? GUARANTEE_FLUSHED : GUARANTEE_ACKED,
		    latest_index(model));
	if (!chance(300) || !io_succeeded(model, guest_flush(host, server)))
		return;
	track_raise(&model->track, GUARANTEE_FLUSHED, latest_index(model));
	if (model->is_store_durable)
		model_stored(model, latest_index(model), 0);
}

/* While a read waits for the store, its blocks are overwritten and their pack is collected. */
static void overtake_read(struct model *model)
{
	struct host *host = model->home;
	struct vhost_server *server = host_server(host, model->ref.volume);
	struct burst read, wipe;

	fake_store_delay_read(host->config.store, 2 * NS_PER_S);
	long_read_start(&read, host, server, &model->track);
	fiber_sleep(chance_below(100 * NS_PER_MS));
	if (is_ready_for_io(model)) {
		burst_start_wipe(&wipe, host, server, &model->track);
		if (io_succeeded(model, burst_finish(&wipe, &model->track))) {
			track_raise(&model->track, GUARANTEE_ACKED, latest_index(model));
			checkpoint_up_to(model, latest_index(model));
			host_do(host, &(struct command){ DO_GC });
		}
	}
	io_succeeded(model, long_read_finish(&read, &model->track));
}

/* Attaches the volume, and sometimes reads it at once, while the host may have none of its blocks cached. */
static void attach_cold(struct model *model)
{
	attach(model);
	if (!model->is_attached || !is_ready_for_io(model))
		return;
	if (chance(150))
		overtake_read(model);
	else if (chance(100))
		io_succeeded(model, guest_scan(model->home, host_server(model->home, model->ref.volume),
					       &model->track));
}

/* Returns false if the host reports unsent writes. If it reports none, checks that the store has them. */
static bool ask_if_stored(struct model *model)
{
	struct command command = { DO_INFO, model->ref };

	if (!model_do(model, &command))
		return true;
	if (command.item.unsent_bytes || command.item.unsent_age_ns)
		return false;
	/* `info` does not ask the store, so a copy of the host may still commit what a power cut lost. */
	if (model->home->has_copy)
		model_check_stored(model, GUARANTEE_ACKED);
	else
		model_stored(model, latest_index(model), 0);
	return true;
}

/* With a checkpoint interval, writes must reach the store though nobody asks for that. */
static void await_checkpoint(struct model *model)
{
	bool comes_unasked = model->home->config.checkpoint_interval_ns && !model->is_ephemeral;
	struct wait wait;

	progress_expect(&wait, "the next checkpoint", model->home->name);
	while (!ask_if_stored(model) && comes_unasked)
		fiber_sleep(NS_PER_S / 2);
	progress_made(&wait);
}

static void remove_volume(struct model *model)
{
	struct command command = { DO_REMOVE, model->ref, .recursive = true };

	model_forget(model);
	model_do(model, &command);
}

static void step(struct actor *actor, struct model *model, size_t live)
{
	uint64_t choice = chance_below(100);
	struct snapshot_model *snapshot = pick_snapshot(model);

	if (model->is_attached && chance(60))
		save_sandbox(actor, model);
	else if (actor->series.takes.len && chance(60))
		restore_sandbox(actor);
	else if (actor->uses_pins && chance(200))
		work_with_pins(actor, model);
	else if (choice < 50 && (!model->is_attached || !model->is_seen))
		attach_cold(model);
	else if (choice < 3)
		await_checkpoint(model);
	else if (choice < 50)
		for (uint64_t bursts = 1 + chance_below(chance(200) ? 12 : 2);
		     bursts-- && is_ready_for_io(model);)
			do_io(actor, model);
	else if (choice < 56)
		checkpoint_up_to(model, model->track.oldest[GUARANTEE_ACKED]);
	else if (choice < 64)
		take_snapshot(model);
	else if (choice < 76 && snapshot)
		use_snapshot(actor, model, snapshot);
	else if (choice < 80)
		fork_live(actor, model, true);
	else if (choice < 84)
		fork_any_snapshot(actor);
	else if (choice < 89 && model->is_attached)
		detach(model);
	else if (choice < 93)
		take_elsewhere(model);
	else if (choice < 95 || live > LIVE_MODELS_MAX)
		remove_volume(model);
	else
		fiber_sleep(chance_below(chance(100) ? 12 * NS_PER_S : NS_PER_S));
}

void actor_run(struct actor *actor)
{
	snprintf(actor->series.ref.volume, NAME_SIZE, "box%u", ++names);
	for (size_t steps = 0; steps < actor->steps; steps++) {
		struct model *model = NULL;
		size_t live = 0;

		for (size_t i = 0; i < actor->models.len; i++) {
			if (!actor->models.items[i]->is_gone && chance_below(++live) == 0)
				model = actor->models.items[i];
		}
		if (!model) {
			create(actor);
			continue;
		}
		model_catch_up(model);
		if (!model->is_gone)
			step(actor, model, live);
	}
}

void actor_make_durable(struct model *model)
{
	for (model_catch_up(model); !model->is_gone && model->home; model_catch_up(model)) {
		if (model->is_attached)
			detach(model);
		else
			checkpoint_up_to(model, model->track.oldest[GUARANTEE_ACKED]);
	}
}
