/*
 * --memory is divided in this order:
 *
 * 1. The read cache's index gets what a full cache needs.
 * 2. FIXED_BYTES are set aside for what has no limit of its own.
 * 3. Buffers get two thirds of the remainder, up to BUFFERS_BYTES_MAX, beyond which more would not help.
 * 4. Maps, with the lists that checkpoints make of their changes, get all that is left.
 * 5. The collector and the queue threads take their parts from the maps.
 *
 * With --map-memory, the maps take their part before the buffers. docs/operations.md has a table of examples.
 */
#include "blkd/daemon/memory.h"

#include <string.h>
#include <unistd.h>

#include "base/check.h"
#include "base/diag.h"
#include "base/file.h"
#include "base/units.h"
#include "cache/read_cache.h"

/* RocksDB's write buffers, threads' stacks, compression contexts and the log's batches, as measured. */
#define FIXED_BYTES (40 * MIB)
/* With less, a pack would not fit in the uploads' share, nor a 4 MiB request body in the API's. */
#define BUFFERS_BYTES_MIN (48 * MIB)
/* Enough for 50 packs in flight, and for 512 running requests on each listener. */
#define BUFFERS_BYTES_AMPLE (1152 * MIB)
/* Only fetches can use more: this lets read-ahead fill the largest window of a distant store. */
#define BUFFERS_BYTES_MAX (BUFFERS_BYTES_AMPLE + 216 * MIB)
/* "Rest" is all but the index. This is the least of which the buffers' two thirds are BUFFERS_BYTES_MIN. */
#define REST_BYTES_MIN (FIXED_BYTES + BUFFERS_BYTES_MIN / 2 * 3)
/* With this much, the API's share has room for the largest page of a listing. */
#define REST_BYTES_AMPLE (512 * MIB)
/* A small cache can serve large volumes, so the default allows maps this much however small the cache is. */
#define DEFAULT_MAPS_BYTES_MIN (512 * MIB)
/* For each queue thread: room to read and to stage eight requests of 1 MiB each. */
#define QUEUE_THREAD_BYTES (16 * MIB)

/* Reads the limit in one file of a cgroup. Returns UINT64_MAX if the file is missing or says "max". */
static uint64_t read_limit(const char *mount, const char *group, const char *name)
{
	AUTO_FREE char *path = str_format("%s%s/%s", mount, group, name);
	AUTO_BUF struct buf text = { 0 };
	struct err ignored;
	uint64_t bytes = file_read(path, 64, &text, &ignored) < 0 ? 0 : strtoull((char *)text.data, NULL, 10);

	return bytes ? bytes : UINT64_MAX;
}

/*
 * Returns the lowest limit from the group up to the top, and shortens `group` as it goes. In a container the
 * group's own path may not exist, and the top then has the container's limit.
 */
static uint64_t lowest_limit(const char *root, const char *hierarchy, char *group, const char *name)
{
	AUTO_FREE char *mount = str_format("%s/sys/fs/cgroup%s", root, hierarchy);
	uint64_t lowest = UINT64_MAX;

	for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
		uint64_t bytes;

		*end = '\0';
		bytes = read_limit(mount, group, name);
		lowest = MIN(lowest, bytes);
	}
	return lowest;
}

/* The line is "ID:CONTROLLERS:PATH", with no controllers in version 2. */
static uint64_t limit_of_line(const char *root, char *line)
{
	const char *controllers;
	AUTO_FREE char *copy = NULL;
	uint64_t max_bytes, high_bytes;

	strsep(&line, ":");
	controllers = strsep(&line, ":");
	if (!line || (*controllers && strcmp(controllers, "memory") != 0))
		return UINT64_MAX;
	if (*controllers)
		return lowest_limit(root, "/memory", line, "memory.limit_in_bytes");
	copy = str_dup(line);
	max_bytes = lowest_limit(root, "", line, "memory.max");
	high_bytes = lowest_limit(root, "", copy, "memory.high");
	return MIN(max_bytes, high_bytes);
}

struct memory_host memory_host_read(const char *root)
{
	struct memory_host host = { (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE),
				    UINT64_MAX };
	AUTO_FREE char *path = str_format("%s/proc/self/cgroup", root);
	AUTO_BUF struct buf text = { 0 };
	struct err ignored;

	if (file_read(path, 64 * KIB, &text, &ignored) < 0)
		return host;
	for (char *rest = (char *)text.data; rest;) {
		uint64_t bytes = limit_of_line(root, strsep(&rest, "\n"));

		host.cgroup_bytes = MIN(host.cgroup_bytes, bytes);
	}
	return host;
}

/* A checkpoint lists the changes that it publishes, which takes up to a third as much memory as the maps. */
static uint64_t with_change_lists(uint64_t maps_bytes)
{
	return maps_bytes + maps_bytes / 3;
}

/*
 * The default for all but the index. Guests and the page cache need most of the RAM, so the daemon's share is
 * a quarter. A cgroup is usually the daemon's own, so there it is half.
 *
 * The share is lowered to what is useful: full buffers, and maps of a sixteenth of the cache's size. On a
 * small host it is raised towards REST_BYTES_AMPLE, but not beyond three quarters of what the host has.
 */
static uint64_t default_rest_bytes(uint64_t cache_bytes, uint64_t index_bytes, struct memory_host host)
{
	uint64_t ram_bytes = host.ram_bytes - MIN(index_bytes, host.ram_bytes);
	uint64_t cgroup_bytes = host.cgroup_bytes - MIN(index_bytes, host.cgroup_bytes);
	uint64_t share_bytes = MIN(ram_bytes / 4, cgroup_bytes / 2);
	uint64_t least_bytes = MIN(REST_BYTES_AMPLE, MIN(ram_bytes, cgroup_bytes) / 4 * 3);
	uint64_t useful_bytes = FIXED_BYTES + BUFFERS_BYTES_MAX +
				with_change_lists(MAX(cache_bytes / 16, DEFAULT_MAPS_BYTES_MIN));

	return MAX(MAX(MIN(share_bytes, useful_bytes), least_bytes), REST_BYTES_MIN);
}

/* Sets the limit of each part from the plan's total and its index. maps_bytes is --map-memory, or 0. */
static void divide(struct memory_plan *plan, uint64_t maps_bytes)
{
	uint64_t *limits = plan->limit_bytes;
	uint64_t free_bytes = plan->total_bytes - limits[MEMORY_INDEX] - FIXED_BYTES;
	uint64_t buffers_bytes =
		MIN(maps_bytes ? free_bytes - with_change_lists(maps_bytes) : free_bytes / 3 * 2,
		    BUFFERS_BYTES_MAX);
	uint64_t shared_bytes = MIN(buffers_bytes, BUFFERS_BYTES_AMPLE);

	/* The last quarter is for the change lists, which count as "other". */
	limits[MEMORY_MAPS] = maps_bytes ? maps_bytes : (free_bytes - buffers_bytes) / 4 * 3;
	/*
	 * The buffers go in sixteenths: 7 to the API, 4 to uploads, 3 to fetches, 1 to reads and 1 to spares,
	 * of which recent events get an eighth. The API's is largest because a listener spends only a quarter
	 * of it on connections: at BUFFERS_BYTES_AMPLE that is 126 MiB, for 576 connections of 224 KiB. Reads
	 * wait only for the local device, so they need the least.
	 */
	limits[MEMORY_API] = shared_bytes / 16 * 7;
	limits[MEMORY_UPLOADS] = shared_bytes / 4;
	limits[MEMORY_FETCHES] = shared_bytes / 16 * 3 + (buffers_bytes - shared_bytes);
	limits[MEMORY_READS] = shared_bytes / 16;
	plan->event_bytes = shared_bytes / 128;
	plan->spare_bytes = shared_bytes / 16 - plan->event_bytes;
	limits[MEMORY_OTHER] = plan->total_bytes;
	for (size_t part = 0; part < MEMORY_OTHER; part++) {
		ASSERT(limits[part] <= limits[MEMORY_OTHER]);
		limits[MEMORY_OTHER] -= limits[part];
	}
}

/* Queue threads add to the share of reads, and take that from the maps: at most a quarter of theirs. */
static void provide_for_threads(struct memory_plan *plan, size_t count)
{
	uint64_t bytes = MIN(count * QUEUE_THREAD_BYTES, plan->limit_bytes[MEMORY_MAPS] / 4);

	plan->limit_bytes[MEMORY_MAPS] -= bytes;
	plan->limit_bytes[MEMORY_READS] += bytes;
}

/*
 * The collector takes an eighth of the maps' share. If --map-memory has fixed that share, it takes a quarter
 * of the fetches' instead. Either way its part counts as "other".
 */
static void provide_for_collector(struct memory_plan *plan, bool are_maps_fixed)
{
	uint64_t *source_bytes = &plan->limit_bytes[are_maps_fixed ? MEMORY_FETCHES : MEMORY_MAPS];

	plan->gc_bytes = *source_bytes / (are_maps_fixed ? 4 : 8);
	*source_bytes -= plan->gc_bytes;
	plan->limit_bytes[MEMORY_OTHER] += plan->gc_bytes;
}

static int refuse(const struct config *config, uint64_t cache_bytes, uint64_t needed_bytes, struct err *err)
{
	return err_set(err, -EINVAL,
		       "--memory %s is too small: the index of a cache of %s takes %s%s; give --memory %zuM "
		       "or more, or lower --cache-size%s",
		       size_text(config->memory_bytes).text, size_text(cache_bytes).text,
		       size_text(read_cache_index_bytes_max(cache_bytes)).text,
		       config->map_memory_bytes ? ", and --map-memory has to fit too" : "",
		       (size_t)div_round_up(needed_bytes, MIB),
		       config->map_memory_bytes ? " or --map-memory" : "");
}

int memory_plan_make(const struct config *config, uint64_t cache_bytes, struct memory_host host,
		     struct memory_plan *out, struct err *err)
{
	uint64_t index_bytes = read_cache_index_bytes_max(cache_bytes);
	uint64_t maps_bytes = MIN(config->map_memory_bytes, UINT64_MAX / 2); /* so that no sum overflows */
	uint64_t needed_bytes =
		index_bytes + (maps_bytes ? FIXED_BYTES + BUFFERS_BYTES_MIN + with_change_lists(maps_bytes)
					  : REST_BYTES_MIN);
	uint64_t offered_bytes = MIN(host.ram_bytes, host.cgroup_bytes);

	if (config->memory_bytes && config->memory_bytes < needed_bytes)
		return refuse(config, cache_bytes, needed_bytes, err);
	*out = (struct memory_plan){ .total_bytes = config->memory_bytes,
				     .limit_bytes[MEMORY_INDEX] = index_bytes };
	if (!config->memory_bytes)
		out->total_bytes = index_bytes + default_rest_bytes(cache_bytes, index_bytes, host);
	/* Without --memory, --map-memory replaces the maps' default share, and the buffers keep theirs. */
	if (!config->memory_bytes && maps_bytes) {
		divide(out, 0);
		out->total_bytes +=
			with_change_lists(maps_bytes) - with_change_lists(out->limit_bytes[MEMORY_MAPS]);
	}
	divide(out, maps_bytes);
	provide_for_collector(out, maps_bytes > 0);
	if (!maps_bytes)
		provide_for_threads(out, config_queue_threads(config));
	if (out->total_bytes > offered_bytes)
		diag_warn("the daemon may need %s of memory, of which %s for the index of a full cache, but "
			  "%s only %s; the kernel may kill it, so lower %s",
			  size_text(out->total_bytes).text, size_text(index_bytes).text,
			  host.cgroup_bytes < host.ram_bytes ? "its cgroup allows" : "this machine has",
			  size_text(offered_bytes).text,
			  config->memory_bytes ? "--memory"
			  : maps_bytes	       ? "--map-memory or --cache-size"
					       : "--cache-size");
	return 0;
}
