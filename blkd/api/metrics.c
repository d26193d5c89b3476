/* /metrics in Prometheus' text format. No series is labelled by volume, so their number is fixed. */
#include <inttypes.h>

#include "base/version.h"
#include "base/watchdog.h"
#include "blkd/api/handlers.h"
#include "blkd/api/memory.h"
#include "blkd/api/render.h"

static double seconds(uint64_t ns)
{
	return (double)ns / (double)NS_PER_S;
}

static void family(struct buf *out, const char *type, const char *name, const char *help)
{
	buf_printf(out, "# HELP blkd_%s %s\n# TYPE blkd_%s %s\n", name, help, name, type);
}

static void gauge(struct buf *out, const char *name, const char *help, double value)
{
	family(out, "gauge", name, help);
	buf_printf(out, "blkd_%s %.15g\n", name, value);
}

static void counter(struct buf *out, const char *name, const char *help, uint64_t value)
{
	family(out, "counter", name, help);
	buf_printf(out, "blkd_%s %" PRIu64 "\n", name, value);
}

static void labelled(struct buf *out, const char *name, const char *label, const char *which, uint64_t value)
{
	buf_printf(out, "blkd_%s{%s=\"%s\"} %" PRIu64 "\n", name, label, which, value);
}

static void histogram(struct buf *out, const char *op, const struct latency *latency)
{
	uint64_t count = 0;

	for (unsigned i = 0; i < LATENCY_BUCKETS; i++) {
		count += latency->count[i];
		buf_printf(out, "blkd_io_duration_seconds_bucket{op=\"%s\",le=\"", op);
		if (i + 1 < LATENCY_BUCKETS)
			buf_printf(out, "%.6f\"} %" PRIu64 "\n", seconds(NS_PER_US << i), count);
		else
			buf_printf(out, "+Inf\"} %" PRIu64 "\n", count);
	}
	buf_printf(out, "blkd_io_duration_seconds_sum{op=\"%s\"} %.9f\n", op, seconds(latency->total_ns));
	labelled(out, "io_duration_seconds_count", "op", op, count);
}

static void put_node(struct buf *out, const struct node_status *status)
{
	family(out, "gauge", "build_info", "Always 1. The label gives the version of blkd.");
	labelled(out, "build_info", "version", BLKD_VERSION, 1);
	gauge(out, "unsent_bytes", "Written data that the store does not hold yet.",
	      (double)status->unsent_bytes);
	gauge(out, "unsent_age_seconds", "The age of the oldest write that the store does not hold yet.",
	      seconds(status->unsent_age_ns));
	gauge(out, "local_volumes", "Volumes whose state this node keeps in its log.",
	      (double)status->local_volumes);
	gauge(out, "attachments", "Disks that this node serves.", (double)status->attachments);
	gauge(out, "fenced_volumes", "Read-only local copies of volumes that this node has lost.",
	      (double)status->fenced_volumes);
	gauge(out, "commits_failing", "1 while commits fail for a reason other than an outage of the store.",
	      *status->commit_problem != '\0');
	gauge(out, "failing_volumes", "Volumes whose commits fail.", (double)status->failing_volumes);
	gauge(out, "retired", "1 if this node has been retired.", status->membership == MEMBERSHIP_RETIRED);
	gauge(out, "cordoned", "1 while this node takes no new volumes.", status->is_cordoned);
	gauge(out, "identity_changed", "1 if this node has taken a new id since it started.",
	      status->former_id != 0);
	counter(out, "commits_total", "Commits of volumes to the store.", status->commits);
	counter(out, "damaged_blocks_total", "Blocks that failed their checksum.", status->damaged_blocks);
}

static void put_cache(struct buf *out, const struct node_status *status)
{
	unsigned lost_devices = 0;

	for (size_t i = 0; i < status->devices; i++)
		lost_devices += status->device[i].problem != NULL;
	gauge(out, "cache_size_bytes",
	      "The size of the cache file, which holds the write log and the read cache, and of the cache "
	      "devices in use.",
	      (double)status->cache_bytes);
	gauge(out, "cache_log_bytes", "Space that the write log uses.", (double)status->log_bytes);
	gauge(out, "cache_read_bytes", "Space that the read cache uses.", (double)status->cached_bytes);
	gauge(out, "cache_failing", "1 while the cache device or RocksDB has a problem.",
	      *status->local_problem != '\0');
	gauge(out, "cache_devices_lost", "Cache devices that are missing, refused or failing.", lost_devices);
	gauge(out, "writes_waiting", "1 while writes wait for log space.", status->writes_waiting);
	gauge(out, "map_memory_bytes", "Memory used by the maps that locate each block.",
	      (double)status->map_bytes);
	family(out, "counter", "blocks_read_total", "Blocks read, by where they were found.");
	for (size_t tier = 0; tier < TIERS; tier++)
		labelled(out, "blocks_read_total", "tier", tier_names[tier], status->blocks_read[tier]);
	family(out, "histogram", "io_duration_seconds", "How long guests' requests took.");
	histogram(out, "read", &status->read_latency);
	histogram(out, "write", &status->write_latency);
	histogram(out, "flush", &status->flush_latency);
}

static void put_store(struct buf *out, const struct node_status *status)
{
	gauge(out, "store_failing_seconds", "How long the store has been failing; 0 while it works.",
	      seconds(status->store_failing_ns));
	gauge(out, "store_stuck_requests", "Requests to the store that keep failing and are retried.",
	      (double)status->store_stuck_requests);
	family(out, "counter", "store_requests_total", "Requests to the store.");
	labelled(out, "store_requests_total", "verb", "get", status->store_gets);
	labelled(out, "store_requests_total", "verb", "put", status->store_puts);
	labelled(out, "store_requests_total", "verb", "delete", status->store_deletes);
	labelled(out, "store_requests_total", "verb", "list", status->store_lists);
	counter(out, "store_errors_total", "Requests to the store that failed.", status->store_errors);
	counter(out, "store_hedges_total", "Slow reads from the store that were sent a second time.",
		status->store_hedges);
	counter(out, "store_downloaded_bytes_total", "Bytes received from the store.",
		status->store_bytes_down);
	counter(out, "store_uploaded_bytes_total", "Bytes sent to the store.", status->store_bytes_up);
	counter(out, "peer_errors_total", "Requests to peers that failed.", status->peer_errors);
	counter(out, "peer_downloaded_bytes_total", "Bytes received from peers.", status->peer_bytes_down);
	counter(out, "peer_shared_bytes_total", "Bytes sent to peers.", status->peer_bytes_up);
}

static void put_io_thread(struct buf *out)
{
	struct turn_stats turns = watchdog_stats();

	gauge(out, "io_thread_longest_turn_seconds",
	      "The longest that an I/O thread has kept its guests waiting since the start.",
	      seconds(turns.longest_ns));
	gauge(out, "io_thread_longest_turn_cpu_seconds",
	      "The most CPU time that one turn of an I/O thread's loop has used since the start.",
	      seconds(turns.longest_cpu_ns));
	counter(out, "io_thread_long_turns_total", "Turns of an I/O thread's loop that took over 20 ms.",
		turns.long_count);
}

int handle_metrics(struct api_request *request)
{
	struct node_status status;
	int rc = api_node_status(request, &status);

	if (rc < 0)
		return rc;
	put_node(&request->text, &status);
	put_cache(&request->text, &status);
	put_store(&request->text, &status);
	memory_put_metrics(&request->text, &request->api->memory, &status);
	put_io_thread(&request->text);
	return api_reply(request, 200, NULL);
}
