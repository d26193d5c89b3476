/* Reads each range with a request of its own. */
#include "tools/blkctl/files/ranges.h"

static int read_ranges(void *arg, const struct disk_range *each, size_t count, uint8_t *out, struct err *err)
{
	struct ranges *ranges = arg;
	int rc = 0;

	for (size_t i = 0; rc == 0 && i < count; out += each[i++].len_bytes)
		rc = disk_reader_read(ranges->reader, each[i].offset_bytes, out, each[i].len_bytes, err);
	return rc;
}

int ranges_open(struct ranges *ranges, struct cli *cli, const struct ref_name *ref, struct job_disk *disk)
{
	int rc = disk_reader_open(cli->client, ref, &ranges->reader, &cli->err);

	ranges->name = ref_text(ref);
	if (rc == 0)
		*disk = (struct job_disk){ ranges->name.text, disk_reader_size(ranges->reader), read_ranges,
					   ranges };
	return rc;
}

void ranges_close(struct ranges *ranges)
{
	disk_reader_close(ranges->reader);
}
