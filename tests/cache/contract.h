/*
 * What cache/disk.h and cache/meta.h promise, as checks for real and fake implementations. Call them on a
 * fiber.
 */
#pragma once

#include "cache/disk.h"
#include "cache/meta.h"

/* Needs a new disk of 1 MiB or more. Returns 0, or -EPROTO with the first breach in err. */
int disk_contract_check(struct disk *disk, struct err *err);
/* Needs an empty database, and reports in the same way. */
int meta_contract_check(struct meta *meta, struct err *err);
