/*
 * Assertions on our own bookkeeping, and the hooks by which the simulator reaches and counts rare paths.
 *
 * COVER(text) is a coverage point: the simulator fails if no history reaches it. PLANTED(bug) is true while
 * the simulator plants that bug, to prove that it would find it. ONE_TIME_IN(count) lets the simulator send
 * the code down a path that is rare but correct. At PREEMPT(), it may stop a queue thread in the middle of a
 * callback while other threads go on. All four do nothing without BLKD_TESTING.
 */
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

/* The simulator sets these four. */
extern void (*check_on_cover)(const struct cover_point *point);
extern const char *check_planted_bug;
extern bool (*check_one_time_in)(unsigned count);
extern void (*check_on_preempt)(void);

void check_cover(const struct cover_point *point);
bool check_planted(const char *bug);
/* The linker gathers the coverage points in one section, so that those never reached can be listed. */
#define COVER(text)                                                                                 \
	({                                                                                          \
		static const struct cover_point point_                                              \
			__attribute__((section("cover_points"), aligned(16))) = { text, __FILE__ }; \
		check_cover(&point_);                                                               \
	})
/* It gathers the names of the planted bugs likewise, so that the simulator tries them all. */
#define PLANTED(bug)                                                                                 \
	({                                                                                           \
		static const char *const name_ __attribute__((section("planted_bugs"), used)) = bug; \
		check_planted(name_);                                                                \
	})
#define ONE_TIME_IN(count) (check_one_time_in && check_one_time_in(count))
#define PREEMPT() (check_on_preempt ? check_on_preempt() : (void)0)
#else
#define COVER(text) ((void)0)
#define PLANTED(bug) false
#define ONE_TIME_IN(count) false
#define PREEMPT() ((void)0)
#endif
