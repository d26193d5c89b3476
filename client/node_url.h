/* Checks the URL of another node's API. */
#pragma once

#include "base/err.h"

/* Accepts https://HOST[:PORT]. It accepts http:// only on loopback, because a token will be sent there. */
int node_url_check(const char *url, struct err *err);
