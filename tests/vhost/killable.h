/* A RAM disk whose back end is a process, so that it can be killed. The process is the test program again. */
#pragma once

#include "tests/vhost/bed.h"

struct killable {
	struct ramdisk *disk; /* the test's view of its data and state */
	const char *path, *file;
	struct process *process;
};

/* Call it first in main. It does not return in the back end's process. */
void killable_main(int argc, char **argv);
/* Returns once the back end listens. */
struct killable killable_start(void);
void killable_restart(struct killable *killable);
