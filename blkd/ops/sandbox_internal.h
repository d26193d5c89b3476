/* What the other commands, the housekeeper and a restart need to do with sandbox snapshots. */
#pragma once

#include "blkd/ops/sandbox.h"
#include "blkd/volume/volume.h"

/*
 * Lets a command that works on disks accept a sandbox snapshot. Visits the REF, and if that fails with
 * -EISDIR, visits each of the sandbox snapshot's parts in turn. May wait.
 */
int each_part(struct node *node, const struct ref_name *ref,
	      int (*visit)(void *arg, const struct ref_name *disk, struct err *err), void *arg,
	      struct err *err);
/* Describes the sandbox snapshot that has just been taken, from its pending changes. Never waits. */
void sandbox_describe_new(const struct volume *volume, const struct snapshot *manifest,
			  struct sandbox_item *out);
/* Ends ops_sandbox_reserve's reservation of the name, if there is one. */
void sandbox_end_reservation(struct volume *volume);
/*
 * Ends a reservation of the name that has run out. Then, if the sandbox snapshot is unused and holds nothing
 * of value, starts its removal and returns true. Never waits.
 */
bool sandbox_tidy(struct volume *volume);
/* After a restart, drops the records of a snapshot that a crash interrupted. */
void sandbox_recover(struct volume *volume);

/* What sandbox_take.c needs of sandbox_head.c. */

/* Whether the snapshot may only be added to a series that exists. */
bool sandbox_needs_a_series(const struct sandbox_spec *spec);
/* A snapshot can be taken under a reserved name, or be added to a series whose writer allows it. */
int sandbox_check_extensible(const char *name, const struct attributes *attrs,
			     const struct sandbox_spec *spec, struct err *err);
/* Gets the head onto this node. The caller calls volume_done on *out, whatever the result. May wait. */
int sandbox_open_head(struct node *node, const char *name, const struct sandbox_spec *spec,
		      struct volume **out, struct err *err);
struct attachment *sandbox_find_attachment(const struct node *node, const struct part_spec *spec);
int sandbox_no_such_socket(const struct part_spec *spec, struct err *err);
