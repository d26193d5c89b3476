/*
 * A lesson writes the head of a volume that nobody has asked it to change. It must not alter the parent's
 * data, lose a snapshot that the user took meanwhile, or bring back one that the user removed.
 *
 * The actors' models assume that nobody else takes their volumes. So the hosts start with lessons paused, and
 * only this scenario's forks give any.
 */
#include "tests/sim/lessons.h"

#include <stdio.h>

#include "blkd/ops/hot_ranges.h"
#include "blkd/ops/lesson.h"
#include "tests/sim/model.h"

enum {
	SNAPSHOTS = 3,
	FORKS = 3,
	/* Each reads the disk in RUNS requests, and a lesson needs 16. */
	PASSES = 6
};

enum fate {
	UNKNOWN, /* it was never made, or a command on it had no clear outcome */
	KEPT,
	REMOVED,
};

static struct track track; /* has the parent's one image */
static enum fate fates[SNAPSHOTS];

static struct ref_name snapshot_ref(size_t index)
{
	struct ref_name ref = { "parent" };

	snprintf(ref.snapshot, sizeof(ref.snapshot), "s%zu", index);
	return ref;
}

/* A host that died in a lesson leaves the parent owned, so a command may find it busy. */
static bool performs(struct host *host, struct command command)
{
	int rc = host_do(host, &command);

	return rc != -EBUSY && rc != -ESTALE && expect(rc, -ENOENT, &command) == 0;
}

static void take(size_t index)
{
	if (performs(any_host(), (struct command){ DO_SNAPSHOT, snapshot_ref(index), .wait = true }))
		fates[index] = KEPT;
}

static int add_guess(struct node *node, struct command *command)
{
	struct range range = { 0, layout_size_bytes() / 2 };

	return ops_hot_extend(node, &command->ref,
			      &(struct hot_addition){ { { .items = &range, .len = 1 } }, .is_guess = true },
			      &command->err);
}

static int give_lesson(struct node *node, struct command *command)
{
	struct volume *fork = volume_find(node, command->ref.volume);

	if (fork) {
		lessons_resume(node);
		lesson_start(fork);
		node->lessons.pauses++;
	}
	return 0;
}

static void boot_fork(size_t index)
{
	struct command fork = { DO_FORK, chance(700) ? snapshot_ref(0) : (struct ref_name){ "parent" },
				.ephemeral = true };
	struct host *host = any_host();
	uint64_t life = host->life;
	struct image found;

	snprintf(fork.other.volume, NAME_SIZE, "pupil%zu", index);
	if (!performs(host, fork) || host->life != life ||
	    !performs(host, (struct command){ DO_ATTACH, fork.other }))
		return;
	for (int pass = 0; pass < PASSES; pass++) {
		struct vhost_server *server =
			host->life == life ? host_server(host, fork.other.volume) : NULL;

		if (!server || guest_expect(guest_read_all(host, server, &found), fork.other.volume) != 0)
			return;
		track_check(&track, GUARANTEE_STORED, &found, fork.other.volume);
	}
	host_do(host, &(struct command){ DO_CALL, fork.other, .call = give_lesson });
	if (chance(500) && host->life == life)
		performs(host, (struct command){ DO_REMOVE, fork.other, .force = true });
}

static void change_parent(void)
{
	size_t index = chance_below(SNAPSHOTS);

	for (size_t i = 1; i < SNAPSHOTS; i++) {
		fiber_sleep(chance_below(500 * NS_PER_MS));
		take(i);
	}
	fiber_sleep(chance_below(500 * NS_PER_MS));
	if (fates[index] == KEPT) {
		fates[index] = UNKNOWN;
		if (performs(any_host(), (struct command){ DO_REMOVE, snapshot_ref(index) }))
			fates[index] = REMOVED;
	}
}

static int take_part(void *arg, size_t index, struct err *err)
{
	(void)arg;
	(void)err;
	fiber_sleep(chance_below(500 * NS_PER_MS));
	if (index < FORKS)
		boot_fork(index);
	else
		change_parent();
	return 0;
}

void lessons_run(void)
{
	struct host *host = any_host();
	struct image image;
	uint32_t pattern;

	if (!chance(100))
		return;
	pattern = pattern_new();
	for (size_t sector = 0; sector < SECTORS; sector++)
		image.patterns[sector] = pattern;
	track_reset(&track, &image);
	host_wait_up(host);
	if (!performs(host, (struct command){ DO_IMPORT, { "parent" }, .image = &image }))
		return;
	if (chance(500))
		host_do(any_host(), &(struct command){ DO_CALL, { "parent" }, .call = add_guess });
	take(0);
	fiber_each(FORKS + 1, FORKS + 1, take_part, NULL, NULL);
}

void lessons_check(struct host *host)
{
	for (size_t i = 0; i < SNAPSHOTS; i++) {
		struct image found;
		struct command export = { DO_EXPORT, snapshot_ref(i), .image = &found };
		int rc = fates[i] == UNKNOWN ? 0 : host_do(host, &export);

		if (rc != (fates[i] == REMOVED ? -ENOENT : 0))
			violation("%s was %s, but exporting it gives %d", ref_text(&export.ref).text,
				  fates[i] == REMOVED ? "removed" : "durable", rc);
		if (fates[i] == KEPT)
			track_check(&track, GUARANTEE_STORED, &found, ref_text(&export.ref).text);
	}
}
