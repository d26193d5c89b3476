/* Finds the first release's programs in the build folder. */
#include "tests/compat/release.h"

#include "tests/rig/rig.h"
#include "tests/rig/temp.h"

#define RELEASE_BIN "build/first-release/build/bin"

const char *release(void)
{
	if (!path_exists(RELEASE_BIN "/blkd"))
		rig_skip("the first release is not built; run the test through make, in a clone with all "
			 "history");
	return RELEASE_BIN;
}
