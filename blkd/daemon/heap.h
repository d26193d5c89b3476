/* Keeps the heap close to the memory in use, by tuning malloc and returning free pages to the kernel. */
#pragma once

#include "blkd/api/api.h"

/* Call it first in main. */
void heap_configure(void);
/* Call it on the owner thread, once api->node is set. Trimming goes on until exit. */
void heap_start_trimming(const struct api *api);
