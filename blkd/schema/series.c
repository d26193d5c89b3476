/*
 * The first release would drop a new field when it rewrites a head. So the writer is a line of text in the
 * field for the parent's name, which a sandbox snapshot does not use. The head's own snapshot_keep is then 0,
 * which makes earlier releases refuse to add to the series.
 */
#include "blkd/schema/series.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/units.h"

const char *const series_state_names[] = {
	[SERIES_RUNNING] = "running",
	[SERIES_STOPPED] = "stopped",
	[SERIES_MOVING] = "moving",
	[SERIES_READY] = "ready",
	[SERIES_OFFERED] = "offered",
	[SERIES_DECLINED] = "declined",
	NULL,
};

static void take_word(struct series_writer *writer, const char *key, const char *value)
{
	uint64_t keep;

	if (strcmp(key, "epoch") == 0)
		count_parse(value, 0, INT64_MAX, &writer->epoch, NULL);
	else if (strcmp(key, "writer") == 0)
		STR_SET(writer->id, value);
	else if (strcmp(key, "to") == 0)
		STR_SET(writer->to, value);
	else if (strcmp(key, "keep") == 0 && count_parse(value, 1, UINT32_MAX, &keep, NULL) == 0)
		writer->keep = (uint32_t)keep;
	for (unsigned state = 0; strcmp(key, "state") == 0 && series_state_names[state]; state++) {
		if (strcmp(value, series_state_names[state]) == 0)
			writer->state = state;
	}
}

struct series_writer series_writer_of(const struct attributes *attrs)
{
	struct series_writer writer = { 0 };
	char line[sizeof(attrs->parent)];

	if (!attrs->is_sandbox)
		return writer;
	writer.keep = attrs->settings.snapshot_keep;
	STR_SET(line, attrs->parent);
	for (char *rest = line, *value; (value = strsep(&rest, " "));) {
		const char *key = strsep(&value, "=");

		if (value)
			take_word(&writer, key, value);
	}
	return writer;
}

void series_writer_put(struct attributes *attrs, const struct series_writer *writer)
{
	attrs->settings.snapshot_keep = writer->epoch ? 0 : writer->keep;
	if (writer->epoch)
		snprintf(attrs->parent, sizeof(attrs->parent),
			 "epoch=%" PRIu64 " writer=%s keep=%" PRIu32 " state=%.8s%s%s", writer->epoch,
			 writer->id, writer->keep, series_state_names[writer->state],
			 *writer->to ? " to=" : "", writer->to);
}
