/*
 * The heap of a daemon with default options, while a guest writes HEAP_MIB (10240) of data that compresses
 * 2:1, and after the volume is removed. It needs 10 GiB for the cache, and half the data's size for the
 * store.
 */
#include <inttypes.h>

#include "tests/lineage/gauge.h"
#include "tests/scale/stream.h"
#include "tests/scale/usage.h"

#define HEAP_BYTES_MAX (768 * MIB)
enum {
	SETTLE_MS = 12000 /* the daemon gives memory back after a few quiet seconds */
};

static void print_parts(struct node *node)
{
	json_t *parts = json_at(CTL_JSON(node, "status"), "memory.parts"), *part;
	const char *name;

	json_object_foreach(parts, name, part)
		printf("  %s: %" PRId64 " MiB of %" PRId64 "\n", name,
		       json_integer_at(part, "used_bytes") >> 20, json_integer_at(part, "limit_bytes") >> 20);
}

int main(void)
{
	uint64_t len_bytes = rig_setting("HEAP_MIB", 10240) * MIB, start_ns, writing_bytes, ending_bytes;
	struct node *node = NODE(.cache_size = "10G"); /* the default, which the rig would replace */
	const char *socket;

	CTL_OK(node, "create", "disk", "--size", rig_format("%" PRIu64, len_bytes));
	socket = node_attach(node, "disk", NULL);
	start_ns = rig_now_ns();
	writing_bytes = stream_write(node, socket, len_bytes);
	ending_bytes = stream_checkpoint(node, "disk");
	printf("Wrote and checkpointed %" PRIu64 " MiB in %.1f s, for %.1f s of the daemon's CPU\n",
	       len_bytes / MIB, gauge_ms_since(start_ns) / 1000, usage_of(node->process).cpu_ms / 1000);
	print_parts(node);
	gauge_check("the heap's peak, in MiB", (double)MAX(writing_bytes, ending_bytes) / MIB, "<",
		    (double)HEAP_BYTES_MAX / MIB);
	CTL_OK(node, "rm", "disk", "--force");
	rig_sleep_ms(SETTLE_MS);
	printf("After rm, the heap is %" PRIu64 " MiB\n", usage_of(node->process).heap_bytes / MIB);
	print_parts(node);
	node_stop(node);
	return 0;
}
