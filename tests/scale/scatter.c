/*
 * Requests are sent in waves. Every few waves, the daemon is asked about its memory while they are in
 * flight.
 */
#include "tests/scale/scatter.h"

#include "client/client.h"

#define BLOCK (4 * KIB)
enum {
	DEPTH = 64,
	WAVES_PER_LOOK = 4
};

static void look(struct scatter *scatter, struct client *client)
{
	json_t *status;
	struct err err;

	if (client_call(client, "GET", NULL, &status, &err, "/v1/status") < 0)
		rig_fail("%s", err.text);
	scatter->peak_map_bytes =
		MAX(scatter->peak_map_bytes, (uint64_t)json_integer_at(status, "cache.map_bytes"));
	json_decref(status);
}

/* Each step is a bijection on the numbers below count. */
static uint64_t offset_of(const struct scatter *scatter, uint64_t index)
{
	for (int pass = 0; pass < 2; pass++) {
		index = (index * UINT64_C(0x9e3779b97f4a7c15) + scatter->seed) % scatter->count;
		index ^= index >> 7;
	}
	return (index + 1) * scatter->stride_bytes - BLOCK;
}

static void submit(struct vhost_driver *driver, struct vhost_request *request)
{
	uint64_t *words = request->data;

	words[0] = words[BLOCK / sizeof(*words) - 1] =
		request->type == VIRTIO_BLK_T_OUT ? request->offset_bytes + 1 : 0;
	assert_int_equal(vhost_driver_submit(driver, 0, request), 0);
}

struct vhost_request *scatter_await(struct vhost_driver *driver)
{
	struct vhost_request *request;
	struct err err;
	int rc;

	while ((rc = vhost_driver_reap(driver, 0, &request)) == 0) {
		if (vhost_driver_wait(driver, RIG_TIMEOUT_S * NS_PER_S, &err) < 0)
			rig_fail("%s", err.text);
	}
	assert_int_equal(rc, 1);
	assert_int_equal(request->res, 0);
	return request;
}

static void reap(struct vhost_driver *driver)
{
	const struct vhost_request *request = scatter_await(driver);
	const uint64_t *words = request->data;

	assert_int_equal(words[0], request->offset_bytes + 1);
	assert_int_equal(words[BLOCK / sizeof(*words) - 1], request->offset_bytes + 1);
}

static void visit(struct scatter *scatter, uint32_t type, uint64_t count)
{
	struct client *client = client_new(scatter->node->socket);
	struct vhost_request requests[DEPTH];
	struct vhost_driver *driver;
	struct err err;

	if (vhost_driver_open(scatter->socket,
			      &(struct vhost_driver_options){ .buffer_bytes = DEPTH * BLOCK }, &driver,
			      &err) < 0)
		rig_fail("%s", err.text);
	for (uint64_t wave = 0; wave < count / DEPTH; wave++) {
		for (size_t i = 0; i < DEPTH; i++) {
			requests[i] =
				(struct vhost_request){ .type = type,
							.offset_bytes = offset_of(scatter, wave * DEPTH + i),
							.len_bytes = BLOCK,
							.data = driver->buffer + i * BLOCK };
			submit(driver, &requests[i]);
		}
		vhost_driver_kick(driver, 0);
		if (wave % WAVES_PER_LOOK == 0)
			look(scatter, client);
		for (size_t i = 0; i < DEPTH; i++)
			reap(driver);
	}
	look(scatter, client);
	vhost_driver_close(driver);
	client_free(client);
}

void scatter_write(struct scatter *scatter, uint64_t count)
{
	visit(scatter, VIRTIO_BLK_T_OUT, count);
}

void scatter_check(struct scatter *scatter, uint64_t count)
{
	visit(scatter, VIRTIO_BLK_T_IN, count);
}
