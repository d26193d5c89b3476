/*
 * Forks of an empty volume are given one image, so they share blocks. They publish at any time, alone or
 * together, while others are detached, overwritten or removed and a collector runs. The audit checks that
 * each head is whole. Here each fork's data is compared with what was written to it.
 */
#include "tests/sim/siblings.h"

#include <stdio.h>
#include <string.h>

#include "blkd/io/write.h"
#include "blkd/layer/build.h"
#include "blkd/volume/lookup.h"
#include "blkd/volume/membership.h"
#include "blkd/volume/own_record.h"
#include "tests/sim/audit.h"
#include "tests/sim/model.h"

enum {
	SIBLINGS = 3,
	ODDS = 150 /* in thousandths, of a history having siblings */
};

struct sibling {
	struct ref_name ref;
	struct image image;
	bool is_stored; /* the store has its image, and it has not been touched since */
};

static struct sibling siblings[SIBLINGS], rebuilt = { { "rebuilt" } };
static struct host *home;
static uint64_t home_life;

/* The scenario ends at the first fault of its host, or the first command whose outcome is unknown. */
static bool performs(struct command command)
{
	if (home->life == home_life && expect(host_do(home, &command), 0, &command) == 0)
		return true;
	home_life = UINT64_MAX;
	return false;
}

static bool calls(int (*call)(struct node *node, struct command *command), struct sibling *sibling)
{
	return performs((struct command){ DO_CALL, sibling->ref, .call = call, .image = &sibling->image });
}

/* The volume is attached, so the node lacks it only if the node has lost its id. */
static struct volume *hold_volume(struct node *node, const struct command *command)
{
	struct volume *volume = volume_find(node, command->ref.volume);

	return volume ? volume_incref(volume) : NULL;
}

static int write_image(struct node *node, struct command *command)
{
	struct volume *volume = hold_volume(node, command);
	uint8_t data[RUN_CELLS * BLOCK_BYTES];
	int rc = volume ? 0 : -ESTALE;

	for (size_t sector = 0; sector < SECTORS && rc == 0; sector += RUN_SECTORS) {
		image_render(command->image, sector, RUN_SECTORS, data);
		rc = write_and_wait(node->io, volume, sector_offset(sector), data, sizeof(data), 0,
				    &command->err);
	}
	volume_decref(volume);
	return rc;
}

/* Uploads and commits nothing, as happens to an ephemeral volume when the log fills. */
static int publish(struct node *node, struct command *command)
{
	struct volume *volume = hold_volume(node, command);
	int rc = volume ? membership_wait(node, &command->err) : -ESTALE;

	if (rc == 0)
		rc = own_record_reserve_counters(node, &command->err);
	if (rc == 0)
		rc = volume_ready(volume, &command->err);
	if (rc == 0) {
		struct layer *layer = volume_freeze(volume);

		rc = layer_publish(&node->layers, layer, &command->err);
		layer_decref(&node->layers, layer);
	}
	volume_decref(volume);
	return rc;
}

/* Moves the watermark past the donor's packs, and releases the GC roots that are no longer needed. */
static int write_node_record(struct node *node, struct command *command)
{
	return own_record_update(node, &command->err);
}

static int import_on_base(struct node *node, struct command *command)
{
	uint8_t data[RUN_CELLS * BLOCK_BYTES];
	struct import *import;
	int rc = ops_import_begin(node, command->ref.volume, NULL, &import, &command->err);

	if (rc < 0)
		return rc;
	rc = ops_import_set_base(import, &command->other, &command->err);
	for (size_t sector = 0; sector < SECTORS && rc == 0; sector += RUN_SECTORS) {
		image_render(command->image, sector, RUN_SECTORS, data);
		rc = ops_import_write(import, sector_offset(sector), data, sizeof(data), &command->err);
	}
	if (rc == 0)
		return ops_import_finish(import, layout_size_bytes(), &command->err);
	ops_import_abort(import);
	return rc;
}

static void check_image(const struct sibling *sibling, const struct image *found)
{
	for (size_t sector = 0; sector < SECTORS; sector++) {
		if (!patterns_agree(sibling->image.patterns[sector], found->patterns[sector]))
			violation("sector %zu of %s is not what was written", sector, sibling->ref.volume);
	}
}

static void note_stored(struct sibling *sibling)
{
	struct image found;

	if (!audit_read(&sibling->ref, &found))
		violation("%s was reported durable, but the store lacks it", sibling->ref.volume);
	check_image(sibling, &found);
	sibling->is_stored = true;
}

/* Gives a few sectors of the image a pattern that no other image has. */
static void vary(struct image *image, size_t count)
{
	uint32_t pattern = pattern_new();

	for (size_t sector = chance_below(SECTORS - count + 1); count--; sector++)
		image->patterns[sector] = pattern;
}

static bool store(struct sibling *sibling)
{
	if (!performs((struct command){ DO_CHECKPOINT, sibling->ref }))
		return false;
	note_stored(sibling);
	return chance(850) || performs((struct command){ DO_DETACH, sibling->ref });
}

static bool fill(struct sibling *sibling, const struct image *image)
{
	sibling->image = *image;
	sibling->is_stored = false;
	vary(&sibling->image, chance_below(2 * BLOCK_SECTORS));
	return performs((struct command){ DO_ATTACH, sibling->ref }) && calls(write_image, sibling);
}

static bool overwrite(struct sibling *sibling)
{
	struct image other;

	vary(&other, SECTORS);
	return fill(sibling, &other) && store(sibling);
}

static bool take_away(struct sibling *donor)
{
	donor->is_stored = false;
	return chance(750) ? overwrite(donor)
			   : performs((struct command){ DO_REMOVE, donor->ref, .force = true });
}

static struct host *other_host(void)
{
	return &hosts[((size_t)(home - hosts) + 1 + chance_below(HOSTS - 1)) % HOSTS];
}

static int store_at_once(void *arg, size_t index, struct err *err)
{
	(void)arg;
	(void)err;
	store(&siblings[index]);
	return 0;
}

/* Step 0 is the second sibling's upload, and step 1 takes its donor away and collects. */
static int race(void *arg, size_t index, struct err *err)
{
	(void)arg;
	(void)err;
	if (index == 0) {
		calls(publish, &siblings[1]);
		return 0;
	}
	fiber_sleep(chance_below(50 * NS_PER_MS));
	if (take_away(&siblings[0]))
		host_do(other_host(), &(struct command){ DO_GC });
	return 0;
}

/* A taker that has committed data of its own needs no GC root for anything else. */
static void share_in_turn(const struct image *image)
{
	if (chance(800) && !overwrite(&siblings[1]))
		return;
	if (!fill(&siblings[0], image) || !store(&siblings[0]) || !calls(write_node_record, &siblings[0]) ||
	    !fill(&siblings[1], image))
		return;
	fiber_each(2, 1 + chance(300), race, NULL, NULL);
	if (store(&siblings[1]) && fill(&siblings[2], image))
		store(&siblings[2]);
}

static void share_at_once(const struct image *image)
{
	for (size_t i = 0; i < SIBLINGS; i++)
		fill(&siblings[i], image);
	fiber_each(SIBLINGS, SIBLINGS, store_at_once, NULL, NULL);
	take_away(&siblings[0]);
}

/* The importing host has never seen the base, which may be removed as soon as the import is done. */
static void rebuild(struct sibling *base)
{
	struct command import = { DO_CALL, rebuilt.ref, base->ref, .call = import_on_base,
				  .image = &rebuilt.image };

	rebuilt.image = base->image;
	vary(&rebuilt.image, BLOCK_SECTORS);
	if (expect(host_do(other_host(), &import), 0, &import) != 0)
		return;
	note_stored(&rebuilt);
	take_away(base);
}

void siblings_run(void)
{
	struct ref_name origin = { "origin" };
	struct image image;

	if (!chance(ODDS))
		return;
	/* A quiet node seldom writes its record, so a missing GC root is not made up for by chance. */
	fiber_sleep(chance_below(8 * NS_PER_S));
	home = any_host();
	host_wait_up(home);
	home_life = home->life;
	vary(&image, SECTORS);
	performs((struct command){ DO_CREATE, origin });
	for (size_t i = 0; i < SIBLINGS; i++) {
		snprintf(siblings[i].ref.volume, NAME_SIZE, "sibling%zu", i);
		performs((struct command){ DO_FORK, origin, siblings[i].ref, .ephemeral = chance(750) });
	}
	(chance(800) ? share_in_turn : share_at_once)(&image);
	if (siblings[2].is_stored && chance(500))
		rebuild(&siblings[2]);
}

static void check_export(struct host *host, const struct sibling *sibling)
{
	struct image found;
	struct command command = { DO_EXPORT, sibling->ref, .image = &found };

	if (!sibling->is_stored)
		return;
	if (host_do(host, &command) != 0)
		violation("cannot read %s: %s", sibling->ref.volume, command.err.text);
	check_image(sibling, &found);
}

void siblings_check(struct host *host)
{
	for (size_t i = 0; i < SIBLINGS; i++)
		check_export(host, &siblings[i]);
	check_export(host, &rebuilt);
}
