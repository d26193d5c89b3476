/* The parts count their own memory. The total comes from the kernel, and the difference is "other". */
#include "blkd/api/memory.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "blkd/api/budget.h"
#include "blkd/api/render.h"

static const char *const part_names[MEMORY_PARTS] = {
	[MEMORY_MAPS] = "maps",	      [MEMORY_INDEX] = "index", [MEMORY_UPLOADS] = "uploads",
	[MEMORY_FETCHES] = "fetches", [MEMORY_READS] = "reads", [MEMORY_API] = "api",
	[MEMORY_OTHER] = "other",
};

/*
 * statm begins with three counts of pages: mapped, resident, and resident but shared. Returns 0 if /proc is
 * not mounted.
 */
static uint64_t read_heap_bytes(void)
{
	AUTO_CLOSE int fd = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
	char text[128] = "", *rest;
	uint64_t resident, shared;

	if (fd < 0 || fd_read_all(fd, text, sizeof(text) - 1) < 0)
		return 0;
	resident = strtoull(text + strcspn(text, " "), &rest, 10);
	shared = strtoull(rest, NULL, 10);
	return (resident - MIN(shared, resident)) * (uint64_t)sysconf(_SC_PAGESIZE);
}

uint64_t memory_measure(uint64_t used_bytes[MEMORY_PARTS])
{
	uint64_t heap_bytes = read_heap_bytes();

	used_bytes[MEMORY_API] = api_budget_used_bytes();
	used_bytes[MEMORY_OTHER] = heap_bytes;
	for (size_t part = 0; part < MEMORY_OTHER; part++)
		used_bytes[MEMORY_OTHER] -= MIN(used_bytes[part], used_bytes[MEMORY_OTHER]);
	return heap_bytes;
}

static json_t *render_use(uint64_t used_bytes, uint64_t limit_bytes)
{
	json_t *out = json_object();

	put_count(out, "used_bytes", used_bytes);
	put_count(out, "limit_bytes", limit_bytes);
	return out;
}

json_t *memory_render(const struct memory_plan *plan, const struct node_status *status)
{
	uint64_t used[MEMORY_PARTS];
	json_t *out = render_use(memory_measure(memcpy(used, status->memory_bytes, sizeof(used))),
				 plan->total_bytes);
	json_t *parts = json_object();

	for (size_t part = 0; part < MEMORY_PARTS; part++)
		put(parts, part_names[part], render_use(used[part], plan->limit_bytes[part]));
	put(out, "parts", parts);
	return out;
}

static void put_gauges(struct buf *out, const char *name, const char *help, uint64_t total_bytes,
		       const uint64_t bytes[MEMORY_PARTS])
{
	buf_printf(out, "# HELP blkd_memory_%s %s.\n# TYPE blkd_memory_%s gauge\n", name, help, name);
	buf_printf(out, "blkd_memory_%s %" PRIu64 "\n", name, total_bytes);
	buf_printf(out, "# HELP blkd_memory_part_%s %s, by part.\n# TYPE blkd_memory_part_%s gauge\n", name,
		   help, name);
	for (size_t part = 0; part < MEMORY_PARTS; part++)
		buf_printf(out, "blkd_memory_part_%s{part=\"%s\"} %" PRIu64 "\n", name, part_names[part],
			   bytes[part]);
}

void memory_put_metrics(struct buf *out, const struct memory_plan *plan, const struct node_status *status)
{
	uint64_t used[MEMORY_PARTS];
	uint64_t heap_bytes = memory_measure(memcpy(used, status->memory_bytes, sizeof(used)));

	put_gauges(out, "used_bytes", "Memory that the daemon's heap uses", heap_bytes, used);
	put_gauges(out, "limit_bytes", "The limit on the daemon's heap (--memory)", plan->total_bytes,
		   plan->limit_bytes);
}
