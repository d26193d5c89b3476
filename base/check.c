/* Reports a failed assertion, and holds the simulator's hooks. */
#include "base/check.h"

#include <stdlib.h>
#include <string.h>

#include "base/diag.h"

void check_fail(const char *condition, const char *file, int line)
{
	diag_error("bug: %s:%d: %s does not hold", file, line, condition);
	abort();
}

#ifdef BLKD_TESTING
void (*check_on_cover)(const struct cover_point *point);
const char *check_planted_bug;
bool (*check_one_time_in)(unsigned count);
void (*check_on_preempt)(void);

void check_cover(const struct cover_point *point)
{
	if (check_on_cover)
		check_on_cover(point);
}

bool check_planted(const char *bug)
{
	return check_planted_bug && strcmp(check_planted_bug, bug) == 0;
}
#endif
