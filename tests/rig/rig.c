/* The frame around a test, and its small helpers. Runs on the test's main thread. */
#include "tests/rig/rig.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/mem.h"
#include "base/poll.h"
#include "base/units.h"
#include "tests/rig/process.h"
#include "tests/rig/temp.h"

__attribute__((used)) static VEC(void *) kept;
static bool test_ended_well;

void rig_test_run(void **state)
{
	void (*function)(void) = *state;

	test_ended_well = false;
	function();
	processes_stop_all();
	test_ended_well = true;
}

int rig_test_end(void **state)
{
	(void)state;
	processes_forget_all(!test_ended_well);
	temp_end_test();
	return 0;
}

static PRINTF_LIKE(2, 0) void say(const char *label, const char *format, va_list args)
{
	fflush(stdout);
	fputs(label, stderr);
	vfprintf(stderr, format, args);
	fputc('\n', stderr);
}

void rig_fail(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	say("failure: ", format, args);
	va_end(args);
	fail();
	abort();
}

void rig_skip(const char *format, ...)
{
	const char *ci = getenv("CI");
	va_list args;

	va_start(args, format);
	say("skipped: ", format, args);
	va_end(args);
	if (ci && *ci)
		rig_fail("nothing may be skipped under CI");
	test_ended_well = true;
	skip();
	abort();
}

void *rig_keep(void *memory)
{
	vec_push(&kept, memory);
	return memory;
}

char *rig_format(const char *format, ...)
{
	va_list args;
	char *text;

	va_start(args, format);
	if (vasprintf(&text, format, args) < 0)
		abort();
	va_end(args);
	return rig_keep(text);
}

uint64_t rig_setting(const char *variable, uint64_t otherwise)
{
	const char *text = getenv(variable);
	struct err err;

	if (text && *text && count_parse(text, 0, UINT64_MAX, &otherwise, &err) < 0)
		rig_fail("%s: %s", variable, err.text);
	return otherwise;
}

void rig_sleep_ms(unsigned ms)
{
	usleep(ms * 1000);
}

uint64_t rig_now_ns(void)
{
	return clock_now_ns();
}

void rig_wait_more(uint64_t since_ns, const char *what)
{
	uint64_t waited_ms = (rig_now_ns() - since_ns) / NS_PER_MS;
	unsigned timeout_s = getenv(RIG_NESTED_MARK) ? RIG_NESTED_TIMEOUT_S : RIG_TIMEOUT_S;

	if (waited_ms > timeout_s * 1000ULL)
		rig_fail("waited %u s in vain for: %s", timeout_s, what);
	rig_sleep_ms(1 + MIN(waited_ms / 10, 50));
}

void assert_contains(const char *text, const char *part)
{
	if (!text || !strstr(text, part))
		rig_fail("expected \"%s\" in:\n%s", part, text ? text : "(nothing)");
}

size_t count_lines(const char *text)
{
	size_t count = 0;

	for (; (text = strchr(text, '\n')); text++)
		count++;
	return count;
}
