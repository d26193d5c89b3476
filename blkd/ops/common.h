/* Checks and small steps that several commands share. */
#pragma once

#include "blkd/ops/ops.h"
#include "blkd/volume/lookup.h"

int check_size(uint64_t size_bytes, struct err *err);
/* Refuses to make more names when the catalogue would crowd the log. */
int check_catalogue(struct node *node, size_t more_names, struct err *err);
/* A new volume's `about`, with the default key unless the settings name one. */
int about_new(struct node *node, const struct settings *settings, struct about *out, struct err *err);
/* Waits until the store has accepted or refused a new volume's name. -EALREADY if its request made it before.
 */
int wait_for_claim(struct volume *volume, struct err *err);

/* Starts the fiber that takes automatic snapshots, removes expired volumes and runs gc on its schedule. */
void housekeeper_start(struct node *node);
/* ops_snapshot, for one that retention may remove. */
int snapshot_automatically(struct node *node, const struct ref_name *ref, struct err *err);
