/* The contracts of cache/disk.h and cache/meta.h, for real ones and fakes alike. Each runs on a fiber. */
#pragma once

#include "cache/disk.h"
#include "cache/meta.h"

/* Needs a new disk of 1 MiB or more. Returns 0, or -EPROTO with the first breach in err. */
int disk_contract_check(struct disk *disk, struct err *err);
/* Needs an empty one. */
int meta_contract_check(struct meta *meta, struct err *err);
