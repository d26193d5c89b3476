/* The confined process, which blkctl becomes when it is run with CONFINED_ARGUMENT. */
#pragma once

_Noreturn void confined_start(void);
