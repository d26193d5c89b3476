/* What every test needs: cmocka, failing and skipping with a reason, waiting, and throw-away strings. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/util.h"

/* Generous, since tests must pass on a loaded machine. */
#define RIG_TIMEOUT_S 90

/* A test that runs inside a guest has this variable set. All its processes share one emulated CPU. */
#define RIG_NESTED_MARK "BLKVM_TEST_NESTED"
#define RIG_NESTED_TIMEOUT_S (5 * RIG_TIMEOUT_S)

/*
 * In place of cmocka_unit_test, for a `void test(void)` that starts processes. Afterwards they are stopped
 * and checked as process.h says; if the test failed, their logs are printed.
 */
#define rig_test(function)                                            \
	{                                                             \
#function, rig_test_run, NULL, rig_test_end, function \
	}

void rig_test_run(void **state);
int rig_test_end(void **state);

/* Fails the running test. Outside a test, as in a benchmark, ends the program. */
_Noreturn void rig_fail(const char *format, ...) PRINTF_LIKE(1, 2);
/* Skips the running test and says why. Fails it if $CI is set. */
_Noreturn void rig_skip(const char *format, ...) PRINTF_LIKE(1, 2);

/* Frees the memory at exit, so that the caller need not. For the main thread only. */
void *rig_keep(void *memory);
/* Formats a string that stays allocated until exit. */
char *rig_format(const char *format, ...) PRINTF_LIKE(1, 2);
/* Reads a number from an environment variable, such as the length of a soak or a seed to replay. */
uint64_t rig_setting(const char *variable, uint64_t otherwise);

void rig_sleep_ms(unsigned ms);
/* Sleeps a little, or fails the test if the wait that began at since_ns has lasted too long. */
void rig_wait_more(uint64_t since_ns, const char *what);
uint64_t rig_now_ns(void);

#define WAIT_UNTIL(condition)                                  \
	for (uint64_t since_ns_ = rig_now_ns(); !(condition);) \
	rig_wait_more(since_ns_, #condition)

/* Prints a step of a long test as it begins, and then runs it. */
#define STEP(call) (printf("  %s\n", #call), fflush(stdout), call)

void assert_contains(const char *text, const char *part);
size_t count_lines(const char *text);
