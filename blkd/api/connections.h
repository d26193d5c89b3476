/*
 * Tracks a listener's open connections, so that a new client can always connect. Any thread may call these
 * functions.
 *
 * A connection is working while it runs a command or streams an image, and only a limited number may work at
 * once. Any other connection is idle, even one that is still sending its request or has yet to read its
 * reply. When the listener is nearly full, the connection that has been idle longest is closed.
 */
#pragma once

#include "base/err.h"

struct connections;
struct connection;

/* max counts working and idle connections together. The result lasts until exit. */
struct connections *connections_new(unsigned max);

/* fd has to stay open until connection_free. */
struct connection *connection_new(struct connections *all, int fd);
void connection_free(struct connection *connection);
/* Fails with -EUSERS if too many connections are working. A probe ends at once, and so is exempt. */
int connection_begin_work(struct connection *connection, bool is_probe, struct err *err);
/* Makes a working connection idle. It does nothing to any other. */
void connection_end_work(struct connection *connection);
