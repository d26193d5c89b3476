/* Keeps the heap near what is in use, by malloc's settings and by giving free memory back to the system. */
#pragma once

#include "blkd/api/api.h"

/* Call it first in main. */
void heap_configure(void);
/* On the loop's thread, once the API has its node. It goes on until exit. */
void heap_start_trimming(const struct api *api);
