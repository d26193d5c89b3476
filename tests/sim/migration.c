/*
 * Each move has four parts at once: the guest, an orchestrator that repeats `handover` until it succeeds, a
 * third host that tries to attach the volume, and faults. The guest outlives kills and pauses of either
 * daemon, and power cuts too if it has flushed. Any worse fault ends the scenario.
 */
#include "tests/sim/migration.h"

#include <stdio.h>

#include "blkd/io/attachment.h"
#include "blkd/schema/heads.h"
#include "tests/sim/history.h"
#include "tests/sim/model.h"
#include "tests/sim/progress.h"

/* What the VMM does once it has stopped the source's rings. */
enum ending {
	COMPLETES,
	HANGS_UP,   /* it closes the connection, so the destination need not wait for its guest */
	FAILS,	    /* the guest goes on at the source */
	RUNS_TWICE, /* by mistake, at both ends */
	IS_FORCED,  /* nothing stands by, and `attach --force` at the destination races the offer */
	ENDINGS
};

struct move {
	struct host *from, *to, *third;
	enum ending ending;
	struct deadline deadline; /* of the `handover` command */
	bool has_stopped, is_over;
	struct host *home; /* where the guest runs in the end; NULL if the scenario has ended */
};

static const struct ref_name migrant = { MIGRANT };
static struct track track;
static struct fake_front_end front_ends[HOSTS];
static uint64_t lives[HOSTS]; /* as of the last look */
static bool exists, is_watched, is_forced;

static struct fake_front_end *front_end_on(const struct host *host)
{
	return &front_ends[host - hosts];
}

static size_t latest_index(void)
{
	return track.images.len - 1;
}

/* Whether a fault may have cost the guest its writes, or a host its claim to the volume. */
static bool is_spoiled(void)
{
	for (size_t i = 0; i < HOSTS && is_watched; i++) {
		bool has_unflushed = track.oldest[GUARANTEE_FLUSHED] < latest_index();

		is_watched = !hosts[i].has_lost_record && hosts[i].state == HOST_SERVING &&
			     hosts[i].last_fault[FAULT_LOSS] <= lives[i] &&
			     (hosts[i].last_fault[FAULT_POWER] <= lives[i] || !has_unflushed);
		lives[i] = hosts[i].life;
	}
	return !is_watched;
}

static const struct attachment *attachment_on(const struct host *host)
{
	return host->node ? attachment_find(host->node->io, &migrant) : NULL;
}

static bool serves(const struct host *host)
{
	const struct attachment *attachment = attachment_on(host);

	return attachment && attachment->volume;
}

void migration_watch(void)
{
	unsigned count = 0;

	for (size_t i = 0; i < HOSTS && !is_spoiled() && !is_forced; i++)
		count += serves(&hosts[i]);
	if (count > 1)
		violation("%u hosts serve " MIGRANT, count);
}

static void nap(uint64_t up_to_ms)
{
	fiber_sleep(1 + chance_below(up_to_ms * NS_PER_MS));
}

/* Gives the command until it succeeds. Returns false if the scenario is spoiled first. */
static bool insist(struct host *host, struct command command, int allowed)
{
	while (!is_spoiled()) {
		int rc = host_do(host, &command);

		if (is_spoiled() || expect(rc, allowed, &command) == 0)
			break;
		nap(200);
	}
	return !is_spoiled();
}

/* Reads the whole disk, and after a kill again, as a VMM would. Nothing that was acknowledged may be missing.
 */
static bool read_all(struct host *host)
{
	struct image found;
	int rc = CRASHED;

	while (!is_spoiled() && rc == CRASHED) {
		if (host->node && !host_server(host, MIGRANT))
			violation("the guest has lost " MIGRANT " on %s", host->name);
		if (host->node)
			rc = guest_read_all(host, host_server(host, MIGRANT), &found);
		else
			nap(100);
	}
	if (is_spoiled())
		return false;
	guest_expect(rc, MIGRANT);
	track_settle(&track, GUARANTEE_ACKED, &found, MIGRANT);
	return true;
}

static void work(struct host *host)
{
	for (uint64_t bursts = chance_below(4); bursts-- && !is_spoiled() && host->node; nap(400)) {
		struct burst burst;
		int rc;

		burst_start(&burst, host, host_server(host, MIGRANT), &track, false);
		rc = burst_finish(&burst, &track);
		if (rc == 0)
			track_raise(&track, GUARANTEE_ACKED, latest_index());
		if (rc == 0 && !is_spoiled() && chance(700) &&
		    (rc = guest_flush(host, host_server(host, MIGRANT))) == 0)
			track_raise(&track, GUARANTEE_FLUSHED, latest_index());
		if (!is_spoiled() && guest_expect(rc, MIGRANT) != 0)
			read_all(host);
	}
}

/* Waits until one of the two serves the volume, and returns it; or NULL if the scenario is spoiled first. */
static struct host *await_service(struct host *a, struct host *b)
{
	struct wait wait;

	progress_expect(&wait, "the end of a handover", a->name);
	while (!is_spoiled() && !serves(a) && !serves(b))
		nap(50);
	progress_made(&wait);
	return is_spoiled() ? NULL : serves(a) ? a : b;
}

/* Whoever has taken the volume by force must be able to commit it, whatever the source's guest does. */
static void force_beside_offer(struct move *move)
{
	bool is_taken = host_do(move->to, &(struct command){ DO_ATTACH, migrant, .force = true }) == 0;

	move->deadline.cancelled = true;
	front_end_on(move->from)->is_running = true;
	nap(2000);
	if (is_taken)
		insist(move->to, (struct command){ DO_CHECKPOINT, migrant }, 0);
	is_watched = false;
}

/* Returns the host on which the guest runs in the end, or NULL. */
static struct host *switch_over(struct move *move)
{
	struct host *home = move->ending == FAILS ? move->from : move->to;

	*front_end_on(move->from) = (struct fake_front_end){ move->ending != HANGS_UP };
	move->has_stopped = true;
	nap(chance(500) ? 100 : 1000);
	if (move->ending == IS_FORCED) {
		force_beside_offer(move);
		return NULL;
	}
	if (move->ending == HANGS_UP)
		await_service(home, home);
	front_end_on(home)->is_running = true;
	if (move->ending == RUNS_TWICE) {
		nap(50);
		front_end_on(move->from)->is_running = true;
		home = await_service(move->from, move->to);
	}
	if (!home || !read_all(home))
		return NULL;
	if (home == move->to)
		track_raise(&track, GUARANTEE_STORED, track.oldest[GUARANTEE_ACKED]);
	return home;
}

static int hand_over(struct node *node, struct command *command)
{
	struct move *move = command->arg;
	struct handover_result result;

	fiber_set_deadline(&move->deadline);
	return ops_handover(node, MIGRANT, command->other.volume, &result, &(struct progress){ 0 },
			    &command->err);
}

static void orchestrate(struct move *move)
{
	struct command command = { DO_CALL, migrant, .call = hand_over, .arg = move };

	snprintf(command.other.volume, NAME_SIZE, "%016llx", (unsigned long long)move->to->id);
	while (!move->deadline.cancelled && !is_spoiled() && host_do(move->from, &command) != 0)
		nap(300);
}

static void intrude(struct move *move)
{
	for (nap(300); !move->is_over && !is_spoiled(); nap(300)) {
		if (host_do(move->third, &(struct command){ DO_ATTACH, migrant }) == 0 && !is_spoiled() &&
		    !is_forced)
			violation("%s has attached " MIGRANT " during its handover", move->third->name);
	}
}

static void aim_faults(const struct move *move)
{
	while (!move->has_stopped && !move->is_over)
		nap(5);
	for (uint64_t faults = chance_below(3); faults-- && !move->is_over;) {
		nap(chance(500) ? 100 : 500);
		if (chance(300))
			fake_store_hold_back(HEADS_PREFIX MIGRANT, STORE_PUT);
		if (chance(700))
			history_aim_fault(chance(500) ? move->from : move->to);
	}
}

/* A guest may be waiting on either host for a volume that will never come. */
static void clear_up_if_spoiled(struct move *move)
{
	while (!move->is_over && !is_spoiled())
		nap(100);
	move->deadline.cancelled = true;
	while (!move->is_over) {
		host_operate(move->from, &(struct command){ DO_DETACH, migrant });
		host_operate(move->to, &(struct command){ DO_DETACH, migrant });
		nap(300);
	}
}

static int take_part(void *arg, size_t index, struct err *err)
{
	struct move *move = arg;

	(void)err;
	if (index == 0) {
		work(move->from);
		move->home = switch_over(move);
		move->is_over = true;
	} else if (index == 1) {
		orchestrate(move);
	} else if (index == 2) {
		intrude(move);
	} else if (index == 3) {
		aim_faults(move);
	} else {
		clear_up_if_spoiled(move);
	}
	return 0;
}

static int stand_by(struct node *node, struct command *command)
{
	struct attach_options options = { "/" MIGRANT, .group = (gid_t)-1, .incoming = true };

	return ops_attach(node, &migrant, &options, &(struct attach_result){ 0 }, &command->err);
}

/* Returns the guest's host afterwards, or NULL if the scenario has ended. */
static struct host *move_once(struct host *from)
{
	size_t at = (size_t)(from - hosts), step = 1 + chance_below(2);
	struct move move = { from, &hosts[(at + step) % HOSTS], &hosts[(at + 2 * step) % HOSTS],
			     chance(300) ? COMPLETES : (enum ending)chance_below(ENDINGS) };

	trace(MIGRANT " moves from %s to %s, with ending %d", from->name, move.to->name, move.ending);
	is_forced = move.ending == IS_FORCED;
	*front_end_on(move.to) = (struct fake_front_end){ .is_connected = true };
	if (!is_forced && !insist(move.to, (struct command){ DO_CALL, migrant, .call = stand_by }, -EBUSY))
		return NULL;
	fiber_each(5, 5, take_part, &move, NULL);
	/* Once the attachment is gone, `detach` says that the volume is attached elsewhere. */
	while (move.home == from && !is_spoiled() && (!move.to->node || attachment_on(move.to))) {
		host_do(move.to, &(struct command){ DO_DETACH, migrant });
		nap(100);
	}
	return is_spoiled() ? NULL : move.home;
}

void migration_run(void)
{
	struct host *home = any_host();

	if (!chance(150))
		return;
	track_reset(&track, &(struct image){ { 0 } });
	for (size_t i = 0; i < HOSTS; i++) {
		host_wait_up(&hosts[i]);
		lives[i] = hosts[i].life;
		fake_front_end_connect(&front_ends[i], &hosts[i].loop, "/" MIGRANT);
	}
	is_watched = true;
	*front_end_on(home) = (struct fake_front_end){ true, true };
	exists = host_do(home, &(struct command){ DO_CREATE, migrant }) == 0;
	if (exists && insist(home, (struct command){ DO_ATTACH, migrant }, 0)) {
		for (uint64_t moves = 1 + chance_below(3); home && moves--;)
			home = move_once(home);
	}
	is_watched = false;
}

void migration_check(struct host *host)
{
	struct image found;
	struct command export = { DO_EXPORT, migrant, .image = &found };

	if (!exists)
		return;
	if (host_do(host, &export) != 0)
		violation("cannot export " MIGRANT ": %s", export.err.text);
	track_check(&track, GUARANTEE_STORED, &found, MIGRANT);
}
