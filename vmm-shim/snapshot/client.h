/* The client's side of a machine's snapshot service (service.h), for the commands and the API. Calls block.
 */
#pragma once

#include "vmm-shim/snapshot/service.h"

#define SNAPSHOT_NOT_GIVEN UINT64_MAX

struct snapshot_order {
	struct snapshot_params params;
	uint64_t every_ns;	   /* or SNAPSHOT_NOT_GIVEN; 0 only stops the periodic snapshots */
	const char *daemon_socket; /* for a machine that has none yet; or NULL */
	bool wait;		   /* until the snapshot is durable */
};

/* Returns the connection, on which the answer will come, or a negative errno. */
int snapshot_client_send(const char *api_path, const json_t *request, struct err *err);
int snapshot_client_await(int fd, json_t **result, struct err *err);
/* Sets *result to what `blkvm snapshot --json` prints, unless no snapshot was to be taken. */
int snapshot_client_take(const char *api_path, const struct snapshot_order *order, json_t **result,
			 struct err *err);
