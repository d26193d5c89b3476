/*
 * Runs simulated histories, each in a child process:
 *
 *   simulate COUNT [FIRST]                    the tests below, with COUNT histories from seed FIRST
 *   simulate --histories COUNT [FIRST [BUG]]  those histories alone, perhaps with a planted bug
 *   simulate --replay SEED [BUG]              one history with its trace
 */
#include <inttypes.h>
#include <malloc.h>
#include <sched.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>
#include <zstd.h>

#include <cmocka.h>

#include "base/check.h"
#include "base/diag.h"
#include "cache/cache.h"
#include "tests/base/loop_contract.h"
#include "tests/cache/contract.h"
#include "tests/objstore/contract.h"
#include "tests/sim/history.h"
#include "tests/sim/world.h"

/* The CPU limit ends a history that spins without taking a step. The sanitizer makes each one slower. */
#ifdef __SANITIZE_ADDRESS__
#define CPU_SECONDS_MAX 30
#else
#define CPU_SECONDS_MAX 5
#define INSTRUMENTED
#endif
/* How much of a history's heap gets huge pages. It can grow past this, on small ones. */
#define HUGE_HEAP_BYTES (64 * MIB)
enum {
	/* Sizes the shared counters; main asserts that it is enough. */
	COVER_POINTS_MAX = 256,
	FAST_ZSTD_LEVEL = -5,
	/* The most histories that are run to catch one planted bug, or to reach the last coverage points. */
	PLANTED_TRIES_MAX = 10000,
	/* More failures would most likely repeat the same bug. */
	FAILURES_SHOWN = 10,
	LONG_RUN_MIN = 10000 /* a shorter run has other tests beside it, and keeps to one core */
};

/* This is in shared memory, so that the children can report to the parent. */
static struct {
	uint64_t digest;
	_Atomic uint64_t started, failures; /* histories */
	_Atomic uint64_t reached[COVER_POINTS_MAX];
} * shared;

static uint64_t history_count = 100, first_seed = 1;

#ifdef INSTRUMENTED
/* The linker sends two of the daemon's calls here, for speed; see mk/sim.mk. */
int __real_madvise(void *start, size_t len, int advice);
int __wrap_madvise(void *start, size_t len, int advice);
size_t __real_ZSTD_compressCCtx(ZSTD_CCtx *context, void *out, size_t room, const void *in, size_t len,
				int level);
size_t __wrap_ZSTD_compressCCtx(ZSTD_CCtx *context, void *out, size_t room, const void *in, size_t len,
				int level);

/* Each simulated start would clear several huge pages for its buffers. */
int __wrap_madvise(void *start, size_t len, int advice)
{
	return advice == MADV_HUGEPAGE ? 0 : __real_madvise(start, len, advice);
}

/* At the daemon's level, compression would be a quarter of a history's time. */
size_t __wrap_ZSTD_compressCCtx(ZSTD_CCtx *context, void *out, size_t room, const void *in, size_t len,
				int level)
{
	(void)level;
	return __real_ZSTD_compressCCtx(context, out, room, in, len, FAST_ZSTD_LEVEL);
}

/* Gives the heap huge pages, because its page faults would be a third of a history's time. */
static void choose_page_size(void)
{
	uint8_t *heap;

	mallopt(M_MMAP_MAX, 0);
	mallopt(M_TRIM_THRESHOLD, GIB);
	heap = mem_alloc_pages(HUGE_HEAP_BYTES);
	__real_madvise(heap, HUGE_HEAP_BYTES, MADV_HUGEPAGE);
	free(heap);
}
#else
static void choose_page_size(void)
{
	prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0); /* each simulated start would clear huge pages */
}
#endif

static void child_set_up(bool quiet)
{
	for (int number = 1; number < NSIG; number++) {
		if (number == SIGSEGV || number == SIGBUS || number == SIGILL || number == SIGFPE)
			signal(number, SIG_DFL);
	}
	setrlimit(RLIMIT_CPU, &(struct rlimit){ CPU_SECONDS_MAX, CPU_SECONDS_MAX });
	choose_page_size();
	if (quiet)
		close(STDERR_FILENO);
}

static bool passes_in_child(uint64_t (*run)(uint64_t seed), uint64_t seed, bool quiet)
{
	int status;
	pid_t child;

	fflush(NULL);
	child = fork();
	assert_true(child >= 0);
	if (child == 0) {
		child_set_up(quiet);
		shared->digest = run(seed);
		_exit(0);
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	if (WIFSIGNALED(status) && !quiet)
		fprintf(stderr, "violation: the history ended with \"%s\"\n", strsignal(WTERMSIG(status)));
	return status == 0;
}

static bool history_passes(uint64_t seed)
{
	bool passes = passes_in_child(history_run, seed, false);

	if (!passes)
		fprintf(stderr, "see it again with: simulate --replay %" PRIu64 "\n", seed);
	return passes;
}

static void take_histories(void)
{
	uint64_t index;

	while (shared->failures < FAILURES_SHOWN && (index = shared->started++) < history_count)
		shared->failures += !history_passes(first_seed + index);
}

static int count_workers(void)
{
	cpu_set_t cores;

	return history_count >= LONG_RUN_MIN && sched_getaffinity(0, sizeof(cores), &cores) == 0
		       ? CPU_COUNT(&cores)
		       : 1;
}

static void histories_keep_every_promise(void **state)
{
	int workers = count_workers(), status;

	(void)state;
	fflush(NULL);
	for (int i = 0; i < workers; i++) {
		pid_t worker = fork();

		assert_true(worker >= 0);
		if (worker == 0) {
			prctl(PR_SET_PDEATHSIG, SIGKILL);
			take_histories();
			_exit(0);
		}
	}
	for (int i = 0; i < workers; i++) {
		assert_true(wait(&status) > 0);
		assert_int_equal(status, 0);
	}
	assert_int_equal(shared->failures, 0);
	printf("%" PRIu64 " histories, no violation\n", history_count);
}

static void a_seed_replays_exactly(void **state)
{
	uint64_t before = 0;

	(void)state;
	for (uint64_t seed = 1; seed <= 5; seed++) {
		uint64_t digest;

		assert_true(passes_in_child(history_run, seed, false));
		digest = shared->digest;
		assert_true(passes_in_child(history_run, seed, false));
		assert_int_equal(shared->digest, digest);
		assert_int_not_equal(digest, before);
		before = digest;
	}
}

static void check_fakes(void *arg)
{
	struct disk *disk = fake_disk_new(MIB);
	struct err err;

	fake_disk_connect(disk, fiber_loop());
	if (store_contract_check(fake_store_new(fiber_loop(), NULL), 250, &err) < 0 ||
	    disk_contract_check(disk, &err) < 0 || meta_contract_check(fake_meta_new(), &err) < 0)
		violation("%s", err.text);
	*(bool *)arg = true;
}

static void step_world(struct loop *loop)
{
	(void)loop;
	world_step();
}

static uint64_t run_contracts(uint64_t seed)
{
	bool passed = false;

	/* The runner would count the inner tests' lines as this program's. */
	if (!freopen("/dev/null", "w", stdout))
		violation("cannot hide the inner tests' output");
	fiber_start(world_begin(seed), check_fakes, &passed);
	while (world_step())
		continue;
	if (!passed || loop_contract_run(&(struct loop_maker){ fake_loop_new, step_world, fake_loop_kill }))
		violation("a fake breaks its contract");
	return 0;
}

static void the_fakes_keep_the_contracts(void **state)
{
	(void)state;
	assert_true(passes_in_child(run_contracts, 1, false));
}

struct shrink {
	uint64_t good_syncs;
	bool has_ended, has_shrunk;
};

static void start_with_half_the_cache(void *arg)
{
	struct shrink *shrink = arg;
	struct cache_config config = { fake_disk_new(8 * MIB), fake_meta_new(), 4 * MIB, 16 };
	struct cache *cache = NEW(struct cache);
	struct err err;

	fake_disk_connect(config.disk, fiber_loop());
	fake_disk_fail_syncs(config.disk, shrink->good_syncs);
	if (cache_open(&config, cache, &err) == 0)
		cache_start(cache, &err);
	shrink->has_shrunk = disk_size_bytes(config.disk) == config.size_bytes;
	shrink->has_ended = true;
}

static uint64_t run_shrink(uint64_t good_syncs)
{
	struct shrink shrink = { good_syncs };

	fiber_start(world_begin(1), start_with_half_the_cache, &shrink);
	while (!shrink.has_ended && world_step())
		continue;
	if (!shrink.has_ended)
		violation("the start hangs");
	return shrink.has_shrunk;
}

/* It fails each sync of a start in turn. The fake disk reports a shrink that follows such a failure. */
static void the_cache_is_not_shrunk_after_a_failed_sync(void **state)
{
	uint64_t good_syncs = 0;

	(void)state;
	do {
		assert_in_range(good_syncs, 0, 100);
		assert_true(passes_in_child(run_shrink, good_syncs++, false));
	} while (!shared->digest);
	assert_true(good_syncs > 2);
}

#ifdef INSTRUMENTED
extern const struct cover_point __start_cover_points[], __stop_cover_points[];

static bool one_time_in(unsigned count)
{
	return chance_below(count) == 0;
}

static void count_coverage(const struct cover_point *point)
{
	shared->reached[point - __start_cover_points]++;
}

static const struct cover_point *first_unreached(void)
{
	for (const struct cover_point *point = __start_cover_points; point < __stop_cover_points; point++) {
		if (!shared->reached[point - __start_cover_points])
			return point;
	}
	return NULL;
}

/* If the earlier histories missed a coverage point, this runs more. */
static void histories_reach_every_coverage_point(void **state)
{
	uint64_t seed = first_seed + history_count;

	(void)state;
	for (const struct cover_point *point = __start_cover_points; point < __stop_cover_points; point++)
		printf("%10" PRIu64 " times: %s\n", shared->reached[point - __start_cover_points],
		       point->text);
	for (uint64_t end = seed + PLANTED_TRIES_MAX; first_unreached() && seed < end; seed++)
		assert_true(history_passes(seed));
	if (first_unreached())
		fail_msg("never reached in %s: %s", first_unreached()->file, first_unreached()->text);
}

extern const char *const __start_planted_bugs[], *const __stop_planted_bugs[];

/* One bug may be planted in several places. */
static bool is_first_mention(const char *const *bug)
{
	const char *const *first = __start_planted_bugs;

	while (strcmp(*first, *bug) != 0)
		first++;
	return first == bug;
}

static void planted_bugs_are_caught(void **state)
{
	(void)state;
	for (const char *const *bug = __start_planted_bugs; bug < __stop_planted_bugs; bug++) {
		uint64_t seed = 1;

		if (!is_first_mention(bug))
			continue;
		check_planted_bug = *bug;
		while (seed < PLANTED_TRIES_MAX && passes_in_child(history_run, seed, true))
			seed++;
		check_planted_bug = NULL;
		if (seed == PLANTED_TRIES_MAX)
			fail_msg("\"%s\" was not caught", *bug);
		assert_true(passes_in_child(history_run, seed, false));
		printf("\"%s\" was caught by seed %" PRIu64 "\n", *bug, seed);
	}
}
#endif

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(histories_keep_every_promise),
		cmocka_unit_test(a_seed_replays_exactly),
		cmocka_unit_test(the_fakes_keep_the_contracts),
		cmocka_unit_test(the_cache_is_not_shrunk_after_a_failed_sync),
#ifdef INSTRUMENTED
		cmocka_unit_test(histories_reach_every_coverage_point),
		cmocka_unit_test(planted_bugs_are_caught),
#endif
	};
	const struct CMUnitTest histories[] = { cmocka_unit_test(histories_keep_every_promise) };
	const char *option = argc > 2 && argv[1][0] == '-' ? argv[1] : "";

	if (*option) {
		argc--;
		argv++;
	}
	if (argc > 1)
		history_count = strtoull(argv[1], NULL, 10);
	if (argc > 2)
		first_seed = strtoull(argv[2], NULL, 10);
	setvbuf(stdout, NULL, _IOLBF, 0);
	shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
#ifdef INSTRUMENTED
	ASSERT(__stop_cover_points - __start_cover_points <= COVER_POINTS_MAX);
	check_on_cover = count_coverage;
	check_one_time_in = one_time_in;
	check_on_preempt = world_preempt;
	if (*option && argc > (strcmp(option, "--replay") == 0 ? 2 : 3))
		check_planted_bug = argv[argc - 1];
#endif
	if (strcmp(option, "--replay") == 0) {
		world_is_verbose = true;
		history_run(strtoull(argv[1], NULL, 10));
		_exit(0);
	}
	diag_configure(DIAG_SILENT, false);
	if (strcmp(option, "--histories") == 0)
		return cmocka_run_group_tests(histories, NULL, NULL);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
