/* Fetches credentials from the source that the settings chose, and assumes any roles with them. */
#pragma once

#include "objstore/s3/credentials.h"
#include "objstore/s3/http.h"
#include "objstore/s3/settings.h"

/* May wait. Fails with -EAGAIN if a service is down, and otherwise with -EACCES. out must start zeroed. */
int provider_fetch(const struct provider *provider, struct http *http, struct credentials *out,
		   struct err *err);
