/* What an S3 store is told by its URL, the environment and the profile. Loading makes no request. */
#pragma once

#include "objstore/s3/profile.h"
#include "objstore/s3/text.h"
#include "objstore/store.h"

enum credential_source {
	SOURCE_ENVIRONMENT,
	SOURCE_WEB_IDENTITY,
	SOURCE_PROFILE, /* its keys, or its credential_process */
	SOURCE_CONTAINER,
	SOURCE_INSTANCE,
};

/* Strings that the source has no use for are NULL. */
struct provider {
	enum credential_source source;
	char *key_id, *secret;
	char *token, *token_path; /* the session's, or what the service asks for */
	char *role_arn, *session_name;
	struct endpoint service;
	struct profile_place place;
};

struct s3_settings {
	char bucket[64];
	char prefix[512]; /* empty, or ends in a slash */
	char region[64];
	bool custom_endpoint;
	struct endpoint endpoint; /* if custom */
	char *ca_bundle;
	struct provider provider;
};

/* out starts zeroed, and is freed by the caller whatever the result. */
int s3_settings_load(const struct store_config *config, struct s3_settings *out, struct err *err);
void s3_settings_free(struct s3_settings *settings);
/* Where the bucket is in that region: its keys follow the path and a slash. */
struct endpoint s3_bucket_endpoint(const struct s3_settings *settings, const char *region);

/* Whether a container's authorization token may be sent there. */
bool container_endpoint_is_safe(const struct endpoint *endpoint);
