/*
 * Tracks a listener's open connections, so that a new client can always connect. Any thread may call these
 * functions.
 *
 * A connection is working while it runs a command or streams an image, and only a limited number may work at
 * once. Any other connection is idle, even one that is still sending its request or has yet to read its
 * reply. When the listener is nearly full, the connection that has been idle longest is closed.
 *
 * A tenant's connections are counted in a struct connection_load. They may work in only half of the places
 * that the others leave, and whoever has the most connections open loses an idle one first.
 */
#pragma once

#include "blkd/tenant/tenants.h"

struct connections;
struct connection;

enum connection_work {
	CONNECTION_RUNS,
	CONNECTION_PROBES,  /* it ends at once, and so is exempt from the limit */
	CONNECTION_FOLLOWS, /* it may never end, so such connections get only half of the places for work */
};

/* max counts working and idle connections together. The result lasts until exit. */
struct connections *connections_new(unsigned max);

unsigned connections_max(const struct connections *all);

/*
 * fd has to stay open until connection_free. load is NULL for the operator, or while the sender is unknown.
 */
struct connection *connection_new(struct connections *all, int fd, struct connection_load *load);
/* Counts an idle connection for the sender of its next request. */
void connection_set_load(struct connection *connection, struct connection_load *load);
void connection_free(struct connection *connection);
/* Fails with -EUSERS if too many connections are working. */
int connection_begin_work(struct connection *connection, enum connection_work work, struct err *err);
/* Makes a working connection idle. It does nothing to any other. */
void connection_end_work(struct connection *connection);
