/*
 * A listener's open connections, kept so that a new client always gets in. Only so many may be at work on a
 * command or a stream. When the rest are nearly used up, the one that has been idle longest is closed. A
 * client that is still sending its request, or has yet to read its reply, counts as idle. For any thread.
 */
#pragma once

#include "base/err.h"

struct connections;
struct connection;

/* It lasts until exit. */
struct connections *connections_new(unsigned max);

/* fd has to stay open until connection_free. */
struct connection *connection_new(struct connections *all, int fd);
void connection_free(struct connection *connection);
/* Fails with -EUSERS if too many are at work, unless this is a probe, which ends at once. */
int connection_begin_work(struct connection *connection, bool is_probe, struct err *err);
/* Does nothing unless it is at work. */
void connection_end_work(struct connection *connection);
