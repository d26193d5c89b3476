/* The first release's programs, which mk/compat.mk builds from the git history. */
#pragma once

/* Returns the folder of the programs. Skips the test if they have not been built. */
const char *release(void);
