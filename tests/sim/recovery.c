/*
 * The victim has a guest on each of a few volumes, which writes and checkpoints until it is fenced. Each
 * rescuer repeats `recover` until no volume fails. No volume may be recovered by both, and whoever gets one
 * must find its last checkpoint and be able to commit it.
 */
#include "tests/sim/recovery.h"

#include <stdio.h>
#include <string.h>

#include "blkd/ops/recover.h"
#include "tests/sim/audit.h"
#include "tests/sim/history.h"
#include "tests/sim/model.h"

#define PREFIX "evacuee"
enum {
	EVACUEES_MAX = 2,
	/* The victim's guest stops after so many, as a recovery without force waits for that. */
	ROUNDS_MAX = 4
};

struct evacuee {
	struct ref_name ref;
	struct track track;
	struct host *rescuer; /* that has reported it as attached; or NULL */
};

static struct evacuee evacuees[EVACUEES_MAX];
static size_t evacuee_count;
static struct host *victim;
static uint64_t victim_id, lives[HOSTS];

/* Whether a host may have lost its claim to the volumes in some other way. */
static bool is_spoiled(void)
{
	for (size_t i = 0; i < HOSTS; i++) {
		if (hosts[i].has_lost_record || hosts[i].state != HOST_SERVING ||
		    hosts[i].last_fault[FAULT_LOSS] > lives[i])
			return true;
	}
	return false;
}

/* Returns false once the victim has had a fault, or has found that it has lost the volume. */
static bool write_and_checkpoint(struct evacuee *evacuee)
{
	struct track *track = &evacuee->track;
	struct burst burst;

	if (victim->life != lives[victim - hosts] || !host_server(victim, evacuee->ref.volume))
		return false;
	burst_start(&burst, victim, host_server(victim, evacuee->ref.volume), track, false);
	if (burst_finish(&burst, track) != 0)
		return false;
	track_raise(track, GUARANTEE_ACKED, track->images.len - 1);
	if (host_do(victim, &(struct command){ DO_CHECKPOINT, evacuee->ref }) != 0 ||
	    victim->life != lives[victim - hosts])
		return false;
	track_raise(track, GUARANTEE_STORED, track->images.len - 1);
	return true;
}

static void run_guest(struct evacuee *evacuee)
{
	for (uint64_t rounds = chance_below(ROUNDS_MAX + 1); rounds-- && write_and_checkpoint(evacuee);)
		fiber_sleep(chance_below(NS_PER_S));
}

static void note_outcome(struct host *host, const struct recovered_volume *volume)
{
	for (struct evacuee *evacuee = evacuees; evacuee < evacuees + evacuee_count; evacuee++) {
		if (strcmp(evacuee->ref.volume, volume->name) != 0 || volume->outcome != RECOVERY_ATTACHED)
			continue;
		if (evacuee->rescuer && evacuee->rescuer != host)
			violation("both %s and %s have recovered %s", evacuee->rescuer->name, host->name,
				  volume->name);
		evacuee->rescuer = host;
	}
}

/* Fails if any volume does. */
static int recover(struct node *node, struct command *command)
{
	struct recover_options options = { PREFIX, command->force, .group = (gid_t)-1 };
	struct recover_report report = { 0 };
	struct dead_node dead;
	int rc = ops_recover_find(node, command->other.volume, &dead, &command->err);

	if (rc == 0)
		rc = ops_recover(node, &dead, &options, &report, &(struct progress){ 0 }, &command->err);
	for (size_t i = 0; i < report.volumes.len; i++) {
		note_outcome(command->arg, &report.volumes.items[i]);
		if (report.volumes.items[i].outcome == RECOVERY_FAILED)
			rc = err_set(&command->err, -EBUSY, "%s", report.volumes.items[i].reason);
	}
	recover_report_free(&report);
	return rc;
}

/* -EBUSY says that the victim is alive, or that a volume has failed. */
static void rescue(struct host *host)
{
	struct command command = { DO_CALL, .force = chance(500), .call = recover, .arg = host };

	snprintf(command.other.volume, NAME_SIZE, "%016llx", (unsigned long long)victim_id);
	do {
		int rc;

		fiber_sleep(chance_below(chance(500) ? 20 * NS_PER_MS : 500 * NS_PER_MS));
		rc = host_do(host, &command);
		if (is_spoiled() || (expect(rc, -EBUSY, &command) == 0 && chance(700)))
			return;
	} while (true);
}

static int take_part(void *arg, size_t index, struct err *err)
{
	(void)arg;
	(void)err;
	if (index >= HOSTS)
		run_guest(&evacuees[index - HOSTS]);
	else if (&hosts[index] != victim)
		rescue(&hosts[index]);
	else if (chance(500))
		history_aim_fault(chance(700) ? victim : any_host());
	return 0;
}

static void check_recovered(const struct evacuee *evacuee)
{
	struct command checkpoint = { DO_CHECKPOINT, evacuee->ref };
	struct host *host = evacuee->rescuer;
	struct image found;
	struct head head;
	int rc;

	if (!is_spoiled() && audit_head(evacuee->ref.volume, &head) && head.owner_id == victim_id)
		violation("every recovery has succeeded, but %s still owns %s", victim->name,
			  evacuee->ref.volume);
	if (is_spoiled() || !host || !host->node)
		return;
	if (!host_server(host, evacuee->ref.volume))
		violation("%s does not serve %s, which it has recovered", host->name, evacuee->ref.volume);
	if (guest_read_all(host, host_server(host, evacuee->ref.volume), &found) == 0)
		track_check(&evacuee->track, GUARANTEE_STORED, &found, evacuee->ref.volume);
	rc = host_do(host, &checkpoint);
	if (!is_spoiled())
		expect(rc, 0, &checkpoint);
}

static bool add_evacuee(void)
{
	struct evacuee *evacuee = &evacuees[evacuee_count];

	snprintf(evacuee->ref.volume, NAME_SIZE, PREFIX "%zu", evacuee_count);
	track_reset(&evacuee->track, &(struct image){ { 0 } });
	if (host_do(victim, &(struct command){ DO_CREATE, evacuee->ref }) != 0)
		return false;
	evacuee_count++;
	return host_do(victim, &(struct command){ DO_ATTACH, evacuee->ref }) == 0 &&
	       write_and_checkpoint(evacuee);
}

void recovery_run(void)
{
	if (!chance(120))
		return;
	for (size_t i = 0; i < HOSTS; i++) {
		host_wait_up(&hosts[i]);
		lives[i] = hosts[i].life;
	}
	victim = any_host();
	victim_id = victim->id;
	for (uint64_t wanted = 1 + chance_below(EVACUEES_MAX); evacuee_count < wanted;) {
		if (!add_evacuee())
			return;
	}
	fiber_each(HOSTS + evacuee_count, HOSTS + evacuee_count, take_part, NULL, NULL);
	for (size_t i = 0; i < evacuee_count; i++)
		check_recovered(&evacuees[i]);
}

void recovery_check(struct host *host)
{
	for (size_t i = 0; i < evacuee_count; i++) {
		struct image found;
		struct command export = { DO_EXPORT, evacuees[i].ref, .image = &found };

		if (host_do(host, &export) != 0)
			violation("cannot export %s: %s", export.ref.volume, export.err.text);
		track_check(&evacuees[i].track, GUARANTEE_STORED, &found, export.ref.volume);
	}
}
