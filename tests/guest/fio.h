/* Writes and verifies the first 80 MiB of /dev/vda without end, in a guest that was started with_fio. */
#pragma once

#include "tests/guest/guest.h"

void fio_start(struct guest *guest);
/* Waits until a hundred more requests are done. It fails the test if fio has found an error. */
void fio_await_progress(struct guest *guest);
/* Lets fio end its pass, and fails the test if it or the kernel has found an error. */
void fio_finish(struct guest *guest);
