/* blkvm's transport for calls to blkd and to other blkvms: one small HTTP/1.0 request for each connection. */
#pragma once

#include "client/transport.h"

/* It carries no streams. */
extern const struct transport small_transport;
