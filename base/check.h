/* Assertions on our own bookkeeping, and marks by which tests prove that they reach rare paths. */
#pragma once

#include <stdbool.h>

/* Active in release builds too. Never use it on input from a guest, socket, disk or store. */
#define ASSERT(condition) \
	(__builtin_expect(!(condition), 0) ? check_fail(#condition, __FILE__, __LINE__) : (void)0)

_Noreturn void check_fail(const char *condition, const char *file, int line);

#ifdef BLKD_TESTING
/* The simulator sets these: the first hears of each mark, the second names the bug to plant. */
extern void (*check_on_cover)(const char *mark);
extern const char *check_planted_bug;

void check_cover(const char *mark);
bool check_planted(const char *bug);
#define COVER(mark) check_cover(mark)
#define PLANTED(bug) check_planted(bug)
#else
#define COVER(mark) ((void)0)
#define PLANTED(bug) false
#endif
