/*
 * POST /snapshots of the machine's API, which the privileged process serves. The monitor passes on the
 * client's connection unread. It cannot connect to the API's socket itself, so it cannot make such a request
 * up.
 */
#pragma once

/* Serves a copy of fd on a new thread, if it is a connection to api_path. That may be NULL. */
void snapshot_route_take(const char *api_path, int fd);
