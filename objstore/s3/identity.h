/* Chooses the source of credentials, and the roles to assume with them. It makes no request. */
#pragma once

#include "objstore/s3/settings.h"

/* Fills in settings->provider, whose location must already say where the profile was read from. */
int identity_choose(const struct profile *profile, bool instance_metadata, struct s3_settings *settings,
		    struct err *err);
void provider_free(struct provider *provider);

/*
 * These return words to follow "the credentials from" in a message. The first names the credentials that the
 * store sees, and the second those with which a chain of roles starts.
 */
const char *provider_name(const struct provider *provider);
const char *provider_source_name(const struct provider *provider);

/* Whether a container's authorization token may be sent to this endpoint. */
bool container_endpoint_is_safe(const struct endpoint *endpoint);
