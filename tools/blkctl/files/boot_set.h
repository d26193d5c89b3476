/* Gives a volume that has just been imported its first hot set, which is a guess made from its files. */
#pragma once

#include "tools/blkctl/cli.h"

/* Whether a disk that begins with these bytes has a partition table or an ext filesystem. */
bool boot_set_is_possible(const uint8_t *start, size_t len);
/*
 * Returns whether the volume has changed. A hot set is only a hint, so a disk whose files cannot be read goes
 * without one, and any other failure is a notice.
 */
bool boot_set_guess(struct cli *cli, const struct ref_name *volume);
