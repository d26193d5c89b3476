/* The address of another node's API. */
#pragma once

#include "base/err.h"

/* Accepts https://HOST[:PORT], and http:// only for this machine, since a token will be sent there. */
int node_url_check(const char *url, struct err *err);
