/* Assertions on our own bookkeeping, and marks by which tests prove that they reach rare paths. */
#pragma once

#include <stdbool.h>

/* Active in release builds too. Never use it on input from a guest, socket, disk or store. */
#define ASSERT(condition) \
	(__builtin_expect(!(condition), 0) ? check_fail(#condition, __FILE__, __LINE__) : (void)0)

_Noreturn void check_fail(const char *condition, const char *file, int line);

#ifdef BLKD_TESTING
struct cover_point {
	const char *text, *file;
};

/* The simulator sets these: the first hears of each mark, the second names the bug to plant. */
extern void (*check_on_cover)(const struct cover_point *point);
extern const char *check_planted_bug;
/* And this decides where the code may take a rare but lawful turn. */
extern bool (*check_one_time_in)(unsigned count);

void check_cover(const struct cover_point *point);
bool check_planted(const char *bug);
/* The linker gathers the marks in one section, so that those never reached can be found. */
#define COVER(text)                                                                                 \
	({                                                                                          \
		static const struct cover_point point_                                              \
			__attribute__((section("cover_points"), aligned(16))) = { text, __FILE__ }; \
		check_cover(&point_);                                                               \
	})
#define PLANTED(bug) check_planted(bug)
#define ONE_TIME_IN(count) (check_one_time_in && check_one_time_in(count))
#else
#define COVER(text) ((void)0)
#define PLANTED(bug) false
#define ONE_TIME_IN(count) false
#endif
