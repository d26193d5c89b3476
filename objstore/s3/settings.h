/*
 * An S3 store's settings, from its URL, the environment and the AWS profile. Loading them makes no request,
 * and they do not change afterwards, so any thread may read them.
 */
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

/* An IAM role to assume. Every field but the ARN may be NULL. */
struct role {
	char *arn, *session_name, *external_id, *duration_s;
};

/* Where credentials come from. Strings that the source has no use for are NULL. */
struct provider {
	enum credential_source source;
	char *key_id, *secret;
	char *token, *token_path; /* a session token, or the token that the source's service requires */
	struct role web_role;
	struct endpoint service;	  /* the container's or the instance's metadata service */
	struct profile_location location; /* of the profile that has the keys */
	/*
	 * A chain of roles, assumed from last to first, starting with the source's credentials. The store
	 * sees the credentials of the first.
	 */
	VEC(struct role) roles;
	struct endpoint sts;
	char sts_region[64];
};

struct s3_settings {
	char bucket[64];
	char prefix[512]; /* empty, or ends in a slash */
	char region[64];
	char express_zone[64]; /* empty unless it is a directory bucket of S3 Express */
	bool custom_endpoint;
	struct endpoint endpoint; /* valid if custom_endpoint is set */
	bool bucket_in_host, fips, dualstack;
	bool prefers_md5;
	char *ca_bundle;
	struct provider provider;
	VEC(char *) warnings; /* about settings that have no effect, or look mistaken */
};

/* out must start zeroed. The caller frees it, whatever the result. */
int s3_settings_load(const struct store_config *config, struct s3_settings *out, struct err *err);
void s3_settings_free(struct s3_settings *settings);

#define s3_settings_warn(settings, ...) vec_push(&(settings)->warnings, str_format(__VA_ARGS__))
