/* Steps that are shared by the commands which make a volume or another name on this node. */
#pragma once

#include "blkd/volume/lookup.h"

int check_size(uint64_t size_bytes, struct err *err);
/* Refuses to make more names if their catalogue records would crowd the log, or if the node is retired. */
int check_catalogue(struct node *node, size_t more_names, struct err *err);
/* The key of the tenant that owns the name; 0 if there is no such tenant, or it has no key. */
uint64_t tenant_key_id(const struct node *node, const char *name);
/*
 * Fills in a new volume's attributes. Unless the settings, if any, name a key, it gets its tenant's or else
 * the default.
 */
int attributes_new(struct node *node, const char *name, const struct settings *settings,
		   struct attributes *out, struct err *err);
/*
 * Waits until the store has accepted or refused a new volume's name. Returns -EALREADY if an earlier call
 * with the same request id has made that volume.
 */
int wait_for_claim(struct volume *volume, struct err *err);
