/* The first half of each block is random and the rest is zeroes. */
#include "tests/scale/stream.h"

#include <string.h>

#include "tests/rig/prng.h"
#include "tests/scale/scatter.h"
#include "tests/scale/usage.h"

#define BLOCK (4 * KIB)
enum {
	DEPTH = 16
};

uint64_t stream_write(struct node *node, const char *socket, uint64_t len_bytes)
{
	struct vhost_request requests[DEPTH];
	struct vhost_driver *driver;
	struct prng prng = { 1 };
	uint64_t peak_bytes = 0;
	struct err err;

	if (vhost_driver_open(socket, &(struct vhost_driver_options){ .buffer_bytes = DEPTH * MIB }, &driver,
			      &err) < 0)
		rig_fail("%s", err.text);
	for (uint64_t offset = 0; offset < len_bytes;) {
		uint64_t heap_bytes;
		size_t count = 0;

		for (; count < DEPTH && offset < len_bytes; count++, offset += MIB) {
			uint8_t *data = driver->buffer + count * MIB;

			for (size_t at = 0; at < MIB; at += BLOCK)
				prng_fill(&prng, data + at, BLOCK / 2);
			requests[count] = (struct vhost_request){ .type = VIRTIO_BLK_T_OUT,
								  .offset_bytes = offset,
								  .len_bytes = MIB,
								  .data = data };
			assert_int_equal(vhost_driver_submit(driver, 0, &requests[count]), 0);
		}
		vhost_driver_kick(driver, 0);
		while (count--)
			scatter_await(driver);
		heap_bytes = usage_of(node->process).heap_bytes;
		peak_bytes = MAX(peak_bytes, heap_bytes);
	}
	vhost_driver_close(driver);
	return peak_bytes;
}

uint64_t stream_checkpoint(struct node *node, const char *volume)
{
	const char *path = rig_format("/v1/volumes/%s/checkpoint?async=true", volume);
	const char *job =
		rig_format("/v1/jobs/%s?wait=20ms", json_text_at(node_ask(node, "POST", path, NULL), "id"));
	const char *state;
	uint64_t peak_bytes = 0;

	do {
		uint64_t heap_bytes = usage_of(node->process).heap_bytes;

		peak_bytes = MAX(peak_bytes, heap_bytes);
		state = json_text_at(node_ask(node, "GET", job, NULL), "state");
	} while (strcmp(state, "running") == 0);
	assert_string_equal(state, "done");
	return peak_bytes;
}
