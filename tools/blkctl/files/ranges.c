/* A request to the daemon has one range. So this joins close ranges, and sends the rest side by side. */
#include "tools/blkctl/files/ranges.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

/*
 * Reading a gap saves a request. The first is less than a frame, so it seldom fetches more from the store.
 * The second may fetch two frames for nothing, and is for when the ranges would take the lanes several
 * rounds.
 */
#define GAP_BYTES (48 * KIB)
#define CROWDED_GAP_BYTES (160 * KIB)
#define CROWDED_RANGES (4 * RANGES_LANES)
/* Small enough that one long range keeps several lanes busy. */
#define REQUEST_BYTES_MAX MIB

struct part {
	uint64_t offset_bytes, end_bytes;
	uint8_t *out;
};

struct request {
	const struct part *first, *last;
};

struct reading {
	VEC(struct part) parts;
	VEC(struct request) requests;
	atomic_size_t next_request;
};

struct lane {
	struct reading *reading;
	struct disk_reader *reader;
	pthread_t thread;
	struct err err; /* its code is 0 unless a read has failed */
};

static void plan(struct reading *reading, const struct disk_range *each, size_t count, uint8_t *out)
{
	uint64_t gap_bytes = count > CROWDED_RANGES ? CROWDED_GAP_BYTES : GAP_BYTES;

	for (size_t i = 0; i < count; i++) {
		for (uint64_t done = 0, len; done < each[i].len_bytes; done += len, out += len) {
			uint64_t offset_bytes = each[i].offset_bytes + done;

			len = MIN(each[i].len_bytes - done, REQUEST_BYTES_MAX);
			vec_push(&reading->parts, (struct part){ offset_bytes, offset_bytes + len, out });
		}
	}
	for (size_t i = 0; i < reading->parts.len; i++) {
		const struct part *part = &reading->parts.items[i];
		struct request *request = vec_last(&reading->requests);

		if (request && part->offset_bytes - request->last->end_bytes <= gap_bytes &&
		    part->end_bytes - request->first->offset_bytes <= REQUEST_BYTES_MAX)
			request->last = part;
		else
			vec_push(&reading->requests, (struct request){ part, part });
	}
}

static int perform(struct lane *lane, const struct request *request)
{
	uint64_t start_bytes = request->first->offset_bytes, len = request->last->end_bytes - start_bytes;
	AUTO_FREE uint8_t *data = mem_alloc(len);
	struct err err;

	if (disk_reader_read(lane->reader, start_bytes, data, len, &err) < 0) {
		lane->err = err;
		return err.code;
	}
	for (const struct part *part = request->first; part <= request->last; part++)
		memcpy(part->out, data + (part->offset_bytes - start_bytes),
		       part->end_bytes - part->offset_bytes);
	return 0;
}

static void *run_lane(void *arg)
{
	struct lane *lane = arg;
	struct reading *reading = lane->reading;

	for (size_t i; (i = atomic_fetch_add(&reading->next_request, 1)) < reading->requests.len;)
		if (perform(lane, &reading->requests.items[i]) < 0)
			atomic_store(&reading->next_request, reading->requests.len);
	return NULL;
}

static int read_ranges(void *arg, const struct disk_range *each, size_t count, uint8_t *out, struct err *err)
{
	const struct ranges *ranges = arg;
	struct reading reading = { 0 };
	struct lane lanes[RANGES_LANES];
	size_t lane_count = 1;
	int rc = 0;

	plan(&reading, each, count, out);
	for (size_t i = 0; i < RANGES_LANES; i++)
		lanes[i] = (struct lane){ &reading, ranges->readers[i] };
	/*
	 * This thread is the first lane. If no more threads can be made, those that there are do all the
	 * work.
	 */
	while (lane_count < MIN(reading.requests.len, RANGES_LANES) &&
	       pthread_create(&lanes[lane_count].thread, NULL, run_lane, &lanes[lane_count]) == 0)
		lane_count++;
	run_lane(lanes);
	for (size_t i = 0; i < lane_count; i++) {
		if (i)
			pthread_join(lanes[i].thread, NULL);
		if (rc == 0 && lanes[i].err.code)
			rc = err_set(err, lanes[i].err.code, "%s", lanes[i].err.text);
	}
	free(reading.parts.items);
	free(reading.requests.items);
	return rc;
}

int ranges_open(struct ranges *ranges, struct cli *cli, const struct ref_name *ref, struct job_disk *disk)
{
	int rc = disk_reader_open(cli->client, ref, ranges->readers, &cli->err);

	if (rc < 0)
		return rc;
	for (size_t i = 1; i < RANGES_LANES; i++) {
		ranges->clients[i] = client_clone(cli->client);
		client_set_timeout(ranges->clients[i], cli_timeout_ns(cli));
		ranges->readers[i] =
			disk_reader_join(ranges->clients[i], ref, disk_reader_instant(*ranges->readers));
	}
	ranges->name = ref_text(ref);
	*disk = (struct job_disk){ ranges->name.text, disk_reader_size(*ranges->readers), read_ranges,
				   ranges };
	return 0;
}

void ranges_close(struct ranges *ranges)
{
	for (size_t i = 0; i < RANGES_LANES; i++) {
		disk_reader_close(ranges->readers[i]);
		client_free(ranges->clients[i]);
	}
}
