/* Works out the endpoints of the bucket and of STS, AWS's token service. It makes no request or look-up. */
#pragma once

#include "objstore/s3/settings.h"

/* Fills in the settings' region and endpoints, including those of STS. settings->bucket must be set. */
int address_load(const struct profile *profile, struct s3_settings *settings, struct err *err);
/* Returns the bucket's endpoint in that region. An object's path is the endpoint's, a slash, and the key. */
struct endpoint s3_bucket_endpoint(const struct s3_settings *settings, const char *region);
