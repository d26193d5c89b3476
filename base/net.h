/* Helpers for network addresses and URLs. They are pure functions, for any thread. */
#pragma once

#include <sys/socket.h>

#include "base/wire.h"

/* Whether the address is in 127.0.0.0/8, or is ::1. Only such traffic may carry a secret without TLS. */
bool address_is_loopback(const struct sockaddr *address);
/* The same for the host part of a URL. It resolves nothing, so the only name it accepts is "localhost". */
bool host_is_loopback(const char *host);

/* Appends text, escaping every byte but RFC 3986's unreserved characters and those in `keep`. */
void percent_encode(struct buf *out, const char *text, const char *keep);
