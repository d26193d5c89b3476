/* The client's side of a request to a machine's snapshot service (snapshot/service.h). Calls block. */
#pragma once

#include "vmm-shim/cli/remote.h"

/* Returns the connection, on which the answer will come, or a negative errno. */
int remote_send_to_service(const struct remote *remote, const json_t *request, struct err *err);
int remote_await_service(int fd, json_t **result, struct err *err);
