/* The default of --memory, and how it is divided, on machines that the test makes up. */
#include <string.h>

#include "base/diag.h"
#include "base/units.h"
#include "blkd/daemon/memory.h"
#include "tests/rig/process.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"

#define NO_LIMIT UINT64_MAX

static struct memory_plan plan_for(struct config config, uint64_t cache_bytes, struct memory_host host)
{
	struct memory_plan plan;
	uint64_t sum = 0;
	struct err err;

	if (memory_plan_make(&config, cache_bytes, host, &plan, &err) < 0)
		rig_fail("%s", err.text);
	for (size_t part = 0; part < MEMORY_PARTS; part++) {
		assert_in_range(plan.limit_bytes[part], 1, plan.total_bytes);
		sum += plan.limit_bytes[part];
	}
	assert_int_equal(sum, plan.total_bytes);
	return plan;
}

static void the_default_fits_the_machine_and_the_cgroup(void)
{
	for (uint64_t bytes = 256 * MIB; bytes <= 4096 * GIB; bytes *= 2) {
		for (uint64_t cache_bytes = 64 * MIB; cache_bytes <= bytes * 32; cache_bytes *= 2) {
			struct memory_host machine = { bytes, NO_LIMIT }, container = { 8192 * GIB, bytes };

			assert_in_range(plan_for((struct config){ 0 }, cache_bytes, machine).total_bytes, 0,
					bytes / 8 * 7);
			assert_in_range(plan_for((struct config){ 0 }, cache_bytes, container).total_bytes, 0,
					bytes / 8 * 7);
		}
	}
}

static void map_memory_is_granted_as_given(void)
{
	struct memory_host host = { 16 * GIB, NO_LIMIT };
	struct memory_plan usual = plan_for((struct config){ 0 }, GIB, host);

	for (uint64_t bytes = MIB; bytes <= 64 * GIB; bytes *= 4) {
		struct memory_plan alone = plan_for((struct config){ .map_memory_bytes = bytes }, GIB, host);
		struct memory_plan within = plan_for(
			(struct config){ .map_memory_bytes = bytes, .memory_bytes = 2 * bytes + GIB }, GIB,
			host);

		assert_int_equal(alone.limit_bytes[MEMORY_MAPS], bytes);
		assert_in_range(alone.limit_bytes[MEMORY_API], usual.limit_bytes[MEMORY_API] - KIB,
				usual.limit_bytes[MEMORY_API] + KIB);
		assert_int_equal(within.limit_bytes[MEMORY_MAPS], bytes);
		assert_int_equal(within.total_bytes, 2 * bytes + GIB);
	}
}

/* `files` lists pairs of a path below /sys/fs/cgroup and that file's text. */
static uint64_t cgroup_limit(const char *membership, const char *const *files)
{
	const char *root = temp_dir();

	RUN_OK("mkdir", "-p", rig_format("%s/proc/self", root), rig_format("%s/sys/fs/cgroup/a/b", root),
	       rig_format("%s/sys/fs/cgroup/memory/a", root));
	temp_write(rig_format("%s/proc/self/cgroup", root), membership, strlen(membership));
	for (; *files; files += 2)
		temp_write(rig_format("%s/sys/fs/cgroup/%s", root, files[0]), files[1], strlen(files[1]));
	return memory_host_read(root).cgroup_bytes;
}

static void the_lowest_limit_on_the_way_up_counts(void)
{
	assert_int_equal(cgroup_limit("0::/a/b\n", LIST("a/b/memory.max", "max\n")), NO_LIMIT);
	assert_int_equal(
		cgroup_limit("0::/a/b\n", LIST("a/b/memory.max", "9000\n", "a/memory.max", "5000\n")), 5000);
	assert_int_equal(
		cgroup_limit("0::/a/b\n", LIST("a/b/memory.max", "9000\n", "a/b/memory.high", "7000\n")),
		7000);
	assert_int_equal(cgroup_limit("0::/a\n", LIST("a/b/memory.max", "9000\n")), NO_LIMIT);
	assert_int_equal(cgroup_limit("0::/the/host's/path\n", LIST("memory.max", "3000\n")), 3000);
	assert_int_equal(cgroup_limit("5:cpu:/x\n4:memory:/a\n0::/\n",
				      LIST("memory/a/memory.limit_in_bytes", "4000\n")),
			 4000);
	assert_int_equal(cgroup_limit("nonsense", LIST("memory.max", "3000\n")), NO_LIMIT);
}

static void the_manual_has_the_defaults(void)
{
	static const uint64_t machines[][2] = {
		{ GIB, 10 * GIB },	  { 4 * GIB, 10 * GIB },     { 16 * GIB, 10 * GIB },
		{ 64 * GIB, 1024 * GIB }, { 256 * GIB, 4096 * GIB },
	};
	const char *manual = temp_read("docs/operations.md", NULL);

	for (size_t i = 0; i < ARRAY_LEN(machines); i++) {
		struct memory_plan plan = plan_for((struct config){ 0 }, machines[i][1],
						   (struct memory_host){ machines[i][0], NO_LIMIT });
		const char *row =
			rig_format("| %s | %s | %s |", size_text(machines[i][0]).text,
				   size_text(machines[i][1]).text, size_text(plan.total_bytes).text);

		for (size_t part = 0; part < MEMORY_PARTS; part++)
			row = rig_format("%s %s |", row, size_text(plan.limit_bytes[part]).text);
		assert_contains(manual, row);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(the_default_fits_the_machine_and_the_cgroup),
		rig_test(map_memory_is_granted_as_given),
		rig_test(the_lowest_limit_on_the_way_up_counts),
		rig_test(the_manual_has_the_defaults),
	};

	diag_configure(DIAG_ERROR, false);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
